"""PyTorch as it runs by default."""

from collections.abc import Iterator

import torch

from baselines import pytorch
from baselines.interface import Job, Runner


def prepare(job: Job) -> Iterator[Runner]:
    module = pytorch.load_callable(job)
    with torch.inference_mode():
        yield pytorch.runner("inference mode", module, job.device)
    convolutions = [layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)]
    for layer in convolutions:
        layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    if convolutions:
        with torch.inference_mode():
            yield pytorch.runner("inference mode, channels last", module, job.device)

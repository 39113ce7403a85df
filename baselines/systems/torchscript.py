"""TorchScript: PyTorch's own interpreter for scripted or traced modules."""

from collections.abc import Iterator

import torch

from baselines import pytorch
from baselines.interface import Job, Runner


def prepare(job: Job) -> Iterator[Runner]:
    example = pytorch.to_tensors(job.example, job.device)
    scripted = pytorch.to_torchscript(pytorch.load_module(job), example, job.traced)
    with torch.inference_mode():
        yield pytorch.runner("optimize_for_inference", torch.jit.optimize_for_inference(scripted), job.device)
        yield pytorch.runner("frozen", torch.jit.freeze(scripted), job.device)

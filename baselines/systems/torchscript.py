"""TorchScript: PyTorch's own interpreter for scripted or traced modules."""

from collections.abc import Iterator

import torch

from baselines import pytorch
from baselines.interface import Job, Runner


def prepare(job: Job) -> Iterator[Runner]:
    example = pytorch.to_tensors(job.example, job.device)
    scripted = pytorch.to_torchscript(pytorch.load_module(job), example, job.traced)
    with torch.inference_mode():
        optimised = torch.jit.optimize_for_inference(scripted)
        # The profiler does not see the convolutions that this hands to oneDNN.
        profiled = "prim::mkldnn_convolution" not in str(optimised.graph)
        yield pytorch.runner("optimize_for_inference", optimised, job.device, profiled)
        yield pytorch.runner("frozen", torch.jit.freeze(scripted), job.device)

"""torch.compile with Inductor. It unrolls loops, and returns to Python at each decision."""

from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo
import torch._inductor.config

from baselines import pytorch
from baselines.interface import Job, Runner

FIXED_THREADS = True


def prepare(job: Job) -> Iterator[Runner]:
    # Blocks share their code, so each shape and path counts as a recompilation of it.
    torch._dynamo.config.recompile_limit = 256
    torch._inductor.config.freezing = True
    module = pytorch.load_callable(job)
    with torch.no_grad():
        yield pytorch.runner("frozen weights", torch.compile(module), job.device, profiled=False)
        if job.device != "cpu":
            graphed = torch.compile(module, mode="reduce-overhead")

            def replay(*args: torch.Tensor) -> Any:
                torch.compiler.cudagraph_mark_step_begin()
                return graphed(*args)

            yield pytorch.runner("frozen weights, CUDA graphs", replay, job.device, profiled=False)

"""What the adapters that run inside PyTorch share."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.profiler import ProfilerActivity, profile

from baselines.interface import Arrays, Job, Runner, Unsupported
from baselines.profiling import covered


def to_tensors(arrays: Arrays, device: str) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(array).to(torch_device(device)) for array in arrays)


def torch_device(device: str) -> str:
    """PyTorch calls both kinds of GPU "cuda"."""
    return "cpu" if device == "cpu" else "cuda"


def load_module(job: Job) -> nn.Module:
    """The job's module on its device, with PyTorch set to the job's threads and to full float32."""
    torch.set_num_threads(job.threads)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return job.module().to(torch_device(job.device))


def load_callable(job: Job) -> nn.Module:
    """As `load_module`, but traced if the job asks for that."""
    module = load_module(job)
    return straight_line(module, to_tensors(job.example, job.device)) if job.traced else module


def straight_line(module: nn.Module, example: Sequence[Tensor]) -> nn.Module:
    """The operators that `module` runs on `example`, without the decisions between them."""
    graph = make_fx(lambda *args: module(*args), _error_on_data_dependent_ops=False)(*example)
    graph.graph.eliminate_dead_code()
    graph.recompile()
    return graph.eval()


def to_torchscript(module: nn.Module, example: Sequence[Tensor], traced: bool) -> torch.jit.ScriptModule:
    if traced:
        return torch.jit.trace(module, tuple(example), check_trace=False)
    try:
        return torch.jit.script(module)
    except (RuntimeError, torch.jit.frontend.FrontendError) as error:
        raise Unsupported(f"TorchScript: {str(error).strip()}") from error


def runner(setup: str, function: Callable[..., Any], device: str, profiled: bool = True) -> Runner:
    def synchronised(*args: Tensor) -> Any:
        outputs = function(*args)
        torch.cuda.synchronize()
        return outputs

    return Runner(
        setup,
        call=function if device == "cpu" else synchronised,
        place=partial(to_tensors, device=device),
        kernel_share=partial(operator_share, function) if profiled else None,
    )


def operator_share(function: Callable[..., Any], args: Sequence[Any]) -> float:
    """The share of a profiled call that is spent inside operators, their dispatch included."""
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        start = time.perf_counter()
        function(*args)
        seconds = time.perf_counter() - start
    operators = [event for event in profiler.events() if "::" in event.name or "fused" in event.name]
    return covered((event.time_range.start, event.time_range.end) for event in operators) * 1e-6 / seconds


def gpu_kernel_seconds(function: Callable[..., Any], args: Sequence[Any]) -> float:
    """How long the GPU is busy in one call. The vendor's tracer sees every system's kernels alike."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        function(*args)
    kernels = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return covered((event.time_range.start, event.time_range.end) for event in kernels) * 1e-6

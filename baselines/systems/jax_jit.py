"""JAX: the model's port, with `scan`, `while_loop` and `cond`, compiled by XLA."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from safetensors.numpy import load_file

from baselines import ports
from baselines.interface import Job, Runner, Unsupported, as_arrays
from baselines.jax_tracing import straight_line
from baselines.profiling import covered

FIXED_THREADS = True
COMMAND_BUFFERS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,WHILE,CONDITIONAL"


def prepare(job: Job) -> Iterator[Runner]:
    port = ports.find("jax", job.model)
    if port is None:
        raise Unsupported(f"{job.model} has no port under baselines/ports/jax")
    jax.config.update("jax_platforms", job.device)
    # The default on GPUs is TF32.
    jax.config.update("jax_default_matmul_precision", "highest")
    function = port.build(load_file(job.exported))
    if job.traced:
        function = straight_line(function, job.example)
    yield _runner("jit, weights as constants", jax.jit(function))
    if job.device != "cpu":
        options = {"xla_gpu_enable_command_buffer": COMMAND_BUFFERS}
        yield _runner("jit, control flow in command buffers", jax.jit(function, compiler_options=options))


def _runner(setup: str, function: Callable[..., Any]) -> Runner:
    def call(*args: jax.Array) -> Any:
        return jax.block_until_ready(function(*args))

    return Runner(
        setup,
        call,
        place=lambda arrays: jax.device_put(tuple(arrays)),
        fetch=_widen_integers,
        kernel_share=partial(_kernel_share, call),
    )


def _widen_integers(outputs: Any) -> list[np.ndarray]:
    """JAX computes in int32 where PyTorch has int64."""
    return [array.astype(np.int64) if array.dtype == np.int32 else array for array in as_arrays(outputs)]


def _kernel_share(call: Callable[..., Any], args: Sequence[Any]) -> float:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            start = time.perf_counter_ns()
            call(*args)
            nanoseconds = time.perf_counter_ns() - start
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    kernels = [
        (event.start_ns, event.end_ns)
        for plane in trace.planes
        for line in plane.lines
        for event in line.events
        if "hlo_op" in dict(event.stats) and not event.name.startswith(("while", "cond", "call"))
    ]
    return covered(kernels) / nanoseconds

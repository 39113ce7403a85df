"""Running graphs as GPU programs: emulated, or on the device that SPRITZ_TEST_DEVICE names (cuda or rocm)."""

import os

import pytest

from spritz import ir, ops, targets
from spritz.errors import ToolchainError
from spritz.hardware import GPUS
from spritz.options import Options
from spritz.runtime.gpu.compilers import compiler_version
from tests.graphs import assert_same, weights

DEVICE = os.environ.get("SPRITZ_TEST_DEVICE")
ARCHS = ["sm_90", "gfx90a"]
"""One with warps of 32 and one with 64."""


def need_compiler(target):
    """Skip without the maker's compiler, unless SPRITZ_REQUIRE_GPU_COMPILERS is set, as it is in CI."""
    try:
        compiler_version(target)
    except ToolchainError as error:
        if os.environ.get("SPRITZ_REQUIRE_GPU_COMPILERS"):
            raise
        pytest.skip(f"{error}; env/gpu_compilers.sh installs it")


def keywords_for(arch="sm_90", blocks=3, **options):
    """Of `spritz.compile`. The emulator's time goes with the number of threads, so it gets few blocks."""
    if DEVICE:
        return {"target": DEVICE, "options": Options(verify=True, **options)}
    chosen = Options(verify=True, blocks=blocks, **options)
    return {"target": GPUS[arch].target, "arch": arch, "emulate": True, "options": chosen}


def build_for_gpu(graph, **keywords):
    return targets.build(graph, targets.Settings(**keywords_for(**keywords)))


def check_on_gpu(graph, *arrays, runs=2, **keywords):
    """Compare with the interpreter, and return the executable. Each emulated run has another order of threads."""
    executable, want = build_for_gpu(graph, **keywords), ir.interpret(graph, arrays)
    for _ in range(runs):
        assert_same(executable.run(arrays), want)
    return executable


def descent(builder, x, depth):
    """``f(x, n) = tanh(f(x, n - 1) @ w) + x``, for `graph_of`. Each level needs its own `x` after the call."""
    function, matrix = ir.Function("descend"), weights(builder, *x.shape[1:] * 2)

    def body(here, level):
        def deeper():
            args = [(ops.wrap(builder, here) * 0.5).value, builder.scalar(ir.load(level) - 1)]
            (below,) = builder.call(function, args, [here.type])
            return [(ops.apply("tanh", ops.matmul(ops.wrap(builder, below), matrix)) + ops.wrap(builder, here)).value]

        return builder.branch(builder.scalar(ir.load(level) > 0), deeper, lambda: [here])

    function.body = builder.region_of([ir.Value(x.value.type), ir.Value(depth.value.type)], body)
    return builder.call(function, [x.value, depth.value], [x.value.type])

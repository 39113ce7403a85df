"""Running graphs as GPU programs: emulated, or on the device that SPRITZ_TEST_DEVICE names (cuda or rocm)."""

import os

from spritz import ir, targets
from spritz.hardware import GPUS
from spritz.options import Options
from tests.graphs import assert_same

DEVICE = os.environ.get("SPRITZ_TEST_DEVICE")
ARCHS = ["sm_90", "gfx90a"]
"""One with warps of 32 and one with 64."""


def keywords_for(arch="sm_90", blocks=3, **options):
    """Of `spritz.compile`. The emulator's time goes with the number of threads, so it gets few blocks."""
    chosen = Options(verify=True, **options)
    if DEVICE:
        return {"target": DEVICE, "options": chosen}
    return {"target": GPUS[arch].target, "arch": arch, "emulate": True, "threads": blocks, "options": chosen}


def build_for_gpu(graph, **keywords):
    return targets.build(graph, targets.Settings(**keywords_for(**keywords)))


def check_on_gpu(graph, *arrays, runs=2, **keywords):
    """Compare with the interpreter, and return the executable. Each emulated run has another order of threads."""
    executable, want = build_for_gpu(graph, **keywords), ir.interpret(graph, arrays)
    for _ in range(runs):
        assert_same(executable.run(arrays), want)
    return executable

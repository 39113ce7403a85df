"""The seven models as GPU programs: run against eager PyTorch, and built with the makers' compilers."""

import re

import pytest

import models
import spritz
from spritz.hardware import GPUS
from spritz.runtime.gpu.compilers import ptx_of
from spritz.targets import gpu
from tests.gpus import ARCHS, keywords_for, need_compiler
from tests.models.matching import assert_matches_eager

LEVELS = ["host", "kernels", "device", "worker"]
SHAPES = [(name, batch) for name in models.NAMES for batch in ((1, 64) if name in models.BATCHED else (1,))]
BUILT = ["sm_80", "sm_90", "gfx908", "gfx90a", "gfx942"]


def check(workload, **keywords):
    assert_matches_eager(spritz.compile(workload.module, workload.inputs[0], **keywords_for(**keywords)), workload)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", models.NAMES)
def test_matches_eager_at_reduced_size(name, level, arch, monkeypatch):
    monkeypatch.setattr(gpu, "_BARRIER_CYCLES", 20)  # Or all would fit one block.
    batch = 4 if name in models.BATCHED and (level == "worker" or arch == ARCHS[1]) else 1
    check(models.load(name, batch, tiny=True, count=2), arch=arch, level=level)


@pytest.mark.parametrize("stack", ["shared", "global", "native"])
def test_each_form_of_recursion(stack, monkeypatch):
    monkeypatch.setattr(gpu, "_BARRIER_CYCLES", 20)
    check(models.load("rae", tiny=True, count=2), stack=stack, batch_calls=False)


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("name", models.NAMES)
def test_matches_eager_at_full_size(name, arch):
    check(models.load(name, count=1), arch=arch, blocks=None)


def build(name, batch, arch):
    need_compiler(GPUS[arch].target)
    workload = models.load(name, batch, count=1)
    return spritz.compile(workload.module, workload.inputs[0], target=GPUS[arch].target, arch=arch).executable


def quick(name, batch, arch):
    """The convolutional networks take long to build, so of those only one is built by default."""
    is_quick = name not in ("blockdrop", "skipnet") or (name, batch, arch) == ("blockdrop", 1, "sm_90")
    return pytest.param(name, batch, arch, marks=[] if is_quick and arch in ("sm_90", "gfx942") else [pytest.mark.slow])


@pytest.mark.parametrize(("name", "batch", "arch"), [quick(*shape, arch) for shape in SHAPES for arch in BUILT])
def test_builds_at_full_size(name, batch, arch):
    executable = build(name, batch, arch)
    assert max(use.registers for use in executable.usage.values()) > 0
    if arch == "sm_90":
        assert not any(use.spilled_bytes or use.stack_bytes for use in executable.usage.values())


def test_the_barrier_orders_memory_and_only_weights_may_take_the_read_only_cache():
    executable = build("nasrnn", 1, "sm_90")
    ptx = ptx_of(executable.source, executable.gpu)
    assert "atom.add.release.gpu" in ptx and "ld.acquire.gpu" in ptx and "ld.global.v4.f32" in ptx
    # With the weights in shared memory, whatever else a step loads is what other blocks wrote.
    step = next(function for function in re.split(r"\n\.func ", ptx) if "shfl.sync" in function)
    assert "ld.shared.v4.f32" in step and ".nc" not in step

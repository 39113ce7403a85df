"""Spritz against eager PyTorch, compiled for one input and run on others."""

import pytest
from torch.profiler import ProfilerActivity, profile

import models
import spritz
from harness import config
from tests.models.matching import assert_matches_eager

SHAPES = [(name, batch) for name in models.NAMES for batch in ((1, 3, 64) if name in models.BATCHED else (1,))]
SUITE = [
    pytest.param(model["source"], 1, marks=[pytest.mark.slow] if "held_out" in model["groups"] else [])
    for model in config.load()["models"].values()
    if "suite" in model["groups"]
]
SIZES = [pytest.param(True, id="tiny"), pytest.param(False, id="full", marks=pytest.mark.slow)]


def compiled(workload, **options):
    return spritz.compile(workload.module, workload.inputs[0], options=spritz.Options(**options))


@pytest.mark.parametrize("tiny", SIZES)
@pytest.mark.parametrize(("name", "batch"), SHAPES + SUITE)
def test_matches_eager_on_paths_other_than_the_examples(name, batch, tiny):
    workload = models.load(name, batch, tiny=tiny)
    program = compiled(workload)
    assert_matches_eager(program, workload)
    assert len(program.specialisations) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", models.NAMES)
def test_base_matches_eager(name):
    workload = models.load(name)
    assert_matches_eager(compiled(workload, level="host"), workload)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 3, 64])
def test_full_width_nasrnn_on_a_sequence_too_short_to_forget(batch):
    workload = models.load("nasrnn", batch, steps=7)
    assert_matches_eager(compiled(workload), workload)


def test_pytorch_only_allocates_during_a_call():
    workload = models.load("seq2seq", tiny=True)
    program = compiled(workload)
    program(*workload.inputs[0])
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        program(*workload.inputs[1])
    operators = {event.name for event in profiler.events() if event.name.startswith("aten::")}
    assert all(name.startswith("aten::empty") for name in operators)

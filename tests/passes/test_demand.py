"""Work beyond a run-time size is spared, and what earlier calls left there is never seen."""

import pytest
import torch
from torch import nn

import spritz
from spritz import targets
from spritz.ir import Compute
from spritz.passes.demand import mark_needed
from tests.frontend.torch.support import assert_same, randn

WIDTH, ROOM = 24, 70


def seeded(make):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return make().eval().requires_grad_(False)


ENCODER = seeded(lambda: nn.TransformerEncoderLayer(WIDTH, 2, 40))
CELL = seeded(lambda: nn.GRUCell(WIDTH, WIDTH))
CONV = seeded(lambda: nn.Conv1d(WIDTH, WIDTH, 3, stride=2, padding=1))


def recurrence(x):
    h = x
    for _ in range(3):
        h = CELL(x, h) if h.sum() > 0 else h.tanh() + 1
    return h


def shrinking(x):
    """A length changes from trip to trip, so it says nothing about what the next trip reads."""
    total = x[0]
    for step in range(4):
        total = total + x[: (3 * step + 1) % 7].sum(0)
        x = x.sin()
    return total


def two_lengths(x):
    y = x.exp()
    return y[: len(x) // 2].sum(0), y.flip(0)[1:].sum(0), y[-1]


MODELS = [ENCODER, recurrence, lambda x: CONV(CONV(x.T).relu()), shrinking, two_lengths]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("level", "threads"), [("device", 3), ("worker", 2)])
def test_short_calls_after_a_long_one_full_of_nan(model, level, threads):
    program = spritz.compile(model, dynamic={0: {0: ROOM}}, threads=threads, options=spritz.Options(level=level))
    for length in (5, 1, 17, ROOM - 1, 36):
        program(torch.full((ROOM, WIDTH), torch.nan))
        x = randn(length, WIDTH, seed=length)
        assert_same(program(x), model(x))
    assert len(program.specialisations) == 1


@pytest.mark.parametrize("model", [ENCODER, recurrence])
def test_only_the_result_is_computed_to_its_capacity(model):
    program = spritz.compile(model, (randn(5, WIDTH),), dynamic={0: {0: ROOM}}, target="interpreter")
    graph = targets.optimise(program.graph, targets.Settings(threads=1))
    mark_needed(graph)
    roomy = [op for op in graph.main.walk() if isinstance(op, Compute) and ROOM in op.results[0].shape]
    assert len(roomy) > 1 and sum(not op.needed for op in roomy) <= 1

import random
from functools import partial

import numpy as np
import pytest

from spritz import ir, ops
from spritz.passes.simplify import simplify
from spritz.passes.wavefront import skew_recurrences
from spritz.targets import gpu
from tests.gpus import build_for_gpu, check_on_gpu
from tests.graphs import check_passes, graph_of, normal, ops_of, weights

PASSES = [simplify, partial(skew_recurrences, is_large=lambda op: True)]
WIDTH = 24
X = normal(6, 1, WIDTH)


def stacked(seed, layers):
    """Each layer reads the one below, and at random the old or new state of others. A projection follows."""

    def model(builder, x, trips):
        chance = random.Random(seed)

        def product(tensor):
            return ops.matmul(tensor, weights(builder, WIDTH, WIDTH, seed=chance.randrange(99)))

        def step(index, history, *states):
            seen = [row(index)]
            new = []
            for state in (ops.wrap(builder, state) for state in states):
                new.append(ops.apply("tanh", product(seen[-1]) + product(state) + chance.choice(seen)))
                seen += [state, new[-1]]
            top = product(new[-1]) + chance.choice(seen)
            written = builder.update(history, [WIDTH], lambda j: ((ir.load(index), j), ir.load(top.value, [0, j])))
            return [written, *(tensor.value for tensor in new)]

        def row(index):
            return ops.compute(builder, [1, WIDTH], lambda i, j: x.at(ir.load(index), i, j))

        inits = [ir.constant(normal(1, WIDTH, seed=layer)) for layer in range(layers)]
        return builder.repeat(trips.value, [ir.constant(np.zeros((6, WIDTH), np.float32)), *inits], step)

    return graph_of(model, X, np.int64(0))


@pytest.mark.parametrize("seed", range(12))
def test_skewing_keeps_the_results_for_any_number_of_trips(seed):
    layers = 2 + seed % 3
    for trips in (-1, 0, 1, 2, 6):
        result = check_passes(stacked(seed, layers), PASSES, X, np.int64(trips))
    assert len(ops_of(result.main, ir.If)) == layers + 1


def test_one_recurrence_is_left_alone():
    assert not ops_of(check_passes(stacked(0, 1), PASSES, X, np.int64(3)).main, ir.If)


def test_recurrences_that_feed_back_are_left_alone():
    def ring(builder, x):
        def step(_, h, g):
            h = ops.matmul(ops.wrap(builder, h) + ops.wrap(builder, g), weights(builder, WIDTH, WIDTH))
            return [h.value, ops.matmul(ops.wrap(builder, g) + h, weights(builder, WIDTH, WIDTH, seed=2)).value]

        return builder.repeat(5, [x.value, x.value], step)

    assert not ops_of(check_passes(graph_of(ring, X[0]), PASSES, X[0]).main, ir.If)


def barriers_in_loops(executable):
    return sum(line.strip() == "barrier" and line.startswith("    ") for line in executable.explain().splitlines())


@pytest.mark.parametrize("seed", range(2))
def test_a_wave_takes_one_barrier(seed, monkeypatch):
    monkeypatch.setattr(gpu, "_BARRIER_CYCLES", 30)
    graph = stacked(seed, 3)
    assert barriers_in_loops(check_on_gpu(graph, X, np.int64(6), blocks=7, level="device")) == 1
    assert barriers_in_loops(build_for_gpu(graph, blocks=7, level="device", wavefront=False, distribute=False)) >= 3

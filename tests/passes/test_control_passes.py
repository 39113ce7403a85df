"""Passes across control flow: distribution, slices for workers, batched recursion; and Winograd."""

from functools import partial

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.ir import INT64, Call, Compute, Loop, Type, load
from spritz.ir.cost import arithmetic
from spritz.ir.expr import reductions
from spritz.passes import distribute, recursion
from spritz.passes.distribute import distribute_loops
from spritz.passes.fuse import fuse
from spritz.passes.recursion import batch_recursion
from spritz.passes.simplify import simplify
from spritz.passes.team import Team
from spritz.passes.unroll import split_states, unroll_layers
from spritz.passes.winograd import use_winograd
from spritz.passes.workers import slice_for_workers
from tests.graphs import assert_same, check_native, check_passes, graph_of, normal, ops_of, settings_for, weights
from tests.random_graphs import random_graph

slice_always = partial(slice_for_workers, team=Team(2, 1 << 20, 10), always=True)


def stacked_recurrence(b, x, count=None):
    """Two layers, and a projection of each step's output."""

    def step(t, low, high, outputs):
        low, high, outputs = (ops.wrap(b, value) for value in (low, high, outputs))
        low = ops.apply("tanh", ops.matmul(ops.pick(x, 0, load(t)), w[0]) + ops.matmul(low, w[1]))
        high = ops.apply("tanh", ops.matmul(low, w[2]) + ops.matmul(high, w[3]))
        return [low.value, high.value, ops.put(outputs, 0, load(t), ops.matmul(high, w[4])).value]

    w = [weights(b, 40, 40, seed=seed) * 0.7 for seed in range(5)]
    start = ops.full(b, x.shape[1:], 0.0, ir.FLOAT32).value
    return b.repeat(x.shape[0] if count is None else count.value, [start, start, x.value], step)


def sums_per_innermost_loop(graph):
    loops = [loop for loop in ops_of(graph.main, Loop) if not ops_of(loop.body, Loop)]
    return [sum(len(reductions(op.expressions())) for op in ops_of(loop.body, Compute)) for loop in loops]


@pytest.mark.parametrize("steps", [9, 256, 131])
def test_each_recurrence_gets_a_loop_with_only_its_own_product(steps):
    x = normal(steps, 1, 40)
    graph = graph_of(stacked_recurrence, x)
    assert sums_per_innermost_loop(check_passes(graph, [simplify, distribute_loops], x)) == [1, 1, 0]
    check_native(graph, x)


def test_distribution_with_a_trip_count_from_the_caller():
    x = normal(40, 1, 40)
    graph = graph_of(stacked_recurrence, x, np.int64(0))
    for count in (-3, 0, 1, 16, 37):
        result = check_passes(graph, [simplify, distribute_loops], x, np.int64(count))
        executable = check_native(graph, x, np.asarray(count))
    assert max(sums_per_innermost_loop(result)) == 1
    with pytest.raises(IndexError):
        executable.run([x, np.asarray(41)])


def test_a_wide_batch_is_not_distributed():
    x = normal(9, 32, 40)
    assert sums_per_innermost_loop(check_passes(graph_of(stacked_recurrence, x), [simplify, distribute_loops], x)) == [
        5
    ]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_survive_eager_distribution_and_slicing(seed, monkeypatch):
    monkeypatch.setattr(distribute, "_MIN_STREAMED_BYTES", 1)
    monkeypatch.setattr(distribute, "_MIN_CHUNK", 2)
    monkeypatch.setattr(distribute, "_MAX_CHUNK", 2 + seed % 3)
    graph, arrays = random_graph(seed)
    check_passes(graph, [simplify, distribute_loops, fuse, slice_always, fuse], *arrays)


def test_layers_in_one_tensor_become_recurrences_of_their_own():
    def program(b, x):
        w, u = (ops.constant(b, normal(3, 40, 40, seed=seed, scale=0.1)) for seed in range(2))

        def layer(number, below, states):
            below, states, row = ops.wrap(b, below), ops.wrap(b, states), load(number)
            total = ops.matmul(below, ops.pick(w, 0, row)) + ops.matmul(ops.pick(states, 0, row), ops.pick(u, 0, row))
            new = ops.apply("tanh", total)
            return [new.value, ops.put(states, 0, row, new).value]

        def step(t, states):
            return b.repeat(3, [ops.pick(x, 0, load(t)).value, states], layer)[1:]

        return b.repeat(x.shape[0], [ops.narrow(x, 0, 0, 3).value], step)

    x = normal(20, 1, 40)
    passes = [simplify, unroll_layers, split_states, distribute_loops]
    assert sums_per_innermost_loop(check_passes(graph_of(program, x), passes, x)) == [1, 1, 1]
    check_native(graph_of(program, x), x)


def per_row(mixes_rows):
    def program(b, x):
        def step(_, h):
            h = ops.softmax(ops.matmul(ops.wrap(b, h), weights(b, 16, 16)) * 9, 1)
            return [(h - ops.mean(h, [0], keepdims=True) if mixes_rows else h).value]

        return b.repeat(5, [x.value], step)

    return graph_of(program, normal(6, 16))


def test_independent_rows_go_to_workers_and_need_no_barrier():
    explanation = check_native(per_row(mixes_rows=False), normal(6, 16), level="worker").explain()
    assert "worker level" in explanation and "barriers: 0" in explanation


def test_a_long_elementwise_loop_is_sliced_at_an_odd_width():
    def program(b, x):
        def step(_, h):
            return [(ops.apply("tanh", ops.wrap(b, h)) + x).value]

        return b.repeat(500, [x.value], step)

    x = normal(3, 190)
    assert "worker level" in check_native(graph_of(program, x), x).explain()


def test_rows_that_meet_are_not_sliced():
    result = check_passes(per_row(mixes_rows=True), [simplify, slice_always], normal(6, 16))
    assert not any(loop.parallel for loop in ops_of(result.main, Loop))


def tree_encoder(b, left, right, words, root):
    """Nodes have two children, or one if `right` is negative, or none if `left` is too."""
    function, w = ir.Function("encode"), [weights(b, 96, 96, seed=seed) for seed in range(3)]

    def body(node):
        def child(table):
            (result,) = b.call(function, [ops.pick(table, 0, load(node)).value], [Type(ir.FLOAT32, (1, 96))])
            return ops.wrap(b, result)

        def has(table):
            return b.scalar(load(ops.pick(table, 0, load(node)).value) >= 0)

        def inner():
            first = ops.matmul(child(left), w[0])
            return b.branch(has(right), lambda: [(first + ops.matmul(child(right), w[1])).value], lambda: [first.value])

        (total,) = b.branch(has(left), inner, lambda: [ops.matmul(ops.pick(words, 0, load(node)), w[2]).value])
        return [ops.apply("tanh", ops.wrap(b, total)).value]

    function.body = b.region_of([ir.Value(Type(INT64))], body)
    return b.call(function, [root.value], [Type(ir.FLOAT32, (1, 96))])


def random_tree(seed, nodes=31):
    rng, left, right, loose = np.random.default_rng(seed), np.full(nodes, -1), np.full(nodes, -1), []
    for node in range(nodes):
        for table in (left, right)[: min(rng.choice([0, 0, 1, 2, 2]), len(loose))]:
            table[node] = loose.pop(rng.integers(len(loose)))
        loose.append(node)
    return [left, right, normal(nodes, 1, 96), np.asarray(max(loose, key=lambda node: (right[node] >= 0, node)))]


@pytest.mark.parametrize("seed", range(6))
def test_batched_recursion_matches_and_makes_no_calls(seed):
    arrays = random_tree(seed)
    graph = graph_of(tree_encoder, *arrays)
    ran = []
    ir.interpret(check_passes(graph, [simplify, batch_recursion], *arrays), arrays, lambda op, _: ran.append(op))
    assert not any(isinstance(op, Call) for op in ran)
    check_native(graph, *arrays)


def test_shared_subtrees_beyond_the_tables_fall_back_to_plain_recursion(monkeypatch):
    monkeypatch.setattr(recursion, "_MIN_CAPACITY", 1)
    below = np.arange(31) - 1
    arrays = [below, below, normal(31, 1, 96), np.asarray(6)]
    check_native(graph_of(tree_encoder, *arrays), *arrays)


@pytest.mark.parametrize(("child", "error"), [(30, RecursionError), (31, IndexError)])
def test_a_bad_tree_raises_what_plain_recursion_would(child, error):
    left, right, words, _ = arrays = random_tree(0)
    executable = targets.build(graph_of(tree_encoder, *arrays), settings_for())
    with pytest.raises(error):
        executable.run([np.where(np.arange(31) == 30, child, left), right, words, np.asarray(30)])


@pytest.mark.parametrize(("shape", "padding"), [((2, 32, 16, 16), 1), ((1, 48, 13, 22), 1), ((3, 32, 9, 11), 0)])
def test_winograd_multiplies_less_and_keeps_the_epilogue(shape, padding):
    def block(b, x):
        kernel = weights(b, shape[1], shape[1], 3, 3)
        y = ops.conv(x, kernel, weights(b, shape[1]), [ops.Window(3, 1, padding, padding)] * 2)
        return [ops.apply("max", y + x if padding else y, 0.0)]

    x = normal(*shape)
    graph = graph_of(block, x)
    direct, fast = (check_passes(graph, [simplify, fuse, *more], x) for more in ([], [use_winograd]))
    assert sum(map(arithmetic, fast.main.ops)) < 0.7 * sum(map(arithmetic, direct.main.ops))
    check_native(graph, x)


@pytest.mark.parametrize("level", ["auto", "host"])
def test_winograd_keeps_infinity_and_nan_where_direct_sums_have_them(level):
    x = normal(2, 32, 14, 14)
    graph = graph_of(lambda b, x: [ops.conv(x, weights(b, 32, 32, 3, 3), None, [ops.Window(3)] * 2)], x)
    executable = check_native(graph, x, level=level)
    assert executable.alarms is not None
    for row, column, odd in [(0, 0, np.inf), (13, 13, np.nan), (5, 6, -np.inf), (13, 2, 3e38)]:
        spoilt = x.copy()
        spoilt[1, 3, row, column] = odd
        assert_same(executable.run([spoilt]), ir.interpret(graph, [spoilt]))

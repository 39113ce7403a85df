"""Simplification, hoisting, fusion and the rewrites of products."""

import numpy as np
import pytest

from spritz import ir, ops
from spritz.errors import VerificationError
from spritz.ir import Compute, If, Loop, load
from spritz.ir.cost import points
from spritz.ir.expr import reductions
from spritz.passes.fuse import fuse
from spritz.passes.hoist import hoist_invariants
from spritz.passes.pipeline import run_passes
from spritz.passes.products import split_concatenations, split_long_reductions, tabulate_products
from spritz.passes.simplify import simplify
from tests.graphs import check_native, check_passes, graph_of, normal, ops_of, weights

X = normal(2, 32)


def sums_in(region):
    return [node for op in ops_of(region, Compute) for node in reductions(op.expressions())]


def test_constants_fold_views_vanish_and_repeats_are_shared():
    def program(b, x):
        w = ops.transpose(ops.apply("exp", weights(b, 32, 32)))
        ops.apply("tanh", x)
        return [ops.matmul(x, w), ops.matmul(ops.flip(ops.flip(x, 1), 1), w)]

    result = check_passes(graph_of(program, X), [simplify], X)
    assert len(result.main.ops) == 1 and len(set(result.main.results)) == 1


def test_known_control_flow_is_replaced_by_its_path():
    def program(b, x):
        def doubled(_, h):
            return b.branch(ir.constant(True), lambda: [(ops.wrap(b, h) * 2).value], lambda: [h])

        return [*b.repeat(1, [x.value], doubled), *b.repeat(0, [x.value], doubled)]

    result = check_passes(graph_of(program, X), [simplify], X)
    assert not ops_of(result.main, If | Loop) and result.main.results[1] is result.main.params[0]


def test_unused_and_unchanging_values_are_not_carried_but_checks_stay():
    def program(b, x):
        def body(index, h, fixed, unused):
            b.check(load(index) < load(count), "ValueError", "too far")
            return [(ops.wrap(b, h) + ops.wrap(b, fixed)).value, fixed, (ops.wrap(b, unused) * 2).value]

        count = b.input(ir.Type(ir.INT64))
        return b.repeat(3, [x.value] * 3, body)[:1]

    result = check_passes(graph_of(program, X), [simplify], X, np.int64(9))
    assert len(ops_of(result.main, Loop)[0].carried) == 1
    with pytest.raises(ValueError, match="too far"):
        ir.interpret(result, [X, np.int64(1)])


def test_an_invariant_product_leaves_two_loops():
    def program(b, x):
        def inner(_, h):
            return [(ops.wrap(b, h) + ops.matmul(x, weights(b, 32, 32))).value]

        return b.repeat(3, [x.value], lambda _, h: b.repeat(2, [h], inner))

    result = check_passes(graph_of(program, X), [simplify, hoist_invariants], X)
    assert sums_in(result.main) and not sums_in(ops_of(result.main, Loop)[0].body)


def test_a_gated_cell_is_one_operation():
    def cell(b, x):
        i, f, g, o = ops.split(ops.matmul(x, weights(b, 32, 128)) + weights(b, 128), 1, [32] * 4)
        c = ops.apply("sigmoid", f) * x + ops.apply("sigmoid", i) * ops.apply("tanh", g)
        return [ops.apply("sigmoid", o) * ops.apply("tanh", c), c]

    assert len(check_passes(graph_of(cell, X), [simplify, fuse], X).main.ops) == 1


def test_fusion_computes_nothing_twice():
    graph = graph_of(lambda b, x: [ops.matmul(ops.apply("exp", x), weights(b, 32, 32))], X)
    assert len(check_passes(graph, [simplify, fuse], X).main.ops) == 2


def test_a_product_with_a_concatenation_becomes_two():
    graph = graph_of(lambda b, x: [ops.matmul(ops.concat([x, x * x], 1), weights(b, 64, 8))], X)
    result = check_passes(graph, [simplify, split_concatenations], X)
    assert [points(node.axes) for node in sums_in(result.main)] == [32, 32]


@pytest.mark.parametrize("tokens", [[3], [0, 49, -1]])
def test_an_embedding_times_a_weight_becomes_a_table(tokens):
    def program(b, tokens):
        def body(index, total):
            rows = ops.take(weights(b, 50, 64), tokens)
            return [(ops.wrap(b, total) + ops.matmul(rows, weights(b, 64, 96))).value]

        return b.repeat(2, [ops.full(b, (tokens.shape[0], 96), 0.0, ir.FLOAT32).value], body)

    result = check_passes(graph_of(program, np.int64(tokens)), [simplify, tabulate_products], np.int64(tokens))
    assert not any(node.combiner == "add" for node in sums_in(result.main))


@pytest.mark.parametrize("shape", [(100_003,), (3, 70_000), (300, 7, 41)])
def test_long_reductions_go_in_two_steps(shape):
    x = np.abs(normal(*shape)) + 1
    graph = graph_of(lambda _, x: [ops.reduce("add", x), ops.reduce("min", x)], x)
    result = check_passes(graph, [simplify, split_long_reductions], x)
    assert max(points(node.axes) for node in sums_in(result.main)) < 10_000
    check_native(graph, x)


def test_a_sum_of_many_equal_terms_does_not_drift():
    x = np.full(20_000_000, 0.1, np.float32)
    (total,) = check_native(graph_of(lambda _, x: [ops.reduce("add", x)], x), x).run([x])
    assert total == pytest.approx(2_000_000, rel=2e-5)


def test_the_pass_that_breaks_the_graph_is_named():
    graph = graph_of(lambda _, x: [x * 2], X)
    with pytest.raises(VerificationError, match="after the pass clumsy"):
        run_passes(graph, [("clumsy", lambda graph: graph.main.ops.clear())], checked=True)

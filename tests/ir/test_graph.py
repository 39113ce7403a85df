"""The interpreter, the verifier, the printer and cloning."""

import numpy as np
import pytest

from spritz import ir
from spritz.errors import VerificationError
from spritz.ir import FLOAT32, INT64, Type, load
from spritz.ir.clone import clone_graph
from tests.graphs import assert_same, normal, ops_of
from tests.random_graphs import random_graph


def test_loads_out_of_range_are_zero_and_such_stores_are_dropped():
    b = ir.Builder()
    x = b.input(Type(FLOAT32, (3,)))
    shifted = b.compute([3], lambda i: load(x, [i - 1]))
    written = b.update(x, [3], lambda i: ([i + 2], load(x, [i])))
    got = ir.interpret(b.finish([shifted, written]), [np.float32([1, 2, 3])])
    assert [array.tolist() for array in got] == [[0, 1, 2], [1, 2, 1]]


def test_the_last_store_wins_unless_stores_accumulate():
    b = ir.Builder()
    x = b.input(Type(INT64, (2,)))
    results = [b.update(x, [5], lambda i: ([i % 2], i * 10), combiner) for combiner in (None, "add")]
    assert [array.tolist() for array in ir.interpret(b.finish(results), [np.int64([1, 2])])] == [[40, 30], [61, 42]]


def test_a_matmul_is_numpys():
    b, x, w = ir.Builder(), normal(5, 7), normal(7, 3)
    left, right = b.input(Type(FLOAT32, x.shape)), ir.constant(w)
    y = b.compute((5, 3), lambda i, j: ir.reduce("add", [7], lambda k: load(left, [i, k]) * load(right, [k, j])))
    assert_same(ir.interpret(b.finish([y]), [x]), [x @ w])


def test_carried_values_are_replaced_all_at_once():
    b = ir.Builder()
    trips, one = b.input(Type(INT64)), ir.constant(1, INT64)
    graph = b.finish(b.repeat(trips, [one, one], lambda _, old, new: [new, b.scalar(load(old) + load(new))]))
    assert [int(ir.interpret(graph, [np.int64(n)])[1]) for n in (-1, 0, 1, 5)] == [1, 1, 2, 13]


def test_what_a_function_captures_becomes_an_argument():
    b, function = ir.Builder(), ir.Function("f")
    outer = b.input(Type(INT64))
    function.body = b.region_of([], lambda: [b.scalar(load(outer) * 2)])
    graph = b.finish(b.call(function, [], [Type(INT64)]))
    ir.verify(graph)
    assert ir.interpret(graph, [np.int64(21)]) == [42]


def test_the_verifier_refuses_a_value_outside_its_region():
    b, escaped = ir.Builder(), []
    flag = b.input(Type(ir.BOOL))
    b.branch(flag, lambda: escaped.append(b.scalar(~load(flag))) or [], list)
    with pytest.raises(VerificationError, match="not defined"):
        ir.verify(b.finish(escaped))


def test_the_verifier_refuses_arms_of_different_types():
    b = ir.Builder()
    flag = b.input(Type(ir.BOOL))
    with pytest.raises(VerificationError, match=r"arm's results are \(int64\[\]\), not \(bool\[\]\)"):
        ir.verify(b.finish(b.branch(flag, lambda: [flag], lambda: [ir.constant(1, INT64)])))


@pytest.mark.parametrize("seed", range(5))
def test_a_clone_prints_alike_and_shares_no_operation(seed):
    graph, _ = random_graph(seed)
    twin = clone_graph(graph)
    ir.verify(twin)
    assert ir.format_graph(twin) == ir.format_graph(graph)
    assert not set(ops_of(twin.main, ir.Op)) & set(ops_of(graph.main, ir.Op))

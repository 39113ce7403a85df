import numpy as np
import pytest

from spritz import ir, ops
from spritz.passes.panels import pack_operands
from spritz.passes.simplify import simplify
from tests.graphs import assert_same, check_native, graph_of, normal, ops_of


def copies_in(ops_):
    return sum(isinstance(op, ir.Compute) and op.is_row_major for op in ops_)


def packed(program, *arrays):
    graph = graph_of(program, *arrays)
    check_native(graph, *arrays)
    want = ir.interpret(graph, arrays)
    simplify(graph)
    pack_operands(graph)
    ir.verify(graph)
    assert_same(ir.interpret(graph, arrays), want)
    return graph


@pytest.mark.parametrize(("rows", "columns", "copies"), [(40, 13, 1), (33, 150, 1), (3, 150, 0), (40, 5, 0)])
def test_a_transposed_operand_is_copied_for_enough_rows(rows, columns, copies):
    arrays = normal(2, rows, 21), normal(2, columns, 21, seed=1)
    graph = packed(lambda b, q, k: [ops.matmul(q, ops.transpose(k))], *arrays)
    assert copies_in(graph.main.ops) == copies


@pytest.mark.parametrize("changes", [False, True])
def test_a_loop_shares_the_copy_unless_it_changes_the_operand(changes):
    def program(b, x, w):
        def step(_, h, own):
            matrix = ops.wrap(b, own) if changes else w
            return [ops.apply("tanh", ops.linear(ops.wrap(b, h), matrix)).value, (matrix * 0.9).value]

        return b.repeat(5, [x.value, w.value], step)[:1]

    graph = packed(program, normal(32, 70), normal(70, 70, scale=np.float32(0.1)))
    (loop,) = ops_of(graph.main, ir.Loop)
    assert (copies_in(graph.main.ops), copies_in(loop.body.ops)) == (int(not changes), int(changes))

"""Recursion, faults and barriers inside one GPU kernel."""

import numpy as np
import pytest

from spritz import ir, ops
from spritz.schedule import grid
from spritz.targets import gpu
from tests.gpus import build_for_gpu, check_on_gpu, descent
from tests.graphs import assert_same, graph_of, normal, weights

FORMS = [{"stack": "shared"}, {"stack": "global"}, {"stack": "native"}, {"level": "kernels"}]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_recursion_too_deep_is_an_error_and_the_program_goes_on(form, monkeypatch):
    monkeypatch.setattr(gpu, "_BARRIER_CYCLES", 10)
    monkeypatch.setattr(grid, "MAX_CALL_DEPTH", 400)
    x, depth = normal(1, 64), np.asarray(12 if form.get("stack") == "native" else 150)
    graph = graph_of(descent, x, depth)
    executable = check_on_gpu(graph, x, depth, runs=1, batch_calls=False, **form)
    with pytest.raises(RecursionError, match="deeper than"):
        executable.run([x, np.asarray(10**6)])
    assert_same(executable.run([x, np.asarray(5)]), ir.interpret(graph, [x, np.asarray(5)]))


def test_a_fault_in_one_block_frees_the_others_from_their_barrier(monkeypatch):
    monkeypatch.setattr(gpu, "_BARRIER_CYCLES", 10)
    x = np.abs(normal(3, 64))

    def rows_then_product(builder, x):
        def row(index, out):
            builder.check(x.at(ir.load(index), ir.as_expr(0)) >= 0, "ValueError", "a row starts below zero")
            return [builder.update(out, [64], lambda j: ((ir.load(index), j), x.at(ir.load(index), j) * 2))]

        (doubled,) = builder.repeat(3, [builder.empty(x.value.type)], row)
        builder.region.ops[-1].parallel = True
        return [ops.matmul(ops.wrap(builder, doubled), weights(builder, 64, 64))]

    graph = graph_of(rows_then_product, x)
    executable = check_on_gpu(graph, x, level="device")
    assert "worker level" in executable.explain() and executable.summary.barriers
    for row in range(3):
        with pytest.raises(ValueError, match="below zero"):
            executable.run([x * np.where(np.arange(3) == row, -1, 1).astype(np.float32)[:, None]])
        assert_same(executable.run([x]), ir.interpret(graph, [x]))


def test_a_small_operator_leaves_its_branch_to_save_a_barrier():
    def gated(builder, x):
        def layer(tensor, seed):
            return ops.apply("tanh", ops.matmul(tensor, weights(builder, 256, 256, seed=seed)))

        condition = builder.scalar(ir.load(ops.reduce("add", layer(x, 1)).value) > 0)
        return builder.branch(condition, lambda: [layer(layer(x, 2), 3).value], lambda: [x.value])

    x = normal(1, 256)
    graph = graph_of(gated, x)
    executable = check_on_gpu(graph, x, blocks=16)
    assert_same(executable.run([-x]), ir.interpret(graph, [-x]))
    assert executable.summary.barriers == build_for_gpu(graph, blocks=16, speculate=False).summary.barriers - 1

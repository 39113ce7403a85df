"""Schedule primitives: what they build, what they refuse, and that the kernel still computes the same."""

import numpy as np
import pytest

from spritz import ir, ops, targets
from spritz.errors import ScheduleError
from spritz.ir import FLOAT32, Type, load
from spritz.ir.index import row_major_strides
from spritz.kernels import cpu_schedule, trace
from spritz.kernels.access import Slot
from spritz.kernels.blocks import initial_nest
from spritz.kernels.nest import blocks, find_block
from spritz.kernels.reduction import rewrite_reduction_block
from spritz.kernels.workload import workload_of
from tests.graphs import check_native, graph_of, normal, settings_for, weights

A, B = normal(10, 7), normal(7, 12)
MATMUL = graph_of(lambda _, a, b: [ops.matmul(a, b)], A, B)
I, J, K = "sum0_i0", "sum0_i1", "sum0_r0"  # noqa: E741


def scheduled(*steps, graph=MATMUL):
    op = graph.main.ops[-1]
    values = [*op.arguments(), *op.results]
    slots = {v: Slot(f"p{n}", v.type, row_major_strides(v.shape)) for n, v in enumerate(values)}
    nest = initial_nest(workload_of(op, slots), together=4)
    for name, *arguments in steps:
        nest = trace.PRIMITIVES[name](nest, *arguments)
    return nest


def loops_around(nest, block):
    return [(loop.var.name, loop.kind) for loop in find_block(nest, block)[1]]


def scatter():
    b = ir.Builder()
    base, rows = b.input(Type(FLOAT32, (9,))), b.input(Type(ir.INT64, (4, 5)))
    return b.finish([b.update(base, (4, 5), lambda i, j: ([load(rows, [j % 4, i])], ir.cast(i, FLOAT32)))])


def test_decompose_clones_the_spatial_loops_with_their_kinds_and_only_their_guards():
    nest = scheduled(
        ("split", J, 8),
        ("split", K, 2),
        ("reorder", f"{K}o", f"{J}o", f"{K}i", f"{J}i"),
        ("unroll", f"{J}o"),
        ("vectorize", f"{J}i"),
        ("decompose_reduction", "sum0", f"{K}o"),
    )
    assert [block.name for block in blocks(nest)] == ["sum0_init", "sum0", "out"]
    assert loops_around(nest, "sum0_init") == [
        (I, "serial"),
        (f"sum0_init_{J}o", "unrolled"),
        (f"sum0_init_{J}i", "vector"),
    ]
    init, update, _ = blocks(nest)
    assert len(update.guards) == 2 and not update.init
    assert [{var.name for var in guard.vars} for guard in init.guards] == [{f"sum0_init_{J}o", f"sum0_init_{J}i"}]


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([("decompose_reduction", "sum0", "out_i0")], "does not enclose"),
        ([("decompose_reduction", "out", "out_i0")], "not a proper reduction"),
        ([("decompose_reduction", "sum0", K)] * 2, "not a proper reduction"),
        ([("reorder", K, J), ("decompose_reduction", "sum0", J)], "outside .* feeds a reduction axis"),
        ([("split", K, 2), ("decompose_reduction", "sum0", f"{K}i")], "outside .* feeds a reduction axis"),
        ([("split", I, 0)], "positive factor"),
        ([("unroll", I), ("split", I, 2)], "only a serial loop"),
        ([("fuse", I, K)], "must be all that"),
        ([("fuse", J, K)], "spatial for sum0"),
        ([("reorder", I, "out_i0")], "not in one perfect nest"),
        ([("reorder", I, I)], "named twice"),
        ([("vectorize", I)], "not an innermost"),
        ([("parallelize", I)], "whole kernel"),
        ([("bind", I, "warp")], "block or thread"),
        ([("rfactor", "sum0", I)], "feeds no reduction axis"),
        ([("compute_at", "out", I)], "exactly one consumer"),
        ([("compute_at", "sum0", I)], "must enclose out"),
        ([("split", "nowhere", 2)], "no loop nowhere"),
    ],
)
def test_refusals(steps, reason):
    with pytest.raises(ScheduleError, match=reason):
        scheduled(*steps)


@pytest.mark.parametrize("step", [("reorder", "out_i1", "out_i0"), ("parallelize", "out_i0"), ("vectorize", "out_i1")])
def test_a_scatter_keeps_its_order(step):
    with pytest.raises(ScheduleError, match="element"):
        scheduled(step, graph=scatter())


def test_the_post_processor_decomposes_at_the_outermost_loop_that_is_not_spatial():
    nest = rewrite_reduction_block(scheduled(("reorder", K, J)))
    assert loops_around(nest, "sum0_init") == [(I, "serial"), (f"sum0_init_{J}", "serial")]


@pytest.mark.parametrize("level", ["thread", "block"])
def test_the_post_processor_leaves_cross_thread_reductions(level):
    nest = scheduled(("split", K, 4), ("bind", f"{K}i", level))
    assert rewrite_reduction_block(nest) is nest


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [("fuse", I, J), ("split", f"{I}f", 7), ("reorder", K, f"{I}fi")],
        [("split", K, 3), ("reorder", f"{K}o", I, J, f"{K}i"), ("decompose_reduction", "sum0", f"{K}o")],
        [("split", K, 4), ("rfactor", "sum0", f"{K}i")],
        [("split", K, 4), ("rfactor", "sum0", f"{K}o")],
        [("split", "out_i0", 4), ("compute_at", "sum0", "out_i0o"), ("cache_write", "sum0", "sum0_out_i1")],
    ],
)
def test_any_legal_trace_computes_the_product(steps, monkeypatch):
    monkeypatch.setattr(cpu_schedule, "cpu_trace", lambda *_: steps)
    (got,) = check_native(MATMUL, A, B, threads=1).run([A, B])
    np.testing.assert_allclose(got, A @ B, atol=1e-5)


def test_the_matmul_and_convolution_that_ship_come_from_the_primitives(monkeypatch):
    seen = []
    monkeypatch.setattr(cpu_schedule, "replay", lambda *args: seen.append(trace.replay(*args)) or seen[-1])
    image = normal(1, 8, 20, 20)

    def layers(b, x):
        yield ops.matmul(x, weights(b, 20, 64))
        yield ops.conv(x, weights(b, 32, 8, 3, 3), None, [ops.Window(3, 1, 1, 1)] * 2)

    targets.build(graph_of(layers, image), settings_for())
    products = [nest for nest in seen if len(blocks(nest)) > 1]
    assert len(products) == 2
    for nest in products:
        assert [kind for _, kind in loops_around(nest, "sum0_init")][-3:] == ["unrolled", "unrolled", "vector"]

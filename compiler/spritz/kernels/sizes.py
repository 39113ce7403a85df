"""Which iterations of a kernel's loops lie beyond a run-time size."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from spritz.ir.algebra import apply, as_expr, substitute
from spritz.ir.expr import Expr, Var
from spritz.ir.index import excess_of, floordiv, integer, stays_false, stride_along
from spritz.kernels.blocks import OUTPUT
from spritz.kernels.nest import Block, For, walk_nest


def size_tests(loop: For, around: Sequence[For]) -> list[Expr]:
    """Tests that fail only if an iteration of `loop` has no output that is needed."""
    if loop.kind not in ("serial", "parallel") or loop.var.extent == 1:
        return []
    outputs = (node for node, _ in walk_nest(loop.body) if isinstance(node, Block) and node.name == OUTPUT)
    outer = {loop.var, *(other.var for other in around if other.var.extent > 1)}
    return [
        substitute([test], dict.fromkeys(test.vars - outer, integer(0)))[0]
        for block in outputs
        for test in substitute(block.needed, block.bindings)
        if loop.var in test.vars and all(stays_false(test, var) for var in test.vars)
    ]


def trips_within(tests: Sequence[Expr], var: Var) -> Expr | None:
    """How many values of `var` pass those of `tests` that depend on no other variable, if there are any."""
    counts = []
    for test in tests:
        if test.vars == {var} and (excess := excess_of(test)) is not None and (step := stride_along(excess, var)):
            counts.append(floordiv(var * step - excess + step - 1, step))
    return functools.reduce(functools.partial(apply, "min"), counts, as_expr(var.extent)) if counts else None

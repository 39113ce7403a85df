"""Any workload seen as a batch of matrix products, which makes a convolution an implicit matmul.

`rows` and `columns` each move one factor and leave the other alone, and all that a reduction sums over is one
axis. Work without two such factors has only columns.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from spritz.ir.algebra import substitute
from spritz.ir.cost import points
from spritz.ir.expr import Const, Expr, Reduce, Var, reductions
from spritz.ir.index import integer, unflatten
from spritz.kernels.access import reads
from spritz.kernels.nest import map_assigns
from spritz.kernels.workload import Workload

ROWS, COLUMNS, DEPTH = "rows", "columns", "depth"

_SMALLEST_MATRIX = 128  # A batch of smaller ones would leave most threads of a block idle.


def first_step(offset: Expr, axis: Var) -> float:
    """How far `offset` moves with the first step along `axis`. Infinite if it stays, or data decides."""
    origin = dict.fromkeys(offset.vars, integer(0))
    step = substitute([offset], {**origin, axis: integer(1)})[0] - substitute([offset], origin)[0]
    return abs(step.value) if isinstance(step, Const) and step.value else math.inf


def as_products(workload: Workload) -> Workload:
    written = workload.assigns[0].index[0]
    axes = sorted(workload.independent, key=lambda axis: -first_step(written, axis))
    rows, columns = _factor_axes(axes, reductions(workload.expressions()))
    batch = [axis for axis in axes if axis not in (*rows, *columns)]
    if not rows or (batch and points(rows) * points(columns) < _SMALLEST_MATRIX):
        batch, rows, columns = [], [], axes
    merged = list(batch)
    digits: dict[Var, Expr] = {}
    for name, group in ((ROWS, rows), (COLUMNS, columns)):
        if group:
            merged.append(Var(name, points(group)))
            digits |= _digits(merged[-1], group)

    def reshape(exprs: list[Expr]) -> list[Expr]:
        exprs = substitute(exprs, {node: _with_one_axis(node) for node in reductions(exprs)})
        return substitute(exprs, digits)

    return Workload(tuple(merged), workload.ordered, map_assigns(workload.assigns, reshape))


def _digits(merged: Var, axes: Sequence[Var]) -> dict[Var, Expr]:
    return dict(zip(axes, unflatten(merged, [axis.extent for axis in axes]), strict=True))


def _with_one_axis(node: Reduce) -> Expr:
    """Data is walked in the order in which it lies. Constants are packed to match."""
    offsets = [access.offset for access in reads([node]) if not access.source.is_constant]
    axes = sorted(node.axes, key=lambda axis: -min((first_step(at, axis) for at in offsets), default=0))
    depth = Var(DEPTH, points(axes))
    return Reduce(node.combiner, (depth,), substitute([node.body], _digits(depth, axes))[0])


def _factor_axes(axes: Sequence[Var], sums: Sequence[Reduce]) -> tuple[list[Var], list[Var]]:
    """The rows and columns of the largest reduction. Columns come later in `axes`."""
    if not sums:
        return [], []
    largest = max(sums, key=lambda node: points(node.vars) * points(node.axes))
    factors = [access for access in reads([largest]) if not access.vars.isdisjoint(largest.axes)]
    groups: dict[frozenset[Expr], list[Var]] = defaultdict(list)
    for axis in axes:
        if moved := frozenset(access for access in factors if axis in access.vars):
            groups[moved].append(axis)
    pairs = [
        (rows, columns)
        for one, rows in groups.items()
        for other, columns in groups.items()
        if one.isdisjoint(other) and axes.index(rows[-1]) < axes.index(columns[-1])
    ]
    return max(pairs, key=lambda pair: points(pair[0]) * points(pair[1]), default=([], []))

"""Packing, at run time, an operand of a product that is not a constant.

A product is fastest when each step of its sum reads the next few vectors of columns. Constants are laid out so once.
Any other operand is copied into such panels, if enough rows, or enough trips of a loop, share the copy.
"""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from functools import partial

from spritz.ir.algebra import load, substitute
from spritz.ir.builder import Builder
from spritz.ir.cost import points, weight_factors
from spritz.ir.expr import Expr, Load, Reduce, Var, is_apply, loads, reductions
from spritz.ir.graph import Compute, Graph, Loop, Region
from spritz.ir.index import ceil_div, is_affine, stride_along
from spritz.ir.value import FLOAT32, Value
from spritz.passes.team import likely_trips

_PANEL = 64
_MIN_COLUMNS = 12
_MIN_ROWS = 4  # Fewer wait for memory in any layout.
_USES_TO_TRANSPOSE = 32
_USES_TO_COPY = 192
_FAR_ROWS = 512  # Elements. Rows that are closer are read well enough where they are.


@dataclass(frozen=True)
class _Place:
    """Where a copy can be made: before a loop, or before the product itself."""

    builder: Builder
    later: Set[Value]
    """What does not exist there yet."""
    trips: float


def pack_operands(graph: Graph) -> None:
    """No `simplify` may follow, since it would take the copies for views."""
    for body in graph.bodies():
        _pack_region(body, [], {})


def _pack_region(region: Region, outer: list[_Place], copies: dict[tuple[Builder, Expr], Value]) -> None:
    ops, region.ops = region.ops, []
    builder = Builder(region)
    for op in ops:
        builder.origin = op.origin
        if type(op) is Compute:
            places = [*outer, _Place(builder, set(), 1)]
            packed = {
                node: new for node in reductions(op.expressions()) if (new := _packed(node, places, copies)) is not None
            }
            if packed:
                op.transform(partial(substitute, mapping=packed))
        elif isinstance(op, Loop):
            inside = list(op.body.walk())
            later = {value for inner in (op, *inside) for value in inner.results}
            later |= {param for inner in (op, *inside) for part in inner.regions for param in part.params}
            trips = likely_trips(op)
            around = [_Place(place.builder, place.later, place.trips * trips) for place in outer]
            _pack_region(op.body, [*around, _Place(builder, later, trips)], copies)
        else:
            for arm in op.regions:
                _pack_region(arm, [], copies)
        region.ops.append(op)


def _packed(node: Reduce, places: list[_Place], copies: dict[tuple[Builder, Expr], Value]) -> Expr | None:
    if node.combiner != "add" or node.dtype != FLOAT32 or len(node.axes) != 1 or not is_apply(node.body, "mul"):
        return None
    factors = [factor for factor in node.body.args if isinstance(factor, Load) and _is_matrix(factor, node.axes[0])]
    if len(factors) < 2 or weight_factors(node):
        return None
    # Results are contiguous along their last axis, so that is where the lanes should run.
    columns = max(node.vars, key=lambda axis: int(axis.name[1:]), default=None)
    having = [factor for factor in factors if columns in factor.vars]
    if columns is None or columns.extent < _MIN_COLUMNS or len(having) != 1:
        return None
    (factor,), (depth,) = having, node.axes
    place = next(place for place in places if place.later.isdisjoint(access.source for access in loads([factor])))
    rows = points(node.vars - factor.vars)
    is_contiguous = stride_along(factor.args[-1], columns) == 1
    if rows < _MIN_ROWS or rows * place.trips < (_USES_TO_COPY if is_contiguous else _USES_TO_TRANSPOSE):
        return None
    if is_contiguous and factor.source.shape[-1] < _FAR_ROWS:
        return None

    batch = sorted(factor.vars - {columns, depth}, key=lambda axis: axis.name)
    width = min(_PANEL, ceil_div(columns.extent, 16) * 16)

    def element(*index: Expr) -> Expr:
        *own, panel, step, offset = index
        at: dict[Var, Expr] = dict(zip(batch, own, strict=True)) | {columns: panel * width + offset, depth: step}
        return substitute([factor], at)[0]

    if (place.builder, factor) not in copies:
        shape = [*(axis.extent for axis in batch), ceil_div(columns.extent, width), depth.extent, width]
        copies[place.builder, factor] = place.builder.compute(shape, element)
        copying = place.builder.region.ops[-1]
        assert isinstance(copying, Compute)
        copying.is_row_major = True
    copy = load(copies[place.builder, factor], [*batch, columns // width, depth, columns % width])
    return Reduce("add", node.axes, substitute([node.body], {factor: copy})[0])


def _is_matrix(factor: Load, depth: Var) -> bool:
    return depth in factor.vars and all(map(is_affine, factor.args))

"""Interpolation at fractional positions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from spritz import ir
from spritz.ir import INT64, Expr
from spritz.ops.pointwise import cast
from spritz.ops.reductions import reduce
from spritz.ops.size import clamp, extent
from spritz.ops.tensor import Tensor, compute, inside, replaced, working_dtype


@dataclass(frozen=True)
class Filter:
    """The weight of an element by its distance from a position. It is zero from `radius` on."""

    radius: int
    weight: Callable[[Expr], Expr]


def linear_filter() -> Filter:
    return Filter(1, lambda distance: ir.apply("max", 1 - distance, 0))


def cubic_filter(a: float = -0.75) -> Filter:
    """Keys' cubic convolution."""

    def weight(d: Expr) -> Expr:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        return ir.select(d <= 1, near, ir.select(d < 2, far, 0))

    return Filter(2, weight)


def resample(
    x: Tensor,
    axis: int,
    positions: Tensor,
    filter: Filter,
    stretch: float = 1.0,
    exclude_outside: bool = False,
) -> Tensor:
    """Floating-point `x` at the vector of `positions` along `axis`, in its working type.

    `stretch` widens the filter, against aliasing. Beyond the ends, the edge is repeated or else left out.
    """
    builder, axis = x.builder, x.axis(axis)
    reach, dim = math.ceil(filter.radius * stretch), x.shape[axis]
    firsts = compute(builder, positions.shape, lambda i: ir.cast(ir.apply("floor", positions.at(i)), INT64) + 1 - reach)

    def raw_weight(i: Expr, tap: Expr) -> Expr:
        source = firsts.at(i) + tap
        weight = filter.weight(ir.apply("abs", ir.cast(source, positions.dtype) - positions.at(i)) / stretch)
        return ir.select(inside([source], [dim]), weight, 0) if exclude_outside else weight

    raw = compute(builder, [*positions.shape, 2 * reach], raw_weight)
    weights = cast(raw / reduce("add", raw, [1], True), working_dtype(x.dtype))

    def element(*index: Expr) -> Expr:
        def term(tap: Expr) -> Expr:
            source = clamp(firsts.at(index[axis]) + tap, 0, extent(dim) - 1)
            return x.read(*replaced(index, axis, source)) * weights.at(index[axis], tap)

        return ir.reduce("add", [2 * reach], term)

    return compute(builder, replaced(x.shape, axis, *positions.shape), element)

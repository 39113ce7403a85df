"""Interpolation at fractional positions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spritz import ir
from spritz.ir import FLOAT64, INT64, Expr
from spritz.ir.value import is_float
from spritz.ops.pointwise import cast
from spritz.ops.reductions import reduce
from spritz.ops.size import ShapeError, capacity, clamp, extent, position_dtype, same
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


def _folded_into(position: Expr, low: Expr, high: Expr) -> Expr:
    """`position` reflected at `low` and `high` until it lies between them."""
    span = high - low
    phase = ir.apply("fmod", ir.apply("abs", position - low), 2 * span)
    return ir.select(span > 0, low + ir.apply("min", phase, 2 * span - phase), low)


def grid_sample(x: Tensor, grid: Tensor, filter: Filter | None, padding: str, align_corners: bool) -> Tensor:
    """``[batch, channels, *space]`` at the points of `grid`, whose coordinates run from -1 to 1, last axis first.

    Without a filter it takes the nearest element, and otherwise the result is in a working floating-point type.
    `padding` is "zeros", "border" or "reflection".
    """
    builder, space = x.builder, x.shape[2:]
    if grid.rank != x.rank:
        raise ShapeError(f"the grid {grid} does not fit {x}")
    same(builder, [x.shape[0], grid.shape[0]], "the batches")
    same(builder, [len(space), grid.shape[-1]], "the image's axes and the grid's coordinates")
    working = working_dtype(x.dtype) if is_float(x.dtype) else FLOAT64
    margin, radius = 0.0 if align_corners else 0.5, filter.radius if filter else 0

    def padded(axis: int, at: Expr) -> Expr:
        last = ir.cast(extent(space[axis]) - 1, working)
        if padding == "reflection":
            at = _folded_into(at, ir.as_expr(-margin, working), last + margin)
        return at if padding == "zeros" else ir.apply("min", ir.select(at > 0, at, 0), last)

    def coordinates(axis: int) -> Tensor:
        def coordinate(*place: Expr) -> Expr:
            share = (ir.cast(grid.at(*place, len(space) - 1 - axis), working) + 1) / 2
            at = share * (ir.cast(extent(space[axis]) - 1, working) + 2 * margin) - margin
            # A narrow filter reaches no further than the padded position's own neighbours.
            return padded(axis, at) if radius <= 1 else at

        return compute(builder, grid.shape[:-1], coordinate)

    def source(axis: int, at: Expr) -> Expr:
        """The index for a whole number, whose range is then known. NaN lies outside."""
        room = capacity(space[axis])
        near = ir.apply("min", ir.select(at > -2, at, -2), room + 1)
        return ir.cast(clamp(ir.cast(near, position_dtype(2 * room)), -2, room + 1), INT64)

    def neighbours(axis: int, at: Expr) -> list[tuple[Expr, Expr]]:
        """Each with its weight."""
        assert filter is not None
        below = ir.apply("floor", at)
        offsets = range(1 - radius, radius + 1)
        sources = [source(axis, below) + k if radius == 1 else source(axis, padded(axis, below + k)) for k in offsets]
        weights = [filter.weight(at - below - k if k <= 0 else k - (at - below)) for k in offsets]
        return list(zip(sources, weights, strict=True))

    def element(n: Expr, c: Expr, *place: Expr) -> Expr:
        point = [along.at(n, *place) for along in positions]
        if filter is None:
            return x.read_or_zero(n, c, *(source(axis, ir.apply("round", at)) for axis, at in enumerate(point)))
        taps = [neighbours(axis, at) for axis, at in enumerate(point)]

        def interpolated(index: Sequence[Expr]) -> Expr:
            if len(index) == len(space):
                return ir.cast(x.read_or_zero(n, c, *index), working)
            first, *others = (interpolated([*index, at]) * weight for at, weight in taps[len(index)])
            return sum(others, first)

        return interpolated([])

    positions = [coordinates(axis) for axis in range(len(space))]
    return compute(builder, [*x.shape[:2], *grid.shape[1:-1]], element)

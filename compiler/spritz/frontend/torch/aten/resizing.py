"""``F.interpolate`` and ``F.grid_sample``. Positions are computed in the precision of PyTorch, so they round alike."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spritz import ir, ops
from spritz.frontend.torch.aten.registry import lowers, shape_of
from spritz.frontend.torch.scalars import dim_of, known, size_of, to_integer
from spritz.frontend.torch.tracer import Refusal
from spritz.ir import FLOAT32, FLOAT64, INT64, Expr
from spritz.ir.value import is_float
from spritz.ops import Tensor, formulas

Factors = Sequence[float] | None


def _targets(x: Tensor, sizes: Sequence[Any] | None, factors: Factors) -> list[tuple[int, ops.Dim, float | None]]:
    """Each spatial axis with its new size, and the factor if that is what was given."""
    if sizes is not None:
        return [(axis, dim, None) for axis, dim in enumerate(shape_of(sizes), 2)]
    scaled = [(axis, known(factor)) for axis, factor in enumerate(factors or (), 2)]
    return [(axis, _scaled(x.shape[axis], factor), factor) for axis, factor in scaled]


def _scaled(dim: ops.Dim, factor: float) -> ops.Dim:
    if isinstance(dim, int) or factor.is_integer():
        return int(dim * factor) if isinstance(dim, int) else dim_of(size_of(dim) * int(factor))
    length = to_integer(ir.cast(dim.expr, FLOAT64) * factor)
    return ops.dimension(length.expr, int(dim.capacity * factor))


def _step(old: ops.Dim, new: ops.Dim, factor: float | None, dtype: np.dtype) -> Expr:
    if factor:
        return ir.Const(1 / factor, dtype)
    return ir.cast(ops.extent(old), dtype) / ir.cast(ops.extent(new), dtype)


def _nearest_along(x: Tensor, axis: int, size: ops.Dim, factor: float | None, offset: float) -> Tensor:
    old, new = ops.extent(x.shape[axis]), ops.extent(size)
    step = _step(x.shape[axis], size, factor, FLOAT32)

    def element(*index: Expr) -> Expr:
        source = ir.cast(ir.apply("floor", (ir.cast(index[axis], FLOAT32) + offset) * step), INT64)
        if not offset and x.rank == 4:
            source = ir.select(new.eq(old), index[axis], ir.select(new.eq(2 * old), index[axis] // 2, source))
        return x.at(*ops.replaced(index, axis, ops.clamp(source, 0, old - 1)))

    return ops.compute(x.builder, ops.replaced(x.shape, axis, size), element)


def _nearest(offset: float, x: Tensor, sizes: Any, factors: Factors) -> Tensor:
    for axis, size, factor in _targets(x, sizes, factors):
        x = _nearest_along(x, axis, size, factor, offset)
    return x


def _positions(x: Tensor, axis: int, size: ops.Dim, factor: float | None, corners: bool) -> Tensor:
    dtype, old, new = ops.working_dtype(x.dtype), ops.extent(x.shape[axis]), ops.extent(size)

    def position(i: Expr) -> Expr:
        if corners:
            return ir.cast(i, dtype) * (ir.cast(old - 1, dtype) / ir.cast(ir.apply("max", new - 1, 1), dtype))
        return (ir.cast(i, dtype) + 0.5) * _step(x.shape[axis], size, factor, dtype) - 0.5

    return ops.compute(x.builder, [size], position)


def _filtered(cubic: bool, x: Tensor, sizes: Any, corners: bool, factors: Factors) -> Tensor:
    if not is_float(x.dtype):
        raise Refusal("interpolation of integers is not supported; convert them to a floating-point type")
    result = x
    for axis, size, factor in _targets(x, sizes, factors):
        if cubic or size != x.shape[axis]:
            weights = ops.cubic_filter() if cubic else ops.linear_filter()
            result = ops.resample(result, axis, _positions(x, axis, size, factor, corners), weights)
    return ops.cast(result, x.dtype)


for _rank in "123":
    lowers(f"upsample_nearest{_rank}d.vec", scalars=True)(partial(_nearest, 0))
    lowers(f"_upsample_nearest_exact{_rank}d.vec", scalars=True)(partial(_nearest, 0.5))
lowers("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec", scalars=True)(
    partial(_filtered, False)
)
lowers("upsample_bicubic2d.vec", scalars=True)(partial(_filtered, True))


@lowers("grid_sampler grid_sampler_2d grid_sampler_3d", "contiguous")
def _grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    filter = (ops.linear_filter(), None, ops.cubic_filter())[mode]
    is_cubic = filter is not None and filter.radius > 1
    if x.dtype != grid.dtype or not is_float(x.dtype) or x.rank not in ((4,) if is_cubic else (4, 5)):
        raise ops.ShapeError(f"grid_sample() cannot sample {x} at {grid} in this mode")
    ops.require(x.builder, ops.extent(ops.product(x.shape[2:])) > 0, "grid_sample() of an empty image")
    border = ("zeros", "border", "reflection")[padding]
    if x.rank == 4:
        return ops.cast(ops.grid_sample(x, grid, filter, border, corners), x.dtype)
    # In a volume, PyTorch takes a coordinate that means nothing to be outside, or else at the far end.
    is_lost = ops.elementwise(formulas.is_nan, grid if border == "border" else grid - grid)
    sampled = ops.grid_sample(x, ops.where(is_lost, 1, grid), filter, border, corners)
    if border == "zeros":
        sampled = ops.where(ops.unsqueeze(ops.reduce("or", is_lost, [-1]), 1), 0, sampled)
    return ops.cast(sampled, x.dtype)

"""Reductions, and the normalisations made of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from spritz import ir
from spritz.ir import BOOL, INT64, Expr, Value
from spritz.ir.graph import Op
from spritz.ir.value import is_float, is_half
from spritz.ops import formulas
from spritz.ops.pointwise import apply, cast, widen
from spritz.ops.size import ShapeError, capacity, extent, position_dtype, product, require, static
from spritz.ops.tensor import Tensor, compute, elementwise, fold, normal_axes, replaced, working_dtype, wrap
from spritz.ops.views import reshape, squeeze

Axes = Sequence[int] | None
"""None is all axes; an empty list is none."""


def reduce(combiner: str, x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """`combiner` is add, mul, min, max, and, or. The result has the type of `x`."""
    reduced = sorted(normal_axes(axes, x.rank))
    if x.dtype == BOOL:
        combiner = "or" if combiner in ("add", "max", "or") else "and"
    shape = [1 if a in reduced else dim for a, dim in enumerate(x.shape) if keepdims or a not in reduced]

    def element(*index: Expr) -> Expr:
        def term(*inner: Expr) -> Expr:
            outer = iter(i for a, i in enumerate(index) if not (keepdims and a in reduced))
            return x.read(*(inner[reduced.index(a)] if a in reduced else next(outer) for a in range(x.rank)))

        return ir.cast(fold(combiner, [x.shape[axis] for axis in reduced], term), x.dtype)

    return compute(x.builder, shape, element)


def _count(x: Tensor, axes: Axes, dtype: np.dtype) -> Expr:
    return ir.cast(extent(product(x.shape[axis] for axis in normal_axes(axes, x.rank))), dtype)


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean of integers rounds toward zero."""
    total = reduce("add", widen(x), axes, keepdims)
    count = _count(x, axes, total.dtype)
    if is_float(x.dtype):
        return elementwise(lambda value: value / count, total, dtype=x.dtype)
    return elementwise(lambda value: formulas.truncated_divide(value, count), total)


def variance(x: Tensor, axes: Axes = None, keepdims: bool = False, correction: float = 0) -> Tensor:
    wide = widen(x)
    centred = wide - mean(wide, axes, True)
    total = reduce("add", centred * centred, axes, keepdims)
    count = _count(x, axes, total.dtype)
    if correction:
        count = formulas.relu(count - correction)
    return elementwise(lambda value: value / count, total, dtype=x.dtype)


_SOFTMAXES: WeakKeyDictionary[Op, tuple[Value, int]] = WeakKeyDictionary()
"""The last operation of each softmax, with its logits and axis."""


def _ranked_as(logits: Tensor, axis: int, result: Tensor) -> Tensor:
    """Note that `result` has its maximum where `logits` do. Half precision would round close ones into ties."""
    ops = result.builder.region.ops
    if not is_half(logits.dtype) and ops and result.value in ops[-1].results:
        _SOFTMAXES[ops[-1]] = logits.value, logits.axis(axis)
    return result


def _logits_of(x: Tensor, axis: int) -> Tensor | None:
    maker = next((op for op in reversed(x.builder.region.ops) if x.value in op.results), None)
    logits, along = _SOFTMAXES.get(maker, (None, None)) if maker else (None, None)
    return wrap(x.builder, logits, x.shape) if logits and along == axis else None


def arg_extreme(combiner: str, x: Tensor, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    """The first (or `last`) position of the "max" or "min" along `axis`. NaN beats every number."""
    axis = x.axis(axis)
    dim = x.shape[axis]
    require(x.builder, extent(dim) > 0, f"an empty axis has no arg{combiner}")
    if combiner == "max" and not last and (logits := _logits_of(x, axis)) is not None:
        # A row whose peak is not finite has NaN for every probability.
        peak, found = reduce("max", logits, [axis], keepdims), arg_extreme("max", logits, axis, keepdims)
        return elementwise(lambda at, top: ir.select((top - top).eq(0), at, 0), found, peak)
    best = reduce(combiner, x, [axis], True)
    narrow = position_dtype(capacity(dim))

    def element(*index: Expr) -> Expr:
        def candidate(k: Expr) -> Expr:
            value = x.read(*replaced(index, axis, k))
            wins = value.eq(best.read(*index)) | formulas.is_nan(value)
            return ir.select(wins, ir.cast(k, narrow), 0 if last else capacity(dim))

        return fold("max" if last else "min", [dim], candidate)

    positions = cast(compute(x.builder, best.shape, element), INT64)
    return positions if keepdims else squeeze(positions, axis)


def argmax(x: Tensor, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    return arg_extreme("max", x, axis, keepdims, last)


def argmin(x: Tensor, axis: int, keepdims: bool = False, last: bool = False) -> Tensor:
    return arg_extreme("min", x, axis, keepdims, last)


def _below_peak(x: Tensor, axes: Axes) -> Tensor:
    return widen(x) - reduce("max", widen(x), axes, True)


def softmax(x: Tensor, axis: int) -> Tensor:
    weights = apply("exp", _below_peak(x, [axis]))
    return _ranked_as(x, axis, cast(weights / reduce("add", weights, [axis], True), x.dtype))


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """The peak's own term is left to log1p, so that a log-probability near zero keeps its digits."""
    shifted = _below_peak(x, [axis])
    lesser = elementwise(lambda value: ir.select(value.eq(0), 0, ir.apply("exp", value)), shifted)
    ties = reduce("add", elementwise(lambda value: value.eq(0), shifted, dtype=shifted.dtype), [axis], True)
    total = apply("log1p", reduce("add", lesser, [axis], True) + (ties - 1))
    return _ranked_as(x, axis, cast(shifted - total, x.dtype))


def log_sum_exp(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    peak = reduce("max", widen(x), axes, True)
    shift = elementwise(lambda value: ir.select(formulas.is_inf(value), 0, value), peak)
    total = reduce("add", apply("exp", widen(x) - shift), axes, True)
    result = cast(apply("log", total) + shift, x.dtype)
    return result if keepdims else squeeze(result, *normal_axes(axes, x.rank))


def inverse_deviation(variances: Tensor, epsilon: float) -> Tensor:
    return elementwise(lambda value: 1 / ir.apply("sqrt", value + epsilon), widen(variances))


def standardize(x: Tensor, axes: Axes, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """``(x - mean) * inverse``, the mean and the inverse deviation, all in the working type of `x`."""
    wide = widen(x)
    centre = mean(wide, axes, True)
    centred = wide - centre
    inverse = inverse_deviation(mean(centred * centred, axes, True), epsilon)
    return centred * inverse, centre, inverse


def scale_and_shift(x: Tensor, scale: Tensor | None, shift: Tensor | None, dtype: np.dtype) -> Tensor:
    """``x * scale + shift``, rounded once to `dtype`."""
    if scale is not None:
        x = x * cast(scale, x.dtype)
    return cast(x if shift is None else x + cast(shift, x.dtype), dtype)


def layer_norm(x: Tensor, axes: Axes, scale: Tensor | None, shift: Tensor | None, epsilon: float) -> Tensor:
    return scale_and_shift(standardize(x, axes, epsilon)[0], scale, shift, x.dtype)


def rms_norm(x: Tensor, axes: Axes, scale: Tensor | None, epsilon: float) -> Tensor:
    wide = widen(x)
    return scale_and_shift(wide * inverse_deviation(mean(wide * wide, axes, True), epsilon), scale, None, x.dtype)


def per_channel(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Shapes vectors so that they broadcast along axis 1 of `x`."""
    channels = x.shape[x.axis(1)]
    return lambda vector: reshape(vector, [channels, *[1] * (x.rank - 2)])


def _channel_affine(x: Tensor, scale: Tensor | None, shift: Tensor | None, dtype: np.dtype) -> Tensor:
    scale, shift = (None if vector is None else per_channel(x)(vector) for vector in (scale, shift))
    return scale_and_shift(x, scale, shift, dtype)


def batch_norm(
    x: Tensor, means: Tensor, variances: Tensor, scale: Tensor | None, shift: Tensor | None, epsilon: float
) -> Tensor:
    """With given statistics, as one product and one sum per element."""
    working = working_dtype(x.dtype)
    factor = scale_and_shift(inverse_deviation(cast(variances, working), epsilon), scale, None, working)
    offset = scale_and_shift(-cast(means, working), factor, shift, working)
    return _channel_affine(widen(x), factor, offset, x.dtype)


def group_norm(x: Tensor, groups: int, scale: Tensor | None, shift: Tensor | None, epsilon: float) -> Tensor:
    channels = static(x.shape[x.axis(1)], "the number of channels")
    if groups < 1 or channels % groups:
        raise ShapeError(f"{x} cannot be split into {groups} groups of channels")
    grouped = reshape(x, replaced(x.shape, 1, groups, channels // groups))
    spread = (x.shape[0], channels, *[1] * (x.rank - 2))
    # With statistics for each channel, `x` is walked in whatever layout it has.
    means, factors = (
        compute(x.builder, spread, lambda n, c, *ones, of=statistic: of.at(n, c // (channels // groups), 0, *ones))
        for statistic in standardize(grouped, range(2, grouped.rank), epsilon)[1:]
    )
    return _channel_affine((widen(x) - means) * factors, scale, shift, x.dtype)

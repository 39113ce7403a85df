"""Operators that make tensors, or copy their elements into another arrangement."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from spritz import ir, ops
from spritz.frontend.torch.aten.registry import (
    as_tensor,
    chosen,
    default_float,
    lowers,
    number_type,
    promote_types,
    result_type,
    shape_of,
)
from spritz.frontend.torch.runs import concatenate
from spritz.frontend.torch.scalars import Scalar, dim_of, expr_of, known, number
from spritz.frontend.torch.tracer import Refusal, builder
from spritz.ir import FLOAT64, INT64
from spritz.ir.value import is_float
from spritz.ops import Tensor


def _makes(names: str) -> Any:
    return lowers(names, "contiguous", scalars=True)


@_makes("full")
def _full(size: Sequence[Any], value: Any, *, dtype: Any = None, **placement: Any) -> Tensor:
    return ops.full(builder(), shape_of(size), expr_of(value), chosen(dtype, number_type(value)))


@_makes("new_full")
def _new_full(x: Tensor, size: Sequence[Any], value: Any, *, dtype: Any = None, **placement: Any) -> Tensor:
    return ops.full(builder(), shape_of(size), expr_of(value), chosen(dtype, x.dtype))


@lowers("full_like fill", scalars=True)
def _full_like(x: Tensor, value: Any, *, dtype: Any = None, **placement: Any) -> Tensor:
    return ops.expand(as_tensor(value, chosen(dtype, x.dtype)), x.shape)


# What is empty is zeros, so that a result never depends on what the memory held before.
for _name, _value in {"zeros": 0.0, "ones": 1.0, "empty": 0.0}.items():
    _makes(_name)(functools.partial(_full, value=_value))
    _makes(f"new_{_name}")(functools.partial(_new_full, value=_value))
    lowers(f"{_name}_like")(functools.partial(_full_like, value=_value))
lowers("zero")(functools.partial(_full_like, value=0))
_makes("scalar_tensor")(lambda value, dtype=None, **placement: as_tensor(value, chosen(dtype, default_float())))
lowers("copy", scalars=True)(lambda x, source, non_blocking=False: ops.expand(as_tensor(source, x.dtype), x.shape))


def _require_int64(dtype: torch.dtype, what: str) -> None:
    """For narrower integers, PyTorch's rounding depends on the width of the machine's vectors."""
    if dtype is not torch.int64:
        raise Refusal(f"{what} is not supported for {dtype}; make it in a floating-point type and convert that")


@_makes("arange")
def _arange(*bounds: Any, dtype: Any = None, **placement: Any) -> Tensor:
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    is_real = is_float(result_type(*bounds))
    if is_real and dtype is not None and not dtype.is_floating_point:
        _require_int64(dtype, "arange with fractional bounds")
        return _arange(*map(math.trunc, bounds))
    ops.require(builder(), expr_of(step != 0), "step must be nonzero")
    count = math.ceil((end - start) / step) if is_real else -((start - end) // step)
    ops.require(builder(), expr_of(count >= 0), "upper bound and lower bound inconsistent with step sign")
    working, wanted = FLOAT64 if is_real else INT64, chosen(dtype, default_float() if is_real else INT64)
    first, stride = expr_of(start, working), expr_of(step, working)
    return ops.compute(builder(), [dim_of(count)], lambda i: ir.cast(first + ir.cast(i, working) * stride, wanted))


@_makes("linspace")
def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, **placement: Any) -> Tensor:
    if dtype is not None and not dtype.is_floating_point:
        _require_int64(dtype, "linspace")
        start, end = as_tensor(start, INT64), as_tensor(end, INT64)
    first, last = (as_tensor(bound, FLOAT64).at() for bound in (start, end))
    count = expr_of(steps, INT64)
    step = (last - first) / ir.cast(ir.apply("max", count - 1, 1), FLOAT64)

    def point(i: ir.Expr) -> ir.Expr:
        from_end = last - step * ir.cast(count - 1 - i, FLOAT64)
        value = ir.select((i < count // 2) | i.eq(0), first + step * ir.cast(i, FLOAT64), from_end)
        return ir.cast(value, chosen(dtype, default_float()))

    return ops.compute(builder(), [dim_of(steps)], point)


@_makes("eye")
def _eye(*sizes: Any, dtype: Any = None, **placement: Any) -> Tensor:
    shape = shape_of([sizes[0], sizes[-1]])
    return ops.compute(builder(), shape, lambda i, j: ir.cast(i.eq(j), chosen(dtype, default_float())))


def _promoted(tensors: Sequence[Tensor]) -> list[Tensor]:
    if not tensors:
        raise ops.ShapeError("expected a non-empty list of tensors")
    dtype = functools.reduce(promote_types, (x.dtype for x in tensors))
    return [ops.cast(x, dtype) for x in tensors]


@lowers("cat concat concatenate")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    parts = _promoted(tensors)
    # An empty vector goes with any shape.
    filled = [x for x in parts if x.shape != (0,)]
    return concatenate(filled, dim) if filled else parts[0]


lowers("stack")(lambda tensors, dim=0: ops.stack(_promoted(tensors), dim))
lowers("flip")(lambda x, dims: ops.flip(x, *dims) if x.rank else x)
lowers("tril", scalars=True)(lambda x, diagonal=0: ops.triangle(x, expr_of(diagonal), upper=False))
lowers("triu", scalars=True)(lambda x, diagonal=0: ops.triangle(x, expr_of(diagonal), upper=True))


@_makes("repeat tile")
def _repeat(x: Tensor, repeats: Sequence[Any]) -> Tensor:
    counts = [1] * (x.rank - len(repeats)) + shape_of(repeats)
    return ops.tile(ops.unsqueeze(x, *range(len(counts) - x.rank)), counts)


@lowers("repeat_interleave.self_int", "unknown", scalars=True)
def _repeat_interleave(x: Tensor, repeats: Any, dim: int | None = None, *, output_size: Any = None) -> Tensor:
    if dim is None:
        x, dim = ops.reshape(x, [-1]), 0
    axis, count = x.axis(dim), dim_of(repeats)
    shape = ops.replaced(x.shape, axis, x.shape[axis] * count)
    return ops.compute(x.builder, shape, lambda *i: x.at(*ops.replaced(i, axis, i[axis] // ops.extent(count))))


@lowers("repeat_interleave.self_Tensor", "unknown", scalars=True)
def _repeat_each(x: Tensor, repeats: Tensor, dim: int | None = None, *, output_size: Any = None) -> Tensor:
    if dim is None:
        x, dim = ops.reshape(x, [-1]), 0
    counts = ops.expand(ops.cast(repeats, INT64), [x.shape[x.axis(dim)]])
    ops.check_each(counts, lambda count: count >= 0, "RuntimeError", "repeats can not be negative")
    ends, total = ops.cumulative("add", counts, 0), ops.reduce("add", counts)
    data = builder().constant_data(total.value)
    length = dim_of(number(total.at()) if data is None else int(data))
    return ops.take(x, ops.search_sorted(ends, ops.arange(x.builder, length), right=True), dim)


@lowers("roll", "unknown", scalars=True)
def _roll(x: Tensor, shifts: Sequence[Any], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return ops.reshape(_roll(ops.reshape(x, [-1]), shifts, [0]), x.shape)

    def source(*index: ir.Expr) -> ir.Expr:
        moved = list(index)
        for shift, dim in zip(shifts, dims, strict=True):
            moved[dim] = (moved[dim] - expr_of(shift)) % ops.extent(x.shape[dim])
        return x.at(*moved)

    return ops.compute(x.builder, x.shape, source)


_PADDING_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@lowers("pad", scalars=True)
def _pad(x: Tensor, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Tensor:
    pairs = [(expr_of(before), expr_of(after)) for before, after in zip(pad[::2], pad[1::2], strict=True)]
    widths = [(0, 0)] * (x.rank - len(pairs)) + pairs[::-1]
    if mode == "circular" and any(expr_of(width).bounds[0] < 0 for width in pad):
        raise Refusal("circular padding that may be negative is not supported; slice the tensor first")
    fill = ir.cast(expr_of(0 if value is None else value), x.dtype)
    return ops.pad(x, widths, _PADDING_MODES[mode], fill)


lowers("constant_pad_nd", scalars=True)(lambda x, pad, value=0: _pad(x, pad, "constant", value))
for _rank in "123":
    lowers(f"reflection_pad{_rank}d")(functools.partial(_pad, mode="reflect"))
    lowers(f"replication_pad{_rank}d")(functools.partial(_pad, mode="replicate"))


@_makes("one_hot")
def _one_hot(x: Tensor, classes: Any = -1) -> Tensor:
    if not isinstance(classes, Scalar) and classes == -1:
        largest = ops.reduce("max", x)
        data = builder().constant_data(largest.value)
        classes = known(number(largest.at()) if data is None else int(data), "the number of classes") + 1
    count = dim_of(classes)
    ops.check_each(x, lambda c: (c >= 0) & (c < ops.extent(count)), "RuntimeError", "a class is out of range")
    return ops.compute(x.builder, [*x.shape, count], lambda *i: ir.cast(x.at(*i[:-1]).eq(i[-1]), INT64))

"""Operators whose result shares, or may share, memory with an operand."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from spritz import ir, ops
from spritz.frontend.torch.aten.registry import as_tensor, lowers, shape_of
from spritz.frontend.torch.scalars import Scalar, dim_of, expr_of, known, size_of
from spritz.frontend.torch.tensors import Traced, dtype_of, traced
from spritz.frontend.torch.tracer import Refusal, builder, current
from spritz.ir import INT64, Const


def view_of(names: str) -> Any:
    return lowers(names, aliases=True, scalars=True)


def _axis(x: Traced, dim: Any, extra: int = 0) -> int:
    rank, dim = max(x.dim() + extra, 1), known(dim, "an axis")
    if not -rank <= dim < rank:
        raise IndexError(f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], but got {dim})")
    return int(dim % rank)


@view_of("alias detach resolve_conj resolve_neg conj real")
def alias(x: Traced) -> Traced:
    return Traced(x.store, x.window, x.element_type)


@view_of("positive")
def _itself(x: Traced) -> Traced:
    return x


@view_of("view _unsafe_view")
def view(x: Traced, size: Sequence[Any]) -> Traced:
    shape = shape_of(size)
    return x.viewed(lambda t: ops.reshape(t, shape), keeps_order=True)


@view_of("view.dtype")
def _reinterpret(x: Traced, dtype: torch.dtype) -> Traced:
    if dtype != x.dtype:
        raise Refusal("viewing a tensor as another type cannot be captured; use to()")
    return alias(x)


def _can_view(x: Traced, shape: Sequence[ops.Dim]) -> bool | None:
    if x.known_contiguous() or [d for d in x.dims if d != 1] == [d for d in shape if d != 1]:
        return True
    if (strides := x.known_strides()) is None or not all(isinstance(dim, int) for dim in shape):
        return None
    with _disable_current_modes():
        try:
            torch.empty_strided(ops.capacities(x.dims), list(map(abs, strides)), device="meta").view(
                ops.capacities(shape)
            )
        except RuntimeError:
            return False
    return True


@view_of("reshape")
def reshape(x: Traced, size: Sequence[Any]) -> Traced:
    shape = shape_of(size)
    return x.reshaped(lambda t: ops.reshape(t, shape), _can_view(x, shape))


@view_of("flatten")
def flatten(x: Traced, start: int = 0, end: int = -1) -> Traced:
    start, end = _axis(x, start), _axis(x, end) + 1
    if x.dim() and start + 1 == end:
        return x
    return reshape(x, [*x.shape[:start], size_of(ops.product(x.dims[start:end])), *x.shape[end:]])


@view_of("unflatten")
def _unflatten(x: Traced, dim: int, sizes: Sequence[Any]) -> Traced:
    return view(x, ops.replaced(x.shape, _axis(x, dim), *sizes))


view_of("view_as")(lambda x, other: view(x, other.shape))
view_of("reshape_as")(lambda x, other: reshape(x, other.shape))
view_of("ravel")(lambda x: view(x.contiguous(), [-1]))
view_of("contiguous")(lambda x, memory_format=torch.contiguous_format: x.contiguous(memory_format))


@view_of("permute")
def permute(x: Traced, dims: Sequence[int]) -> Traced:
    return x.viewed(lambda t: ops.permute(t, dims), keeps_order=list(dims) == list(range(x.dim())))


@view_of("transpose swapaxes swapdims")
def transpose(x: Traced, first: int, second: int) -> Traced:
    swapped = {_axis(x, first): _axis(x, second), _axis(x, second): _axis(x, first)}
    return permute(x, [swapped.get(axis, axis) for axis in range(x.dim())])


view_of("t numpy_T matrix_H")(lambda x: permute(x, range(x.dim())[::-1]))
view_of("mT mH adjoint")(lambda x: transpose(x, -2, -1))


@view_of("movedim moveaxis")
def _move(x: Traced, source: Any, destination: Any) -> Traced:
    sources, targets = ([dims] if isinstance(dims, int) else dims for dims in (source, destination))
    moved = {_axis(x, target): _axis(x, origin) for origin, target in zip(sources, targets, strict=True)}
    others = (axis for axis in range(x.dim()) if axis not in moved.values())
    return permute(x, [moved[axis] if axis in moved else next(others) for axis in range(x.dim())])


@view_of("unsqueeze")
def unsqueeze(x: Traced, dim: int) -> Traced:
    return x.viewed(lambda t: ops.unsqueeze(t, _axis(x, dim, 1)), keeps_order=True)


@view_of("squeeze")
def _squeeze(x: Traced, dims: Any = None) -> Traced:
    named = range(x.dim()) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = [_axis(x, dim) for dim in named] if x.dim() else []
    return x.viewed(lambda t: ops.squeeze(t, *(a for a in axes if _is_one(x.dims[a]))), keeps_order=True)


def _is_one(dim: ops.Dim) -> bool:
    is_one = ops.extent(dim).eq(1)
    if isinstance(dim, int) or current().speculate(~is_one, "a squeezed dimension is not of size one"):
        return dim == 1
    raise Refusal("whether squeeze() drops this dimension depends on its run-time size; name a static one")


@view_of("expand broadcast_to")
def expand(x: Traced, size: Sequence[Any], implicit: bool = False) -> Traced:
    shape = [x.dims[axis - len(size)] if dim == -1 else dim for axis, dim in enumerate(shape_of(size))]
    same_order = [d for d in shape if d != 1] == [d for d in x.dims if d != 1]
    return x.viewed(lambda t: ops.expand(t, shape), keeps_order=same_order)


view_of("expand_as")(lambda x, other: expand(x, other.shape))


@view_of("broadcast_tensors")
def _broadcast(tensors: Sequence[Traced]) -> list[Traced]:
    shape = ops.broadcast_shape(builder(), *(x.dims for x in tensors))
    return [x if x.dims == shape else expand(x, list(map(size_of, shape))) for x in tensors]


@view_of("select")
def select(x: Traced, dim: int, index: Any) -> Traced:
    if not x.dim():
        raise IndexError("a 0-dim tensor cannot be indexed")
    return x.viewed(lambda t: ops.pick(t, _axis(x, dim), expr_of(index, INT64)))


@view_of("slice")
def slice_(x: Traced, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Traced:
    axis, step = _axis(x, dim), known(step, "the step of a slice")
    if step <= 0:
        raise ValueError("step must be greater than zero")
    low, high = (None if bound is None else _position(bound) for bound in (start, end))
    size = x.dims[axis]
    first, length = ops.slice_range(size, low, high, step)
    if length == size and step == 1:
        return alias(x)
    if isinstance(length, ops.Size) and low is not None and high is not None:
        width = high - low
        if isinstance(width, Const) and 0 < width.value <= ops.capacity(size):
            # A window that moves. Unless it runs off the end, its size is static.
            if current().speculate((low >= 0) & (high <= ops.extent(size)), "a slice lies within its tensor"):
                first, length = low, -(-width.value // step)
            else:
                length = ops.dimension(length.expr, min(length.capacity, width.value))
    return x.viewed(lambda t: ops.narrow(t, axis, first, length, step))


def _position(bound: Any) -> ir.Expr:
    return expr_of(bound if isinstance(bound, Scalar) else max(min(int(bound), 2**62), -(2**62)), INT64)


@view_of("narrow")
def narrow(x: Traced, dim: int, start: Any, length: Any) -> Traced:
    axis, count = _axis(x, dim), dim_of(length)
    size, first = ops.extent(x.dims[axis]), _position(start.item() if isinstance(start, Traced) else start)
    builder().check((first >= -size) & (first <= size), "IndexError", "the start of narrow is out of range")
    first = ir.select(first < 0, first + size, first)
    ops.require(builder(), (ops.extent(count) >= 0) & (first + ops.extent(count) <= size), "narrow exceeds the size")
    return x.viewed(lambda t: ops.narrow(t, axis, first, count))


@view_of("split_with_sizes unsafe_split_with_sizes split.sizes")
def _split_sizes(x: Traced, sizes: Sequence[Any], dim: int = 0) -> list[Traced]:
    *starts, total = itertools.accumulate(sizes, initial=0)
    ops.require(builder(), expr_of(total == x.size(dim)), "the sizes of a split do not add up to the dimension")
    return [narrow(x, dim, start, size) for start, size in zip(starts, sizes, strict=True)]


@view_of("split unsafe_split")
def _split(x: Traced, size: Any, dim: int = 0) -> list[Traced]:
    total, size = known(x.size(dim), "the number of pieces"), known(size, "the number of pieces")
    return [narrow(x, dim, start, min(size, total - start)) for start in range(0, total or 1, size or 1)]


@view_of("chunk unsafe_chunk")
def _chunk(x: Traced, chunks: Any, dim: int = 0) -> list[Traced]:
    if not (total := known(x.size(dim), "the number of pieces")):
        return [alias(x) for _ in range(known(chunks))]
    return _split(x, -(-total // chunks), dim)


@view_of("unbind")
def _unbind(x: Traced, dim: int = 0) -> list[Traced]:
    return [select(x, dim, index) for index in range(known(x.size(dim), "the number of pieces"))]


@view_of("diagonal")
def diagonal(x: Traced, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Traced:
    rows, columns = max(-known(offset), 0), max(known(offset), 0)
    x = _move(x, [dim1, dim2], [-2, -1])
    length = ops.dimension(ir.apply("min", ops.extent(x.dims[-2]) - rows, ops.extent(x.dims[-1]) - columns))
    shape = (*x.dims[:-2], length)
    return x.viewed(lambda t: ops.compute(t.builder, shape, lambda *i: t.at(*i[:-1], i[-1] + rows, i[-1] + columns)))


@lowers("unfold", aliases=True)
def _unfold(x: Traced, dim: int, size: int, step: int) -> Traced:
    if not x.dim():
        return expand(x, [size])
    axis = _axis(x, dim)
    ops.require(builder(), ops.extent(x.dims[axis]) >= size, "the window of unfold is larger than the tensor")
    shape = (*ops.replaced(x.dims, axis, ops.dimension((ops.extent(x.dims[axis]) - size) // step + 1)), size)

    def windows(t: ops.Tensor) -> ops.Tensor:
        return ops.compute(t.builder, shape, lambda *i: t.at(*ops.replaced(i[:-1], axis, i[axis] * step + i[-1])))

    return x.viewed(windows)


def _converted(x: Traced, dtype: torch.dtype | None, copy: bool, memory_format: Any) -> Traced:
    keeps_format = memory_format in (None, torch.preserve_format)
    if dtype in (None, x.dtype) and not copy:
        return x if keeps_format else x.contiguous(memory_format)
    contiguous = bool(x.known_contiguous()) if keeps_format else memory_format == torch.contiguous_format
    return traced(ops.cast(x.read(), dtype_of(dtype or x.dtype)), contiguous=contiguous)


@view_of("to.dtype")
def _to_dtype(
    x: Traced, dtype: Any, non_blocking: bool = False, copy: bool = False, memory_format: Any = None
) -> Traced:
    return _converted(x, dtype, copy, memory_format)


view_of("to.device")(lambda x, device, *args, **kwargs: _to_dtype(x, *args, **kwargs))
view_of("to.other type_as")(lambda x, other, *args, **kwargs: _to_dtype(x, other.dtype, *args, **kwargs))


@view_of("to.dtype_layout")
def _to(x: Traced, *, dtype: Any = None, copy: bool = False, memory_format: Any = None, **placement: Any) -> Traced:
    return _converted(x, dtype, copy, memory_format)


view_of("clone _to_copy")(lambda x, **options: _to(x, copy=True, **options))


@view_of("copy_ fill_ zero_")
def _overwrite(x: Traced, source: Any = 0, non_blocking: bool = False) -> Traced:
    x.write(as_tensor(source.read() if isinstance(source, Traced) else source, x.element_type))
    return x


@lowers("dropout feature_dropout alpha_dropout feature_alpha_dropout", aliases=True)
def _dropout(x: Traced, probability: float, train: bool) -> Traced:
    if train and probability:
        raise Refusal("dropout is in training mode; call model.eval() before compiling")
    return x

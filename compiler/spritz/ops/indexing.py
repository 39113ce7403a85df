"""Reads and writes at positions that are data. Negative positions wrap; others raise IndexError."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from spritz import ir
from spritz.ir import BOOL, INT64, Builder, Expr
from spritz.ir.algebra import Operand
from spritz.ops.pointwise import cast, check_each, widen
from spritz.ops.size import Dim, Shape, ShapeError, extent, require
from spritz.ops.tensor import Tensor, broadcast_index, broadcast_shape, compute, replaced, update
from spritz.ops.views import expand, squeeze


def _wrapped(position: Expr, dim: Dim) -> Expr:
    position = ir.cast(position, INT64)
    return ir.select(position < 0, position + extent(dim), position)


def _is_valid(position: Expr, dim: Dim, negative: bool) -> Expr:
    position = ir.cast(position, INT64)
    return (position >= (-extent(dim) if negative else 0)) & (position < extent(dim))


def _message(dim: Dim) -> str:
    return f"index out of range for a dimension of size {dim}"


def checked_position(builder: Builder, position: Operand, dim: Dim) -> Expr:
    """One position along `dim`, wrapped and checked."""
    expr = ir.as_expr(position)
    builder.check(_is_valid(expr, dim, True), "IndexError", _message(dim))
    return _wrapped(expr, dim)


def _positions(indices: Tensor, dim: Dim, negative: bool) -> Callable[..., Expr]:
    if indices.dtype.kind not in "iu":
        raise ShapeError(f"indices must be integers, not {indices.dtype}")
    check_each(indices, lambda position: _is_valid(position, dim, negative), "IndexError", _message(dim))
    if negative:
        return lambda *index: _wrapped(indices.at(*index), dim)
    return lambda *index: ir.cast(indices.at(*index), INT64)


def pick(x: Tensor, axis: int, position: Operand) -> Tensor:
    """``x[position]`` along `axis`, which is dropped."""
    axis = x.axis(axis)
    at = checked_position(x.builder, position, x.shape[axis])
    return compute(x.builder, replaced(x.shape, axis), lambda *index: x.at(*index[:axis], at, *index[axis:]))


def put(base: Tensor, axis: int, position: Operand, part: Tensor) -> Tensor:
    """`base` with `part` written where `pick` would read it."""
    axis = base.axis(axis)
    at = checked_position(base.builder, position, base.shape[axis])
    part = expand(part, replaced(base.shape, axis))
    return update(base, part.value.shape, lambda *index: ((*index[:axis], at, *index[axis:]), part.at(*index)))


def _advanced(
    x: Tensor, indices: Sequence[Tensor | None], negative: bool
) -> tuple[Shape, Callable[[Sequence[Expr]], list[Expr]]]:
    """The shape of ``x[indices]`` by NumPy's rules, and where each of its elements lies in `x`."""
    if len(indices) > x.rank:
        raise ShapeError(f"too many indices for {x}")
    given = {axis: tensor for axis, tensor in enumerate(indices) if tensor is not None}
    positions = {axis: _positions(tensor, x.shape[axis], negative) for axis, tensor in given.items()}
    common = broadcast_shape(x.builder, *(tensor.shape for tensor in given.values()))
    adjacent = bool(given) and max(given) - min(given) == len(given) - 1
    start = min(given) if adjacent else 0
    rest = [dim for axis, dim in enumerate(x.shape) if axis not in given]

    def locate(index: Sequence[Expr]) -> list[Expr]:
        shared = index[start : start + len(common)]
        others = iter([*index[:start], *index[start + len(common) :]])
        return [
            positions[axis](*broadcast_index(shared, common, given[axis].shape)) if axis in given else next(others)
            for axis in range(x.rank)
        ]

    return (*rest[:start], *common, *rest[start:]), locate


def index(x: Tensor, indices: Sequence[Tensor | None], *, negative: bool = True) -> Tensor:
    """NumPy's ``x[a, :, b]`` with integer tensors; None is a whole axis. `negative` allows wrapping."""
    shape, locate = _advanced(x, indices, negative)
    return compute(x.builder, shape, lambda *point: x.at(*locate(point)))


def take(x: Tensor, indices: Tensor, axis: int = 0, *, negative: bool = True) -> Tensor:
    return index(x, [*[None] * x.axis(axis), indices], negative=negative)


def _scatter(
    base: Tensor,
    dims: Sequence[Dim],
    locate: Callable[[Sequence[Expr]], Sequence[Expr]],
    values: Tensor,
    combiner: str | None,
) -> Tensor:
    if values.dtype != base.dtype:
        raise ShapeError(f"cannot write {values} into {base}")
    if combiner is None:
        return update(base, dims, lambda *point: (locate(point), values.at(*point)))
    if base.dtype == BOOL:
        combiner = "or" if combiner in ("add", "max", "or") else "and"
    combined = update(widen(base), dims, lambda *point: (locate(point), values.read(*point)), combiner)
    return cast(combined, base.dtype)


def index_put(
    base: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    combiner: str | None = None,
    *,
    negative: bool = True,
) -> Tensor:
    """`base` with `values` written, or combined in, where `index` would read. Later writes win."""
    shape, locate = _advanced(base, indices, negative)
    if values.rank > len(shape):
        values = squeeze(values, *range(values.rank - len(shape)))
    return _scatter(base, shape, locate, expand(values, shape), combiner)


def _along(x: Tensor, indices: Tensor, axis: int, negative: bool) -> Callable[[Sequence[Expr]], Sequence[Expr]]:
    message = f"indices {indices} do not fit {x}"
    if indices.rank != x.rank:
        raise ShapeError(message)
    axis = x.axis(axis)
    for own, dim in zip(replaced(indices.shape, axis), replaced(x.shape, axis), strict=True):
        require(x.builder, extent(own) <= extent(dim), message)
    position = _positions(indices, x.shape[axis], negative)
    return lambda point: replaced(point, axis, position(*point))


def take_along(x: Tensor, indices: Tensor, axis: int, *, negative: bool = True) -> Tensor:
    """``result[i, j] = x[i, indices[i, j]]`` for axis 1."""
    locate = _along(x, indices, axis, negative)
    return compute(x.builder, indices.shape, lambda *point: x.at(*locate(point)))


def put_along(
    base: Tensor,
    indices: Tensor,
    values: Tensor,
    axis: int,
    combiner: str | None = None,
    *,
    negative: bool = True,
) -> Tensor:
    """``base[i, indices[i, j]] = values[i, j]`` for axis 1. `values` may be larger than `indices`."""
    message = f"{values} holds too few values for the indices {indices}"
    if values.rank != indices.rank:
        raise ShapeError(message)
    for own, dim in zip(indices.shape, values.shape, strict=True):
        require(base.builder, extent(own) <= extent(dim), message)
    return _scatter(base, indices.shape, _along(base, indices, axis, negative), values, combiner)

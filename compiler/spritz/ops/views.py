"""Operators that only move elements."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence

from spritz import ir
from spritz.errors import UnsupportedError
from spritz.ir import Const, Expr
from spritz.ir.algebra import Operand
from spritz.ops.pointwise import empty
from spritz.ops.size import (
    Dim,
    ShapeError,
    Size,
    capacities,
    capacity,
    clamp,
    dimension,
    extent,
    fitted,
    product,
    require,
    same,
)
from spritz.ops.tensor import (
    Tensor,
    broadcast_index,
    compute,
    inside,
    normal_axes,
    normal_axis,
    replaced,
    update,
    wrap,
)


def flat_position(index: Sequence[Expr], shape: Sequence[Dim]) -> Expr:
    """The row-major position of `index`."""
    terms = (i * extent(product(shape[axis + 1 :])) for axis, i in enumerate(index))
    return sum(terms, ir.as_expr(0))


def index_at(position: Expr, shape: Sequence[Dim]) -> list[Expr]:
    """The index at a row-major position."""
    steps = [position // extent(product(shape[axis + 1 :])) for axis in range(len(shape))]
    return steps[:1] + [step % extent(dim) for step, dim in zip(steps[1:], shape[1:], strict=True)]


def _factors(dims: Sequence[Dim]) -> tuple[int, Counter[Size]]:
    sizes = Counter(dim for dim in dims if isinstance(dim, Size))
    return math.prod(dim for dim in dims if not isinstance(dim, Size)), sizes


def _infer_missing(x: Tensor, known: Sequence[Dim]) -> Dim:
    (total, sizes), (part, taken) = _factors(x.shape), _factors(known)
    if not part:
        raise ShapeError(f"cannot infer a dimension of {x} beside an empty one")
    if taken <= sizes and total % part == 0:
        return product([total // part, *(sizes - taken).elements()])
    whole = product(x.shape)
    return dimension(extent(whole) // extent(product(known)), capacity(whole) // part)


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """One dimension may be -1."""
    known = [dim for dim in shape if dim != -1]
    if len(known) < len(shape) - 1 or min(capacities(known), default=0) < 0:
        raise ShapeError(f"{list(shape)} is not a shape")
    new = [_infer_missing(x, known) if dim == -1 else dim for dim in shape]
    if _factors(new) != _factors(x.shape):
        fits = extent(product(new)).eq(extent(product(x.shape)))
        require(x.builder, fits, f"cannot reshape {x} to {list(shape)}")
    if not x.value.type.size:
        return compute(x.builder, new, lambda *index: Const(0, x.dtype))

    # Runs of dimensions with equal products are reshaped apart, which keeps run-time sizes out of indices.
    cuts = [(0, 0)]
    for end in range(1, x.rank):
        matches = (n for n in range(cuts[-1][1], len(new) + 1) if _factors(new[:n]) == _factors(x.shape[:end]))
        if (match := next(matches, None)) is not None:
            cuts.append((end, match))
    cuts.append((x.rank, len(new)))

    def element(*index: Expr) -> Expr:
        source: list[Expr] = []
        for (old_start, start), (old_end, end) in itertools.pairwise(cuts):
            source += index_at(flat_position(index[start:end], new[start:end]), x.shape[old_start:old_end])
        return x.at(*source)

    return compute(x.builder, new, element)


def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    axes = normal_axes(order, x.rank)
    if len(axes) != x.rank:
        raise ShapeError(f"{list(order)} does not permute the axes of {x}")
    shape = [x.shape[axis] for axis in axes]
    return compute(x.builder, shape, lambda *index: x.at(*(index[axes.index(a)] for a in range(x.rank))))


def transpose(x: Tensor, first: int = -2, second: int = -1) -> Tensor:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return permute(x, [swapped.get(axis, axis) for axis in range(x.rank)])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(replaced(range(x.rank), x.axis(source)))
    order.insert(x.axis(destination), x.axis(source))
    return permute(x, order)


def unsqueeze(x: Tensor, *axes: int) -> Tensor:
    """`axes` count in the result."""
    rank = x.rank + len(axes)
    added, dims = normal_axes(axes, rank), iter(x.shape)
    shape = [1 if axis in added else next(dims) for axis in range(rank)]
    return compute(x.builder, shape, lambda *index: x.at(*(i for a, i in enumerate(index) if a not in added)))


def squeeze(x: Tensor, *axes: int) -> Tensor:
    dropped = normal_axes(axes, x.rank)
    for axis in dropped:
        require(x.builder, extent(x.shape[axis]).eq(1), f"axis {axis} of {x} cannot be squeezed")

    def element(*index: Expr) -> Expr:
        kept = iter(index)
        return x.at(*(0 if axis in dropped else next(kept) for axis in range(x.rank)))

    return compute(x.builder, [dim for axis, dim in enumerate(x.shape) if axis not in dropped], element)


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` broadcast to exactly `shape`."""
    message = f"cannot expand {x} to {list(shape)}"
    if x.rank > len(shape):
        raise ShapeError(message)
    for own, dim in zip(x.shape, shape[len(shape) - x.rank :], strict=True):
        require(x.builder, extent(own).eq(1) | extent(own).eq(extent(dim)), message)
    return compute(x.builder, shape, lambda *index: x.at(*broadcast_index(index, shape, x.shape)))


def narrow(x: Tensor, axis: int, start: Operand, length: Dim, step: Operand = 1) -> Tensor:
    """``x[start + i * step]`` along `axis` for i below `length`. Nothing is wrapped or checked."""
    axis = x.axis(axis)
    shape = replaced(x.shape, axis, length)
    return compute(x.builder, shape, lambda *index: x.at(*replaced(index, axis, start + index[axis] * step)))


def slice_range(dim: Dim, start: Operand | None, stop: Operand | None, step: int = 1) -> tuple[Expr, Dim]:
    """The first position and the length of a Python slice."""
    if not step:
        raise ShapeError("the step of a slice cannot be zero")
    size, room = extent(dim), capacity(dim)
    low, high = (ir.as_expr(0), size) if step > 0 else (ir.as_expr(-1), size - 1)

    def position(bound: Operand | None, default: Expr) -> Expr:
        if bound is None:
            return default
        near = clamp(ir.as_expr(bound), -room - 1, room)
        return clamp(ir.select(near < 0, near + size, near), low, high)

    first, last = position(start, low if step > 0 else high), position(stop, high if step > 0 else low)
    stride = min(abs(step), room + 1)
    length = ((last - first if step > 0 else first - last) + stride - 1) // stride
    if length is size:
        return first, dim
    if start is not None and stop is not None and step > 0:
        # x[p : p + n] has at most n elements, wherever p is.
        least, most = (ir.as_expr(stop) - start).bounds
        room = min(room, most) if least >= 0 else room
    return first, dimension(ir.apply("min", length, (room + stride - 1) // stride))


def slice_axis(x: Tensor, axis: int, start: Operand | None, stop: Operand | None, step: int = 1) -> Tensor:
    """``x[start:stop:step]`` along `axis`, by Python's rules. The bounds may be run-time integers."""
    first, length = slice_range(x.shape[x.axis(axis)], start, stop, step)
    return narrow(x, axis, first, length, step)


def split(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    starts = list(itertools.accumulate(map(extent, lengths), initial=ir.as_expr(0)))
    total = extent(x.shape[x.axis(axis)])
    require(x.builder, starts[-1].eq(total), f"{list(lengths)} does not split axis {axis} of {x}")
    return [narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


def flip(x: Tensor, *axes: int) -> Tensor:
    for axis in normal_axes(axes, x.rank):
        x = narrow(x, axis, extent(x.shape[axis]) - 1, x.shape[axis], -1)
    return x


def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    if len(repeats) != x.rank:
        raise ShapeError(f"{x} cannot be repeated by {list(repeats)}")

    def element(*index: Expr) -> Expr:
        triples = zip(index, x.shape, repeats, strict=True)
        return x.at(*(i if count == 1 else i % extent(dim) for i, dim, count in triples))

    return compute(x.builder, [dim * count for dim, count in zip(x.shape, repeats, strict=True)], element)


def place(base: Tensor, part: Tensor, axis: int, start: Operand, step: Operand = 1) -> Tensor:
    """`base` with `part` written where `narrow` would read it."""
    axis = base.axis(axis)
    if not isinstance(part.shape[axis], Size):
        # What lies beyond the other run-time sizes may hold anything, so it needs no guard.
        part = wrap(part.builder, part.value)
    return update(base, part.shape, lambda *index: (replaced(index, axis, start + index[axis] * step), part.at(*index)))


def with_room(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """The elements of `x` in the capacities of `shape`, which becomes its shape unchecked."""
    if capacities(shape) == x.value.shape:
        return wrap(x.builder, x.value, shape)
    if all(new <= old for new, old in zip(capacities(shape), x.value.shape, strict=True)):
        return compute(x.builder, shape, x.at)
    return update(empty(x.builder, shape, x.dtype), x.value.shape, lambda *index: (index, x.at(*index)))


def reserve(x: Tensor, axis: int, room: int) -> Tensor:
    """`x` with capacity `room` along `axis`, so that `concat` appends to it in place."""
    axis = x.axis(axis)
    return with_room(x, replaced(x.shape, axis, fitted(x.builder, extent(x.shape[axis]), room, growable=True)))


_LONGEST_CHAIN = 16  # Every element of a chain of selects pays for all parts.


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    if not parts or any((part.rank, part.dtype) != (parts[0].rank, parts[0].dtype) for part in parts):
        raise ShapeError(f"cannot concatenate {list(parts)}")
    builder, axis = parts[0].builder, parts[0].axis(axis)
    shape = [
        0 if a == axis else same(builder, (part.shape[a] for part in parts), "concatenated tensors")
        for a in range(parts[0].rank)
    ]
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    *starts, total = itertools.accumulate((extent(part.shape[axis]) for part in parts), initial=ir.as_expr(0))
    first = parts[0].shape[axis]
    if isinstance(first, Size) and first.growable:
        shape[axis] = fitted(builder, total, first.capacity, growable=True)
        result, pending = with_room(parts[0], shape), list(zip(parts, starts, strict=True))[1:]
    else:
        shape[axis] = dimension(total)
        if len(parts) <= _LONGEST_CHAIN:
            return compute(builder, shape, lambda *index: _chain(parts, starts, axis, index))
        result, pending = empty(builder, shape, parts[0].dtype), list(zip(parts, starts, strict=True))
    for part, start in pending:
        result = place(result, part, axis, start)
    return result


def _chain(parts: Sequence[Tensor], starts: Sequence[Expr], axis: int, index: Sequence[Expr]) -> Expr:
    elements = [part.at(*replaced(index, axis, index[axis] - start)) for part, start in zip(parts, starts, strict=True)]
    result = elements[-1]
    for element, end in zip(elements[-2::-1], starts[:0:-1], strict=True):
        result = ir.select(index[axis] < end, element, result)
    return result


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([unsqueeze(part, axis) for part in parts], normal_axis(axis, parts[0].rank + 1))


def reflect(position: Expr, size: Expr) -> Expr:
    """`position` mirrored at the first and the last element until it is in range."""
    last = size - 1
    if position.bounds[0] >= -last.bounds[0] and position.bounds[1] <= 2 * last.bounds[0]:
        mirrored = ir.apply("max", position, -position)
    else:
        mirrored = position % ir.apply("max", 2 * last, 1)
    return clamp(ir.apply("min", mirrored, 2 * last - mirrored), 0, last)


_BORDERS = {
    "constant": lambda position, size: position,
    "edge": lambda position, size: clamp(position, 0, size - 1),
    "reflect": reflect,
    "wrap": lambda position, size: position % size,
}


def pad(x: Tensor, widths: Sequence[tuple[Operand, Operand]], mode: str = "constant", fill: Expr | float = 0) -> Tensor:
    """`widths` are (before, after) for each axis; negative ones cut. Modes: constant, edge, reflect, wrap."""
    if mode not in _BORDERS:
        raise UnsupportedError(f"padding mode {mode!r}")
    shape: list[Dim] = []
    for dim, (before, after) in zip(x.shape, widths, strict=True):
        length = extent(dim) + before + after
        require(x.builder, length >= 0, f"more is cut from {x} than it has")
        shape.append(dim if length is extent(dim) else dimension(length))
    padded = [axis for axis, pair in enumerate(widths) if any(ir.as_expr(w).bounds != (0, 0) for w in pair)]
    outside = fill if isinstance(fill, Expr) else Const(fill, x.dtype)

    def element(*index: Expr) -> Expr:
        source = list(index)
        for axis in padded:
            source[axis] = _BORDERS[mode](index[axis] - widths[axis][0], extent(x.shape[axis]))
        if mode != "constant":
            return x.at(*source)
        present = inside([source[axis] for axis in padded], [x.shape[axis] for axis in padded])
        return ir.select(present, x.at(*source), outside)

    return compute(x.builder, shape, element)


def triangle(x: Tensor, diagonal: Operand = 0, *, upper: bool) -> Tensor:
    """`x` with zeros below (`upper`) or above the `diagonal` of its last two axes."""
    x.axis(-2)

    def element(*index: Expr) -> Expr:
        offset = index[-1] - index[-2]
        return ir.select(offset >= diagonal if upper else offset <= diagonal, x.at(*index), 0)

    return compute(x.builder, x.shape, element)

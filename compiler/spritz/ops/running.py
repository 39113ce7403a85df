"""Running totals, and the positions that a mask selects."""

from __future__ import annotations

from collections.abc import Sequence

from spritz import ir
from spritz.ir import BOOL, INT64, Const, Expr, Value
from spritz.ir.algebra import axes_for
from spritz.ir.graph import Compute, Store
from spritz.ir.index import ceil_div
from spritz.ir.scalar import identity
from spritz.ops.indexing import take
from spritz.ops.pointwise import cast, full
from spritz.ops.size import ShapeError, capacities, capacity, clamp, dimension, position_dtype
from spritz.ops.tensor import Tensor, compute, replaced, update, within, working_dtype, wrap
from spritz.ops.views import flip, index_at, reshape, stack

_SHORT = 32  # Up to here, each element combines all that precede it.
_BLOCK = 8
_LEVELS = 3  # Of blocks. A loop does what remains, so that code does not grow with the length.


def cumulative(combiner: str, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The running "add", "mul", "min" or "max" along `axis`. An `exclusive` one leaves each element out."""
    axis = x.axis(axis)
    if reverse:
        return flip(cumulative(combiner, flip(x, axis), axis, exclusive), axis)
    return cast(_scan(combiner, x, axis, exclusive, _LEVELS), x.dtype)


def _neutral(combiner: str, x: Tensor) -> Expr:
    dtype = working_dtype(x.dtype)
    return Const(identity(combiner, dtype), dtype)


def _scan(combiner: str, x: Tensor, axis: int, exclusive: bool, levels: int) -> Tensor:
    room = capacity(x.shape[axis])
    if room > _SHORT and x.value.type.size:
        return _in_blocks(combiner, x, axis, exclusive, levels) if levels else _doubling(combiner, x, axis, exclusive)

    def all_earlier(*index: Expr) -> Expr:
        def term(k: Expr) -> Expr:
            counts = k < index[axis] + int(not exclusive)
            return ir.select(counts, x.read(*replaced(index, axis, k)), _neutral(combiner, x))

        return ir.reduce(combiner, [room], term)

    return compute(x.builder, x.shape, all_earlier)


def _in_blocks(combiner: str, x: Tensor, axis: int, exclusive: bool, levels: int) -> Tensor:
    """The totals of blocks are scanned, and then each block goes on from the total before it."""
    builder, blocks = x.builder, ceil_div(capacity(x.shape[axis]), _BLOCK)

    def member(index: Sequence[Expr], k: Expr | int) -> tuple[Expr, ...]:
        return replaced(index, axis, index[axis] * _BLOCK + k)

    def total(*index: Expr) -> Expr:
        # What the last block reads beyond the end does no harm, since no block follows it.
        return ir.reduce(combiner, [_BLOCK], lambda k: x.read(*member(index, k)))

    totals = compute(builder, replaced(x.shape, axis, blocks), total)
    before = _scan(combiner, totals, axis, True, levels - 1)
    axes, index = axes_for(capacities(totals.shape))
    running = [before.at(*index)]
    for k in range(_BLOCK):
        running.append(ir.apply(combiner, running[-1], x.read(*member(index, k))))
    stores = [Store(0, member(index, k), running[k + int(not exclusive)]) for k in range(_BLOCK)]
    result = Value(ir.Type(before.dtype, x.value.shape))
    builder.emit(Compute([result], axes, stores, [None]))
    return wrap(builder, result, x.shape)


def _doubling(combiner: str, x: Tensor, axis: int, exclusive: bool) -> Tensor:
    builder = x.builder

    def earlier(source: Tensor, index: Sequence[Expr], distance: Expr | int) -> Expr:
        position = index[axis] - distance
        return ir.select(position >= 0, source.read(*replaced(index, axis, position)), _neutral(combiner, x))

    def double_reach(step: Value, carried: Value) -> list[Value]:
        totals, reach = wrap(builder, carried, x.shape), ir.apply("shl", 1, ir.load(step))
        doubled = compute(builder, x.shape, lambda *i: ir.apply(combiner, earlier(totals, i, reach), totals.at(*i)))
        return [doubled.value]

    start = compute(builder, x.shape, lambda *index: earlier(x, index, int(exclusive)))
    (result,) = builder.repeat((capacity(x.shape[axis]) - 1).bit_length(), [start.value], double_reach)
    return wrap(builder, result, x.shape)


def true_positions(mask: Tensor) -> Tensor:
    """The row-major positions of the nonzero elements, a vector of run-time length."""
    builder, flat = mask.builder, cast(reshape(mask, [-1]), BOOL)
    room = capacity(flat.shape[0])
    dtype = position_dtype(room)
    flags = compute(builder, [room], lambda i: ir.cast(flat.at(i) & within([i], flat.shape), dtype))
    counts = cumulative("add", flags, 0)
    length = dimension(ir.cast(counts.at(room - 1), INT64), room)

    def write(i: Expr) -> tuple[list[Expr], Expr]:
        # The other elements go to a spare place, which is faster than a branch that cannot be predicted.
        return [slots.at(i)], ir.cast(i, dtype)

    slots = compute(builder, [room], lambda i: _slot(flags.at(i), counts.at(i), room))
    # Unlike an empty tensor, a filled one is shared with every other use of the same mask.
    found = update(full(builder, [room + 1], 0, dtype), [room], write)
    return compute(builder, [length], lambda i: ir.cast(clamp(found.at(i), 0, max(room - 1, 0)), INT64))


def _slot(flag: Expr, count: Expr, spare: int) -> Expr:
    return ir.cast(clamp(ir.select(flag.eq(1), count - 1, spare), 0, spare), INT64)


def nonzero(x: Tensor) -> Tensor:
    """``[count, rank]``: the index of each nonzero element."""
    positions = true_positions(x)
    if not x.rank:
        return full(x.builder, [positions.shape[0], 0], 0, INT64)

    def coordinate(axis: int) -> Tensor:
        return compute(x.builder, positions.shape, lambda i: index_at(positions.at(i), x.shape)[axis])

    return stack([coordinate(axis) for axis in range(x.rank)], 1)


def compress(x: Tensor, mask: Tensor, axis: int) -> Tensor:
    """The slices along `axis` for which the vector `mask` is true."""
    if mask.rank != 1:
        raise ShapeError(f"the mask {mask} is not a vector")
    return take(x, true_positions(mask), axis, negative=False)

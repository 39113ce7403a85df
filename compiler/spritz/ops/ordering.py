"""Running totals, sorting and selection. Long axes use loops, so neither code nor work is quadratic."""

from __future__ import annotations

from collections.abc import Sequence

from spritz import ir
from spritz.ir import BOOL, INT64, Const, Expr, Value
from spritz.ir.index import ceil_div
from spritz.ir.scalar import identity
from spritz.ops import formulas
from spritz.ops.indexing import take
from spritz.ops.pointwise import cast, empty, full, widen
from spritz.ops.reductions import arg_extreme, reduce
from spritz.ops.size import Dim, ShapeError, capacity, dimension, extent, require
from spritz.ops.tensor import Tensor, compute, fold, replaced, update, working_dtype, wrap
from spritz.ops.views import flip, index_at, narrow, place, reshape, stack

_SHORT = 32  # Up to here, comparing all pairs is faster than a loop.
_BLOCK = 64


def cumulative(combiner: str, x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The running "add", "mul", "min" or "max" along `axis`. An `exclusive` one leaves each element out."""
    axis = x.axis(axis)
    if reverse:
        return flip(cumulative(combiner, flip(x, axis), axis, exclusive), axis)
    builder, room, dtype = x.builder, capacity(x.shape[axis]), working_dtype(x.dtype)
    neutral = Const(identity(combiner, dtype), dtype)

    def earlier(source: Tensor, index: Sequence[Expr], distance: Expr | int) -> Expr:
        position = index[axis] - distance
        return ir.select(position >= 0, source.read(*replaced(index, axis, position)), neutral)

    def all_earlier(*index: Expr) -> Expr:
        def term(k: Expr) -> Expr:
            return ir.select(k < index[axis] + int(not exclusive), x.read(*replaced(index, axis, k)), neutral)

        return ir.reduce(combiner, [room], term)

    if room <= _SHORT:
        return cast(compute(builder, x.shape, all_earlier), x.dtype)

    def double_reach(step: Value, carried: Value) -> list[Value]:
        totals, reach = wrap(builder, carried, x.shape), ir.apply("shl", 1, ir.load(step))
        doubled = compute(builder, x.shape, lambda *i: ir.apply(combiner, earlier(totals, i, reach), totals.at(*i)))
        return [doubled.value]

    start = compute(builder, x.shape, lambda *index: earlier(x, index, int(exclusive)))
    (result,) = builder.repeat((room - 1).bit_length(), [start.value], double_reach)
    return cast(wrap(builder, result, x.shape), x.dtype)


def _precedes(key: Expr, at: Expr, other: Expr, other_at: Expr, descending: bool) -> Expr:
    """The strict order of a stable sort, in which NaN is the greatest value."""
    low, high = (other, key) if descending else (key, other)
    tied = key.eq(other) | (formulas.is_nan(key) & formulas.is_nan(other))
    return (low < high) | (formulas.is_nan(high) & ~formulas.is_nan(low)) | (tied & (at < other_at))


def _keys(x: Tensor) -> Tensor:
    return cast(x, ir.INT32) if x.dtype == BOOL else widen(x)


def _with_values(x: Tensor, positions: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    values = compute(x.builder, positions.shape, lambda *i: x.at(*replaced(i, axis, positions.at(*i))))
    return values, positions


def _order_by_counting(keys: Tensor, axis: int, descending: bool) -> Tensor:
    def rank(*index: Expr) -> Expr:
        def is_ahead(k: Expr) -> Expr:
            rival = keys.at(*replaced(index, axis, k))
            return ir.cast(_precedes(rival, k, keys.at(*index), index[axis], descending), INT64)

        return fold("add", [keys.shape[axis]], is_ahead)

    ranks = compute(keys.builder, keys.shape, rank)
    blank = full(keys.builder, keys.shape, 0, INT64)
    return update(blank, keys.shape, lambda *index: (replaced(index, axis, ranks.at(*index)), index[axis]))


def _order_by_network(keys: Tensor, axis: int, descending: bool) -> Tensor:
    """Bitonic merges in which the lower position always gets the earlier element, so no padding is needed."""
    builder, shape = keys.builder, keys.shape
    levels = range(1, (capacity(shape[axis]) - 1).bit_length() + 1)
    masks = [mask for n in levels for mask in (2**n - 1, *(2**bit for bit in reversed(range(n - 1))))]
    table = ir.constant(masks, INT64)

    def exchange(stage: Value, *carried: Value) -> list[Value]:
        current, origins = (wrap(builder, value, shape) for value in carried)

        def source(index: Sequence[Expr]) -> Sequence[Expr]:
            own, partner = index[axis], index[axis] ^ ir.load(table, [ir.load(stage)])
            there = replaced(index, axis, partner)
            ahead = _precedes(
                current.at(*there), origins.at(*there), current.at(*index), origins.at(*index), descending
            )
            swap = (partner < extent(shape[axis])) & ahead.eq(own < partner)
            return replaced(index, axis, ir.select(swap, partner, own))

        return [
            compute(builder, shape, lambda *index: current.at(*source(index))).value,
            compute(builder, shape, lambda *index: origins.at(*source(index))).value,
        ]

    unsorted = compute(builder, shape, lambda *index: index[axis])
    return wrap(builder, builder.repeat(len(masks), [keys.value, unsorted.value], exchange)[1], shape)


def sort(x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values and where they were. Equal ones keep their order, and NaN is the greatest."""
    axis = x.axis(axis)
    order = _order_by_counting if capacity(x.shape[axis]) <= _SHORT else _order_by_network
    return _with_values(x, order(_keys(x), axis, descending), axis)


def _pick_in_turn(keys: Tensor, count: Dim, axis: int, largest: bool) -> Tensor:
    """The positions of the first `count` of `sort`, with two passes over the axis for each."""
    builder, dim, room = keys.builder, keys.shape[axis], capacity(keys.shape[axis])
    combiner = "max" if largest else "min"
    one, shape = replaced(keys.shape, axis, 1), replaced(keys.shape, axis, count)

    def pick_next(step: Value, carried: Value) -> list[Value]:
        chosen, turn = wrap(builder, carried, shape), ir.load(step)
        last_key, last_at = _with_values(keys, narrow(chosen, axis, turn - 1, 1), axis)

        def candidate(index: Sequence[Expr], k: Expr) -> tuple[Expr, Expr]:
            key = keys.at(*replaced(index, axis, k))
            return key, turn.eq(0) | _precedes(last_key.at(*index), last_at.at(*index), key, k, largest)

        def number(index: Sequence[Expr], k: Expr) -> Expr:
            key, remains = candidate(index, k)
            counts = remains if largest else remains & ~formulas.is_nan(key)
            return ir.select(counts, key, Const(identity(combiner, key.dtype), key.dtype))

        def preference(index: Sequence[Expr], k: Expr) -> Expr:
            key, remains = candidate(index, k)
            fallback = ir.select(remains & formulas.is_nan(key), k + room, 2 * room)
            return ir.select(remains & key.eq(best.at(*index)), k, fallback)

        best = compute(builder, one, lambda *index: fold(combiner, [dim], lambda k: number(index, k)))
        found = compute(builder, one, lambda *index: fold("min", [dim], lambda k: preference(index, k)) % room)
        return [place(chosen, found, axis, turn).value]

    blank = full(builder, shape, 0, INT64)
    (positions,) = builder.repeat(builder.scalar(extent(count)), [blank.value], pick_next)
    return wrap(builder, positions, shape)


def _among_best_blocks(keys: Tensor, count: int, axis: int) -> Tensor:
    """The positions of the `count` largest, which lie in the `count` blocks with the largest maxima."""
    builder, room = keys.builder, capacity(keys.shape[axis])
    lowest = Const(identity("max", keys.dtype), keys.dtype)

    def padded(index: Sequence[Expr], position: Expr) -> Expr:
        return ir.select(position < room, keys.at(*replaced(index, axis, position)), lowest)

    def peak(*index: Expr) -> Expr:
        return ir.reduce("max", [_BLOCK], lambda k: padded(index, index[axis] * _BLOCK + k))

    peaks = compute(builder, replaced(keys.shape, axis, ceil_div(room, _BLOCK)), peak)
    # In their own order, so that the first of equal elements still wins.
    blocks, _ = sort(_pick_in_turn(peaks, count, axis, True), axis)

    def origin(index: Sequence[Expr], at: Expr) -> Expr:
        return blocks.at(*replaced(index, axis, at // _BLOCK)) * _BLOCK + at % _BLOCK

    kept = compute(builder, replaced(keys.shape, axis, count * _BLOCK), lambda *i: padded(i, origin(i, i[axis])))
    chosen = _pick_in_turn(kept, count, axis, True)
    return compute(builder, chosen.shape, lambda *index: origin(index, chosen.at(*index)))


def top_k(x: Tensor, count: Dim, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `count` of `sort`."""
    builder, axis = x.builder, x.axis(axis)
    dim, room = x.shape[axis], capacity(x.shape[axis])
    require(
        builder,
        (extent(count) >= 0) & (extent(count) <= extent(dim)),
        f"{x} has no top {count} on axis {axis}",
    )
    if count == 1 and largest and x.dtype != BOOL:
        return reduce("max", x, [axis], True), arg_extreme("max", x, axis, True)
    if capacity(count) > 2 * _SHORT or room <= _SHORT or not capacity(count):
        return _with_values(x, narrow(sort(x, axis, largest)[1], axis, 0, count), axis)
    if largest and isinstance(dim, int) and isinstance(count, int) and room >= 4 * count * _BLOCK:
        return _with_values(x, _among_best_blocks(_keys(x), count, axis), axis)
    return _with_values(x, _pick_in_turn(_keys(x), count, axis, largest), axis)


def true_positions(mask: Tensor) -> Tensor:
    """The row-major positions of the nonzero elements, a vector of run-time length."""
    flags = cast(cast(reshape(mask, [-1]), BOOL), INT64)
    length = dimension(reduce("add", flags).at(), capacity(flags.shape[0]))
    slots = cumulative("add", flags, 0, exclusive=True)
    result = empty(mask.builder, [length], INT64)
    return update(result, flags.shape, lambda i: ([ir.select(flags.at(i).eq(1), slots.at(i), -1)], i))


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

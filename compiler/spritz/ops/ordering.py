"""Sorting and searching. Long axes use loops, so neither code nor work is quadratic.

An element is ranked by a *key* and then by a *tag*, both rising. The key is its value, turned round for a
descending order. The tag is its position plus a class, which sets NaN and padding apart from the infinity or the
greatest integer that stands in as their key. So the order is total and stable, and takes only plain comparisons.
A 64-bit integer makes two keys, since 32-bit comparisons are much faster on every target.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from spritz import ir
from spritz.ir import BOOL, FLOAT64, INT32, INT64, Builder, Const, Expr, Value
from spritz.ir.algebra import axes_for
from spritz.ir.index import ceil_div
from spritz.ir.scalar import identity
from spritz.ir.value import is_float
from spritz.ops import formulas
from spritz.ops.pointwise import cast, full
from spritz.ops.reductions import arg_extreme, reduce
from spritz.ops.size import Dim, Shape, ShapeError, capacities, capacity, clamp, extent, position_dtype, require, same
from spritz.ops.tensor import Tensor, compute, fold, update
from spritz.ops.views import move_axis, place

_SHORT = 32  # Up to here, comparing all pairs is faster than a loop.
_VECTOR = 16  # Lengths are padded to a multiple, so that an exchange takes whole vectors.
_LEAST_GROUP = 4
_LEADING, _NUMBER, _TRAILING, _PADDING = range(4)

_Entry = Sequence[Expr]
"""Keys, and then a tag."""


@dataclass(frozen=True)
class _Rows:
    """Rows of `length` entries, which `entry` gives by their index."""

    builder: Builder
    lead: Shape
    length: int
    entry: Callable[..., _Entry]

    @property
    def parts(self) -> range:
        """The places in an entry."""
        return range(len(self.entry(*axes_for(capacities([*self.lead, self.length]))[1])))

    def tensor(self, part: int) -> Tensor:
        return compute(self.builder, [*self.lead, self.length], lambda *index: self.entry(*index)[part])

    def stored(self) -> list[Value]:
        return [self.tensor(part).value for part in self.parts]

    def of(self, parts: Sequence[Value]) -> _Rows:
        return _Rows(self.builder, self.lead, parts[0].shape[-1], lambda *i: [ir.load(part, i) for part in parts])

    def padded(self) -> _Rows:
        return replace(self, length=_padded(self.length))


def _precedes(one: _Entry, other: _Entry) -> Expr:
    is_less = one[0] < other[0]
    return is_less | (one[0].eq(other[0]) & _precedes(one[1:], other[1:])) if one[1:] else is_less


def _greatest(like: Expr) -> Expr:
    return Const(identity("min", like.dtype), like.dtype)


def _class_size(tag_dtype: np.dtype) -> int:
    return 1 << (8 * tag_dtype.itemsize - 3)


def _position(tag: Expr, length: int) -> Expr:
    """Its range is stated, which spares checks and wide arithmetic in whatever it indexes."""
    return ir.cast(clamp(tag & (_class_size(tag.dtype) - 1), 0, length - 1), INT64)


def _padded(length: int) -> int:
    return ceil_div(length, _VECTOR) * _VECTOR


def _keys(value: Expr) -> list[Expr]:
    """What orders like `value`, NaN apart."""
    if is_float(value.dtype):
        return [ir.select(formulas.is_nan(value), math.inf, value)]
    if value.bounds[0] >= -(2**31) and value.bounds[1] < 2**31:
        return [ir.cast(value, INT32)]
    high, low = (ir.cast(half, INT32) for half in (ir.apply("shr", value, 32), value))
    # With its top bit turned over, an unsigned number orders like a signed one.
    top_bit = -(2**31)
    return [high ^ top_bit if value.dtype.kind == "u" else high, low ^ top_bit]


def _entries(x: Tensor, descending: bool) -> _Rows:
    """The last axis of `x`. Every position beyond its end has an entry too, which comes after the others."""
    dim = x.shape[-1]
    # Doubles are compared one at a time, and beside them a narrow tag would only cost conversions.
    tag_dtype = INT64 if x.dtype == FLOAT64 else position_dtype(8 * capacity(dim))

    def entry(*index: Expr) -> _Entry:
        value, is_present = x.read(*index), index[-1] < extent(dim)
        keys = _keys(value)
        if descending:
            keys = [-key if is_float(key.dtype) else ~key for key in keys]
        kind = ir.select(formulas.is_nan(value), _LEADING if descending else _TRAILING, ir.as_expr(_NUMBER, tag_dtype))
        tag = ir.select(is_present, kind, _PADDING) * _class_size(tag_dtype) + ir.cast(index[-1], tag_dtype)
        return [*(ir.select(is_present, key, _greatest(key)) for key in keys), tag]

    return _Rows(x.builder, x.shape[:-1], capacity(dim), entry)


def _by_counting(rows: _Rows) -> Tensor:
    """The tags in order, each put after as many others as precede it."""
    shape, rows = [*rows.lead, rows.length], rows.of(rows.stored())

    def rank(*index: Expr) -> Expr:
        own = rows.entry(*index)
        return ir.reduce("add", [rows.length], lambda k: ir.cast(_precedes(rows.entry(*index[:-1], k), own), INT32))

    ranks = cast(compute(rows.builder, shape, rank), INT64)
    tags = rows.tensor(-1)
    blank = full(rows.builder, shape, 0, tags.dtype)
    return update(blank, shape, lambda *index: ((*index[:-1], ranks.at(*index)), tags.at(*index)))


def _network(length: int) -> list[int]:
    """For each stage of a bitonic sort, the bits in which the positions that it compares differ."""
    levels = range(1, (length - 1).bit_length() + 1)
    return [mask for n in levels for mask in (2**n - 1, *(2**bit for bit in reversed(range(n - 1))))]


def _by_network(rows: _Rows) -> Tensor:
    """The tags in order. The lower position always gets the earlier entry, so any length will do."""
    builder, length = rows.builder, _padded(rows.length)
    masks = _network(length)
    table = ir.constant(masks, INT64)

    def exchange(stage: Value, *carried: Value) -> list[Value]:
        current = rows.of(carried)
        mask = builder.scalar(clamp(ir.load(table, [ir.load(stage)]), 0, max(masks)))

        def entry(*index: Expr) -> _Entry:
            position, partner = index[-1], index[-1] ^ ir.load(mask)
            own, other = current.entry(*index), current.entry(*index[:-1], partner)
            swaps = (partner < length) & _precedes(other, own).eq(position < partner)
            if own[0].dtype == FLOAT64:
                # These are compared one at a time, and choosing an address needs no branch.
                return current.entry(*index[:-1], ir.select(swaps, partner, position))
            return [ir.select(swaps, theirs, ours) for theirs, ours in zip(other, own, strict=True)]

        return replace(current, entry=entry).stored()

    return rows.of(builder.repeat(len(masks), rows.padded().stored(), exchange)).tensor(-1)


def _first_of_each(rows: _Rows, after: Sequence[Value] = ()) -> list[Value]:
    """The parts of each row's first entry, or of its first one `after` the given one."""
    found: list[Value] = []

    def least(*row: Expr) -> Expr:
        def term(k: Expr) -> Expr:
            entry = rows.entry(*row, k)
            remains = _precedes([ir.load(part, row) for part in after], entry) if after else ir.TRUE
            is_tied = ir.all_of(own.eq(ir.load(part, row)) for own, part in zip(entry, found, strict=False))
            return ir.select(remains & is_tied, entry[len(found)], _greatest(entry[len(found)]))

        return ir.reduce("min", [rows.length], term)

    for _ in rows.parts:
        found.append(compute(rows.builder, rows.lead, least).value)
    return found


def _in_turn(rows: _Rows, count: Dim) -> Tensor:
    """The first `count` tags, with a pass over the rows for each part of each entry."""
    builder, lead, parts = rows.builder, rows.lead, rows.padded().stored()
    shape = (*lead, count)

    def pick_next(turn: Value, chosen: Value, *previous: Value) -> list[Value]:
        first = _first_of_each(rows.of(parts), previous)
        column = compute(builder, [*lead, 1], lambda *index: ir.load(first[-1], index[:-1]))
        return [place(Tensor(builder, chosen, shape), column, -1, ir.load(turn)).value, *first]

    before_all = [full(builder, lead, identity("max", part.dtype), part.dtype).value for part in parts]
    inits = [full(builder, shape, 0, parts[-1].dtype).value, *before_all]
    return Tensor(builder, builder.repeat(builder.scalar(extent(count)), inits, pick_next)[0], shape)


def _first_tags(rows: _Rows, count: Dim) -> Tensor:
    """The tags of the first `count` entries, and perhaps of more."""
    if rows.length <= _SHORT:
        return _by_counting(rows)
    return _in_turn(rows, count) if 2 * capacity(count) <= len(_network(rows.length)) else _by_network(rows)


def _candidates(x: Tensor, count: int, descending: bool) -> _Rows:
    """Entries with the first `count` among them: those of the groups whose own first entries come first."""
    rows = _entries(x, descending)
    # Both the groups and the members of the chosen ones are ranked, so their numbers should be alike.
    size = 1 << (rows.length // count).bit_length() // 2
    if size < _LEAST_GROUP or rows.length <= 4 * _SHORT:
        return rows
    if size < _VECTOR:
        return _from_scattered_groups(rows, count, size)
    leaders = _first_tags(_entries(_first_of_blocks(x, size, descending), descending), count)

    def entry(*index: Expr) -> _Entry:
        *row, at = index
        block = _position(leaders.at(*row, at // size), ceil_div(rows.length, size))
        return rows.entry(*row, block * size + at % size)

    return _Rows(x.builder, rows.lead, count * size, entry)


def _first_of_blocks(x: Tensor, size: int, descending: bool) -> Tensor:
    """The value that comes first in each block of the last axis."""
    x, dim = cast(x, INT32) if x.dtype == BOOL else x, x.shape[-1]

    def first(*index: Expr) -> Expr:
        def over_block(combiner: str, function: Callable[[Expr], Expr]) -> Expr:
            def term(k: Expr) -> Expr:
                position = index[-1] * size + k
                value = function(x.read(*index[:-1], position))
                return ir.select(position < extent(dim), value, Const(identity(combiner, value.dtype), value.dtype))

            return ir.reduce(combiner, [size], term)

        if descending or not is_float(x.dtype):
            return over_block("max" if descending else "min", lambda value: value)
        nans = over_block("min", lambda value: ir.cast(formulas.is_nan(value), value.dtype))
        return ir.select(nans > 0, math.nan, over_block("min", lambda value: _keys(value)[0]))

    return compute(x.builder, (*x.shape[:-1], ceil_div(capacity(dim), size)), first)


def _from_scattered_groups(rows: _Rows, count: int, size: int) -> _Rows:
    """`_candidates` for groups that would not fill a vector. Their members lie far apart, so many are read at once."""
    builder, lead, groups = rows.builder, rows.lead, _padded(ceil_div(rows.length, size))

    members = _Rows(builder, (*lead, groups), size, lambda *i: rows.entry(*i[:-2], i[-2] + i[-1] * groups))
    leaders = _first_tags(rows.of(_first_of_each(members)), count)
    origins = compute(builder, [*lead, count], lambda *index: _position(leaders.at(*index), groups * size) % groups)
    chosen = cast(origins, leaders.dtype)

    def entry(*index: Expr) -> _Entry:
        *row, at = index
        narrow_at = ir.cast(at, leaders.dtype)
        group = chosen.at(*row, ir.cast(ir.apply("shr", narrow_at, size.bit_length() - 1), INT64))
        position = ir.cast(group + (narrow_at & (size - 1)) * groups, INT64)
        return rows.entry(*row, ir.select(at < count * size, position, at + groups * size))

    return _Rows(builder, lead, count * size, entry)


def _first(x: Tensor, count: Dim, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    x = move_axis(x, axis, -1)
    shape = (*x.shape[:-1], count)
    if x.value.type.size and capacity(count):
        tags = _first_tags(_candidates(x, capacity(count), descending), count)
        positions = compute(x.builder, shape, lambda *index: _position(tags.at(*index), capacity(x.shape[-1])))
    else:
        positions = full(x.builder, shape, 0, INT64)
    values = compute(x.builder, shape, lambda *index: x.at(*index[:-1], positions.at(*index)))
    return move_axis(values, -1, axis), move_axis(positions, -1, axis)


def sort(x: Tensor, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values and where they were. Equal ones keep their order, and NaN is the greatest."""
    return _first(x, x.shape[x.axis(axis)], axis, descending)


def top_k(x: Tensor, count: Dim, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `count` of `sort`."""
    axis = x.axis(axis)
    fits = (extent(count) >= 0) & (extent(count) <= extent(x.shape[axis]))
    require(x.builder, fits, f"{x} has no top {count} on axis {axis}")
    if count == 1 and largest and x.dtype != BOOL:
        return reduce("max", x, [axis], True), arg_extreme("max", x, axis, True)
    return _first(x, count, axis, largest)


def search_sorted(edges: Tensor, x: Tensor, right: bool = False) -> Tensor:
    """Where each element would go in the rising last axis of `edges`: before its equals, or to their `right`.

    If `edges` has other axes, they are all but the last of `x`.
    """
    if edges.rank not in (1, max(x.rank, 1)):
        raise ShapeError(f"cannot search {edges} for {x}")
    builder, dim = x.builder, edges.shape[-1]
    for dims in zip(edges.shape[:-1], x.shape, strict=False):
        same(builder, dims, "the rows of the edges and of the values")
    room = capacity(dim)
    dtype = position_dtype(2 * room)

    def is_before(index: Sequence[Expr], k: Expr) -> Expr:
        edge, value = edges.read(*index[: edges.rank - 1], k), x.read(*index)
        return ~(value < edge if right else value <= edge)

    if room <= _SHORT:
        counts = compute(builder, x.shape, lambda *i: fold("add", [dim], lambda k: ir.cast(is_before(i, k), dtype)))
        return cast(counts, INT64)

    def halve(_: Value, lows: Value, highs: Value) -> list[Value]:
        def narrowed(*index: Expr) -> tuple[Expr, Expr]:
            low, high = ir.load(lows, index), ir.load(highs, index)
            middle = ir.apply("shr", low + high, 1)
            rises = (low < high) & is_before(index, ir.cast(clamp(middle, 0, room - 1), INT64))
            return ir.select(rises, middle + 1, low), ir.select(rises, high, middle)

        lower = compute(builder, x.shape, lambda *index: narrowed(*index)[0])
        upper = compute(builder, x.shape, lambda *index: narrowed(*index)[1])
        return [lower.value, upper.value]

    ends = [full(builder, x.shape, end, dtype).value for end in (0, extent(dim))]
    return cast(Tensor(builder, builder.repeat(room.bit_length(), ends, halve)[0], x.shape), INT64)

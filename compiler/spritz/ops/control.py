"""Branches and loops over tensors whose sizes may differ from one arm, or one trip, to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spritz import ir
from spritz.errors import UnsupportedError
from spritz.ir import INT64, Builder, Expr, If, Loop, Region, Type, Value
from spritz.ir.expr import loads
from spritz.ops.pointwise import empty
from spritz.ops.size import Dim, ShapeError, Size, capacity, dimension, extent, fitted, require
from spritz.ops.tensor import Tensor, update, wrap
from spritz.ops.views import with_room


@dataclass(frozen=True)
class _Slot:
    """A dimension whose length crosses a region's boundary as a scalar beside its tensor."""

    room: int
    growable: bool = False


_Layout = tuple[Dim | _Slot, ...]


def _pack(x: Tensor, layout: _Layout) -> list[Value]:
    """`x` in the capacities of `layout`, then the length of each slot."""
    shape = [
        Size(extent(fitted(x.builder, extent(dim), entry.room)), entry.room) if isinstance(entry, _Slot) else entry
        for dim, entry in zip(x.shape, layout, strict=True)
    ]
    lengths = (dim for dim, entry in zip(shape, layout, strict=True) if isinstance(entry, _Slot))
    return [with_room(x, shape).value, *(x.builder.scalar(extent(dim)) for dim in lengths)]


def _receive(builder: Builder, like: Tensor, layout: _Layout, values: list[Value]) -> Tensor:
    """A tensor of new values that match `_pack`'s, which are appended to `values`."""
    rooms = tuple(entry.room if isinstance(entry, _Slot) else capacity(entry) for entry in layout)
    data = Value(Type(like.dtype, rooms))
    values.append(data)
    shape: list[Dim] = []
    for entry in layout:
        if isinstance(entry, _Slot):
            values.append(Value(Type(INT64), bounds=(0, entry.room)))
            entry = dimension(ir.load(values[-1]), entry.room, growable=entry.growable)
        shape.append(entry)
    return wrap(builder, data, shape)


def _require_alike(first: Sequence[Tensor], second: Sequence[Tensor], what: str) -> None:
    if [x.dtype for x in first] != [x.dtype for x in second]:
        raise ShapeError(f"{what} differ in number or type: {list(first)} and {list(second)}")
    for number, (one, other) in enumerate(zip(first, second, strict=True)):
        if one.rank != other.rank:
            raise UnsupportedError(f"{what} differ in rank at position {number}: {one} and {other}")


def _either(one: Dim, other: Dim) -> Dim | _Slot:
    if one == other:
        return max(one, other, key=capacity)
    growable = any(isinstance(dim, Size) and dim.growable for dim in (one, other))
    return _Slot(max(capacity(one), capacity(other)), growable)


Arm = Callable[[], Sequence[Tensor] | None]
"""Builds one side of a branch. None says that it always raises."""


def branch(builder: Builder, condition: Expr, then: Arm, otherwise: Arm) -> list[Tensor] | None:
    """``then() if condition else otherwise()``, or None if both always raise."""
    flag, regions = builder.scalar(condition), (Region(), Region())
    outcomes = []
    for region, arm in zip(regions, (then, otherwise), strict=True):
        with builder.inside(region):
            outcomes.append(arm())
    reached = [outcome for outcome in outcomes if outcome is not None]
    if not reached:
        builder.emit(If([], flag, *regions))
        return None
    _require_alike(reached[0], reached[-1], "the results of the two branches")
    layouts: list[_Layout] = [
        tuple(map(_either, one.shape, other.shape))
        if len(reached) == 2
        else tuple(_Slot(dim.capacity) if isinstance(dim, Size) else dim for dim in one.shape)
        for one, other in zip(reached[0], reached[-1], strict=True)
    ]
    values: list[Value] = []
    results = [_receive(builder, x, layout, values) for x, layout in zip(reached[0], layouts, strict=True)]
    for region, outcome in zip(regions, outcomes, strict=True):
        with builder.inside(region):
            if outcome is None:
                region.results = [builder.empty(value.type) for value in values]
            else:
                region.results = [v for pair in zip(outcome, layouts, strict=True) for v in _pack(*pair)]
    builder.emit(If(values, flag, *regions))
    return results


Body = Callable[[Expr, list[Tensor]], tuple[Expr, Sequence[Tensor], Sequence[Tensor]]]
"""From the trip's number and the carried tensors to: whether to go on, the next ones, and ones to stack."""


def _widened(entry: Dim | _Slot, dim: Dim, room: int) -> Dim | _Slot:
    """`entry`, changed if need be so that it can also carry `dim`."""
    if isinstance(entry, _Slot):
        fits = entry.growable or capacity(dim) <= entry.room
        return entry if fits else _Slot(capacity(dim) + room, True)
    if entry == dim:
        return entry
    if capacity(dim) > capacity(entry):
        return _Slot(capacity(dim) + room, True)
    return _Slot(capacity(entry), isinstance(entry, Size) and entry.growable)


def loop(
    builder: Builder, trips: Expr, proceed: Expr, inits: Sequence[Tensor], body: Body, room: int
) -> tuple[list[Tensor], list[Tensor]]:
    """The last carried tensors, and what the trips put out, stacked along a new first axis.

    The body is built again until it is known which sizes change. Whatever grows without a known bound gets
    `room` for that, and raises CapacityError beyond it.
    """
    count, flag = builder.scalar(trips), builder.scalar(proceed)
    layouts: list[_Layout] = [x.shape for x in inits]
    while True:
        with builder.inside(Region([ir.loop_index(count)])) as region:
            index = ir.load(region.params[0])
            carried = [_receive(builder, x, layout, region.params) for x, layout in zip(inits, layouts, strict=True)]
            again, yields, outputs = body(index, carried)
        _require_alike(inits, yields, "a loop's first and next values")
        wider = [
            tuple(_widened(entry, dim, room) for entry, dim in zip(layout, x.shape, strict=True))
            for layout, x in zip(layouts, yields, strict=True)
        ]
        if wider == layouts:
            break
        layouts = wider
    op = Loop([], count, flag, [v for pair in zip(inits, layouts, strict=True) for v in _pack(*pair)], region)
    with builder.inside(region):
        region.results = [
            builder.scalar(again),
            *(v for pair in zip(yields, layouts, strict=True) for v in _pack(*pair)),
        ]
    finals = [_receive(builder, x, layout, op.results) for x, layout in zip(inits, layouts, strict=True)]
    stacks = _stack_outputs(builder, op, outputs, room) if outputs else []
    builder.emit(op)
    return finals, stacks


def _carry(op: Loop, init: Value, step: Callable[[Value], Value]) -> Value:
    """Add one carried value to a loop that is being built."""
    op.inits.append(init)
    op.body.params.append(Value(init.type))
    op.body.results.append(step(op.body.params[-1]))
    op.results.append(Value(init.type))
    return op.results[-1]


def _stack_outputs(builder: Builder, op: Loop, outputs: Sequence[Tensor], room: int) -> list[Tensor]:
    index, zero = ir.load(op.index), ir.constant(0, INT64)
    local = {*op.body.params, *(result for inner in op.body.ops for result in inner.results)}

    def count_trip(_: Value) -> Value:
        with builder.inside(op.body):
            return builder.scalar(extent(fitted(builder, index + 1, room)))

    def outer_size(dim: Dim) -> Dim:
        def keep(previous: Value) -> Value:
            with builder.inside(op.body):
                steady = index.eq(0) | ir.load(previous).eq(extent(dim))
                require(builder, steady, "the outputs of a loop's trips differ in shape")
                return builder.scalar(extent(dim))

        if not any(node.source in local for node in loads([extent(dim)])):
            return dim
        return dimension(ir.load(_carry(op, zero, keep)), capacity(dim))

    def stacked(x: Tensor) -> Tensor:
        def append(record: Value) -> Value:
            with builder.inside(op.body):
                return update(wrap(builder, record), x.value.shape, lambda *i: ((index, *i), x.at(*i))).value

        shape = [length, *map(outer_size, x.shape)]
        return wrap(builder, _carry(op, empty(builder, shape, x.dtype).value, append), shape)

    length: Dim
    if op.known_trips is not None and op.known_trips < ir.UNBOUNDED:
        length = op.known_trips
    elif op.is_counted and op.trips.bounds[1] <= room:
        length = dimension(ir.load(op.trips))
    else:
        room = min(room, max(op.trips.bounds[1], 1))
        length = dimension(ir.load(_carry(op, zero, count_trip)), room)
    return [stacked(x) for x in outputs]

"""Finding the patterns that fit a set of states: the ends of two arms, or a loop's start and every end seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from spritz import ir, ops
from spritz.frontend.torch import frozen, locations
from spritz.frontend.torch.frozen import Node
from spritz.frontend.torch.heap import ABSENT, UNBOUND, Contents, Holder, Sealed, Slot, is_unchanged
from spritz.frontend.torch.patterns import (
    ArrayPattern,
    Arrival,
    Carried,
    ColumnsPattern,
    Count,
    Extent,
    Known,
    Layout,
    ListPattern,
    NumberPattern,
    Pattern,
    Ports,
    RecordPattern,
    RowsPattern,
    Same,
    Stepped,
    StoredPattern,
    UnionPattern,
    ViewPattern,
    is_same,
)
from spritz.frontend.torch.storage import Lies, Stale, Storage
from spritz.frontend.torch.tracer import Refusal, Restart, builder, current
from spritz.ir import INT64, Const, Expr, Type, Value
from spritz.ir.value import Bounds, dtype_bounds

Entries = list[tuple[int, Any]]
"""What was found in one place, each with the number of the state in which it was."""

_LONGEST_STEP = 1 << 14
_NO_TRIPS = ir.as_expr(0)


class Mismatch(Refusal):
    """A container changes its structure in a way that no pattern describes."""


@dataclass(frozen=True)
class Trips:
    """What a plan for a loop knows. State 0 is the start, and state n the end of the n-th attempt."""

    counters: Sequence[Expr]
    limit: int


class Plan:
    """With `widen`, the states are samples of an endless series, so ranges and capacities leave slack."""

    def __init__(self, states: Sequence[Sequence[Node]], *, widen: bool = False, trips: Trips | None = None):
        self.state_count = len(states)
        self.widen = widen
        self.trips = trips
        self.ports: list[tuple[Type, Bounds]] = []
        self.changes_type = False
        self.changes_shape = False
        self.grows_by_steps = False
        self._memo: dict[Any, Any] = {}
        self._arrays: list[tuple[ArrayPattern, Entries]] = []
        self._records: list[tuple[Pattern, Entries]] = []
        self.patterns = [self._unify(list(enumerate(nodes))) for nodes in zip(*states, strict=True)]

    def matches(self, other: Plan | None) -> bool:
        def summary(plan: Plan) -> Any:
            return plan.ports, plan.patterns, plan._aliases(range(plan.state_count)), len(plan._shared())

        return other is not None and summary(self) == summary(other)

    def new_values(self) -> list[Value]:
        return [Value(type, bounds=bounds) for type, bounds in self.ports]

    def pack(self, state: Sequence[Node], *, renumber_from: int | None = None) -> list[Value]:
        ports: Ports = {}
        for pattern, node in zip(self.patterns, state, strict=True):
            pattern.pack(node, ports)
        values = [ports.get(port) or _blank(*self.ports[port]) for port in range(len(self.ports))]
        if renumber_from is not None:
            self._renumber(values, renumber_from)
        return values

    def _renumber(self, values: list[Value], first: int) -> None:
        """The next trip makes tensors with the same identities as this one's, so those get others."""
        ports = [pattern.identity.port for pattern, _ in self._arrays if pattern.identity]
        old = [(ir.load(values[port]), next(current().serials)) for port in ports]
        for count, (port, (identity, _)) in enumerate(zip(ports, old, strict=True), 1):
            new = identity
            for other, name in reversed(old[:count]):
                new = ir.select(identity.eq(other), name, new)
            is_outer = (identity < first) | (identity > old[-1][1])  # A loop around this one gives later names.
            values[port] = builder().scalar(ir.select(is_outer, identity, new))

    def arrive(
        self,
        values: Sequence[Value],
        slots: Sequence[Slot],
        *,
        counter: Expr = _NO_TRIPS,
        is_final: bool = True,
        states: Iterable[int] | None = None,
        write: Callable[[Any, Any], None] = lambda slot, value: slot.write(value),
    ) -> tuple[list[Any], list[Storage]]:
        """Fill `slots`, which the first patterns describe. Returns the other values, and the new storages.

        `states` are those from which control can come.
        """
        arrival = Arrival(values, counter, is_final)
        built = [pattern.build(arrival) for pattern in self.patterns]
        for slot, value in zip(slots, built, strict=False):
            write(slot, value)
        for port, other in self._aliases(range(self.state_count) if states is None else states):
            alias = other if isinstance(other, Storage) else arrival.storages.get(other)
            if alias and port in arrival.storages:
                arrival.storages[port].may_alias(alias)
        for pattern, origins in self._shared():
            if id(pattern) in arrival.built:
                for container in (arrival.built[id(pattern)], *origins):
                    holder = Holder(container)
                    current().copies.append((builder().region, holder, holder.read(), locations.here()))
        return built[len(slots) :], list(arrival.storages.values())

    def families(self) -> list[Storage]:
        """Every storage that a tensor in a port may have come from."""
        return [storage for _, entries in self._arrays for _, node in entries for storage in node.family]

    def _aliases(self, states: Iterable[int]) -> dict[tuple[int, Storage | int], None]:
        """Pairs of a port and the outer storage, or other port, that it may be."""
        wanted = set(states)
        found = [(p.layout.port, n, node) for p, entries in self._arrays for n, node in entries if n in wanted]
        owners = defaultdict(list)
        for port, state, node in found:
            owners[state, node.family[0]].append(port)
        pairs: dict[tuple[int, Storage | int], None] = {}
        for port, state, node in found:
            for storage in node.family:
                if self._is_outer(storage):
                    pairs[port, storage] = None
                pairs.update({(port, other): None for other in owners[state, storage] if other != port})
        return pairs

    def _is_outer(self, storage: Storage) -> bool:
        return self._once(("outer", storage), lambda: builder().is_open(storage.region))

    def _shared(self) -> list[tuple[Pattern, list[Any]]]:
        """The rebuilt containers that are, on some paths, the same object as others."""
        uses: dict[tuple[int, int], int] = defaultdict(int)
        for _, entries in self._records:
            for state, node in entries:
                uses[state, id(node.origin)] += 1
        return [
            (pattern, [node.origin for _, node in entries if node.is_outer])
            for pattern, entries in self._records
            if any(node.is_outer or uses[state, id(node.origin)] > 1 for state, node in entries)
        ]

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]

    def _port(self, type: Type, bounds: Bounds | None = None) -> int:
        self.ports.append((type, bounds or dtype_bounds(type.dtype)))
        return len(self.ports) - 1

    def _unify(self, entries: Entries) -> Pattern:
        entries = [(state, node) for state, node in entries if node.origin is not ABSENT]
        if not entries:
            return Same(ABSENT)
        first = entries[0][1].origin
        if all(node.is_outer and is_same(node.origin, first) for _, node in entries):
            return Same(first)
        if isinstance(entries[0][1], frozen.Stored):
            return self._stored(entries)
        key = tuple((state, id(node.origin)) for state, node in entries)
        return self._once(key, lambda: self._varying(entries))

    def _varying(self, entries: Entries) -> Pattern:
        groups = _grouped(entries)
        if len(groups) > 1 or any(isinstance(node, frozen.OneOf) for _, node in entries):
            return self._union(groups)
        node = entries[0][1]
        if isinstance(node, frozen.Number):
            exprs = [(state, node.expr) for state, node in entries]
            return NumberPattern(self._once(("number", *exprs), lambda: self._count(exprs)))
        if isinstance(node, frozen.Array):
            shapes = [(state, node.shape) for state, node in entries]
            return self._view(entries) or self._array(entries, shapes, node.dtype)
        if isinstance(node, frozen.Record):
            return self._record(entries)
        raise Mismatch("an object that refers to itself is made on a path that depends on data")

    def _union(self, groups: list[Entries]) -> Pattern:
        if isinstance(groups[0][0][1].origin, Contents):
            raise Mismatch(
                "whether a dictionary or object has a key or attribute depends on data, or a list of unlike "
                "items changes its length; give it the same structure on every path"
            )
        started = [group for group in groups if any(state == 0 for state, _ in group)]
        is_new = bool(started) and started[0][0][1].origin is not UNBOUND and len(started) < len(groups)
        self.changes_type |= is_new
        tag = Carried(self._port(Type(INT64), (0, len(groups) - 1)))
        members = {id(node): number for number, group in enumerate(groups) for _, node in group}
        return UnionPattern(tag, tuple(map(self._unify, groups)), members)

    def _steady(self, exprs: Entries) -> Known | None:
        first = exprs[0][1]
        if all(expr is first for _, expr in exprs) and builder().sees(first):
            return Known(first)
        if not self.trips or first.dtype != INT64 or [state for state, _ in exprs] != [*range(self.state_count)]:
            return None
        step = exprs[1][1] - first
        if not isinstance(step, Const) or not 0 < abs(step.value) <= _LONGEST_STEP:
            return None
        later = zip(exprs[2:], self.trips.counters[1:], strict=True)
        is_steady = all(expr is first + (counter + 1) * step for (_, expr), counter in later)
        return Stepped(first, step.value) if is_steady else None

    def _count(self, exprs: Entries, limits: Bounds | None = None) -> Count:
        if limits is None and (steady := self._steady(exprs)):
            return steady
        first = exprs[0][1]
        floor, ceiling = limits or dtype_bounds(first.dtype)
        low, high = min(expr.bounds[0] for _, expr in exprs), max(expr.bounds[1] for _, expr in exprs)
        if self.widen and low < first.bounds[0]:
            low = 1 if low >= 1 else 0 if low == 0 else floor
        if self.widen and high > first.bounds[1]:
            high = ceiling
        return Carried(self._port(Type(first.dtype), (min(max(low, floor), ceiling), min(high, ceiling))))

    def _dim(self, dims: Entries) -> ops.Dim | Extent:
        exprs = [(state, ops.extent(dim)) for state, dim in dims]
        first, rooms = dims[0][1], [ops.capacity(dim) for _, dim in dims]
        steady = self._steady(exprs)
        if steady and not isinstance(steady, Stepped):
            return first
        was_growable = any(getattr(dim, "growable", False) for _, dim in (dims[:1] if self.widen else dims))
        if isinstance(steady, Stepped) and self.trips and steady.step > 0 and not was_growable:
            self.grows_by_steps = True
            return Extent(steady, max(rooms[0], steady.expr.bounds[1] + steady.step * self.trips.limit))
        self.changes_shape |= len(dims) > 1 and all(isinstance(dim, int) for _, dim in dims[:2])
        capacity, growable = max(rooms), was_growable
        if self.widen and capacity > rooms[0]:
            growth = next(room for room in rooms if room > rooms[0]) - rooms[0]
            capacity, growable = rooms[0] + growth + current().room * min(growth, 16), True
        count = self._once(("size", capacity, *exprs), lambda: self._count(exprs, (0, capacity)))
        return Extent(count, capacity, growable, was_growable or (self.widen and not self.trips and growable))

    def _layout(self, shapes: Entries, dtype: np.dtype) -> Layout:
        dims = [self._dim([(n, shape[axis]) for n, shape in shapes]) for axis in range(len(shapes[0][1]))]
        rooms = tuple(dim.capacity if isinstance(dim, Extent) else ops.capacity(dim) for dim in dims)
        return Layout(self._port(Type(dtype, rooms)), tuple(dims))

    def _stored(self, entries: Entries) -> Pattern:
        if stale := _first_stale(entries):
            return StoredPattern(stale)
        first = entries[0][1].content
        return StoredPattern(Layout(self._port(first.value.type), first.shape))

    def _view(self, entries: Entries) -> ViewPattern | None:
        first = entries[0][1]
        storage = first.family[0]
        if any(node.family[0] is not storage for _, node in entries) or not self._is_outer(storage):
            return None
        splits: list[Any] = [(state, *node.view.split()) for state, node in entries]
        origin = splits[0][1]
        parts = [*origin.index, *map(ops.extent, origin.shape)]
        if any(other != origin for _, other, _ in splits) or not all(map(builder().sees, parts)):
            return None
        places = ([(state, offsets[axis]) for state, _, offsets in splits] for axis in range(len(origin.index)))
        return ViewPattern(storage, origin, tuple(map(self._count, places)), first.dtype)

    def _array(self, entries: Entries, shapes: Entries, dtype: np.dtype, listed: bool = False) -> ArrayPattern:
        nodes = [node for _, node in entries]
        lies = "unknown" if listed else _how_they_lie(nodes)
        is_tracked = lies != "unknown" and current().hints.track_tensors
        layout, positions, reach = self._layout(shapes, dtype), None, 0
        if is_tracked and lies == "part":
            positions = Layout(self._port(Type(INT64, self.ports[layout.port][0].shape)), layout.dims)
            reach = max(node.family[0].reach(node.view) for node in nodes)
        pattern = ArrayPattern(
            layout,
            dtype,
            _first_stale(entries),
            not listed and all(node.contiguous for node in nodes),
            lies,
            any(node.view.repeats or node.family[0].repeats for node in nodes),
            next((node.family[0].read_only for node in nodes if node.family[0].read_only), ""),
            Carried(self._port(Type(INT64))) if is_tracked else None,
            positions,
            reach,
        )
        self._arrays.append((pattern, entries))
        return pattern

    def _record(self, entries: Entries) -> Pattern:
        first = entries[0][1]
        in_place = isinstance(first.origin, Contents)
        pattern: Pattern
        if _lengths_agree([node for _, node in entries]):
            places = ([(n, node.children[i]) for n, node in entries] for i in range(len(first.children)))
            pattern = RecordPattern(first.form, tuple(map(self._unify, places)), in_place)
        else:
            pattern = self._list(entries, in_place)
        if not in_place and not isinstance(first.origin, tuple | slice):
            self._records.append((pattern, entries))
        return pattern

    def _list(self, entries: Entries, in_place: bool) -> Pattern:
        found = _common_rows([node for _, node in entries])
        assert found is not None
        start, row = found
        head = tuple(self._unify([(n, node.children[i]) for n, node in entries]) for i in range(start))
        tails = [(state, node.children[start:]) for state, node in entries]
        if isinstance(row, frozen.Fields):
            current().replaced_iteration = True
            # A cache of pairs is often filled on the first trip and then keeps its length.
            self.changes_type |= not any(map(frozen.is_run, tails[0][1]))
        return ListPattern(entries[0][1].form.cls, head, self._run(tails, row), in_place)

    def _run(self, tails: Entries, row: frozen.Row | frozen.Fields) -> RowsPattern | ColumnsPattern:
        if isinstance(row, frozen.Fields):
            columns = ([(state, frozen.column(tail, i)) for state, tail in tails] for i in range(len(row.types)))
            return ColumnsPattern(row.form, tuple(map(self._run, columns, row.types)))
        shapes = [(state, (frozen.count_rows(tail), *row.shape)) for state, tail in tails]
        members = [(state, array) for state, tail in tails for array in frozen.arrays_among(tail)]
        changed_shape = self.changes_shape
        rows = self._array(members, shapes, row.dtype, listed=True)
        self.changes_shape = changed_shape
        return RowsPattern(rows, row.is_number)


def _blank(type: Type, bounds: Bounds) -> Value:
    """What fills a port that nothing will read."""
    if type.shape:
        return builder().empty(type)
    return ir.constant(min(max(bounds[0], 0), bounds[1]), type.dtype)


def _how_they_lie(arrays: Sequence[frozen.Array]) -> Lies:
    if any(array.family[0].lies == "unknown" for array in arrays):
        return "unknown"
    return "whole" if all(array.view.is_whole and array.family[0].lies == "whole" for array in arrays) else "part"


def _first_stale(entries: Entries) -> Stale | None:
    return next((node.content for _, node in entries if isinstance(node.content, Stale)), None)


def _lengths_agree(records: Sequence[frozen.Record]) -> bool:
    has_rows = any(frozen.is_run(child) for record in records for child in record.children)
    return not has_rows and all(record.form == records[0].form for record in records)


def _common_rows(records: Sequence[frozen.Record]) -> tuple[int, frozen.Row | frozen.Fields] | None:
    """From which position on all items of these lists are alike, and their type."""
    if any(record.form.cls is not records[0].form.cls for record in records):
        return None
    if records[0].form.cls not in (list, tuple):
        return None
    last = frozen.row_type(max(records, key=lambda record: len(record.children)).children[-1])
    if last is None or not all(builder().sees(ops.extent(dim)) for dim in last.dims()):
        return None
    if isinstance(last, frozen.Fields) and not _may_hold_tuples(records):
        return None
    unlike = (n for record in records for n, child in enumerate(record.children) if frozen.row_type(child) != last)
    start = max(unlike, default=-1) + 1
    for record in records:
        if len(record.children) < start or any(map(frozen.is_run, record.children[:start])):
            return None
    return start, last


def _may_hold_tuples(records: Sequence[frozen.Record]) -> bool:
    """Such a run starts only where a list is changed in place. Lists that replace each other stay apart."""
    has_one = any(isinstance(child, frozen.Columns) for record in records for child in record.children)
    return has_one or (isinstance(records[0].origin, Contents) and not current().hints.plain_iteration)


def _belongs(node: Node, group: Sequence[Node]) -> bool:
    first = group[0]
    if type(node) is not type(first):
        return False
    if isinstance(node, frozen.Number) and isinstance(first, frozen.Number):
        return node.expr.dtype == first.expr.dtype
    if isinstance(node, frozen.Array) and isinstance(first, frozen.Array):
        return (node.dtype, len(node.shape)) == (first.dtype, len(first.shape))
    if not isinstance(node, frozen.Record):
        return is_same(node.origin, first.origin)
    records = [record for record in (*group, node) if isinstance(record, frozen.Record)]
    if not isinstance(node.origin, tuple | slice | Contents):
        # Objects from before the region keep their identity if all are such, or if that turned out to matter.
        apart = any if current().hints.track_containers else all
        if apart(record.is_outer for record in records):
            return all(record.origin is node.origin for record in records)
    return _lengths_agree(records) or _common_rows(records) is not None


def _grouped(entries: Entries) -> list[Entries]:
    groups: list[Entries] = []
    for state, whole in entries:
        for node in [option for _, option in whole.options] if isinstance(whole, frozen.OneOf) else [whole]:
            if node.origin is ABSENT:
                continue
            home = next((group for group in groups if _belongs(node, [n for _, n in group])), None)
            if home is None:
                groups.append(home := [])
            home.append((state, node))
    return groups


def carriable(changes: Iterable[Slot]) -> list[Slot]:
    slots = list(dict.fromkeys(changes))
    for slot in slots:
        if isinstance(slot, Sealed):
            name = type(slot.container).__name__
            raise Refusal(f"a {name} is changed on a path that depends on data; use a list or a tensor")
    return slots


def check_copies() -> None:
    """Containers that are one object on some paths only are exact as long as none of them changes."""
    tracer = current()
    tracer.copies = [copy for copy in tracer.copies if tracer.builder.is_open(copy[0])]
    for _, holder, contents, where in tracer.copies:
        if not is_unchanged(contents, holder.read()):
            if not tracer.hints.track_containers:
                tracer.hints.track_containers = True
                raise Restart
            raise Refusal(
                f"whether two names refer to one {type(holder.container).__name__} after this depends on "
                "data, and it is changed later; copy it on every path",
                where=where,
            )

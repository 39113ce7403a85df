"""How a Python value crosses the boundary of a region: which parts are fixed, and which go through ports.

A port is one operand or result of an `If`, `Loop` or `Call`. `pack` fills ports from a frozen value, and
`build` makes a Python value from them.
"""

from __future__ import annotations

import types
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from spritz import ir, ops
from spritz.frontend.torch import frozen
from spritz.frontend.torch.choices import Choice
from spritz.frontend.torch.frozen import Node
from spritz.frontend.torch.heap import ABSENT, Contents
from spritz.frontend.torch.runs import LISTED, Records, Run
from spritz.frontend.torch.scalars import number
from spritz.frontend.torch.storage import Lies, Positions, Stale, Storage, View, fresh
from spritz.frontend.torch.tensors import Traced
from spritz.frontend.torch.tracer import builder
from spritz.ir import Expr, Value
from spritz.structure import Form, same_constant

Ports = dict[int, Value]


@dataclass
class Arrival:
    """One use of a plan's ports."""

    values: Sequence[Value]
    counter: Expr
    """How many trips of a loop lie behind."""
    is_final: bool
    built: dict[int, Any] = field(default_factory=dict)
    storages: dict[int, Storage] = field(default_factory=dict)


@dataclass(frozen=True)
class Known:
    expr: Expr

    def put(self, expr: Expr, ports: Ports) -> None:
        pass

    def get(self, arrival: Arrival) -> Expr:
        return self.expr


@dataclass(frozen=True)
class Stepped(Known):
    """An integer that starts at `expr` and grows by `step` on every trip."""

    step: int

    def get(self, arrival: Arrival) -> Expr:
        return self.expr + arrival.counter * self.step


@dataclass(frozen=True)
class Carried:
    port: int

    def put(self, expr: Expr, ports: Ports) -> None:
        ports[self.port] = builder().scalar(expr)

    def get(self, arrival: Arrival) -> Expr:
        return ir.load(arrival.values[self.port])


Count = Known | Carried


@dataclass(frozen=True)
class Extent:
    """A dimension whose size differs between paths or trips."""

    count: Count
    capacity: int
    growable: bool = False
    stays_growable: bool = False


@dataclass(frozen=True)
class Layout:
    """A tensor's elements in one port."""

    port: int
    dims: tuple[ops.Dim | Extent, ...]

    def put(self, x: ops.Tensor, ports: Ports) -> None:
        shape: list[ops.Dim] = []
        for dim, actual in zip(self.dims, x.shape, strict=True):
            if isinstance(dim, Extent):
                size = ops.extent(ops.fitted(builder(), ops.extent(actual), dim.capacity))
                dim.count.put(size, ports)
                dim = ops.Size(size, dim.capacity)
            shape.append(dim)
        ports[self.port] = ops.with_room(x, shape).value

    def get(self, arrival: Arrival) -> ops.Tensor:
        shape: list[ops.Dim] = []
        for dim in self.dims:
            if isinstance(dim, Extent):
                size = dim.count.get(arrival)
                growable = dim.stays_growable if arrival.is_final else dim.growable
                is_static = size.bounds[0] == size.bounds[1]
                dim = size.bounds[0] if is_static else ops.dimension(size, dim.capacity, growable=growable)
            shape.append(dim)
        return ops.with_room(ops.wrap(builder(), arrival.values[self.port]), shape)


class Pattern:
    def pack(self, node: Node, ports: Ports) -> None:
        if node.origin is not ABSENT:
            self._pack(node, ports)

    def build(self, arrival: Arrival) -> Any:
        """Values that were one object on every path are one object again."""
        if id(self) not in arrival.built:
            arrival.built[id(self)] = self._build(arrival)
        return arrival.built[id(self)]

    def _pack(self, node: Any, ports: Ports) -> None:
        raise NotImplementedError

    def _build(self, arrival: Arrival) -> Any:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Same(Pattern):
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and is_same(self.value, other.value)

    def _pack(self, node: Node, ports: Ports) -> None:
        pass

    def _build(self, arrival: Arrival) -> Any:
        return self.value


_COMPARABLE = (str, bytes, int, range, np.generic, torch.device, types.MethodType, types.BuiltinMethodType)


def is_same(left: Any, right: Any) -> bool:
    return left is right or (isinstance(left, _COMPARABLE) and same_constant(left, right))


@dataclass(frozen=True)
class NumberPattern(Pattern):
    count: Count

    def _pack(self, node: frozen.Number, ports: Ports) -> None:
        self.count.put(node.expr, ports)

    def _build(self, arrival: Arrival) -> Any:
        return number(self.count.get(arrival))


@dataclass(frozen=True)
class StoredPattern(Pattern):
    layout: Layout | Stale

    def _pack(self, node: frozen.Stored, ports: Ports) -> None:
        if isinstance(self.layout, Layout):
            self.layout.put(fresh(node.content), ports)

    def _build(self, arrival: Arrival) -> Any:
        return self.layout.get(arrival) if isinstance(self.layout, Layout) else self.layout


@dataclass(frozen=True)
class ArrayPattern(Pattern):
    layout: Layout
    dtype: np.dtype
    stale: Stale | None
    contiguous: bool
    lies: Lies
    repeats: bool
    read_only: str
    identity: Carried | None
    positions: Layout | None
    reach: int

    def _pack(self, node: frozen.Array, ports: Ports) -> None:
        if self.layout.port in ports:
            return
        self.layout.put(ops.empty(builder(), node.shape, self.dtype) if self.stale else node.read(), ports)
        if self.identity:
            self.identity.put(node.family[0].identity, ports)
        if self.positions:
            self.positions.put(node.family[0].locate(node.view), ports)

    def _build(self, arrival: Arrival) -> Traced:
        x = self.layout.get(arrival)
        storage = arrival.storages[self.layout.port] = Storage(self.stale or x, contiguous=self.contiguous)
        storage.lies, storage.repeats, storage.read_only = self.lies, self.repeats, self.read_only
        if self.identity:
            storage.identity = self.identity.get(arrival)
        if self.positions:
            storage.positions = Positions(self.positions.get(arrival), self.reach)
        return Traced(storage, View.whole(x.shape), self.dtype)


@dataclass(frozen=True)
class ViewPattern(Pattern):
    """A view of one storage on every path, such as ``x[i]`` or ``x[j]``. Only its position is carried."""

    storage: Storage
    origin: View
    offsets: tuple[Count, ...]
    dtype: np.dtype

    def _pack(self, node: frozen.Array, ports: Ports) -> None:
        for count, offset in zip(self.offsets, node.view.split()[1], strict=True):
            count.put(offset, ports)

    def _build(self, arrival: Arrival) -> Traced:
        pairs = zip(self.origin.index, self.offsets, strict=True)
        index = tuple(slope + count.get(arrival) for slope, count in pairs)
        tensor = Traced(self.storage, replace(self.origin, index=index), self.dtype)
        tensor.is_joined = True
        return tensor


def _assemble(form: Form, items: list[Any], in_place: bool) -> Any:
    if in_place:
        return Contents(form, items)
    return slice(*items) if form.cls is slice else form.build(items)


@dataclass(frozen=True)
class RecordPattern(Pattern):
    form: Form
    children: tuple[Pattern, ...]
    in_place: bool
    """Whether it describes the contents of a container that stays the same object."""

    def _pack(self, node: frozen.Record, ports: Ports) -> None:
        for pattern, child in zip(self.children, node.children, strict=True):
            pattern.pack(child, ports)

    def _build(self, arrival: Arrival) -> Any:
        return _assemble(self.form, [child.build(arrival) for child in self.children], self.in_place)


@dataclass(frozen=True)
class RowsPattern:
    """Any number of like tensors or numbers, as the rows of one tensor."""

    rows: ArrayPattern
    numbers: bool

    def put(self, items: Sequence[Node], ports: Ports) -> None:
        layout = self.rows.layout
        if items and not self.rows.stale:
            layout.put(frozen.stack_rows(items), ports)
        elif isinstance(layout.dims[0], Extent):
            layout.dims[0].count.put(ops.extent(frozen.count_rows(items)), ports)

    def get(self, arrival: Arrival) -> Run:
        rows = self.rows.build(arrival)
        rows.store.read_only = LISTED
        return Run(rows, self.numbers)


@dataclass(frozen=True)
class ColumnsPattern:
    """Any number of like tuples."""

    form: Form
    columns: tuple[RowsPattern | ColumnsPattern, ...]

    def put(self, items: Sequence[Node], ports: Ports) -> None:
        for position, pattern in enumerate(self.columns):
            pattern.put(frozen.column(items, position), ports)

    def get(self, arrival: Arrival) -> Run:
        return Records(self.form, [pattern.get(arrival) for pattern in self.columns])


@dataclass(frozen=True)
class ListPattern(Pattern):
    """A list or tuple of varying length: a fixed number of items, then a run."""

    cls: type
    head: tuple[Pattern, ...]
    tail: RowsPattern | ColumnsPattern
    in_place: bool

    def _pack(self, node: frozen.Record, ports: Ports) -> None:
        for pattern, child in zip(self.head, node.children, strict=False):
            pattern.pack(child, ports)
        self.tail.put(node.children[len(self.head) :], ports)

    def _build(self, arrival: Arrival) -> Any:
        items = [*(pattern.build(arrival) for pattern in self.head), self.tail.get(arrival)]
        return _assemble(Form(self.cls, len(items)), items, self.in_place)


@dataclass(frozen=True)
class UnionPattern(Pattern):
    tag: Carried
    options: tuple[Pattern, ...]
    groups: dict[int, int] = field(compare=False)
    """By id, the option that each frozen node belongs to."""

    def _pack(self, node: Node, ports: Ports) -> None:
        tag: Expr | None = None
        filled: Ports = {}
        for condition, option in node.options if isinstance(node, frozen.OneOf) else [(ir.TRUE, node)]:
            if option.origin is ABSENT:
                continue
            group, own = self.groups[id(option)], Ports()
            self.options[group].pack(option, own)
            tag = ir.as_expr(group) if tag is None else ir.select(condition, group, tag)
            for port, value in own.items():
                filled[port] = either(condition, value, filled[port]) if port in filled else value
        ports.update(filled)
        self.tag.put(ir.as_expr(0) if tag is None else tag, ports)

    def _build(self, arrival: Arrival) -> Any:
        tag = self.tag.get(arrival)
        low, high = tag.bounds
        value = self.options[high].build(arrival)
        for group in reversed(range(low, high)):
            value = Choice(tag.eq(group), self.options[group].build(arrival), value)
        return value


def either(condition: Expr, first: Value, second: Value) -> Value:
    return builder().compute(first.shape, lambda *i: ir.select(condition, ir.load(first, i), ir.load(second, i)))

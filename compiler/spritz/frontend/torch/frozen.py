"""Python values as they were at one moment, for comparing the ends of different paths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from spritz import ir, ops
from spritz.frontend.torch.choices import Choice, narrowed, parts
from spritz.frontend.torch.heap import Contents, Scope, Slot
from spritz.frontend.torch.runs import Records, Run, concatenate
from spritz.frontend.torch.scalars import Scalar, expr_of, is_number
from spritz.frontend.torch.storage import Stale, Storage, View, fresh
from spritz.frontend.torch.tensors import Traced, adopt
from spritz.frontend.torch.tracer import builder
from spritz.ir import Expr
from spritz.structure import Form, is_data, take_apart


@dataclass(frozen=True, eq=False)
class Node:
    """Something opaque, such as None or a module, and the base of the others."""

    origin: Any
    is_outer: bool
    """Whether `origin` itself can be used after the region."""


@dataclass(frozen=True, eq=False)
class Number(Node):
    expr: Expr


@dataclass(frozen=True, eq=False)
class Array(Node):
    dtype: np.dtype
    view: View
    content: ops.Tensor | Stale
    family: tuple[Storage, ...]
    """Its storage, then those that may be the same."""
    contiguous: bool

    @property
    def shape(self) -> ops.Shape:
        return self.view.shape

    def read(self) -> ops.Tensor:
        return self.view.read(fresh(self.content))


@dataclass(frozen=True, eq=False)
class Stored(Node):
    """The contents of a storage."""

    content: ops.Tensor | Stale


@dataclass(frozen=True, eq=False)
class Rows(Node):
    """A `Run`."""

    array: Array
    numbers: bool


@dataclass(frozen=True, eq=False)
class Columns(Node):
    """`Records`."""

    form: Form
    children: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class Record(Node):
    form: Form
    children: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class OneOf(Node):
    """A `Choice`: exactly one of the conditions holds."""

    options: tuple[tuple[Expr, Node], ...]


class Freezer:
    """Freezes values in the heap as it is now. It is used outside the region that made them."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.frozen: dict[int, Node] = {}

    def slots(self, slots: Sequence[Slot]) -> list[Node]:
        return [Stored(slot, False, slot.content) if isinstance(slot, Storage) else self(slot.read()) for slot in slots]

    def __call__(self, value: Any) -> Node:
        if id(value) not in self.frozen:
            self.frozen[id(value)] = Node(value, self.scope.existed(value))  # What a cycle sees.
            self.frozen[id(value)] = self._freeze(value)
        return self.frozen[id(value)]

    def _freeze(self, value: Any) -> Node:
        if type(value) in (bool, int, float, Scalar) and is_number(value):
            return Number(value, False, expr_of(value))
        if isinstance(value, torch.Tensor):
            return self._array(value)
        if isinstance(value, Records):
            columns = tuple(map(self, value.columns))
            return Columns(value, all(column.is_outer for column in columns), value.form, columns)
        if isinstance(value, Run):
            return Rows(value, builder().is_open(value.rows.region), self._array(value.rows), value.numbers)
        if isinstance(value, Choice):
            return OneOf(value, self.scope.existed(value), tuple(self._options(value, ir.TRUE)))
        if isinstance(value, Contents):
            return Record(value, False, value.form, tuple(map(self, value.items)))
        if isinstance(value, slice):
            return Record(value, False, Form(slice, 3), tuple(map(self, (value.start, value.stop, value.step))))
        if is_data(value):
            form, items = take_apart(value)
            return Record(value, self.scope.existed(value), form, tuple(map(self, items)))
        return Node(value, True)

    def _options(self, value: Any, reached: Expr) -> list[tuple[Expr, Node]]:
        value = narrowed(value)
        if not isinstance(value, Choice):
            return [(reached, self(value))]
        condition, first, second = parts(value)
        return self._options(first, reached & condition) + self._options(second, reached & ~condition)

    @staticmethod
    def _array(value: torch.Tensor) -> Array:
        tensor: Traced = adopt(value)
        store = tensor.store
        is_outer, contiguous = builder().is_open(tensor.region), bool(tensor.known_contiguous())
        family = tuple(store.family())
        return Array(value, is_outer, tensor.element_type, tensor.window, store.content, family, contiguous)


class Row(NamedTuple):
    dtype: np.dtype
    shape: ops.Shape
    is_number: bool

    def dims(self) -> list[ops.Dim]:
        return list(self.shape)


class Fields(NamedTuple):
    form: Form
    types: tuple[Row | Fields, ...]

    def dims(self) -> list[ops.Dim]:
        return [dim for field in self.types for dim in field.dims()]


def is_run(node: Node) -> bool:
    return isinstance(node, Rows | Columns)


def _is_plain_tuple(node: Node) -> bool:
    if not isinstance(node, Record) or node.form.attributes or any(map(is_run, node.children)):
        return False
    return node.form.cls is tuple or (isinstance(node.origin, tuple) and hasattr(node.origin, "_fields"))


def row_type(node: Node) -> Row | Fields | None:
    """What a list's item must share with others to be in one run with them."""
    if isinstance(node, Rows):
        return Row(node.array.dtype, node.array.shape[1:], node.numbers)
    if isinstance(node, Array):
        return Row(node.dtype, node.shape, False)
    if isinstance(node, Columns) or (isinstance(node, Record) and _is_plain_tuple(node)):
        types = tuple(filter(None, map(row_type, node.children)))
        return Fields(node.form, types) if 0 < len(types) == len(node.children) else None
    return Row(node.expr.dtype, (), True) if isinstance(node, Number) else None


def column(items: Sequence[Any], field: int) -> list[Node]:
    """One field of each `Record` and `Columns`."""
    return [item.children[field] for item in items]


def arrays_among(items: Sequence[Node]) -> list[Array]:
    return [item.array if isinstance(item, Rows) else item for item in items if isinstance(item, Rows | Array)]


def count_rows(items: Sequence[Node]) -> ops.Dim:
    """The first dimension of `stack_rows`."""
    counts = [item.array.shape[0] if isinstance(item, Rows) else 1 for item in items]
    total = sum(map(ops.extent, counts), ir.as_expr(0))
    if not counts or not isinstance(first := counts[0], ops.Size):
        return ops.dimension(total)
    return ops.Size(total, first.capacity if first.growable else max(first.capacity, total.bounds[1]), first.growable)


def stack_rows(items: Sequence[Node]) -> ops.Tensor:
    def rows(item: Node) -> ops.Tensor:
        if isinstance(item, Number):
            return ops.full(builder(), [1], item.expr, item.expr.dtype)
        assert isinstance(item, Rows | Array)
        return item.array.read() if isinstance(item, Rows) else ops.unsqueeze(item.read(), 0)

    return concatenate([rows(item) for item in items], 0)

"""Mutation and aliasing, on top of a graph that has neither.

A tensor is a `Storage` and a `View` of it. A write gives the storage a new IR value, which every view then
reads. After a branch or a loop, two storages may be one in eager PyTorch on some paths only: they are then
`aliases`, and a write to either makes the other stale. If a stale one is read, capture starts again and the
graph tracks which of eager's allocations each storage lies in, and where, so that a write updates the other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from spritz import ir, ops
from spritz.frontend.torch import locations
from spritz.frontend.torch.tracer import Refusal, Restart, builder, current
from spritz.ir import Builder, Const, Expr, Type, Value
from spritz.ir.algebra import axes_for, rewrite_loads, substitute
from spritz.ir.expr import Load
from spritz.ir.index import linear, row_major_strides, terms_of

Lies = Literal["whole", "part", "unknown"]
"""How a storage lies in eager's allocation: element for element, at `Positions`, or in a way that is not followed."""


@dataclass(frozen=True)
class Positions:
    """For each element, its row-major position in an allocation of at most `reach` elements."""

    each: ops.Tensor
    reach: int


class StaleRead(Refusal):
    """The first trip of a loop is often the only one with the alias, so peeling it may help."""


@dataclass(frozen=True)
class Stale:
    """The contents of a storage that a write elsewhere may have changed."""

    written_at: str
    trackable: bool

    def refuse(self) -> BaseException:
        hints = current().hints
        if self.trackable and not hints.track_tensors:
            hints.track_tensors = True
            return Restart()
        return StaleRead(
            "this write may or may not change another tensor that is used later, depending on the path "
            "taken or on memory layout; clone() one of the two first",
            where=self.written_at,
        )


class Storage:
    def __init__(self, content: ops.Tensor | Stale, *, contiguous: bool = False) -> None:
        tracer = current()
        self.content = content
        self.contiguous = contiguous
        """Whether eager PyTorch is known to lay it out in row-major order."""
        self.strides: tuple[int, ...] | None = None
        """Those of an argument or weight that is not contiguous."""
        self.layout_matters = False
        self.region = tracer.builder.region
        self.serial = next(tracer.serials)
        self.identity: Expr = ir.as_expr(self.serial)
        """Names its allocation."""
        self.aliases: dict[Storage, None] = {}
        self.lies: Lies = "whole"
        self.positions: Positions | None = None
        """Those of a part, if the graph tracks them."""
        self.repeats = False
        """Whether it may hold an element of its allocation several times, as an expanded tensor does."""
        self.read_only = ""
        """Why it cannot be written, if so."""

    def read(self) -> ops.Tensor | Stale:
        return self.content

    def write(self, content: ops.Tensor | Stale) -> None:
        self.content = content

    def family(self) -> list[Storage]:
        return [self, *self.aliases]

    def may_alias(self, other: Storage) -> None:
        if other is not self:
            self.aliases[other] = other.aliases[self] = None

    def assign(self, content: ops.Tensor | Stale, window: View | None = None) -> None:
        """A write by the model, which changed nothing outside `window`."""
        tracer = current()
        if self.read_only:
            raise Refusal(f"cannot write to {self.read_only}; clone() it first")
        for storage in self.family():
            if not tracer.builder.is_open(storage.region):
                continue
            tracer.uses_layout |= storage.layout_matters
            for scope in tracer.scopes:
                scope.note(storage)
            is_all = storage is self and not (self.repeats and window and not window.is_whole)
            storage.content = content if is_all else self._seen_by(storage, content, window)

    def reach(self, window: View) -> int:
        return self.positions.reach if self.positions else math.prod(ops.capacities(window.root))

    def locate(self, window: View) -> ops.Tensor:
        """The positions of the elements that `window` shows."""
        if self.positions:
            return window.read(self.positions.each)
        return ops.compute(builder(), window.shape, lambda *index: ops.flat_position(window.index, window.root))

    def _seen_by(self, alias: Storage, new: ops.Tensor | Stale, window: View | None) -> ops.Tensor | Stale:
        old = alias.content
        if isinstance(old, Stale):
            return old
        if isinstance(new, Stale):
            return new
        trackable, are_whole = "unknown" not in (self.lies, alias.lies), self.lies == alias.lies == "whole"
        if old.dtype != new.dtype or (are_whole and old.rank != new.rank):
            return old
        if not (trackable and current().hints.track_tensors):
            return Stale(locations.here(), trackable)
        is_same = self.identity.eq(alias.identity)
        if are_whole:
            return ops.compute(old.builder, old.shape, lambda *i: ir.select(is_same, new.at(*i), old.at(*i)))
        window = window or View.whole(new.shape)
        where, values = self.locate(window), window.read(new)
        if alias.positions is None:
            return _scattered(old, is_same, where, values)
        # The allocation itself may be gone, so the write goes through a stand-in for it.
        room, each = [self.reach(window)], alias.positions.each
        memory = _scattered(ops.empty(old.builder, room, old.dtype), is_same, where, values)
        marks = ops.full(old.builder, where.shape, True, ir.BOOL)
        is_written = _scattered(ops.full(old.builder, room, False, ir.BOOL), is_same, where, marks)
        return ops.compute(
            old.builder,
            old.shape,
            lambda *i: ir.select(is_written.at(each.at(*i)), memory.at(each.at(*i)), old.at(*i)),
        )


def _scattered(base: ops.Tensor, condition: Expr, positions: ops.Tensor, values: ops.Tensor) -> ops.Tensor:
    """`base` with `values` at the row-major `positions`, if `condition` holds."""
    if not base.rank:
        return ops.reshape(_scattered(ops.reshape(base, [1]), condition, positions, values), [])
    if not base.value.type.size:
        return base

    def write(*point: Expr) -> tuple[list[Expr], Expr]:
        first, *others = ops.index_at(positions.at(*point), base.shape)
        return [ir.select(condition, first, -1), *others], values.at(*point)

    return ops.update(base, positions.shape, write)


def fresh(content: ops.Tensor | Stale) -> ops.Tensor:
    if isinstance(content, Stale):
        raise content.refuse()
    return content


def _standard_index(shape: ops.Shape) -> tuple[Expr, ...]:
    return axes_for(max(room, 1) for room in ops.capacities(shape))[1]


@dataclass(frozen=True)
class View:
    """Where each element lies in a storage of shape `root`, in terms of the standard axes of `shape`."""

    root: ops.Shape
    shape: ops.Shape
    index: tuple[Expr, ...]
    in_order: bool = True
    """Whether it is the whole storage in row-major order, as after a reshape."""

    @staticmethod
    def whole(shape: ops.Shape) -> View:
        return View(shape, shape, _standard_index(shape))

    @property
    def is_whole(self) -> bool:
        return self.shape == self.root and self.index == _standard_index(self.root)

    @property
    def repeats(self) -> bool:
        """Whether it is expanded along some axis."""
        used = {axis for index in self.index for axis in index.vars}
        return any(axis not in used for index in _standard_index(self.shape) for axis in index.vars)

    def locate(self, index: Sequence[Expr]) -> list[Expr]:
        pairs = zip(_standard_index(self.shape), index, strict=True)
        return substitute(self.index, {axis: i for axis, i in pairs if not isinstance(axis, Const)})

    def split(self) -> tuple[View, tuple[Expr, ...]]:
        """The view that starts at the storage's origin, and how far from that this one lies."""
        slopes = tuple(linear((t, c) for t, c in terms_of(index)[0].items() if t.vars) for index in self.index)
        offsets = tuple(index - slope for index, slope in zip(self.index, slopes, strict=True))
        return replace(self, index=slopes), offsets

    def then(self, function: Callable[[ops.Tensor], ops.Tensor], *, keeps_order: bool = False) -> View:
        """This view after one of the library's operators that only move elements."""
        lens = _Lens(self)
        result = function(ops.wrap(lens, lens.start, self.shape))
        element = lens.resolve(result.at(*_standard_index(result.shape)))
        index = (ir.as_expr(-1),) * len(self.root)  # For a view with no elements.
        if isinstance(element, Load) and element.source is lens.root:
            index = element.args
        return View(self.root, result.shape, index, self.in_order and keeps_order)

    def read(self, content: ops.Tensor) -> ops.Tensor:
        if self.is_whole and ops.capacities(self.shape) == content.value.shape:
            return ops.wrap(content.builder, content.value, self.shape)
        return ops.compute(content.builder, self.shape, lambda *index: content.at(*self.index))

    def written(self, content: ops.Tensor | Stale, part: ops.Tensor) -> ops.Tensor:
        """`content` with `part`, which has this view's shape, in the view's place."""
        if self.is_whole:
            return ops.with_room(part, self.root)
        return ops.update(fresh(content), self.shape, lambda *index: (self.index, part.at(*index)))

    def strides(self, root_strides: Sequence[int] | None) -> tuple[int, ...] | None:
        """If the sizes are static. None is a row-major storage. That of a dimension of size one is arbitrary."""
        if any(isinstance(dim, ops.Size) for dim in (*self.root, *self.shape)):
            return None
        if self.in_order and root_strides is None:
            return row_major_strides(ops.capacities(self.shape))

        def offset(moved: int) -> Expr:
            index = [ir.as_expr(int(axis == moved)) for axis in range(len(self.shape))]
            strides = root_strides or row_major_strides(ops.capacities(self.root))
            return linear(zip(self.locate(index), strides, strict=True))

        steps = [offset(axis) - offset(-1) for axis in range(len(self.shape))]
        return tuple(s.bounds[0] for s in steps) if all(isinstance(s, Const) for s in steps) else None


class _Lens(Builder):
    """Runs view operators for their index arithmetic alone. Their checks go to the real graph."""

    def __init__(self, view: View) -> None:
        super().__init__()
        self.root = Value(Type(ir.INT32, ops.capacities(view.root)))
        self.start = Value(Type(ir.INT32, ops.capacities(view.shape)))
        self.views = {self.start: view}

    def resolve(self, element: Expr) -> Expr:
        def through(source: Value, index: tuple[Expr, ...]) -> Expr | None:
            return ir.load(self.root, self.views[source].locate(index)) if source in self.views else None

        return rewrite_loads([element], through)[0]

    def compute(self, shape: Sequence[int], element: Callable[..., Expr]) -> Value:
        result = Value(Type(ir.INT32, tuple(shape)))
        load = self.resolve(element(*_standard_index(result.shape)))
        if isinstance(load, Load) and load.source is self.root:
            self.views[result] = View(self.root.shape, result.shape, load.args)
        return result

    def check(self, condition: Expr, error: str, message: str) -> None:
        builder().check(condition, error, message)

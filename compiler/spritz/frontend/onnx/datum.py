"""What a name in a graph stands for, and how that crosses the boundary of a branch or a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.lists import Items, Rows, as_rows
from spritz.ir import BOOL, Expr
from spritz.ops import ShapeError, Tensor

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Maybe:
    """An optional tensor. `tensor` is None if it is known to be absent."""

    tensor: Tensor | None = None
    present: Expr = ir.FALSE

    def get(self) -> Tensor:
        message = "a value that is read is an empty optional, or the scalar that a branch gave in place of a tensor"
        if self.tensor is None:
            raise ShapeError(message)
        self.tensor.builder.check(self.present, "ValueError", message)
        return self.tensor


Datum = Tensor | Items | Rows | Maybe


def tensors_of(data: Sequence[Datum], what: str) -> list[Tensor]:
    if any(isinstance(datum, Items | Rows) for datum in data):
        raise UnsupportedError(f"a sequence among {what}")
    return [datum.get() if isinstance(datum, Maybe) else datum for datum in data if isinstance(datum, Tensor | Maybe)]


class _Restart(Exception):
    """A value has turned out to vary in a new way, so the region must be built again."""


@dataclass
class Crossing:
    """Turns what crosses a region's boundary into a list of tensors, in the same way each time."""

    placeholders: bool = False
    """Whether a constant scalar opposite a tensor of another rank counts as absent.

    Exporters give one for a variable that `break`, `continue` or `return` leaves unset, and that nothing then reads.
    """
    first: Sequence[Datum] | None = None
    stacked: dict[int, Rows] = field(default_factory=dict)
    """An example of each sequence that crosses as rows, by position."""
    optional: dict[int, Tensor] = field(default_factory=dict)
    """An example of each tensor that crosses with a flag for its presence."""

    def settle(self, build: Callable[[], _Result]) -> _Result:
        """The result of `build`, once it has learnt which values vary."""
        while True:
            self.first = None
            try:
                return build()
            except _Restart:
                continue

    def flatten(self, data: Sequence[Datum]) -> list[Tensor]:
        self.first = data if self.first is None else self.first
        if len(data) != len(self.first):
            raise ShapeError(f"{len(data)} values are given in place of {len(self.first)}")
        return [x for place, pair in enumerate(zip(self.first, data, strict=True)) for x in self._parts(place, *pair)]

    def _parts(self, place: int, before: Datum, now: Datum) -> Sequence[Tensor]:
        if place in self.stacked:
            return self._rows(place, now)
        if place in self.optional:
            return self._flagged(self.optional[place], now)
        match before, now:
            case Tensor(), Tensor() if before.rank == now.rank or not any(map(self._is_placeholder, (before, now))):
                return [now]
            case Items(), Items() if len(before.tensors) == len(now.tensors):
                return now.tensors
            case Maybe(None), Maybe(None):
                return []
            case Tensor() | Maybe(), Tensor() | Maybe():
                held = (datum.tensor if isinstance(datum, Maybe) else datum for datum in (before, now))
                self.optional[place] = max((x for x in held if x is not None), key=lambda x: x.rank)
            case _:
                self.stacked[place] = as_rows(before if now == Items(()) else now)
        raise _Restart

    def _is_placeholder(self, x: Tensor) -> bool:
        return self.placeholders and not x.rank and x.value.data is not None

    def _rows(self, place: int, sequence: Datum) -> list[Tensor]:
        example = self.stacked[place]
        rows = as_rows(sequence, example)
        if rows.tensor.rank != example.tensor.rank:
            raise UnsupportedError("a sequence holds tensors whose rank depends on data")
        rows = rows.uneven_along(example.lengths)
        if rows.lengths.keys() != example.lengths.keys():
            self.stacked[place] = rows
            raise _Restart
        return [rows.tensor, *(rows.lengths[axis] for axis in example.lengths)]

    def _flagged(self, example: Tensor, datum: Datum) -> list[Tensor]:
        if isinstance(datum, Tensor):
            datum = Maybe() if datum.rank != example.rank and self._is_placeholder(datum) else Maybe(datum, ir.TRUE)
        if not isinstance(datum, Maybe):
            raise UnsupportedError("an optional sequence")
        builder, x = example.builder, datum.tensor
        x = ops.empty(builder, ops.capacities(example.shape), example.dtype) if x is None else x
        return [x, ops.full(builder, [], datum.present, BOOL)]

    def restore(self, tensors: Sequence[Tensor]) -> list[Datum]:
        remaining = iter(tensors)
        return [self._whole(place, datum, remaining) for place, datum in enumerate(self.first or ())]

    def _whole(self, place: int, like: Datum, parts: Iterator[Tensor]) -> Datum:
        if place in self.stacked:
            return Rows(next(parts), {axis: next(parts) for axis in self.stacked[place].lengths})
        if place in self.optional:
            return Maybe(next(parts), next(parts).at())
        if isinstance(like, Items):
            return Items(tuple(next(parts) for _ in like.tensors))
        return like if isinstance(like, Maybe) else next(parts)

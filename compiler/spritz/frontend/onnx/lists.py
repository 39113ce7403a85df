"""ONNX's sequences: separate tensors while their number is known, and otherwise the rows of one tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from spritz import ops
from spritz.errors import UnsupportedError
from spritz.ops import ShapeError, Tensor

_Result = TypeVar("_Result")

UNEVEN = "a sequence whose length or index depends on data holds different shapes"


@dataclass(frozen=True)
class Items:
    tensors: tuple[Tensor, ...]


@dataclass(frozen=True)
class Rows:
    tensor: Tensor


Datum = Tensor | Items | Rows
"""What a name in a graph stands for."""


def tensors_of(data: Sequence[Datum], what: str) -> list[Tensor]:
    tensors = [datum for datum in data if isinstance(datum, Tensor)]
    if len(tensors) < len(data):
        raise UnsupportedError(f"a sequence among {what}")
    return tensors


def require_uniform(tensors: Sequence[Tensor]) -> None:
    """Run-time sizes are compared when the program runs."""
    for x in tensors[1:]:
        pairs = zip(x.shape, tensors[0].shape, strict=False)
        if x.rank != tensors[0].rank or any(ops.extent(a).eq(ops.extent(b)).bounds == (0, 0) for a, b in pairs):
            raise UnsupportedError(UNEVEN)


def as_rows(sequence: Datum, like: Tensor | None = None) -> Tensor:
    """The tensors stacked. `like` is an example of that, for a sequence that has none."""
    if isinstance(sequence, Rows):
        return sequence.tensor
    if isinstance(sequence, Tensor):
        raise ShapeError(f"{sequence} is not a sequence")
    if sequence.tensors:
        require_uniform(sequence.tensors)
        return ops.stack(sequence.tensors)
    if like is None:
        raise ShapeError("the sequence is empty")
    return ops.full(like.builder, [0, *ops.capacities(like.shape[1:])], 0, like.dtype)


class _Restart(Exception):
    """A sequence has turned out to vary in length, so the region must be built again."""


@dataclass
class Crossing:
    """Turns what crosses a region's boundary into a list of tensors, in the same way each time."""

    first: Sequence[Datum] | None = None
    stacked: dict[int, Tensor] = field(default_factory=dict)
    """An example of each sequence that crosses as rows, by position."""

    def settle(self, build: Callable[[], _Result]) -> _Result:
        """The result of `build`, once it has learnt which sequences vary."""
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
        tensors: list[Tensor] = []
        for position, pair in enumerate(zip(self.first, data, strict=True)):
            match pair:
                case Tensor(), Tensor() as x:
                    tensors.append(x)
                case _, datum if position in self.stacked:
                    tensors.append(as_rows(datum, self.stacked[position]))
                case Items(before), Items(now) if len(before) == len(now):
                    tensors += now
                case before_or_rows, datum:
                    self.stacked[position] = as_rows(before_or_rows if datum == Items(()) else datum)
                    raise _Restart
        return tensors

    def restore(self, tensors: Sequence[Tensor]) -> list[Datum]:
        remaining = iter(tensors)
        data: list[Datum] = []
        for position, datum in enumerate(self.first or ()):
            if position in self.stacked:
                data.append(Rows(next(remaining)))
            elif isinstance(datum, Items):
                data.append(Items(tuple(next(remaining) for _ in datum.tensors)))
            else:
                data.append(next(remaining))
        return data

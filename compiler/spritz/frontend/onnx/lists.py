"""ONNX's sequences: separate tensors while their number is known, and otherwise the rows of one tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.ir import INT64, Expr
from spritz.ops import Dim, ShapeError, Tensor


@dataclass(frozen=True)
class Items:
    tensors: tuple[Tensor, ...]
    whole: Rows | None = field(default=None, compare=False)
    """The same sequence, if it can be had without stacking the tensors again."""


@dataclass(frozen=True)
class Rows:
    tensor: Tensor
    lengths: Mapping[int, Tensor] = field(default_factory=dict)
    """For each axis of `tensor` along which the rows may differ, how much of it each row fills."""

    @property
    def count(self) -> Dim:
        return self.tensor.shape[0]

    def map(self, function: Callable[[Tensor], Tensor]) -> Rows:
        """Rearrange the rows by a function that works on the first axis."""
        return Rows(function(self.tensor), {axis: function(lengths) for axis, lengths in self.lengths.items()})

    def uneven_along(self, axes: Iterable[int]) -> Rows:
        """The same rows, with lengths for these axes too."""
        x = self.tensor
        more = {a: ops.full(x.builder, [self.count], ops.extent(x.shape[a]), INT64) for a in {*axes} - {*self.lengths}}
        return Rows(x, {**self.lengths, **more})

    def at(self, position: Expr) -> Tensor:
        cut = self._cut({axis: lengths.at(position) for axis, lengths in self.lengths.items()})
        return ops.squeeze(ops.narrow(cut, 0, position, 1), 0)

    def even(self, apart_from: int | None = None) -> Tensor:
        """The tensor without its padding. Rows that differ in size raise an error when the program runs."""

        def shared(lengths: Tensor) -> Expr:
            first = lengths.read(0)
            ops.check_each(lengths, first.eq, "RuntimeError", "the tensors of a sequence differ in size")
            return ir.select(ops.extent(self.count) > 0, first, 0)

        return self._cut({axis: shared(lengths) for axis, lengths in self.lengths.items() if axis != apart_from})

    def _cut(self, lengths: Mapping[int, Expr]) -> Tensor:
        x = self.tensor
        shape = [
            ops.dimension(ir.load(x.builder.scalar(lengths[axis])), ops.capacity(dim)) if axis in lengths else dim
            for axis, dim in enumerate(x.shape)
        ]
        return ops.with_room(x, shape)


def row_of(x: Tensor) -> Rows:
    return Rows(ops.unsqueeze(x, 0))


def joined(parts: Sequence[Rows]) -> Rows:
    if len({part.tensor.rank for part in parts}) > 1:
        raise UnsupportedError("a sequence whose length or index depends on data holds tensors of different ranks")
    uneven = {axis for part in parts for axis in part.lengths}
    longest = []
    for axis in range(1, parts[0].tensor.rank):
        dims = list(dict.fromkeys(part.tensor.shape[axis] for part in parts))
        if len(dims) > 1:
            uneven.add(axis)
            dims = [ops.dimension(functools.reduce(functools.partial(ir.apply, "max"), map(ops.extent, dims)))]
        longest.append(dims[0])
    parts = [part.uneven_along(uneven) for part in parts]
    tensor = ops.concat([ops.with_room(part.tensor, [part.count, *longest]) for part in parts], 0)
    return Rows(tensor, {axis: ops.concat([part.lengths[axis] for part in parts], 0) for axis in uneven})


def as_rows(sequence: object, like: Rows | None = None) -> Rows:
    """The tensors stacked. `like` is an example of that, for a sequence that has none."""
    if isinstance(sequence, Rows):
        return sequence
    if not isinstance(sequence, Items):
        raise ShapeError(f"{sequence} is not a sequence")
    if sequence.tensors:
        return sequence.whole or joined([row_of(x) for x in sequence.tensors])
    if like is None:
        raise ShapeError("the sequence is empty")
    x = like.tensor
    return Rows(ops.full(x.builder, [0, *ops.capacities(x.shape[1:])], 0, x.dtype))

"""Memory as a kernel sees it: numbered slots, read at flat offsets."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from spritz.ir.algebra import FALSE, TRUE, substitute
from spritz.ir.expr import Const, Expr, Var, walk
from spritz.ir.index import ceil_div, integer, linear, stride_along
from spritz.ir.value import Bounds, Type, dtype_bounds


@dataclass(frozen=True)
class Slot:
    """A kernel's parameter or temporary. Kernels that differ only in which tensors they get are equal."""

    name: str
    type: Type
    strides: tuple[int, ...]
    is_constant: bool = False
    """Its contents are known when compiling, so they may be packed."""
    is_finite: bool = False
    """It is a constant without NaN or infinity, so its product with zero is zero."""
    room: int = 0
    """Where known, how many elements it has memory for. Vectors may overhang into the spare ones."""
    is_packed: bool = field(default=False, repr=False)
    """It is laid out in the order in which it is read."""

    def has_room_for(self, offset: Expr) -> bool:
        return offset.bounds[0] >= 0 and offset.bounds[1] < self.room

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    def offset(self, index: Sequence[Expr]) -> Expr:
        return linear(zip(index, self.strides, strict=True))


class Read(Expr):
    """``slot[offset] if mask else 0``."""

    __slots__ = ("source",)
    source: Slot

    @property
    def offset(self) -> Expr:
        return self.args[0]

    @property
    def mask(self) -> Expr:
        return self.args[1]

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return read(self.source, args[0], args[1], self.bounds)


def read(slot: Slot, offset: Expr, mask: Expr = TRUE, bounds: Bounds | None = None) -> Expr:
    if mask is FALSE:
        return Const(0, slot.dtype)
    bounds = bounds or dtype_bounds(slot.dtype)
    return Read._intern(f"{slot.name}{bounds}", slot.dtype, (offset, mask), bounds, source=slot)


def reads(roots: Iterable[Expr]) -> list[Read]:
    return [node for node in walk(roots) if isinstance(node, Read)]


def lane_stride(offset: Expr, axis: Var, lanes: int) -> int | None:
    """How `offset` moves from lane to lane when `axis` is cut into vectors, or None if it has no one stride."""
    if (stride := stride_along(offset, axis)) is not None:
        return stride
    lane = Var("lane", min(lanes, axis.extent))
    start = Var("vector", ceil_div(axis.extent, lanes)) * lanes if axis.extent > lanes else integer(0)
    return stride_along(substitute([offset], {axis: start + lane})[0], lane)

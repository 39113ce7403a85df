"""Dimensions: integers, or sizes that are only known when the program runs."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from spritz.errors import SpritzError, UnsupportedError
from spritz.ir import INT32, INT64, Builder, Expr, apply, as_expr

MAX_CAPACITY = 2**40
"""A size that may exceed this has no useful bound, and must be given a capacity."""


class ShapeError(SpritzError, ValueError):
    """Operands whose shapes, axes or types cannot go together."""


def _arithmetic(function: Callable[[Expr, Expr], Expr], reflected: bool = False) -> Callable[[Size, Dim], Dim]:
    def method(self: Size, other: Dim) -> Dim:
        left, right = (extent(other), self.expr) if reflected else (self.expr, extent(other))
        result = function(left, right)
        return self if result is self.expr else dimension(result)

    return method


@dataclass(frozen=True)
class Size:
    """A run-time size: an int64 expression over scalars, whose bounds lie within ``[0, capacity]``.

    Build one with `dimension`. Arithmetic gives dimensions again, so a negative result becomes zero. A
    `growable` size has spare room, which `concat` fills in place.
    """

    expr: Expr
    capacity: int = field(compare=False)
    growable: bool = field(default=False, compare=False)

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)

    def __repr__(self) -> str:
        return f"<={self.capacity}"


Dim = int | Size
Shape = tuple[Dim, ...]


def clamp(value: Expr, low: Expr | float, high: Expr | float) -> Expr:
    return apply("min", apply("max", value, low), high)


def dimension(length: Expr | int, room: int | None = None, *, growable: bool = False) -> Dim:
    """`length` clamped to ``[0, room]``. Without `room`, the expression's own bound is the capacity."""
    expr = apply("max", length, 0)
    if room is None:
        room = expr.bounds[1]
        if room > MAX_CAPACITY and expr.bounds[0] != room:
            raise UnsupportedError("a size depends on data and has no bound")
    expr = apply("min", expr, room)
    if expr.bounds[0] == room:
        return room
    return Size(expr, room, growable)


def fitted(builder: Builder, length: Expr, room: int, *, growable: bool = False) -> Dim:
    """`length` as a dimension of capacity `room`. A longer one raises CapacityError when the program runs."""
    builder.check(length <= room, "CapacityError", f"a size that depends on data exceeds {room}")
    return dimension(length, room, growable=growable)


def extent(dim: Dim | Expr) -> Expr:
    return dim.expr if isinstance(dim, Size) else as_expr(dim)


def capacity(dim: Dim) -> int:
    return dim.capacity if isinstance(dim, Size) else int(dim)


def capacities(shape: Iterable[Dim]) -> tuple[int, ...]:
    return tuple(map(capacity, shape))


def position_dtype(limit: int) -> np.dtype:
    """A type for numbers up to `limit`. The narrower one is the faster."""
    return INT32 if limit < 2**31 else INT64


def product(dims: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, dims, 1)


def static(dim: Dim, what: str) -> int:
    """`dim`, for operators that cannot take a run-time size there."""
    if isinstance(dim, Size):
        raise UnsupportedError(f"{what} must be known at compile time, but depends on data")
    return dim


def require(builder: Builder, condition: Expr, message: str) -> None:
    """A rule on sizes: ShapeError if it is known to be broken, otherwise checked when the program runs."""
    if condition.bounds == (0, 0):
        raise ShapeError(message)
    builder.check(condition, "RuntimeError", message)


def same(builder: Builder, dims: Iterable[Dim], what: str) -> Dim:
    """The one size that `dims` must all have."""
    distinct = list(dict.fromkeys(dims))
    for other in distinct[1:]:
        require(builder, extent(distinct[0]).eq(extent(other)), f"{what} differ in size: {distinct}")
    return next((dim for dim in distinct if not isinstance(dim, Size)), distinct[0])

"""The library's tensor, and the ways to define one element by element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from spritz import ir
from spritz.ir import BOOL, FLOAT32, Builder, Const, Expr, Value
from spritz.ir.algebra import Operand
from spritz.ir.scalar import identity
from spritz.ir.value import is_float, is_half
from spritz.ops.size import Dim, Shape, ShapeError, Size, capacities, capacity, dimension, extent, require

_Item = TypeVar("_Item")


def _binary(
    function: Callable[[Expr, Expr], Expr], reflected: bool = False
) -> Callable[[Tensor, Tensor | float], Tensor]:
    def method(self: Tensor, other: Tensor | float) -> Tensor:
        return elementwise(function, other, self) if reflected else elementwise(function, self, other)

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    """An IR value with its true shape. The value's own shape is the capacities, and elements beyond a
    run-time size hold anything. Operations on a tensor go to its builder's innermost open region."""

    builder: Builder
    value: Value
    shape: Shape

    __array_ufunc__ = None

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return not any(isinstance(dim, Size) for dim in self.shape)

    def at(self, *index: Operand) -> Expr:
        """One element as it is stored."""
        return ir.load(self.value, index)

    def read(self, *index: Operand) -> Expr:
        """One element, ready for arithmetic."""
        return ir.cast(self.at(*index), working_dtype(self.dtype))

    def read_or_zero(self, *index: Operand) -> Expr:
        """`read`, and zero outside the tensor."""
        return ir.select(within(index, self.shape), self.read(*index), 0)

    def axis(self, axis: int) -> int:
        return normal_axis(axis, self.rank)

    __add__, __radd__ = _binary(operator.add), _binary(operator.add, True)
    __sub__, __rsub__ = _binary(operator.sub), _binary(operator.sub, True)
    __mul__, __rmul__ = _binary(operator.mul), _binary(operator.mul, True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, True)
    __and__, __or__ = _binary(operator.and_), _binary(operator.or_)
    __lt__, __le__ = _binary(operator.lt), _binary(operator.le)
    __gt__, __ge__ = _binary(operator.gt), _binary(operator.ge)

    def __neg__(self) -> Tensor:
        return elementwise(operator.neg, self)

    def __invert__(self) -> Tensor:
        return elementwise(operator.invert, self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value until the program runs")

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


def working_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if is_half(dtype) else dtype


def normal_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def normal_axes(axes: Iterable[int] | None, rank: int) -> list[int]:
    """None is all of them."""
    found = list(range(rank)) if axes is None else [normal_axis(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ShapeError(f"an axis is repeated in {found}")
    return found


def replaced(items: Sequence[_Item], axis: int, *new: _Item) -> tuple[_Item, ...]:
    """`items` with any number of `new` ones in place of the one at `axis`."""
    return (*items[:axis], *new, *items[axis + 1 :])


def within(index: Sequence[Operand], shape: Sequence[Dim]) -> Expr:
    """Whether `index` is below every run-time size of `shape`."""
    pairs = zip(index, shape, strict=True)
    return ir.all_of(ir.as_expr(i) < dim.expr for i, dim in pairs if isinstance(dim, Size))


def inside(index: Sequence[Expr], shape: Sequence[Dim]) -> Expr:
    """Whether `index` names an element of `shape`."""
    return ir.all_of((i >= 0) & (i < extent(dim)) for i, dim in zip(index, shape, strict=True))


def wrap(builder: Builder, value: Value, shape: Sequence[Dim] | None = None) -> Tensor:
    return Tensor(builder, value, value.shape if shape is None else tuple(shape))


def constant(builder: Builder, data: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    return wrap(builder, ir.constant(data, dtype))


def compute(builder: Builder, shape: Sequence[Dim], element: Callable[..., Expr]) -> Tensor:
    """``result[i, j, ...] = element(i, j, ...)``. Reductions are spared beyond a run-time size."""
    room = capacities(shape)
    if min(room, default=0) < 0:
        raise ShapeError(f"{list(shape)} is not a shape")

    def guarded(*index: Expr) -> Expr:
        value = element(*index)
        return ir.select(within(index, shape), value, 0) if value.reduces else value

    return wrap(builder, builder.compute(room, guarded), shape)


def cleared(x: Tensor) -> Tensor:
    """`x` as a graph's result. Zeros beyond its run-time sizes show a back end that no work is needed there."""
    if x.is_static or not is_float(x.dtype):
        return x
    return compute(x.builder, x.shape, lambda *index: ir.select(within(index, x.shape), x.at(*index), 0))


def scalar(builder: Builder, value: Expr) -> Tensor:
    return wrap(builder, builder.scalar(value))


def fold(combiner: str, dims: Sequence[Dim], element: Callable[..., Expr]) -> Expr:
    """`ir.reduce` over dimensions that may be run-time sizes."""

    def guarded(*index: Expr) -> Expr:
        value = element(*index)
        return ir.select(within(index, dims), value, Const(identity(combiner, value.dtype), value.dtype))

    return ir.reduce(combiner, capacities(dims), guarded)


def update(
    base: Tensor,
    dims: Sequence[Dim],
    write: Callable[..., tuple[Sequence[Operand], Expr]],
    combiner: str | None = None,
) -> Tensor:
    """`Builder.update` over dimensions that may be run-time sizes."""

    def guarded(*point: Expr) -> tuple[Sequence[Operand], Expr]:
        index, value = write(*point)
        if not index:
            return index, value
        return (ir.select(within(point, dims), index[0], -1), *index[1:]), value

    return wrap(base.builder, base.builder.update(base.value, capacities(dims), guarded, combiner), base.shape)


def broadcast_shape(builder: Builder, *shapes: Sequence[Dim]) -> Shape:
    rank = max(map(len, shapes), default=0)
    message = f"shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast"
    result: list[Dim] = []
    for dims in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        merged = dims[0]
        for dim in dims[1:]:
            merged = _broadcast_dim(builder, merged, dim, message)
        result.append(merged)
    return tuple(result)


def _broadcast_dim(builder: Builder, left: Dim, right: Dim, message: str) -> Dim:
    if right in (left, 1):
        return left
    if left == 1:
        return right
    one, other = extent(left), extent(right)
    require(builder, one.eq(other) | one.eq(1) | other.eq(1), message)
    if isinstance(left, Size) and isinstance(right, Size):
        return dimension(ir.select(one.eq(1), other, one), max(capacity(left), capacity(right)))
    return right if isinstance(left, Size) else left


def broadcast_index(index: Sequence[Expr], shape: Sequence[Dim], own: Sequence[Dim]) -> list[Expr]:
    """Where element `index` of the broadcast `shape` lies in an operand of shape `own`."""
    lead = len(shape) - len(own)
    return [
        i if dim == full else ir.select(extent(dim).eq(1), 0, i)
        for i, full, dim in zip(index[lead:], shape[lead:], own, strict=True)
    ]


def elementwise(function: Callable[..., Expr], *operands: Tensor | float, dtype: np.dtype | None = None) -> Tensor:
    """`function` of the broadcast operands' elements.

    Nothing is promoted. Python numbers take the type of the first tensor that is not boolean. Half-precision
    elements arrive as float32, and a float32 result is rounded back, unless `dtype` says otherwise.
    """
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    builder = tensors[0].builder
    shape = broadcast_shape(builder, *(tensor.shape for tensor in tensors))
    stored = next((tensor.dtype for tensor in tensors if tensor.dtype != BOOL), BOOL)

    def element(*index: Expr) -> Expr:
        value = function(
            *(
                operand.read(*broadcast_index(index, shape, operand.shape))
                if isinstance(operand, Tensor)
                else ir.as_expr(operand, working_dtype(stored))
                for operand in operands
            )
        )
        if dtype is not None:
            return ir.cast(value, dtype)
        return ir.cast(value, stored) if value.dtype == working_dtype(stored) else value

    return compute(builder, shape, element)

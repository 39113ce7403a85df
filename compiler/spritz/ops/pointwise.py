"""Tensors made from nothing, and operators on single elements."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from spritz import ir
from spritz.ir import INT64, Builder, Const, Expr, Type
from spritz.ir.algebra import axes_for
from spritz.ir.value import is_float
from spritz.ops.size import Dim, capacities
from spritz.ops.tensor import (
    Tensor,
    broadcast_index,
    broadcast_shape,
    compute,
    elementwise,
    fold,
    working_dtype,
    wrap,
)


def full(builder: Builder, shape: Sequence[Dim], fill: Expr | float, dtype: np.dtype) -> Tensor:
    value = ir.cast(fill, dtype) if isinstance(fill, Expr) else Const(fill, dtype)
    return compute(builder, shape, lambda *index: value)


def empty(builder: Builder, shape: Sequence[Dim], dtype: np.dtype) -> Tensor:
    return wrap(builder, builder.empty(Type(dtype, capacities(shape))), shape)


def arange(
    builder: Builder, length: Dim, start: Expr | float = 0, step: Expr | float = 1, dtype: np.dtype = INT64
) -> Tensor:
    """``start + i * step`` for i below `length`."""
    working = working_dtype(dtype) if is_float(dtype) else INT64
    first, stride = (ir.cast(n, working) if isinstance(n, Expr) else Const(n, working) for n in (start, step))
    return compute(builder, [length], lambda i: ir.cast(first + ir.cast(i, working) * stride, dtype))


def cast(x: Tensor, dtype: np.dtype) -> Tensor:
    return compute(x.builder, x.shape, lambda *index: ir.cast(x.at(*index), dtype))


def widen(x: Tensor) -> Tensor:
    """`x` in the type that arithmetic on it uses."""
    return cast(x, working_dtype(x.dtype))


def apply(operator: str, *operands: Tensor | float) -> Tensor:
    """One of the IR's scalar operators, element by element."""
    return elementwise(functools.partial(ir.apply, operator), *operands)


def where(condition: Tensor, if_true: Tensor | float, if_false: Tensor | float) -> Tensor:
    """At least one choice is a tensor."""
    choices = [choice for choice in (if_true, if_false) if isinstance(choice, Tensor)]
    shape = broadcast_shape(condition.builder, condition.shape, *(choice.shape for choice in choices))

    def element(*index: Expr) -> Expr:
        def pick(operand: Tensor | float) -> Expr:
            if isinstance(operand, Tensor):
                return operand.at(*broadcast_index(index, shape, operand.shape))
            return Const(operand, choices[0].dtype)

        return ir.select(pick(condition), pick(if_true), pick(if_false))

    return compute(condition.builder, shape, element)


def check_each(x: Tensor, holds: Callable[[Expr], Expr], error: str, message: str) -> None:
    """Raise `error` when the program runs, unless `holds` is true of every element."""
    if holds(x.read(*axes_for(max(n, 1) for n in x.value.shape)[1])) is not ir.TRUE:
        x.builder.check(fold("and", x.shape, lambda *index: holds(x.read(*index))), error, message)

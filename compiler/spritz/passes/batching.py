"""Adding an axis: many instances of an operation become one. Loops use it for trips, recursion for calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from spritz.ir.algebra import axes_for, load, rewrite_loads, substitute
from spritz.ir.builder import Builder
from spritz.ir.cost import points, touched_bytes
from spritz.ir.expr import Expr, Load, is_apply, loads, reductions
from spritz.ir.graph import Compute, Op
from spritz.ir.value import Type, Value

_SATURATING_ROWS = 12  # With this many uses of each weight, arithmetic takes longer than reading it.

Reader = Callable[[Expr, tuple[Expr, ...]], Expr]
"""The element at an index of the instance in a row."""


def can_batch(op: Op) -> bool:
    return isinstance(op, Compute) and bool(op.stores) and all(base is None for base in op.bases)


def streamed_bytes(op: Op, is_common: Callable[[Value], bool]) -> int:
    """How much of `op`'s time-limiting reads a batch would share: matrices that meet only a few rows."""
    total = 0
    for node in reductions(op.expressions()) if isinstance(op, Compute) else ():
        for factor in node.body.args if is_apply(node.body, "mul") else ():
            if isinstance(factor, Load) and all(is_common(access.source) for access in loads([factor])):
                rows = points(node.vars) * points(node.axes) * factor.dtype.itemsize / touched_bytes(factor)
                total += touched_bytes(factor) * (rows < _SATURATING_ROWS and bool(factor.vars & node.vars))
    return total


def load_row(builder: Builder, stack: Value, row: Expr) -> Value:
    return builder.compute(stack.shape[1:], lambda *index: load(stack, [row, *index]))


def store_row(builder: Builder, stack: Value, row: Expr, value: Value) -> Value:
    return builder.update(stack, value.shape, lambda *index: ((row, *index), load(value, index)))


class Batch:
    """Emits operations for `rows` instances at once. Values that have no reader are common to all."""

    def __init__(self, builder: Builder, rows: int) -> None:
        self.builder, self.rows = builder, rows
        self.readers: dict[Value, Reader] = {}
        self.stacks: dict[Value, Value] = {}

    def define(self, value: Value, stack: Value) -> None:
        self.stacks[value] = stack
        self.readers[value] = lambda row, index: load(stack, [row, *index])

    def gather(self, value: Value, reader: Reader) -> None:
        """Stack the instances that `reader` finds."""
        self.define(value, self.builder.compute((self.rows, *value.shape), lambda row, *index: reader(row, index)))

    def read(self, value: Value, row: Expr, index: tuple[Expr, ...]) -> Expr:
        return self.readers[value](row, index) if value in self.readers else load(value, index)

    def add(self, op: Op) -> None:
        assert isinstance(op, Compute)
        axes, (row, *own) = axes_for([self.rows, *(axis.extent for axis in op.axes)])

        def widen(exprs: list[Expr]) -> list[Expr]:
            moved = substitute(exprs, dict(zip(op.axes, own, strict=True)))
            return rewrite_loads(moved, lambda source, index: self.read(source, row, index))

        # Rows that only pad the batch hold anything, so the results' ranges do not carry over.
        stacks = [Value(Type(result.dtype, (self.rows, *result.shape))) for result in op.results]
        batched = replace(op, results=stacks, axes=axes)
        batched.transform(widen)
        batched.stores = [replace(store, index=(row, *store.index)) for store in batched.stores]
        self.builder.emit(batched)
        for result, stack in zip(op.results, stacks, strict=True):
            self.define(result, stack)

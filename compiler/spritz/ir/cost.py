"""Rough costs of operations, for decisions that only need the order of magnitude."""

from __future__ import annotations

import math
from collections.abc import Iterable

from spritz.ir.expr import Apply, Expr, Load, Reduce, Var, is_apply, loads, reductions, walk
from spritz.ir.graph import Compute
from spritz.ir.scalar import OPERATORS

_ELEMENTS_PER_CYCLE = 24
_BYTES_PER_CYCLE = 40


def points(axes: Iterable[Var]) -> int:
    return math.prod(axis.extent for axis in axes)


def instructions(roots: Iterable[Expr]) -> int:
    """Arithmetic at one point, apart from addresses and the bodies of reductions."""
    nodes = walk(roots, lambda node: not isinstance(node, Load | Reduce))
    names = [node.operator for node in nodes if isinstance(node, Apply)]
    return sum(OPERATORS[name].cost if name in OPERATORS else 1 for name in names)


def touched_bytes(access: Load) -> int:
    return min(points(access.vars), access.source.type.size) * access.dtype.itemsize


def cycles(op: Compute) -> float:
    """What `op` takes on one core with wide vectors and its operands in cache."""
    exprs = op.expressions()
    arithmetic = points(op.axes) * instructions(store.value for store in op.stores)
    for node in reductions(exprs):
        arithmetic += points(node.vars) * points(node.axes) * max(instructions(node.args), 1)
    traffic = sum(map(touched_bytes, loads(exprs)))
    traffic += sum(points(op.axes) * store.value.dtype.itemsize for store in op.stores)
    return max(arithmetic / _ELEMENTS_PER_CYCLE, traffic / _BYTES_PER_CYCLE)


def weight_factors(node: Reduce) -> tuple[Load, Expr] | None:
    """For a sum of products with a constant tensor, the load of that constant and the other factor."""
    if node.combiner == "add" and is_apply(node.body, "mul"):
        for weight, other in (node.body.args[::-1], node.body.args):
            if isinstance(weight, Load) and weight.source.data is not None:
                return weight, other
    return None

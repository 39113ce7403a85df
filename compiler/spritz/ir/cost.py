"""Rough costs of operations, for decisions that only need the order of magnitude."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from spritz.ir.expr import Apply, Expr, Load, Reduce, Var, is_apply, reductions, walk
from spritz.ir.graph import Compute
from spritz.ir.scalar import OPERATORS

_ELEMENTS_PER_CYCLE = 24
_BYTES_PER_CYCLE = 40


Extents = Mapping[Var, int]
"""Other extents for some axes, to cost a part of an operation."""


def points(axes: Iterable[Var], extents: Extents | None = None) -> int:
    return math.prod((extents or {}).get(axis, axis.extent) for axis in axes)


def instructions(roots: Iterable[Expr], access: type[Expr] = Load) -> int:
    """Arithmetic at one point, apart from the addresses of each `access` and the bodies of reductions."""
    nodes = walk(roots, lambda node: not isinstance(node, access | Reduce))
    names = [node.operator for node in nodes if isinstance(node, Apply)]
    return sum(OPERATORS[name].cost if name in OPERATORS else 1 for name in names)


def touched_bytes(access: Load, extents: Extents | None = None) -> int:
    whole = min(points(access.vars), access.source.type.size) * access.dtype.itemsize
    return whole * points(access.vars, extents) // points(access.vars)


def traffic(op: Compute, extents: Extents | None = None) -> int:
    """The bytes that `op` reads and writes, each counted once."""
    written = points(op.axes, extents) * sum(store.value.dtype.itemsize for store in op.stores)
    return written + sum(touched_bytes(access, extents) for access in op.loads())


def arithmetic(op: Compute, extents: Extents | None = None) -> int:
    total = points(op.axes, extents) * instructions(store.value for store in op.stores)
    for node in reductions(op.expressions()):
        total += points(node.vars, extents) * points(node.axes) * max(instructions(node.args), 1)
    return total


def cycles(op: Compute, extents: Extents | None = None) -> float:
    """What `op` takes on one core with wide vectors and its operands in cache."""
    return max(arithmetic(op, extents) / _ELEMENTS_PER_CYCLE, traffic(op, extents) / _BYTES_PER_CYCLE)


def weight_factors(node: Reduce) -> tuple[Load, Expr] | None:
    """For a sum of products with a constant tensor, the load of that constant and the other factor."""
    if node.combiner == "add" and is_apply(node.body, "mul"):
        for weight, other in (node.body.args[::-1], node.body.args):
            if isinstance(weight, Load) and weight.source.data is not None:
                return weight, other
    return None

"""Putting the definition of a tensor in the place of loads from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from spritz.ir.algebra import in_range, rewrite_loads, select, substitute
from spritz.ir.expr import Expr, Var
from spritz.ir.graph import Compute, If, Loop, Op, Region
from spritz.ir.index import is_whole
from spritz.ir.value import Value


def is_definition(op: Op) -> bool:
    """Whether `op` is just ``result[i, j, ...] = expression``."""
    if not isinstance(op, Compute) or len(op.stores) != 1 or op.bases != [None]:
        return False
    return is_whole(op.stores[0].index, op.axes, op.results[0].shape)


def element(definition: Compute, index: Sequence[Expr]) -> Expr:
    """What a load of the defined tensor at `index` gives."""
    (store,) = definition.stores
    at = {axis: coordinate for axis, coordinate in zip(store.index, index, strict=True) if isinstance(axis, Var)}
    return select(in_range(index, definition.results[0].shape), substitute([store.value], at)[0], 0)


def inline(op: Compute, definitions: Mapping[Value, Compute]) -> None:
    def expand(source: Value, index: tuple[Expr, ...]) -> Expr | None:
        return element(definitions[source], index) if source in definitions else None

    op.transform(lambda exprs: rewrite_loads(exprs, expand))


def consumed(op: Op) -> set[Value]:
    """The tensors whose memory `op` would take over. Reading one of them any later costs a whole copy."""
    found: set[Value | None] = set()
    for inner in Region(ops=[op]).walk():
        if isinstance(inner, Compute):
            found.update(inner.bases)
        elif isinstance(inner, Loop):
            found.update(inner.inits)
        elif isinstance(inner, If):
            found.update(inner.then.results, inner.otherwise.results)
    return {value for value in found if value is not None and value.shape and value.data is None}


def users_in(region: Region) -> dict[Value, list[Op | None]]:
    """The region's own operations that need each value. None stands for its results."""
    users: dict[Value, list[Op | None]] = defaultdict(list)
    for op in region.ops:
        for operand in op.operands():
            users[operand].append(op)
    for result in region.results:
        users[result].append(None)
    return users

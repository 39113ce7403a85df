"""Finding axes along which a stretch of a program falls into parts that never read each other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spritz.ir.expr import Expr, Var
from spritz.ir.graph import Call, Compute, If, Loop, Op, Region
from spritz.ir.value import Value

_Member = tuple[Compute, Var] | tuple[Value, int]


@dataclass(frozen=True, eq=False)
class IndependentAxis:
    """One axis of some operations, and the dimension that it is in the tensors that they make."""

    extent: int
    axes: dict[Compute, Var]
    dimensions: dict[Value, int]


def accesses(op: Compute) -> Iterator[tuple[Value, Sequence[Expr]]]:
    yield from ((op.results[store.target], store.index) for store in op.stores)
    yield from ((node.source, node.args) for node in op.loads())


def _handed_on(op: Op) -> Iterator[Sequence[Value | None]]:
    """Groups of values that are one tensor at different times."""
    if isinstance(op, Compute):
        yield from zip(op.results, op.bases, strict=True)
    elif isinstance(op, If):
        yield from zip(op.results, op.then.results, op.otherwise.results, strict=True)
    elif isinstance(op, Loop):
        yield from zip(op.results, op.inits, op.carried, op.yields, strict=True)


def independent_axes(ops: Sequence[Op]) -> list[IndependentAxis]:
    """Conditions are scalars and so have no such axis: every part takes the same path."""
    everything = list(Region(ops=list(ops)).walk())
    if any(isinstance(op, Call) or (isinstance(op, Loop) and op.parallel) for op in everything):
        return []
    inside = {value for op in everything for value in op.results}
    inside |= {param for op in everything for region in op.regions for param in region.params}
    computes = [op for op in everything if isinstance(op, Compute)]

    links: dict[_Member, list[_Member]] = defaultdict(list)

    def link(one: _Member, other: _Member) -> None:
        links[one].append(other)
        links[other].append(one)

    for op in everything:
        for result, *others in _handed_on(op):
            for other in others:
                for dimension in range(len(other.shape)) if other in inside else ():
                    link((result, dimension), (other, dimension))  # type: ignore[arg-type]
    for op in computes:
        for value, index in accesses(op):
            for dimension, coordinate in enumerate(index) if value in inside else ():
                if coordinate in op.axes and isinstance(coordinate, Var):
                    link((op, coordinate), (value, dimension))

    found: list[IndependentAxis] = []
    visited: set[_Member] = set()
    for start in list(links):
        if start not in visited:
            members, pending = {start: None}, [start]
            while pending:
                new = [member for member in links[pending.pop()] if member not in members]
                members |= dict.fromkeys(new)
                pending += new
            visited.update(members)
            if axis := _validated(list(members), computes):
                found.append(axis)
    return found


def _validated(members: list[_Member], computes: list[Compute]) -> IndependentAxis | None:
    axes = {op: axis for op, axis in members if isinstance(op, Compute) and isinstance(axis, Var)}
    dimensions = {value: d for value, d in members if isinstance(value, Value) and isinstance(d, int)}
    extents = {axis.extent for axis in axes.values()} | {value.shape[d] for value, d in dimensions.items()}
    if not axes or len(axes) + len(dimensions) < len(members) or len(extents) > 1:
        return None
    for op in computes:
        if op in axes and not all(result in dimensions for result in op.results):
            return None
        if any(index[dimensions[value]] is not axes.get(op) for value, index in accesses(op) if value in dimensions):
            return None
    return IndependentAxis(extents.pop(), axes, dimensions)

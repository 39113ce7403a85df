"""Copies of operations, regions and graphs that define fresh values."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence

from spritz.ir.graph import Call, Function, Graph, If, Loop, Op, Region
from spritz.ir.value import Value


def _define(values: Sequence[Value], renaming: dict[Value, Value]) -> list[Value]:
    renaming.update((value, value.fresh()) for value in values)
    return [renaming[value] for value in values]


def _duplicate_op(op: Op, renaming: dict[Value, Value]) -> Op:
    twin = copy.copy(op)
    twin.results = _define(op.results, renaming)
    if isinstance(twin, If):
        twin.then, twin.otherwise = (_duplicate_region(region, renaming) for region in op.regions)
    elif isinstance(twin, Loop):
        twin.body = _duplicate_region(twin.body, renaming)
    return twin


def _duplicate_region(region: Region, renaming: dict[Value, Value]) -> Region:
    params = _define(region.params, renaming)
    return Region(params, [_duplicate_op(op, renaming) for op in region.ops], region.results)


def clone_ops(ops: Iterable[Op], renaming: dict[Value, Value]) -> list[Op]:
    """Copies that read through `renaming`, which also learns each value that they define."""
    twins = [_duplicate_op(op, renaming) for op in ops]
    for twin in twins:
        twin.rename(renaming)
    return twins


def clone_region(region: Region, renaming: dict[Value, Value]) -> Region:
    twin = _duplicate_region(region, renaming)
    twin.rename(renaming)
    return twin


def inline_region(region: Region, args: Sequence[Value]) -> tuple[list[Op], list[Value]]:
    """A copy of the region's operations that reads `args`, and its results."""
    renaming = dict(zip(region.params, args, strict=True))
    ops = clone_ops(region.ops, renaming)
    return ops, [renaming.get(result, result) for result in region.results]


def clone_graph(graph: Graph) -> Graph:
    """A copy that shares only constants."""
    twins = {old: Function(old.name, clone_region(old.body, {})) for old in graph.functions()}
    main = clone_region(graph.main, {})
    for body in [main, *(function.body for function in twins.values())]:
        for op in body.walk():
            if isinstance(op, Call):
                op.function = twins[op.function]
    return Graph(main)

"""Recognising a recursion whose shape can be walked before any of its results exists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from spritz.ir.clone import clone_ops, clone_region
from spritz.ir.graph import Call, Check, Function, If, Op, Region
from spritz.ir.value import Value
from spritz.passes.batching import can_batch

_MAX_SITES = 8
_MAX_ARGUMENT_BYTES = 64


@dataclass(eq=False)
class Site:
    """One path through the function, as straight-line code."""

    ops: list[Op]
    """From the start of the function."""
    own: list[Op]
    """The part after the last fork."""
    results: list[Value]

    @property
    def calls(self) -> list[Call]:
        return [op for op in self.ops if isinstance(op, Call)]


@dataclass(eq=False)
class Fork:
    own: list[Op]
    condition: Value
    then: Fork | Site
    otherwise: Fork | Site


@dataclass(eq=False)
class Recursion:
    params: list[Value]
    varying: list[int]
    """The places of the parameters that differ from call to call."""
    paths: Fork | Site

    def sites(self) -> list[Site]:
        return list(_sites(self.paths))


def _sites(paths: Fork | Site) -> Iterator[Site]:
    if isinstance(paths, Site):
        yield paths
    else:
        yield from _sites(paths.then)
        yield from _sites(paths.otherwise)


def needed_for(values: Sequence[Value], ops: Sequence[Op]) -> list[Op]:
    """Those of `ops` that `values` come from, without looking behind calls."""
    wanted, found = set(values), []
    for op in reversed(ops):
        if not wanted.isdisjoint(op.results):
            found.append(op)
            wanted.update(() if isinstance(op, Call) else op.operands())
    return found[::-1]


def recognise(function: Function) -> Recursion | None:
    """Only where no condition, check or argument depends on what a call returns."""
    body = clone_region(function.body, {})
    ops = list(body.walk())
    calls = [op for op in ops if isinstance(op, Call)]
    if not all(can_batch(op) or isinstance(op, If | Check | Call) for op in ops):
        return None
    if any(call.function is not function for call in calls) or sum(isinstance(op, If) for op in ops) >= _MAX_SITES:
        return None
    varying = [n for n, param in enumerate(body.params) if any(call.args[n] is not param for call in calls)]
    if any(body.params[n].type.nbytes > _MAX_ARGUMENT_BYTES for n in varying):
        return None

    steering: list[Value] = []
    recursion = Recursion(body.params, varying, _paths([], body, steering))
    for site in recursion.sites():
        steering += [value for op in site.ops if isinstance(op, Check | Call) for value in op.arguments()]
        if any(isinstance(op, Call) for op in needed_for(steering, site.ops)):
            return None
    return recursion if len(recursion.sites()) <= _MAX_SITES else None


def _paths(before: list[Op], region: Region, conditions: list[Value]) -> Fork | Site:
    """What follows a branch is copied into both of its arms."""
    place, branch = next(((n, op) for n, op in enumerate(region.ops) if isinstance(op, If)), (0, None))
    if branch is None:
        return Site([*before, *region.ops], region.ops, region.results)
    conditions.append(branch.condition)

    def follow(arm: Region) -> Fork | Site:
        renaming = dict(zip(branch.results, arm.results, strict=True))
        ops = [*arm.ops, *clone_ops(region.ops[place + 1 :], renaming)]
        rest = Region(ops=ops, results=[renaming.get(result, result) for result in region.results])
        return _paths([*before, *region.ops[:place]], rest, conditions)

    return Fork(region.ops[:place], branch.condition, follow(branch.then), follow(branch.otherwise))

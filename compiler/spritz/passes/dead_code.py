"""Removal of operations, results and carried values that nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from spritz.ir.graph import Call, Check, Compute, Graph, If, Loop, Op, Region
from spritz.ir.value import Value

Needs = dict[Value | Op, list[Value | Op]]


def remove_dead_code(graph: Graph) -> None:
    for body in graph.bodies():
        needs: Needs = defaultdict(list)
        pending: list[Value | Op] = [
            *body.results,
            *(op for op in body.walk() if isinstance(op, Check | Call)),
        ]
        _collect(body, None, needs)
        live: set[Value | Op] = set()
        while pending:
            if (item := pending.pop()) not in live:
                live.add(item)
                pending += needs[item]
        _sweep(body, live)


def _collect(region: Region, parent: Op | None, needs: Needs) -> None:
    for op in region.ops:
        needs[op] += [parent] if parent else []
        for place, result in enumerate(op.results):
            needs[result] += [op, *_sources(op, place)]
            if isinstance(op, Loop):
                needs[op.carried[place]].append(result)
        if isinstance(op, Loop):
            needs[op] += [op.trips, op.proceed, op.body.results[0]]
        elif not isinstance(op, Compute):
            needs[op] += op.arguments()
        for inner in op.regions:
            _collect(inner, op, needs)


def _sources(op: Op, place: int) -> Sequence[Value]:
    match op:
        case Compute():
            read = [node.source for store in op.stores if store.target == place for node in store.loads]
            return [*read, *filter(None, [op.bases[place]])]
        case If():
            return [arm.results[place] for arm in op.regions]
        case Loop():
            return [op.inits[place], op.yields[place]]
    return []


def _sweep(region: Region, live: set[Value | Op]) -> None:
    region.ops = [op for op in region.ops if op in live]
    for op in region.ops:
        kept = [result in live or isinstance(op, Call) for result in op.results]
        op.results = list(compress(op.results, kept))
        match op:
            case Compute() if not all(kept):
                op.stores = [replace(s, target=sum(kept[: s.target])) for s in op.stores if kept[s.target]]
                op.bases = list(compress(op.bases, kept))
            case If():
                for arm in op.regions:
                    arm.results = list(compress(arm.results, kept))
            case Loop():
                op.inits = list(compress(op.inits, kept))
                op.body.params = list(compress(op.body.params, [True, *kept]))
                op.body.results = list(compress(op.body.results, [True, *kept]))
        for inner in op.regions:
            _sweep(inner, live)

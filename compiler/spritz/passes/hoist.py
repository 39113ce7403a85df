"""Work that is the same on every trip moves out of its loop."""

from __future__ import annotations

from spritz.ir.graph import Compute, Graph, Loop, Op
from spritz.passes.inlining import consumed


def hoist_invariants(graph: Graph) -> None:
    for region in reversed(graph.regions()):
        ops: list[Op] = []
        for op in region.ops:
            ops += [*_take_invariants(op), op] if isinstance(op, Loop) else [op]
        region.ops = ops


def _take_invariants(loop: Loop) -> list[Op]:
    """A `Compute` cannot fault, so it may run although the loop then makes no trip."""
    varying = set(loop.body.params)
    # What a trip overwrites must be made or copied anew on each, and making it is seldom the dearer.
    overwritten = set(loop.yields).union(*map(consumed, loop.body.ops))
    hoisted: list[Op] = []
    kept: list[Op] = []
    for op in loop.body.ops:
        is_cheap = isinstance(op, Compute) and not any(store.value.reduces for store in op.stores)
        stays = is_cheap and not overwritten.isdisjoint(op.results)
        if isinstance(op, Compute) and not stays and varying.isdisjoint(op.arguments()):
            hoisted.append(op)
        else:
            kept.append(op)
            varying.update(op.results)
    loop.body.ops = kept
    return hoisted

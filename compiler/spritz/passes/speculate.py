"""Small operators at the head of a branch's arm move ahead of its condition, where that saves a barrier.

There they run beside the work that the condition waits for, and need no barrier of their own.
"""

from __future__ import annotations

from collections.abc import Callable

from spritz.ir.clone import clone_graph
from spritz.ir.graph import Compute, Graph, If, Op, Region


def speculate(graph: Graph, is_small: Callable[[Compute], bool], barriers: Callable[[Graph], int]) -> None:
    """`barriers` counts those that a graph would need. A `Compute` cannot fault, so any may run in vain."""
    trial = clone_graph(graph)
    moved = [_move_out(region, is_small) for region in trial.regions()]
    if any(moved) and barriers(trial) < barriers(graph):
        graph.main = trial.main


def _move_out(region: Region, is_small: Callable[[Compute], bool]) -> bool:
    before = len(region.ops)
    for branch in [op for op in region.ops if isinstance(op, If)]:
        for arm in branch.regions:
            inside = {result for op in arm.ops for result in op.results}
            for op in list(arm.ops):
                # What an arm gives back, or updates, would be copied if it were made outside.
                is_free = isinstance(op, Compute) and not any(op.bases) and set(op.results).isdisjoint(arm.results)
                if not (isinstance(op, Compute) and is_free and is_small(op) and inside.isdisjoint(op.operands())):
                    continue
                place = _earliest(region.ops[: region.ops.index(branch)], op)
                if any(branch.condition in later.results for later in region.ops[place:]):
                    arm.ops.remove(op)
                    region.ops.insert(place, op)
    return len(region.ops) > before


def _earliest(ops: list[Op], op: Op) -> int:
    """The first place in `ops` that follows all operands of `op`, and all control flow."""
    operands = set(op.operands())
    needed = (n for n, other in enumerate(ops, 1) if other.regions or not operands.isdisjoint(other.results))
    return max(needed, default=0)

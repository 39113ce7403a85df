"""Who runs each task.

Work too small to pay for a barrier is repeated by every worker in private memory. That is how conditions and
indices reach all workers without any synchronisation.
"""

from __future__ import annotations

from collections.abc import Callable

from spritz.ir.cost import touched_bytes
from spritz.ir.graph import Compute
from spritz.ir.index import colliding_axes
from spritz.schedule.plan import Buffer, Invoke, Plan, Repeat, Step, walk_steps

_FETCH_BYTES = 24 << 10


def can_split(op: Compute) -> bool:
    return any(all(axis not in colliding_axes(s.index, op.axes) for s in op.stores) for axis in op.axes)


def place(plan: Plan, workers: int, pays_to_split: Callable[[Compute], bool], private_limit: int) -> None:
    """Set each task's placement and each scratch buffer's space. Above `private_limit` bytes it is shared."""
    parallel = [step for step in plan.steps() if isinstance(step, Repeat) and step.parallel and workers > 1]
    alone: set[Step] = {step for loop in parallel for step in walk_steps(loop.body)}
    for step in plan.steps():
        if isinstance(step, Repeat):
            step.parallel = step in parallel and step not in alone
    parallel = [loop for loop in parallel if loop.parallel]
    team_tasks = [task for task in plan.tasks() if task not in alone]
    split = {task for task in team_tasks if workers > 1 and can_split(task.op) and pays_to_split(task.op)}
    scattered = {buffer for task in split for buffer in task.writes() if buffer.nbytes > _FETCH_BYTES}
    for task in team_tasks:
        # Fetching the other workers' parts of a large tensor takes longer than a barrier does.
        fetched = sum(touched_bytes(node) for node in task.op.loads() if task.buffers[node.source] in scattered)
        if fetched > _FETCH_BYTES and can_split(task.op):
            split.add(task)
            scattered.update(task.writes())
    plan.workers = workers if split or parallel else 1

    # Buffers in one group are all shared or all private.
    groups = [buffer.ring for routine in plan.routines for buffer in routine.buffers() if len(buffer.ring) > 1]
    groups += [task.writes() for task in team_tasks]
    for step in plan.steps():
        if isinstance(step, Invoke):
            groups += map(list, zip(step.results, step.routine.outputs, strict=True))
    shared: set[Buffer] = set()
    if plan.workers > 1:
        shared = {*plan.main.outputs, *(buffer for loop in parallel for buffer in loop.carried)}
        shared |= {b for task in team_tasks for b in task.writes() if task in split or b.nbytes > private_limit}
    while spreading := [group for group in groups if not shared.isdisjoint(group) and not shared.issuperset(group)]:
        shared.update(*spreading)

    for routine in plan.routines:
        routine.private_outputs = set(routine.outputs) - shared
        for buffer in routine.buffers():
            if buffer.is_scratch:
                buffer.space = "shared" if buffer in shared else "private"
    for task in plan.tasks():
        private = task in alone or shared.isdisjoint(task.writes())
        task.placement = "split" if task in split else "replicated" if private else "solo"

"""How much memory passes through the caches between one run of a task and its next."""

from __future__ import annotations

from collections.abc import Sequence

from spritz.ir.cost import touched_bytes
from spritz.schedule.plan import Branch, Buffer, Plan, Repeat, Step, Task, walk_steps

_LIGHT_WEIGHTS = 16 << 10  # Tasks with fewer are left at zero, so that they share their kernels.


def measure_working_sets(plan: Plan) -> None:
    for routine in plan.routines:
        _assign(routine.steps, _bytes_read(routine.steps))


def _bytes_read(steps: Sequence[Step]) -> int:
    parts: dict[Buffer, int] = {}
    for task in (step for step in walk_steps(steps) if isinstance(step, Task)):
        for access in task.op.loads():
            buffer = task.buffers[access.source]
            parts[buffer] = min(parts.get(buffer, 0) + touched_bytes(access), buffer.nbytes)
    return sum(parts.values())


def _assign(steps: Sequence[Step], around: int) -> None:
    for step in steps:
        if isinstance(step, Task):
            weights = sum(touched_bytes(access) for access in step.op.loads() if access.source.data is not None)
            step.working_set = around if weights >= _LIGHT_WEIGHTS else 0
        elif isinstance(step, Repeat):
            _assign(step.body, _bytes_read(step.body))
        elif isinstance(step, Branch):
            _assign([*step.then, *step.otherwise], around)

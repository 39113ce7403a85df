"""A plan as text: what `Program.explain` shows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spritz.ir.expr import reductions
from spritz.kernels.lower import LibraryKernel
from spritz.schedule.barriers import count_barriers
from spritz.schedule.binding import Binding
from spritz.schedule.plan import Barrier, Branch, Guard, Invoke, Plan, Repeat, Step, Task


def _size(nbytes: int) -> str:
    return f"{nbytes / 2**20:.1f} MiB" if nbytes >= 2**20 else f"{nbytes / 2**10:.1f} KiB"


def explain(plan: Plan, binding: Binding, level: str) -> str:
    """`level` is where the control flow outside parallel loops runs."""

    def describe(steps: Sequence[Step], level: str) -> Iterator[str]:
        for step in steps:
            inner = "worker" if isinstance(step, Repeat) and step.parallel else level
            bodies = [[f"  {line}" for line in describe(body, inner)] for body in step.bodies]
            match step:
                case Task():
                    results = ", ".join(str(result.type) for result in step.op.results)
                    sums = len(reductions(step.op.expressions()))
                    notes = [f"{sums} reduction{'s' * (sums > 1)}" if sums else "", step.op.origin]
                    notes += [step.placement] if level == "device" and plan.workers > 1 else []
                    kernel = binding.launches[step].kernel
                    notes += [kernel.note] if isinstance(kernel, LibraryKernel) else []
                    number = binding.kernels[kernel]
                    yield "; ".join(filter(None, [f"kernel {number} -> {results}", *notes]))
                case Barrier():
                    yield "barrier"
                case Branch():
                    yield from [
                        f"if ({level} level):",
                        *bodies[0],
                        *(["else:", *bodies[1]] if bodies[1] else []),
                    ]
                case Repeat():
                    counted = step.trips.data is not None and step.again.data is not None
                    trips = f"{step.trips.data} {'slices' if step.parallel else 'trips'}, " if counted else ""
                    yield from [f"loop ({trips}{inner} level):", *bodies[0]]
                case Invoke():
                    yield f"call function {plan.routines.index(step.routine)} ({level} level)"
                case Guard():
                    yield f"check for {plan.faults[step.fault][0]}"

    barriers = sum(count_barriers(routine.steps) for routine in plan.routines)
    lines = [
        f"workers: {plan.workers}, kernels: {len(binding.kernels)}, barriers: {barriers}",
        f"weights: {_size(sum(weights.type.nbytes for weights in binding.weights))}",
    ]
    for number, routine in enumerate(plan.routines):
        scratch = f"{_size(routine.frame['shared'])} shared, {_size(routine.frame['private'])} per worker"
        lines.append(f"{f'function {number}' if number else 'main'} (scratch: {scratch}):")
        lines += [f"  {line}" for line in describe(routine.steps, level)]
    return "\n".join(lines)

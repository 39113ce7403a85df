"""One kernel of a program by itself, on made-up inputs in the program's own layouts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from spritz.closeness import is_close
from spritz.codegen.cpu import render_program
from spritz.hardware import Cpu
from spritz.ir.cost import cycles
from spritz.ir.graph import Graph, Region
from spritz.ir.value import BOOL, INT64, Type, Value, is_float
from spritz.kernels.cpu_schedule import cpu_kernel
from spritz.kernels.lower import LibraryKernel
from spritz.kernels.trace import Trace
from spritz.kernels.workload import Workload
from spritz.runtime.cpu import CpuProgram
from spritz.runtime.memory import allocate
from spritz.schedule.binding import Binding
from spritz.schedule.memory import ALIGNMENT
from spritz.schedule.plan import Barrier, Branch, Buffer, Plan, Repeat, Routine, Step, Task
from spritz.tune.race import Runner

_GUESSED_TRIPS = 16
_LEAST_SHARE = 0.01
_LARGEST_INDEX = 3


class Bench:
    def __init__(self, task: Task, workload: Workload, cpu: Cpu, threads: int) -> None:
        self.workload, self.cpu, self.threads = workload, cpu, threads
        self.key = workload.key(threads)
        self.share = 0.0
        """Of the program's time, by the cost model."""
        passed = {b: Buffer(b.type, "input", strides=b.strides) for b in task.buffers.values() if b.data is None}
        self._buffers = list(passed.values())
        self._task = replace(task, buffers={value: passed.get(b, b) for value, b in task.buffers.items()})

    @cached_property
    def _memory(self) -> dict[Buffer, np.ndarray]:
        return {b: allocate(b.nbytes)[: b.nbytes].view(b.type.dtype) for b in self._buffers}

    def _fill(self) -> None:
        random = np.random.default_rng(0)
        for buffer, array in self._memory.items():
            if is_float(array.dtype):
                array[...] = random.standard_normal(array.size, np.float32)
                continue
            array[...] = random.integers(0, 2 if array.dtype == BOOL else _LARGEST_INDEX + 1, array.size)
            for access in self._task.op.loads():
                if self._task.buffers[access.source] is buffer:  # The kernel relies on these bounds.
                    array[...] = np.clip(array.astype(INT64), *np.clip(access.source.bounds, -(2**62), 2**62))

    def _build(self, trace: Trace | None) -> Runner:
        trips, index = Buffer(Type(INT64), "input"), Buffer(Type(INT64), "private")
        always = Buffer(Type(BOOL), "constant", np.array(True))
        loop = Repeat(trips, always, always, index, [self._task, Barrier()], [], [], False)
        routine = Routine([trips, *self._buffers], [], [loop], {"shared": 0, "private": ALIGNMENT})
        plan = Plan([routine], [], self.threads)
        binding = Binding(plan, lambda workload, _: cpu_kernel(workload, self.cpu, self.threads, trace))
        graph = Graph(Region([Value(buffer.type) for buffer in routine.inputs]))
        program = CpuProgram(graph, plan, binding, render_program(plan, binding, self.cpu), self.cpu)
        counter = np.zeros((), INT64)
        addresses = [array.ctypes.data for array in (counter, *self._memory.values())]

        def run(count: int) -> None:
            counter[...] = count
            program.launch(*addresses)

        return run

    def _written_by(self, runner: Runner) -> list[np.ndarray]:
        self._fill()
        runner(1)
        return [self._memory[buffer].copy() for buffer in self._task.writes()]

    @cached_property
    def default(self) -> Runner:
        return self._build(None)

    def checked(self, trace: Trace) -> Runner | None:
        """The kernel that `trace` makes, if it computes what the default one does."""
        runner = self._build(trace)
        pairs = zip(self._written_by(runner), self._written_by(self.default), strict=True)
        return runner if all(is_close(got, want, None) for got, want in pairs) else None


def _counted(steps: Sequence[Step], times: float, workers: int) -> Iterator[tuple[Task, float]]:
    """Each task with a guess at how often one worker runs it."""
    for step in steps:
        factor = 0.5 if isinstance(step, Branch) else 1.0
        if isinstance(step, Task):
            yield step, times
        elif isinstance(step, Repeat):
            is_known = step.trips.data is not None and step.again.data is not None
            factor = (float(np.asarray(step.trips.data)) if is_known else _GUESSED_TRIPS) / (
                workers if step.parallel else 1
            )
        for body in step.bodies:
            yield from _counted(body, times * factor, workers)


def benches(plan: Plan, binding: Binding, cpu: Cpu, workers: int) -> list[Bench]:
    """One for each generated kernel that is likely to matter."""
    found: dict[str, Bench] = {}
    work: Counter[str] = Counter()
    for routine in plan.routines:
        for task, times in _counted(routine.steps, 1 if routine is plan.main else _GUESSED_TRIPS, workers):
            launch = binding.launches[task]
            bench = Bench(task, launch.workload, cpu, workers if task.placement == "split" else 1)
            work[bench.key] += round(times * cycles(task.op) / bench.threads) + 1
            # Run again and again, such a kernel could take an index beyond the bounds that it relies on.
            counts_in_place = any(not is_float(buffer.type.dtype) for buffer in set(task.reads()) & set(task.writes()))
            if not counts_in_place and not isinstance(launch.kernel, LibraryKernel):
                found.setdefault(bench.key, bench)
    for key, bench in found.items():
        bench.share = work[key] / work.total()
    return [bench for bench in found.values() if bench.share >= _LEAST_SHARE]

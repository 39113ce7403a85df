"""Control flow inside one kernel. Every thread of every block takes the same steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from spritz.codegen.gpu.kernel import WEIGHT_UNIT, by_value
from spritz.codegen.routine import RoutineRenderer
from spritz.codegen.scalar import c_type
from spritz.codegen.status import FIRST_FAULT, INTERRUPTED, TOO_DEEP
from spritz.codegen.writer import Writer
from spritz.schedule.binding import Binding, Weights
from spritz.schedule.grid import NATIVE_STACK_BYTES, Grid, can_stop, is_unbounded, kernel_of, weight_offsets
from spritz.schedule.plan import Barrier, Buffer, Invoke, Plan, Repeat, Routine, Step, Task, walk_steps

_SPARE_STACK_BYTES = 4 << 10  # For the last frame and the kernels that it calls.


def worker_number(grid: Grid, task: Task) -> str:
    """Which of a task's uTasks this block takes first."""
    if task.placement == "replicated":
        return "0"
    shift = grid.shifts.get(task)
    return f"shifted_block({shift})" if shift else "blockIdx.x"


def _alternating(routine: Routine) -> dict[Buffer, tuple[Repeat, Buffer]]:
    """The shared tensors that trade places with one other, in one loop only."""
    swaps = [(step, pair) for step in walk_steps(routine.steps) if isinstance(step, Repeat) for pair in step.swaps]
    counts = Counter(buffer for _, pair in swaps for buffer in pair)
    return {
        one: (loop, other)
        for loop, pair in swaps
        for one, other in (pair, pair[::-1])
        if counts[one] == counts[other] == 1 and one.space == "shared" and one.type.size > 1
    }


class GpuRoutine(RoutineRenderer):
    """Expects the variables ``team``, ``depth``, and the routine's frames ``shared`` and ``own``.

    Each function is a device function, so recursion is by native calls.
    """

    def __init__(
        self, out: Writer, plan: Plan, binding: Binding, routine: Routine, grid: Grid, callees: Mapping[Task, str]
    ) -> None:
        super().__init__(out, plan, binding, routine)
        self.grid, self.callees = grid, callees
        self.offsets, _ = weight_offsets(binding)
        self.can_stop = can_stop(plan)
        self.alternating = _alternating(routine) if routine is plan.main else {}
        self.turns: dict[Repeat, str] = {}

    def head(self) -> str:
        buffers = (*self.routine.inputs, *self.routine.outputs)
        pointers = [f"{c_type(buffer.type.dtype)}* {self.names[buffer]}" for buffer in buffers]
        params = ", ".join(["Team team", "char* shared", "char* own", "int depth", *pointers])
        qualifier = "INLINE" if self.routine is self.plan.main else "OUTLINE"
        return f"{qualifier} void routine{self.plan.routines.index(self.routine)}({params})"

    def function(self) -> None:
        with self.out.block(self.head()):
            self.declare_buffers()
            self.declare_turns()
            self.steps(self.routine.steps)

    def declare_turns(self) -> None:
        """One bit for each loop tells where its alternating tensors are. Pointers would take four registers a pair."""
        loops = dict.fromkeys(loop for loop, _ in self.alternating.values())
        self.turns = {loop: self.out.define("bool", "false") for loop in loops}

    def pointer(self, argument: Buffer | Weights) -> str:
        if not isinstance(argument, Buffer) or argument.space != "shared":
            return super().pointer(argument)
        if argument in self.alternating:
            loop, other = self.alternating[argument]
            offset = f"({self.turns[loop]} ? {other.offset} : {argument.offset})"
        elif len(argument.ring) == 1:
            offset = f"({argument.offset})"
        else:
            return super().pointer(argument)
        return f"({c_type(argument.type.dtype)}*)(shared + {'late' * (self.routine.frame['shared'] < 2**31)}{offset})"

    def swap(self, loop: Repeat, pairs: Sequence[tuple[Buffer, Buffer]]) -> None:
        super().swap(loop, [pair for pair in pairs if pair[0] not in self.alternating])
        if loop in self.turns:
            self.out.line(f"{self.turns[loop]} = !{self.turns[loop]};")

    def scratch(self, buffer: Buffer) -> str:
        if buffer in self.grid.per_thread:
            return "&" + self.out.define(c_type(buffer.type.dtype), "0")
        if buffer.space == "shared":
            return f"shared + {buffer.offset}"
        is_near = self.routine is self.plan.main and buffer.offset + buffer.nbytes <= self.grid.private_bytes
        return f"block_memory + {self.grid.tile_bytes + buffer.offset}" if is_near else f"own + {buffer.offset}"

    def constant(self, weights: Weights) -> str:
        return f"(team.weights + {self.offsets[weights]})"

    def _is_for_block(self, step: Step | None) -> bool:
        """Whether the threads of a block share out the step, rather than each doing all of it."""
        return isinstance(step, Task) and self.grid.per_thread.isdisjoint(step.writes())

    def steps(self, steps: Sequence[Step]) -> None:
        """A block waits on both sides of each task that its threads share out. A barrier serves for that too."""
        for before, step, after in zip([None, *steps], steps, [*steps[1:], None], strict=False):
            if self._is_for_block(step) and not self._is_for_block(before) and not isinstance(before, Barrier):
                self.sync()
            super().steps([step])
            if self._is_for_block(step) and not isinstance(after, Barrier):
                self.sync()

    def sync(self) -> None:
        self.out.line("__syncthreads();")

    def task(self, task: Task, args: list[str]) -> None:
        kernel, resident = kernel_of(self.binding, task), self.grid.resident.get(task, {})
        for place, (slot, arg) in enumerate(zip(kernel.params, self.binding.launches[task].args, strict=True)):
            if isinstance(arg, Weights):
                args[place] = str(resident.get(slot, self.offsets[arg]) // WEIGHT_UNIT)
            elif by_value(kernel, slot):
                args[place] = f"*{args[place]}"
        worker = worker_number(self.grid, task)
        has_idle_blocks = task.placement != "replicated" and kernel.tasks < self.grid.blocks
        conditions = [f"{worker} < {kernel.tasks}"] if has_idle_blocks else []
        conditions += ["threadIdx.x == 0"] if kernel.is_scalar and self._is_for_block(task) else []
        call = f"{self.callees[task]}({', '.join([worker, 'team.weights', *args])});"
        self.out.line(f"if ({' && '.join(conditions)}) {call}" if conditions else call)

    def set_index(self, index: Buffer, counter: str) -> None:
        if index in self.grid.per_thread:
            super().set_index(index, counter)
            return
        self.sync()
        with self.out.block("if (threadIdx.x == 0)"):
            super().set_index(index, counter)
        self.sync()

    def invoke(self, step: Invoke, args: list[str]) -> None:
        is_full = f"stack_is_full(team, {NATIVE_STACK_BYTES - _SPARE_STACK_BYTES})"
        self.out.line(f"if (depth == {self.grid.frames.depth} || {is_full}) stop(team, {TOO_DEEP});")
        frames = [f"shared + {self.routine.frame['shared']}", f"own + {self.routine.frame['private']}"]
        number = self.plan.routines.index(step.routine)
        self.out.line(f"routine{number}({', '.join(['team', *frames, 'depth + 1', *args])});")

    def barrier(self, awaited: Sequence[Buffer] = ()) -> None:
        self.out.line(f"grid_barrier<{str(self.can_stop).lower()}>(team);")

    def stop(self, fault: int) -> None:
        self.out.line(f"stop(team, {FIRST_FAULT + fault});")

    def counting(self, step: Repeat, counter: str, trips: str) -> str:
        self.out.line("#pragma unroll 1")
        first, stride = ("blockIdx.x", "gridDim.x") if step.parallel else (0, 1)
        return f"{self.counter(counter, trips)} = {first}; {counter} < {trips}; {counter} += {stride}"

    def counter(self, name: str, trips: str) -> str:
        """The declaration of a loop's counter."""
        return f"int64_t {name}"

    @contextmanager
    def trip(self, step: Repeat) -> Iterator[None]:
        if is_unbounded(step):
            self.out.line(f"poll_interrupt(team, {self.loops[-1]}, {INTERRUPTED});")
        yield

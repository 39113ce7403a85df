"""A routine's steps in C. A dialect says how kernels are called and how workers wait and stop."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spritz.codegen.scalar import c_type, literal
from spritz.codegen.writer import Writer
from spritz.schedule.binding import Binding, Weights
from spritz.schedule.plan import Barrier, Branch, Buffer, Guard, Invoke, Plan, Repeat, Routine, Step, Task


class RoutineRenderer(ABC):
    """Each buffer is a pointer variable, which `declare_buffers` points at its memory."""

    def __init__(self, out: Writer, plan: Plan, binding: Binding, routine: Routine) -> None:
        self.out, self.plan, self.binding, self.routine = out, plan, binding, routine
        self.names = {buffer: f"b{number}" for number, buffer in enumerate(routine.buffers())}
        self.loops: list[str] = []  # The counters of the open loops.

    @abstractmethod
    def scratch(self, buffer: Buffer) -> str:
        """The address of a shared or private buffer."""

    @abstractmethod
    def constant(self, weights: Weights) -> str: ...

    @abstractmethod
    def task(self, task: Task, args: list[str]) -> None: ...

    @abstractmethod
    def invoke(self, step: Invoke, args: list[str]) -> None: ...

    @abstractmethod
    def barrier(self, awaited: Sequence[Buffer] = ()) -> None: ...

    @abstractmethod
    def stop(self, fault: int) -> None: ...

    @abstractmethod
    def counting(self, step: Repeat, counter: str, trips: str) -> str:
        """The inside of a loop's ``for (...)``."""

    @contextmanager
    def trip(self, step: Repeat) -> Iterator[None]:
        """Wraps the body of a loop."""
        yield

    def set_index(self, index: Buffer, counter: str) -> None:
        self.out.line(f"*{self.names[index]} = {counter};")

    def swap(self, loop: Repeat, pairs: Sequence[tuple[Buffer, Buffer]]) -> None:
        for one, other in pairs:
            held = self.out.define(f"{c_type(one.type.dtype)}*", self.names[one])
            self.out.line(f"{self.names[one]} = {self.names[other]}, {self.names[other]} = {held};")

    def declare_buffers(self) -> None:
        for buffer, name in self.names.items():
            if buffer.is_scratch:
                pointer = f"{c_type(buffer.type.dtype)}*"
                self.out.line(f"{pointer} {name} = ({pointer})({self.scratch(buffer)});")

    def pointer(self, argument: Buffer | Weights) -> str:
        if isinstance(argument, Buffer):
            argument = self.binding.argument(argument)
        if isinstance(argument, Weights):
            return f"({c_type(argument.type.dtype)}*){self.constant(argument)}"
        return self.names[argument]

    def scalar(self, buffer: Buffer) -> str:
        return f"*{self.names[buffer]}" if buffer.data is None else literal(buffer.data.item(), buffer.type.dtype)

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Task():
                    self.task(step, [self.pointer(arg) for arg in self.binding.launches[step].args])
                case Barrier():
                    self.barrier(step.awaited)
                case Branch():
                    with self.out.block(f"if ({self.scalar(step.condition)})"):
                        self.steps(step.then)
                    if step.otherwise:
                        with self.out.block("else"):
                            self.steps(step.otherwise)
                case Repeat():
                    self.repeat(step)
                case Invoke():
                    self.invoke(step, [self.pointer(buffer) for buffer in (*step.args, *step.results)])
                case Guard():
                    with self.out.block(f"if (!{self.scalar(step.condition)})"):
                        self.stop(step.fault)

    def repeat(self, step: Repeat) -> None:
        counter = f"trip{len(self.loops)}"
        trips = self.out.define("int64_t", f"{self.scalar(step.first)} ? {self.scalar(step.trips)} : 0")
        self.loops.append(counter)
        with self.out.block(f"for ({self.counting(step, counter, trips)})"), self.trip(step):
            self.set_index(step.index, counter)
            self.steps(step.body)
            again = self.out.define("uint8_t", self.scalar(step.again))
            self.swap(step, step.swaps)
            self.out.line(f"if (!{again}) break;")
        self.loops.pop()

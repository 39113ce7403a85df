"""The host level, which is the paper's Base: Python runs the control flow and launches kernels one by one."""

from __future__ import annotations

import ctypes
import struct
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from spritz.errors import FAULTS
from spritz.hardware import Cpu
from spritz.ir import Graph
from spritz.ir.interpreter import MAX_CALL_DEPTH, RECURSION_MESSAGE
from spritz.runtime import team
from spritz.runtime.executable import Executable, alarms_of
from spritz.runtime.memory import allocate, place_weights
from spritz.runtime.toolchain import load_library
from spritz.schedule.binding import Binding, Weights
from spritz.schedule.plan import Branch, Buffer, Guard, Invoke, Plan, Repeat, Routine, Step, Task
from spritz.schedule.report import explain

Addresses = dict[Buffer | Weights, int]
_Calls = Iterator[tuple[Routine, list[int]]]


class HostDriven(Executable):
    """Runs a plan for one worker. A subclass says how to launch, and how to reach the device's memory."""

    def __init__(self, graph: Graph, plan: Plan, binding: Binding, weights: Sequence[int]) -> None:
        super().__init__(graph)
        self.plan, self.binding = plan, binding
        self._weights: Addresses = dict(zip(binding.weights, weights, strict=True))
        for step in plan.steps():
            for buffer in step.args if isinstance(step, Invoke) else ():
                if isinstance(constant := binding.argument(buffer), Weights):
                    self._weights[buffer] = self._weights[constant]
        self._scratch = {routine: [b for b in routine.buffers() if b.is_scratch] for routine in plan.routines}
        self._idle: dict[Routine, list[tuple[object, Addresses]]] = {routine: [] for routine in plan.routines}

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[object, int]:
        """What keeps the memory alive, and its address."""

    @abstractmethod
    def run_task(self, task: Task, addresses: list[int]) -> None: ...

    @abstractmethod
    def read(self, address: int, nbytes: int) -> int: ...

    @abstractmethod
    def write_index(self, address: int, index: int) -> None: ...

    def launch(self, *addresses: int) -> None:
        calls = [self._call(self.plan.main, addresses)]
        while calls:
            if (callee := next(calls[-1], None)) is None:
                calls.pop()
            elif len(calls) > MAX_CALL_DEPTH:
                raise RecursionError(RECURSION_MESSAGE)
            else:
                calls.append(self._call(*callee))

    def _call(self, routine: Routine, args: Sequence[int]) -> _Calls:
        try:
            memory, at = self._idle[routine].pop()
        except IndexError:
            memory, start = self.allocate(routine.frame["private"])
            at = self._weights | {buffer: start + buffer.offset for buffer in self._scratch[routine]}
        at.update(zip((*routine.inputs, *routine.outputs), args, strict=True))
        yield from self._steps(routine.steps, at)
        self._idle[routine].append((memory, at))

    def _steps(self, steps: Sequence[Step], at: Addresses) -> _Calls:
        def scalar(buffer: Buffer) -> int:
            return self.read(at[buffer], buffer.nbytes) if buffer.data is None else int(buffer.data)

        for step in steps:
            match step:
                case Task():
                    self.run_task(step, [at[arg] for arg in self.binding.launches[step].args])
                case Branch():
                    yield from self._steps(step.then if scalar(step.condition) else step.otherwise, at)
                case Repeat():
                    for index in range(scalar(step.trips) if scalar(step.first) else 0):
                        self.write_index(at[step.index], index)
                        yield from self._steps(step.body, at)
                        again = scalar(step.again)
                        for one, other in step.swaps:
                            at[one], at[other] = at[other], at[one]
                        if not again:
                            break
                case Invoke():
                    yield step.routine, [at[buffer] for buffer in (*step.args, *step.results)]
                case Guard() if not scalar(step.condition):
                    name, message = self.plan.faults[step.fault]
                    raise FAULTS[name](message)

    def explain(self) -> str:
        return explain(self.plan, self.binding, "host")


class CpuHostDriven(HostDriven):
    def __init__(self, graph: Graph, plan: Plan, binding: Binding, source: str, cpu: Cpu, workers: int) -> None:
        self.source = source
        self._library = load_library(source, cpu.flags, cpu.identity)
        self.alarms = alarms_of(self._library, graph)
        self._arrays = place_weights(binding.weights)
        self._launch = team.launcher()
        self._entries = {}
        for kernel, number in binding.kernels.items():
            entry = ctypes.cast(self._library[f"launch{number}"], ctypes.c_void_p)
            job = team.Job(run=entry, workers=workers if kernel.is_parallel else 1)
            self._entries[kernel] = ctypes.byref(job), struct.Struct(f"{len(kernel.params)}P").pack
        super().__init__(graph, plan, binding, [array.ctypes.data for array in self._arrays])

    def allocate(self, nbytes: int) -> tuple[object, int]:
        block = allocate(nbytes)
        return block, block.ctypes.data

    def run_task(self, task: Task, addresses: list[int]) -> None:
        job, pack = self._entries[self.binding.launches[task].kernel]
        if status := self._launch(job, pack(*addresses)):
            raise team.error_for(status, [])

    def read(self, address: int, nbytes: int) -> int:
        return (ctypes.c_int64 if nbytes == 8 else ctypes.c_uint8).from_address(address).value

    def write_index(self, address: int, index: int) -> None:
        ctypes.c_int64.from_address(address).value = index

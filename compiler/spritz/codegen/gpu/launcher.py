"""Control flow as native host code, which launches one kernel for each task and never returns to Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spritz.codegen.routine import RoutineRenderer
from spritz.codegen.scalar import c_type
from spritz.codegen.status import FIRST_FAULT, INTERRUPTED, TOO_DEEP
from spritz.codegen.writer import Writer, header
from spritz.hardware import Gpu
from spritz.kernels.gpu.lower import GpuKernel
from spritz.schedule.binding import Binding, Weights
from spritz.schedule.grid import Frames, kernel_of, weight_offsets
from spritz.schedule.plan import Buffer, Invoke, Plan, Repeat, Routine, Task, walk_steps

_MAX_BLOCKS = 1 << 20  # Of one launch. Further uTasks are taken in turns.
_MAX_DEPTH = 2000  # The calls are the host's, on whatever stack the calling thread has.


def blocks_for(kernel: GpuKernel) -> int:
    return min(kernel.tasks, _MAX_BLOCKS)


def launcher_depth(plan: Plan) -> int:
    return min(Frames.of(plan, 1).depth, _MAX_DEPTH)


class _LauncherRoutine(RoutineRenderer):
    """The plan is for one worker. Its pointers are device addresses, which only the driver follows."""

    def __init__(self, out: Writer, plan: Plan, binding: Binding, routine: Routine) -> None:
        super().__init__(out, plan, binding, routine)
        self.offsets, _ = weight_offsets(binding)

    def head(self) -> str:
        pointers = [f"{c_type(b.type.dtype)}* {self.names[b]}" for b in (*self.routine.inputs, *self.routine.outputs)]
        params = ", ".join(["Host* host", "char* own", "int depth", *pointers])
        return f"static void routine{self.plan.routines.index(self.routine)}({params})"

    def scratch(self, buffer: Buffer) -> str:
        return f"own + {buffer.offset}"

    def constant(self, weights: Weights) -> str:
        return f"(host->calls.weights + {self.offsets[weights]})"

    def scalar(self, buffer: Buffer) -> str:
        return f"fetch(host, {self.names[buffer]}, {buffer.nbytes})" if buffer.data is None else super().scalar(buffer)

    def set_index(self, index: Buffer, counter: str) -> None:
        steps = list(walk_steps(self.routine.steps))
        if any(index in step.reads() for step in steps):
            self.out.line(f"put(host, {self.names[index]}, {counter});")

    def task(self, task: Task, args: list[str]) -> None:
        kernel = kernel_of(self.binding, task)
        shape = f"{self.binding.kernels[kernel]}, {blocks_for(kernel)}, {kernel.shared_bytes}"
        with self.out.block():
            self.out.line(f"launch(host, {shape}, (void*[]){{{', '.join(args or ['0'])}}});")

    def invoke(self, step: Invoke, args: list[str]) -> None:
        self.out.line(f"if (depth == {launcher_depth(self.plan)}) stop(host, {TOO_DEEP});")
        leading = ["host", f"own + {self.routine.frame['private']}", "depth + 1"]
        self.out.line(f"routine{self.plan.routines.index(step.routine)}({', '.join([*leading, *args])});")

    def barrier(self, awaited: Sequence[Buffer] = ()) -> None:
        """The stream keeps kernels in order."""

    def stop(self, fault: int) -> None:
        self.out.line(f"stop(host, {FIRST_FAULT + fault});")

    def counting(self, step: Repeat, counter: str, trips: str) -> str:
        return f"int64_t {counter} = 0; {counter} < {trips}; {counter}++"

    @contextmanager
    def trip(self, step: Repeat) -> Iterator[None]:
        self.out.line(f"if (*host->calls.interrupt) stop(host, {INTERRUPTED});")
        yield


def render_launcher(plan: Plan, binding: Binding, gpu: Gpu) -> str:
    """C that defines ``int program(const Launcher*, void* const* tensors)``."""
    out = Writer()
    out.line(f"#define THREADS {gpu.threads}")
    out.line(header("launcher.h"))
    renderers = [_LauncherRoutine(out, plan, binding, routine) for routine in plan.routines]
    for renderer in renderers:
        out.line(f"{renderer.head()};")
    for renderer in renderers:
        with out.block(renderer.head()):
            renderer.declare_buffers()
            renderer.steps(renderer.routine.steps)
    tensors = (f"tensors[{place}]" for place in range(len(plan.main.inputs) + len(plan.main.outputs)))
    with out.block("int program(const Launcher* calls, void* const* tensors)"):
        out.line("Host host = {*calls};")
        out.line(f"if (!_setjmp(host.exit)) routine0({', '.join(['&host', 'calls->scratch', '0', *tensors])});")
        out.line("return *(volatile int*)&host.status;")
    return str(out)

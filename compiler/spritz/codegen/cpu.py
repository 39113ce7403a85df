"""The CPU dialect: C with vector extensions, run by the thread team."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from spritz.codegen.kernel import KernelRenderer
from spritz.codegen.routine import RoutineRenderer
from spritz.codegen.scalar import Scalars, c_type
from spritz.codegen.vector import VECTOR_TYPES, Vectors, is_vectorisable, transposed_sum
from spritz.codegen.writer import Writer, header
from spritz.hardware import Cpu
from spritz.ir.algebra import TRUE, all_of, apply, conjuncts
from spritz.ir.cost import cycles, points
from spritz.ir.expr import Expr
from spritz.ir.index import stays_false
from spritz.kernels.access import Slot
from spritz.kernels.lower import Kernel, LibraryKernel
from spritz.kernels.statements import Prefetch, Range, Tasks, When, Writes, walk_body
from spritz.schedule.binding import Binding, Weights
from spritz.schedule.memory import is_overhung
from spritz.schedule.plan import Buffer, Invoke, Plan, Repeat, Step, Task, walk_steps

_STACK_BYTES = 16  # A private buffer this small is a C variable, which may end up in a register.

_AWAITED_BYTES = 4096  # A larger tensor is left to the kernel that reads it.

_ALONE = "const int alone = w->job->workers == 1;"
_PRELUDE = """\
#include <math.h>
#define INLINE static inline __attribute__((always_inline))
#define LANES {lanes}
#define WORKERS {workers}
"""


class _TileScalars(Scalars):
    def __init__(self, tiles: set[Slot], out: Writer, names: dict[Expr, str] | None = None) -> None:
        super().__init__(out, names)
        self.tiles = tiles

    def element(self, slot: Slot, offset: str) -> str:
        return (
            f"(({c_type(slot.dtype)}*){slot.name})[{offset}]" if slot in self.tiles else super().element(slot, offset)
        )


def _ending(loop: Range) -> Expr:
    """The part of the guard on all of a loop's work that fails for good once it does: a run-time size."""
    match [statement for statement in loop.body if not isinstance(statement, Prefetch)]:
        case [When(condition)] | [Writes(guard=condition)]:
            return all_of(part for part in conjuncts(condition) if stays_false(part, loop.var))
    return TRUE


def _share(count: str, worker: str) -> tuple[str, str]:
    """Where a worker's part starts and ends. The first may have been left `alone` with all of it."""
    return f"{count} * {worker} / WORKERS", f"(alone ? {count} : {count} * ({worker} + 1) / WORKERS)"


class CpuKernel(KernelRenderer):
    def __init__(self, out: Writer, lanes: int) -> None:
        super().__init__(out)
        self.lanes = lanes
        self.alternates = False
        self.tiles: set[Slot] = set()  # Declared as vectors, so that the C compiler keeps them in registers.

    def function(self, name: str, kernel: Kernel) -> None:
        has_loops = any(isinstance(statement, Range | Tasks) for statement, _ in walk_body(kernel.body))
        self.alternates, leading = kernel.alternates, ["int worker", "int alone", "int backwards"]
        qualifiers = "static __attribute__((noinline, noclone))" if has_loops else "INLINE"
        with self.out.block(f"{qualifiers} void {name}({', '.join([*leading, *self.parameters(kernel)])})"):
            self.body(kernel.body)

    def library_call(self, name: str, kernel: LibraryKernel) -> None:
        with self.out.block(f"static void {name}({', '.join(['Worker* w', 'int unused', *self.parameters(kernel)])})"):
            operands = ", ".join(f"{slot.name} + {self.scalars()(offset)}" for slot, offset in kernel.operands)
            self.out.line(f"const void* operands[] = {{{operands}}}; /* {kernel.note} */")
            self.out.line("(*(void (**)(Worker*, const void**))operands[0])(w, operands);")

    def scalars(self, names: dict[Expr, str] | None = None) -> Scalars:
        return _TileScalars(self.tiles, self.out, names)

    def declare(self, slot: Slot) -> None:
        if slot.dtype in VECTOR_TYPES and slot.type.size % self.lanes == 0:
            self.tiles.add(slot)
            vectors = f"{slot.name}[{slot.type.size // self.lanes}]"
            self.out.line(f"{VECTOR_TYPES[slot.dtype]} {vectors} __attribute__((aligned({4 * self.lanes})));")
        else:
            super().declare(slot)

    def tasks(self, tasks: Tasks) -> None:
        leading = (
            f"{tasks.vars[0].extent}ll" if tasks.leading is None else self.scalars()(apply("max", tasks.leading, 0))
        )
        share = _share(f"({leading} * {points(tasks.vars[1:])}ll)", "worker")
        with self.out.block(f"for (int64_t first = {share[0]}, end = {share[1]}, task = first; task < end; task++)"):
            self.unflatten("(backwards ? first + end - 1 - task : task)" if self.alternates else "task", tasks.vars)
            self.body(tasks.body)

    def prefetch(self, prefetch: Prefetch) -> None:
        address = f"{prefetch.slot.name} + {self.scalars()(prefetch.offset)}"
        self.out.line(f"__builtin_prefetch({address}, {int(prefetch.writes)});")

    def range(self, loop: Range) -> None:
        if loop.kind == "unrolled":
            self.out.line(f"#pragma GCC unroll {loop.var.extent}")
            super().range(loop)
        elif transposed := transposed_sum(loop, self.tiles, self.lanes):
            lane, assign, first = transposed
            Vectors(self.out, lane, self.lanes, self.scalars, self.tiles).combine_each(assign, first)
        elif loop.kind == "vector" and all(isinstance(w, Writes) and is_vectorisable(w) for w in loop.body):
            for writes in loop.body:
                assert isinstance(writes, Writes)
                Vectors(self.out, loop.var, self.lanes, self.scalars, self.tiles).writes(writes)
        elif (ending := _ending(loop)) is not TRUE:
            with self.counting(loop.var):
                self.out.line(f"if (!{self.scalars()(ending)}) break;")
                self.body(loop.body)
        else:
            super().range(loop)


def _worker(kernel: Kernel) -> str:
    return "w" if isinstance(kernel, LibraryKernel) else "w->id, alone"


class CpuRoutine(RoutineRenderer):
    def head(self) -> str:
        buffers = (*self.routine.inputs, *self.routine.outputs)
        pointers = [f"{c_type(buffer.type.dtype)}* {self.names[buffer]}" for buffer in buffers]
        params = ", ".join(["Worker* w", "char* shared", "char* own", "int64_t depth", *pointers])
        return f"static void routine{self.plan.routines.index(self.routine)}({params})"

    def function(self) -> None:
        with self.out.block(self.head()):
            self.out.line("void* const* constants = w->job->constants;")
            self.out.line(_ALONE)
            if self.routine is not self.plan.main:
                overflows = "depth > w->job->max_depth || (char*)__builtin_frame_address(0) < w->stack_limit"
                self.out.line(f"if ({overflows}) w->stop(w, TOO_DEEP);")
            if self.plan.may_run_long:
                self.spend(self.routine.steps)
            self.declare_buffers()
            self.steps(self.routine.steps)

    def scratch(self, buffer: Buffer) -> str:
        if buffer.space == "private" and buffer.nbytes <= _STACK_BYTES and not is_overhung(buffer):
            self.out.line(f"{c_type(buffer.type.dtype)} {self.names[buffer]}_here[{max(buffer.type.size, 1)}];")
            return f"{self.names[buffer]}_here"
        return f"{'shared' if buffer.space == 'shared' else 'own'} + {buffer.offset}"

    def constant(self, weights: Weights) -> str:
        return f"constants[{self.binding.weights[weights]}]"

    def task(self, task: Task, args: list[str]) -> None:
        kernel = self.binding.launches[task].kernel
        backwards = f"{self.loops[-1]} & 1" if self.loops else "0"
        first_only = task.placement != "replicated" and not kernel.is_parallel
        call = f"kernel{self.binding.kernels[kernel]}({', '.join([_worker(kernel), backwards, *args])});"
        self.out.line(f"if (w->id == 0) {call}" if first_only else call)

    def invoke(self, step: Invoke, args: list[str]) -> None:
        frames = [f"shared + {self.routine.frame['shared']}", f"own + {self.routine.frame['private']}"]
        self.out.line(
            f"routine{self.plan.routines.index(step.routine)}({', '.join(['w', *frames, 'depth + 1', *args])});"
        )

    def barrier(self, awaited: Sequence[Buffer] = ()) -> None:
        small = [buffer for buffer in awaited if buffer.nbytes <= _AWAITED_BYTES]
        spans = "".join(f"{{{self.names[buffer]}, {buffer.nbytes}}}, " for buffer in small)
        self.out.line(f"if (!alone) barrier(w, WORKERS, (const Span[]){{{spans}{{0}}}});")

    def stop(self, fault: int) -> None:
        self.out.line(f"w->stop(w, FIRST_FAULT + {fault});")

    def counting(self, step: Repeat, counter: str, trips: str) -> str:
        first, end = _share(trips, "w->id") if step.parallel else (0, trips)
        return f"int64_t {counter} = {first}; {counter} < {end}; {counter}++"

    @contextmanager
    def trip(self, step: Repeat) -> Iterator[None]:
        if self.plan.may_run_long:
            self.spend(step.body)
        yield

    def spend(self, steps: Sequence[Step]) -> None:
        work = sum(1 + cycles(step.op) for step in walk_steps(steps) if isinstance(step, Task))
        self.out.line(f"spend(w, {1 + int(work)});")


def _kernels(binding: Binding, cpu: Cpu, workers: int) -> Writer:
    out = Writer()
    out.line(_PRELUDE.format(lanes=cpu.lanes, workers=workers))
    out.lines += map(header, ("team.h", "scalar.h", "vector.h", "vector_maths.h"))
    for kernel, number in binding.kernels.items():
        if isinstance(kernel, LibraryKernel):
            CpuKernel(out, cpu.lanes).library_call(f"kernel{number}", kernel)
        else:
            CpuKernel(out, cpu.lanes).function(f"kernel{number}", kernel)
    return out


def _entry(out: Writer, name: str, callee: str, leading: Sequence[str], count: int) -> None:
    with out.block(f"void {name}(Worker* w, void* const* args)"):
        out.line(_ALONE)
        out.line(f"{callee}({', '.join([*leading, *(f'args[{place}]' for place in range(count))])});")


def render_program(plan: Plan, binding: Binding, cpu: Cpu) -> str:
    """The whole plan, entered through ``program``."""
    out = _kernels(binding, cpu, plan.workers)
    renderers = list(map(partial(CpuRoutine, out, plan, binding), plan.routines))
    for renderer in renderers[1:]:
        out.line(f"{renderer.head()};")
    for renderer in renderers:
        renderer.function()
    count = len(plan.main.inputs) + len(plan.main.outputs)
    _entry(out, "program", "routine0", ["w", "w->job->shared", "w->own", "0"], count)
    return str(out)


def render_kernels(binding: Binding, cpu: Cpu, workers: int) -> str:
    """Only the kernels, each entered through ``launch0``, ``launch1``, ..."""
    out = _kernels(binding, cpu, workers)
    for kernel, number in binding.kernels.items():
        _entry(out, f"launch{number}", f"kernel{number}", [_worker(kernel), "0"], len(kernel.params))
    return str(out)

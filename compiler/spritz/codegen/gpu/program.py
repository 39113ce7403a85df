"""Whole CUDA or HIP sources: one kernel for all of a plan, or one for each of its tasks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from spritz.codegen.gpu.kernel import GpuKernelRenderer, by_value
from spritz.codegen.gpu.routine import GpuRoutine, worker_number
from spritz.codegen.gpu.stack import render_with_stack
from spritz.codegen.scalar import c_type
from spritz.codegen.writer import Writer, header
from spritz.hardware import Gpu
from spritz.kernels.access import Slot
from spritz.kernels.gpu.lower import GpuKernel
from spritz.kernels.gpu.resident import shares, task_vars, with_resident
from spritz.schedule.binding import Binding
from spritz.schedule.grid import Grid, kernel_of
from spritz.schedule.plan import Plan, Task

PROGRAM = "program"
TEAM_ADDRESSES = 5
"""What `PROGRAM` takes before the tensors: weights, arrivals, mailbox, shared scratch and private scratch."""

_DIALECTS = {"cuda": "cuda.h", "rocm": "hip.h"}
_PRELUDE = """\
#define THREADS {threads}
#define INLINE static __device__ __forceinline__
#define OUTLINE static __device__ __noinline__
"""


def launch_name(number: int) -> str:
    return f"launch{number}"


@contextmanager
def translation_unit(gpu: Gpu) -> Iterator[Writer]:
    """The headers, in a namespace that keeps their names apart from those that a compiler brings."""
    out = Writer()
    out.line(_PRELUDE.format(threads=gpu.threads))
    out.line("namespace spritz {")
    out.lines += map(header, (_DIALECTS[gpu.target], "gpu.h", "scalar.h"))
    yield out
    out.line("}")


def entry_head(name: str, addresses: int, blocks: str = "") -> str:
    return f'extern "C" __global__ void __launch_bounds__(THREADS{blocks}) {name}(Addresses<{max(addresses, 1)}> args)'


def private_bytes(plan: Plan, grid: Grid) -> int:
    """Of one block, in global memory."""
    return plan.main.frame["private"] + grid.frames.depth * (grid.frames.private + grid.frames.record)


def render_program(plan: Plan, binding: Binding, grid: Grid, gpu: Gpu) -> str:
    with translation_unit(gpu) as out:
        callees = _device_functions(out, plan, binding, grid, gpu)
        renderers = [GpuRoutine(out, plan, binding, routine, grid, callees) for routine in plan.routines]
        if grid.stack == "native" or len(renderers) == 1:
            for renderer in renderers[1:]:
                out.line(f"{renderer.head()};")
            for renderer in renderers:
                renderer.function()
        else:
            render_with_stack(out, plan, binding, grid, callees)

        tensors = (*plan.main.inputs, *plan.main.outputs)
        with out.block(entry_head(PROGRAM, TEAM_ADDRESSES + len(tensors), ", 1")):
            is_native = grid.stack == "native" and len(renderers) > 1
            out.line("volatile char first = 0;" if is_native else "")
            start = "(char*)&first" if is_native else "0"
            out.line(f"Team team = {{args.at[0], (unsigned*)args.at[1], (Mailbox*)args.at[2], {start}}};")
            _keep_weights(out, renderers[0], gpu)
            own = f"args.at[4] + blockIdx.x * {private_bytes(plan, grid)}ll"
            pointers = [f"({c_type(b.type.dtype)}*)args.at[{place}]" for place, b in enumerate(tensors, TEAM_ADDRESSES)]
            out.line(f"routine0({', '.join(['team', 'args.at[3]', own, '0', *pointers])});")
    return str(out)


def _device_functions(out: Writer, plan: Plan, binding: Binding, grid: Grid, gpu: Gpu) -> dict[Task, str]:
    """One for each kernel and choice of resident weights. Returns the name of each task's."""
    variants = {task: (kernel_of(binding, task), frozenset(grid.resident.get(task, ()))) for task in plan.tasks()}
    names: dict[tuple[GpuKernel, frozenset[Slot]], str] = {}
    seen: Counter[GpuKernel] = Counter()
    for kernel, resident in dict.fromkeys(variants.values()):
        names[kernel, resident] = name = f"kernel{binding.kernels[kernel]}" + f"_{seen[kernel]}" * bool(seen[kernel])
        seen[kernel] += 1
        GpuKernelRenderer(out, with_resident(kernel, resident), gpu).function(name, resident)
    return {task: names[variant] for task, variant in variants.items()}


def _keep_weights(out: Writer, main: GpuRoutine, gpu: Gpu) -> None:
    grid = main.grid
    for task, slots in grid.kept.items():
        kernel, places = kernel_of(main.binding, task), grid.resident[task]
        args = dict(zip(kernel.params, main.binding.launches[task].args, strict=True))
        renderer, worker = GpuKernelRenderer(out, kernel, gpu), f"({worker_number(grid, task)})"
        with out.block(f"if ({worker} < {kernel.tasks})"):
            renderer.unflatten(worker, task_vars(kernel))
            for slot, share in shares(kernel).items():
                if slot in slots:
                    source = f"{main.pointer(args[slot])} + {renderer.scalars()(share.start)}"
                    whole, rest = divmod(share.size * slot.dtype.itemsize, 16)
                    piece, count = (c_type(slot.dtype), share.size) if rest else ("Vector<int32_t, 4>", whole)
                    out.line(f"keep_weights<{piece}>({places[slot]}, {source}, {count});")
    if grid.kept:
        main.sync()


def render_kernels(binding: Binding, gpu: Gpu) -> str:
    """Only the kernels, each entered through its `launch_name` with a block for each uTask."""
    with translation_unit(gpu) as out:
        for kernel, number in binding.kernels.items():
            assert isinstance(kernel, GpuKernel)
            GpuKernelRenderer(out, kernel, gpu).function(f"kernel{number}")
            args = [
                f"{'*' * by_value(kernel, slot)}({c_type(slot.dtype)}*)args.at[{place}]"
                for place, slot in enumerate(kernel.params)
            ]
            with out.block(entry_head(launch_name(number), len(args), ", 1")):
                out.line(
                    f"{'if (threadIdx.x == 0) ' * kernel.is_scalar}kernel{number}({', '.join(['blockIdx.x', *args])});"
                )
    return str(out)

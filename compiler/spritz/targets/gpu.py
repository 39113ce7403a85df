"""The CUDA and ROCm targets: their passes, and the way from there to device code."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from spritz.codegen.gpu.launcher import blocks_for, render_launcher
from spritz.codegen.gpu.program import TEAM_ADDRESSES, render_kernels, render_program
from spritz.errors import ToolchainError, UnsupportedError
from spritz.hardware import GPUS, Gpu
from spritz.ir.cost import cycles
from spritz.ir.graph import Graph
from spritz.kernels.gpu.schedule import gpu_kernel
from spritz.kernels.lower import Kernel
from spritz.kernels.workload import Workload
from spritz.passes.distribute import distribute_loops
from spritz.passes.fuse import fuse
from spritz.passes.hoist import hoist_invariants
from spritz.passes.pipeline import Pass
from spritz.passes.products import split_concatenations, split_long_reductions, tabulate_products
from spritz.passes.recursion import batch_recursion
from spritz.passes.simplify import simplify
from spritz.passes.speculate import speculate
from spritz.passes.team import Team
from spritz.passes.wavefront import skew_recurrences
from spritz.passes.workers import slice_for_workers
from spritz.runtime.executable import Executable
from spritz.runtime.gpu.drivers import open_device
from spritz.runtime.gpu.loaded import NativeHost, OneKernel, PythonHost
from spritz.runtime.gpu.program import GpuProgram, Summary
from spritz.schedule.barriers import count_barriers, insert_barriers
from spritz.schedule.binding import Binding
from spritz.schedule.grid import expected_runs, kernel_of, plan_grid, share_team
from spritz.schedule.plan import Buffer, Plan, Task
from spritz.schedule.report import explain
from spritz.schedule.scheduler import schedule
from spritz.targets.settings import Settings

# `cost.cycles` is for a CPU core, which a multiprocessor about equals on work as small as these bounds.
_BARRIER_CYCLES = 2000
_LARGE_CYCLES = 200_000  # A block's part of a task, beside which a launch costs little.
_PRIVATE_BYTES = 16 << 10
_RESTING_STEPS = 4
_MAX_TENSORS = 4096 // 8 - TEAM_ADDRESSES  # A kernel's parameters take at most 4 KiB.


@dataclass(frozen=True)
class _Machine:
    gpu: Gpu
    workers: int
    is_cooperative: bool = True

    @property
    def team(self) -> Team:
        return Team(self.workers, self.gpu.shared_bytes, _BARRIER_CYCLES)

    def plan(self, graph: Graph) -> Plan:
        plan = schedule(graph, self.workers, self.team.pays_to_split, _PRIVATE_BYTES, _RESTING_STEPS)
        insert_barriers(plan)
        return plan

    def bind(self, plan: Plan) -> Binding:
        share_team(plan)
        return _GpuBinding(plan, self)


class _GpuBinding(Binding):
    def room(self, buffer: Buffer) -> int:
        return 0

    def __init__(self, plan: Plan, machine: _Machine) -> None:
        self.gpu = machine.gpu
        super().__init__(plan, lambda workload, split: gpu_kernel(workload, self.gpu, machine.workers if split else 1))

    def kernel(self, task: Task, workload: Workload) -> Kernel:
        return gpu_kernel(workload, self.gpu, task.team) if task.team else super().kernel(task, workload)


def _machine(settings: Settings) -> _Machine:
    """The device, if it is there and fits `arch`; else what the table says of that architecture."""
    known = {arch: gpu for arch, gpu in GPUS.items() if gpu.target == settings.target}
    device = None
    if not settings.emulate:
        with suppress(*[ToolchainError] * (settings.arch is not None)):
            device = open_device(settings.target, 0)
    if device is not None and settings.arch in (None, device.gpu.arch):
        gpu, is_cooperative = device.gpu, device.is_cooperative
    elif settings.arch is None or settings.arch in known:
        gpu, is_cooperative = known[settings.arch or next(iter(known))], True
    else:
        raise ValueError(f"arch for {settings.target} is one of {', '.join(sorted(known))}, not {settings.arch!r}")
    return _Machine(gpu, min(settings.options.blocks or gpu.multiprocessors, gpu.multiprocessors), is_cooperative)


def _barriers(plan: Plan) -> int:
    return sum(count_barriers(routine.steps) for routine in plan.routines)


def passes(settings: Settings) -> list[Pass]:
    options, machine = settings.options, _machine(settings)
    across_control = options.level != "host"
    in_one_kernel = options.level not in ("host", "kernels") and machine.is_cooperative
    listed: list[tuple[bool, str, Callable[[Graph], None]]] = [
        (True, "simplify", simplify),
        (True, "split_concatenations", split_concatenations),
        (options.tabulate and across_control, "tabulate", tabulate_products),
        (True, "split_long_reductions", split_long_reductions),
        (options.hoist, "hoist", hoist_invariants),
        (
            options.wavefront and in_one_kernel,
            "wavefront",
            partial(skew_recurrences, is_large=machine.team.pays_to_split),
        ),
        (options.distribute and across_control, "distribute", distribute_loops),
        (options.batch_calls and across_control, "batch_calls", batch_recursion),
        (options.fuse, "fuse", fuse),
        (
            options.level != "device" and in_one_kernel,
            "slice",
            partial(slice_for_workers, team=machine.team, always=options.level == "worker"),
        ),
        (options.fuse, "fuse_slices", fuse),
        (
            options.speculate and in_one_kernel,
            "speculate",
            partial(
                speculate,
                is_small=lambda op: cycles(op) / machine.workers < _BARRIER_CYCLES / 2,
                barriers=lambda graph: _barriers(machine.plan(graph)),
            ),
        ),
    ]
    return [(name, run) for enabled, name, run in listed if enabled]


def _has_large_tasks(plan: Plan) -> bool:
    """Such tasks do better as kernels of their own, of which a multiprocessor holds several blocks at once."""
    runs = {task: count for task, count in expected_runs(plan).items() if task.placement == "split"}
    work = sum(count * cycles(task.op) for task, count in runs.items())
    return work > _LARGE_CYCLES * plan.workers * sum(expected_runs(plan).values())


def generate(graph: Graph, settings: Settings) -> Executable:
    machine, level = _machine(settings), settings.options.level
    if level not in ("host", "kernels"):
        plan = machine.plan(graph)
        fits = len(graph.main.params) + len(graph.main.results) <= _MAX_TENSORS
        if level != "auto" and not fits:
            raise UnsupportedError(f'one kernel takes at most {_MAX_TENSORS} tensors; use level="kernels"')
        if level != "auto" or (fits and machine.is_cooperative and not _has_large_tasks(plan)):
            return _one_kernel(graph, plan, machine, settings)
    return _separate_kernels(graph, machine, settings)


def _one_kernel(graph: Graph, plan: Plan, machine: _Machine, settings: Settings) -> Executable:
    binding = machine.bind(plan)
    grid = plan_grid(plan, binding, machine.gpu, settings.options)
    return GpuProgram(
        graph,
        render_program(plan, binding, grid, machine.gpu),
        machine.gpu,
        settings.emulate,
        partial(OneKernel, plan=plan, binding=binding, grid=grid),
        Summary("device", len(binding.kernels), _barriers(plan), grid.blocks, grid.shared_bytes, grid.resident_bytes),
        explain(plan, binding, "device"),
    )


def _separate_kernels(graph: Graph, machine: _Machine, settings: Settings) -> Executable:
    plan = schedule(graph, 1, machine.team.pays_to_split, _PRIVATE_BYTES)
    for task in plan.tasks():
        task.placement = "split"
    binding = machine.bind(plan)
    kernels = [kernel_of(binding, task) for task in plan.tasks()]
    level = "host" if settings.options.level == "host" else "kernels"
    launcher = render_launcher(plan, binding, machine.gpu) if level == "kernels" else ""
    driver = partial(NativeHost, launcher=launcher) if launcher else partial(PythonHost, graph=graph)
    blocks = max(map(blocks_for, kernels), default=0)
    shared_bytes = max((kernel.shared_bytes for kernel in kernels), default=0)
    return GpuProgram(
        graph,
        render_kernels(binding, machine.gpu),
        machine.gpu,
        settings.emulate,
        partial(driver, plan=plan, binding=binding),
        Summary(level, len(binding.kernels), 0, blocks, shared_bytes, 0),
        explain(plan, binding, level),
    )

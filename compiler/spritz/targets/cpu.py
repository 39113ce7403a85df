"""The CPU target: its passes, and the way from there to native code."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from spritz.codegen.cpu import render_kernels, render_program
from spritz.errors import ScheduleError, ToolchainError
from spritz.hardware import available_cores, detect_cpu, runnable_cpus
from spritz.ir.graph import Graph
from spritz.kernels.cpu_schedule import cpu_kernel
from spritz.kernels.lower import Kernel, LibraryKernel
from spritz.kernels.workload import Workload
from spritz.onednn import library
from spritz.onednn.kernel import onednn_kernel
from spritz.onednn.offload import is_chosen, offload
from spritz.passes.demand import mark_needed
from spritz.passes.distribute import distribute_loops
from spritz.passes.fuse import fuse
from spritz.passes.hoist import hoist_invariants
from spritz.passes.panels import pack_operands
from spritz.passes.pipeline import Pass
from spritz.passes.products import split_concatenations, split_long_reductions, tabulate_products
from spritz.passes.recursion import batch_recursion
from spritz.passes.screening import screen_products
from spritz.passes.simplify import simplify
from spritz.passes.team import Team, best_team, resized
from spritz.passes.unroll import split_states, unroll_layers
from spritz.passes.winograd import use_winograd
from spritz.passes.workers import slice_for_workers
from spritz.runtime.cpu import CpuProgram
from spritz.runtime.executable import Executable
from spritz.runtime.host import CpuHostDriven
from spritz.runtime.team import MAX_WORKERS
from spritz.schedule.barriers import insert_barriers
from spritz.schedule.binding import Binding
from spritz.schedule.plan import Plan
from spritz.schedule.scheduler import schedule
from spritz.schedule.working_sets import measure_working_sets
from spritz.targets.settings import Settings

_BARRIER_CYCLES = 1000  # With the moving of fresh results between caches that follows it.
_PRIVATE_BYTES = 64 << 10


def workers_for(settings: Settings) -> int:
    if settings.threads is None:
        return min(available_cores(), MAX_WORKERS)
    if not isinstance(settings.threads, int) or not 1 <= settings.threads <= MAX_WORKERS:
        raise ValueError(f"threads is a whole number from 1 to {MAX_WORKERS}, not {settings.threads!r}")
    return settings.threads


def _pair(settings: Settings) -> Team:
    return Team(2, detect_cpu(settings.arch).private_cache, _BARRIER_CYCLES)


def team_for(graph: Graph, settings: Settings) -> Team:
    """The team that runs an optimised graph. Unless a level was chosen, it is no larger than pays."""
    if settings.options.level in ("device", "worker"):
        return resized(_pair(settings), workers_for(settings))
    return best_team(graph, _pair(settings), workers_for(settings))


def passes(settings: Settings) -> list[Pass]:
    options = settings.options
    across_control = options.level != "host"
    team = resized(_pair(settings), workers_for(settings))
    listed: list[tuple[bool, str, Callable[[Graph], None]]] = [
        (True, "simplify", simplify),
        (options.unroll and across_control, "unroll", unroll_layers),
        (options.unroll and across_control, "split_states", split_states),
        (True, "split_concatenations", split_concatenations),
        (options.tabulate and across_control, "tabulate", tabulate_products),
        (options.hoist, "hoist", hoist_invariants),
        (options.distribute and across_control, "distribute", distribute_loops),
        (options.batch_calls and across_control, "batch_calls", batch_recursion),
        (options.fuse, "fuse", fuse),
        (
            options.screen and across_control,
            "screen",
            partial(screen_products, byte_speed=detect_cpu(settings.arch).byte_speed),
        ),
        (True, "split_long_reductions", split_long_reductions),
        (options.winograd, "winograd", partial(use_winograd, spared=partial(is_chosen, settings.offloads))),
        (
            options.level in ("auto", "worker"),
            "slice",
            partial(slice_for_workers, team=team, always=options.level == "worker"),
        ),
        (options.fuse, "fuse_slices", fuse),
    ]
    return [(name, run) for enabled, name, run in listed if enabled]


def generate(graph: Graph, settings: Settings) -> Executable:
    cpu = detect_cpu(settings.arch)
    if settings.emulate:
        raise ValueError("emulate runs GPU source on the CPU, so it needs the target cuda or rocm")
    if settings.options.level == "kernels":
        raise ValueError('the level "kernels" is for the targets cuda and rocm')
    if cpu.name not in runnable_cpus():
        raise ToolchainError(f"this machine cannot run {cpu.name} code; it has {', '.join(runnable_cpus())}")
    plan, binding = bound_plan(graph, settings)
    if settings.options.level == "host":
        workers = team_for(graph, settings).workers
        return CpuHostDriven(graph, plan, binding, render_kernels(binding, cpu, workers), cpu, workers)
    insert_barriers(plan, binding)
    may_run_alone = settings.options.level == "auto" and not any(isinstance(k, LibraryKernel) for k in binding.kernels)
    return CpuProgram(graph, plan, binding, render_program(plan, binding, cpu), cpu, may_run_alone)


def bound_plan(graph: Graph, settings: Settings) -> tuple[Plan, Binding]:
    """The steps of an optimised graph, and their kernels."""
    cpu, team = detect_cpu(settings.arch), team_for(graph, settings)
    workers, pays_to_split = team.workers, team.pays_to_split
    if settings.options.onednn or settings.offloaded:
        library.load()
        offload(graph, settings.offloads)
    pack_operands(graph)
    mark_needed(graph)

    def kernel(workload: Workload, split: bool) -> Kernel:
        threads = workers if split else 1
        if settings.traces and (trace := settings.traces.get(workload.key(threads))):
            # Another version may have stored it, and named primitives or loops that are gone.
            with suppress(ScheduleError, LookupError, TypeError, ValueError):
                return cpu_kernel(workload, cpu, threads, trace)
        return cpu_kernel(workload, cpu, threads)

    if settings.options.level == "host":
        plan = schedule(graph, 1, pays_to_split, _PRIVATE_BYTES)
        for task in plan.tasks():
            task.placement = "split" if pays_to_split(task.op) else "solo"
    else:
        plan = schedule(graph, workers, pays_to_split, _PRIVATE_BYTES)
    measure_working_sets(plan)
    return plan, Binding(plan, kernel, lambda op, slots, split: onednn_kernel(op, slots, workers if split else 1))

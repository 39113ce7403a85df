"""What a plan still needs to become one GPU kernel: the size of its grid, and what each block keeps on the chip."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from spritz.hardware import Gpu
from spritz.ir.cost import cycles
from spritz.ir.index import ceil_div
from spritz.ir.interpreter import MAX_CALL_DEPTH
from spritz.kernels.access import Slot
from spritz.kernels.gpu.lower import GpuKernel, shared_size
from spritz.kernels.gpu.resident import shares
from spritz.options import Options, Stack
from spritz.schedule.binding import Binding, Weights
from spritz.schedule.memory import aligned
from spritz.schedule.plan import Barrier, Buffer, Invoke, Plan, Repeat, Routine, Step, Task, walk_steps

NATIVE_STACK_BYTES = 16 << 10
"""Of each thread, for recursion by native calls. The driver reserves it for every thread that the device can hold."""

_STACK_MEMORY = 512 << 20  # For all frames of a recursion, which lowers the depth if they are large.
_MIN_CALL_DEPTH = 64
_COMPILER_BYTES = 256  # Shared memory that a compiler may take for its own votes.
_GUESSED_TRIPS = 16


def kernel_of(binding: Binding, task: Task) -> GpuKernel:
    kernel = binding.launches[task].kernel
    assert isinstance(kernel, GpuKernel)
    return kernel


def weight_offsets(binding: Binding) -> tuple[dict[Weights, int], int]:
    """Where each constant lies in the one block of device memory that holds them all, and its size."""
    offsets, end = {}, 0
    for weights in binding.weights:
        offsets[weights] = end
        end += aligned(weights.type.nbytes)
    return offsets, end


@dataclass(frozen=True)
class Frames:
    """The scratch of a recursion. All functions take frames of one size."""

    shared: int
    private: int
    record: int
    """What follows each private frame on an explicit stack: where to return to, and the caller's variables."""
    depth: int

    @classmethod
    def of(cls, plan: Plan, blocks: int) -> Frames:
        functions = plan.routines[1:]
        shared = max((routine.frame["shared"] for routine in functions), default=0)
        private = max((routine.frame["private"] for routine in functions), default=0)
        words = [1 + len(routine.buffers()) + 2 * _nesting(routine.steps) for routine in functions]
        record = shared_size(8 * max(words, default=0))
        depth = max(_STACK_MEMORY // max(shared + blocks * (private + record), 1), _MIN_CALL_DEPTH)
        return cls(shared, private, record, min(depth, MAX_CALL_DEPTH))


def _nesting(steps: Sequence[Step]) -> int:
    return max((1 + _nesting(body) for step in steps for body in step.bodies), default=0)


@dataclass
class Grid:
    """Shared memory holds, in this order: the running kernel's tiles, the start of the main program's private
    frame, the first frames of the stack, and weights."""

    blocks: int
    frames: Frames
    stack: Stack
    per_thread: set[Buffer]
    """Scalars of which each thread keeps a copy, so that control flow needs no waiting even within a block."""
    shifts: dict[Task, int]
    """The block that takes a task's first uTask, so that small independent tasks run side by side."""
    tile_bytes: int
    private_bytes: int = 0
    near_frames: int = 0
    resident: dict[Task, dict[Slot, int]] = field(default_factory=dict)
    """Where in shared memory each block keeps its share of a task's weights."""
    kept: dict[Task, list[Slot]] = field(default_factory=dict)
    """`resident` without the tasks that use another's copy."""
    resident_bytes: int = 0
    shared_bytes: int = 0

    @property
    def stack_start(self) -> int:
        return self.tile_bytes + self.private_bytes


def share_team(plan: Plan) -> None:
    """In a loop, tasks with no barrier between them divide the blocks by their work.

    Each block then waits for one task's operands in a trip, and not for those of all in turn.
    """
    for loop in plan.steps():
        for is_plain, run in itertools.groupby(loop.body if isinstance(loop, Repeat) else [], _is_plain):
            starts: dict[Task, float] = {}
            total = _side_by_side(list(run), lambda task: cycles(task.op), starts)
            if is_plain and any(starts.values()):
                for task in starts:
                    task.team = max(int(plan.workers * cycles(task.op) / total + 1e-6), 1)


def _is_plain(step: Step) -> bool:
    return not any(isinstance(inner, Barrier | Repeat | Invoke) for inner in walk_steps([step]))


def plan_grid(plan: Plan, binding: Binding, gpu: Gpu, options: Options) -> Grid:
    starts: dict[Task, float] = {}
    for routine in plan.routines:
        _side_by_side(routine.steps, lambda task: kernel_of(binding, task).tasks, starts)
    widths = [int(start) + kernel_of(binding, task).tasks for task, start in starts.items()]
    for loop in (step for step in plan.steps() if isinstance(step, Repeat) and step.parallel):
        widths.append(plan.workers if loop.trips.data is None else int(loop.trips.data))
    blocks = min(plan.workers, max([1, *widths]))
    shifts = {task: int(start) % blocks for task, start in starts.items()}
    per_thread = _per_thread(plan, binding)
    tile_bytes = max((kernel_of(binding, task).shared_bytes for task in plan.tasks()), default=0)
    grid = Grid(blocks, Frames.of(plan, blocks), options.stack, per_thread, shifts, tile_bytes)

    limit = gpu.shared_bytes - _COMPILER_BYTES
    own = [buffer for buffer in plan.main.buffers() if buffer.space == "private" and buffer not in per_thread]
    ends = (buffer.offset + aligned(buffer.nbytes) for buffer in own)
    grid.private_bytes = max((end for end in ends if end <= (limit - tile_bytes) // 2), default=0)
    frame = grid.frames.private + grid.frames.record
    if frame and options.stack == "shared":
        grid.near_frames = min((limit - grid.stack_start) // 3 // frame, _MIN_CALL_DEPTH)
    grid.shared_bytes = grid.stack_start + grid.near_frames * frame
    if options.resident:
        _keep_weights(grid, plan, binding, limit)
    return grid


def _per_thread(plan: Plan, binding: Binding) -> set[Buffer]:
    buffers = (buffer for routine in plan.routines for buffer in routine.buffers())
    scalars = {b for b in buffers if b.space == "private" and b.type.size == 1 and len(b.ring) == 1}
    for step in plan.steps():
        if isinstance(step, Invoke):
            scalars.difference_update(step.args, step.results)
        elif isinstance(step, Task) and not kernel_of(binding, step).is_scalar:
            scalars.difference_update(step.writes())
    written = [set(task.writes()) for task in plan.tasks()]
    while mixed := [group for group in written if group & scalars and not group <= scalars]:
        scalars.difference_update(*mixed)
    return scalars


def _side_by_side(
    steps: Sequence[Step], size: Callable[[Task], float], starts: dict[Task, float], at: float = 0
) -> float:
    """Lay split tasks of these sizes next to each other from `at`, starting again after each barrier.

    Fills in `starts`, and returns where the last ends. The arms of a branch lie over each other.
    """
    for step in steps:
        if isinstance(step, Barrier):
            at = 0
        elif isinstance(step, Task) and step.placement == "split":
            starts[step] = at
            at += size(step)
        at = max((_side_by_side(body, size, starts, at) for body in step.bodies), default=at)
    return at


def expected_runs(plan: Plan) -> dict[Task, float]:
    """How often each task may run in a call, as a guess."""

    def visit(steps: Sequence[Step], runs: float) -> Iterator[tuple[Task, float]]:
        for step in steps:
            if isinstance(step, Task):
                yield step, runs
            trips = 1.0
            if isinstance(step, Repeat):
                is_known = step.trips.data is not None and step.again.data is not None
                trips = int(step.trips.data) if is_known and step.trips.data is not None else _GUESSED_TRIPS
                trips = ceil_div(trips, plan.workers) if step.parallel else trips
            for body in step.bodies:
                yield from visit(body, runs * trips)

    def calls(routine: Routine) -> float:
        return 1 if routine is plan.main else _GUESSED_TRIPS

    return {task: runs for routine in plan.routines for task, runs in visit(routine.steps, calls(routine))}


def _keep_weights(grid: Grid, plan: Plan, binding: Binding, limit: int) -> None:
    """Those that are read most often go first. Tasks with the same share of the same weights keep one copy."""
    users: dict[Hashable, list[tuple[Task, Slot]]] = defaultdict(list)
    sizes: dict[Hashable, int] = {}
    runs = expected_runs(plan)
    for task in plan.tasks():
        kernel = kernel_of(binding, task)
        if kernel.tasks <= grid.blocks:
            args = dict(zip(kernel.params, binding.launches[task].args, strict=True))
            for slot, share in shares(kernel).items():
                key: Hashable = (args[slot], kernel, slot, task.placement, grid.shifts.get(task))
                users[key].append((task, slot))
                sizes[key] = shared_size(share.size * slot.dtype.itemsize)
    reads = {key: sum(runs[task] for task, _ in found) for key, found in users.items()}
    tops = [0] * grid.blocks
    for key in sorted(users, key=reads.__getitem__, reverse=True):
        first, slot = users[key][0]
        shift = grid.shifts.get(first, 0)
        keepers = [(shift + task) % grid.blocks for task in range(kernel_of(binding, first).tasks)]
        keepers = list(range(grid.blocks)) if first.placement == "replicated" else keepers
        start = max(tops[block] for block in keepers)
        if reads[key] > 2 and grid.shared_bytes + start + sizes[key] <= limit:
            grid.kept.setdefault(first, []).append(slot)
            for task, _ in users[key]:
                grid.resident.setdefault(task, {})[slot] = grid.shared_bytes + start
            for block in keepers:
                tops[block] = start + sizes[key]
    grid.resident_bytes = max(tops)
    grid.shared_bytes += grid.resident_bytes


def is_unbounded(step: Step) -> bool:
    """Whether it is a loop that may run for longer than anyone would wait."""
    return isinstance(step, Repeat) and (step.trips.data is None or int(step.trips.data) > 1 << 20)


def can_stop(plan: Plan) -> bool:
    """Whether a run may end early, so that its caller must wait and look."""
    return bool(plan.faults or plan.routines[1:]) or any(map(is_unbounded, walk_steps(plan.main.steps)))

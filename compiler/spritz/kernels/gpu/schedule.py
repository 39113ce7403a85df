"""The schedule of any workload on a GPU. Matmul, convolution, reductions and the rest come from this one rule."""

from __future__ import annotations

import math
from collections.abc import Sequence

from spritz.hardware import Gpu
from spritz.ir.expr import loads
from spritz.ir.index import ceil_div
from spritz.ir.value import is_float
from spritz.kernels.blocks import OUTPUT, initial_nest
from spritz.kernels.gpu.axes import COLUMNS, DEPTH, ROWS, as_products
from spritz.kernels.gpu.lower import GpuKernel, lower_for_gpu
from spritz.kernels.gpu.tiling import (
    VECTOR,
    Layout,
    Operand,
    Split,
    Tiling,
    choose_tiling,
    combining_lanes,
)
from spritz.kernels.nest import Block, blocks
from spritz.kernels.packing import is_packable
from spritz.kernels.staging import operands
from spritz.kernels.trace import Trace, replay
from spritz.kernels.workload import Workload

_TOGETHER = 8  # Reductions that share their reads.
_OUTPUT_REGISTERS = 96  # For the sums, and what the output block loads before its first store.


def gpu_kernel(workload: Workload, gpu: Gpu, workers: int) -> GpuKernel:
    """With one worker, a single block does all the work."""
    nest = initial_nest(as_products(workload), _TOGETHER)
    *sums, output = blocks(nest)
    tiling = choose_tiling(sums, output, gpu, workers)
    return lower_for_gpu(replay(nest, gpu_trace(sums, output, tiling, gpu, workers)))


def gpu_trace(sums: Sequence[Block], output: Block, tiling: Tiling, gpu: Gpu, workers: int) -> Trace:
    """Hand tiles of the output to the blocks, and compute each reduction per tile."""
    trace: Trace = []
    sizes = {ROWS: tiling.layout.height, COLUMNS: tiling.layout.width}
    tasks, tile = [], {}
    for axis in output.spatial:
        loop = f"{OUTPUT}_{axis.name}"
        if axis.name in sizes:
            loop, tile[axis.name] = _digits(trace, loop, sizes[axis.name])
        tasks.append(loop)
    outer = [*tasks, *(f"{OUTPUT}_{axis.name}" for axis in output.reduction)]
    trace.append(("reorder", *outer, *tile.values()))
    trace += [("compute_at", block.name, outer[-1]) for block in sums if outer]
    for block, split in zip(sums, tiling.splits, strict=True):
        own = {axis.name: f"{block.name}_{tile[axis.name]}" for axis in block.spatial if axis.name in tile}
        _reduce(trace, block, own, tiling, split, gpu)
    _write(trace, output, tile, tiling.output, sum(len(block.body) for block in sums))
    return trace + [("bind", loop, "block") for loop in tasks if workers > 1]


def _digits(trace: Trace, loop: str, *sizes: int) -> list[str]:
    """Split `loop` into an outer loop and one for each of `sizes`."""
    inner: list[str] = []
    for size in reversed(sizes):
        trace.append(("split", loop, size))
        loop, inner = f"{loop}o", [f"{loop}i", *inner]
    return [loop, *inner]


class _Tile:
    """A block's loops over its tile, split into `threads` and the `points` of each.

    A thread's columns come in vectors that alternate with those of its neighbours, so that accesses coalesce.
    """

    def __init__(self, trace: Trace, loops: dict[str, str], layout: Layout) -> None:
        self.threads: list[str] = []
        self.points: dict[str, list[str]] = {}
        self.by_axis: dict[str, list[str]] = {}
        if ROWS in loops:
            self.by_axis[ROWS] = down, rows = _digits(trace, loops[ROWS], layout.rows)
            self.threads.append(down)
            self.points[ROWS] = [rows]
        if COLUMNS in loops:
            digits = _digits(trace, loops[COLUMNS], layout.across, min(layout.columns, VECTOR))
            self.by_axis[COLUMNS] = vectors, across, lanes = digits
            self.threads.append(across)
            self.points[COLUMNS] = [vectors, lanes]
        self.inner = [loop for loops in self.points.values() for loop in loops]


def _annotate(trace: Trace, threads: Sequence[str], unrolled: Sequence[str], vectorised: bool = False) -> None:
    trace += [("bind", loop, "thread") for loop in threads]
    trace += [("unroll", loop) for loop in unrolled]
    if vectorised:
        trace.append(("vectorize", unrolled[-1]))


def _load_own(trace: Trace, name: str, operand: Operand, points: dict[str, list[str]], along: str | None) -> None:
    """Schedule a block from `cache_read` in which each thread fills its own registers."""
    axes = sorted((axis for axis in points if axis in operand.axes), key=lambda axis: axis == along)
    loops = [f"{name}_{loop}" for axis in axes for loop in points[axis]]
    trace.append(("reorder", *loops))
    _annotate(trace, [], loops, vectorised=along in axes)


def _load_together(
    trace: Trace, name: str, operand: Operand, by_axis: dict[str, list[str]], packed: bool, size: int, gpu: Gpu
) -> None:
    """Schedule a block from `cache_read` in which all threads fill `size` elements of shared memory."""
    axes = [axis for axis in by_axis if axis in operand.axes]
    if DEPTH in operand.contiguous and not packed:
        axes.sort(key=lambda axis: axis == DEPTH)
    groups = [[f"{name}_{loop}" for loop in by_axis[axis]] for axis in axes]
    trace.append(("reorder", *(loop for group in groups for loop in group)))

    def fused(loops: Sequence[str]) -> str:
        first = loops[0]
        for loop in loops[1:]:
            trace.append(("fuse", first, loop))
            first += "f"
        return first

    width = math.gcd(size, VECTOR) if axes[-1] in operand.contiguous and size > gpu.threads else 1
    everything = fused([fused(group) for group in groups])
    passes, threads, lanes = _digits(trace, everything, min(gpu.threads, size // width), width)
    trace.append(("reorder", threads, passes, lanes))
    _annotate(trace, [threads], [passes, lanes], vectorised=True)


def _reduce(trace: Trace, block: Block, own: dict[str, str], tiling: Tiling, split: Split, gpu: Gpu) -> None:
    name, layout = block.name, tiling.layout
    rounds, unrolled, parts, run = _digits(trace, f"{name}_{DEPTH}", split.unrolled, split.threads, split.run)
    trace.append(("reorder", rounds, unrolled, parts, run, *own.values()))
    if split.threads > 1:
        trace.append(("rfactor", name, parts))
        _combine(trace, f"{name}_total", own, parts, tiling, split, gpu)
    tile = _Tile(trace, own, layout)
    # The loop over the parts has one iteration if the reduction is not split, and must then stay unbound.
    shared_out = [parts] * (split.threads > 1)
    threads = [*tile.threads, *shared_out] if split.adjacent else [*shared_out, *tile.threads]
    steps = [unrolled, *[parts] * (split.threads == 1), run]
    trace.append(("reorder", *([rounds, *threads] if split.staged else [*threads, rounds]), *steps, *tile.inner))

    for number, access in reversed(list(enumerate(operands(block)))):
        operand, load = Operand.of(access), f"{name}_load{number}"
        if split.staged and operand.is_reused:
            trace.append(("cache_read", name, number, rounds, load))
            size = operand.elements(layout.height, layout.width, split.threads * split.run)
            by_axis = {DEPTH: [unrolled, parts, run], **tile.by_axis}
            _load_together(trace, load, operand, by_axis, is_packable(access), size, gpu)
        elif not split.staged and DEPTH in operand.axes:
            trace.append(("cache_read", name, number, rounds, load))
            _load_own(trace, load, operand, {DEPTH: steps, **tile.points}, operand.vector_axis(layout, split))
    _annotate(trace, threads, [*steps, *tile.inner])
    trace.append(("cache_write", name, rounds))


def _combine(trace: Trace, name: str, own: dict[str, str], parts: str, tiling: Tiling, split: Split, gpu: Gpu) -> None:
    """Schedule the block that adds up the threads' parts: first one by one, then across the lanes of a warp."""
    lanes = combining_lanes(tiling.layout, split, gpu)
    layout = tiling.layout if split.shuffled else tiling.output
    own, parts = {axis: f"{name}_{loop}" for axis, loop in own.items()}, f"{name}_{parts}"
    if lanes < split.threads:
        serial, parts = _digits(trace, parts, lanes)
        trace.append(("reorder", serial, parts, *own.values()))
        if lanes > 1:
            trace.append(("rfactor", name, parts))
        tile = _Tile(trace, own, layout)
        trace.append(("reorder", *tile.threads, parts, serial, *tile.inner))
        _annotate(trace, [*tile.threads, *[parts] * (lanes > 1)], [serial, *tile.inner])
        if lanes == 1:
            return
        name = f"{name}_total"
        own, parts = {axis: f"{name}_{loop}" for axis, loop in own.items()}, f"{name}_{parts}"
    tile = _Tile(trace, own, layout)
    trace.append(("reorder", *tile.threads, parts, *tile.inner))
    _annotate(trace, [*tile.threads, parts], tile.inner)


def _write(trace: Trace, output: Block, loops: dict[str, str], layout: Layout, sums: int) -> None:
    tile = _Tile(trace, loops, layout)
    trace.append(("reorder", *tile.threads, *tile.inner))
    # The compiler may move no load above a store, so a thread with several vectors would wait for each in turn.
    has_several = layout.rows > 1 or layout.columns > VECTOR
    registers = _OUTPUT_REGISTERS * has_several - sums * layout.rows * layout.columns
    for number, access in reversed(list(enumerate(operands(output)))):
        operand = Operand.of(access)
        registers -= operand.elements(layout.rows, layout.columns) * ceil_div(operand.itemsize, 4)
        if registers >= 0 and is_float(access.dtype) and not loads([access]):
            trace.append(("cache_read", OUTPUT, number, tile.threads[-1], f"load{number}"))
            _load_own(trace, f"load{number}", operand, tile.points, COLUMNS)
    _annotate(trace, tile.threads, tile.inner, vectorised=COLUMNS in loops)

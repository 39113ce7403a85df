"""The cost model that picks a GPU kernel's tiles. Its figures are a Hopper multiprocessor's, from its
documentation and from published microbenchmarks; none was fitted to a measurement of these kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from spritz.hardware import Gpu
from spritz.ir.expr import Var
from spritz.ir.index import ceil_div
from spritz.kernels.access import Read
from spritz.kernels.gpu.axes import COLUMNS, DEPTH, ROWS, first_step
from spritz.kernels.nest import Block
from spritz.kernels.packing import is_packable
from spritz.kernels.staging import operands

VECTOR = 4
"""Elements in the widest load."""

_LANES_PER_CYCLE = 128  # Of arithmetic.
_NEAR_BYTES_PER_CYCLE = 128  # From shared memory or the first-level cache.
_FAR_BYTES_PER_CYCLE = 32  # From the second-level cache.
_SECTOR_BYTES = 32
_FAR_LATENCY = 400
_SHUFFLE_LATENCY = 25
_SYNC_CYCLES = 60
_ADDRESS_INSTRUCTIONS = 2
_ACCUMULATORS = 64  # Registers for the results of one thread.
_IN_FLIGHT = 48  # Registers for operands on their way.
_MAX_UNROLLED = 512  # Steps of a reduction in a row, times the accumulators that each updates.
_MAX_TILE_BYTES = 48 << 10


class Layout(NamedTuple):
    """`down` by `across` threads, each with `rows` by `columns` points."""

    down: int
    across: int
    rows: int
    columns: int

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def threads(self) -> int:
        return self.down * self.across

    def spread(self, threads: int) -> Layout:
        """The same tile over as many as it can occupy of `threads`."""
        shapes = itertools.product(_powers(self.rows), _powers(self.columns))
        layouts = (Layout(self.height // rows, self.width // columns, rows, columns) for rows, columns in shapes)
        fitting = (layout for layout in layouts if layout.threads <= threads)
        return max(fitting, key=lambda layout: (layout.threads, min(layout.columns, VECTOR), layout.rows))


class Split(NamedTuple):
    """A reduction axis as (rounds, `unrolled`, `threads`, `run`). Each thread has a `run` of adjacent steps."""

    unrolled: int
    threads: int
    run: int
    staged: bool
    """The block copies each round's operands to shared memory. Otherwise each thread loads its own."""
    adjacent: bool
    """Neighbouring threads differ along the reduction, and not along the columns."""
    shuffled: bool
    """The threads combine their parts within a warp, and not through shared memory."""


@dataclass(frozen=True)
class Tiling:
    layout: Layout
    splits: tuple[Split, ...]
    """For each reduction block."""
    output: Layout


class Operand(NamedTuple):
    itemsize: int
    axes: frozenset[str]
    contiguous: frozenset[str]
    """The axes along which neighbours are adjacent in memory: all of them, for a constant that gets packed."""

    @classmethod
    def of(cls, access: Read) -> Operand:
        adjacent = (axis for axis in access.vars if is_packable(access) or first_step(access.offset, axis) == 1)
        names = frozenset(axis.name for axis in access.vars)
        return cls(access.dtype.itemsize, names, frozenset(axis.name for axis in adjacent))

    @property
    def is_reused(self) -> bool:
        """Whether several points of a tile read each element, so that staging it can pay."""
        return DEPTH in self.axes and not self.axes >= {ROWS, COLUMNS}

    def elements(self, rows: int, columns: int, depth: int = 1) -> int:
        """Its elements in a part of the work."""
        axes = self.axes
        return (rows if ROWS in axes else 1) * (columns if COLUMNS in axes else 1) * (depth if DEPTH in axes else 1)

    def vector_axis(self, layout: Layout, split: Split) -> str | None:
        """Along which axis a thread that loads its own elements takes several at once."""
        if split.run > 1 and DEPTH in self.contiguous:
            return DEPTH
        return COLUMNS if layout.columns > 1 and COLUMNS in self.contiguous else None


def extent_of(axes: Sequence[Var], name: str) -> int:
    return next((axis.extent for axis in axes if axis.name == name), 1)


def _covering(count: int) -> int:
    """The least power of two that is not below `count`."""
    return 1 << (count - 1).bit_length()


def power_within(count: int) -> int:
    """The greatest power of two that is not above `count`, or one."""
    return 1 << max(count.bit_length() - 1, 0)


def _powers(limit: int) -> list[int]:
    return [1 << exponent for exponent in range(limit.bit_length())]


def _words(block: Block) -> int:
    """The registers that its results at one point take."""
    return sum(ceil_div(assign.value.dtype.itemsize, 4) for assign in block.body)


class _Sum:
    """What one reduction block costs for each tile."""

    def __init__(self, block: Block, gpu: Gpu) -> None:
        self.gpu = gpu
        self.depth = extent_of(block.reduction, DEPTH)
        self.operands = [Operand.of(access) for access in operands(block)]
        self.words = _words(block)
        self.arithmetic = block.arithmetic
        self.can_stage = {ROWS, COLUMNS} <= {axis.name for axis in block.spatial}

    def splits(self, layout: Layout) -> Iterator[Split]:
        most = min(power_within(self.gpu.threads // layout.threads), _covering(self.depth))
        each = layout.rows * layout.columns
        loaded = sum(o.elements(layout.rows, layout.columns) * ceil_div(o.itemsize, 4) for o in self.operands)
        longest = max(min(_IN_FLIGHT // max(loaded, 1), _MAX_UNROLLED // (each * self.arithmetic), 32), 1)
        for threads in dict.fromkeys((most, max(most // VECTOR, 1), min(most, self.gpu.warp), 1)):
            wide = self.depth % VECTOR == 0 and self.depth >= VECTOR * threads and loaded * VECTOR <= 2 * _IN_FLIGHT
            run = VECTOR if wide else 1
            steps = ceil_div(self.depth, threads * run)
            unrolled = max(n for n in range(1, max(longest // run, 1) + 1) if steps % n == 0)
            yield Split(unrolled, threads, run, False, False, False)
            if threads > 1:
                yield Split(unrolled, threads, run, False, True, False)
            if 1 < threads <= self.gpu.warp:
                yield Split(unrolled, threads, run, False, True, True)
        if self.can_stage and layout.threads * most >= self.gpu.threads // 2:
            for run in (4, 8, 16):
                fetched = self._staged_bytes(layout, run * most) // (4 * self.gpu.threads)
                fits = fetched <= _IN_FLIGHT and run * each * self.arithmetic <= 2 * _MAX_UNROLLED
                if fits and run * most <= _covering(self.depth):
                    yield Split(1, most, run, True, False, False)

    def _staged_bytes(self, layout: Layout, depth: int) -> int:
        reused = (operand for operand in self.operands if operand.is_reused)
        # Where the threads do not divide a copy, its last pass goes beyond the tile.
        spare = (self.gpu.threads * VECTOR + layout.width) * (layout.width != power_within(layout.width))
        sizes = ((o.elements(layout.height + VECTOR, layout.width + VECTOR, depth), o) for o in reused)
        return sum((size + spare * (COLUMNS in o.axes)) * o.itemsize for size, o in sizes)

    def shared_bytes(self, layout: Layout, split: Split) -> int:
        """An upper bound, apart from the results."""
        staged = self._staged_bytes(layout, split.threads * split.run) if split.staged else 0
        parts = 0 if split.shuffled or split.threads == 1 else split.threads
        size = layout.height * layout.width
        return staged + parts * (size + VECTOR * (size >= 8)) * self.words * 4

    def cycles(self, layout: Layout, split: Split) -> float:
        threads = layout.threads * split.threads
        steps = split.unrolled * split.run
        rounds = ceil_div(self.depth, steps * split.threads)
        instructions: float = steps * layout.rows * layout.columns * self.arithmetic
        near = far = 0.0
        for operand in self.operands:
            loads, near_bytes, far_bytes = self._traffic(operand, layout, split)
            instructions += loads
            near += near_bytes / _NEAR_BYTES_PER_CYCLE
            far += far_bytes / _FAR_BYTES_PER_CYCLE
        busy = max(instructions * ceil_div(threads, _LANES_PER_CYCLE), near, far)
        if split.staged:
            # The next round's operands travel while this round computes.
            total = _FAR_LATENCY + far + rounds * (2 * _SYNC_CYCLES + busy) + (rounds - 1) * max(_FAR_LATENCY - busy, 0)
        else:
            total = rounds * (_FAR_LATENCY + busy)
        return total + self._combining_cycles(layout, split)

    def _traffic(self, operand: Operand, layout: Layout, split: Split) -> tuple[float, float, float]:
        """For one round: a thread's instructions, and the block's bytes from near and from far."""
        warp, steps = self.gpu.warp, split.unrolled * split.run
        own = operand.elements(layout.rows, layout.columns, steps)
        tile = operand.elements(layout.height, layout.width, steps * split.threads)
        warps = ceil_div(layout.threads * split.threads, warp)
        # How many values of each axis the threads of one warp have.
        deep = min(split.threads, warp) if split.adjacent else 1
        across = min(layout.across, warp // deep)
        down = min(layout.down, ceil_div(warp, deep * across))
        deep = min(split.threads, ceil_div(warp, across * down))
        distinct = operand.elements(down, across, deep)
        far = tile * (operand.itemsize if operand.contiguous or not operand.axes else _SECTOR_BYTES)
        if split.staged and operand.is_reused:
            width = min(operand.elements(layout.rows, layout.columns), VECTOR)
            near = warps * own / width * max(distinct * width * operand.itemsize, _NEAR_BYTES_PER_CYCLE)
            copying = tile / self.gpu.threads * _ADDRESS_INSTRUCTIONS
            return own / width + copying, near + 3 * tile * operand.itemsize, far
        along = operand.vector_axis(layout, split)
        width = split.run if along == DEPTH else min(layout.columns, VECTOR) if along else 1
        if operand.contiguous == operand.axes:
            together = distinct
        else:
            together = max(deep * (DEPTH in operand.contiguous), across * (COLUMNS in operand.contiguous), 1)
        lines = distinct / together * ceil_div(together * width * operand.itemsize, _NEAR_BYTES_PER_CYCLE)
        return own / width * _ADDRESS_INSTRUCTIONS, warps * own / width * lines * _NEAR_BYTES_PER_CYCLE, far

    def _combining_cycles(self, layout: Layout, split: Split) -> float:
        if split.threads == 1:
            return 0
        moves = layout.height * layout.width * split.threads * self.words / self.gpu.warp
        if split.shuffled:
            shared_by = self.words & -self.words  # So many results come to share each shuffle.
            levels = range(1, split.threads.bit_length())
            return sum(moves / min(1 << level, shared_by) + _SHUFFLE_LATENCY for level in levels) + _SYNC_CYCLES
        lanes = combining_lanes(layout, split, self.gpu)
        shuffles = math.log2(lanes) * (_SHUFFLE_LATENCY + self.words * self.gpu.threads / self.gpu.warp)
        return 3 * moves + shuffles + _SYNC_CYCLES * (2 + (lanes > 1))


def combining_lanes(layout: Layout, split: Split, gpu: Gpu) -> int:
    """How many threads of a warp add up the parts of one result."""
    if split.shuffled:
        return split.threads
    spare = power_within(gpu.threads // (layout.height * layout.width))
    return min(split.threads, gpu.warp, spare) if split.threads > 8 else 1


def _layouts(output: Block, words: int, gpu: Gpu, workers: int) -> Iterator[Layout]:
    height, width = (_covering(extent_of(output.spatial, name)) for name in (ROWS, COLUMNS))
    most = max(min(_ACCUMULATORS // max(words, 1), 4 * _MAX_UNROLLED // output.arithmetic), 1)
    for rows, columns in itertools.product(_powers(min(height, 8)), _powers(min(width, 8))):
        if rows * columns <= most:
            # Besides powers of two, the widths that give each worker one tile in one, two or four rows of them.
            even = (ceil_div(extent_of(output.spatial, COLUMNS), columns * max(workers // n, 1)) for n in (1, 2, 4))
            choices = dict.fromkeys([*_powers(width // columns), *(even if words and workers > 1 else ())])
            for across in (across for across in choices if across <= gpu.threads):
                for down in _powers(min(height // rows, gpu.threads // across)):
                    yield Layout(down, across, rows, columns)


def choose_tiling(blocks: Sequence[Block], output: Block, gpu: Gpu, workers: int) -> Tiling:
    words = sum(map(_words, blocks))
    sums = [_Sum(block, gpu) for block in blocks]
    height, width = (extent_of(output.spatial, name) for name in (ROWS, COLUMNS))
    batch = math.prod(axis.extent for axis in output.spatial) // (height * width)
    accesses = len(operands(output)) + len(output.body)
    instructions = output.arithmetic + _ADDRESS_INSTRUCTIONS * accesses

    def tilings() -> Iterator[tuple[float, Tiling]]:
        for layout in _layouts(output, words, gpu, workers):
            size = layout.height * layout.width
            room = (min(_MAX_TILE_BYTES, gpu.shared_bytes * 5 // 8) - 4 * size * words) // max(len(sums), 1)
            best = [
                min(
                    (one.cycles(layout, split), split)
                    for split in one.splits(layout)
                    if one.shared_bytes(layout, split) <= max(room + 4 * size * words * (split.threads == 1), 0)
                    if room > 0 or split.threads == 1
                )
                for one in sums
            ]
            splits = tuple(split for _, split in best)
            final = layout.spread(gpu.threads) if any(split.threads > 1 for split in splits) else layout
            # Threads that are too few for the machine wait for each instruction in turn.
            issuing = instructions * final.rows * final.columns * max(final.threads / _LANES_PER_CYCLE, 2)
            run = final.across * min(final.columns, VECTOR) * 4
            moving = size * accesses * 4 * max(_SECTOR_BYTES / run, 1) / _FAR_BYTES_PER_CYCLE
            tile = sum(cycles for cycles, _ in best) + max(issuing, moving) + _FAR_LATENCY
            tasks = batch * ceil_div(height, layout.height) * ceil_div(width, layout.width)
            yield ceil_div(tasks, workers) * tile, Tiling(layout, splits, final)

    return min(tilings(), key=lambda pair: pair[0])[1]

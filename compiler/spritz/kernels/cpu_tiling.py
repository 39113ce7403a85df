"""The cost model that picks a CPU kernel's vector axis and register tile."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from spritz.hardware import Cpu
from spritz.ir.expr import Var
from spritz.ir.index import ceil_div
from spritz.kernels.access import Slot, lane_stride, reads
from spritz.kernels.nest import Block
from spritz.kernels.packing import is_packable

_LATENCY = 4  # Cycles from one addition to the next on the same accumulator.
_PER_CYCLE = 2  # Vector operations, and also loads.
_STREAM_CYCLES = 1.5  # For a vector that comes from beyond the first-level cache.
_COMBINE_LANES = 4  # Cycles to add up the lanes of a vector.
_COMBINE_LATENCY = 20
_TILE_OVERHEAD = 20
_FEW_TASKS = 16  # For each worker.


@dataclass(frozen=True)
class Tiling:
    """A tile is `rows` points of `row_axis` by `vectors` vectors of `width` points of `vector_axis`."""

    vector_axis: Var | None
    width: int
    across: tuple[Var | None, ...]
    """For each reduction block, the reduction axis that its lanes run along, if not along `vector_axis`."""
    vectors: int = 1
    row_axis: Var | None = None
    rows: int = 1


def _cycles_along(block: Block, axis: Var | None, lanes: int) -> float:
    """Roughly what `block` takes with its lanes along `axis`."""
    axes = (*block.spatial, *block.reduction)
    steps = math.prod(ceil_div(own.extent, lanes) if own is axis else own.extent for own in axes)
    offsets = [node.offset for node in reads(block.expressions()) if not is_packable(node)]
    offsets += [assign.index[0] for assign in block.body if isinstance(assign.target, Slot)]
    memory = sum(1 if axis is None or lane_stride(at, axis, lanes) in (0, 1) else 2 * lanes for at in offsets)
    step = (memory + block.arithmetic) / _PER_CYCLE
    if not block.init:
        return steps * step
    outputs = math.prod(own.extent for own in block.spatial)
    if axis in block.reduction:
        return steps * max(step, _LATENCY / outputs) + max(outputs * len(block.body) * _COMBINE_LANES, _COMBINE_LATENCY)
    return steps * max(step, _LATENCY / ceil_div(outputs, lanes))


def lane_choices(sums: Sequence[Block], output: Block, lanes: int) -> list[tuple[float, Tiling]]:
    """For each vector axis, the cheapest directions of the reductions' lanes, and their cycles. The best is first."""

    def best_for(axis: Var | None) -> tuple[float, Tiling]:
        total, across = _cycles_along(output, axis, lanes), []
        for block in sums:
            own = axis if axis in block.spatial else None
            costs = {way: _cycles_along(block, way, lanes) for way in (own, *reversed(block.reduction))}
            way = min(costs, key=costs.__getitem__)
            total += costs[way]
            across.append(None if way is own else way)
        return total, Tiling(axis, lanes, tuple(across))

    candidates: Sequence[Var | None] = output.spatial[::-1] or (None,)
    return sorted(map(best_for, candidates), key=lambda pair: pair[0])


class TileCosts:
    """Cycles of a kernel's reductions under register tiles that share one choice of lanes."""

    def __init__(self, sums: Sequence[Block], output: Block, lanes: Tiling, cpu: Cpu, threads: int) -> None:
        self.output, self.lanes, self.cpu, self.threads = output, lanes, cpu, threads
        dots = (block for block, across in zip(sums, lanes.across, strict=True) if across is not None)
        self.dotted = [node.vars for block in dots for node in reads(block.expressions())]
        self.blocks = [
            (block, [node.vars for node in reads(block.expressions())], block.arithmetic)
            for block, across in zip(sums, lanes.across, strict=True)
            if across is None and lanes.vector_axis in block.spatial
        ]

    def candidates(self) -> Iterator[Tiling]:
        """Every tile whose accumulators fit the registers."""
        axis = self.lanes.vector_axis
        if axis is None:
            yield self.lanes
        elif not self.blocks:
            yield from self._dot_product_tiles(axis)
        else:
            group = max(len(block.body) * ceil_div(block.body[0].value.dtype.itemsize, 4) for block, *_ in self.blocks)
            widest = min(max(self.cpu.registers // 2 // group, 1), ceil_div(axis.extent, self.cpu.lanes))
            for vectors in range(1, widest + 1):
                yield replace(self.lanes, vectors=vectors)
                for row_axis in self._row_axes():
                    for rows in range(2, min(row_axis.extent, 16) + 1):
                        # One operand stays in registers for a step, and the other passes through.
                        operands = min(group * vectors + 1, rows + group)
                        if group * vectors * rows + operands <= self.cpu.registers:
                            yield replace(self.lanes, vectors=vectors, row_axis=row_axis, rows=rows)

    def _row_axes(self) -> list[Var]:
        # Only the last ordered axis can be tiled without changing the order of the writes.
        axes = (*self.output.spatial, *self.output.reduction[-1:])
        return [axis for axis in reversed(axes) if axis is not self.lanes.vector_axis]

    def _dot_product_tiles(self, axis: Var) -> Iterator[Tiling]:
        """With no lanes along `axis` in any reduction, the tile may be narrower, for the sake of the team."""
        others = math.prod(own.extent for own in self.output.spatial) // axis.extent
        narrow = self.lanes.across and others * ceil_div(axis.extent, self.cpu.lanes) < self.threads
        tiling = (
            replace(self.lanes, width=min(self.cpu.lanes, ceil_div(axis.extent, self.threads)))
            if narrow
            else self.lanes
        )
        # Rows pay where something is read that all of them share.
        rows = [
            row
            for row in self._row_axes()
            if row.extent >= 4 * self.threads and any(axis in used and row not in used for used in self.dotted)
        ]
        yield replace(tiling, row_axis=rows[0], rows=self.cpu.registers // 8) if rows else tiling

    def cycles(self, tiling: Tiling) -> float:
        if not self.blocks or tiling.vector_axis is None:
            return 0
        height = tiling.row_axis.extent if tiling.row_axis is not None else 1
        row_tiles = _tile_sizes(height, tiling.rows)
        column_tiles = _tile_sizes(ceil_div(tiling.vector_axis.extent, tiling.width), tiling.vectors)
        others = math.prod(a.extent for a in self.output.spatial) // tiling.vector_axis.extent / height
        each = {
            (rows, vectors): self._tile_cycles(tiling, rows, vectors)
            for rows, _ in row_tiles
            for vectors, _ in column_tiles
        }
        total = others * sum(
            down * along * each[rows, vectors] for rows, down in row_tiles for vectors, along in column_tiles
        )
        tasks = math.ceil(others * sum(n for _, n in row_tiles) * sum(n for _, n in column_tiles))
        code_size = 1 + 0.005 * len(row_tiles) * len(column_tiles)
        if others > 1 or tasks > _FEW_TASKS * self.threads:
            return total / tasks * ceil_div(tasks, self.threads) * code_size
        # Workers get equal numbers of tiles, in order, and the ragged ones are cheaper.
        downs, alongs = ([size for size, count in tiles for _ in range(count)] for tiles in (row_tiles, column_tiles))
        by_columns = [each[rows, vectors] for vectors in alongs for rows in downs]
        by_rows = [each[rows, vectors] for rows in downs for vectors in alongs]
        times = by_columns if tiling.vector_axis.extent >= height else by_rows
        ends = itertools.pairwise(len(times) * worker // self.threads for worker in range(self.threads + 1))
        return others * max(sum(times[first:end]) for first, end in ends) * code_size

    def _tile_cycles(self, tiling: Tiling, rows: int, vectors: int) -> float:
        total: float = _TILE_OVERHEAD
        for block, accesses, work in self.blocks:
            counts = [
                (rows if tiling.row_axis in used else 1) * (vectors if tiling.vector_axis in used else 1)
                for used in accesses
            ]
            streamed = sum(n for n, used in zip(counts, accesses, strict=True) if tiling.vector_axis in used)
            operations = work * vectors * (rows if tiling.row_axis in block.spatial else 1)
            step = max(operations / _PER_CYCLE, sum(counts) / _PER_CYCLE, streamed * _STREAM_CYCLES, _LATENCY)
            total += math.prod(axis.extent for axis in block.reduction) * (step + 0.08 * sum(counts) + 0.3)
        return total


def _tile_sizes(extent: int, size: int) -> list[tuple[int, int]]:
    """Each size of tile that occurs, with its number."""
    return [(s, n) for s, n in ((size, extent // size), (extent % size, 1)) if s and n]


def choose_tiling(sums: Sequence[Block], output: Block, cpu: Cpu, threads: int) -> Tiling:
    costs = TileCosts(sums, output, lane_choices(sums, output, cpu.lanes)[0][1], cpu, threads)
    return min(costs.candidates(), key=costs.cycles)

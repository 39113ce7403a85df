"""The schedule of any workload on a CPU. Matmul, convolution and the rest all come from this one rule."""

from __future__ import annotations

import math
from collections.abc import Sequence

from spritz.hardware import Cpu
from spritz.ir.expr import Var
from spritz.kernels.access import reads
from spritz.kernels.blocks import OUTPUT, initial_nest
from spritz.kernels.cpu_tiling import Tiling, choose_tiling
from spritz.kernels.lower import Kernel, lower
from spritz.kernels.nest import Block, blocks
from spritz.kernels.trace import Trace, replay
from spritz.kernels.workload import Workload

_DOT_PRODUCTS = 4  # Side by side, to hide the latency of their additions.


def cpu_kernel(workload: Workload, cpu: Cpu, threads: int) -> Kernel:
    nest = initial_nest(workload, together=cpu.registers // 8)
    *sums, output = blocks(nest)
    tiling = choose_tiling(sums, output, cpu, threads)
    return lower(replay(nest, cpu_trace(sums, output, tiling, cpu, threads)))


def _loop(axis: Var, block: str = OUTPUT) -> str:
    return f"{block}_{axis.name}"


def cpu_trace(sums: Sequence[Block], output: Block, tiling: Tiling, cpu: Cpu, threads: int) -> Trace:
    """Tile the output, compute each reduction per tile, and hand the tiles to the team."""
    trace: Trace = []
    tiles = {axis: (_loop(axis), axis.extent) for axis in (*output.spatial, *output.reduction)}
    inner: list[tuple[Var, str]] = []
    for axis, size in ((tiling.row_axis, tiling.rows), (tiling.vector_axis, tiling.vectors * tiling.width)):
        if axis is not None:
            trace.append(("split", _loop(axis), size))
            tiles[axis] = (f"{_loop(axis)}o", -(-axis.extent // size))
            inner.append((axis, f"{_loop(axis)}i"))
    if tiling.vector_axis is not None:
        axis, columns = inner.pop()
        trace.append(("split", columns, tiling.width))
        inner += [(axis, f"{columns}o"), (axis, f"{columns}i")]

    order = _tile_order(sums, output, tiling)
    trace.append(("reorder", *(tiles[axis][0] for axis in order), *(name for _, name in inner)))
    for block, across in zip(sums, tiling.across, strict=True):
        if order:
            trace.append(("compute_at", block.name, tiles[order[-1]][0]))
        own = [f"{block.name}_{name}" for axis, name in inner if axis in block.spatial]
        has_lanes = tiling.vector_axis in block.spatial
        if across is None:
            trace += _outer_products(block, own, has_lanes)
        else:
            trace += _dot_products(block, own, has_lanes, across, tiling.width, cpu.lanes)
    if tiling.vector_axis is not None:
        trace.append(("vectorize", inner[-1][1]))

    tasks = 1
    for axis in order:
        if axis not in output.spatial or tasks % threads == 0 or tasks >= 32 * threads:
            break
        trace.append(("parallelize", tiles[axis][0]))
        tasks *= tiles[axis][1]
    return trace


def _tile_order(sums: Sequence[Block], output: Block, tiling: Tiling) -> list[Var]:
    """Tile loops, outermost first. The larger operand changes slowest, so the smaller is the one read again."""
    accesses = reads(expr for block in sums for expr in block.expressions())

    def moved_bytes(axis: Var) -> int:
        moving = {access.source for access in accesses if axis in access.vars}
        touched = sum(math.prod(v.extent for v in a.vars) * a.dtype.itemsize for a in accesses if axis in a.vars)
        return min(touched, sum(slot.type.nbytes for slot in moving))

    others = [axis for axis in output.spatial if axis is not tiling.vector_axis]
    lanes = [] if tiling.vector_axis is None else [tiling.vector_axis]
    spatial = sorted([*others, *lanes], key=moved_bytes, reverse=True)
    return [*spatial, *output.reduction]


def _reduction_loops(block: Block) -> list[Var]:
    """The longest goes innermost, where it is least likely to meet a border."""
    longest = max(block.reduction, key=lambda axis: axis.extent)
    return [*(axis for axis in block.reduction if axis is not longest), longest]


def _outer_products(block: Block, own: Sequence[str], has_lanes: bool) -> Trace:
    """Each step of the reduction updates a whole tile of registers."""
    reducing = [_loop(axis, block.name) for axis in _reduction_loops(block)]
    trace: Trace = [("reorder", *reducing, *own)]
    trace += [("unroll", name) for name in (own[:-1] if has_lanes else own)]
    if has_lanes:
        trace.append(("vectorize", own[-1]))
    return [*trace, ("cache_write", block.name, reducing[0])]


def _dot_products(block: Block, own: Sequence[str], has_lanes: bool, across: Var, width: int, lanes: int) -> Trace:
    """The lanes run along the reduction, and are combined at its end."""
    along = _loop(across, block.name)
    trace: Trace = [("split", along, lanes)]
    rolled, unrolled = [], list(own)
    if has_lanes:
        *rows, vectors, columns = own
        trace.append(("split", columns, math.gcd(width, max(_DOT_PRODUCTS // len(block.body), 1))))
        rolled, unrolled = [vectors, f"{columns}o"], [*rows, f"{columns}i"]
    reducing = [_loop(axis, block.name) for axis in block.reduction if axis is not across]
    trace.append(("reorder", *rolled, *reducing, f"{along}o", *unrolled, f"{along}i"))
    trace += [("unroll", name) for name in unrolled]
    trace += [("vectorize", f"{along}i"), ("rfactor", block.name, f"{along}i")]
    return [*trace, ("vectorize", f"{block.name}_total_{along}i")]

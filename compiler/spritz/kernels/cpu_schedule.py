"""The schedule of any workload on a CPU. Matmul, convolution and the rest all come from this one rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from spritz.hardware import Cpu
from spritz.ir.cost import points
from spritz.ir.expr import Var
from spritz.ir.index import ceil_div, stride_along
from spritz.kernels.access import Slot, reads
from spritz.kernels.blocks import OUTPUT, initial_nest
from spritz.kernels.cpu_tiling import Tiling, choose_tiling
from spritz.kernels.lower import Kernel, lower
from spritz.kernels.nest import Block, Nest, blocks
from spritz.kernels.prefetch import Home, add_prefetches
from spritz.kernels.shares import worker_shares
from spritz.kernels.trace import Trace, replay
from spritz.kernels.workload import Workload

_SHORT_EPILOGUE = 12  # Reads and instructions.
_FOREIGN_COST = 2.5  # Of a byte that another worker wrote, against a byte of weights.
_LIGHT_WEIGHTS = 40 << 10
_OVERFLOWING = 1.2  # A working set of so many private caches mostly comes from further away.
_OWN_SHARE = 0.25  # Of the shared cache, which other processes use too.
_SHORT_DOT = 256
_DOT_PRODUCTS = 4  # Side by side, to hide the latency of their additions.


def unscheduled(workload: Workload, cpu: Cpu) -> Nest:
    return initial_nest(workload, together=cpu.registers // 8)


def cpu_kernel(workload: Workload, cpu: Cpu, threads: int, trace: Trace | None = None) -> Kernel:
    """`trace` takes the place of the default schedule."""
    nest = unscheduled(workload, cpu)
    *sums, output = blocks(nest)
    nest = replay(nest, trace or cpu_trace(sums, output, choose_tiling(sums, output, cpu, threads), cpu, threads))
    shares = worker_shares(nest, threads)
    load = workload.working_set / threads / cpu.private_cache
    is_far = workload.working_set > _OWN_SHARE * cpu.shared_cache
    home: Home = "memory" if is_far else "shared" if load > _OVERFLOWING else "private"
    kernel = lower(nest, lambda body: add_prefetches(body, shares, home))
    # Weights that overflow a worker's cache evict each other in order. Going back starts with those still there.
    alternates = kernel.is_parallel and 0.55 < load < 8
    return replace(kernel, shares=shares, alternates=alternates)


def _loop(axis: Var, block: str = OUTPUT) -> str:
    return f"{block}_{axis.name}"


def cpu_trace(
    sums: Sequence[Block], output: Block, tiling: Tiling, cpu: Cpu, threads: int, order: Sequence[Var] = ()
) -> Trace:
    """Tile the output, compute each reduction per tile, and hand the tiles to the team."""
    trace: Trace = []
    tiles = {axis: (_loop(axis), axis.extent) for axis in (*output.spatial, *output.reduction)}
    inner: list[tuple[Var, str]] = []
    for axis, size in ((tiling.row_axis, tiling.rows), (tiling.vector_axis, tiling.vectors * tiling.width)):
        if axis is not None:
            trace.append(("split", _loop(axis), size))
            tiles[axis] = (f"{_loop(axis)}o", ceil_div(axis.extent, size))
            inner.append((axis, f"{_loop(axis)}i"))
    if tiling.vector_axis is not None:
        axis, columns = inner.pop()
        trace.append(("split", columns, tiling.width))
        inner += [(axis, f"{columns}o"), (axis, f"{columns}i")]

    order = order or _tile_order(sums, output, tiling)
    # An axis with a run-time size may have a single tile.
    unsure = {axis for block in (*sums, output) for test in block.needed for axis in test.vars}
    sure = {axis: 1 if axis in unsure else tiles[axis][1] for axis in order}
    shared_out = [(tiles[axis][0], sure[axis]) for axis in order if axis in output.spatial]
    even = [axis for axis in order if axis in output.spatial and (sure[axis] % threads == 0 or axis is order[0])]
    if sums and len(even) > 1:
        even = [axis for axis in even if axis not in unsure]
    owned = min(even, key=lambda axis: _foreign_bytes([*sums, output], axis), default=None)
    leading = []
    if threads > 1 and owned is not None and owned is not order[0]:
        name, count = tiles[owned]
        trace.append(("split", name, count // threads))
        tiles[owned], shared_out, leading = (f"{name}i", count // threads), [(f"{name}o", threads)], [f"{name}o"]
    trace.append(("reorder", *leading, *(tiles[axis][0] for axis in order), *(name for _, name in inner)))
    # A short epilogue is unrolled and reads the accumulators where they are. A long one loops over a copy.
    direct = tiling.across == (None,) and len(reads(output.expressions())) + output.arithmetic <= _SHORT_EPILOGUE
    for block, across in zip(sums, tiling.across, strict=True):
        if order:
            trace.append(("compute_at", block.name, tiles[order[-1]][0]))
        own = [f"{block.name}_{name}" for axis, name in inner if axis in block.spatial]
        has_lanes = tiling.vector_axis in block.spatial
        if across is None:
            if len(own) == 3 and tiling.rows + len(block.body) <= tiling.vectors * len(block.body):
                own = [own[1], own[0], own[2]]  # Few rows stay in registers, while the vectors pass through.
            trace += _outer_products(block, own, has_lanes, cached=not direct)
        else:
            trace += _dot_products(block, own, has_lanes, across, tiling.width, cpu.lanes)
    if tiling.vector_axis is not None:
        trace += [*(("unroll", name) for _, name in inner[:-1] if direct), ("vectorize", inner[-1][1])]

    tasks = 1
    for name, count in shared_out:
        if tasks % threads == 0 or tasks >= 32 * threads:
            break
        trace.append(("parallelize", name))
        tasks *= count
    return trace


def _foreign_bytes(all_blocks: Sequence[Block], axis: Var) -> float:
    """What sharing out `axis` makes workers read twice or take from each other.

    Kernels tend to share out a tensor's outermost dimension, so a worker likely holds its own part of that.
    """
    accesses = {access.source: access.offset for block in all_blocks for access in reads(block.expressions())}
    accesses |= {assign.target: assign.index[0] for assign in all_blocks[-1].body if isinstance(assign.target, Slot)}
    total = 0.0
    for slot, offset in accesses.items():
        size = min(points(offset.vars) * slot.dtype.itemsize, slot.type.nbytes)
        strides = {var: abs(stride_along(offset, var) or 0) for var in offset.vars}
        if axis not in strides:
            total += size * (1 if slot.is_constant else _FOREIGN_COST)
        elif not slot.is_constant and (strides[axis] < max(strides.values())):
            total += size * _FOREIGN_COST / 2
    return total


def _tile_order(sums: Sequence[Block], output: Block, tiling: Tiling) -> list[Var]:
    """Tile loops, outermost first. The larger operand changes slowest, so the smaller is the one read again."""
    accesses = reads(expr for block in sums for expr in block.expressions())

    def moved_bytes(axis: Var) -> int:
        moving = {access.source for access in accesses if axis in access.vars}
        touched = sum(points(a.vars) * a.dtype.itemsize for a in accesses if axis in a.vars)
        return min(touched, sum(slot.type.nbytes for slot in moving))

    others = [axis for axis in output.spatial if axis is not tiling.vector_axis]
    lanes = [] if tiling.vector_axis is None else [tiling.vector_axis]
    spatial = [*others, *lanes]
    # Light weights stay near anyway, and walking the data in order keeps prefetchers out of other workers' parts.
    weights = sum(slot.type.nbytes for slot in {access.source for access in accesses if access.source.is_constant})
    if not 0 < weights <= _LIGHT_WEIGHTS:
        spatial.sort(key=moved_bytes, reverse=True)
    return [*spatial, *output.reduction]


def _reduction_loops(block: Block) -> list[Var]:
    """The longest goes innermost, where it is least likely to meet a border."""
    longest = max(block.reduction, key=lambda axis: axis.extent)
    return [*(axis for axis in block.reduction if axis is not longest), longest]


def _outer_products(block: Block, own: Sequence[str], has_lanes: bool, cached: bool) -> Trace:
    """Each step of the reduction updates a whole tile of registers."""
    reducing = [_loop(axis, block.name) for axis in _reduction_loops(block)]
    trace: Trace = [("reorder", *reducing, *own)]
    trace += [("unroll", name) for name in (own[:-1] if has_lanes else own)]
    if has_lanes:
        trace.append(("vectorize", own[-1]))
    return [*trace, ("cache_write", block.name, reducing[0])] if cached else trace


def _dot_products(block: Block, own: Sequence[str], has_lanes: bool, across: Var, width: int, lanes: int) -> Trace:
    """The lanes run along the reduction, and are combined at its end."""
    along = _loop(across, block.name)
    trace: Trace = [("split", along, lanes)]
    rolled, unrolled = [], list(own)
    # With a vector's worth of them side by side, their lanes are combined together, at a third of the cost.
    is_square = has_lanes and len(own) == 2 and len(block.body) == 1 and width == lanes and across.extent <= _SHORT_DOT
    if has_lanes:
        *rows, vectors, columns = own
        side = width if is_square else math.gcd(width, max(_DOT_PRODUCTS // len(block.body), 1))
        trace.append(("split", columns, side))
        rolled, unrolled = [vectors, f"{columns}o"], [*rows, f"{columns}i"]
    reducing = [_loop(axis, block.name) for axis in block.reduction if axis is not across]
    trace.append(("reorder", *rolled, *reducing, f"{along}o", *unrolled, f"{along}i"))
    trace += [("unroll", name) for name in unrolled]
    trace += [("vectorize", f"{along}i"), ("rfactor", block.name, f"{along}i")]
    parts = f"{block.name}_total_{along}i"
    if is_square:
        totals = f"{block.name}_total_{unrolled[-1]}"
        return [*trace, ("reorder", parts, totals), ("vectorize", totals)]
    return [*trace, ("vectorize", parts)]

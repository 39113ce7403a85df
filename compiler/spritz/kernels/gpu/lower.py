"""From a nest with loops bound to blocks and threads to statements."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from spritz.ir.algebra import TRUE, all_of, substitute
from spritz.ir.cost import points
from spritz.ir.expr import Expr, loads
from spritz.ir.index import ceil_div, row_major_strides
from spritz.ir.value import Type, Value
from spritz.kernels.access import Read, Slot, reads
from spritz.kernels.gpu.threads import insert_syncs, keep_in_registers, load_ahead, on_threads
from spritz.kernels.lower import Kernel, Lowering, assemble, block_bindings, mask_reads
from spritz.kernels.nest import Block, For, Nest, blocks, map_assigns
from spritz.kernels.packing import is_packable, pack
from spritz.kernels.statements import Body, Range, Tasks, Writes, walk_body

SHARED_ALIGNMENT = 32
"""Bytes of the widest vector."""

_PADDING = 4  # Elements. They move each row of a shared tile to other banks, and keep its vectors aligned.


@dataclass(frozen=True, eq=False)
class GpuKernel(Kernel):
    shared: dict[Slot, int]
    """Where each temporary that threads have in common starts in the block's shared memory."""
    shared_bytes: int

    @property
    def tasks(self) -> int:
        return math.prod(points(part.vars) for part, _ in walk_body(self.body) if isinstance(part, Tasks))

    @property
    def is_scalar(self) -> bool:
        """Whether it is a single point, which the caller gives to one thread or to all."""
        return _is_scalar(self.body)


def _is_scalar(body: Body) -> bool:
    return not any(isinstance(statement, Range | Tasks) for statement, _ in walk_body(body))


def shared_size(nbytes: int) -> int:
    return ceil_div(nbytes, SHARED_ALIGNMENT) * SHARED_ALIGNMENT


def lower_for_gpu(nest: Nest) -> GpuKernel:
    lowering = _GpuLowering(nest)
    body = lowering.body(nest, ())
    if not _is_scalar(body):
        body = load_ahead(on_threads(body))
    body, shared = keep_in_registers(body)
    kernel = assemble(insert_syncs(body, set(shared)), lowering.packings)
    offsets, end = {}, 0
    for slot in shared:
        offsets[slot] = end
        end += shared_size(slot.type.nbytes)
    return GpuKernel(kernel.body, kernel.params, kernel.written, kernel.packings, offsets, end)


class _GpuLowering(Lowering):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest)
        summed: dict[Value, set[int]] = defaultdict(set)
        for block in blocks(nest):
            for access in loads(block.expressions()):
                steps = (*block.reduction, *block.partial)
                summed[access.source].update(d for d, axis in enumerate(access.args) if axis in steps)
        for value, tile in self.tiles.items():
            self.tiles[value] = replace(tile, slot=_steps_outermost(tile.slot, summed[value]))

    def block(self, block: Block, around: tuple[For, ...]) -> Writes:
        bindings, _ = block_bindings(block, around)

        def bound(exprs: list[Expr]) -> list[Expr]:
            return substitute(exprs, bindings)

        # Packed last by thread and lane, the loads of a warp are one stretch of memory.
        order = [loop.var for loop in sorted(around, key=lambda loop: {"thread": 1, "vector": 2}.get(loop.kind, 0))]
        packed: dict[Expr, Expr] = {}
        for access in bound([node for node in reads(assign.value for assign in block.body) if is_packable(node)]):
            if isinstance(access, Read) and access.offset.vars:
                packed |= pack([access], order, self.packings)
        assigns = map_assigns(block.body, lambda exprs: substitute(bound(exprs), packed))

        # Points beyond an edge may compute what they like in a tile, but must not touch the memory outside.
        reducing = block.loops_of((*block.reduction, *block.partial))
        is_final = any(isinstance(assign.target, Slot) for assign in assigns)
        roomy = {packing.slot for packing in self.packings}
        kept: list[Expr] = []
        for guard in block.guards:
            _, simplified = block_bindings(replace(block, guards=(guard,)), around)
            if is_final or guard.vars & reducing:
                kept += simplified
            elif (edge := all_of(simplified)) is not TRUE:
                assigns = map_assigns(assigns, lambda exprs, edge=edge: mask_reads(exprs, edge.vars, edge, roomy))  # type: ignore[misc]
        return Writes(self.tiled(assigns), all_of(kept), self.tiled(map_assigns(block.init, bound)))


def _steps_outermost(slot: Slot, summed: set[int]) -> Slot:
    """The tile as one padded row for each step of the reduction that reads it."""
    shape = slot.type.shape
    outer, inner = sorted(summed), [d for d in range(len(shape)) if d not in summed]
    row = math.prod(shape[d] for d in inner)
    row += _PADDING if outer and row % (2 * _PADDING) == 0 else 0
    strides = dict(zip(inner, row_major_strides([shape[d] for d in inner]), strict=True))
    strides.update(zip(outer, row_major_strides([*(shape[d] for d in outer), row]), strict=False))
    size = row * math.prod(shape[d] for d in outer)
    return Slot(slot.name, Type(slot.dtype, (size,)), tuple(strides[d] for d in range(len(shape))))

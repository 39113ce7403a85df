"""Weights that stay in a block's shared memory from one run of a kernel to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from spritz.ir.expr import Expr, Var
from spritz.ir.index import linear, terms_of
from spritz.kernels.access import Slot, reads
from spritz.kernels.gpu.lower import GpuKernel
from spritz.kernels.gpu.threads import accesses, all_writes, relocate
from spritz.kernels.statements import Tasks, walk_body


class Share(NamedTuple):
    """The `size` elements from `start` on are all that a uTask reads of a constant."""

    start: Expr
    size: int


def task_vars(kernel: GpuKernel) -> tuple[Var, ...]:
    return next((part.vars for part, _ in walk_body(kernel.body) if isinstance(part, Tasks)), ())


def shares(kernel: GpuKernel) -> dict[Slot, Share]:
    """The packed constants of which each uTask reads one stretch that is known now."""
    offsets: dict[Slot, set[Expr]] = defaultdict(set)
    for writes, _ in all_writes(kernel.body):
        for slot, offset, _ in accesses(writes):
            offsets[slot].add(offset)
    found, tasks = {}, task_vars(kernel)
    for packing in kernel.packings:
        used = offsets[packing.slot]
        starts = {linear(pair for pair in terms_of(offset)[0].items() if pair[0] in tasks) for offset in used}
        if len(starts) == 1 and not reads(used):
            (start,) = starts
            # A load for the next round is never made in the last, so it does not reach further than the rest.
            strides = terms_of(start)[0].values()
            found[packing.slot] = Share(start, min(strides, default=packing.slot.type.size))
    return found


def with_resident(kernel: GpuKernel, slots: Collection[Slot]) -> GpuKernel:
    """`kernel` for a caller that passes, for each of `slots`, only the share of the block's one uTask."""
    starts = {slot: share.start for slot, share in shares(kernel).items() if slot in slots}
    moves = {slot: lambda offset, slot=slot: (slot, offset - starts[slot]) for slot in starts}
    return replace(kernel, body=relocate(kernel.body, moves))

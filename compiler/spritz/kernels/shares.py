"""Which part of each tensor each worker of a CPU team touches."""

from __future__ import annotations

import itertools

from spritz.ir.algebra import substitute
from spritz.ir.cost import points
from spritz.ir.expr import Var
from spritz.ir.value import Bounds
from spritz.kernels.access import Slot, reads
from spritz.kernels.nest import For, Nest, blocks, walk_nest
from spritz.kernels.sizes import size_tests

Shares = dict[tuple[Slot, bool], tuple[Bounds, ...]]
"""By slot and whether it is written, the first and last offset for each worker."""


def worker_shares(nest: Nest, workers: int) -> Shares:
    """Workers take equal runs of the uTasks, in order. Empty if the kernel has no parallel loop, or
    if a run-time size decides its length."""
    parallel = [node for node, _ in walk_nest(nest) if isinstance(node, For) and node.kind == "parallel"]
    parallel = [loop for loop in parallel if loop.var.extent > 1]
    if not parallel or size_tests(parallel[0], ()):
        return {}
    loops = [loop.var for loop in parallel]
    keys, offsets = [], []
    for block in blocks(nest):
        found = [(access.source, False, access.offset) for access in reads(block.expressions())]
        found += [(assign.target, True, assign.index[0]) for assign in block.body if isinstance(assign.target, Slot)]
        found = [entry for entry in found if not entry[0].is_constant]
        keys += [(slot, written) for slot, written, _ in found]
        offsets += substitute([offset for *_, offset in found], block.bindings)

    spans: dict[tuple[Slot, bool], list[Bounds]] = {key: [] for key in keys}
    for first, end in itertools.pairwise(points(loops) * worker // workers for worker in range(workers + 1)):
        low, high = first // points(loops[1:]), max(end - 1, first) // points(loops[1:])
        own = substitute(offsets, {loops[0]: Var("share", high - low + 1) + low})
        for key, parts in spans.items():
            bounds = [offset.bounds for other, offset in zip(keys, own, strict=True) if other == key]
            parts.append((min(start for start, _ in bounds), max(stop for _, stop in bounds)))
    return {key: tuple(parts) for key, parts in spans.items()}

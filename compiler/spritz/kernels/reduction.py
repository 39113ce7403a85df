"""Schedule primitives for reductions, and the post-processor that takes their inits apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from spritz.errors import ScheduleError
from spritz.ir.algebra import substitute
from spritz.ir.expr import Load, Var, loads
from spritz.ir.value import Type, Value
from spritz.kernels.nest import (
    Assign,
    Block,
    For,
    Nest,
    blocks,
    clone_loops,
    find_block,
    find_loop,
    map_assigns,
    splice,
    wrap,
)


def _is_proper_reduction(block: Block) -> bool:
    """Whether the init sets just the elements that the body then accumulates in, and nothing else sees them."""
    targets = [(assign.target, assign.index) for assign in block.body]
    written = {target for target, _ in targets}
    return (
        targets == [(assign.target, assign.index) for assign in block.init]
        and all(assign.combiner and assign.index == block.spatial for assign in block.body)
        and not any(node.source in written for node in loads(block.expressions()))
        and not block.loops_of(block.spatial) & block.loops_of(block.reduction)
    )


def _reduction_from(nest: Nest, block: str, loop: str) -> tuple[Block, Sequence[For]]:
    """A reduction that is complete within `loop`, and its loops from `loop` inward."""
    node, around = find_block(nest, block)
    first, _ = find_loop(nest, loop)
    if first not in around:
        raise ScheduleError(f"{loop} does not enclose {block}")
    if not _is_proper_reduction(node):
        raise ScheduleError(f"{block} is not a proper reduction")
    depth = around.index(first)
    for outer in around[:depth]:
        if outer.var in node.loops_of(node.reduction):
            raise ScheduleError(f"{outer.var.name}, outside {loop}, feeds a reduction axis of {block}")
    return node, around[depth:]


def _beside(block: Block, loops: Sequence[For], name: str, body: tuple[Assign, ...]) -> tuple[list[For], Block]:
    """A block over `block`'s spatial axes, and clones of those of `loops` that feed them.

    The clones keep their kinds, and the block keeps only the guards that need none of the other loops.
    """
    feeding = block.loops_of(block.spatial)
    dropped = {loop.var for loop in loops} - feeding
    clones, renaming = clone_loops((loop for loop in loops if loop.var in feeding), name)
    dropped_guards = dropped | block.loops_of(block.partial)
    guards = tuple(guard for guard in block.guards if not guard.vars & dropped_guards)
    bindings = {axis: block.bindings[axis] for axis in block.spatial}
    return clones, Block(name, block.spatial, (), bindings, body, guards=guards).rebound(renaming)


def _retargeted(block: Block, spatial: tuple[Var, ...]) -> tuple[Block, list[Load]]:
    """`block` accumulating in new temporaries indexed by `spatial`, and the loads that read them back."""
    shape = tuple(axis.extent for axis in spatial)
    results = [Load(Value(Type(assign.value.dtype, shape)), spatial) for assign in block.body]
    init, body = (
        tuple(replace(old, target=new.source, index=spatial) for old, new in zip(part, results, strict=True))
        for part in (block.init, block.body)
    )
    return replace(block, spatial=spatial, init=init, body=body), results


def decompose_reduction(nest: Nest, block: str, loop: str) -> Nest:
    """Move a reduction's init into the block ``{block}_init``, just before `loop`::

        for k:                              for init_j: c[init_j] = 0
          for j:                      ->    for k:
            init: c[j] = 0                    for j: c[j] += a[k] * b[k, j]
            c[j] += a[k] * b[k, j]

    Refuses when `loop` does not enclose the block, when the block is not a proper reduction, and when a loop
    outside `loop` feeds a reduction axis, since the init would then run again in mid-sum.
    """
    node, loops = _reduction_from(nest, block, loop)
    clones, init = _beside(node, loops, f"{block}_init", node.init)
    update = splice((loops[0],), node, (replace(node, init=(), is_update=True),))
    return splice(nest, loops[0], (*wrap(clones, (init,)), *update))


def cache_write(nest: Nest, block: str, loop: str) -> Nest:
    """Accumulate in temporaries of their own, which ``{block}_store`` copies out after `loop`.

    With `loop`'s inner spatial loops unrolled, the new temporaries are registers.
    """
    node, loops = _reduction_from(nest, block, loop)
    cached, results = _retargeted(node, node.spatial)
    copies = tuple(replace(old, value=new, combiner=None) for old, new in zip(node.body, results, strict=True))
    clones, store = _beside(node, loops, f"{block}_store", copies)
    return splice(nest, loops[0], (*splice((loops[0],), node, (cached,)), *wrap(clones, (store,))))


def rfactor(nest: Nest, block: str, loop: str) -> Nest:
    """Keep a partial result for each iteration of the reduction loop `loop`, which thereby becomes spatial.

    The block ``{block}_total`` combines them in its own loop ``{block}_total_{loop}``, after the reduction.
    """
    node, around = find_block(nest, block)
    reducing = [outer for outer in around if outer.var in node.loops_of(node.reduction)]
    factored, _ = find_loop(nest, loop)
    if factored not in reducing:
        raise ScheduleError(f"{loop} feeds no reduction axis of {block}")
    node, loops = _reduction_from(nest, block, reducing[0].var.name)

    axes = {outer.var: Var(f"v_{outer.var.name}", outer.var.extent) for outer in reducing}
    part = axes[factored.var]
    positions = substitute([node.bindings[axis] for axis in node.reduction], axes)
    moved = dict(zip(node.reduction, positions, strict=True))
    partial, results = _retargeted(node, (*node.spatial, part))
    partial = replace(
        partial,
        reduction=tuple(axis for axis in axes.values() if axis is not part),
        partial=(*node.partial, part),
        bindings={**{axis: node.bindings[axis] for axis in node.spatial}, **{v: k for k, v in axes.items()}},
        body=map_assigns(partial.body, lambda exprs: substitute(exprs, moved)),
    )

    name = f"{block}_total"
    sums = tuple(replace(old, value=new) for old, new in zip(node.body, results, strict=True))
    clones, total = _beside(node, loops, name, sums)
    parts, renaming = clone_loops([For(factored.var, ())], name)
    bindings = {**total.bindings, part: renaming[factored.var]}
    total = replace(total, reduction=(part,), bindings=bindings, init=node.init)
    return splice(nest, loops[0], (*splice((loops[0],), node, (partial,)), *wrap([*clones, *parts], (total,))))


def rewrite_reduction_block(nest: Nest) -> Nest:
    """Decompose every reduction at its outermost loop that is not purely spatial.

    A reduction with an axis bound to GPU threads or blocks is left whole: it becomes a cross-thread reduction.
    """
    for name in [block.name for block in blocks(nest) if block.init]:
        block, around = find_block(nest, name)
        reducing = [loop for loop in around if loop.var in block.loops_of(block.reduction)]
        if not any(loop.kind in ("block", "thread") for loop in reducing):
            nest = decompose_reduction(nest, name, (reducing or around[-1:])[0].var.name)
    return nest

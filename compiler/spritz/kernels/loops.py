"""Schedule primitives that reshape loops. Each returns a new nest or raises ScheduleError."""

from __future__ import annotations

from dataclasses import replace

from spritz.errors import ScheduleError
from spritz.ir.expr import Var, loads
from spritz.ir.index import ceil_div
from spritz.kernels.nest import (
    Block,
    For,
    Kind,
    Nest,
    blocks,
    clone_loops,
    find_block,
    find_loop,
    map_blocks,
    splice,
    wrap,
)


def split(nest: Nest, loop: str, factor: int) -> Nest:
    """``for i in range(n)`` becomes ``for io in range(ceil(n / factor)): for ii in range(factor)``.

    Where `factor` does not divide `n`, the blocks inside gain the guard ``io * factor + ii < n``.
    """
    node, _ = find_loop(nest, loop)
    if factor < 1 or node.kind != "serial":
        raise ScheduleError(f"only a serial loop splits, by a positive factor: {loop} is {node.kind}, by {factor}")
    outer, inner = Var(f"{loop}o", ceil_div(node.var.extent, factor)), Var(f"{loop}i", factor)
    position = outer * factor + inner
    guards = (position < node.var.extent,) if node.var.extent % factor else ()

    def rebind(block: Block) -> Block:
        moved = block.rebound({node.var: position})
        return replace(moved, guards=moved.guards + guards)

    return splice(nest, node, (For(outer, (For(inner, map_blocks(node.body, rebind)),)),))


def fuse(nest: Nest, outer: str, inner: str) -> Nest:
    """``for i in range(n): for j in range(m)`` becomes ``for if_ in range(n * m)``, named ``{outer}f``."""
    first, second = find_loop(nest, outer)[0], find_loop(nest, inner)[0]
    if first.body != (second,) or not first.kind == second.kind == "serial":
        raise ScheduleError(f"{inner} must be all that {outer} holds, and both must be serial")
    for block in blocks(second.body):
        if len({loop.var in block.loops_of(block.reduction) for loop in (first, second)}) > 1:
            raise ScheduleError(f"one of {outer} and {inner} is spatial for {block.name} and the other is not")
    fused, size = Var(f"{outer}f", first.var.extent * second.var.extent), second.var.extent
    digits = {first.var: fused // size, second.var: fused % size}
    return splice(nest, first, (For(fused, map_blocks(second.body, lambda block: block.rebound(digits))),))


def reorder(nest: Nest, *order: str) -> Nest:
    """Put the named loops in this order, in the places that they hold between them."""
    if len(set(order)) != len(order):
        raise ScheduleError("a loop is named twice")
    if not order:
        return nest
    found = [find_loop(nest, name) for name in order]
    named = [loop for loop, _ in found]
    innermost, around = max(found, key=lambda pair: len(pair[1]))
    chain = [*around[min(len(outer) for _, outer in found) :], innermost]
    if any(loop not in chain for loop in named) or any(len(loop.body) > 1 for loop in chain[:-1]):
        raise ScheduleError(f"{', '.join(order)} are not in one perfect nest")
    remaining = iter(named)
    reordered = [next(remaining) if loop in named else loop for loop in chain]
    for block in blocks(innermost.body):
        before, after = ([loop for loop in way if loop.var in block.ordered_loops] for way in (chain, reordered))
        if before != after:
            raise ScheduleError(f"{block.name} may write an element twice, so its order must stay")
    return splice(nest, chain[0], wrap(reordered, innermost.body))


def _annotate(nest: Nest, loop: str, kind: Kind, *, may_reduce: bool) -> Nest:
    node, _ = find_loop(nest, loop)
    for block in blocks(node.body):
        if node.var in (block.ordered_loops if may_reduce else block.loops_of(block.reduction)):
            raise ScheduleError(f"{loop} cannot be {kind}: its iterations write the same element of {block.name}")
    return splice(nest, node, (replace(node, kind=kind),))


def unroll(nest: Nest, loop: str) -> Nest:
    node, _ = find_loop(nest, loop)
    return splice(nest, node, (replace(node, kind="unrolled"),))


def vectorize(nest: Nest, loop: str) -> Nest:
    """Run an innermost loop as the lanes of one vector. On a reduction axis, the lanes are then combined."""
    if any(isinstance(node, For) for node in find_loop(nest, loop)[0].body):
        raise ScheduleError(f"{loop} is not an innermost loop")
    return _annotate(nest, loop, "vector", may_reduce=True)


def parallelize(nest: Nest, loop: str) -> Nest:
    """Spread a spatial loop over the CPU team. Parallel loops are outermost and make one range of uTasks."""
    _, around = find_loop(nest, loop)
    if len(nest) > 1 or any(outer.kind != "parallel" or len(outer.body) > 1 for outer in around):
        raise ScheduleError(f"{loop} must hold the whole kernel, inside parallel loops only")
    return _annotate(nest, loop, "parallel", may_reduce=False)


def bind(nest: Nest, loop: str, level: Kind) -> Nest:
    """Give each GPU ``block`` or ``thread`` an iteration. On a reduction axis they then combine their parts."""
    if level not in ("block", "thread"):
        raise ScheduleError(f"a loop binds to block or thread, not {level}")
    return _annotate(nest, loop, level, may_reduce=True)


def compute_at(nest: Nest, block: str, loop: str) -> Nest:
    """Compute a block's temporaries inside their consumer's `loop`, only as far as one iteration needs them::

    for i: t[i] = ...                      for io:
    for io: for ii: use(t[io, ii])    ->     for block_ii: t[io, block_ii] = ...
                                             for ii: use(t[io, ii])
    """
    producer, own_loops = find_block(nest, block)
    written = {assign.target for assign in producer.body}
    uses = {b: found for b in blocks(nest) if (found := [n for n in loads(b.expressions()) if n.source in written])}
    if len(uses) != 1:
        raise ScheduleError(f"{block} needs exactly one consumer, and has {len(uses)}")
    ((consumer, accesses),) = uses.items()
    target, around = find_loop(nest, loop)[0], find_block(nest, consumer.name)[1]
    if target not in around or any(len(own.body) > 1 for own in own_loops):
        raise ScheduleError(f"{loop} must enclose {consumer.name}, and {block} must have its loops to itself")
    if any(access.args != producer.spatial for access in accesses) or producer.guards:
        raise ScheduleError(f"{consumer.name} must read {block} at its own axes, and {block} must be unguarded")
    depth = around.index(target) + 1
    feeding = consumer.loops_of(producer.spatial)
    clones, renaming = clone_loops((inner for inner in around[depth:] if inner.var in feeding), block)
    needed = consumer.rebound(renaming)
    visible = {outer.var for outer in (*around[:depth], *clones)}
    moved = replace(
        producer,
        bindings={**producer.bindings, **{axis: needed.bindings[axis] for axis in producer.spatial}},
        guards=tuple(guard for guard in needed.guards if guard.vars <= visible),
    )
    reducing = [own for own in own_loops if own.var in producer.loops_of(producer.reduction)]
    place = target.body.index(around[depth] if depth < len(around) else consumer)
    body = (*target.body[:place], *wrap([*clones, *reducing], (moved,)), *target.body[place:])
    return splice(splice(nest, producer, ()), target, (replace(target, body=body),))

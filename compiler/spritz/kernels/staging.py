"""The schedule primitive that copies an operand nearer before it is used."""

from __future__ import annotations

from dataclasses import replace

from spritz.errors import ScheduleError
from spritz.ir.algebra import substitute
from spritz.ir.expr import Load, loads, walk
from spritz.ir.value import Type, Value
from spritz.kernels.access import Read
from spritz.kernels.nest import Assign, Block, Nest, clone_loops, find_block, find_loop, map_assigns, splice, wrap


def operands(block: Block) -> list[Read]:
    """The block's reads of memory, apart from those that only compute the address of another."""
    nodes = walk((assign.value for assign in block.body), lambda node: not isinstance(node, Read))
    return [node for node in nodes if isinstance(node, Read)]


def cache_read(nest: Nest, block: str, operand: int, loop: str, name: str) -> Nest:
    """Fetch what one iteration of `loop` needs of ``operands(block)[operand]`` first, in the block `name`::

        for ko:                               for ko:
          for ki: for j:               ->       for name_ki: t[name_ki] = a[ko, name_ki]
            c[j] += a[ko, ki] * b[...]          for ki: for j: c[j] += t[ki] * b[...]

    The temporary is a GPU thread's registers if `loop` lies inside the thread loops, else shared memory.
    """
    consumer, around = find_block(nest, block)
    target, _ = find_loop(nest, loop)
    if target not in around or not 0 <= operand < len(operands(consumer)):
        raise ScheduleError(f"{loop} must enclose {block}, which must have an operand {operand}")
    access = operands(consumer)[operand]
    if loads([access]):
        raise ScheduleError(f"operand {operand} of {block} has an address that another block computes")
    own_axes = dict.fromkeys([*consumer.partial, *consumer.reduction, *consumer.spatial])
    axes = tuple(axis for axis in own_axes if axis in access.vars)
    copy = Load(Value(Type(access.dtype, tuple(axis.extent for axis in axes))), axes)

    depth = around.index(target) + 1
    feeding = consumer.loops_of(axes)
    clones, renaming = clone_loops((inner for inner in around[depth:] if inner.var in feeding), name)
    visible = feeding | {outer.var for outer in around[:depth]}
    guards = tuple(guard for guard in consumer.guards if guard.vars <= visible)
    bindings = {axis: consumer.bindings[axis] for axis in axes}
    producer = Block(name, axes, (), bindings, (Assign(copy.source, axes, access),), guards=guards).rebound(renaming)

    reading = replace(consumer, body=map_assigns(consumer.body, lambda exprs: substitute(exprs, {access: copy})))
    place = target.body.index(around[depth] if depth < len(around) else consumer)
    body = (*target.body[:place], *wrap(clones, (producer,)), *splice(target.body[place:], consumer, (reading,)))
    return splice(nest, target, (replace(target, body=body),))

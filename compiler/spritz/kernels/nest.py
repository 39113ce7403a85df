"""Loop nests around blocks, after TVM's TensorIR.

A block says what is computed at one point of its own axes. The loops around it only say in which order the
points are visited, through the block's bindings, so reshaping loops never touches what is computed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from spritz.errors import ScheduleError
from spritz.ir.algebra import TRUE, substitute
from spritz.ir.cost import instructions
from spritz.ir.expr import Expr, Var
from spritz.ir.value import Value
from spritz.kernels.access import Read, Slot

Kind = Literal["serial", "unrolled", "vector", "parallel", "block", "thread"]
"""How a loop runs. ``parallel`` spreads it over a CPU team; ``block`` and ``thread`` bind it on a GPU."""


@dataclass(frozen=True)
class Assign:
    """``target[index] = value`` where `mask` holds, or ``combiner(target[index], value)``.

    A slot is indexed by one flat offset. A `Value` is a temporary of the kernel, indexed by block axes.
    """

    target: Slot | Value
    index: tuple[Expr, ...]
    value: Expr
    combiner: str | None = None
    mask: Expr = TRUE

    def expressions(self) -> list[Expr]:
        return [self.value, self.mask, *self.index]


def map_assigns(assigns: Sequence[Assign], function: Callable[[list[Expr]], list[Expr]]) -> tuple[Assign, ...]:
    """Rewrite all expressions in one call, so that what they share stays shared."""
    new = iter(function([expr for assign in assigns for expr in assign.expressions()]))
    return tuple(
        replace(assign, value=next(new), mask=next(new), index=tuple(next(new) for _ in assign.index))
        for assign in assigns
    )


@dataclass(frozen=True, eq=False)
class Block:
    """Runs `body` where all `guards` hold. Every read of the body comes before its first write.

    Points that differ in a `spatial` axis write different elements. With an `init`, which runs before the
    first point of the `reduction` axes, the block is a reduction and those may be visited in any order.
    Without one they are the axes of a scatter, and their order matters.
    """

    name: str
    spatial: tuple[Var, ...]
    reduction: tuple[Var, ...]
    bindings: Mapping[Var, Expr]
    body: tuple[Assign, ...]
    init: tuple[Assign, ...] = ()
    guards: tuple[Expr, ...] = ()
    """In terms of the loops, like `bindings`."""
    partial: tuple[Var, ...] = ()
    """Spatial axes that number partial results. All of their elements are used, even those that guards skip."""
    needed: tuple[Expr, ...] = ()
    """Conditions on the spatial axes. Where one fails nothing uses the result, so the work may be skipped."""
    is_update: bool = False
    """A reduction whose init has moved to a block of its own."""

    def loops_of(self, axes: Iterable[Var]) -> frozenset[Var]:
        """The loop variables that feed `axes`."""
        return frozenset().union(*(self.bindings[axis].vars for axis in axes))

    @property
    def ordered_loops(self) -> frozenset[Var]:
        return frozenset() if self.init or self.is_update else self.loops_of(self.reduction)

    @property
    def arithmetic(self) -> int:
        """Roughly the instructions at one point, and at least one for each assignment."""
        return max(len(self.body), instructions((assign.value for assign in self.body), Read))

    def expressions(self) -> list[Expr]:
        return [expr for assign in self.body for expr in assign.expressions()]

    def rebound(self, loops: Mapping[Var, Expr]) -> Block:
        """The block with its loop variables replaced."""
        new = substitute([*self.bindings.values(), *self.guards], loops)
        bindings = dict(zip(self.bindings, new, strict=False))
        return replace(self, bindings=bindings, guards=tuple(new[len(bindings) :]))


@dataclass(frozen=True, eq=False)
class For:
    var: Var
    body: tuple[Node, ...]
    kind: Kind = "serial"


Node = For | Block
Nest = tuple[Node, ...]
"""A whole kernel. Loops and blocks are found by name."""


def wrap(loops: Iterable[For], body: Nest) -> Nest:
    """`body` inside copies of `loops`, outermost first."""
    for loop in reversed(list(loops)):
        body = (replace(loop, body=body),)
    return body


def walk_nest(nest: Nest, around: tuple[For, ...] = ()) -> Iterator[tuple[Node, tuple[For, ...]]]:
    """Each node with the loops around it, outermost first."""
    for node in nest:
        yield node, around
        if isinstance(node, For):
            yield from walk_nest(node.body, (*around, node))


def blocks(nest: Nest) -> list[Block]:
    return [node for node, _ in walk_nest(nest) if isinstance(node, Block)]


def find_block(nest: Nest, name: str) -> tuple[Block, tuple[For, ...]]:
    for node, around in walk_nest(nest):
        if isinstance(node, Block) and node.name == name:
            return node, around
    raise ScheduleError(f"there is no block {name}")


def find_loop(nest: Nest, name: str) -> tuple[For, tuple[For, ...]]:
    for node, around in walk_nest(nest):
        if isinstance(node, For) and node.var.name == name:
            return node, around
    raise ScheduleError(f"there is no loop {name}")


def splice(nest: Nest, old: Node, new: Nest) -> Nest:
    """`nest` with `new` in the place of `old`. Loops left empty disappear."""
    result: list[Node] = []
    for node in nest:
        if node is old:
            result += new
        elif isinstance(node, Block) or (body := splice(node.body, old, new)) == node.body:
            result.append(node)
        elif body:
            result.append(replace(node, body=body))
    return tuple(result)


def map_blocks(nest: Nest, function: Callable[[Block], Block]) -> Nest:
    return tuple(
        function(node) if isinstance(node, Block) else replace(node, body=map_blocks(node.body, function))
        for node in nest
    )


def clone_loops(loops: Iterable[For], owner: str) -> tuple[list[For], dict[Var, Expr]]:
    """Copies of `loops` named ``{owner}_{loop}``, and the substitution that moves a block into them."""
    pairs = [(loop, Var(f"{owner}_{loop.var.name}", loop.var.extent)) for loop in loops]
    return [For(var, (), loop.kind) for loop, var in pairs], {loop.var: var for loop, var in pairs}


def in_own_loops(name: str, spatial: Sequence[Var], reduction: Sequence[Var], **fields: object) -> Nest:
    """A block inside one loop ``{name}_{axis}`` for each of its axes."""
    loops, bindings = clone_loops((For(axis, ()) for axis in (*spatial, *reduction)), name)
    return wrap(loops, (Block(name, tuple(spatial), tuple(reduction), bindings, **fields),))  # type: ignore[arg-type]

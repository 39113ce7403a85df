"""What thread loops leave open: where temporaries live, and where the block must wait.

A kernel still means what it would with every loop serial. Directly nested thread loops form a *team loop*, whose
iterations are the block's first threads in row-major order. What lies around team loops, all threads run.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from spritz.ir.algebra import substitute
from spritz.ir.cost import points
from spritz.ir.expr import Expr, Var
from spritz.ir.index import flatten, integer, linear, terms_of
from spritz.ir.value import Type
from spritz.kernels.access import Slot, read, reads
from spritz.kernels.nest import Assign, map_assigns
from spritz.kernels.statements import (
    Body,
    Declare,
    Range,
    Statement,
    Sync,
    Tasks,
    Writes,
    substitute_body,
    walk_body,
)

Relocation = Callable[[Expr], tuple[Slot, Expr]]
"""Gives the new slot and offset for an offset."""

_Use = tuple[Slot, bool]
"""A temporary, and whether it is written."""


def is_team_loop(statement: Statement) -> bool:
    return isinstance(statement, Range) and statement.kind == "thread"


def all_writes(body: Body) -> Iterator[tuple[Writes, tuple[Range, ...]]]:
    return ((statement, around) for statement, around in walk_body(body) if isinstance(statement, Writes))


def accesses(writes: Writes) -> Iterator[tuple[Slot, Expr, bool]]:
    """Each slot and offset, and whether it is written."""
    yield from ((access.source, access.offset, False) for access in reads(writes.expressions()))
    yield from ((assign.target, assign.index[0], True) for assign in writes.assigns if isinstance(assign.target, Slot))


def _map_writes(body: Body, function: Callable[[Writes], Writes]) -> Body:
    return tuple(
        function(part) if isinstance(part, Writes) else part if isinstance(part, Sync) else _inside(part, function)
        for part in body
    )


def _inside(statement: Statement, function: Callable[[Writes], Writes]) -> Statement:
    assert isinstance(statement, Range | Tasks | Declare)
    return replace(statement, body=_map_writes(statement.body, function))


def relocate(body: Body, moves: Mapping[Slot, Relocation]) -> Body:
    """`body` with every access to a slot of `moves` redirected."""

    def redirect(exprs: list[Expr]) -> list[Expr]:
        moved: dict[Expr, Expr] = {}
        for access in reads(exprs):
            if access.source in moves:
                offset, mask = substitute(access.args, moved)
                moved[access] = read(*moves[access.source](offset), mask, access.bounds)
        return substitute(exprs, moved)

    def retarget(assign: Assign) -> Assign:
        if not isinstance(assign.target, Slot) or assign.target not in moves:
            return assign
        slot, offset = moves[assign.target](assign.index[0])
        return replace(assign, target=slot, index=(offset,))

    def rewrite(writes: Writes) -> Writes:
        assigns, init = (tuple(map(retarget, map_assigns(part, redirect))) for part in (writes.assigns, writes.init))
        return Writes(assigns, writes.guard, init)

    return _map_writes(body, rewrite)


def on_threads(body: Body) -> Body:
    """Put all work inside team loops: what has none goes to the first thread."""
    result: list[Statement] = []
    for statement in body:
        if is_team_loop(statement):
            result.append(statement)
        elif any(is_team_loop(inner) or isinstance(inner, Tasks) for inner, _ in walk_body((statement,))):
            assert isinstance(statement, Range | Tasks | Declare)
            result.append(replace(statement, body=on_threads(statement.body)))
        else:
            result.append(Range(Var("first", 1), "thread", (statement,)))
    return tuple(result)


def load_ahead(body: Body) -> Body:
    """Let the copies that open each trip of a loop travel, into registers, during the trip before::

    for k:                            held = memory[0]
      tile = memory[k]         ->     for k:
      use(tile)                         tile = held; held = memory[k + 1]
                                        use(tile)
    """
    temporaries = {statement.slot for statement, _ in walk_body(body) if isinstance(statement, Declare)}

    def is_copy(statement: Statement) -> bool:
        found = [writes for writes, _ in all_writes((statement,))]
        if not is_team_loop(statement) or len(found) > 1:
            return False
        uses = [(slot in temporaries, written) for slot, _, written in accesses(found[0])]
        return uses.count((True, True)) == 1 < len(uses) and set(uses) == {(True, True), (False, False)}

    def visit(statement: Statement) -> Statement:
        if is_team_loop(statement) or not isinstance(statement, Range | Tasks | Declare):
            return statement
        loop = replace(statement, body=tuple(map(visit, statement.body)))
        return _rotated(loop, is_copy) if isinstance(loop, Range) else loop

    return tuple(map(visit, body))


def _rotated(loop: Range, is_copy: Callable[[Statement], bool]) -> Statement:
    declared, body = [], loop.body
    while len(body) == 1 and isinstance(body[0], Declare):
        declared.append(body[0].slot)
        body = body[0].body
    count = next((place for place, statement in enumerate(body) if not is_copy(statement)), 0)
    if not count or any(around[-1].kind == "serial" for _, around in all_writes(body[:count])):
        return loop
    held, fetches, commits = zip(*map(_through_registers, body[:count]), strict=True)
    not_last = loop.var < loop.var.extent - 1
    following = substitute_body(fetches, {loop.var: loop.var + 1})
    following = _map_writes(following, lambda writes: replace(writes, guard=writes.guard & not_last))
    inner = _declaring(declared, (*commits, *following, *body[count:]))
    return _declaring(held, (*substitute_body(fetches, {loop.var: integer(0)}), replace(loop, body=inner)))[0]


def _through_registers(copy: Statement) -> tuple[Slot, Statement, Statement]:
    """A new temporary, and `copy` in two halves: into that, and out of it."""
    ((writes, around),) = all_writes((copy,))
    (assign,) = writes.assigns
    assert isinstance(assign.target, Slot)
    loops = [loop.var for loop in around]
    held = Slot(f"{assign.target.name}_next", Type(assign.target.dtype, (points(loops),)), (1,))
    offset = flatten(loops, [var.extent for var in loops])
    halves = replace(assign, target=held, index=(offset,)), replace(assign, value=read(held, offset))
    fetch, commit = (_map_writes((copy,), lambda old, new=half: replace(old, assigns=(new,)))[0] for half in halves)  # type: ignore[misc]
    return held, fetch, commit


def _declaring(slots: Sequence[Slot], body: Body) -> Body:
    for slot in slots:
        body = (Declare(slot, body),)
    return body


def keep_in_registers(body: Body) -> tuple[Body, list[Slot]]:
    """Shrink each temporary whose elements stay with one thread to that thread's part. Returns the others too."""
    depths = {s.slot: len(around) for s, around in walk_body(body) if isinstance(s, Declare)}
    patterns: dict[Slot, set[object]] = defaultdict(set)
    threads: set[Expr] = set()
    for writes, around in all_writes(body):
        threads.update(loop.var for loop in around if loop.kind == "thread")
        for slot, offset, _ in accesses(writes):
            if slot in depths:
                team = [loop.var for loop in around[depths[slot] :] if loop.kind == "thread" and loop.var.extent > 1]
                patterns[slot].add(_pattern(offset, team))
    inside = {s.slot for s, around in walk_body(body) if isinstance(s, Declare) and any(map(is_team_loop, around))}

    smaller: dict[Slot, Slot] = {}
    moves: dict[Slot, Relocation] = {}
    for slot, found in patterns.items():
        if len(found) == 1 and isinstance(pattern := found.pop(), tuple):
            smaller[slot], moves[slot] = _compacted(slot, pattern[1], threads)

    def redeclare(statement: Statement) -> Statement:
        if not isinstance(statement, Range | Tasks | Declare):
            return statement
        inner = replace(statement, body=tuple(map(redeclare, statement.body)))
        return replace(inner, slot=smaller.get(inner.slot, inner.slot)) if isinstance(inner, Declare) else inner

    shared = [slot for slot in depths if slot not in moves and slot not in inside]
    return tuple(map(redeclare, relocate(body, moves))), shared


def _pattern(offset: Expr, team: Sequence[Var]) -> tuple[object, tuple[tuple[int, int], ...]] | None:
    """The extent and stride of each thread loop, then the stride and extent of each other loop in `offset`.

    Two accesses with one pattern touch an element from the same thread. None if several threads may touch one.
    """
    terms, start = terms_of(offset)
    if start or not all(isinstance(term, Var) for term in terms) or not all(var in terms for var in team):
        return None
    owner = tuple((var.extent, terms.pop(var)) for var in team)
    return owner, tuple(sorted((stride, term.bounds[1] + 1) for term, stride in terms.items()))


def _compacted(slot: Slot, digits: Sequence[tuple[int, int]], threads: Set[Expr]) -> tuple[Slot, Relocation]:
    extents = [extent for _, extent in digits]
    strides = {stride: math.prod(extents[:place]) for place, (stride, _) in enumerate(digits)}
    small = Slot(slot.name, Type(slot.dtype, (math.prod(extents),)), (1,))
    return small, lambda offset: (
        small,
        linear((term, strides[stride]) for term, stride in terms_of(offset)[0].items() if term not in threads),
    )


def insert_syncs(body: Body, shared: Set[Slot]) -> Body:
    """Wait between two team loops that use the same shared temporary, if either writes it."""

    def sequence(body: Body, pending: frozenset[_Use]) -> tuple[Body, frozenset[_Use]]:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Range | Tasks | Declare) and not is_team_loop(statement):
                inner, after = sequence(statement.body, pending)
                while not isinstance(statement, Declare) and not after <= pending:
                    pending |= after
                    inner, after = sequence(statement.body, pending)
                result.append(replace(statement, body=inner))
                pending = after
                continue
            found = (access for writes, _ in all_writes((statement,)) for access in accesses(writes))
            uses = frozenset((slot, written) for slot, _, written in found if slot in shared)
            if any((slot, True) in pending or (written and (slot, False) in pending) for slot, written in uses):
                result.append(Sync())
                pending = frozenset()
            result.append(statement)
            pending |= uses
        return tuple(result), pending

    return sequence(body, frozenset())[0]

"""Getting conditions out of inner loops: ragged edges, zero padding and the seams of concatenations.

A loop is cut where a condition that would be tested in the innermost loops stops or starts being decided, and
what is left of the guards moves as far out as it can.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from spritz.ir.algebra import TRUE, all_of, conjuncts
from spritz.ir.expr import Var, walk
from spritz.ir.index import excess_of, integer, terms_of
from spritz.kernels.statements import (
    Body,
    Declare,
    Let,
    Prefetch,
    Range,
    Statement,
    Tasks,
    When,
    Writes,
    substitute_body,
    walk_body,
)

_COPIES = 16  # How many versions of one statement cutting may make.


def partition(body: Body, copies: int = _COPIES) -> Body:
    return tuple(part for statement in body for part in _partition(statement, copies))


def _partition(statement: Statement, copies: int) -> Iterator[Statement]:
    match statement:
        case Tasks():
            yield replace(statement, body=_branch_on(statement.vars, statement.body, copies))
        case Range(kind="serial"):
            pieces = _pieces(statement, copies)
            for var, _, body in pieces:
                inner = partition(body, copies // len(pieces))
                yield from inner if var is None else _hoist_guards(Range(var, "serial", inner))
        case Range():
            yield from _hoist_guards(replace(statement, body=partition(statement.body, copies)))
        case Declare() | When():
            yield replace(statement, body=partition(statement.body, copies))
        case _:
            yield statement


def _branch_on(vars: tuple[Var, ...], body: Body, copies: int) -> Body:
    """uTasks are handed out as one range, so their loops are cut by branching."""
    if not vars:
        return partition(body, copies)
    first, rest = vars[0], vars[1:]
    pieces = _pieces(Range(first, "serial", body), copies)
    if len(pieces) == 1:
        return _branch_on(rest, body, copies)
    branches = []
    for var, span, piece in pieces:
        inner = _branch_on(rest, piece, copies // len(pieces))
        inside = (first >= span.start) & (first < span.stop)
        branches.append(When(inside, inner if var is None else (Let(var, first - span.start, inner),)))
    return tuple(branches)


def _pieces(loop: Range, copies: int) -> list[tuple[Var | None, range, Body]]:
    """Each piece's variable, unless it has one iteration, its part of the loop, and its body."""
    cuts = sorted({cut for cut in _cuts(loop) if 0 < cut < loop.var.extent})
    if not 0 < len(cuts) < copies:
        return [(loop.var, range(loop.var.extent), loop.body)]
    pieces = []
    for start, stop in itertools.pairwise([0, *cuts, loop.var.extent]):
        var = Var(f"{loop.var.name}_from{start}", stop - start) if stop - start > 1 else None
        position = integer(start) if var is None else var + start
        pieces.append((var, range(start, stop), substitute_body(loop.body, {loop.var: position})))
    return [piece for piece in pieces if piece[2]]


def _cuts(loop: Range) -> Iterator[int]:
    for statement, around in walk_body((loop,)):
        if not isinstance(statement, Writes):
            continue
        rolled = [place for place, outer in enumerate(around) if outer.kind == "serial"]
        hot = {outer.var for outer in around[rolled[-1] :]}
        inner = {outer.var for outer in around}
        for node in walk(statement.expressions()):
            if loop.var in node.vars and node.vars & hot and (excess := excess_of(node)) is not None:
                terms, _ = terms_of(excess)
                if loop.var in terms and terms.keys() <= inner:
                    step = terms[loop.var]
                    for rest in (excess - loop.var * step).bounds:
                        # The first iteration at which step * var + rest changes sign.
                        yield -(rest // step) if step > 0 else rest // -step + 1


def _hoist_guards(loop: Range) -> Body:
    """Test before `loop` what guards all the work in it and does not depend on it."""
    work = [statement for statement in loop.body if not isinstance(statement, Prefetch)]
    only = work[0] if len(work) == 1 else None
    if not isinstance(only, When | Writes) or (isinstance(only, Writes) and only.init):
        return (loop,) if loop.body else ()
    parts = conjuncts(only.condition if isinstance(only, When) else only.guard)
    fixed = [part for part in parts if loop.var not in part.vars]
    rest = all_of(part for part in parts if part not in fixed)
    if isinstance(only, Writes):
        body: Body = (replace(only, guard=rest),)
    else:
        body = only.body if rest is TRUE else (When(rest, only.body),)
    body += tuple(statement for statement in loop.body if statement is not only)
    return (When(all_of(fixed), (replace(loop, body=body),)),) if fixed else (loop,)

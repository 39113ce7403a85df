"""Prefetching for CPU kernels whose operands come from beyond a core's own cache.

Weights that are used once are asked for a few lines ahead. While a reduction goes over a panel of weights from memory
many times, it asks for the next, a little on every step. What the epilogue will touch is asked for before the
reduction starts. A little that other workers have just written is asked for at once, so that its lines cross side by
side.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from spritz.ir.algebra import substitute
from spritz.ir.cost import points
from spritz.ir.expr import Expr, Var
from spritz.ir.index import ceil_div, flatten, integer, linear, stride_along, terms_of
from spritz.kernels.access import Read, Slot, reads
from spritz.kernels.shares import Shares
from spritz.kernels.statements import Body, Declare, Prefetch, Range, Statement, Tasks, When, Writes, walk_body

_LINE_BYTES = 64
_FAR_BYTES = 96 << 10  # A smaller tensor is probably still near.
_FOREIGN_BYTES = 8 << 10
_MAX_PER_STEP = 2
_MIN_STEPS = 32
_FEW_USES = 3
_AHEAD_LINES = 48

Home = Literal["private", "shared", "memory"]
"""Where weights are when a kernel starts: in a core's own cache, in the shared one, or in neither."""


def add_prefetches(body: Body, shares: Shares, home: Home) -> Body:
    return (*_for_foreign_lines(shares), *_in_tiles(body, (), home))


def _for_foreign_lines(shares: Shares) -> Iterator[Statement]:
    """What each worker reads outside its own even share of a tensor, which another has probably just written."""
    for (slot, written), parts in shares.items():
        own, line = slot.type.size // len(parts), _LINE_BYTES // slot.dtype.itemsize
        before = max(own * worker - first for worker, (first, _) in enumerate(parts) if worker)
        after = max(last + 1 - own * (worker + 1) for worker, (_, last) in enumerate(parts[:-1]))
        worker = Var("worker", len(parts))
        for count, start, exists in ((before, -before, worker > 0), (after, own, worker < len(parts) - 1)):
            if not written and line < count <= _FOREIGN_BYTES // slot.dtype.itemsize:
                step = Var("line", ceil_div(count, line))
                yield When(exists, (Range(step, "serial", (Prefetch(slot, worker * own + start + step * line),)),))


def _summed(body: Body) -> list[Read]:
    found = (statement for statement, _ in walk_body(body) if isinstance(statement, Writes))
    return reads(assign.value for writes in found for assign in writes.assigns if assign.combiner)


def _in_tiles(body: Body, loops: tuple[Var, ...], home: Home) -> Body:
    def visit(statement: Statement) -> Statement:
        match statement:
            case Tasks():
                return replace(statement, body=_in_tiles(statement.body, (*loops, *statement.vars), home))
            case Range():
                return replace(statement, body=_in_tiles(statement.body, (*loops, statement.var), home))
            case When() | Declare(body=[Declare()]):
                return replace(statement, body=_in_tiles(statement.body, loops, home))
            case Declare(body=[*sums, epilogue]):
                is_long = any(points(access.vars - set(loops)) >= _MIN_STEPS * 32 for access in _summed(tuple(sums)))
                ahead = _for_epilogue(epilogue) if is_long else ()
                return replace(
                    statement, body=(*ahead, *(_in_reduction(part, loops, (), home) for part in sums), epilogue)
                )
        return statement

    return tuple(map(visit, body))


def _for_epilogue(statement: Statement) -> Body:
    """The loops of `statement` around prefetches of the vectors that it touches."""
    if not isinstance(statement, Range):
        return ()
    if statement.kind != "vector":
        inner = tuple(part for child in statement.body for part in _for_epilogue(child))
        return (replace(statement, kind="serial", body=inner),) if inner else ()
    found: dict[tuple[Slot, Expr], bool] = {}
    for writes in statement.body:
        assert isinstance(writes, Writes)
        found |= {(access.source, access.offset): False for access in reads(writes.expressions())}
        found |= {(a.target, a.index[0]): True for a in writes.assigns if isinstance(a.target, Slot)}
    return tuple(
        Prefetch(slot, substitute([offset], {statement.var: integer(0)})[0], written)
        for (slot, offset), written in found.items()
        if slot.type.nbytes >= _FAR_BYTES
        and stride_along(offset, statement.var) == 1
        and not any(access.vars for access in reads([offset]))
    )


def _in_reduction(statement: Statement, tiles: Sequence[Var], steps: tuple[Var, ...], home: Home) -> Statement:
    if not isinstance(statement, Range) or statement.kind != "serial" or home == "private":
        return statement
    steps = (*steps, statement.var)
    if any(isinstance(inner, Range) and inner.kind == "serial" for inner, _ in walk_body(statement.body)):
        return replace(statement, body=tuple(_in_reduction(part, tiles, steps, home) for part in statement.body))
    streams = {access.source: access for access in reversed(_summed(statement.body)) if access.source.is_constant}
    ahead = [prefetch for access in streams.values() for prefetch in _for_weights(access, tiles, steps, home)]
    return replace(statement, body=(*statement.body, *ahead))


def _for_weights(access: Read, tiles: Sequence[Var], steps: Sequence[Var], home: Home) -> Iterator[Prefetch]:
    terms, _ = terms_of(access.offset)
    moving = [place for place, var in enumerate(tiles) if var in terms]
    if access.source.type.nbytes < _FAR_BYTES or not access.source.is_packed:
        return
    line, uses = _LINE_BYTES // access.dtype.itemsize, tiles[moving[-1] + 1 :] if moving else tiles

    def position(loops: Sequence[Var]) -> Expr:
        return linear((term, c) for term, c in terms.items() if term.vars <= set(loops))

    if points(uses) <= _FEW_USES:
        start = position([*tiles, *steps]) + _AHEAD_LINES * line
        yield from (Prefetch(access.source, start + at) for at in range(0, terms.get(steps[-1], 0), line))
    elif moving and home == "memory":
        panel, clock = terms[tiles[moving[-1]]], [*uses, *steps]
        per_step = ceil_div(panel, points(clock))
        if 0 < per_step <= _MAX_PER_STEP * line and points(clock) >= _MIN_STEPS:
            start = position(tiles) + panel + flatten(clock, [var.extent for var in clock]) * per_step
            yield from (Prefetch(access.source, start + at) for at in range(0, per_step, line))

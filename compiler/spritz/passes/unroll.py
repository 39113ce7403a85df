"""Taking apart layers that are written as one tensor, so that each is a recurrence of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from spritz.ir.algebra import load, rewrite_loads
from spritz.ir.builder import Builder
from spritz.ir.clone import inline_region
from spritz.ir.expr import Const, Expr
from spritz.ir.graph import Compute, Graph, Loop, Op, Region
from spritz.ir.index import integer
from spritz.ir.value import INT64, Type, Value, constant
from spritz.passes.batching import load_row, store_row, streamed_bytes
from spritz.passes.rewriting import rewrite_ops

_MAX_TRIPS = 32
_MAX_UNROLLED_OPS = 1024


def unroll_layers(graph: Graph) -> None:
    """Unroll a short loop inside another, if each of its trips multiplies by weights of its own."""

    @cache
    def layer(weights: Value, number: int) -> Value:
        assert weights.data is not None
        return constant(weights.data[number])

    def own_weights(source: Value, index: tuple[Expr, ...]) -> Expr | None:
        is_layer = source.data is not None and len(index) > 1 and isinstance(index[0], Const)
        return load(layer(source, index[0].bounds[0]), index[1:]) if is_layer else None

    def rule(builder: Builder, op: Op) -> list[Value] | None:
        if not isinstance(op, Loop) or not _picks_weights(op):
            return None
        trips = op.known_trips
        if trips is None or trips > _MAX_TRIPS or trips * len(op.body.ops) > _MAX_UNROLLED_OPS:
            return None
        carried = op.inits
        for trip in range(trips):
            ops, (_, *carried) = inline_region(op.body, [constant(trip, INT64), *carried])
            for inner in ops:
                assert isinstance(inner, Compute)
                inner.transform(lambda exprs: rewrite_loads(exprs, own_weights))
            builder.region.ops += ops
        return carried

    rewrite_ops([op.body for body in graph.bodies() for op in body.walk() if isinstance(op, Loop)], rule)


def _picks_weights(loop: Loop) -> bool:
    def is_common(value: Value) -> bool:
        return value.data is not None

    def with_index(value: Value) -> bool:
        return is_common(value) or value is loop.index

    is_straight = all(isinstance(op, Compute) for op in loop.body.ops)
    return is_straight and any(streamed_bytes(op, with_index) > streamed_bytes(op, is_common) for op in loop.body.ops)


def split_states(graph: Graph) -> None:
    """Carry the rows of a tensor separately, if the loop only ever reads and writes them at fixed places."""

    def rule(builder: Builder, op: Op) -> list[Value] | None:
        if not isinstance(op, Loop):
            return None
        chains = {place: chain for place in range(len(op.inits)) if (chain := _row_updates(op, place))}
        return _carry_rows(builder, op, chains) if chains else None

    rewrite_ops(reversed(graph.regions()), rule)


def _row_updates(loop: Loop, place: int) -> list[Value] | None:
    """The carried tensor after each of its updates, if every access to it names a fixed row."""
    chain = [loop.carried[place]]
    if not chain[0].shape[1:] or not 1 < chain[0].shape[0] <= _MAX_TRIPS:
        return None
    for op in loop.body.ops:
        if set(chain).isdisjoint(op.operands()):
            continue
        if not isinstance(op, Compute):
            return None
        rows = [access.args[0] for access in op.loads() if access.source in chain]
        if not set(chain).isdisjoint(op.bases):
            if op.bases != chain[-1:] or len(op.stores) != 1:
                return None
            rows.append(op.stores[0].index[0])
            chain += op.results
        if not all(isinstance(row, Const) and 0 <= row.value < chain[0].shape[0] for row in rows):
            return None
    yielded = [number for number, value in enumerate(loop.yields) if value in chain]
    return chain if len(chain) > 1 and yielded == [place] and loop.yields[place] is chain[-1] else None


def _carry_rows(builder: Builder, loop: Loop, chains: dict[int, list[Value]]) -> list[Value]:
    members = {value for chain in chains.values() for value in chain}
    rows: dict[Value, list[Value]] = {}

    def from_row(source: Value, index: tuple[Expr, ...]) -> Expr | None:
        return load(rows[source][index[0].bounds[0]], index[1:]) if source in rows else None

    def parts(values: Sequence[Value]) -> list[Value]:
        return [part for value in values for part in (rows[value] if value in members else [value])]

    inits = []
    for place, (init, param) in enumerate(zip(loop.inits, loop.carried, strict=True)):
        if place in chains:
            rows[param] = [Value(Type(param.dtype, param.shape[1:])) for _ in range(param.shape[0])]
        inits += (
            [load_row(builder, init, integer(row)) for row in range(len(rows[param]))] if place in chains else [init]
        )

    for op in loop.body.ops:
        if isinstance(op, Compute):
            op.transform(lambda exprs: rewrite_loads(exprs, from_row))
            if op.results[0] in members:
                (whole,), (base,), (store,) = op.results, op.bases, op.stores
                assert base is not None
                row, rows[whole] = store.index[0].bounds[0], list(rows[base])
                op.bases, op.results = [rows[base][row]], [rows[base][row].fresh()]
                op.stores, rows[whole][row] = [replace(store, index=store.index[1:])], op.results[0]

    body = Region(parts(loop.body.params), loop.body.ops, parts(loop.body.results))
    finals = iter(builder.emit(replace(loop, results=[Value(init.type) for init in inits], inits=inits, body=body)))
    results = []
    for place, result in enumerate(loop.results):
        whole = builder.empty(result.type) if place in chains else next(finals)
        for row in range(result.shape[0]) if place in chains else ():
            whole = store_row(builder, whole, integer(row), next(finals))
        results.append(whole)
    return results

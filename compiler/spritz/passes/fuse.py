"""Fusion: fewer kernels, and tensors that never reach memory.

Two moves are repeated. A tensor with one user is *inlined* there, if no element is then computed twice; that
is how a matmul gets its epilogue. A very cheap one may be inlined in a few users.
Operations over the same points are *merged* into one with several results.
Neither move may make anything be read after an update has taken its memory, which would cost a copy.
"""

from __future__ import annotations

from dataclasses import replace

from spritz.ir.algebra import TRUE, in_range, substitute
from spritz.ir.aliasing import overwrites_safely
from spritz.ir.cost import instructions, points, touched_bytes
from spritz.ir.expr import Expr, loads, reductions, walk
from spritz.ir.graph import Compute, Graph, Op, Region
from spritz.ir.index import colliding_axes, is_affine, is_injective
from spritz.ir.value import Value
from spritz.passes.dead_code import remove_dead_code
from spritz.passes.inlining import consumed, inline, is_definition, users_in

_MAX_NODES = 400  # Of one operation; it bounds the time that the C compiler takes for a kernel.
_MAX_REDUCTIONS = 16
_MAX_REPEATS, _REPEAT_BYTES = 3, 16 << 10
_MAX_COLLIDING = 8
_WINDOW = 48  # How far back a partner for merging is sought.


def fuse(graph: Graph) -> None:
    # Reductions are merged last, since one with several results can no longer move into a user.
    for with_reductions in (False, True):
        regions = graph.regions()
        while regions := [r for r in regions if _inline_single_uses(r) or _merge_alike(r, with_reductions)]:
            remove_dead_code(graph)


def _is_acceptable(op: Compute) -> bool:
    exprs = op.expressions()
    sums = reductions(exprs)
    return (
        sum(1 for _ in walk(exprs)) <= _MAX_NODES
        and len(sums) <= _MAX_REDUCTIONS
        and not any(node.body.reduces for node in sums)
        and all(overwrites_safely(op, place, base) for place, base in enumerate(op.bases) if base is not None)
    )


def _inline_single_uses(region: Region) -> bool:
    users, ops = users_in(region), list(region.ops)
    places = {op: place for place, op in enumerate(ops)}
    consumers: dict[Value, list[int]] = {}
    for op in ops:
        for value in consumed(op):
            consumers.setdefault(value, []).append(places[op])

    inlined: set[Op] = set()
    for producer in ops:
        if not isinstance(producer, Compute) or not is_definition(producer):
            continue
        (result,) = producer.results
        readers = [user for user in users[result] if isinstance(user, Compute) and result not in user.bases]
        if len(readers) < len(users[result]) or len(readers) > (_MAX_REPEATS if _is_cheap(producer) else 1):
            continue
        if not readers or not all(_computes_once(producer, user) for user in readers):
            continue
        last = max(places[user] for user in readers)
        sources = producer.arguments()
        if any(places[producer] < place < last for source in sources for place in consumers.get(source, ())):
            continue
        fused = {user: replace(user) for user in readers}
        for op in fused.values():
            inline(op, {result: producer})
        if all(map(_is_acceptable, fused.values())):
            for user, op in fused.items():
                user.stores, user.origin = op.stores, _joined(producer, user)
            inlined.add(producer)
    region.ops = [op for op in ops if op not in inlined]
    return bool(inlined)


def _is_cheap(producer: Compute) -> bool:
    """Whether computing a large tensor again takes no longer than reading it back: ``matrix + row``."""
    value, nbytes = producer.stores[0].value, producer.results[0].type.nbytes
    is_light = not value.reduces and instructions([value]) <= 2 and nbytes >= _REPEAT_BYTES
    return is_light and sum(map(touched_bytes, producer.loads())) <= 1.25 * nbytes


def _computes_once(producer: Compute, user: Compute) -> bool:
    """Whether `user` would evaluate `producer` at no more points than it has, and could still tile it."""
    (result,) = producer.results
    exprs = user.expressions()
    direct = [node for node in loads(exprs, outside_reductions=True) if node.source is result]
    summed = [node for node in reductions(exprs) for access in loads([node]) if access.source is result]
    if producer.stores[0].value.reduces:
        is_tileable = all(is_affine(c) and not c.reduces for access in direct for c in access.args)
        # A user that writes whole tiles needs too many sums at once for any of them to get the registers.
        if summed or not is_tileable or len(user.stores) > len(user.results):
            return False
    evaluations = len(direct) * points(user.axes) + sum(points(node.vars) * points(node.axes) for node in summed)
    return evaluations <= result.type.size


def _joined(first: Op, second: Op) -> str:
    names = dict.fromkeys(name for op in (first, second) for name in op.origin.split(" + ") if name)
    return " + ".join(names)


def _merge_alike(region: Region, with_reductions: bool) -> bool:
    def is_candidate(op: Compute) -> bool:
        return bool(op.axes) and (with_reductions or not any(store.value.reduces for store in op.stores))

    ops: list[Op] = []
    for op in region.ops:
        ops.append(op)
        if isinstance(op, Compute) and is_candidate(op):
            for place in reversed(range(max(len(ops) - 1 - _WINDOW, 0), len(ops) - 1)):
                earlier = ops[place]
                if not isinstance(earlier, Compute) or earlier.axes != op.axes or not is_candidate(earlier):
                    continue
                if (merged := _merged(earlier, op)) and (order := _reordered(ops[place:], merged)):
                    ops[place:] = order
                    break
    changed, region.ops = len(ops) < len(region.ops), ops
    return changed


def _merged(first: Compute, second: Compute) -> Compute | None:
    """One operation for both, if they have data in common and `second` needs only the same point of `first`."""
    tensors = {value for value in (*first.arguments(), *first.results) if value.shape and value.data is None}
    if tensors.isdisjoint(second.arguments()) or not set(first.results).isdisjoint(second.bases):
        return None
    # A scatter's axes cannot be shared out, which is a small loss only while they are short.
    colliding = {axis for op in (first, second) for store in op.stores for axis in colliding_axes(store.index, op.axes)}
    if first.axes[-1] in colliding or points(colliding) > _MAX_COLLIDING:
        return None
    written = {
        (first.results[store.target], store.index): store.value
        for store in first.stores
        if store.combiner is None and in_range(store.index, first.results[store.target].shape) is TRUE
        if is_injective(store.index, first.axes)
    }
    passed: dict[Expr, Expr] = {}
    for access in second.loads():
        if access.source in first.results:
            if (access.source, access.args) not in written:
                return None
            passed[access] = written[access.source, access.args]
    if not passed.keys().isdisjoint(loads(reductions(second.expressions()))):
        return None
    later = replace(second)
    later.transform(lambda exprs: substitute(exprs, passed))
    stores = [
        *first.stores,
        *(replace(store, target=store.target + len(first.results)) for store in later.stores),
    ]
    results, bases = first.results + second.results, first.bases + second.bases
    merged = Compute(results, first.axes, stores, bases, origin=_joined(first, second))
    return merged if _is_acceptable(merged) else None


def _reordered(span: list[Op], merged: Compute) -> list[Op] | None:
    """`span` with `merged` for its two ends: after what the last must follow, before what must follow the first."""
    first, *between, last = span

    def precedes(one: Op, other: Op) -> bool:
        operands = set(other.operands())
        return not operands.isdisjoint(one.results) or not consumed(other).isdisjoint(one.operands())

    before: list[Op] = []
    after: list[Op] = []
    for op in between:
        follows = any(precedes(earlier, op) for earlier in (first, *after))
        # Whatever may fault keeps its order.
        keeps_order = not isinstance(op, Compute) and any(not isinstance(other, Compute) for other in after)
        if follows or keeps_order:
            if precedes(op, last):
                return None
            after.append(op)
        else:
            before.append(op)
    return [*before, merged, *after]

"""Sparing the work beyond a run-time size.

A tensor has room for its capacity, and whatever sums over it stops at its length. Going back from there, this finds
for each tensor the limits beyond which nothing reads it, and tells its maker in `Compute.needed`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from spritz.ir.algebra import conjuncts
from spritz.ir.expr import Const, Expr, Load, is_apply, loads, walk
from spritz.ir.graph import Compute, Graph, If, Loop, Op, Region
from spritz.ir.index import excess_of, is_bounded, stays_false
from spritz.ir.value import Value, is_float

Limits = frozenset[tuple[int, Expr]]
"""Pairs of a dimension and a scalar. Only coordinates below the scalar are read."""
Conditions = frozenset[Expr]

_WHOLE: Limits = frozenset()


def mark_needed(graph: Graph) -> None:
    """This comes after all other passes, which would not keep the marks."""
    for body in graph.bodies():
        demand = _Demand(body)
        for op in body.walk():
            if type(op) is Compute:
                op.needed = tuple(sorted(demand.needed(op), key=lambda condition: condition.order))


def _is_size_test(condition: Expr) -> bool:
    found = loads([condition])
    is_size = bool(found) and not any(access.args for access in found) and not condition.reduces
    return is_size and bool(condition.vars) and all(stays_false(condition, var) for var in condition.vars)


def _size_tests(condition: Expr) -> Conditions:
    return frozenset(filter(_is_size_test, conjuncts(condition)))


def _guarded_loads(roots: Sequence[Expr], around: Conditions) -> Iterator[tuple[Load, Conditions]]:
    """Each load with the tests that hold wherever its value matters."""
    holding = dict.fromkeys(roots, around)
    for node in reversed(list(walk(roots))):
        for place, arg in enumerate(node.args):
            own = (
                holding[node] | _size_tests(node.args[0]) if place == 1 and is_apply(node, "select") else holding[node]
            )
            holding[arg] = holding.get(arg, own) & own
        if isinstance(node, Load):
            yield node, holding[node]


def _limits(access: Load, conditions: Conditions) -> Limits:
    excesses = [excess for excess in map(excess_of, conditions) if excess is not None]
    pairs = ((d, at - excess) for d, at in enumerate(access.args) if at.vars and is_bounded(at) for excess in excesses)
    return frozenset((d, limit) for d, limit in pairs if not limit.vars and is_bounded(limit))


class _Demand:
    def __init__(self, body: Region) -> None:
        self.limits: dict[Value, Limits] = dict.fromkeys(body.results, _WHOLE)
        """A value that is missing has no reader so far."""
        self.order = {op: place for place, op in enumerate(body.walk())}
        self.made = {value: place for op, place in self.order.items() for r in op.regions for value in r.params}
        # Results exist only once all that is inside their operation is over.
        self.made |= {value: self.order[[*Region(ops=[op]).walk()][-1]] for op in self.order for value in op.results}
        self.changed = True
        while self.changed:
            self.changed = False
            for op in reversed(self.order):
                self._visit(op)

    def _read(self, value: Value, limits: Limits) -> None:
        known = self.limits.get(value)
        if value.shape and (known is None or not known <= limits):
            self.limits[value], self.changed = limits if known is None else known & limits, True

    def _known_before(self, op: Op, limits: Limits) -> Limits:
        def is_known(limit: Expr) -> bool:
            return all(self.made.get(access.source, -1) < self.order[op] for access in loads([limit]))

        return frozenset((dimension, limit) for dimension, limit in limits if is_known(limit))

    def _hand_on(self, op: Op, receiver: Value | None, *sources: Value | None) -> None:
        for source in sources:
            if receiver in self.limits and source is not None:
                self._read(source, self._known_before(op, self.limits[receiver]))

    def _visit(self, op: Op) -> None:
        if type(op) is Compute:
            self._visit_compute(op)
        elif isinstance(op, If):
            for result, *arms in zip(op.results, op.then.results, op.otherwise.results, strict=True):
                self._hand_on(op, result, *arms)
        elif isinstance(op, Loop):
            for result, param, *sources in zip(op.results, op.carried, op.inits, op.yields, strict=True):
                self._hand_on(op, result, *sources)
                self._hand_on(op, param, *sources)
        else:
            for value in op.arguments():
                self._read(value, _WHOLE)

    def _visit_compute(self, op: Compute) -> None:
        if op.results and all(result.shape and result not in self.limits for result in op.results):
            return
        for result, base in zip(op.results, op.bases, strict=True):
            self._hand_on(op, result, base)
        # What no result is needed for does not matter, even where it is not spared.
        values = _guarded_loads([store.value for store in op.stores], self._wanted(op))
        indices = _guarded_loads([at for store in op.stores for at in store.index], frozenset())
        for access, conditions in (*values, *indices):
            self._read(access.source, _limits(access, conditions))

    def _wanted(self, op: Compute) -> Conditions:
        """The tests that hold at each point whose stores are read."""
        each = []
        for store in op.stores:
            result = op.results[store.target]
            if result.shape and result not in self.limits:
                continue
            limits = self._known_before(op, self.limits.get(result, _WHOLE))
            tests = frozenset(filter(_is_size_test, (store.index[d] < limit for d, limit in limits)))
            for at in store.index:
                if is_apply(at, "select") and at.args[2] is Const(-1, at.dtype):
                    tests |= _size_tests(at.args[0])
            each.append(tests)
        return frozenset.intersection(*each) if each else frozenset()

    def needed(self, op: Compute) -> Conditions:
        """Integers are always written, since stale ones could leave the ranges that spare indices their masks."""
        return self._wanted(op) if all(is_float(result.dtype) for result in op.results) else frozenset()

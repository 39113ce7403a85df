"""A `Compute` bound to memory: flat offsets, explicit masks, and the axes that suit them."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spritz.ir.algebra import in_range, rewrite_loads, substitute
from spritz.ir.expr import Apply, Const, Expr, Reduce, Var, reductions, walk
from spritz.ir.graph import Compute
from spritz.ir.index import colliding_axes, stride_along, terms_of
from spritz.ir.value import Value
from spritz.kernels.access import Slot, read, reads
from spritz.kernels.nest import Assign, map_assigns

Axes = tuple[Var, ...]


@dataclass(frozen=True)
class Workload:
    """All that decides a kernel's code, so equal workloads share one kernel."""

    independent: Axes
    ordered: Axes
    """Axes along which two points may write the same element."""
    assigns: tuple[Assign, ...]
    working_set: int = 0
    """That of its `Task`. It decides only how memory is walked and prefetched."""
    needed: tuple[Expr, ...] = ()
    """Those of the `Compute`'s that concern only independent axes."""

    def expressions(self) -> list[Expr]:
        return [expr for assign in self.assigns for expr in assign.expressions()]

    def key(self, threads: int) -> str:
        """Names this workload on so many threads alike in every process."""
        exprs = self.expressions()
        structure = [expr.order[0] for expr in (*self.independent, *self.ordered, *exprs)]
        slots = [access.source for access in reads(exprs)], [(a.target, a.combiner) for a in self.assigns]
        return hashlib.sha256(repr((structure, slots, threads)).encode()).hexdigest()[:32]


def bind_loads(exprs: Sequence[Expr], slots: Mapping[Value, Slot]) -> list[Expr]:
    def flat(source: Value, index: tuple[Expr, ...]) -> Expr:
        low, high = source.bounds
        bounds = (min(low, 0), max(high, 0)) if index else (low, high)
        return read(slots[source], slots[source].offset(index), in_range(index, source.shape), bounds)

    return rewrite_loads(exprs, flat)


def workload_of(op: Compute, slots: Mapping[Value, Slot], working_set: int = 0) -> Workload:
    exprs = iter(bind_loads(op.expressions(), slots))
    assigns = []
    for store in op.stores:
        index, target = [next(exprs) for _ in store.index], op.results[store.target]
        offset, mask = slots[target].offset(index), in_range(index, target.shape)
        assigns.append(Assign(slots[target], (offset,), next(exprs), store.combiner, mask))

    colliding = set().union(*(colliding_axes(store.index, op.axes) for store in op.stores))
    independent = tuple(axis for axis in op.axes if axis not in colliding)

    needed = bind_loads([test for test in op.needed if test.vars.isdisjoint(colliding)], slots)

    def reshape(exprs: list[Expr]) -> list[Expr]:
        nonlocal independent, needed
        independent, moved = _natural_axes(independent, [*exprs, *needed])
        exprs, needed = moved[: len(exprs)], moved[len(exprs) :]
        return substitute(exprs, {node: _natural_reduction(node) for node in reductions(exprs)})

    reshaped = map_assigns(assigns, reshape)
    return Workload(
        independent, tuple(axis for axis in op.axes if axis in colliding), reshaped, working_set, tuple(needed)
    )


def _natural_reduction(node: Reduce) -> Expr:
    axes, (body,) = _natural_axes(node.axes, [node.body])
    return Reduce(node.combiner, axes, body)


def _divisions(exprs: Sequence[Expr]) -> list[Apply]:
    nodes = (node for node in walk(exprs) if isinstance(node, Apply) and node.vars)
    return [node for node in nodes if node.operator in ("floordiv", "mod")]


def _natural_axes(axes: Axes, exprs: list[Expr]) -> tuple[Axes, list[Expr]]:
    """Split axes that a reshape merged, then merge those that every access walks as one."""
    divisions = len(_divisions(exprs))
    for candidates, must_gain in ((_splits, 1), (_merges, 0)):
        changed = True
        while changed:
            changed = False
            for new_axes, mapping in candidates(axes, exprs):
                new_exprs = substitute(exprs, mapping)
                if (left := len(_divisions(new_exprs))) + must_gain <= divisions:
                    axes, exprs, divisions, changed = new_axes, new_exprs, left, True
                    break
    return axes, exprs


Candidates = Iterator[tuple[Axes, dict[Var, Expr]]]


def _splits(axes: Axes, exprs: list[Expr]) -> Candidates:
    for node in _divisions(exprs):
        dividend, divisor = node.args
        for place, axis in enumerate(axes):
            stride = stride_along(dividend, axis)
            if stride and isinstance(divisor, Const) and divisor.value % stride == 0:
                size = divisor.value // stride
                if 1 < size < axis.extent and axis.extent % size == 0:
                    high, low = Var(f"{axis.name}h", axis.extent // size), Var(f"{axis.name}l", size)
                    yield (*axes[:place], high, low, *axes[place + 1 :]), {axis: high * size + low}


def _merges(axes: Axes, exprs: list[Expr]) -> Candidates:
    sums = [terms_of(node)[0] for node in walk(exprs) if len(node.args) > 1 and node.dtype.kind == "i"]
    for high, low in itertools.permutations(axes, 2):
        if any(low in terms and terms.get(high) == terms[low] * low.extent for terms in sums):
            merged = Var(f"{low.name}m", high.extent * low.extent)
            new_axes = tuple(merged if axis is low else axis for axis in axes if axis is not high)
            yield new_axes, {high: merged // low.extent, low: merged % low.extent}

"""One sweep that inlines views, folds constants and known control flow, and shares repeated work."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Hashable

from spritz.ir.cost import points
from spritz.ir.evaluate import evaluate_constant
from spritz.ir.expr import Apply, Const, Expr, Linear, Load, Var, loads, reductions, walk
from spritz.ir.graph import Check, Compute, Graph, If, Loop, Op, Region, Renaming
from spritz.ir.index import is_affine, is_whole
from spritz.ir.value import INT64, Value, constant
from spritz.passes.dead_code import remove_dead_code
from spritz.passes.inlining import consumed, element, inline, is_definition

_SMALL_CONSTANT = 1 << 16  # Elements. A larger constant is only made from operands at least as large.
_VIEW_NODES = 64
_BROADCAST = 32  # Uses of each element, from which a view with divisions in its index is stored.

Seen = ChainMap[Hashable, list[Value]]


def simplify(graph: Graph) -> None:
    for body in graph.bodies():
        _Sweep().region(body, ChainMap())
    remove_dead_code(graph)


def is_view(op: Op) -> bool:
    """Whether a tensor is cheaper to index through than to store: other tensors' elements, or index sums."""
    if not isinstance(op, Compute) or not is_definition(op):
        return False
    value = op.stores[0].value
    if value.reduces or sum(1 for _ in walk([value])) > _VIEW_NODES:
        return False
    is_sum = isinstance(value, Linear) and all(isinstance(t, Var | Load) and not t.args for t in value.args)
    return is_sum or isinstance(value, Const | Var | Load)


def reread_loads(op: Compute) -> set[Load]:
    """The loads in reductions that meet the same element again and again, as the operands of a matmul do."""
    return {
        access
        for node in reductions(op.expressions())
        for access in loads([node])
        if points(node.vars) * points(node.axes) > 2 * access.source.type.size
    }


def is_regular(expr: Expr) -> bool:
    """Whether an inner loop can read this with no work beyond stepping an address, or skipping a border."""
    for node in walk([expr], lambda node: not isinstance(node, Load)):
        if isinstance(node, Load):
            for coordinate, size in zip(node.args, node.source.shape, strict=True):
                found = loads([coordinate])
                inside = coordinate.bounds[0] >= 0 and coordinate.bounds[1] < size
                if any(access.vars for access in found) or not (inside or (not found and is_affine(coordinate))):
                    return False
        elif isinstance(node, Apply) and node.operator == "select":
            return False
    return True


def _is_affine_view(view: Compute) -> bool:
    return all(is_affine(coordinate) for access in view.loads() for coordinate in access.args)


class _Sweep:
    def __init__(self) -> None:
        self.renaming: dict[Value, Value] = {}
        self.views: dict[Value, Compute] = {}
        self.views_of: dict[Value, list[Value]] = defaultdict(list)

    def region(self, region: Region, seen: Seen) -> None:
        pending, region.ops = region.ops[::-1], []
        while pending:
            op = pending.pop()
            op.rename_arguments(self.renaming)
            if (taken := self._known_path(op)) is not None:
                # The results stand for values of the path, which may be renamed in their turn.
                pending += [_Forward(op.results, taken.results), *taken.ops[::-1]]
            elif isinstance(op, _Forward):
                self._forward(op.results, op.values)
            elif self._keeps(op, seen):
                region.ops.append(op)
        region.results = [self.renaming.get(result, result) for result in region.results]

    def _forward(self, results: list[Value], values: list[Value]) -> None:
        self.renaming.update(zip(results, values, strict=True))

    def _known_path(self, op: Op) -> Region | None:
        """What runs in the place of a branch or loop whose course is known."""
        if isinstance(op, If) and op.condition.data is not None:
            return op.then if op.condition.data else op.otherwise
        if isinstance(op, Loop):
            if op.trips.bounds[1] <= 0 or op.proceed.bounds[1] == 0:
                return Region(results=op.inits)
            once = op.trips.bounds[1] == 1 or op.body.results[0].bounds[1] == 0
            if once and op.trips.bounds[0] >= 1 and op.proceed.bounds[0] == 1:
                self._forward(op.body.params, [constant(0, INT64), *op.inits])
                return Region(ops=op.body.ops, results=op.yields)
        return None

    def _keeps(self, op: Op, seen: Seen) -> bool:
        if isinstance(op, Loop):
            for place, (init, param, value) in enumerate(zip(op.inits, op.carried, op.yields, strict=True)):
                if value is param or self.renaming.get(value, value) is init:
                    self._forward([param, op.results[place]], [init, init])
        if not isinstance(op, If):
            self._forget_views_of(consumed(op))
        for region in op.regions:
            self.region(region, seen.new_child())
        match op:
            case Compute():
                return self._keeps_compute(op, seen)
            case If():
                for result, one, other in zip(op.results, op.then.results, op.otherwise.results, strict=True):
                    if one is other:
                        self._forward([result], [one])
                self._forget_views_of(consumed(op))
            case Check():
                return op.condition.bounds[0] == 0 and seen.setdefault(op.condition, op.results) is op.results
        return True

    def _forget_views_of(self, values: set[Value]) -> None:
        for value in values:
            for view in self.views_of.pop(value, ()):
                self.views.pop(view, None)

    def _keeps_compute(self, op: Compute, seen: Seen) -> bool:
        if views := {node.source: self.views[node.source] for node in op.loads() if node.source in self.views}:
            for access in reread_loads(op):
                if access.source in views and not is_regular(element(views[access.source], access.args)):
                    del views[access.source]
            for access in op.loads():
                is_broadcast = (
                    access.source in views and points(op.axes) >= _BROADCAST * access.source.type.size > _BROADCAST
                )
                if is_broadcast and not _is_affine_view(views[access.source]):
                    del views[access.source]
            inline(op, views)
        _drop_overwritten_bases(op)
        if (known := _known_results(op)) is None and op.stores:
            key = (op.axes, *op.stores, *op.bases, *(result.type for result in op.results))
            known = seen.setdefault(key, op.results)
        if known is not None and known is not op.results:
            self._forward(op.results, known)
            return False
        if is_view(op):
            self.views[op.results[0]] = op
            for source in op.arguments():
                self.views_of[source].append(op.results[0])
        return True


class _Forward(Op):
    """Stands in the queue for the end of a region that was spliced in."""

    def __init__(self, results: list[Value], values: list[Value]) -> None:
        self.results, self.values = results, values

    def rename_arguments(self, renaming: Renaming) -> None:
        self.values = [renaming.get(value, value) for value in self.values]


def _drop_overwritten_bases(op: Compute) -> None:
    for store in op.stores:
        is_covering = store.combiner is None and is_whole(store.index, op.axes, op.results[store.target].shape)
        if is_covering and op.bases[store.target] is not None:
            op.bases = [None if place == store.target else base for place, base in enumerate(op.bases)]


def _known_results(op: Compute) -> list[Value] | None:
    """Values that the results equal, without running anything later."""
    if is_definition(op):
        (store,) = op.stores
        copied = store.value
        if isinstance(copied, Load) and copied.args == store.index and copied.source.type == op.results[0].type:
            return [copied.source]
    operands = op.arguments()
    if not op.stores or any(operand.data is None for operand in operands) or (op.axes and is_view(op)):
        return None
    if sum(r.type.size for r in op.results) > max(_SMALL_CONSTANT, sum(operand.type.size for operand in operands)):
        return None
    return evaluate_constant(op)

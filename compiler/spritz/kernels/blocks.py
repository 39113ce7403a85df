"""The unscheduled nest of a workload: a block ``sum0``, ``sum1``, ... for reductions, then the block ``out``."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from spritz.ir.algebra import FALSE, conjuncts, substitute
from spritz.ir.expr import Const, Expr, Load, Reduce, is_apply, reductions, walk
from spritz.ir.scalar import identity
from spritz.ir.value import Type, Value
from spritz.kernels.access import reads
from spritz.kernels.nest import Assign, Nest, in_own_loops, map_assigns
from spritz.kernels.workload import Workload

OUTPUT = "out"


def _reductions_without(exprs: list[Expr]) -> dict[Expr, set[Reduce]]:
    """For each test of a run-time size around a reduction, the reductions that still matter where it fails."""
    choices = (node for node in walk(exprs, lambda node: not isinstance(node, Reduce)) if is_apply(node, "select"))
    tests = [test for node in choices if node.args[1].reduces for test in conjuncts(node.args[0]) if not test.reduces]
    sizes = [test for test in tests if (found := reads([test])) and not any(access.vars for access in found)]
    opaque: dict[Expr, Expr] = {node: node for node in reductions(exprs)}
    return {test: set(reductions(substitute(exprs, {**opaque, test: FALSE}))) for test in sizes}


def initial_nest(workload: Workload, together: int) -> Nest:
    """Reductions that read the same weights or data share a block, and so the reads, up to `together` of them."""
    alike: dict[Hashable, list[Reduce]] = defaultdict(list)
    users = Counter(access for node in reductions(workload.expressions()) for access in reads([node]))
    for node in reductions(workload.expressions()):
        weights = frozenset(access for access in reads([node]) if access.source.is_constant)
        shared = weights if any(users[access] > 1 for access in weights) else frozenset(reads([node])) - weights
        alike[node.axes, node.vars, shared].append(node)
    groups = [nodes[at : at + together] for nodes in alike.values() for at in range(0, len(nodes), together)]

    without = _reductions_without(workload.expressions())
    nest: Nest = ()
    results: dict[Expr, Expr] = {}
    for number, group in enumerate(groups):
        spatial = tuple(axis for axis in (*workload.independent, *workload.ordered) if axis in group[0].vars)
        needed = tuple(c for c, left in without.items() if left.isdisjoint(group) and c.vars <= set(spatial))
        needed += tuple(test for test in workload.needed if test.vars <= set(spatial) and test not in needed)
        init, body = [], []
        for node in group:
            accumulator = Value(Type(node.dtype, tuple(axis.extent for axis in spatial)))
            results[node] = Load(accumulator, spatial)
            init.append(Assign(accumulator, spatial, Const(identity(node.combiner, node.dtype), node.dtype)))
            body.append(Assign(accumulator, spatial, node.body, node.combiner))
        nest += in_own_loops(f"sum{number}", spatial, group[0].axes, body=tuple(body), init=tuple(init), needed=needed)
    output = map_assigns(workload.assigns, lambda exprs: substitute(exprs, results))
    return nest + in_own_loops(OUTPUT, workload.independent, workload.ordered, body=output, needed=workload.needed)

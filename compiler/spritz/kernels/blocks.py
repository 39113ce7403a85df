"""The unscheduled nest of a workload: a block ``sum0``, ``sum1``, ... for reductions, then the block ``out``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable

from spritz.ir.algebra import substitute
from spritz.ir.expr import Const, Expr, Load, Reduce, reductions
from spritz.ir.scalar import identity
from spritz.ir.value import Type, Value
from spritz.kernels.access import reads
from spritz.kernels.nest import Assign, Nest, in_own_loops, map_assigns
from spritz.kernels.workload import Workload

OUTPUT = "out"


def initial_nest(workload: Workload, together: int) -> Nest:
    """Reductions that read the same data share a block, up to `together` of them, and so share the reads."""
    alike: dict[Hashable, list[Reduce]] = defaultdict(list)
    for node in reductions(workload.expressions()):
        data = frozenset(access for access in reads([node]) if not access.source.is_constant)
        alike[node.axes, node.vars, data].append(node)
    groups = [nodes[at : at + together] for nodes in alike.values() for at in range(0, len(nodes), together)]

    nest: Nest = ()
    results: dict[Expr, Expr] = {}
    for number, group in enumerate(groups):
        spatial = tuple(axis for axis in (*workload.independent, *workload.ordered) if axis in group[0].vars)
        init, body = [], []
        for node in group:
            accumulator = Value(Type(node.dtype, tuple(axis.extent for axis in spatial)))
            results[node] = Load(accumulator, spatial)
            init.append(Assign(accumulator, spatial, Const(identity(node.combiner, node.dtype), node.dtype)))
            body.append(Assign(accumulator, spatial, node.body, node.combiner))
        nest += in_own_loops(f"sum{number}", spatial, group[0].axes, body=tuple(body), init=tuple(init))
    output = map_assigns(workload.assigns, lambda exprs: substitute(exprs, results))
    return nest + in_own_loops(OUTPUT, workload.independent, workload.ordered, body=output)

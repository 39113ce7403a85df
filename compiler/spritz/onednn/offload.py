"""Giving each chosen operator an operation of its own, apart from what was fused with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spritz.ir.algebra import reduce, substitute
from spritz.ir.builder import Builder
from spritz.ir.cost import points
from spritz.ir.expr import Expr, Load, Reduce, Var, reductions
from spritz.ir.graph import Compute, Graph, Op
from spritz.ir.value import Value
from spritz.onednn.operators import Operator, View, factors_of, is_strided, recognise
from spritz.passes.inlining import is_definition
from spritz.passes.products import tensor_of
from spritz.passes.rewriting import rewrite_ops

Choice = Callable[[str], bool]
"""Whether the operator of that name goes to oneDNN."""


@dataclass(eq=False)
class Offloaded(Compute):
    """A tensor that is just one operator's result. A generated kernel would compute it too."""


def offload(graph: Graph, chosen: Choice) -> None:
    """This comes after all passes, which would fuse again what it takes apart."""

    def rule(builder: Builder, op: Op) -> list[Value] | None:
        if not isinstance(op, Compute):
            return None
        changes = {node: _isolate(builder, op.axes, node, chosen) for node in reductions(op.expressions())}
        op.transform(lambda exprs: substitute(exprs, changes))
        if any(old is not new for old, new in changes.items()) and is_definition(op):
            (store,) = op.stores
            if isinstance(store.value, Load) and store.value.args == op.axes and op.results[0].shape == _shape(op):
                return [store.value.source]
        return None

    rewrite_ops(graph.regions(), rule)


def _shape(op: Compute) -> tuple[int, ...]:
    return tuple(axis.extent for axis in op.axes)


def is_chosen(chosen: Choice, op: Compute, node: Reduce) -> bool:
    operator = recognise(node, op.axes)
    return operator is not None and chosen(operator.name)


def _isolate(builder: Builder, all_axes: Sequence[Var], node: Reduce, chosen: Choice) -> Expr:
    """What stands for `node`."""
    axes, copying = [axis for axis in all_axes if axis in node.vars], Builder()
    copying.origin = builder.origin
    plain = node if recognise(node, axes) else _with_copied_factors(copying, axes, node)
    operator = recognise(plain, axes)
    if operator is None or not chosen(operator.name):
        return node
    builder.region.ops += copying.region.ops
    if operator.kind == "max pooling":
        return _guarded_maximum(builder, axes, plain, operator)
    if operator.kind == "average pooling":
        count = points(node.axes)
        return _offloaded(builder, axes, plain / count) * count
    return _offloaded(builder, axes, plain)


def _with_copied_factors(builder: Builder, axes: Sequence[Var], node: Reduce) -> Reduce:
    """`node` on a copy of each factor that is gathered or may be out of range, if that is no larger than its tensor."""
    copies: dict[Expr, Expr] = {}
    for factor in factors_of(node) or ():
        if not is_strided(factor) and factor.source.data is None and 1 < points(factor.vars) <= factor.source.type.size:
            copies[factor] = tensor_of(builder, [axis for axis in (*axes, *node.axes) if axis in factor.vars], factor)
    return Reduce(node.combiner, node.axes, substitute([node.body], copies)[0])


def _offloaded(builder: Builder, axes: list[Var], value: Expr) -> Load:
    result = tensor_of(builder, axes, value)
    op = builder.region.ops.pop()
    assert isinstance(op, Compute) and isinstance(result, Load)
    builder.emit(Offloaded(op.results, op.axes, op.stores, op.bases))
    return result


def _guarded_maximum(builder: Builder, axes: list[Var], node: Reduce, operator: Operator) -> Expr:
    """oneDNN's maximum drops NaN and never gives -inf, so images that hold either go to a generated kernel."""

    def generated() -> list[Value]:
        result = tensor_of(builder, axes, node)
        assert isinstance(result, Load)
        return [result.source]

    ordinary = builder.scalar(_least(operator.source) > -math.inf)
    (result,) = builder.branch(ordinary, lambda: [_offloaded(builder, axes, node).source], generated)
    return Load(result, tuple(axes))


def _least(view: View) -> Expr:
    def element(*index: Expr) -> Expr:
        return substitute([view.access], dict(zip(view.axes, index, strict=True)))[0]

    return reduce("min", [axis.extent for axis in view.axes], element)

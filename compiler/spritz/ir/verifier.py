"""The rules of the IR. Expressions are type-checked as they are built; the rest is checked here."""

from __future__ import annotations

from collections.abc import Sequence

from spritz.errors import FAULTS, VerificationError
from spritz.ir.algebra import axes_for
from spritz.ir.expr import reductions
from spritz.ir.graph import Call, Check, Compute, Graph, If, Loop, Op, Region
from spritz.ir.scalar import COMBINERS, OPERATORS
from spritz.ir.value import BOOL, DTYPES, INT64, Type, Value, is_half


def verify(graph: Graph) -> None:
    """Raise VerificationError unless `graph` is well formed."""
    defined: set[Value] = set()
    for body in graph.bodies():
        _verify_region(body, set(), defined)


def _require(condition: object, message: str) -> None:
    if not condition:
        raise VerificationError(message)


def _require_types(values: Sequence[Value], types: Sequence[Type], what: str) -> None:
    found = [value.type for value in values]
    if found != list(types):
        raise VerificationError(f"{what} are ({', '.join(map(str, found))}), not ({', '.join(map(str, types))})")


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _verify_region(region: Region, visible: set[Value], defined: set[Value]) -> None:
    def define(values: Sequence[Value]) -> None:
        for value in values:
            _require(value not in defined and value.data is None, f"{value} is defined twice")
            _require(value.dtype.name in DTYPES and min(value.shape, default=0) >= 0, f"{value} has no valid type")
            defined.add(value)
            visible.add(value)

    def use(values: Sequence[Value]) -> None:
        for value in values:
            _require(value.data is not None or value in visible, f"{value} is used where it is not defined")

    define(region.params)
    for op in region.ops:
        try:
            use(op.arguments())
            _verify_op(op)
        except VerificationError as error:
            raise VerificationError(f"{type(op).__name__} {op.origin}: {error}") from None
        for inner in op.regions:
            _verify_region(inner, visible, defined)
        define(op.results)
    use(region.results)
    visible.difference_update(region.params, *(op.results for op in region.ops))


def _verify_op(op: Op) -> None:
    results = _types(op.results)
    match op:
        case Compute():
            _verify_compute(op)
        case If():
            _require_types([op.condition], [Type(BOOL)], "the conditions")
            for arm in op.regions:
                _require(not arm.params, "an arm has parameters")
                _require_types(arm.results, results, "an arm's results")
        case Loop():
            _require_types(op.arguments(), [Type(INT64), Type(BOOL), *results], "the operands")
            _require_types(op.body.params, [Type(INT64), *results], "the body's parameters")
            _require_types(op.body.results, [Type(BOOL), *results], "the body's results")
            _require(op.is_counted or not op.parallel, "a parallel loop has a condition")
        case Call():
            _require_types(op.args, _types(op.function.body.params), "the arguments")
            _require_types(op.function.body.results, results, "the function's results")
        case Check():
            _require_types([op.condition], [Type(BOOL)], "the conditions")
            _require(op.error in FAULTS and not results, f"{op.error} cannot be raised")


def _verify_compute(op: Compute) -> None:
    spaces = [(op.axes, "i"), *((node.axes, "r") for node in reductions(op.expressions()))]
    for axes, prefix in spaces:
        extents = [axis.extent for axis in axes]
        _require(axes == axes_for(extents, prefix)[0] and min(extents, default=2) > 1, "axes are not standard")
    _require(not any(node.body.reduces for node in reductions(op.expressions())), "reductions nest")
    _require(all(expr.vars <= set(op.axes) for expr in op.expressions()), "an axis is not bound")
    _require(len(op.bases) == len(op.results), "bases and results differ in number")
    for base, result in zip(op.bases, op.results, strict=True):
        _require(base is None or base.type == result.type, f"{base} cannot be the base of {result}")
    for store in op.stores:
        _require(0 <= store.target < len(op.results), "a store has no target")
        target = op.results[store.target]
        _require(store.value.dtype == target.dtype, f"{store.value.dtype} is stored in {target}")
        _require([c.dtype for c in store.index] == [INT64] * len(target.shape), f"{target} is indexed wrongly")
        if store.combiner is not None:
            combines = store.combiner in COMBINERS and target.dtype.kind in OPERATORS[store.combiner].kinds
            _require(combines and not is_half(target.dtype), f"{store.combiner} cannot accumulate in {target}")
            _require(op.bases[store.target] is not None, "an accumulating store has no base")

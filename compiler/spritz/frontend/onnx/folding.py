"""What is known of a value while its graph is being built.

ONNX computes shapes, axes and many conditions with ordinary operators. They must be known here, before any
pass runs, because the rest of the graph cannot be built without them.
"""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from spritz import ir
from spritz.frontend.onnx.protos import check_size
from spritz.ir import Compute, Const, Expr, Graph, Op, Region, Value
from spritz.ir.algebra import rewrite_loads, substitute
from spritz.ir.evaluate import evaluate
from spritz.ir.expr import reductions
from spritz.ir.index import flatten, is_whole
from spritz.ir.value import is_float

_FOLDED_POINTS = 4096  # Larger work on constants is left to the passes.
_DEEPEST = 64
_DEEPEST_FORMULA = 12

SHAPE_LIKE = 64
"""A tensor with more elements than this is data, not a shape or a list of axes."""


def _points(op: Compute) -> int:
    inner = (math.prod(axis.extent for axis in node.axes) for node in reductions(op.expressions()))
    return max(math.prod(axis.extent for axis in op.axes) * max(inner, default=1), op.results[0].type.size)


def _assignments(axes: tuple[ir.Var, ...]) -> list[dict[ir.Var, Expr]]:
    points = itertools.product(*(range(axis.extent) for axis in axes))
    return [dict(zip(axes, map(ir.as_expr, point), strict=True)) for point in points]


def _as_progression(data: np.ndarray, index: tuple[Expr, ...]) -> Expr | None:
    """``data[index]`` as a sum, if the elements that it can reach have a fixed step along each axis."""
    if data.dtype != ir.INT64 or data.size > _FOLDED_POINTS:
        return None
    part = np.asarray(data[tuple(slice(i.bounds[0], i.bounds[1] + 1) for i in index)])
    total = ir.as_expr(int(part.flat[0]))
    for axis, i in enumerate(index):
        steps = np.unique(np.diff(part, axis=axis))
        if len(steps) > 1:
            return None
        total += (i - i.bounds[0]) * int(steps.sum())
    return total


class FoldingBuilder(ir.Builder):
    """Evaluates small operations on constants at once, and remembers where other values come from."""

    def __init__(self) -> None:
        super().__init__()
        self.producers: dict[Value, tuple[int, Op]] = {}
        self.symbols: dict[Value, list[Expr]] = {}
        self.steady: set[Value] = set()  # Computed from constants alone, in a known number of steps.

    def emit(self, op: Op) -> list[Value]:
        for result in op.results:
            check_size(result.shape)
        if isinstance(op, Compute) and op.stores and _points(op) <= _FOLDED_POINTS:
            data = {value: value.data for value in op.arguments() if value.data is not None}
            if len(data) == len(op.arguments()):
                return [ir.constant(array) for array in evaluate(op, data.__getitem__)]
        entry = (len(self.producers), op)
        self.producers.update((result, entry) for result in op.results)
        ends = not isinstance(op, ir.Loop) or (op.known_trips is not None and op.known_trips <= _FOLDED_POINTS)
        if ends and all(value.data is not None or value in self.steady for value in op.operands()):
            self.steady.update(op.results)
        return super().emit(op)

    def elements(self, value: Value, depth: int = 0) -> list[Expr]:
        """Each element of a small tensor in row-major order, as a constant wherever it is one."""
        if value not in self.symbols:
            self.symbols[value] = self._expand(value, depth)
        return self.symbols[value]

    def _expand(self, value: Value, depth: int) -> list[Expr]:
        def look_up(source: Value, index: tuple[Expr, ...]) -> Expr | None:
            pairs = zip(index, source.shape, strict=True)
            if source.type.size > SHAPE_LIKE or not all(isinstance(i, Const) and 0 <= i.value < n for i, n in pairs):
                return None
            return self.elements(source, depth + 1)[flatten(index, source.shape).bounds[0]]

        def unrolled(expr: Expr) -> Expr:
            terms = {
                node: [substitute([node.body], point)[0] for point in _assignments(node.axes)]
                for node in reductions([expr])
            }
            totals: dict[Expr, Expr] = {
                node: functools.reduce(functools.partial(ir.apply, node.combiner), parts)
                for node, parts in terms.items()
            }
            return substitute([expr], totals)[0]

        match self.producers.get(value):
            case (_, Compute(stores=[ir.Store(combiner=None) as store]) as op) if (
                depth < _DEEPEST and _points(op) <= SHAPE_LIKE and is_whole(store.index, op.axes, value.shape)
            ):
                formula = unrolled(store.value)
                return rewrite_loads([substitute([formula], point)[0] for point in _assignments(op.axes)], look_up)
        return [ir.load(value, index) for index in np.ndindex(value.shape)]

    def formula(self, value: Value, index: tuple[Expr, ...]) -> Expr:
        """``value[index]``, with the integer arithmetic that it comes from written out."""

        @functools.cache
        def expand(source: Value, at: tuple[Expr, ...], depth: int) -> Expr | None:
            if is_float(source.dtype) or depth > _DEEPEST_FORMULA or ir.in_range(at, source.shape) is not ir.TRUE:
                return None
            if source.data is not None:
                return _as_progression(source.data, at)
            match self.producers.get(source):
                case (_, Compute(stores=[ir.Store(combiner=None) as store]) as op) if (
                    is_whole(store.index, op.axes, source.shape) and not store.value.reduces
                ):
                    body = substitute([store.value], {a: i for a, i in zip(store.index, at, strict=True) if a.vars})
                    return rewrite_loads(body, lambda inner, where: expand(inner, where, depth + 1))[0]
            return None

        found = expand(value, index, 0)
        return ir.load(value, index) if found is None else found

    def ancestry(self, values: list[Value]) -> tuple[list[Op], set[Value]]:
        """The operations that `values` come from, in order, and the parameters at which those start."""
        steps: dict[int, Op] = {}
        roots: set[Value] = set()
        pending = list(values)
        while pending:
            value = pending.pop()
            if value in self.producers:
                position, op = self.producers[value]
                pending += [] if position in steps else op.operands()
                steps[position] = op
            elif value.data is None:
                roots.add(value)
        return [steps[position] for position in sorted(steps)], roots

    def known(self, value: Value) -> np.ndarray | None:
        """The contents of `value`, if they depend on nothing that varies."""
        if value.data is not None:
            return value.data
        if value.type.size <= SHAPE_LIKE:
            numbers = [expr.value for expr in self.elements(value) if isinstance(expr, Const)]
            if len(numbers) == value.type.size:
                return np.array(numbers, value.dtype).reshape(value.shape)
        if value not in self.steady:
            return None
        return ir.interpret(Graph(Region([], self.ancestry([value])[0], [value])), [])[0]

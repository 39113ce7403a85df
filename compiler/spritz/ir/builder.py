"""Building graphs: operations are appended to the innermost open region."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from spritz.ir.algebra import Operand, as_expr, axes_for
from spritz.ir.expr import Const, Expr, Load
from spritz.ir.graph import Call, Check, Compute, Function, Graph, If, Loop, Op, Region, Store
from spritz.ir.value import INT64, Type, Value, constant

UNBOUNDED = 2**62
"""The trip count of a loop that only its condition ends. Sums with its index still fit in int64."""


def loop_index(trips: Value) -> Value:
    """The first parameter of a body that runs at most `trips` times."""
    return Value(Type(INT64), "index", bounds=(0, max(min(trips.bounds[1], UNBOUNDED) - 1, 0)))


class Builder:
    """For example, ``y = x @ w``::

    b = Builder()
    x, w = b.input(Type(FLOAT32, (4, 8))), constant(weights)
    y = b.compute((4, 16), lambda i, j: reduce("add", [8], lambda k: load(x, [i, k]) * load(w, [k, j])))
    graph = b.finish([y])
    """

    def __init__(self, region: Region | None = None) -> None:
        self.main = self.region = region or Region()
        self.origin = ""  # Stamped on each new operation.

    def input(self, type: Type, name: str = "") -> Value:
        self.main.params.append(Value(type, name))
        return self.main.params[-1]

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer

    def emit(self, op: Op) -> list[Value]:
        op.origin = op.origin or self.origin
        self.region.ops.append(op)
        return op.results

    def empty(self, type: Type) -> Value:
        """A tensor whose elements are to be written by `update`."""
        return self.emit(Compute([Value(type)], (), [], [None]))[0]

    def compute(self, shape: Sequence[int], element: Callable[..., Expr]) -> Value:
        """``result[i, j, ...] = element(i, j, ...)``."""
        axes, index = axes_for(max(extent, 1) for extent in shape)
        value = element(*index)
        type = Type(value.dtype, tuple(map(int, shape)))
        if not type.size:
            return constant(np.zeros(type.shape, type.dtype))
        if isinstance(value, Const) and not axes:
            return constant(np.full(type.shape, value.value, type.dtype))
        if isinstance(value, Load) and value.source.type == type and value.args == index:
            return value.source
        return self.emit(Compute([Value(type, bounds=value.bounds)], axes, [Store(0, index, value)], [None]))[0]

    def scalar(self, value: Expr) -> Value:
        return self.compute((), lambda: value)

    def update(
        self,
        base: Value,
        extents: Sequence[int],
        write: Callable[..., tuple[Sequence[Operand], Expr]],
        combiner: str | None = None,
    ) -> Value:
        """A copy of `base` with ``index, value = write(i, j, ...)`` stored for each point of `extents`.

        Later points win. Writes out of range are skipped, which is also how to mask one.
        """
        if 0 in extents or not base.type.size:
            return base
        axes, point = axes_for(extents)
        index, value = write(*point)
        store = Store(0, tuple(map(as_expr, index)), value, combiner)
        return self.emit(Compute([Value(base.type)], axes, [store], [base]))[0]

    def check(self, condition: Expr, error: str, message: str) -> None:
        if not (isinstance(condition, Const) and condition.value):
            self.emit(Check([], self.scalar(condition), error, message))

    def region_of(self, params: Sequence[Value], build: Callable[..., Sequence[Value]]) -> Region:
        with self.inside(Region(list(params))) as region:
            region.results = list(build(*params))
        return region

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
        *,
        usually: bool = False,
    ) -> list[Value]:
        arms = self.region_of([], then), self.region_of([], otherwise)
        return self.emit(If([Value(result.type) for result in arms[0].results], condition, *arms, usually))

    def loop(
        self,
        trips: Value,
        proceed: Value,
        inits: Sequence[Value],
        body: Callable[..., Sequence[Value]],
        parallel: bool = False,
    ) -> list[Value]:
        """``body(index, *carried)`` returns whether to go on, then the next carried values."""
        region = self.region_of([loop_index(trips), *(Value(init.type) for init in inits)], body)
        return self.emit(Loop([Value(init.type) for init in inits], trips, proceed, list(inits), region, parallel))

    def repeat(
        self, trips: Value | int, inits: Sequence[Value], body: Callable[..., Sequence[Value]], parallel: bool = False
    ) -> list[Value]:
        """A counted loop: ``body(index, *carried)`` returns the next carried values."""
        count = trips if isinstance(trips, Value) else constant(trips, INT64)
        return self.loop(count, constant(True), inits, lambda *params: [constant(True), *body(*params)], parallel)

    def call(self, function: Function, args: Sequence[Value], types: Sequence[Type]) -> list[Value]:
        """`function` may be unfinished, and may capture values: `finish` turns those into parameters."""
        return self.emit(Call([Value(type) for type in types], function, list(args)))

    def finish(self, results: Sequence[Value]) -> Graph:
        self.main.results = list(results)
        graph = Graph(self.main)
        _close_functions(graph)
        return graph


def _close_functions(graph: Graph) -> None:
    """Pass what each function captures, or must hand to its callees, as further arguments."""
    functions = graph.functions()
    calls = [op for body in graph.bodies() for op in body.walk() if isinstance(op, Call)]
    lifted: dict[Function, list[Value]] = {function: [] for function in functions}
    growing = True
    while growing:
        growing = False
        for function, known in lifted.items():
            new = [value for value in function.body.captures() if value.data is None and value not in known]
            known += new
            growing |= bool(new)
            for call in calls:
                if call.function is function:
                    call.args = [*call.args, *new]
    for function, captured in lifted.items():
        params = {value: value.fresh() for value in captured}
        function.body.params += params.values()
        function.body.rename(params)

"""Comparing results, and finding the operation at which a target first departs from the interpreter."""

from __future__ import annotations

import bisect
import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spritz import ir, targets
from spritz.closeness import is_close, relative_error
from spritz.errors import FAULTS
from spritz.ir import Call, Compute, Const, Graph, If, Loop, Op, Region, Store, Value
from spritz.ir.algebra import axes_for
from spritz.ir.clone import clone_graph, clone_region

Arrays = Sequence[np.ndarray]


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float
    close: bool


def compare(got: Mapping[str, np.ndarray], want: Mapping[str, np.ndarray], tolerance: float | None) -> list[Comparison]:
    return [
        Comparison(name, relative_error(got[name], want[name]), is_close(got[name], want[name], tolerance))
        if name in got and name in want
        else Comparison(name, math.inf, False)
        for name in {**want, **got}
    ]


def first_difference(graph: Graph, inputs: Arrays, settings: targets.Settings, tolerance: float | None) -> list[str]:
    """The origins of the operation that first differs and of the regions around it, from the outside in."""
    graph = clone_graph(graph)
    for op in (op for body in graph.bodies() for op in body.walk()):
        if isinstance(op, Compute) and not op.stores and op.results[0].type.size:
            # Elements that nothing writes would differ for no reason.
            op.axes, index = axes_for(op.results[0].shape)
            op.stores = [Store(0, index, Const(0, op.results[0].dtype))]
    return _Search(settings, tolerance).region(graph.main, inputs)


def _outcome(run: Callable[[], Arrays]) -> Arrays | type[Exception]:
    try:
        return run()
    except tuple(FAULTS.values()) as error:
        return type(error)


def _prefix(region: Region, count: int) -> Region:
    """The first operations, which return all that the rest would read."""
    later = Region([], region.ops[count:], region.results).captures()
    return Region(region.params, region.ops[:count], [value for value in later if value.data is None])


@dataclass
class _Search:
    """Bisects by compiling ever shorter beginnings of a region."""

    settings: targets.Settings
    tolerance: float | None
    calls_left: int = 8

    def differs(self, region: Region, inputs: Arrays) -> bool:
        executable = targets.build(Graph(region), self.settings)
        got, want = _outcome(lambda: executable.run(inputs)), _outcome(lambda: ir.interpret(Graph(region), inputs))
        if isinstance(got, type) or isinstance(want, type):
            return got is not want
        return not all(is_close(*pair, self.tolerance) for pair in zip(got, want, strict=True))

    def region(self, region: Region, inputs: Arrays) -> list[str]:
        if not region.ops or not self.differs(region, inputs):
            return []
        counts = range(1, len(region.ops))
        place = bisect.bisect_left(counts, True, key=lambda count: self.differs(_prefix(region, count), inputs))
        op = region.ops[place]
        operands = ir.interpret(Graph(Region(region.params, region.ops[:place], op.operands())), inputs)
        return [op.origin or type(op).__name__, *self.inside(op, dict(zip(op.operands(), operands, strict=True)))]

    def closed(self, region: Region, args: Arrays, known: Mapping[Value, np.ndarray]) -> tuple[Region, Arrays]:
        """`region` with what it captures as further parameters, and the values of all."""
        captured = [value for value in region.captures() if value.data is None]
        opened = Region([*region.params, *captured], region.ops, region.results)
        return clone_region(opened, {}), [*args, *(known[value] for value in captured)]

    def inside(self, op: Op, known: Mapping[Value, np.ndarray]) -> list[str]:
        match op:
            case If():
                return self.region(*self.closed(op.then if known[op.condition] else op.otherwise, [], known))
            case Call() if self.calls_left:
                self.calls_left -= 1
                return self.region(*self.closed(op.function.body, [known[arg] for arg in op.args], known))
            case Loop():
                return self.loop(op, known)
        return []

    def loop(self, op: Loop, known: Mapping[Value, np.ndarray]) -> list[str]:
        def first_trips(count: int) -> tuple[Region, Arrays]:
            shorter = copy.copy(op)
            shorter.trips = ir.constant(count, ir.INT64)
            return self.closed(Region([], [shorter], shorter.results), [], known)

        limit = int(known[op.trips])
        enough = next((2**n for n in range(limit.bit_length()) if self.differs(*first_trips(2**n))), limit)
        trip = bisect.bisect_left(range(1, enough), True, key=lambda count: self.differs(*first_trips(count)))
        before, inputs = first_trips(trip)
        carried = ir.interpret(Graph(before), inputs)
        return [f"trip {trip}", *self.region(*self.closed(op.body, [np.asarray(trip, np.int64), *carried], known))]

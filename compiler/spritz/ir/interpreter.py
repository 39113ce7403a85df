"""The reference meaning of a graph, on NumPy. Every pass and back end is tested against it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence

import numpy as np

from spritz.errors import FAULTS
from spritz.ir.evaluate import evaluate
from spritz.ir.graph import Call, Check, Compute, Graph, If, Loop, Op, Region
from spritz.ir.value import Value

MAX_CALL_DEPTH = 20_000
"""Deeper recursion raises RecursionError, on every target."""

RECURSION_MESSAGE = f"the model's recursion is more than {MAX_CALL_DEPTH} calls deep"

Arrays = list[np.ndarray]
Observer = Callable[[Op, Arrays], None]
_Frame = Generator[tuple[Region, Arrays], Arrays, Arrays]


def interpret(graph: Graph, inputs: Sequence[np.ndarray], observe: Observer | None = None) -> Arrays:
    """Run `graph`. `observe` is shown each operation with its results."""
    # Calls are generators on a stack of our own, because Python's is too shallow for real trees.
    frames = [_run(graph.main, [np.asarray(array) for array in inputs], {}, observe)]
    returned: Arrays | None = None
    while frames:
        try:
            body, args = next(frames[-1]) if returned is None else frames[-1].send(returned)
        except StopIteration as finished:
            frames.pop()
            returned = finished.value
        else:
            if len(frames) > MAX_CALL_DEPTH:
                raise RecursionError(RECURSION_MESSAGE)
            frames.append(_run(body, args, {}, observe))
            returned = None
    assert returned is not None
    return [np.array(array, order="C") for array in returned]


def _run(region: Region, args: Arrays, arrays: dict[Value, np.ndarray], observe: Observer | None) -> _Frame:
    def lookup(value: Value) -> np.ndarray:
        return arrays[value] if value.data is None else value.data

    arrays.update(zip(region.params, args, strict=True))
    for op in region.ops:
        results: Arrays = []
        match op:
            case Compute():
                results = evaluate(op, lookup)
            case If():
                results = yield from _run(op.then if lookup(op.condition) else op.otherwise, [], arrays, observe)
            case Loop():
                trips, proceed, *results = map(lookup, op.arguments())
                index = 0
                while index < trips and proceed:
                    params = [np.asarray(index, np.int64), *results]
                    proceed, *results = yield from _run(op.body, params, arrays, observe)
                    index += 1
            case Call():
                results = yield op.function.body, [lookup(arg) for arg in op.args]
            case Check() if not lookup(op.condition):
                raise FAULTS[op.error](op.message)
        arrays.update(zip(op.results, results, strict=True))
        if observe:
            observe(op, results)
    return [lookup(result) for result in region.results]

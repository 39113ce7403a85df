"""A graph from JSON that nobody vouches for.

Native code leaves out the range tests that bounds prove needless, so no bound is believed: expressions are
built again through the algebra, and a scalar that claims a range is clamped to it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from spritz import ir
from spritz.ir import BOOL, INT64, Call, Check, Compute, Function, Graph, If, Loop, Region, Store, Type, Value
from spritz.ir.algebra import axes_for
from spritz.ir.expr import Const, Expr, Linear, Var
from spritz.ir.index import is_whole, linear
from spritz.ir.value import DTYPES, is_float
from spritz.limits import MAX_ELEMENTS, MAX_NESTING, MAX_RANK, label
from spritz.saved.encoder import Json

_MAX_POINTS = 2**60  # Of one loop nest, and in bytes of all tensors: no offset can overflow.
_MAX_TERMS = 1024


def decode(description: Json, weights: Sequence[memoryview]) -> Graph:
    decoder = _Decoder(description, weights)
    for function, entry in zip(decoder.functions, description["functions"], strict=True):
        function.body = decoder.region(entry["body"], 0)
    graph = Graph(decoder.region(description["main"], 0))
    ir.verify(graph)
    return graph


def _integer(number: Any, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    if type(number) is not int or not low <= number <= high:
        raise ValueError(f"{number!r:.40} is not an integer from {low} to {high}")
    return number


def _item(items: Sequence[Any], number: Any) -> Any:
    return items[_integer(number, 0, len(items) - 1)]


def _extents(numbers: Any, least: int, most: int) -> tuple[int, ...]:
    _integer(len(numbers), 0, MAX_RANK)
    extents = tuple(_integer(number, least, MAX_ELEMENTS) for number in numbers)
    _integer(math.prod(max(extent, 1) for extent in extents), 0, most)
    return extents


def _constant(type: Type, memory: memoryview, name: str) -> Value:
    data = np.frombuffer(memory, np.uint8 if type.dtype == BOOL else type.dtype).reshape(type.shape)
    # Bounds are read off integers, so those must not change if the file does.
    mapped = is_float(type.dtype) and data.flags.aligned
    return ir.constant(data if mapped else data.astype(type.dtype), name=name)


class _Decoder:
    def __init__(self, description: Json, weights: Sequence[memoryview]) -> None:
        self.builder = ir.Builder()
        self.entries = description["values"]
        unused = dict(enumerate(weights))
        self.values: list[Value] = []
        for entry in self.entries:
            type = Type(DTYPES[entry["dtype"]], _extents(entry["shape"], 0, MAX_ELEMENTS))
            name = label(entry["name"])
            is_weight = "weight" in entry
            self.values.append(_constant(type, unused.pop(entry["weight"]), name) if is_weight else Value(type, name))
        _integer(sum(value.type.nbytes for value in self.values), 0, _MAX_POINTS)
        self.defined: set[int] = set()
        self.functions = [Function(re.sub(r"\W", "_", label(f["name"]), flags=re.A)) for f in description["functions"]]

    def use(self, number: Any) -> Value:
        value = _item(self.values, number)
        if value.data is None and number not in self.defined:
            raise ValueError(f"{value} is used before it is defined")
        return value

    def declare(self, numbers: Sequence[Any]) -> list[Value]:
        return [_item(self.values, number) for number in numbers]

    def define(self, numbers: Sequence[int]) -> None:
        """Make values usable, each within the range that it claims."""
        for number in numbers:
            if number in self.defined:
                raise ValueError(f"{self.values[number]} is defined twice")
            self.defined.add(number)
            value = self.values[number]
            if "bounds" in self.entries[number] and value.type == Type(INT64):
                low, high = map(_integer, self.entries[number]["bounds"])
                clamped = ir.apply("min", ir.apply("max", ir.load(value), low), high)
                self.values[number] = self.builder.scalar(clamped)

    def region(self, entry: Json, depth: int) -> Region:
        if depth > MAX_NESTING:
            raise ValueError(f"its regions nest more than {MAX_NESTING} deep")
        with self.builder.inside(Region(self.declare(entry["params"]))) as region:
            self.define(entry["params"])
            for op in entry["ops"]:
                self.op(op, depth)
        region.results = [self.use(number) for number in entry["results"]]
        return region

    def op(self, entry: Json, depth: int) -> None:
        results = self.declare(entry["results"])
        arguments = [self.use(number) for number in entry.get("arguments", ())]
        op: ir.Op
        match entry["kind"], arguments, entry.get("regions"):
            case "Compute", [], None:
                op = self.compute(entry, results)
            case "If", [condition], [then, otherwise]:
                op = If(results, condition, self.region(then, depth + 1), self.region(otherwise, depth + 1))
            case "Loop", [trips, proceed, *inits], [body]:
                self.declare(body["params"])[0].bounds = ir.loop_index(trips).bounds
                op = Loop(results, trips, proceed, inits, self.region(body, depth + 1))
            case "Call", _, None:
                op = Call(results, _item(self.functions, entry["function"]), arguments)
            case "Check", [condition], None:
                op = Check(results, condition, str(entry["error"]), str(entry["message"]))
            case _:
                raise ValueError(f"{entry['kind']!r:.40} is not an operation")
        op.origin = label(entry["origin"])
        self.builder.emit(op)
        self.define(entry["results"])

    def compute(self, entry: Json, results: list[Value]) -> Compute:
        extents = _extents(entry["extents"], 2, _MAX_POINTS)
        nodes: list[Expr] = []
        for places, *fields in entry["nodes"]:
            nodes.append(self.node(fields, [_item(nodes, place) for place in places], math.prod(extents)))
        stores = [
            Store(_integer(target), tuple(_item(nodes, i) for i in index), _item(nodes, value), combiner)
            for target, index, value, combiner in entry["stores"]
        ]
        bases = [None if number is None else self.use(number) for number in entry["bases"]]
        op = Compute(results, axes_for(extents)[0], stores, bases)
        for number, result in enumerate(results):
            match [store for store in stores if store.target == number]:
                case [Store(combiner=None) as only] if is_whole(only.index, op.axes, result.shape):
                    result.bounds = only.value.bounds
        return op

    def node(self, fields: list[Any], args: list[Expr], points: int) -> Expr:
        match fields, args:
            case ["const", int() | float() as number, str(dtype)], []:
                return ir.as_expr(number, DTYPES[dtype]) if dtype != "int64" else Const(_integer(number), INT64)
            case ["var", str(name), extent], [] if re.fullmatch(r"[ir][0-9]{1,2}", name):
                return Var(name, _integer(extent, 2, MAX_ELEMENTS))
            case ["load", source], _:
                return ir.load(self.use(source), args)
            case ["linear", coefficients, offset], _ if all(arg.dtype == INT64 for arg in args):
                total = linear(zip(args, map(_integer, coefficients), strict=True), _integer(offset))
                if isinstance(total, Linear) and len(total.args) > _MAX_TERMS:
                    raise ValueError(f"a sum of integers has more than {_MAX_TERMS} terms")
                return total
            case ["reduce", str(combiner), extents], [body]:
                return ir.reduce(combiner, _extents(extents, 2, _MAX_POINTS // points), lambda *index: body)
            case ["cast", str(dtype)], [operand]:
                return ir.cast(operand, DTYPES[dtype])
            case ["select"], [condition, if_true, if_false]:
                return ir.select(condition, if_true, if_false)
            case [str(operator)], [_, *_]:
                return ir.apply(operator, *args)
        raise ValueError(f"{fields!r:.60} is not an expression")

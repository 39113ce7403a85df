"""A graph as JSON. Values, functions and expression nodes are named by their place in a list."""

from __future__ import annotations

from typing import Any

import numpy as np

from spritz.ir import Call, Check, Compute, Graph, If, Loop, Op, Region, Value
from spritz.ir.expr import Apply, Const, Expr, Linear, Load, Reduce, Var, walk
from spritz.ir.value import dtype_bounds

Json = dict[str, Any]


def encode(graph: Graph) -> tuple[Json, list[np.ndarray]]:
    """The description, and the weights to which it refers by number."""
    encoder = _Encoder(graph)
    main = encoder.region(graph.main)
    functions = [{"name": f.name, "body": encoder.region(f.body)} for f in encoder.functions]
    values = [encoder.describe(value) for value in encoder.values]
    return {"values": values, "functions": functions, "main": main}, encoder.weights


class _Encoder:
    def __init__(self, graph: Graph) -> None:
        self.functions = {function: number for number, function in enumerate(graph.functions())}
        self.values: dict[Value, int] = {}
        self.weights: list[np.ndarray] = []
        self.constants: dict[Any, Value] = {}

    def number(self, value: Value) -> int:
        if value.data is not None:  # Specialisations of one model have their own constants over the same memory.
            value = self.constants.setdefault((value.data.ctypes.data, value.type, value.data.strides), value)
        return self.values.setdefault(value, len(self.values))

    def numbers(self, values: list[Value]) -> list[int]:
        return [self.number(value) for value in values]

    def describe(self, value: Value) -> Json:
        entry: Json = {"dtype": value.dtype.name, "shape": value.shape, "name": value.name}
        if value.data is not None:
            entry["weight"] = len(self.weights)
            self.weights.append(value.data)
        elif not value.shape and value.bounds != dtype_bounds(value.dtype):
            entry["bounds"] = value.bounds
        return entry

    def region(self, region: Region) -> Json:
        params = self.numbers(region.params)
        return {
            "params": params,
            "ops": list(map(self.op, region.ops)),
            "results": self.numbers(region.results),
        }

    def op(self, op: Op) -> Json:
        entry: Json = {"kind": type(op).__name__, "origin": op.origin, "results": self.numbers(op.results)}
        if isinstance(op, Compute):
            return entry | self.compute(op)
        entry["arguments"] = self.numbers(op.arguments())
        match op:
            case If() | Loop():
                entry["regions"] = [self.region(region) for region in op.regions]
            case Call():
                entry["function"] = self.functions[op.function]
            case Check():
                entry |= {"error": op.error, "message": op.message}
        return entry

    def compute(self, op: Compute) -> Json:
        places = {node: number for number, node in enumerate(walk(op.expressions()))}
        return {
            "extents": [axis.extent for axis in op.axes],
            "bases": [None if base is None else self.number(base) for base in op.bases],
            "nodes": [[[places[arg] for arg in node.args], *self.node(node)] for node in places],
            "stores": [
                [store.target, [places[i] for i in store.index], places[store.value], store.combiner]
                for store in op.stores
            ],
        }

    def node(self, node: Expr) -> list[Any]:
        match node:
            case Const():
                return ["const", node.value, node.dtype.name]
            case Var():
                return ["var", node.name, node.extent]
            case Load():
                return ["load", self.number(node.source)]
            case Linear():
                return ["linear", node.coefficients, node.offset]
            case Reduce():
                return ["reduce", node.combiner, [axis.extent for axis in node.axes]]
        assert isinstance(node, Apply)
        return ["cast", node.dtype.name] if node.operator == "cast" else [node.operator]

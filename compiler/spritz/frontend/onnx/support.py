"""Which operators can be compiled, and the survey that checks a model before any work is done on it."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import onnx
from onnx import FunctionProto, GraphProto, NodeProto
from onnx.defs import OpSchema

import spritz.frontend.onnx.operators  # noqa: F401  (fills HANDLERS)
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.node import HANDLERS
from spritz.frontend.onnx.protos import (
    ModelError,
    Opsets,
    describe,
    domain_of,
    dtype_of,
    opsets_of,
    subgraphs,
)
from spritz.limits import MAX_NESTING, MAX_NODES, label

OLDEST_OPSET = 7
NEWEST_OPSET = 29
"""A later definition of an operator may mean something else, so it is refused."""

_NOT_EXPANDED = ("Bernoulli", "SequenceMap")  # One is random, and the other's definition needs types of sequences.

_NO_DATA = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=[0])

FunctionKey = tuple[str, str, str]


def function_key(node: NodeProto | FunctionProto) -> FunctionKey:
    return domain_of(node.domain), node.op_type if isinstance(node, NodeProto) else node.name, node.overload


@functools.cache
def find_schema(op: str, domain: str, version: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(op, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_body(schema: OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def is_supported(schema: OpSchema) -> bool:
    if schema.domain:
        return has_body(schema)
    oldest = find_schema(schema.name, "", OLDEST_OPSET)
    in_range = (oldest.since_version if oldest else 0) <= schema.since_version <= NEWEST_OPSET
    return in_range and schema.name not in _NOT_EXPANDED and (schema.name in HANDLERS or has_body(schema))


def schema_of(node: NodeProto, opsets: Opsets) -> OpSchema:
    domain = domain_of(node.domain)
    version = opsets.get(domain, 0)
    schema = find_schema(node.op_type, domain, version)
    if schema is None or not is_supported(schema) or (not domain and version > onnx.defs.onnx_opset_version()):
        name = label(f"{domain}.{node.op_type}" if domain else node.op_type)
        raise UnsupportedError(f"{name} in opset {version}" if name in HANDLERS else name)
    return schema


def survey(model: onnx.ModelProto) -> int:
    """The number of nodes. Raises ModelError for a malformed one, or one UnsupportedError for all that is lacking."""
    surveyor = _Surveyor(model)
    count, _ = surveyor.graph(model.graph, opsets_of(model.opset_import), 0)
    for port in (*model.graph.input, *model.graph.output):
        kind = port.type.WhichOneof("value")
        if kind not in ("tensor_type", None):
            surveyor.note(f"{kind.removesuffix('_type')}s as inputs or outputs", f"'{label(port.name)}'")
        elif port.type.tensor_type.elem_type:
            surveyor.element_type(port.type.tensor_type.elem_type, f"'{label(port.name)}'")
    if surveyor.missing:
        lines = (
            f"  {what}: {places[0]}" + (f" and {len(places) - 1} more" if len(places) > 1 else "")
            for what, places in sorted(surveyor.missing.items())
        )
        advice = "Export the model without them; docs/operators.md lists what is supported."
        raise UnsupportedError("\n".join(["the model uses what Spritz cannot compile:", *lines, advice]))
    return count


class _Surveyor:
    """Its methods return how many nodes there are once functions are expanded, and how deep they nest."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.functions = {function_key(function): function for function in model.functions}
        self.measured: dict[FunctionKey, tuple[int, int] | None] = {}
        self.missing: dict[str, list[str]] = {}

    def note(self, what: str, place: str) -> None:
        self.missing.setdefault(what, []).append(place)

    def element_type(self, code: int, place: str) -> None:
        try:
            dtype_of(code)
        except UnsupportedError as error:
            self.note(str(error), place)

    def graph(self, graph: GraphProto, opsets: Opsets, depth: int) -> tuple[int, int]:
        for tensor in graph.initializer:
            self.element_type(tensor.data_type, f"'{label(tensor.name)}'")
        return self.nodes(graph.node, opsets, depth)

    def nodes(self, nodes: Iterable[NodeProto], opsets: Opsets, depth: int) -> tuple[int, int]:
        _check_limits(0, depth)
        count = height = 0
        for node in nodes:
            inner = [self.graph(graph, opsets, depth + 1) for graph in subgraphs(node)]
            if function_key(node) in self.functions:
                inner.append(self.function(function_key(node), depth + 1))
            else:
                self.operator(node, opsets)
            count += 1 + sum(size for size, _ in inner)
            height = max([height, *(levels + 1 for _, levels in inner)])
            _check_limits(count, depth + height)
        return count, height

    def function(self, key: FunctionKey, depth: int) -> tuple[int, int]:
        if key not in self.measured:
            self.measured[key] = None
            function = self.functions[key]
            self.measured[key] = self.nodes(function.node, opsets_of(function.opset_import), depth)
        measure = self.measured[key]
        if measure is None:
            raise ModelError(f"the function {label(key[1])} calls itself")
        return measure

    def operator(self, node: NodeProto, opsets: Opsets) -> None:
        try:
            schema = schema_of(node, opsets)
        except UnsupportedError as error:
            self.note(str(error), describe(node))
        else:
            _check_node(node, schema)


def _check_limits(count: int, depth: int) -> None:
    if depth > MAX_NESTING:
        raise UnsupportedError(f"subgraphs and functions nest more than {MAX_NESTING} deep")
    if count > MAX_NODES:
        raise UnsupportedError(f"the model has more than {MAX_NODES} nodes once its functions are expanded")


def _check_node(node: NodeProto, schema: OpSchema) -> None:
    """ONNX's checker, on the node without its tensors and subgraphs.

    On a whole model the checker would copy every weight, and refuse names that shadow outer ones.
    """
    bare = NodeProto(op_type=node.op_type, domain=schema.domain, input=node.input, output=node.output)
    for attribute in node.attribute:
        twin = bare.attribute.add(name=attribute.name, type=attribute.type)
        if attribute.HasField("g"):
            twin.g.name = "body"
        elif attribute.HasField("t"):
            twin.t.CopyFrom(_NO_DATA)
        else:
            twin.CopyFrom(attribute)
    context = onnx.checker.C.CheckerContext()
    context.ir_version = onnx.IR_VERSION
    context.opset_imports = {schema.domain: schema.since_version}
    try:
        onnx.checker.check_node(bare, context)
    except onnx.checker.ValidationError as error:
        raise ModelError(f"{describe(node)} is malformed: {label(str(error).splitlines()[0])}") from None

"""From an ONNX graph to the IR, for inputs of given shapes."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto
from onnx.defs import OpSchema

from spritz import ir, ops
from spritz.errors import UnsupportedError, VerificationError
from spritz.frontend.onnx.datum import Datum, Maybe, tensors_of
from spritz.frontend.onnx.model import Model
from spritz.frontend.onnx.node import HANDLERS, Context, NeedsValues, Node
from spritz.frontend.onnx.protos import (
    ModelError,
    Opsets,
    describe,
    opsets_of,
    value_of,
)
from spritz.frontend.onnx.support import function_key, schema_of
from spritz.limits import label
from spritz.ops import ShapeError, Tensor

_REBUILDS, _SPARE_NODES = 32, 10_000
_PASS_OPTIONALS_ON = ("Identity", "Loop", "OptionalHasElement")


@dataclass(frozen=True)
class Argument:
    """What stands for one input."""

    value: ir.Value
    shape: ops.Shape
    array: np.ndarray | None
    """The caller's contents, in case they decide shapes."""


@dataclass(frozen=True)
class Conversion:
    builder: ir.Builder
    """It holds the operations, and has no parameters yet."""
    outputs: list[Tensor]
    fixed: frozenset[str]
    """The inputs whose contents the graph was made for."""


def convert(model: Model, arguments: Mapping[str, Argument], room: int, lengths_vary: bool = False) -> Conversion:
    """`room` is the capacity of sizes that depend on data and have no bound.

    Raises NeedsValues if an argument without an array decides shapes.
    """
    fixed: dict[str, ir.Value] = {}
    while True:
        context = Context(room, _REBUILDS * model.node_count + _SPARE_NODES, lengths_vary, model.proto.producer_name)
        inputs = {}
        for name, argument in arguments.items():
            x = ops.wrap(context.builder, fixed.get(name, argument.value), argument.shape)
            if x.is_static:
                context.inputs[argument.value] = name
            inputs[name] = ops.cast(x, model.inputs[name].dtype)
        try:
            outputs = _Scope(model, context, ChainMap(), model.opsets, {}).graph(model.proto.graph, inputs)
            return Conversion(context.builder, tensors_of(outputs, "the model's outputs"), frozenset(fixed))
        except NeedsValues as request:
            names = request.names
        except UnsupportedError:
            candidates = (context.deciding_inputs([value]) for value in reversed(context.fallbacks))
            names = next(filter(None, candidates), set())
            if not names:
                raise
        for name in names:
            if (array := arguments[name].array) is None:
                raise NeedsValues(names)
            fixed[name] = ir.constant(array.astype(model.inputs[name].dtype))


@contextlib.contextmanager
def _blaming(place: str) -> Iterator[None]:
    """Name the node in an error. Senseless operands and attributes surface as Python's own errors."""
    try:
        yield
    except (UnsupportedError, ShapeError, ModelError) as error:
        raise type(error)(f"{place}: {error}") from None
    except (VerificationError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise ModelError(f"{place} has invalid inputs or attributes: {error}") from error


def _default_attributes(schema: OpSchema) -> dict[str, AttributeProto]:
    return {name: formal.default_value for name, formal in schema.attributes.items() if formal.default_value.type}


def _body_of(schema: Any, node: NodeProto, inputs: Sequence[Datum | None], opset: int) -> FunctionProto:
    """The operator's definition by other operators, for these input types."""

    def nearest(versions: list[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    types = [
        onnx.TypeProto()
        if not isinstance(x, Tensor)
        else onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(x.dtype),
            [dim if isinstance(dim, int) else None for dim in x.shape],
        )
        for x in inputs
    ]
    if schema.has_context_dependent_function:
        version = nearest(schema.context_dependent_function_opset_versions)
        encoded = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), [type.SerializeToString() for type in types]
        )
    else:
        encoded = schema.get_function_with_opset_version(nearest(schema.function_opset_versions))
    body = FunctionProto.FromString(encoded)
    if not body.node:
        raise UnsupportedError("ONNX gives no definition for these attributes and input types")
    return body


@dataclass(frozen=True)
class _Scope:
    model: Model
    context: Context
    names: ChainMap[str, Datum | None]
    opsets: Opsets
    arguments: Mapping[str, AttributeProto]
    """The attributes of the function that is being expanded."""
    origin: str = ""
    """The model's own node, inside the definition of a standard operator."""

    def graph(self, graph: GraphProto, inputs: Mapping[str, Datum]) -> list[Datum]:
        weights = {tensor.name: tensor for tensor in graph.initializer}
        names: dict[str, Datum | None] = dict(inputs)
        for name, tensor in (weights | {t.values.name: t for t in graph.sparse_initializer}).items():
            if name not in names:
                names[name] = ops.wrap(self.context.builder, self.model.constant(tensor, name))
        inner = replace(self, names=self.names.new_child(names))
        inner.nodes(graph.node)
        outputs = [inner.look_up(info.name) for info in graph.output]
        if any(x is None for x in outputs):
            raise ModelError(f"an output of the graph '{label(graph.name)}' has no value")
        return [x for x in outputs if x is not None]

    def subgraph(self, graph: GraphProto, arguments: Sequence[Datum]) -> list[Datum]:
        if len(arguments) != len(graph.input):
            raise ModelError(f"its subgraph takes {len(graph.input)} inputs, but is given {len(arguments)}")
        origin = self.context.builder.origin
        try:
            return self.graph(graph, {info.name: x for info, x in zip(graph.input, arguments, strict=True)})
        finally:
            self.context.builder.origin = origin

    def look_up(self, name: str) -> Datum | None:
        if name and name not in self.names:
            raise ModelError(f"'{label(name)}' is used before it is defined")
        return self.names[name] if name else None

    def nodes(self, nodes: Iterable[NodeProto]) -> None:
        for proto in nodes:
            self.context.budget -= not self.origin
            if self.context.budget < 0:
                raise UnsupportedError("too many nested loops and branches carry sizes that vary")
            self.context.builder.origin = self.origin or describe(proto)
            with contextlib.nullcontext() if self.origin else _blaming(describe(proto)):
                outputs = self.node(proto, [self.look_up(name) for name in proto.input])
                if any(proto.output[len(outputs) :]):
                    raise ModelError(f"it has {len(outputs)} outputs, not {len(proto.output)}")
                self.names.update(zip(proto.output, outputs, strict=False))

    def node(self, proto: NodeProto, inputs: list[Datum | None]) -> Sequence[Datum | None]:
        attributes = {
            a.name: self.arguments[a.ref_attr_name] if a.ref_attr_name else a
            for a in proto.attribute
            if not a.ref_attr_name or a.ref_attr_name in self.arguments
        }
        if function := self.model.functions.get(function_key(proto)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self.call(function, inputs, defaults | attributes, self.origin)
        schema = schema_of(proto, self.opsets)
        if schema.name == "Constant" and "value" in attributes and not self.origin:
            return [ops.wrap(self.context.builder, self.model.constant(attributes["value"].t, proto.output[0]))]
        attributes = _default_attributes(schema) | attributes
        if schema.name not in _PASS_OPTIONALS_ON:
            inputs = [x.get() if isinstance(x, Maybe) else x for x in inputs]
        if schema.domain or schema.name not in HANDLERS:
            resolved = NodeProto(op_type=proto.op_type, output=proto.output)
            resolved.input.extend("" if x is None else name for name, x in zip(proto.input, inputs, strict=True))
            for name, attribute in attributes.items():
                resolved.attribute.append(attribute)
                resolved.attribute[-1].name = name
            body = _body_of(schema, resolved, inputs, self.opsets[schema.domain])
            return self.call(body, inputs, attributes, self.context.builder.origin)
        values = {name: value_of(attribute) for name, attribute in attributes.items()}
        node = Node(self.context, schema, values, inputs, [bool(name) for name in proto.output], self.subgraph)
        results = HANDLERS[schema.name](node, *inputs)
        return results if isinstance(results, Sequence) else [results]

    def call(
        self,
        function: FunctionProto,
        inputs: Sequence[Datum | None],
        arguments: Mapping[str, AttributeProto],
        origin: str,
    ) -> list[Datum | None]:
        names = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = self.opsets | opsets_of(function.opset_import)
        inner = _Scope(self.model, self.context, ChainMap(names), opsets, arguments, origin)
        inner.nodes(function.node)
        return [names.get(name) for name in function.output]

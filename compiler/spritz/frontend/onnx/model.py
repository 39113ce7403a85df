"""Loading an ONNX model."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from spritz import ir
from spritz.frontend.onnx.protos import ModelError, array_of, dtype_of, opsets_of, subgraphs
from spritz.frontend.onnx.support import function_key, survey
from spritz.limits import label
from spritz.ports import Port


def _port(info: onnx.ValueInfoProto, optional: bool = False) -> Port:
    declared = info.type.tensor_type
    if not declared.elem_type:
        raise ModelError(f"the input '{label(info.name)}' has no type")
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else label(dim.dim_param) or "?"
        for dim in declared.shape.dim
    )
    return Port(info.name, dtype_of(declared.elem_type), shape if declared.HasField("shape") else None, optional)


def _load(path: Path) -> tuple[onnx.ModelProto, set[Path]]:
    """The model, and the files that hold its external data."""
    try:
        proto = onnx.load_model(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ModelError(f"{path} is not an ONNX model, or is cut short or nested too deeply") from None
    files = {path.resolve().parent / str(location) for location in _locations(proto)}
    try:
        onnx.load_external_data_for_model(proto, str(path.resolve().parent))
    except (
        onnx.checker.ValidationError,
        OSError,
        ValueError,
        RuntimeError,
        TypeError,
        OverflowError,
    ) as error:
        raise ModelError(f"cannot read the external data of {path}: {error}") from None
    return proto, files


def _locations(proto: onnx.ModelProto) -> Iterator[str]:
    graphs: list[onnx.GraphProto | onnx.FunctionProto] = [proto.graph, *proto.functions]
    while graphs:
        graph = graphs.pop()
        graphs += (inner for node in graph.node for inner in subgraphs(node))
        constants = (attribute.t for node in graph.node for attribute in node.attribute)
        for tensor in (*getattr(graph, "initializer", ()), *constants):
            yield from (entry.value for entry in tensor.external_data if entry.key == "location")


class Model:
    """A model in which every operator is known to be supported."""

    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        self.data_files: set[Path] = set()
        if isinstance(source, onnx.ModelProto):
            self.proto, what = onnx.ModelProto(), "the message"
            self.proto.CopyFrom(source)  # It is converted lazily, and the caller may change theirs.
        else:
            (self.proto, self.data_files), what = _load(Path(source)), str(source)
        if not self.proto.graph.output or not self.proto.opset_import:
            raise ModelError(f"{what} is not a whole ONNX model: it lacks outputs or an opset")
        graph = self.proto.graph
        # Protobuf hands over a string that is not UTF-8 as bytes.
        if not all(isinstance(info.name, str) for info in (*graph.input, *graph.output)):
            raise ModelError(f"{what} has an input or output whose name is not text")
        try:
            self.node_count = survey(self.proto)
        except UnicodeError:
            raise ModelError(f"{what} has a node with a name that is not text") from None
        self.opsets = opsets_of(self.proto.opset_import)
        self.functions = {function_key(function): function for function in self.proto.functions}
        initialised = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        self.inputs = {info.name: _port(info, info.name in initialised) for info in graph.input}
        self.required = [port.name for port in self.inputs.values() if not port.optional]
        self.outputs = [info.name for info in graph.output]
        self._constants: dict[int, tuple[object, ir.Value]] = {}

    def declared_outputs(self) -> list[Port]:
        return [_port(info) for info in self.proto.graph.output if info.type.tensor_type.elem_type]

    def constant(self, tensor: onnx.TensorProto | onnx.SparseTensorProto, name: str) -> ir.Value:
        """One of the model's tensors, which all specialisations share."""
        if id(tensor) not in self._constants:  # Keeping the message keeps its identity.
            self._constants[id(tensor)] = (tensor, ir.constant(array_of(tensor), name=label(name)))
        return self._constants[id(tensor)][1]

"""Reading ONNX's messages."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from spritz.errors import SpritzError, UnsupportedError
from spritz.ir.value import DTYPES
from spritz.limits import MAX_ELEMENTS, MAX_RANK, label

Opsets = dict[str, int]


class ModelError(SpritzError, ValueError):
    """A file or message that is not a valid ONNX model."""


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {domain_of(entry.domain): entry.version for entry in imports}


def describe(node: NodeProto) -> str:
    name = node.name or next(iter(node.output), "")
    return label(f"{node.op_type} '{name if len(name) <= 50 else '...' + name[-47:]}'")


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g


def dtype_of(code: int) -> np.dtype:
    if not code or code not in TensorProto.DataType.values():
        raise ModelError(f"{code} is not an element type")
    name = TensorProto.DataType.Name(code).lower()
    name = {"float": "float32", "double": "float64"}.get(name, name)
    if name not in DTYPES:
        raise UnsupportedError(f"tensors of type {name}")
    return DTYPES[name]


def check_size(shape: Iterable[int]) -> None:
    dims = list(shape)
    if len(dims) > MAX_RANK or math.prod(max(dim, 1) for dim in dims) > MAX_ELEMENTS:
        raise UnsupportedError(f"the shape {dims} is past the limit of {MAX_RANK} axes and 2^40 elements")


def array_of(tensor: TensorProto | onnx.SparseTensorProto) -> np.ndarray:
    check_size(tensor.dims)
    if isinstance(tensor, onnx.SparseTensorProto):
        values, indices = array_of(tensor.values), array_of(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        try:
            dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        except (ValueError, IndexError, TypeError) as error:
            raise ModelError(f"the sparse tensor '{label(tensor.values.name)}' is malformed: {error}") from None
        return dense
    dtype = dtype_of(tensor.data_type)
    if onnx.external_data_helper.uses_external_data(tensor):
        raise ModelError(f"the data of '{label(tensor.name)}' is in another file: give the model's path")
    try:
        array = onnx.numpy_helper.to_array(tensor)
        if array.shape != tuple(tensor.dims):
            raise ValueError(f"{list(tensor.dims)} is not its shape")
    except ValueError as error:
        raise ModelError(f"the tensor '{label(tensor.name)}' is malformed: {error}") from None
    return array.view(np.uint8) != 0 if dtype.kind == "b" else array.view(dtype)


def value_of(attribute: AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.STRING:
            return value.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [item.decode(errors="replace") for item in value]
        case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
            return array_of(value)
    return value

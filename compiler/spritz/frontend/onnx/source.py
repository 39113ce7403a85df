"""An ONNX model as a source of specialisations."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from spritz import ir, ops, signature
from spritz.arguments import STATIC_SHAPES, summarise
from spritz.arrays import arrays_of
from spritz.frontend.onnx.converter import Argument, convert
from spritz.frontend.onnx.model import Model
from spritz.frontend.onnx.node import NeedsValues
from spritz.frontend.onnx.protos import check_size
from spritz.ir import Value
from spritz.ir.value import is_float
from spritz.limits import label
from spritz.ops.tensor import cleared
from spritz.signature import Container, Length, Signature
from spritz.source import Request, Source, Specialisation
from spritz.structure import Form


class OnnxModel(Source):
    """Takes arrays by position or by name, and numbers for scalars. Returns a list in the graph's order."""

    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto, least_room: int = 0) -> None:
        self.model = Model(source)
        self.least_room = least_room
        self.times_fixed = 0
        self.parameters = tuple(self.model.required)

    def examples(self) -> tuple[np.ndarray, ...] | None:
        types = {}
        for name in self.parameters:
            port = self.model.inputs[name]
            sizes = tuple(size for size in port.shape or () if isinstance(size, int))
            if sizes != port.shape:
                return None
            check_size(sizes)
            types[name] = ir.Type(port.dtype, sizes)
        try:
            convert(self.model, {name: Argument(Value(type), type.shape, None) for name, type in types.items()}, 1)
        except NeedsValues:
            return None
        return tuple(np.zeros(type.shape, type.dtype) for type in types.values())

    def specialise(self, request: Request) -> Specialisation:
        leaves = self._by_name(request.arguments)
        params = signature.slot_values(request.arguments)
        arguments = {name: self._argument(name, leaf, params, request) for name, leaf in leaves.items()}
        room = max(request.room, self.least_room)
        conversion = convert(self.model, arguments, room, self.times_fixed >= STATIC_SHAPES)
        self.times_fixed += bool(conversion.fixed)
        fixed = [leaves[name] for name in conversion.fixed]

        def pinned(leaf: Any) -> signature.Node:
            if leaf not in fixed or isinstance(leaf, signature.Static):
                return leaf
            given = request.leaves[leaf.slot]
            return replace(leaf, value=given if isinstance(leaf, signature.Number) else tuple(given.flatten().tolist()))

        values = [cleared(x).value for x in conversion.outputs]

        def length(dim: ops.Dim) -> int | Length:
            if isinstance(dim, int):
                return dim
            values.append(conversion.builder.scalar(dim.expr))
            return Length(len(values) - 1, dim.capacity)

        results = tuple(
            signature.Tensor(slot, x.dtype.name, tuple(map(length, x.shape)))
            for slot, x in enumerate(conversion.outputs)
        )
        conversion.builder.main.params = list(params.values())
        described = Signature(
            signature.map_leaves(request.arguments, pinned),
            Container(Form(list, len(results)), results),
            parameters=self.parameters,
            outputs=tuple(self.model.outputs),
        )
        return Specialisation(described, conversion.builder.finish(values))

    def _by_name(self, arguments: Any) -> dict[str, signature.Node]:
        positional, keywords = arguments.children
        expected = f"the inputs are {', '.join(map(label, self.parameters)) or 'none'}"
        if len(positional.children) > len(self.parameters):
            raise TypeError(f"{len(positional.children)} arguments are too many; {expected}")
        leaves = dict(zip(self.parameters, positional.children, strict=False))
        for name, leaf in zip(keywords.form.keys, keywords.children, strict=True):
            if name not in self.model.inputs:
                raise TypeError(f"the model has no input '{label(name)}'; {expected}")
            if name in leaves:
                raise TypeError(f"input '{label(name)}' is given twice")
            leaves[name] = leaf
        if missing := [label(name) for name in self.parameters if name not in leaves]:
            raise TypeError(f"no value for {', '.join(missing)}; {expected}")
        return leaves

    def _argument(self, name: str, leaf: signature.Node, params: dict[int, Value], request: Request) -> Argument:
        port = self.model.inputs[name]
        match leaf:
            case signature.Tensor(slot) if arrays := arrays_of(request.leaves[slot]):
                array = arrays.to_numpy(request.leaves[slot])
                port.check(params[slot].dtype, array.shape)
                shape = tuple(
                    ops.dimension(ir.load(params[size.slot]), size.capacity) if isinstance(size, Length) else size
                    for size in leaf.shape
                )
                if any(isinstance(d, int) and d != size for d, size in zip(port.shape or (), shape, strict=False)):
                    raise ValueError(f"input '{label(name)}' is {port}, so its fixed sizes cannot be dynamic")
                params[slot].name = label(name)
                return Argument(params[slot], shape, array)
            case signature.Number(slot, kind) if port.dtype == ir.INT64 if kind == "int" else is_float(port.dtype):
                port.check(port.dtype, ())
                return Argument(params[slot], (), np.asarray(request.leaves[slot], port.dtype))
            case signature.Static(bool(flag)):
                port.check(ir.BOOL, ())
                return Argument(ir.constant(flag), (), np.asarray(flag))
        raise TypeError(f"input '{label(name)}' must be an array of {port}, not {label(summarise(leaf))}")

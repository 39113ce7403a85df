"""ONNX's standard backend interface: ``prepare(model, "CPU").run(inputs)``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from spritz import api
from spritz.errors import UnsupportedError
from spritz.frontend.onnx import OnnxModel

_TARGETS = {"CPU": "cpu", "CUDA": "cuda"}


class SpritzRep(BackendRep):
    def __init__(self, model: onnx.ModelProto, **settings: Any) -> None:
        source = OnnxModel(model)
        self.program = api.compile(source, **settings)
        self.outputs = namedtupledict("Outputs", source.model.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list in the graph's order, a dictionary by name, or the only input."""
        if isinstance(inputs, Mapping):
            return self.outputs(*self.program(**inputs))
        return self.outputs(*self.program(*(inputs if isinstance(inputs, list | tuple) else [inputs])))


class SpritzBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            OnnxModel(model)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> SpritzRep:
        """Further keywords are those of `spritz.compile`."""
        target = _TARGETS.get(device.partition(":")[0])
        if target is None:
            raise ValueError(f"the device is one of {', '.join(_TARGETS)}, not {device!r}")
        # ONNX's test runner passes its tolerances along.
        settings = {key: value for key, value in kwargs.items() if key not in ("rtol", "atol")}
        return SpritzRep(model, **{"target": target, **settings})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", ports, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = SpritzBackend.is_compatible
prepare = SpritzBackend.prepare
run_model = SpritzBackend.run_model
run_node = SpritzBackend.run_node
supports_device = SpritzBackend.supports_device

"""ONNX from PyTorch's own exporter. The module is scripted first, since tracing drops the control flow."""

import io
from collections.abc import Sequence
from pathlib import Path

import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from baselines.interface import Unsupported
from baselines.pytorch import to_torchscript


def export(module: nn.Module, example: Sequence[Tensor], traced: bool, path: Path) -> None:
    scripted = to_torchscript(module, example, traced)
    names = [f"input{position}" for position in range(len(example))]
    buffer = io.BytesIO()
    try:
        torch.onnx.export(
            scripted,
            tuple(example),
            buffer,  # type: ignore[arg-type]
            input_names=names,
            opset_version=17,
            dynamo=False,
        )
    except RuntimeError as error:
        raise Unsupported(f"ONNX export: {str(error).strip()}") from error
    model = onnx.load_from_string(buffer.getvalue())
    _squeeze_conditions(model.graph)
    onnx.save(model, path)


def _squeeze_conditions(graph: onnx.GraphProto) -> None:
    """Make each If's condition a scalar: OpenVINO refuses one of shape [1, 1], which ONNX allows."""
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _squeeze_conditions(attribute.g)
        if node.op_type == "If":
            squeeze = helper.make_node("Squeeze", [node.input[0]], [f"{node.name}/condition"])
            node.input[0] = squeeze.output[0]
            graph.node.insert(position, squeeze)

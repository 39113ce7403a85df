"""The ONNX front end."""

from spritz.frontend.onnx.protos import ModelError
from spritz.frontend.onnx.source import OnnxModel

__all__ = ["ModelError", "OnnxModel"]

"""Spritz compiles neural networks with loops, branches and recursion into one native program."""

import importlib
from types import ModuleType

from spritz.api import compile, export, load
from spritz.errors import CapacityError, SpritzError, ToolchainError, UnsupportedError
from spritz.options import Options
from spritz.program import Program

__all__ = [
    "CapacityError",
    "Options",
    "Program",
    "SpritzError",
    "ToolchainError",
    "UnsupportedError",
    "compile",
    "export",
    "load",
]


def __getattr__(name: str) -> ModuleType:
    if name == "onnx_backend":  # On demand, because it imports ONNX.
        return importlib.import_module("spritz.onnx_backend")
    raise AttributeError(f"module 'spritz' has no attribute {name!r}")

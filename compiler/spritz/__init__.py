"""Spritz compiles neural networks with loops, branches and recursion into one native program."""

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

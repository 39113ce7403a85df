"""Saved programs: a graph, its weights and a signature in one safetensors file."""

from spritz.saved.container import VERSION, FormatError, is_saved_program, read, write

__all__ = ["VERSION", "FormatError", "is_saved_program", "read", "write"]

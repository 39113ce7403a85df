"""Spellings that export to better ONNX. `respell(module)` returns an equivalent module."""

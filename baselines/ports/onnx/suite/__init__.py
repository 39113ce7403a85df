"""Spellings of the second suite for ONNX."""

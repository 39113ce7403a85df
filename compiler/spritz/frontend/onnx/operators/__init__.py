"""The handlers. An operator without one is expanded by ONNX's own definition of it."""

from spritz.frontend.onnx.operators import (
    control,
    images,
    indexing,
    layers,
    optionals,
    pointwise,
    quantized,
    recurrent,
    reductions,
    selection,
    sequences,
    shapes,
    spectral,
)

__all__ = [
    "control", "images", "indexing", "layers", "optionals", "pointwise", "quantized", "recurrent", "reductions",
    "selection", "sequences", "shapes", "spectral",
]  # fmt: skip

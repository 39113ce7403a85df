"""ATen's operators in terms of the operator library. Importing a module registers its lowerings."""

from spritz.frontend.torch.aten import (
    creation,
    indexing,
    layers,
    packing,
    pointwise,
    reductions,
    resizing,
    solving,
    views,
)

__all__ = ["creation", "indexing", "layers", "packing", "pointwise", "reductions", "resizing", "solving", "views"]

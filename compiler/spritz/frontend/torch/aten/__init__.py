"""ATen's operators in terms of the operator library. Importing a module registers its lowerings."""

from spritz.frontend.torch.aten import creation, indexing, layers, pointwise, reductions, resizing, views

__all__ = ["creation", "indexing", "layers", "pointwise", "reductions", "resizing", "views"]

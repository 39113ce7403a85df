"""Matrix products and contractions."""

from __future__ import annotations

import numpy as np

from spritz import ir
from spritz.ir import Expr
from spritz.ops.pointwise import cast
from spritz.ops.size import ShapeError, same
from spritz.ops.tensor import Tensor, broadcast_index, broadcast_shape, compute, fold, working_dtype
from spritz.ops.views import transpose


def matmul(left: Tensor, right: Tensor, dtype: np.dtype | None = None) -> Tensor:
    """NumPy's matmul. `dtype` is the result's, for keeping half-precision sums in float32."""
    if not (left.rank and right.rank) or left.dtype != right.dtype:
        raise ShapeError(f"cannot multiply {left} by {right}")
    builder = left.builder
    rows, columns = left.shape[-2:-1], right.shape[-1:] if right.rank > 1 else ()
    depth = same(builder, [left.shape[-1], right.shape[-1 - len(columns)]], f"the factors {left} and {right}")
    batch = broadcast_shape(builder, left.shape[:-2], right.shape[:-2])

    def element(*index: Expr) -> Expr:
        outer, inner = index[: len(batch)], index[len(batch) :]
        row = (*broadcast_index(outer, batch, left.shape[:-2]), *inner[: len(rows)])
        matrix, column = broadcast_index(outer, batch, right.shape[:-2]), inner[len(rows) :]
        total = fold("add", [depth], lambda k: left.read(*row, k) * right.read(*matrix, k, *column))
        return ir.cast(total, left.dtype if dtype is None else dtype)

    return compute(builder, (*batch, *rows, *columns), element)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``."""
    total = matmul(x, transpose(weight), working_dtype(x.dtype))
    return cast(total if bias is None else total + cast(bias, total.dtype), x.dtype)

"""Whether two results are the same but for rounding."""

from __future__ import annotations

import math

import numpy as np

from spritz.ir.value import is_float, is_half


def relative_error(got: np.ndarray, want: np.ndarray) -> float:
    """``|got - want| / |want|``. It is infinite if types, shapes, integers, NaNs or infinities differ."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return math.inf
    if not is_float(want.dtype):
        return 0.0 if np.array_equal(got, want) else math.inf
    got, want = got.astype(np.float64), want.astype(np.float64)
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return math.inf
    got, want = got[finite], want[finite]
    if np.array_equal(got, want):
        return 0.0
    scale = max(np.abs(want).max(), np.abs(got).max())  # So that no square overflows.
    size = float(np.linalg.norm(want / scale))
    return float(np.linalg.norm(got / scale - want / scale)) / size if size else math.inf


def is_close(got: np.ndarray, want: np.ndarray, tolerance: float | None) -> bool:
    return relative_error(got, want) <= (tolerance or (1e-2 if is_half(want.dtype) else 1e-4))

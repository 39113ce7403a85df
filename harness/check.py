"""Compares a system's outputs with eager PyTorch's."""

from collections.abc import Sequence

import numpy as np

TOLERANCE = 1e-4


class Mismatch(AssertionError):
    pass


def check(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> float:
    """The largest ‖got − want‖ / ‖want‖ of any output. Integers, types and shapes must match exactly."""
    if len(got) != len(want):
        raise Mismatch(f"{len(got)} outputs instead of {len(want)}")
    worst = 0.0
    for index, (actual, expected) in enumerate(zip(got, want, strict=True)):
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            raise Mismatch(f"output {index} is {_describe(actual)} instead of {_describe(expected)}")
        if np.array_equal(actual, expected):
            continue
        if expected.dtype.kind != "f":
            raise Mismatch(f"output {index} differs in {np.count_nonzero(actual != expected)} places")
        with np.errstate(all="ignore"):
            error = float(_norm(actual - expected) / _norm(expected))
        if not error < TOLERANCE:  # true of NaN as well
            raise Mismatch(f"output {index} has a relative error of {error:.1e}")
        worst = max(worst, error)
    return worst


def _norm(array: np.ndarray) -> np.float64:
    # np.linalg.norm would wake BLAS's threads, which then spin beside the timing.
    return np.sqrt(np.square(array, dtype=np.float64).sum())


def _describe(array: np.ndarray) -> str:
    return f"{array.dtype}{list(array.shape)}"

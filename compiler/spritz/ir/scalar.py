"""The scalar operators, each defined by the NumPy function that computes it.

All are total. Integers wrap, division or remainder by zero gives zero, `floordiv` and `mod` round as Python's
do, `min` and `max` pass NaN on, and `round` goes to the even neighbour.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from spritz.ir.value import dtype_bounds, is_float


@dataclass(frozen=True)
class Operator:
    """Operands share one dtype whose NumPy kind is in `kinds`; so does the result, unless it `compares`."""

    evaluate: Callable[..., np.ndarray]
    arity: int
    kinds: str
    compares: bool = False
    cost: int = 1  # Roughly, in machine instructions.


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)


def _dot4(digits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    digits, weights, dtype = digits.astype(np.int32), weights.astype(np.int32), digits.dtype
    products = ((digits >> shift & 127) * (weights >> shift).astype(np.int8) for shift in (0, 8, 16, 24))
    return np.asarray(sum(products)).astype(dtype)


_LIBRARY = ("exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

OPERATORS: dict[str, Operator] = {
    "add": Operator(np.add, 2, "iuf"),
    "sub": Operator(np.subtract, 2, "iuf"),
    "mul": Operator(np.multiply, 2, "iuf"),
    "div": Operator(np.divide, 2, "f", cost=4),
    "floordiv": Operator(np.floor_divide, 2, "iu"),
    "mod": Operator(np.mod, 2, "iu"),
    "fmod": Operator(np.fmod, 2, "f", cost=20),
    "pow": Operator(np.power, 2, "f", cost=40),
    "atan2": Operator(np.arctan2, 2, "f", cost=40),
    "min": Operator(np.minimum, 2, "iuf"),
    "max": Operator(np.maximum, 2, "iuf"),
    "neg": Operator(np.negative, 1, "iuf"),
    "abs": Operator(np.abs, 1, "iuf"),
    "eq": Operator(np.equal, 2, "biuf", compares=True),
    "lt": Operator(np.less, 2, "iuf", compares=True),
    "le": Operator(np.less_equal, 2, "iuf", compares=True),
    "and": Operator(np.bitwise_and, 2, "biu"),
    "or": Operator(np.bitwise_or, 2, "biu"),
    "xor": Operator(np.bitwise_xor, 2, "biu"),
    "not": Operator(np.invert, 1, "biu"),
    "shl": Operator(np.left_shift, 2, "iu"),
    "shr": Operator(np.right_shift, 2, "iu"),
    # The sum of the products of the four low bytes. Those of the first operand must be below 128.
    "dot4": Operator(_dot4, 2, "i"),
    "floor": Operator(np.floor, 1, "f"),
    "ceil": Operator(np.ceil, 1, "f"),
    "trunc": Operator(np.trunc, 1, "f"),
    "round": Operator(np.rint, 1, "f"),
    "sqrt": Operator(np.sqrt, 1, "f", cost=8),
    # The first operand. A program raises its alarm if the second is not finite: see `Executable.fall_back`.
    "watch": Operator(lambda value, _: value, 2, "f"),
    "sigmoid": Operator(_sigmoid, 1, "f", cost=20),
    "erf": Operator(_erf, 1, "f", cost=20),
    **{name: Operator(getattr(np, name), 1, "f", cost=20) for name in _LIBRARY},
    **{f"a{name}": Operator(getattr(np, f"arc{name}"), 1, "f", cost=20) for name in _INVERSES},
}

COMBINERS = ("add", "mul", "min", "max", "and", "or")
"""The operators that a reduction or an accumulating store may use, in any order and grouping."""


def identity(combiner: str, dtype: np.dtype) -> float:
    """What `combiner` gives for no elements."""
    low, high = (-math.inf, math.inf) if is_float(dtype) else dtype_bounds(dtype)
    all_bits = -1 if dtype.kind == "i" else high
    return {"add": 0, "mul": 1, "min": high, "max": low, "and": all_bits, "or": 0}[combiner]

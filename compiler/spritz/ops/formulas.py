"""Scalar functions beyond the IR's operators, for use with `elementwise`. All pass NaN on."""

from __future__ import annotations

import math

from spritz.ir import BOOL, FALSE, INT64, Const, Expr, apply, as_expr, cast, select
from spritz.ir.value import is_float
from spritz.ops.size import clamp


def maximum(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype == BOOL else apply("max", x, y)


def minimum(x: Expr, y: Expr) -> Expr:
    return x & y if x.dtype == BOOL else apply("min", x, y)


def is_nan(x: Expr) -> Expr:
    return x.ne(x) if is_float(x.dtype) else FALSE


def is_inf(x: Expr) -> Expr:
    return apply("abs", x).eq(math.inf) if is_float(x.dtype) else FALSE


def sign(x: Expr) -> Expr:
    return select(x > 0, 1, x) if x.dtype.kind == "u" else select(x > 0, 1, select(x < 0, -1, x))


def truncated_divide(x: Expr, y: Expr) -> Expr:
    """Division that rounds toward zero, as C's does."""
    if is_float(x.dtype):
        return apply("trunc", x / y)
    return x // y + cast((x % y).ne(0) & ((x < 0) ^ (y < 0)), x.dtype)


def truncated_remainder(x: Expr, y: Expr) -> Expr:
    """With the sign of the dividend."""
    if is_float(x.dtype):
        return apply("fmod", x, y)
    return select((x % y).ne(0) & ((x < 0) ^ (y < 0)), x % y - y, x % y)


def floor_remainder(x: Expr, y: Expr) -> Expr:
    """With the sign of the divisor, as Python's."""
    if not is_float(x.dtype):
        return x % y
    rest = apply("fmod", x, y)
    return select(rest.ne(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def power(x: Expr, y: Expr) -> Expr:
    """Integers wrap, and their negative powers round toward zero."""
    if isinstance(y, Const) and y.value in (1, 2, 3):
        return {1: x, 2: x * x, 3: x * x * x}[y.value]
    if is_float(x.dtype):
        return apply("pow", x, y)
    # Squaring once for each bit of the exponent. Only 0, 1 and -1 survive an exponent of 64 unwrapped.
    exponent, result, square = cast(y, INT64), as_expr(1, x.dtype), x
    for bit in range(max(exponent.bounds[1], 1).bit_length()):
        result = select((apply("shr", exponent, bit) & 1).eq(1), result * square, result)
        square = square * square
    return select((exponent < 0) & apply("abs", x).ne(1), 0, result)


def relu(x: Expr) -> Expr:
    return apply("max", x, 0)


def leaky_relu(x: Expr, slope: Expr | float) -> Expr:
    return select(x < 0, x * slope, x)


def elu(x: Expr, alpha: Expr | float = 1.0) -> Expr:
    return select(x < 0, apply("expm1", x) * alpha, x)


def softplus(x: Expr) -> Expr:
    return relu(x) + apply("log1p", apply("exp", -apply("abs", x)))


def mish(x: Expr) -> Expr:
    """``x * tanh(softplus(x))`` with one exponential. From 20 on, the second factor rounds to one."""
    grown = apply("exp", apply("min", x, 20))
    excess = grown * (grown + 2)
    return x * (excess / (excess + 2))


def hard_sigmoid(x: Expr, slope: float = 1 / 6, offset: float = 0.5) -> Expr:
    return clamp(x * slope + offset, 0, 1)


def sigmoid(x: Expr) -> Expr:
    return apply("sigmoid", x)


def tanh(x: Expr) -> Expr:
    return apply("tanh", x)


def silu(x: Expr) -> Expr:
    return x * sigmoid(x)


def gelu(x: Expr) -> Expr:
    return x * 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))


def gelu_tanh(x: Expr) -> Expr:
    return x * 0.5 * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))

"""Bounds on ``x @ W`` from integer products, which read a quarter of the bytes.

Each column is ``w = step * q + rest``, with bytes `q`. With ``n >= |x|``, `x` is rounded to two digits of seven bits,
in units of ``n / 8191``. The estimate is then within ``n * radius`` of what float32 gives in any order of summing.
The radius covers `rest` (by the Cauchy-Schwarz inequality), the rounding of `x`, and the rounding of the sums.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from spritz.ir.algebra import apply, cast, load, reduce, select, substitute
from spritz.ir.builder import Builder
from spritz.ir.cost import weight_factors
from spritz.ir.evaluate import Grid
from spritz.ir.expr import Expr, Load, Reduce, Var, loads
from spritz.ir.index import ceil_div
from spritz.ir.value import FLOAT32, INT32, Value, constant
from spritz.paging import release, spill
from spritz.passes.products import tensor_of

_LEVELS = 8191  # On either side of zero, for an element of x.
_BASE = 128
_DEPTHS = range(16, 1 << 15)  # Beyond them, the integer sums could overflow.
_MAX_WEIGHT = 1e12  # Below it no product overflows, unless the norm of x does.
_TINY = 1e-15  # Covers what underflows.
_PIECE = 1 << 17


def _pieces(weight: Load, column: Var, depth: Var) -> Iterator[np.ndarray]:
    """Some columns at a time, as the rows of an array."""
    step = ceil_div(_PIECE, depth.extent)
    data = np.asarray(weight.source.data)
    for start in range(0, column.extent, step):
        yield Grid({column: range(column.extent)[start : start + step], depth: range(depth.extent)}, lambda _: data)(
            weight
        )
        release(data)


def can_bound(product: Reduce, column: Var) -> bool:
    factors, depth = weight_factors(product), product.axes[0]
    if factors is None or len(product.axes) > 1 or depth.extent not in _DEPTHS or product.dtype != FLOAT32:
        return False
    weight, other = factors
    if weight.vars != {column, depth} or loads(weight.args) or column in other.vars:
        return False
    return all(np.abs(piece).max() < _MAX_WEIGHT for piece in _pieces(weight, column, depth))


def _quantise(weight: Load, column: Var, depth: Var) -> list[Value]:
    """Each column's bytes, in words with one from each quarter of it; then their sum, its step and its radius."""
    quarter = ceil_div(depth.extent, 4)
    slack = 0.51 * depth.extent**0.5 / _LEVELS + (depth.extent + 64) * 2.0**-23
    words = np.empty((column.extent, quarter), INT32)
    sums, steps, radii = (np.empty(column.extent, dtype) for dtype in (INT32, FLOAT32, FLOAT32))
    start = 0
    for piece in _pieces(weight, column, depth):
        part = slice(start, start := start + len(piece))
        step = np.maximum(np.abs(piece).max(axis=1, keepdims=True), np.float32(_TINY)) / np.float32(127)
        whole = np.rint(piece / step)
        norm, rest = (np.linalg.norm(array, axis=1) for array in (piece, piece - whole * step))
        padded = np.pad(whole.astype(np.int8), ((0, 0), (0, 4 * quarter - depth.extent)))
        words[part] = np.stack(np.split(padded, 4, axis=1), axis=2).view("<i4")[..., 0]
        sums[part], steps[part] = whole.sum(axis=1), step[:, 0]
        radii[part] = 1.01 * (rest + slack * (norm + rest)) + _TINY
    return list(map(constant, (spill(words), sums * ((_LEVELS + 1) // _BASE), steps / np.float32(_LEVELS), radii)))


def product_bound(builder: Builder, product: Reduce, rows: Sequence[Var], column: Var, upper: bool) -> Expr:
    """What `product` cannot pass. It is NaN if `x` has NaN or infinity, or is so large that the product might."""
    factors, (depth,) = weight_factors(product), product.axes
    assert factors is not None
    weight, x = factors
    words, offsets, steps, radii = _quantise(weight, column, depth)
    rows, quarter = [axis for axis in rows if axis in x.vars], Var("quarter", words.shape[1])

    length = apply("sqrt", tensor_of(builder, rows, Reduce("add", (depth,), x * x))) * 1.01 + _TINY
    norm = tensor_of(builder, rows, length + (length - length))
    scale = tensor_of(builder, rows, _LEVELS / norm)

    def level(byte: int) -> Expr:
        at = quarter + byte * quarter.extent
        element = select(at < depth.extent, substitute([x], {depth: at})[0], 0)
        return cast(element * scale + (_LEVELS + 1.5), INT32)

    def total(shift: int) -> Expr:
        digits = (apply("shl", apply("shr", level(byte), shift) & (_BASE - 1), 8 * byte) for byte in range(4))
        packed = tensor_of(builder, [*rows, quarter], functools.reduce(operator.or_, digits))
        return reduce(
            "add",
            [quarter.extent],
            lambda at: apply("dot4", substitute([packed], {quarter: at})[0], load(words, [column, at])),
        )

    estimate = cast(total(7) - load(offsets, [column]), FLOAT32) * _BASE + cast(total(0), FLOAT32)
    estimate, radius = estimate * load(steps, [column]), load(radii, [column])
    return norm * (estimate + radius if upper else estimate - radius)

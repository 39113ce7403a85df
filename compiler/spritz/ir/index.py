"""Index arithmetic: int64 sums in one normal form, and their exact division by constants."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache

from spritz.ir.expr import Apply, Const, Expr, Linear, Var, is_apply
from spritz.ir.value import INT64, dtype_bounds

Terms = dict[Expr, int]


@lru_cache(maxsize=4096)
def integer(value: int) -> Const:
    return Const(int(value), INT64)


def terms_of(expr: Expr) -> tuple[Terms, int]:
    """`expr` as coefficients by term, and a constant offset."""
    if isinstance(expr, Linear):
        return dict(zip(expr.args, expr.coefficients, strict=True)), expr.offset
    if isinstance(expr, Const):
        return {}, expr.value
    return {expr: 1}, 0


def linear(scaled: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """``offset + sum(expr * scale)``."""
    terms: Terms = {}
    for expr, scale in scaled:
        inner, constant = terms_of(expr)
        offset += constant * scale
        for term, coefficient in inner.items():
            terms[term] = terms.get(term, 0) + coefficient * scale
    terms = {term: wrapped for term, c in terms.items() if (wrapped := _wrap(c))}
    for term, coefficient in terms.items():
        # Flattening an index that a reshape took apart: (x // n) * n + x % n is x.
        if is_apply(term, "mod") and isinstance(term.args[1], Const) and term.args[1].value > 0:
            whole, divisor = term.args[0], term.args[1].value
            quotient = floordiv(whole, divisor)
            if terms.get(quotient) == coefficient * divisor:
                rest = [pair for pair in terms.items() if pair[0] is not term and pair[0] is not quotient]
                return linear([*rest, (whole, coefficient)], offset)
    if not terms:
        return integer(offset)
    args = tuple(sorted(terms, key=lambda term: term.order))
    if len(args) == 1 and terms[args[0]] == 1 and not offset:
        return args[0]
    return Linear(args, tuple(terms[arg] for arg in args), _wrap(offset))


def _wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def is_bounded(expr: Expr) -> bool:
    """Whether `expr` is known not to have wrapped, so that the laws of the integers hold for it."""
    return expr.bounds != dtype_bounds(INT64)


def _divide_terms(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`quotient` and `rest` with ``expr == quotient * divisor + rest``."""
    terms, offset = terms_of(expr)
    quotient = linear(((t, c // divisor) for t, c in terms.items() if c % divisor == 0), offset // divisor)
    return quotient, linear(((t, c) for t, c in terms.items() if c % divisor), offset % divisor)


def _common_factor(expr: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """A `factor` of `divisor` with ``expr == high * factor + low`` and ``0 <= low < factor``."""
    for factor in sorted({math.gcd(c, divisor) for c in terms_of(expr)[0].values()}, reverse=True):
        if 1 < factor < divisor:
            high, low = _divide_terms(expr, factor)
            if low.bounds[0] >= 0 and low.bounds[1] < factor and is_bounded(high):
                return factor, high, low
    return None


def _has_positive_divisor(expr: Expr, operator: str) -> bool:
    return is_apply(expr, operator) and isinstance(expr.args[1], Const) and expr.args[1].bounds[0] > 0


def floordiv(expr: Expr, divisor: int) -> Expr:
    """``expr // divisor`` for a positive divisor."""
    low, high = expr.bounds[0] // divisor, expr.bounds[1] // divisor
    if divisor == 1:
        return expr
    if low == high:
        return integer(low)
    if is_bounded(expr):
        quotient, rest = _divide_terms(expr, divisor)
        if rest is not expr and is_bounded(rest):
            return linear([(quotient, 1), (floordiv(rest, divisor), 1)])
        if split := _common_factor(expr, divisor):
            return floordiv(split[1], divisor // split[0])
        if _has_positive_divisor(expr, "floordiv") and expr.args[1].bounds[0] * divisor < 2**63:
            return floordiv(expr.args[0], expr.args[1].bounds[0] * divisor)
    return Apply("floordiv", (expr, integer(divisor)), INT64, (low, high))


def mod(expr: Expr, divisor: int) -> Expr:
    """``expr % divisor`` for a positive divisor."""
    if divisor == 1:
        return integer(0)
    if (turns := expr.bounds[0] // divisor) == expr.bounds[1] // divisor:
        return linear([(expr, 1)], -turns * divisor)
    if is_bounded(expr):
        _, rest = _divide_terms(expr, divisor)
        if rest is not expr and is_bounded(rest):
            return mod(rest, divisor)
        if split := _common_factor(expr, divisor):
            factor, high, low = split
            return linear([(mod(high, divisor // factor), factor), (low, 1)])
        if _has_positive_divisor(expr, "mod") and expr.args[1].bounds[0] % divisor == 0:
            return mod(expr.args[0], divisor)
    return Apply("mod", (expr, integer(divisor)), INT64, (0, divisor - 1))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The row-major position of `index`."""
    return linear(zip(index, row_major_strides(shape), strict=True))


def unflatten(position: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    """The index at a row-major position that is in range."""
    strides = row_major_strides(shape)
    return tuple(mod(floordiv(position, stride), size) for size, stride in zip(shape, strides, strict=True))


def excess_of(condition: Expr) -> Expr | None:
    """For a comparison of indices, what is negative just when it holds."""
    if not (is_apply(condition, "lt") or is_apply(condition, "le")) or condition.args[0].dtype != INT64:
        return None
    left, right = condition.args
    excess = linear([(left, 1), (right, -1)], -int(is_apply(condition, "le")))
    return excess if all(map(is_bounded, (left, right, excess))) else None


def stays_false(condition: Expr, var: Var) -> bool:
    """Whether `condition`, once it fails, fails for all greater values of `var`."""
    excess = excess_of(condition)
    stride = None if excess is None else stride_along(excess, var)
    return stride is not None and stride >= 0


def is_affine(expr: Expr) -> bool:
    """Whether `expr` has a stride along each of its variables."""
    return all(isinstance(term, Var) or not term.vars for term in terms_of(expr)[0])


def stride_along(expr: Expr, var: Var) -> int | None:
    """How much `expr` grows when `var` grows by one, or None if that varies."""
    terms, _ = terms_of(expr)
    if any(var in term.vars and term is not var for term in terms):
        return None
    return terms.get(var, 0)


def is_injective(index: Sequence[Expr], axes: Iterable[Var]) -> bool:
    """Whether distinct values of `axes` are known to give distinct indices."""
    return not colliding_axes(index, axes)


def colliding_axes(index: Sequence[Expr], axes: Iterable[Var]) -> set[Var]:
    """The axes in which two points may differ although they have the same index."""
    unknown = set(axes)
    for _ in index:
        for coordinate in index:
            unknown -= _recoverable(coordinate, unknown)
    return unknown


def _recoverable(coordinate: Expr, unknown: set[Var]) -> set[Var]:
    """The unknown axes in `coordinate`, if they are its digits in some mixed radix."""
    digits = [(abs(c), term) for term, c in terms_of(coordinate)[0].items() if term.vars & unknown]
    span = 0
    for coefficient, term in sorted(digits, key=lambda digit: digit[0]):
        if not isinstance(term, Var) or coefficient <= span:
            return set()
        span += coefficient * (term.extent - 1)
    return unknown & coordinate.vars


def is_whole(index: Sequence[Expr], axes: Sequence[Var], shape: Sequence[int]) -> bool:
    """Whether `index` is just `axes`, and so visits every element of `shape` once, in row-major order."""
    dimensions = [(c, size) for c, size in zip(index, shape, strict=True) if (c.bounds, size) != ((0, 0), 1)]
    return dimensions == [(axis, axis.extent) for axis in axes]

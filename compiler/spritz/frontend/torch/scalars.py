"""Python numbers whose values are only known when the program runs."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from spritz import ir, ops
from spritz.frontend.torch import locations
from spritz.frontend.torch.tracer import Refusal, builder, current, is_capturing
from spritz.ir import BOOL, FLOAT64, INT64, Const, Expr
from spritz.ir.index import is_bounded
from spritz.ir.value import is_float
from spritz.ops import formulas

KINDS: dict[np.dtype, type] = {BOOL: bool, INT64: int, FLOAT64: float}
_LARGEST_SIZE = 2**31 - 2


class Symbolic:
    """Stands for a Python value in the model. PyTorch's functions pass it to `__torch_function__`."""

    __slots__ = ()
    __array_ufunc__ = None

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from spritz.frontend.torch.boundary import call_native

        return call_native(function, *args, **(kwargs or {}))


def placeholder_text() -> str:
    """How a run-time value reads in a message. As data, the text would be wrong."""
    if not is_capturing() or current().wording or locations.running_owner() is not locations.Owner.USER:
        return "<run-time value>"
    raise Refusal("text cannot be made from a run-time value, except in `raise`, `assert` and `print`")


def number(expr: Expr) -> Any:
    """`expr` as Python would have it: a bool, int or float if it is known, otherwise a `Scalar`."""
    expr = ir.cast(expr, FLOAT64 if is_float(expr.dtype) else BOOL if expr.dtype == BOOL else INT64)
    if isinstance(expr, Const):
        return expr.value
    if expr.dtype == INT64 and expr.bounds[0] == expr.bounds[1]:
        return expr.bounds[0]
    return Scalar(expr)


def is_number(value: Any) -> bool:
    if isinstance(value, int | np.integer):
        return -(2**63) <= int(value) < 2**63
    return isinstance(value, Scalar | float | np.bool_)


def expr_of(value: Any, dtype: np.dtype | None = None) -> Expr:
    if isinstance(value, Scalar):
        expr = value.expr
    elif isinstance(value, bool | np.bool_):
        expr = Const(value, BOOL)
    elif isinstance(value, float) or (dtype is not None and is_float(dtype)):
        expr = Const(value, FLOAT64)
    elif is_number(value):
        expr = Const(int(value), INT64)
    else:
        raise Refusal(f"{value!r} is not a real number of at most 64 bits")
    return expr if dtype is None else ir.cast(expr, dtype)


def known(value: Any, what: str = "this") -> Any:
    """A number that must be known at compile time."""
    if not isinstance(value, Scalar):
        return value
    if value.expr.dtype == BOOL and (truth := builder().decide(value.expr)) is not None:
        return truth
    current().prefer_known(value.expr)
    raise Refusal(
        f"{what} needs a value at compile time, but it depends on data or on a dynamic dimension; "
        "compute it with tensor operations, or from static shapes and constants",
        needs=value.expr,
    )


def dim_of(value: Any) -> ops.Dim:
    """A number as the size of a dimension."""
    if not isinstance(value, Scalar):
        return operator.index(value)
    tracer, expr = current(), expr_of(value, INT64)
    tracer.prefer_known(expr, as_size=True)
    _require(expr >= 0, RuntimeError, "a size is negative")
    if expr.bounds[1] <= _LARGEST_SIZE:
        return ops.dimension(expr)
    return ops.fitted(tracer.builder, expr, tracer.room)


def size_of(dim: ops.Dim) -> Any:
    """The size of a dimension as a number."""
    return number(dim.expr) if isinstance(dim, ops.Size) else dim


def _require(condition: Expr, error: type[Exception], message: str) -> None:
    builder().check(condition, error.__name__, message)


def _require_fits(fits: Expr) -> None:
    _require(fits, OverflowError, "an integer that depends on data does not fit in 64 bits")


def _add(left: Expr, right: Expr) -> Expr:
    total = left + right
    if total.dtype == INT64 and not is_bounded(total) and total is not left and total is not right:
        _require_fits(((left ^ total) & (right ^ total)) >= 0)
    return total


def _subtract(left: Expr, right: Expr) -> Expr:
    difference = left - right
    if difference.dtype == INT64 and not is_bounded(difference) and difference is not left:
        _require_fits(((left ^ right) & (left ^ difference)) >= 0)
    return difference


def _multiply(left: Expr, right: Expr) -> Expr:
    product = left * right
    if product.dtype == INT64 and not is_bounded(product):
        # A product that wrapped is off by a multiple of 2**64, which no rounding hides.
        estimate = ir.cast(left, FLOAT64) * ir.cast(right, FLOAT64)
        _require_fits(ir.apply("abs", estimate - ir.cast(product, FLOAT64)) < 2.0**62)
    return product


def _nonzero(divisor: Expr) -> Expr:
    _require(divisor.ne(0), ZeroDivisionError, "division by zero")
    return divisor


def floor_divide(left: Expr, right: Expr) -> Expr:
    """As Python and PyTorch do it: for floats, from the exact remainder."""
    if not is_float(left.dtype):
        return left // right
    rest = ir.apply("fmod", left, right)
    quotient = (left - rest) / right - ir.cast(rest.ne(0) & ((rest < 0) ^ (right < 0)), left.dtype)
    return ir.select(right.eq(0), left / right, ir.apply("round", quotient))


def _power(base: Expr, exponent: Expr) -> Expr:
    real, power = ir.cast(base, FLOAT64), ir.cast(exponent, FLOAT64)
    _require(base.ne(0) | ~(exponent < 0), ZeroDivisionError, "zero cannot be raised to a negative power")
    if base.dtype == INT64 and exponent.bounds[1] >= 0:
        _require(exponent >= 0, NotImplementedError, "an integer to a negative power; make the base a float")
        _require_fits(ir.apply("abs", formulas.power(real, power)) < 2.0**63)
        return formulas.power(base, exponent)
    result = formulas.power(real, power)
    is_complex = (real < 0) & (ir.apply("floor", power) < power)
    _require(~is_complex, NotImplementedError, "the power is a complex number")
    overflows = formulas.is_inf(result) & ~formulas.is_inf(real) & ~formulas.is_inf(power)
    _require(~overflows, OverflowError, "the power is too large")
    return result


def _shift_right(value: Expr, count: Expr) -> Expr:
    _require(count >= 0, ValueError, "negative shift count")
    return ir.apply("shr", value, ir.apply("min", count, 63))


def _shift_left(value: Expr, count: Expr) -> Expr:
    shifted = ir.apply("shl", value, ops.clamp(count, 0, 63))
    _require_fits(_shift_right(shifted, count).eq(value) & ((count < 64) | value.eq(0)))
    return shifted


def to_integer(value: Expr, rounding: str = "trunc") -> Any:
    if value.dtype == FLOAT64:
        _require(value.eq(value), ValueError, "cannot convert float NaN to integer")
        _require_fits(ir.apply("abs", value) < 2.0**63)
        value = ir.apply(rounding, value)
    return number(ir.cast(value, INT64))


def _binary(function: Callable[[Expr, Expr], Expr], least: np.dtype = INT64, reflected: bool = False) -> Any:
    def method(self: Scalar, other: Any) -> Any:
        if isinstance(other, np.floating) and not isinstance(other, float):
            known(self, "arithmetic in a NumPy type")
        if not isinstance(other, Scalar | int | float | np.integer | np.bool_):
            return NotImplemented
        left, right = self.expr, expr_of(other)
        dtype = max(left.dtype, right.dtype, least, key=list(KINDS).index)
        left, right = ir.cast(left, dtype), ir.cast(right, dtype)
        return number(function(right, left) if reflected else function(left, right))

    return method


def _both(function: Callable[[Expr, Expr], Expr], least: np.dtype = INT64) -> tuple[Any, Any]:
    return _binary(function, least), _binary(function, least, reflected=True)


class Scalar(Symbolic):
    """A bool, int or float, with Python's arithmetic. An int that leaves 64 bits raises OverflowError."""

    __slots__ = ("expr",)

    def __init__(self, expr: Expr) -> None:
        self.expr = expr

    @property
    def kind(self) -> type:
        return KINDS[self.expr.dtype]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """So that ``isinstance(n, int)`` is right even in code that is not rewritten."""
        is_ours = locations.owner(sys._getframe(1).f_code.co_filename) is locations.Owner.SPRITZ
        return Scalar if is_ours else self.kind

    __add__, __radd__ = _both(_add)
    __sub__, __rsub__ = _both(_subtract)
    __mul__, __rmul__ = _both(_multiply)
    __truediv__, __rtruediv__ = _both(lambda a, b: a / _nonzero(b), FLOAT64)
    __floordiv__, __rfloordiv__ = _both(lambda a, b: floor_divide(a, _nonzero(b)))
    __mod__, __rmod__ = _both(lambda a, b: formulas.floor_remainder(a, _nonzero(b)))
    __pow__, __rpow__ = _both(_power)
    __lshift__, __rlshift__ = _both(_shift_left)
    __rshift__, __rrshift__ = _both(_shift_right)
    __and__, __rand__ = _both(operator.and_, BOOL)
    __or__, __ror__ = _both(operator.or_, BOOL)
    __xor__, __rxor__ = _both(operator.xor, BOOL)
    __lt__, __gt__ = _both(operator.lt)
    __le__, __ge__ = _both(operator.le)
    __eq__ = _binary(Expr.eq, BOOL)
    __ne__ = _binary(Expr.ne, BOOL)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __neg__(self) -> Any:
        return number(-self.expr) if self.kind is float else 0 - self

    def __pos__(self) -> Any:
        return self if self.kind is float else self + 0

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        if self.kind is float:
            return number(ir.apply("abs", self.expr))
        return number(ir.apply("max", expr_of(self, INT64), expr_of(-self)))

    def __round__(self, digits: int | None = None) -> Any:
        return to_integer(self.expr, "round") if digits is None else round(known(self, "round"), digits)

    def __floor__(self) -> Any:
        return to_integer(self.expr, "floor")

    def __ceil__(self) -> Any:
        return to_integer(self.expr, "ceil")

    def __trunc__(self) -> Any:
        return to_integer(self.expr)

    def __bool__(self) -> bool:
        return bool(known(number(ir.cast(self.expr, BOOL)), UNREWRITTEN))

    def __index__(self) -> int:
        return operator.index(known(self))

    def __int__(self) -> int:
        return int(known(self))

    def __float__(self) -> float:
        return float(known(self))

    def __hash__(self) -> int:
        return hash(known(self, "a key of a dictionary or set"))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"'{self.kind.__name__}' object has no attribute '{name}'")
        return getattr(known(self, name), name)

    def __deepcopy__(self, memo: Any) -> Scalar:
        return self

    def __format__(self, specification: str = "") -> str:
        if is_capturing() and not current().wording and locations.running_owner() is locations.Owner.USER:
            current().prefer_known(self.expr)
        return placeholder_text()

    __repr__ = __format__


UNREWRITTEN = (
    "a condition in code that is not rewritten (a generator, a property, a built-in such as `filter`, "
    "or a function without source)"
)


def _math(name: str, domain: Callable[[Expr], Expr] | None = None) -> Callable[[Scalar], Any]:
    def function(value: Scalar) -> Any:
        x = expr_of(value, FLOAT64)
        if domain:
            _require(domain(x), ValueError, "math domain error")
        result = ir.apply(name, x)
        if name == "exp":
            _require(~formulas.is_inf(result) | formulas.is_inf(x), OverflowError, "math range error")
        return number(result)

    return function


MATH: dict[Any, Callable[[Scalar], Any]] = {
    math.sqrt: _math("sqrt", lambda x: ~(x < 0)),
    math.log: _math("log", lambda x: ~(x <= 0)),
    math.log1p: _math("log1p", lambda x: ~(x <= -1)),
    math.exp: _math("exp"),
    math.sin: _math("sin", lambda x: ~formulas.is_inf(x)),
    math.cos: _math("cos", lambda x: ~formulas.is_inf(x)),
    math.tanh: _math("tanh"),
    math.atan: _math("atan"),
    math.erf: _math("erf"),
    math.fabs: _math("abs"),
    math.isnan: lambda x: number(formulas.is_nan(x.expr)),
    math.isinf: lambda x: number(formulas.is_inf(x.expr)),
    math.isfinite: lambda x: number(~formulas.is_nan(x.expr) & ~formulas.is_inf(x.expr)),
}
"""The functions of `math` that take a `Scalar`."""

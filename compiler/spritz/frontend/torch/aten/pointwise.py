"""Operators on single elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from spritz import ir, ops
from spritz.frontend.torch.aten.registry import as_tensor, element, floating, lowers, result_type
from spritz.frontend.torch.scalars import floor_divide
from spritz.ir import BOOL, Expr, apply, select
from spritz.ir.value import is_float
from spritz.ops import Tensor, formulas

Formula = Callable[..., Expr]


def pointwise(formula: Formula, dtype: np.dtype, *operands: Any) -> Tensor:
    """`formula` of tensors and numbers, all converted to `dtype`."""
    if not any(isinstance(operand, Tensor) for operand in operands):
        operands = (as_tensor(operands[0], dtype), *operands[1:])
    working = ops.working_dtype(dtype)
    converted = [ops.cast(x, dtype) if isinstance(x, Tensor) else element(x, working) for x in operands]
    return ops.elementwise(formula, *converted)  # type: ignore[arg-type]


def _define(names: str, formula: Formula, *defaults: Any, real: bool = False) -> None:
    """An operator whose type follows from its first operands. Those with `defaults` are parameters."""

    def lower(*args: Any, **kwargs: Any) -> Tensor:
        count = 1 if defaults else len(args)
        given = [*args[count:], *kwargs.values()]
        dtype = result_type(*args[:count])
        return pointwise(formula, floating(dtype) if real else dtype, *args[:count], *given, *defaults[len(given) :])

    lowers(names, scalars=True)(lower)


def _real(names: str, formula: Formula, *defaults: Any) -> None:
    _define(names, formula, *defaults, real=True)


def _on_floats(formula: Formula) -> Formula:
    return lambda x: formula(x) if is_float(x.dtype) else x


def _add(x: Expr, y: Expr) -> Expr:
    return x | y if x.dtype == BOOL else x + y


def multiply(x: Expr, y: Expr) -> Expr:
    return x & y if x.dtype == BOOL else x * y


def _less(x: Expr, y: Expr) -> Expr:
    return ~x & y if x.dtype == BOOL else x < y


def _at_most(x: Expr, y: Expr) -> Expr:
    return ~x | y if x.dtype == BOOL else x <= y


def _softplus(x: Expr, beta: Expr, threshold: Expr) -> Expr:
    return select(x * beta > threshold, x, apply("log1p", apply("exp", x * beta)) / beta)


def _elu(x: Expr, alpha: Expr, scale: Expr, input_scale: Expr) -> Expr:
    return select(x > 0, x * scale, apply("expm1", x * input_scale) * (alpha * scale))


def _log_add_exp(x: Expr, y: Expr) -> Expr:
    total = apply("max", x, y) + apply("log1p", apply("exp", -apply("abs", x - y)))
    return select(formulas.is_inf(x) & x.eq(y), x, total)


def _hypot(x: Expr, y: Expr) -> Expr:
    large, small = (apply(pick, apply("abs", x), apply("abs", y)) for pick in ("max", "min"))
    length = select(large.eq(0), large, large * apply("sqrt", 1 + (small / large) * (small / large)))
    return select(formulas.is_inf(x) | formulas.is_inf(y), math.inf, length)


def _ignoring_nan(pick: Formula) -> Formula:
    return lambda x, y: select(formulas.is_nan(x), y, select(formulas.is_nan(y), x, pick(x, y)))


def _times_log(logarithm: str) -> Formula:
    return lambda x, y: select(x.eq(0) & ~formulas.is_nan(y), 0, x * apply(logarithm, y))


for _name in "exp expm1 log log1p sin cos tan sinh cosh tanh sqrt sigmoid erf atan2".split():  # noqa: SIM905
    _real(_name, partial(apply, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _real(f"a{_name} arc{_name}", partial(apply, f"a{_name}"))
for _name in ("floor", "ceil", "trunc"):
    _define(_name, _on_floats(partial(apply, _name)))
_real("rsqrt", lambda x: 1 / apply("sqrt", x))
_real("reciprocal", lambda x: 1 / x)
_real("log2", lambda x: ir.cast(apply("log", ir.cast(x, ir.FLOAT64)) / math.log(2), x.dtype))
_real("log10", lambda x: ir.cast(apply("log", ir.cast(x, ir.FLOAT64)) / math.log(10), x.dtype))
_real("exp2", lambda x: apply("pow", 2, x))
_real("frac", lambda x: x - apply("trunc", x))
_real("logaddexp", _log_add_exp)
_real("hypot", _hypot)
_real("xlogy", _times_log("log"))
_real("special_xlog1py", _times_log("log1p"))
_real("silu", formulas.silu)
_real("mish", formulas.mish)
_real("log_sigmoid", lambda x: -formulas.softplus(-x))
_real("hardsigmoid", lambda x: ops.clamp(x + 3, 0, 6) / 6)
_real("hardswish", lambda x: x * ops.clamp(x + 3, 0, 6) / 6)
_real("leaky_relu", formulas.leaky_relu, 0.01)
_real("softplus", _softplus, 1, 20)
_real("elu", _elu, 1, 1, 1)
_real("celu", lambda x, alpha: select(x > 0, x, apply("expm1", x / alpha) * alpha), 1)
_real("hardshrink", lambda x, limit: select(apply("abs", x) <= limit, 0, x), 0.5)
_real("softshrink", lambda x, limit: x - ops.clamp(x, -limit, limit), 0.5)
_real("lerp", lambda a, b, w: select(apply("abs", w) < 0.5, a + w * (b - a), b - (b - a) * (1 - w)))
_define("hardtanh", ops.clamp, -1, 1)
_define("threshold", lambda x, limit, value: select(x <= limit, value, x), 0, 0)
_define("relu", formulas.relu)
_define("relu6", lambda x: ops.clamp(x, 0, 6))
_define("neg negative", operator.neg)
_define("abs absolute", lambda x: x if x.dtype == BOOL else apply("abs", x))
_define("sign sgn", lambda x: x if x.dtype == BOOL else select(formulas.is_nan(x), 0, formulas.sign(x)))
_define("mul multiply", multiply)
_define("maximum max.other clamp_min", formulas.maximum)
_define("minimum min.other clamp_max", formulas.minimum)
_define("fmax", _ignoring_nan(formulas.maximum))
_define("fmin", _ignoring_nan(formulas.minimum))
_define("bitwise_and __and__", operator.and_)
_define("bitwise_or __or__", operator.or_)
_define("bitwise_xor __xor__", operator.xor)
_define("bitwise_not", operator.invert)
_define("bitwise_left_shift __lshift__", partial(apply, "shl"))
_define("bitwise_right_shift __rshift__", partial(apply, "shr"))


def _compare(names: str, formula: Formula) -> None:
    def lower(*operands: Any) -> Tensor:
        dtype = result_type(*operands)
        return pointwise(formula, dtype, *(as_tensor(operand, dtype) for operand in operands))

    lowers(names, scalars=True)(lower)


_compare("eq", Expr.eq)
_compare("ne not_equal", Expr.ne)
_compare("lt less", _less)
_compare("le less_equal", _at_most)
_compare("gt greater", lambda x, y: _less(y, x))
_compare("ge greater_equal", lambda x, y: _at_most(y, x))
_compare("isnan", formulas.is_nan)
_compare("isinf", formulas.is_inf)
_compare("isfinite", lambda x: ~formulas.is_nan(x) & ~formulas.is_inf(x))
_compare("isposinf", lambda x: x.eq(math.inf) if is_float(x.dtype) else ir.FALSE)
_compare("isneginf", lambda x: x.eq(-math.inf) if is_float(x.dtype) else ir.FALSE)
_LOGIC: dict[str, Formula] = {"and": operator.and_, "or": operator.or_, "xor": operator.xor, "not": operator.invert}
for _name, _formula in _LOGIC.items():
    lowers(f"logical_{_name}")(partial(pointwise, _formula, BOOL))


@lowers("add", scalars=True)
def add(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    return pointwise(lambda a, b, k: _add(a, multiply(b, k)), result_type(x, y), x, y, alpha)


@lowers("sub subtract", scalars=True)
def _subtract(x: Any, y: Any, alpha: Any = 1) -> Tensor:
    if result_type(x, y) == BOOL:
        raise ops.ShapeError("subtraction of bool tensors is not supported")
    return pointwise(lambda a, b, k: a - b * k, result_type(x, y), x, y, alpha)


lowers("rsub", scalars=True)(lambda x, y, alpha=1: _subtract(y, x, alpha))


def _dividing(formula: Formula, x: Any, y: Any) -> Tensor:
    dtype = result_type(x, y)
    if not is_float(dtype):
        ops.check_each(as_tensor(y, dtype), lambda value: value.ne(0), "RuntimeError", "ZeroDivisionError")
    return pointwise(formula, dtype, x, y)


lowers("floor_divide", scalars=True)(partial(_dividing, floor_divide))
lowers("remainder", scalars=True)(partial(_dividing, formulas.floor_remainder))
lowers("fmod", scalars=True)(partial(_dividing, formulas.truncated_remainder))


@lowers("div divide true_divide", scalars=True)
def _divide(x: Any, y: Any, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        return pointwise(operator.truediv, floating(result_type(x, y)), x, y)
    has_one_divisor = not isinstance(y, Tensor) or y.value.type.size == 1
    if rounding_mode == "trunc" and is_float(result_type(x, y)) and not has_one_divisor:
        # In half precision PyTorch rounds the quotient first, except on its path for a single divisor.
        return ops.apply("trunc", _divide(x, y))
    return _dividing({"floor": floor_divide, "trunc": formulas.truncated_divide}[rounding_mode], x, y)


_ROOTS: dict[float, Formula] = {0.5: partial(apply, "sqrt"), -0.5: lambda x: 1 / apply("sqrt", x), -1: lambda x: 1 / x}


@lowers("pow", scalars=True)
def power(x: Any, y: Any) -> Tensor:
    dtype = result_type(x, y)
    if isinstance(y, int | float) and is_float(dtype) and y in _ROOTS:
        return pointwise(_ROOTS[y], dtype, x)
    if not isinstance(y, Tensor) and not is_float(dtype):
        ops.require(x.builder, element(y, ir.INT64) >= 0, "integers to negative integer powers are not allowed")
    return pointwise(formulas.power, dtype, x, y)


lowers("square")(lambda x: power(x, 2))


@lowers("round")
def _round(x: Tensor, *, decimals: int = 0) -> Tensor:
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return pointwise(lambda value: apply("round", value / scale) * scale, x.dtype, x)
    return pointwise(_on_floats(lambda value: apply("round", value * scale) / scale), x.dtype, x)


@lowers("gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return pointwise(formulas.gelu_tanh if approximate == "tanh" else formulas.gelu, x.dtype, x)


@lowers("clamp clip", scalars=True)
def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    dtype = result_type(x, low, high)
    for formula, limit in ((formulas.maximum, low), (formulas.minimum, high)):
        x = x if limit is None else pointwise(formula, dtype, x, limit)
    return x


@lowers("where", scalars=True)
def _where(condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
    dtype = result_type(if_true, if_false)
    return ops.where(ops.cast(condition, BOOL), as_tensor(if_true, dtype), as_tensor(if_false, dtype))


@lowers("masked_fill", scalars=True)
def masked_fill(x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return ops.where(ops.cast(mask, BOOL), as_tensor(value, x.dtype), x)


@lowers("addcmul", scalars=True)
def _add_product(x: Tensor, first: Tensor, second: Tensor, *, value: Any = 1) -> Tensor:
    return pointwise(lambda a, b, c, k: a + k * b * c, result_type(x, first, second), x, first, second, value)


@lowers("addcdiv", scalars=True)
def _add_quotient(x: Tensor, first: Tensor, second: Tensor, *, value: Any = 1) -> Tensor:
    return pointwise(lambda a, b, c, k: a + k * b / c, result_type(x, first, second), x, first, second, value)


@lowers("nan_to_num")
def _nan_to_num(x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Tensor:
    if not is_float(x.dtype):
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)

    def formula(value: Expr) -> Expr:
        value = select(
            value.eq(math.inf), largest if posinf is None else posinf, select(formulas.is_nan(value), nan or 0, value)
        )
        return select(value.eq(-math.inf), -largest if neginf is None else neginf, value)

    return pointwise(formula, x.dtype, x)


@lowers("isclose")
def _is_close(x: Tensor, y: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    def formula(a: Expr, b: Expr) -> Expr:
        distance = apply("abs", a - b)
        is_near = (distance <= atol + apply("abs", rtol * b)) & ~formulas.is_inf(distance)
        return a.eq(b) | is_near | (formulas.is_nan(a) & formulas.is_nan(b) & equal_nan)

    return pointwise(formula, floating(result_type(x, y)), x, y)


@lowers("prelu")
def _prelu(x: Tensor, slopes: Tensor) -> Tensor:
    slopes = ops.per_channel(x)(slopes) if slopes.value.type.size > 1 else ops.reshape(slopes, [])
    return pointwise(formulas.leaky_relu, x.dtype, x, slopes)


@lowers("glu")
def _glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = ops.split(x, dim, [ops.static(x.shape[dim], "the axis of glu") // 2] * 2)
    return pointwise(lambda a, b: a * formulas.sigmoid(b), x.dtype, value, gate)

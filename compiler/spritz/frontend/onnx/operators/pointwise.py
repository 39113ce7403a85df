"""Operators on single elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.datum import Datum
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.protos import dtype_of
from spritz.ir import BOOL, FLOAT64, Expr
from spritz.ir.value import is_float
from spritz.ops import Tensor, formulas

_PRIMITIVES = (
    *("Abs", "Neg", "Add", "Sub", "Mul", "Sqrt", "Exp", "Expm1", "Log", "Log1p", "Sigmoid"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Floor", "Ceil", "Round", "And", "Or", "Xor", "Not"),
)

FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(ir.apply, name.lower()) for name in _PRIMITIVES},
    **{f"Bitwise{name}": functools.partial(ir.apply, name.lower()) for name in ("And", "Or", "Xor", "Not")},
    "Equal": Expr.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": formulas.is_nan,
    "Sign": formulas.sign,
    "Reciprocal": lambda x: 1 / x,
    "Relu": formulas.relu,
    "PRelu": formulas.leaky_relu,
    "Softplus": formulas.softplus,
    "Softsign": lambda x: x / (1 + ir.apply("abs", x)),
    "HardSwish": lambda x: x * formulas.hard_sigmoid(x),
    "Mish": formulas.mish,
}
"""Operators without attributes."""


@handles(*FORMULAS)
def formula(node: Node, *operands: Tensor) -> Tensor:
    _require_one_type(*operands)
    return ops.elementwise(FORMULAS[node.op], *operands)


def _require_one_type(*operands: Tensor) -> None:
    if len({x.dtype for x in operands}) > 1:
        raise ops.ShapeError(f"the operands {list(operands)} differ in type")


PARAMETRIC: dict[str, Callable[..., Expr]] = {
    "LeakyRelu": lambda x, alpha: formulas.leaky_relu(x, alpha),
    "Elu": formulas.elu,
    "Selu": lambda x, alpha, gamma: formulas.elu(x, alpha) * gamma,
    "Celu": lambda x, alpha: ir.select(x < 0, ir.apply("expm1", x / alpha) * alpha, x),
    "HardSigmoid": lambda x, alpha, beta: formulas.hard_sigmoid(x, alpha, beta),
    "ThresholdedRelu": lambda x, alpha: ir.select(x > alpha, x, 0),
    "Swish": lambda x, alpha: x * formulas.sigmoid(x * alpha),
}
"""Operators whose attributes are their further parameters."""


@handles(*PARAMETRIC)
def parametric(node: Node, x: Tensor) -> Tensor:
    return ops.elementwise(functools.partial(PARAMETRIC[node.op], **node.attributes), x)


@handles("Gelu")
def gelu(node: Node, x: Tensor) -> Tensor:
    return ops.elementwise(node.choice("approximate", {"none": formulas.gelu, "tanh": formulas.gelu_tanh}), x)


@handles("Erf")
def erf(node: Node, x: Tensor) -> Tensor:
    return ops.cast(ops.apply("erf", x if is_float(x.dtype) else ops.cast(x, FLOAT64)), x.dtype)


def _check_divisor(divisor: Tensor) -> None:
    if not is_float(divisor.dtype):
        ops.check_each(divisor, lambda value: value.ne(0), "ZeroDivisionError", "integer division by zero")


@handles("Div")
def divide(node: Node, x: Tensor, y: Tensor) -> Tensor:
    _require_one_type(x, y)
    _check_divisor(y)
    return x / y if is_float(x.dtype) else ops.elementwise(formulas.truncated_divide, x, y)


@handles("Mod")
def modulo(node: Node, x: Tensor, y: Tensor) -> Tensor:
    _require_one_type(x, y)
    _check_divisor(y)
    return ops.elementwise(formulas.truncated_remainder if node["fmod"] else formulas.floor_remainder, x, y)


@handles("Pow")
def power(node: Node, x: Tensor, y: Tensor) -> Tensor:
    if not is_float(x.dtype) and not is_float(y.dtype):
        return ops.elementwise(formulas.power, x, y)
    single = all(is_float(dtype) and dtype != FLOAT64 for dtype in (x.dtype, y.dtype))
    # float32 would lose the parity of a large integer exponent.
    small = is_float(x.dtype) and x.dtype != FLOAT64 and max(map(abs, y.value.bounds)) <= 2**24
    working = ir.FLOAT32 if single or small else FLOAT64
    return ops.elementwise(lambda a, b: formulas.power(ir.cast(a, working), ir.cast(b, working)), x, y, dtype=x.dtype)


@handles("BitShift")
def shift(node: Node, x: Tensor, y: Tensor) -> Tensor:
    return ops.apply(node.choice("direction", {"LEFT": "shl", "RIGHT": "shr"}), x, y)


@handles("IsInf")
def is_inf(node: Node, x: Tensor) -> Tensor:
    signs = [sign for sign, name in ((1, "detect_positive"), (-1, "detect_negative")) if node[name]]
    return ops.elementwise(lambda value: ~ir.all_of(value.ne(sign * np.inf) for sign in signs), x)


@handles("Sum", "Mean", "Max", "Min")
def variadic(node: Node, *operands: Tensor) -> Tensor:
    _require_one_type(*operands)
    combiner = node.op.lower() if node.op in ("Max", "Min") else "add"
    total = functools.reduce(functools.partial(ops.apply, combiner), map(ops.widen, operands))
    return ops.cast(total / len(operands) if node.op == "Mean" else total, operands[0].dtype)


@handles("Clip")
def clip(node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    for name, combiner in (("min", "max"), ("max", "min")):
        if (limit := node.operand(name)) is not None:
            x = ops.apply(combiner, x, ops.reshape(ops.cast(limit, x.dtype), []))
    return x


@handles("Where")
def where(node: Node, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return ops.where(condition, x, y)


@handles("Cast")
def cast(node: Node, x: Tensor) -> Tensor:
    return ops.cast(x, dtype_of(node["to"]))


@handles("CastLike")
def cast_like(node: Node, x: Tensor, like: Tensor) -> Tensor:
    return ops.cast(x, like.dtype)


@handles("BitCast")
def bit_cast(node: Node, x: Tensor) -> Tensor:
    dtype = dtype_of(node["to"])
    if dtype.itemsize != x.dtype.itemsize:
        raise ops.ShapeError(f"{x.dtype} and {dtype} differ in width")
    if dtype != x.dtype and (is_float(dtype) or is_float(x.dtype)):
        raise UnsupportedError(f"reading the bits of {x.dtype} as {dtype}")
    return ops.cast(x, dtype)


@handles("Identity")
def identity(node: Node, x: Datum) -> Datum:
    return x


@handles("Dropout")
def dropout(node: Node, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> list[Tensor]:
    if training is not None and node.array(training).any() and (ratio is None or node.array(ratio).any()):
        raise UnsupportedError("dropout in training mode is random; export the model in evaluation mode")
    return [x, ops.full(node.builder, x.shape, 1, BOOL if node.version >= 10 else x.dtype)]

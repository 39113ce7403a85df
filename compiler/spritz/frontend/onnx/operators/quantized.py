"""Linear quantisation, and the integer products made for it."""

from __future__ import annotations

import numpy as np

from spritz import ir, ops
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.operators.layers import conv
from spritz.frontend.onnx.protos import dtype_of
from spritz.ir import FLOAT32, FLOAT64, INT32, Expr
from spritz.ir.value import dtype_bounds, is_float
from spritz.ops import Tensor


def _along(parameter: Tensor, axis: int, rank: int) -> Tensor:
    """A scale or zero point that broadcasts: a vector is laid along `axis`."""
    if parameter.rank == 1 and ops.static(parameter.shape[0], "the number of scales") == 1:
        return ops.squeeze(parameter, 0)
    if parameter.rank != 1:
        return parameter
    return ops.unsqueeze(parameter, *range(1, rank - ops.normal_axis(axis, rank)))


def _spread(node: Node, parameter: Tensor, x: Tensor) -> Tensor:
    axis, block = node.get("axis", 1), node.get("block_size", 0)
    if not block:
        return _along(parameter, axis, x.rank)
    axis = x.axis(axis)
    blocks = ops.expand(parameter, ops.replaced(x.shape, axis, ops.dimension(-(-ops.extent(x.shape[axis]) // block))))
    return ops.compute(node.builder, x.shape, lambda *i: blocks.at(*ops.replaced(i, axis, i[axis] // block)))


def _saturate(scaled: Tensor, zero: Tensor | None, dtype: np.dtype) -> Tensor:
    def element(value: Expr, offset: Expr) -> Expr:
        shifted = ir.apply("round", value) + ir.cast(offset, value.dtype)
        return ops.clamp(ir.select(ops.formulas.is_nan(shifted), -np.inf, shifted), *dtype_bounds(dtype))

    return ops.elementwise(element, scaled, 0 if zero is None else zero, dtype=dtype)


def _centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    wide = ops.cast(x, INT32)
    return wide if zero is None else wide - ops.cast(_along(zero, axis, x.rank), INT32)


@handles("QuantizeLinear")
def quantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = dtype_of(node.get("output_dtype") or 2) if zero is None else zero.dtype
    precision = dtype_of(node["precision"]) if node.get("precision") else scale.dtype
    precision = precision if is_float(precision) else FLOAT64
    scaled = ops.cast(x, precision) / ops.cast(_spread(node, scale, x), precision)
    return _saturate(scaled, None if zero is None else _spread(node, zero, x), dtype)


@handles("DequantizeLinear")
def dequantize(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = dtype_of(node["output_dtype"]) if node.get("output_dtype") else scale.dtype
    steps = _centred(x, None if zero is None else _spread(node, zero, x), -1)
    return ops.cast(ops.cast(steps, FLOAT32) * ops.cast(_spread(node, scale, x), FLOAT32), dtype)


@handles("MatMulInteger")
def integer_matmul(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return ops.matmul(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


@handles("ConvInteger")
def integer_conv(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return conv(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0))


@handles("QLinearMatMul", "QLinearConv")
def requantized_product(node: Node, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    if node.op == "QLinearMatMul":
        total, axes = integer_matmul(node, x, w, x_zero, w_zero), (-2, -1, -1)
    else:
        total, axes = conv(node, _centred(x, x_zero, 1), _centred(w, w_zero, 0), *bias), (1, 1, 1)
    left, right, result = (
        ops.cast(_along(factor, axis, total.rank), FLOAT32)
        for factor, axis in zip((x_scale, w_scale, scale), axes, strict=True)
    )
    return _saturate(ops.cast(total, FLOAT32) * (left * right / result), _along(zero, axes[2], total.rank), zero.dtype)

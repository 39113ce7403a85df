"""Operators on tensors that may be absent."""

from __future__ import annotations

from spritz import ir, ops
from spritz.frontend.onnx.datum import Datum, Maybe
from spritz.frontend.onnx.node import Node, handles
from spritz.ir import BOOL
from spritz.ops import Tensor


@handles("Optional")
def optional(node: Node, x: Datum | None = None) -> Datum:
    return Maybe() if x is None else x


@handles("OptionalHasElement")
def has_element(node: Node, x: Datum | None = None) -> Tensor:
    return ops.full(node.builder, [], x.present if isinstance(x, Maybe) else ir.as_expr(x is not None), BOOL)


@handles("OptionalGetElement")
def get_element(node: Node, x: Datum) -> Datum:
    """The converter has unwrapped it, as it does for any operator that reads it."""
    return x

"""Reductions and normalisations."""

from __future__ import annotations

import functools
from collections.abc import Callable

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.protos import dtype_of
from spritz.ir import FLOAT64, Expr
from spritz.ir.value import is_float
from spritz.ops import Tensor

_total = functools.partial(ops.reduce, "add")

_EXACT: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": _total,
    "ReduceProd": functools.partial(ops.reduce, "mul"),
    "ReduceMax": functools.partial(ops.reduce, "max"),
    "ReduceMin": functools.partial(ops.reduce, "min"),
    "ReduceMean": ops.mean,
    "ReduceL1": lambda x, *how: _total(ops.apply("abs", x), *how),
    "ReduceSumSquare": lambda x, *how: _total(x * x, *how),
}
_FLOATING: dict[str, Callable[..., Tensor]] = {
    "ReduceL2": lambda x, *how: ops.apply("sqrt", _total(x * x, *how)),
    "ReduceLogSum": lambda x, *how: ops.apply("log", _total(x, *how)),
    "ReduceLogSumExp": ops.log_sum_exp,
}


@handles(*_EXACT, *_FLOATING)
def reduce(node: Node, x: Tensor, _: Tensor | None = None) -> Tensor:
    axes = node.integers("axes") or ([] if node.get("noop_with_empty_axes") else None)
    wide = ops.cast(x, FLOAT64) if node.op in _FLOATING and not is_float(x.dtype) else ops.widen(x)
    return ops.cast((_EXACT | _FLOATING)[node.op](wide, axes, bool(node["keepdims"])), x.dtype)


@handles("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Tensor) -> Tensor:
    last = bool(node.get("select_last_index"))
    return ops.arg_extreme(node.op[3:].lower(), x, node["axis"], bool(node["keepdims"]), last)


@handles("CumSum", "CumProd")
def cumulative(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    combiner = "add" if node.op == "CumSum" else "mul"
    return ops.cumulative(combiner, x, node.array(axis).item(), bool(node["exclusive"]), bool(node["reverse"]))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    best = ops.argmax(x, axis, keepdims=True)
    return ops.compute(
        x.builder,
        x.shape,
        lambda *i: ir.cast(best.at(*ops.replaced(i, axis, ir.as_expr(0))).eq(i[axis]), x.dtype),
    )


@handles("Softmax", "LogSoftmax", "Hardmax")
def softmax(node: Node, x: Tensor) -> Tensor:
    function = {"Softmax": ops.softmax, "LogSoftmax": ops.log_softmax, "Hardmax": _hardmax}[node.op]
    axis = x.axis(node["axis"])
    if node.version >= 13:
        return function(x, axis)
    rows = ops.reshape(x, [*x.shape[:axis], ops.product(x.shape[axis:])])
    return ops.reshape(function(rows, axis), x.shape)


@handles("LayerNormalization")
def layer_norm(node: Node, x: Tensor, scale: Tensor, shift: Tensor | None = None) -> list[Tensor]:
    normal, *statistics = ops.standardize(x, range(x.axis(node["axis"]), x.rank), node["epsilon"])
    stash = dtype_of(node["stash_type"])
    return [ops.scale_and_shift(normal, scale, shift, x.dtype), *(ops.cast(s, stash) for s in statistics)]


@handles("InstanceNormalization")
def instance_norm(node: Node, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return ops.group_norm(x, ops.static(x.shape[1], "the number of channels"), scale, shift, node["epsilon"])


@handles("BatchNormalization")
def batch_norm(node: Node, x: Tensor, scale: Tensor, shift: Tensor, *running: Tensor) -> list[Tensor]:
    if not node.get("spatial", 1) or (node.version < 14 and any(node.wanted[1:])):
        raise UnsupportedError("this form of batch normalisation; export with opset 14 or later")
    columns = ops.unsqueeze(x, 1) if x.rank == 1 else x
    statistics, updated = running, []
    if node.get("training_mode"):
        axes = [0, *range(2, columns.rank)]
        statistics = (ops.mean(ops.widen(columns), axes), ops.variance(ops.widen(columns), axes))
        updated = [
            ops.cast(ops.cast(old, new.dtype) * node["momentum"] + new * (1 - node["momentum"]), old.dtype)
            for old, new in zip(running, statistics, strict=True)
        ]
    means, variances = statistics
    return [
        ops.reshape(ops.batch_norm(columns, means, variances, scale, shift, node["epsilon"]), x.shape),
        *updated,
    ]


def p_norm(x: Tensor, order: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    """In the working type of `x`. `total` sums the elements that belong together."""
    totals = total(ops.elementwise(ops.formulas.power, ops.apply("abs", ops.widen(x)), order))
    return ops.apply("sqrt", totals) if order == 2 else ops.elementwise(ops.formulas.power, totals, 1 / order)


@handles("LpNormalization")
def lp_norm(node: Node, x: Tensor) -> Tensor:
    def scaled(value: Expr, norm: Expr) -> Expr:
        return ir.select(norm.eq(0), 0, value / norm)

    return ops.elementwise(scaled, x, p_norm(x, node["p"], lambda powers: _total(powers, [node["axis"]], True)))


@handles("LRN")
def local_response_norm(node: Node, x: Tensor) -> Tensor:
    size, wide = node["size"], ops.move_axis(ops.widen(x), 1, -1)
    squares = ops.pool("add", wide * wide, [ops.Window(size, before=(size - 1) // 2, after=size // 2)])
    divisor = ops.apply("pow", squares * (node["alpha"] / size) + node["bias"], node["beta"])
    return ops.cast(ops.move_axis(wide / divisor, -1, 1), x.dtype)

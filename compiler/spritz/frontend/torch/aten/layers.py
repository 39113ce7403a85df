"""Products, convolutions, norms, recurrent layers and attention, each taken whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from spritz import ir, ops
from spritz.frontend.torch.aten.packing import packed, padded
from spritz.frontend.torch.aten.pointwise import multiply, pointwise
from spritz.frontend.torch.aten.registry import lowers, promote_types, result_type
from spritz.frontend.torch.tracer import Refusal
from spritz.ir import BOOL
from spritz.ir.value import is_float
from spritz.ops import Tensor, Window, formulas

lowers("matmul linalg_matmul mm bmm mv dot", "contiguous")(lambda x, y: ops.matmul(x, y))
lowers("outer ger", "contiguous")(lambda x, y: pointwise(multiply, result_type(x, y), ops.unsqueeze(x, 1), y))


@lowers("einsum", "unknown")
def _einsum(equation: str, tensors: Sequence[Tensor], path: Any = None) -> Tensor:
    if any(not is_float(x.dtype) and x.dtype != ir.INT64 for x in tensors):  # Some equations promote, some wrap.
        raise Refusal("einsum of narrow integers is not supported; convert them to int64")
    dtype = reduce(promote_types, (x.dtype for x in tensors))
    return ops.einsum(equation, *(ops.cast(x, dtype) for x in tensors))


@lowers("linear", "contiguous")
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.rank == 1:
        return ops.squeeze(ops.linear(x, ops.unsqueeze(weight, 0), bias), -1)
    return ops.linear(x, weight, bias)


@lowers("addmm baddbmm addmv", "contiguous")
def _add_product(bias: Tensor, x: Tensor, y: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    total = ops.matmul(x, y, ops.working_dtype(x.dtype))
    total = total if alpha == 1 else total * alpha
    if beta:
        total = total + (ops.widen(bias) if beta == 1 else ops.widen(bias) * beta)
    return ops.cast(total, x.dtype)


@lowers("bilinear", "contiguous")
def _bilinear(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    total = ops.einsum("...i,oij,...j->...o", x, weight, y)
    return total if bias is None else total + bias


def _each(values: Any, rank: int) -> Sequence[int]:
    values = [values] if isinstance(values, int) else list(values)
    return values * rank if len(values) == 1 else values


def _batched(x: Tensor, rank: int, function: Callable[[Tensor], Tensor]) -> Tensor:
    return function(x) if x.rank == rank else ops.squeeze(function(ops.unsqueeze(x, 0)), 0)


@lowers("conv1d conv2d conv3d")
def _conv(
    x: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Tensor:
    rank, windows = weight.rank - 2, []
    paddings: Sequence[Any] = [padding] * rank if isinstance(padding, str) else _each(padding, rank)
    for size, step, pad, gap in zip(
        weight.value.shape[2:], _each(stride, rank), paddings, _each(dilation, rank), strict=True
    ):
        total = (size - 1) * gap if pad == "same" else 0 if pad == "valid" else 2 * pad
        windows.append(Window(size, step, total // 2, total - total // 2, gap))
    return _batched(x, weight.rank, lambda batch: ops.conv(batch, weight, bias, windows, groups))


@lowers("conv_transpose1d conv_transpose2d conv_transpose3d")
def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    extra: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Tensor:
    options = (_each(option, weight.rank - 2) for option in (stride, padding, extra, dilation))
    windows = [
        Window(size, step, pad, pad - more, gap)
        for size, step, pad, more, gap in zip(weight.value.shape[2:], *options, strict=True)
    ]
    return _batched(x, weight.rank, lambda batch: ops.conv_transpose(batch, weight, bias, windows, groups))


@lowers("convolution")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    extra: Any,
    groups: int,
) -> Tensor:
    if transposed:
        return _conv_transpose(x, weight, bias, stride, padding, extra, groups, dilation)
    return _conv(x, weight, bias, stride, padding, dilation, groups)


def _pool_windows(
    rank: int, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> list[Window]:
    options = (_each(option, rank) for option in (size, stride or size, padding, dilation))
    return [Window(size, step, pad, pad, gap, ceil_mode) for size, step, pad, gap in zip(*options, strict=True)]


def _max_pool(rank: int, x: Tensor, *options: Any) -> Tensor:
    return ops.max_pool(x, _pool_windows(rank, *options))


def _max_pool_with_indices(rank: int, x: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    peaks = _max_pool(rank, x, *options)
    return peaks, ops.max_pool_positions(x, peaks, _pool_windows(rank, *options))


def _average_pool(
    rank: int,
    x: Tensor,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    return ops.average_pool(x, _pool_windows(rank, size, stride, padding, 1, ceil_mode), count_padding, divisor)


def _adaptive_average(x: Tensor, sizes: Sequence[int]) -> Tensor:
    first = x.rank - len(sizes)
    if all(size == 1 for size in sizes):
        return ops.mean(x, range(first, x.rank), keepdims=True)
    wide = ops.widen(x)
    for axis, size in enumerate(sizes, first):
        wide = _average_bins(wide, axis, size)
    return ops.cast(wide, x.dtype)


def _average_bins(x: Tensor, axis: int, count: int) -> Tensor:
    length = ops.extent(x.shape[axis])

    def average(*index: ir.Expr) -> ir.Expr:
        start, end = index[axis] * length // count, ((index[axis] + 1) * length + count - 1) // count

        def term(k: ir.Expr) -> ir.Expr:
            return ir.select(start + k < end, x.at(*ops.replaced(index, axis, start + k)), 0)

        return ir.reduce("add", [ops.capacity(x.shape[axis]) // count + 2], term) / ir.cast(end - start, x.dtype)

    return ops.compute(x.builder, ops.replaced(x.shape, axis, count), average)


def _adaptive_max(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    lengths = [ops.static(dim, "the size of an adaptive max pool") for dim in x.shape[-len(sizes) :]]
    if any(length % size for length, size in zip(lengths, sizes, strict=True)):
        raise Refusal("adaptive max pooling is supported where the output's size divides the input's")
    return _max_pool_with_indices(len(sizes), x, [length // size for length, size in zip(lengths, sizes, strict=True)])


for _rank in (1, 2, 3):
    lowers(f"adaptive_max_pool{_rank}d")(_adaptive_max)
    lowers(f"max_pool{_rank}d")(partial(_max_pool, _rank))
    lowers(f"max_pool{_rank}d_with_indices")(partial(_max_pool_with_indices, _rank))
    lowers(f"avg_pool{_rank}d")(partial(_average_pool, _rank))
    lowers(f"adaptive_avg_pool{_rank}d _adaptive_avg_pool{_rank}d")(_adaptive_average)


@lowers("batch_norm")
def _batch_norm(
    x: Tensor,
    weight: Any,
    bias: Any,
    means: Any,
    variances: Any,
    training: bool,
    momentum: float,
    epsilon: float,
    cudnn: bool,
) -> Tensor:
    if training and means is not None:
        raise Refusal("batch norm is in training mode; call model.eval() before compiling")
    if training:
        axes = [0, *range(2, x.rank)]
        means, variances = ops.mean(ops.widen(x), axes), ops.variance(ops.widen(x), axes)
    return ops.batch_norm(x, means, variances, weight, bias, epsilon)


@lowers("instance_norm")
def _instance_norm(x: Tensor, weight: Any, bias: Any, means: Any, variances: Any, own: bool, *rest: Any) -> Tensor:
    if own and means is None:
        return ops.group_norm(x, ops.static(x.shape[1], "the number of channels"), weight, bias, rest[1])
    return _batch_norm(x, weight, bias, means, variances, own, *rest)


@lowers("layer_norm", "contiguous")
def _layer_norm(
    x: Tensor, shape: Sequence[int], weight: Any = None, bias: Any = None, epsilon: float = 1e-5, cudnn: bool = True
) -> Tensor:
    return ops.layer_norm(x, _last_axes(x, shape), weight, bias, epsilon)


def _last_axes(x: Tensor, shape: Sequence[int]) -> range:
    if x.shape[x.rank - len(shape) :] != tuple(shape):
        raise ops.ShapeError(f"cannot normalise {x} over the shape {list(shape)}")
    return range(x.rank - len(shape), x.rank)


@lowers("rms_norm")
def _rms_norm(x: Tensor, shape: Sequence[int], weight: Any = None, epsilon: float | None = None) -> Tensor:
    default = float(np.finfo(ops.working_dtype(x.dtype)).eps)
    return ops.rms_norm(x, _last_axes(x, shape), weight, default if epsilon is None else epsilon)


@lowers("group_norm")
def _group_norm(
    x: Tensor, groups: int, weight: Any = None, bias: Any = None, epsilon: float = 1e-5, cudnn: bool = True
) -> Tensor:
    return ops.group_norm(x, groups, weight, bias, epsilon)


Cell = Callable[[Tensor, Sequence[Tensor], ops.CellWeights], Sequence[Tensor]]
_CELLS: dict[str, Cell] = {
    "lstm": lambda x, states, weights: ops.lstm_cell(x, states[0], states[1], weights),
    "gru": lambda x, states, weights: [ops.gru_cell(x, states[0], weights)],
    "rnn_tanh": lambda x, states, weights: [ops.rnn_cell(x, states[0], weights)],
    "rnn_relu": lambda x, states, weights: [ops.rnn_cell(x, states[0], weights, formulas.relu)],
}


def _one_step(cell: Cell, x: Tensor, state: Any, *weights: Any) -> Any:
    if isinstance(state, Tensor):
        return cell(x, [state], ops.CellWeights(*weights))[0]
    return tuple(cell(x, state, ops.CellWeights(*weights)))


def _stepper(cell: Cell, weights: Sequence[Tensor], has_biases: bool) -> Callable[..., Sequence[Tensor]]:
    count = 4 if has_biases else 2

    def step(x: Tensor, *states: Tensor) -> Sequence[Tensor]:
        h, *rest = cell(x, states, ops.CellWeights(*weights[:count]))
        return [ops.linear(h, weights[count]) if len(weights) > count else h, *rest]

    return step


def _recurrent(
    cell: Cell,
    x: Tensor,
    state: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if train and dropout and layers > 1:
        raise Refusal("a recurrent layer with dropout is in training mode; call model.eval() before compiling")
    states = [state] if isinstance(state, Tensor) else state
    directions = 1 + bidirectional
    share = len(weights) // (layers * directions)
    x = ops.transpose(x, 0, 1) if batch_first else x
    finals = []
    for layer in range(layers):
        outputs = []
        for direction in range(directions):
            number = layer * directions + direction
            step = _stepper(cell, weights[number * share : (number + 1) * share], has_biases)
            output, last = ops.recur(step, x, [ops.pick(s, 0, number) for s in states], bool(direction), lengths)
            outputs.append(output)
            finals.append(last)
        x = ops.concat(outputs, 2)
    return ops.transpose(x, 0, 1) if batch_first else x, *(ops.stack(parts) for parts in zip(*finals, strict=True))


def _recurrent_on_packed(
    cell: Cell, data: Tensor, batch_sizes: Tensor, state: Any, *options: Any
) -> tuple[Tensor, ...]:
    batch = (state if isinstance(state, Tensor) else state[0]).shape[1]
    x, lengths = padded(data, batch_sizes, batch_sizes.shape[0], batch)
    weights, has_biases, layers, dropout, train, bidirectional = options
    outputs, *finals = _recurrent(
        cell, x, state, weights, has_biases, layers, dropout, train, bidirectional, False, lengths
    )
    return packed(outputs, batch_sizes, data.shape[0]), *finals


for _name, _cell in _CELLS.items():
    lowers(f"{_name}.data", "unknown")(partial(_recurrent_on_packed, _cell))
    lowers(f"{_name}_cell", "contiguous")(partial(_one_step, _cell))
    lowers(f"{_name}.input", "unknown")(partial(_recurrent, _cell))


@lowers("_safe_softmax", "contiguous")
def _masked_softmax(x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    """Zeros where a whole row is masked."""
    peak = ops.reduce("max", ops.widen(x), [dim], True)
    shift = ops.elementwise(lambda value: ir.select(value.eq(-math.inf), 0, value), peak)
    weights = ops.apply("exp", ops.widen(x) - shift)
    total = ops.elementwise(lambda value: ir.select(value.eq(0), 1, value), ops.reduce("add", weights, [dim], True))
    return ops.cast(weights / total, x.dtype)


def _for_heads(x: Tensor, heads: ops.Dim) -> Tensor:
    group = ops.static(heads, "the number of heads") // ops.static(x.shape[-3], "the number of heads")
    shape = ops.replaced(x.shape, x.rank - 3, heads)
    return ops.compute(x.builder, shape, lambda *i: x.at(*i[:-3], i[-3] // group, *i[-2:]))


@lowers("scaled_dot_product_attention", "unknown")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout:
        raise Refusal("attention with dropout is in training mode; call model.eval() before compiling")
    if enable_gqa:
        key, value = (_for_heads(x, query.shape[-3]) for x in (key, value))
    if scale is None:
        scale = ops.static(query.shape[-1], "the width of a head") ** -0.5
    raw = ops.matmul(query, ops.transpose(key), ops.working_dtype(query.dtype)) * scale
    scores = raw
    if is_causal:
        scores = ops.compute(raw.builder, raw.shape, lambda *i: ir.select(i[-1] <= i[-2], raw.at(*i), -math.inf))
    if mask is not None:
        scores = ops.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + ops.cast(mask, scores.dtype)
    weights = ops.softmax(scores, -1) if mask is None else _masked_softmax(scores, -1)
    return ops.cast(ops.matmul(weights, ops.widen(value)), query.dtype)

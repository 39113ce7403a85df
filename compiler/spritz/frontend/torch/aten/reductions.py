"""Reductions, running totals and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from spritz import ir, ops
from spritz.frontend.torch.aten.pointwise import power
from spritz.frontend.torch.aten.registry import LOWERINGS, along_axis, as_tensor, chosen, floating, lowers, result_type
from spritz.frontend.torch.scalars import dim_of, expr_of, known
from spritz.frontend.torch.tracer import Refusal
from spritz.ir import BOOL, INT64
from spritz.ir.value import is_float
from spritz.ops import Tensor, formulas

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> Sequence[int] | None:
    """To PyTorch no dimensions means all."""
    if not x.rank:
        return None
    return [dims] if isinstance(dims, int) else dims or None


def _accumulated(x: Tensor, dtype: Any) -> Tensor:
    return ops.cast(x, chosen(dtype, x.dtype if is_float(x.dtype) else INT64))


def _total(combiner: str, x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    return ops.reduce(combiner, _accumulated(x, dtype), _axes(x, dims), keepdim)


lowers("sum")(partial(_total, "add"))
lowers("prod")(partial(_total, "mul"))
lowers("count_nonzero")(lambda x, dims=None: _total("add", ops.cast(x, BOOL), dims))


@lowers("mean")
def _mean(x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    x = ops.cast(x, chosen(dtype, x.dtype))
    if not is_float(x.dtype):
        raise ops.ShapeError(f"mean() takes a floating-point tensor, not {x.dtype}")
    return ops.mean(x, _axes(x, dims), keepdim)


def _logical(combiner: str, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    result = ops.reduce(combiner, ops.cast(x, BOOL), [] if dims == [] else _axes(x, dims), keepdim)
    return ops.cast(result, x.dtype) if x.dtype.name == "uint8" else result


lowers("any _is_any_true")(partial(_logical, "or"))
lowers("all _is_all_true")(partial(_logical, "and"))


def _extreme(combiner: str, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    count = ops.product(x.shape[axis] for axis in ops.normal_axes(_axes(x, dims), x.rank))
    ops.require(x.builder, ops.extent(count) > 0, f"{combiner}() of no elements")
    return ops.reduce(combiner, x, _axes(x, dims), keepdim)


def _position(combiner: str, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is not None and x.rank:
        return ops.arg_extreme(combiner, x, dim, keepdim)
    position = ops.arg_extreme(combiner, ops.reshape(x, [-1]), 0)
    return ops.reshape(position, [1] * x.rank) if keepdim else position


def _extreme_and_position(combiner: str, *args: Any) -> tuple[Tensor, Tensor]:
    return _extreme(combiner, *args), _position(combiner, *args)


for _name in ("max", "min"):
    lowers(f"a{_name} {_name}.default")(partial(_extreme, _name))
    lowers(f"arg{_name}")(partial(_position, _name))
    lowers(f"{_name}.dim")(partial(_extreme_and_position, _name))


@lowers("logsumexp")
def _log_sum_exp(x: Tensor, dims: Dims, keepdim: bool = False) -> Tensor:
    return ops.log_sum_exp(ops.cast(x, floating(x.dtype)), _axes(x, dims), keepdim)


def _variance(x: Tensor, *args: Any, correction: float | None = None, keepdim: bool = False) -> Tensor:
    """For the overloads (unbiased), (dim, unbiased, keepdim) and (dim, *, correction, keepdim)."""
    positional = (None, *args) if args and type(args[0]) is bool else args
    defaults: tuple[Any, ...] = (None, True, keepdim)
    dims, unbiased, keep = positional + defaults[len(positional) :]
    return ops.variance(x, _axes(x, dims), bool(keep), bool(unbiased) if correction is None else correction)


lowers("var")(_variance)
lowers("std")(lambda x, *args, **kwargs: ops.cast(ops.apply("sqrt", _variance(ops.widen(x), *args, **kwargs)), x.dtype))


def _with_mean(spread: str, x: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    result = LOWERINGS[spread].function(x, *args, **kwargs)
    dims = args[0] if args and type(args[0]) is not bool else None
    return result, ops.reshape(_mean(x, dims), result.shape)


lowers("var_mean")(partial(_with_mean, "var"))
lowers("std_mean")(partial(_with_mean, "std"))


@lowers("linalg_vector_norm norm")
def norm(x: Tensor, order: Any = 2, dims: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    wanted, order = chosen(dtype, x.dtype), 2 if order is None else order
    size, axes = ops.apply("abs", ops.widen(ops.cast(x, wanted))), _axes(x, dims)
    if math.isinf(order):
        return ops.cast(ops.reduce("max" if order > 0 else "min", size, axes, keepdim), wanted)
    if not order:
        return ops.cast(_total("add", ops.cast(size, BOOL), dims, keepdim), wanted)
    return ops.cast(power(ops.reduce("add", power(size, order), axes, keepdim), 1 / order), wanted)


@lowers("cosine_similarity")
def _cosine_similarity(x: Tensor, y: Tensor, dim: int = 1, epsilon: float = 1e-8) -> Tensor:
    shape, dtype = ops.broadcast_shape(x.builder, x.shape, y.shape), floating(result_type(x, y))
    vectors = [ops.expand(ops.cast(operand, dtype), shape) for operand in (x, y)]
    x, y = (vector / ops.apply("max", norm(vector, 2, dim, True), epsilon) for vector in vectors)
    return _total("add", x * y, dim)


def _normalised(function: Any, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    wanted = x.dtype if isinstance(dtype, bool) else chosen(dtype, x.dtype)
    return along_axis(function)(ops.cast(x, wanted), dim)


lowers("softmax _softmax", "contiguous")(partial(_normalised, ops.softmax))
lowers("log_softmax _log_softmax", "contiguous")(partial(_normalised, ops.log_softmax))


@along_axis
def _running(x: Tensor, dim: int, *, combiner: str, dtype: Any = None) -> Tensor:
    return ops.cumulative(combiner, _accumulated(x, dtype), dim)


lowers("cumsum")(partial(_running, combiner="add"))
lowers("cumprod")(partial(_running, combiner="mul"))


@lowers("sort", "unknown")
@along_axis
def _sort(x: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    options = {"dim": -1, "descending": False, **dict(zip(("dim", "descending"), args, strict=False)), **kwargs}
    return ops.sort(x, options["dim"], options["descending"])


lowers("argsort", "unknown")(lambda *args, **kwargs: _sort(*args, **kwargs)[1])


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor], ir.Expr]) -> tuple[Tensor, ...]:
    vector = x if x.rank else ops.unsqueeze(x, 0)
    found = [ops.pick(part, dim, rank(vector)) for part in ops.sort(vector, dim)]
    return tuple(ops.unsqueeze(part, dim) if keepdim and x.rank else part for part in found)


@lowers("kthvalue", "unknown", scalars=True)
def _kth_value(x: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    ops.require(x.builder, expr_of(k > 0), "k is out of range")
    return _ranked(x, dim, keepdim, lambda vector: expr_of(k - 1))


@lowers("median.default")
def _median(x: Tensor) -> Tensor:
    flat = ops.reshape(x, [-1])
    ordered, count = ops.sort(flat, 0)[0], ops.extent(flat.shape[0])
    ops.require(x.builder, count > 0, "median() of no elements")
    has_nan = formulas.is_nan(ordered.read(count - 1))
    return ops.scalar(x.builder, ordered.at(ir.select(has_nan, count - 1, (count - 1) // 2)))


@lowers("median.dim", "unknown")
def _median_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The lower of two middle elements, or the first NaN."""
    vector = x if x.rank else ops.unsqueeze(x, 0)
    size = ops.extent(vector.shape[dim])
    x.builder.check(size > 0, "IndexError", "median() of no elements")
    numbers = _total("add", ~ops.elementwise(formulas.is_nan, vector), dim, True)
    rank = ops.elementwise(lambda count: ir.select(count < size, count, (size - 1) // 2), numbers)
    found = [ops.take_along(part, rank, dim) for part in ops.sort(vector, dim)]
    return tuple(part if keepdim and x.rank else ops.squeeze(part, dim) for part in found)


def _groups(flat: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For stretches of equal elements: their values, the stretch of each element, and their lengths."""
    graph = flat.builder
    begins = ops.compute(graph, flat.shape, lambda i: i.eq(0) | flat.read(i).ne(flat.read(i - 1)))
    starts = ops.true_positions(begins)

    def length(k: ir.Expr) -> ir.Expr:
        is_last = (k + 1).eq(ops.extent(starts.shape[0]))
        return ir.select(is_last, ops.extent(flat.shape[0]), starts.at(k + 1)) - starts.at(k)

    values = ops.compute(graph, starts.shape, lambda k: flat.at(starts.at(k)))
    return values, ops.cumulative("add", ops.cast(begins, INT64), 0) - 1, ops.compute(graph, starts.shape, length)


@lowers("unique_consecutive", "unknown")
def _unique_consecutive(x: Tensor, inverse: bool = False, counts: bool = False, dim: Any = None) -> tuple[Tensor, ...]:
    if dim is not None and x.rank != 1:
        raise Refusal("unique slices are not supported; encode each as one number")
    values, members, lengths = _groups(ops.reshape(x, [-1]))
    return values, ops.reshape(members, x.shape), lengths


@lowers("_unique2", "unknown")
def _unique(x: Tensor, *options: bool) -> tuple[Tensor, ...]:
    ordered, origins = ops.sort(ops.reshape(x, [-1]), 0)
    values, members, lengths = _groups(ordered)
    inverse = ops.update(members, origins.shape, lambda i: ([origins.at(i)], members.at(i)))
    return values, ops.reshape(inverse, x.shape), lengths


@along_axis
def _running_extreme(x: Tensor, dim: int, *, combiner: str) -> tuple[Tensor, Tensor]:
    values, axis = ops.cumulative(combiner, ops.cast(x, INT64) if x.dtype == BOOL else x, dim), x.axis(dim)

    def if_best(*index: ir.Expr) -> ir.Expr:
        value = x.read(*index)
        return ir.select(value.eq(ir.cast(values.read(*index), value.dtype)) | formulas.is_nan(value), index[axis], 0)

    return ops.cast(values, x.dtype), ops.cumulative("max", ops.compute(x.builder, x.shape, if_best), dim)


lowers("cummax")(partial(_running_extreme, combiner="max"))
lowers("cummin")(partial(_running_extreme, combiner="min"))


@lowers("cdist", "contiguous")
def _distances(x: Tensor, y: Tensor, order: float = 2, compute_mode: Any = None) -> Tensor:
    return norm(ops.unsqueeze(x, -2) - ops.unsqueeze(y, -3), order, -1)


@lowers("topk", "unknown", scalars=True)
@along_axis
def _top_k(x: Tensor, k: Any, dim: int = -1, largest: bool = True, is_sorted: bool = True) -> tuple[Tensor, Tensor]:
    count = dim_of(k)
    if isinstance(count, ops.Size):
        ops.require(x.builder, count.expr <= ops.extent(x.shape[dim]), "selected index k out of range")
        count = ops.dimension(count.expr, min(count.capacity, ops.capacity(x.shape[dim])))
    return ops.top_k(x, count, known(dim), largest)


@lowers("isin", scalars=True)
def _is_in(elements: Any, tests: Any, *, assume_unique: bool = False, invert: bool = False) -> Tensor:
    dtype = result_type(elements, tests)
    x, wanted = as_tensor(elements, dtype), ops.reshape(as_tensor(tests, dtype), [-1])
    found = ops.compute(
        x.builder, x.shape, lambda *i: ops.fold("or", wanted.shape, lambda k: x.read(*i).eq(wanted.read(k)))
    )
    return ~found if invert else found


@lowers("searchsorted", "contiguous", scalars=True)
def _search_sorted(
    edges: Tensor, values: Any, *, out_int32: bool = False, right: bool = False, side: str | None = None
) -> Tensor:
    dtype = result_type(edges, values)
    found = ops.search_sorted(ops.cast(edges, dtype), as_tensor(values, dtype), right or side == "right")
    return ops.cast(found, ir.INT32) if out_int32 else found


lowers("bucketize", "contiguous", scalars=True)(
    lambda values, edges, **options: _search_sorted(edges, values, **options)
)

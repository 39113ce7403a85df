"""Reads and writes at positions that are tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from spritz import ir, ops
from spritz.frontend.torch.aten.pointwise import masked_fill
from spritz.frontend.torch.aten.registry import as_tensor, lowers
from spritz.frontend.torch.scalars import dim_of, expr_of, number
from spritz.frontend.torch.tracer import builder, current
from spritz.ir import INT64
from spritz.ir.scalar import identity
from spritz.ir.value import is_float
from spritz.ops import Tensor

Indices = Sequence[Tensor | None]
_COMBINERS = {"add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}
_MEAN_OF_BAG = 1


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype.name in ("bool", "uint8")


@lowers("nonzero argwhere", "unknown")
def _nonzero(x: Tensor) -> Tensor:
    data = builder().constant_data(x.value) if x.is_static and x.rank else None
    return ops.nonzero(x) if data is None else ops.constant(x.builder, np.argwhere(data), INT64)


@lowers("nonzero_numpy where.default")
def _coordinates(mask: Tensor) -> list[Tensor]:
    found = _nonzero(mask if mask.rank else ops.unsqueeze(mask, 0))
    return [ops.pick(found, 1, axis) for axis in range(max(mask.rank, 1))]


def _positions(x: Tensor, indices: Indices) -> list[Tensor | None]:
    """`indices` with each mask replaced by the coordinates of its true elements."""
    result: list[Tensor | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            _require_mask_fits(x, index, len(result))
            result += _coordinates(index)
        else:
            result.append(index)
    return result


def _require_mask_fits(x: Tensor, mask: Tensor, first: int) -> None:
    fits = ir.all_of(ops.extent(a).eq(ops.extent(b)) for a, b in zip(mask.shape, x.shape[first:], strict=False))
    x.builder.check(fits, "IndexError", f"the mask {mask} does not match the indexed tensor {x}")


@lowers("index _unsafe_index", "unknown")
def _index(x: Tensor, indices: Indices) -> Tensor:
    return ops.index(x, _positions(x, indices))


@lowers("index_put _unsafe_index_put")
def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    values = ops.cast(values, x.dtype)
    if len(given) == 1 and _is_mask(given[0][1]) and not accumulate:
        axis, mask = given[0]
        behind = x.rank - axis - mask.rank
        if all(dim == 1 for dim in values.shape[: values.rank - behind]) and values.rank <= x.rank:
            _require_mask_fits(x, mask, axis)
            return masked_fill(x, ops.reshape(mask, [*mask.shape, *[1] * behind]), values)
    return ops.index_put(x, _positions(x, indices), values, "add" if accumulate else None)


@lowers("embedding", "contiguous")
def _embedding(table: Tensor, indices: Tensor, *training_options: Any) -> Tensor:
    return ops.take(table, indices, negative=False)


def _vector(x: Tensor) -> Tensor:
    return x if x.rank else ops.unsqueeze(x, 0)


@lowers("index_select", "contiguous")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    taken = ops.take(_vector(x), _vector(index), dim, negative=False)
    return taken if x.rank else ops.reshape(taken, [])


def _put_slices(
    x: Tensor, dim: int, index: Tensor, source: Any, combiner: str | None = None, negative: bool = False
) -> Tensor:
    indices = [*[None] * _vector(x).axis(dim), _vector(index)]
    result = ops.index_put(_vector(x), indices, as_tensor(source, x.dtype), combiner, negative=negative)
    return ops.reshape(result, x.shape)


lowers("index_copy")(_put_slices)
lowers("index_fill", scalars=True)(partial(_put_slices, negative=True))


@lowers("index_add")
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    return _put_slices(x, dim, index, source if alpha == 1 else source * alpha, "add")


@lowers("gather", "contiguous")
def _gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    return ops.reshape(ops.take_along(_vector(x), _vector(index), dim, negative=False), index.shape)


@lowers("take_along_dim", "contiguous")
def _take_along(x: Tensor, index: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        x, index, dim = ops.reshape(x, [-1]), ops.reshape(index, [-1]), 0
    axis = x.axis(dim)
    common = ops.broadcast_shape(x.builder, *(ops.replaced(t.shape, axis, 1) for t in (x, index)))
    x, index = (ops.expand(t, ops.replaced(common, axis, t.shape[axis])) for t in (x, index))
    return ops.take_along(x, index, axis)


lowers("take", "contiguous")(lambda x, index: ops.take(ops.reshape(x, [-1]), index))


@lowers("scatter", scalars=True)
def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str | None = None) -> Tensor:
    index = _vector(index)
    values = _vector(source) if isinstance(source, Tensor) else ops.expand(as_tensor(source, x.dtype), index.shape)
    result = ops.put_along(_vector(x), index, values, dim, reduce and _COMBINERS[reduce], negative=False)
    return ops.reshape(result, x.shape)


lowers("scatter_add")(partial(_scatter, reduce="add"))


@lowers("scatter_reduce")
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    combiner = "sum" if reduce == "mean" else reduce
    if not include_self:
        x = _scatter(x, dim, index, identity(_COMBINERS[combiner], ops.working_dtype(x.dtype)))
    total = _scatter(x, dim, index, source, reduce=combiner)
    if reduce != "mean":
        return total
    counts = _scatter(ops.full(x.builder, x.shape, int(include_self), INT64), dim, index, 1, reduce="add")
    counts = ops.cast(ops.apply("max", counts, 1), x.dtype)
    return total / counts if is_float(x.dtype) else ops.apply("floordiv", total, counts)


@lowers("index_reduce")
def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, **options: bool) -> Tensor:
    axis = source.axis(dim)
    ops.same(x.builder, [source.shape[axis], *_vector(index).shape], "the index and the source")
    spread = ops.compute(x.builder, source.shape, lambda *i: _vector(index).at(i[axis]))
    return _scatter_reduce(x, dim, spread, source, reduce, **options)


@lowers("embedding_bag", "contiguous")
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_gradients: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int | None = None,
) -> tuple[Tensor, None, None, None]:
    """The other results are for the backward pass."""
    graph, bags, starts = table.builder, offsets.shape[0] - int(has_end), ops.cast(offsets, INT64)
    rows = ops.widen(ops.take(table, indices, negative=False))
    rows = rows if weights is None else rows * ops.unsqueeze(ops.widen(weights), 1)
    count, combiner = ops.extent(indices.shape[0]), ("add", "add", "max")[mode]
    neutral = identity(combiner, rows.dtype)

    def is_ordered(k: ir.Expr) -> ir.Expr:
        return ir.select(k.eq(0), starts.at(k).eq(0), starts.at(k - 1) <= starts.at(k)) & (starts.at(k) <= count)

    def is_word(i: ir.Expr) -> ir.Expr:
        return ir.TRUE if padding is None else indices.at(i).ne(padding % ops.capacity(table.shape[0]))

    words = ops.compute(graph, indices.shape, is_word)
    rows, ones = ops.where(ops.unsqueeze(words, 1), rows, neutral), ops.cast(words, ir.INT32)
    if size := _common_size(starts, indices, has_end):
        totals = ops.reduce(combiner, ops.reshape(rows, [bags, size, table.shape[1]]), [1])
        sizes = ops.reduce("add", ops.reshape(ones, [bags, size]), [1])
    else:
        ops.require(graph, ops.fold("and", starts.shape, is_ordered), "offsets must rise from 0 within the input")
        # Whatever follows the last offset goes to no bag.
        owners = ops.search_sorted(starts, ops.arange(graph, indices.shape[0]), right=True) - 1
        blank = ops.full(graph, [bags, table.shape[1]], neutral, rows.dtype)
        totals = ops.update(blank, rows.shape, lambda i, j: ((owners.at(i), j), rows.at(i, j)), combiner)
        sizes = ops.full(graph, [bags], 0, ones.dtype)
        sizes = ops.update(sizes, ones.shape, lambda i: ([owners.at(i)], ones.at(i)), "add")
    sizes = ops.unsqueeze(sizes, 1)
    if combiner == "max":
        totals = ops.where(sizes > 0, totals, 0)
    elif mode == _MEAN_OF_BAG:
        totals = totals / ops.cast(ops.apply("max", sizes, 1), totals.dtype)
    return ops.cast(totals, table.dtype), None, None, None


def _common_size(starts: Tensor, indices: Tensor, has_end: bool) -> int | None:
    """The size of every bag, if they are known to be alike, as the rows of a matrix are."""
    data = builder().constant_data(starts.value) if starts.is_static and indices.is_static else None
    if data is None or len(data) <= has_end:
        return None
    size, rest = divmod(ops.capacity(indices.shape[0]), len(data) - has_end)
    return size if not rest and np.array_equal(data, size * np.arange(len(data))) else None


@lowers("fill_diagonal", scalars=True)
def _fill_diagonal(x: Tensor, value: Any, wrap: bool = False) -> Tensor:
    def element(*index: ir.Expr) -> ir.Expr:
        row = index[0] % (ops.extent(x.shape[1]) + 1) if wrap and x.rank == 2 else index[0]
        return ir.select(ir.all_of(row.eq(i) for i in index[1:]), fill.at(), x.at(*index))

    x.axis(1)
    fill = as_tensor(value, x.dtype)
    return ops.compute(x.builder, x.shape, element)


@lowers("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = ops.broadcast_shape(x.builder, x.shape, mask.shape)
    return _index(ops.reshape(ops.expand(x, shape), [-1]), [ops.reshape(ops.expand(mask, shape), [-1])])


@lowers("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x = ops.expand(x, ops.broadcast_shape(x.builder, x.shape, mask.shape))
    flags, pool = ops.cast(ops.reshape(ops.expand(mask, x.shape), [-1]), INT64), ops.reshape(source, [-1])
    ops.require(x.builder, ops.reduce("add", flags).at() <= ops.extent(pool.shape[0]), "the source is too short")
    turns = ops.cumulative("add", flags, 0, exclusive=True)
    return ops.where(mask, ops.reshape(ops.compute(x.builder, turns.shape, lambda i: pool.at(turns.at(i))), x.shape), x)


lowers("select_scatter", scalars=True)(lambda x, source, dim, index: ops.put(x, dim, expr_of(index), source))


@lowers("slice_scatter")
def _slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return ops.place(x, source, dim, ops.slice_range(x.shape[dim], start, end, step)[0], step)


@lowers("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    needed = ir.apply("max", ir.cast(ops.reduce("max", x).at(), INT64), -1) + 1
    fits = minlength and current().speculate(needed <= minlength, "bincount has no more bins than minlength")
    length = minlength if fits else dim_of(number(ir.apply("max", needed, minlength)))
    dtype = INT64 if weights is None else weights.dtype if weights.dtype == ir.FLOAT32 else ir.FLOAT64
    return _put_slices(ops.full(x.builder, [length], 0, dtype), 0, x, 1 if weights is None else weights, "add")

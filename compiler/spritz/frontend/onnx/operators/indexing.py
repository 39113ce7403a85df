"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from spritz import ir, ops
from spritz.frontend.onnx.node import Node, handles
from spritz.ir import FLOAT64, INT64, Expr
from spritz.ir.algebra import Operand
from spritz.ir.index import is_affine
from spritz.ir.value import is_float
from spritz.ops import Tensor


@handles("Gather")
def gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return ops.take(x, indices, node["axis"])


@handles("GatherElements")
def gather_elements(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    return ops.take_along(x, indices, node["axis"])


@dataclass(frozen=True, eq=False, repr=False)
class _Coordinate(Tensor):
    """One column of a table of indices, read as a sum of its own indices where it is one.

    Exporters spell ``x[:, :, p]`` as such a table, which would hide that the rows are independent.
    """

    formula: Callable[..., Expr]

    def at(self, *index: Operand) -> Expr:
        formula = self.formula(*map(ir.as_expr, index))
        return formula if is_affine(formula) else super().at(*index)


def _coordinates(node: Node, indices: Tensor) -> list[Tensor]:
    def coordinate(k: int) -> Tensor:
        column, last = ops.pick(indices, -1, k), ir.as_expr(k)
        return _Coordinate(
            node.builder, column.value, column.shape, lambda *i: node.builder.formula(indices.value, (*i, last))
        )

    return [coordinate(k) for k in range(ops.static(indices.shape[-1], "the length of an index"))]


@handles("GatherND")
def gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    def batch_position(axis: int) -> Tensor:
        dim = ops.same(node.builder, [x.shape[axis], indices.shape[axis]], "the batch dimensions")
        return ops.unsqueeze(ops.arange(node.builder, dim), *range(1, indices.rank - 1 - axis))

    return ops.index(x, [*map(batch_position, range(node.get("batch_dims", 0))), *_coordinates(node, indices)])


def _scatter(node: Node, x: Tensor, updates: Tensor, write: Callable[[Tensor, Tensor, str | None], Tensor]) -> Tensor:
    if node.get("reduction") != "mean":
        combiners = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min"}
        return write(x, updates, node.choice("reduction", combiners, "none"))
    ones, more = (ops.full(node.builder, like.shape, 1, INT64) for like in (x, updates))
    counts = write(ones, more, "add")
    if is_float(x.dtype):
        totals = write(ops.cast(x, FLOAT64), ops.cast(updates, FLOAT64), "add")
        return ops.cast(totals / ops.cast(counts, FLOAT64), x.dtype)
    wide = x.dtype if x.dtype.itemsize == 8 else INT64
    totals = write(ops.cast(x, wide), ops.cast(updates, wide), "add")
    return ops.cast(ops.apply("floordiv", totals, ops.cast(counts, wide)), x.dtype)


@handles("ScatterElements", "Scatter")
def scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(node, x, updates, lambda base, new, how: ops.put_along(base, indices, new, node["axis"], how))


@handles("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    # The added axis gives the updates their leading shape even when an index has no coordinates.
    where = [ops.full(node.builder, indices.shape[:-1], 0, INT64)] if indices.shape[-1] == 0 else []
    lead = range(len(where))
    where += _coordinates(node, indices)

    def write(base: Tensor, new: Tensor, combiner: str | None) -> Tensor:
        return ops.squeeze(ops.index_put(ops.unsqueeze(base, *lead), where, new, combiner), *lead)

    return _scatter(node, x, updates, write)


@handles("TensorScatter")
def tensor_scatter(node: Node, cache: Tensor, new: Tensor, starts: Tensor | None = None) -> Tensor:
    axis, circular = cache.axis(node["axis"]), node.choice("mode", {"linear": False, "circular": True})
    limit, length = ops.extent(cache.shape[axis]), ops.extent(new.shape[axis])
    new = ops.expand(new, ops.replaced(cache.shape, axis, new.shape[axis]))
    first = ops.full(node.builder, cache.shape[:1], 0, INT64) if starts is None else ops.expand(starts, cache.shape[:1])
    if not circular:
        ops.check_each(first, lambda i: (i >= 0) & (i <= limit - length), "IndexError", "a write leaves the cache")

    def write(*index: Expr) -> tuple[tuple[Expr, ...], Expr]:
        position = first.at(index[0]) + index[axis]
        return ops.replaced(index, axis, position % limit if circular else position), new.at(*index)

    return ops.update(cache, new.shape, write)


@handles("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    (count,) = node.lengths(depth)
    axis, dim = ops.normal_axis(node["axis"], indices.rank + 1), node.dimension(count)
    ops.same(node.builder, [*values.shape, 2], "the values and the pair of off and on")

    def element(*index: Expr) -> Expr:
        hot = ir.cast(indices.at(*ops.replaced(index, axis)), INT64)
        wrapped = hot.eq(index[axis] - ops.extent(dim)) if node.version >= 11 else ir.FALSE
        return ir.select(hot.eq(index[axis]) | wrapped, values.at(1), values.at(0))

    return ops.compute(node.builder, (*indices.shape[:axis], dim, *indices.shape[axis:]), element)


@handles("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = x.axis(node["time_axis"]), x.axis(node["batch_axis"])
    ops.same(node.builder, [x.shape[batch], *lengths.shape], "the batch and the lengths")
    steps = ops.extent(x.shape[time])
    ops.check_each(lengths, lambda n: (n >= 0) & (n <= steps), "ValueError", "a sequence length is out of range")

    def element(*index: Expr) -> Expr:
        length, step = lengths.at(index[batch]), index[time]
        return x.at(*ops.replaced(index, time, ir.select(step < length, length - 1 - step, step)))

    return ops.compute(node.builder, x.shape, element)

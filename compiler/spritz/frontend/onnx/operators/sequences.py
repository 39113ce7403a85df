"""Operators on sequences of tensors."""

from __future__ import annotations

from collections.abc import Callable

from spritz import ir, ops
from spritz.frontend.onnx.folding import SHAPE_LIKE
from spritz.frontend.onnx.lists import Items, Rows, as_rows, joined, row_of
from spritz.frontend.onnx.node import Node, handles
from spritz.ir import INT64, Const, Expr
from spritz.ops import Dim, ShapeError, Tensor

_MOST_ITEMS = 64  # A longer split stays one tensor, so that code does not grow with its length.


def _length(sequence: Items | Rows) -> Expr:
    return ops.extent(len(sequence.tensors) if isinstance(sequence, Items) else sequence.count)


def _position(node: Node, sequence: Items | Rows, given: Tensor | None, past_end: int = 0) -> Expr:
    """The last position by default. `past_end` allows the one after that too."""
    length = _length(sequence)
    position = length - 1 + past_end if given is None else ir.cast(node.single(given, "a position"), INT64)
    valid = (position >= -length) & (position < length + past_end)
    if valid is ir.FALSE:
        raise ShapeError("a position is outside its sequence")
    node.builder.check(valid, "IndexError", "a position is outside its sequence")
    return ir.select(position < 0, position + length, position)


@handles("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *tensors: Tensor) -> Items:
    return Items(tensors)


@handles("SequenceLength")
def length_of(node: Node, sequence: Items | Rows) -> Tensor:
    return ops.reshape(node.vector([_length(sequence)]), [])


@handles("SequenceAt")
def item(node: Node, sequence: Items | Rows, position: Tensor) -> Tensor:
    at = _position(node, sequence, position)
    if isinstance(sequence, Items) and isinstance(at, Const):
        return sequence.tensors[at.value]
    return as_rows(sequence).at(at)


@handles("SequenceInsert")
def insert(node: Node, sequence: Items | Rows, x: Tensor, position: Tensor | None = None) -> Items | Rows:
    at = _position(node, sequence, position, past_end=1)
    if isinstance(sequence, Items) and isinstance(at, Const):
        return Items((*sequence.tensors[: at.value], x, *sequence.tensors[at.value :]))
    new, last = row_of(x), _length(sequence)
    longer = joined([as_rows(sequence, new), new])
    if position is None:
        return longer
    return _reordered(longer, longer.count, lambda i: ir.select(i.eq(at), last, ir.select(i < at, i, i - 1)))


def _reordered(rows: Rows, count: Dim, source: Callable[[Expr], Expr]) -> Rows:
    return rows.map(lambda x: ops.compute(x.builder, [count, *x.shape[1:]], lambda i, *rest: x.at(source(i), *rest)))


@handles("SequenceErase")
def erase(node: Node, sequence: Items | Rows, position: Tensor | None = None) -> Items | Rows:
    at = _position(node, sequence, position)
    if isinstance(sequence, Items) and isinstance(at, Const):
        return Items(ops.replaced(sequence.tensors, at.value))
    rows = as_rows(sequence)
    return _reordered(rows, rows.count - 1, lambda i: ir.select(i < at, i, i + 1))


@handles("ConcatFromSequence")
def concatenate(node: Node, sequence: Items | Rows) -> Tensor:
    if isinstance(sequence, Items) and sequence.tensors:
        return (ops.stack if node["new_axis"] else ops.concat)(sequence.tensors, node["axis"])
    rows = as_rows(sequence)
    if node["new_axis"]:
        return ops.move_axis(rows.even(), 0, node["axis"])
    axis = ops.normal_axis(node["axis"], rows.tensor.rank - 1)
    x = rows.even(apart_from=axis + 1)
    count, *shape = x.shape
    padded = ops.reshape(ops.move_axis(x, 0, axis), ops.replaced(shape, axis, count * shape[axis]))
    if (lengths := rows.lengths.get(axis + 1)) is None:
        return padded
    filled = ops.compute(node.builder, [count, shape[axis]], lambda row, i: i < lengths.at(row))
    return ops.compress(padded, ops.reshape(filled, [count * shape[axis]]), axis)


@handles("SplitToSequence")
def split(node: Node, x: Tensor, sizes: Tensor | None = None) -> Items | Rows:
    axis = x.axis(node["axis"])
    dim = x.shape[axis]
    if sizes is not None and sizes.rank:
        if sizes.is_static and (sizes.value.type.size <= SHAPE_LIKE or node.builder.known(sizes.value) is not None):
            return Items(tuple(ops.split(x, axis, node.shape(sizes))))
        return _split_by_lengths(x, axis, ops.cast(sizes, INT64))
    step = 1 if sizes is None else node.array(sizes).item()
    # ONNX ignores keepdims beside a size, but PyTorch spells `unbind` so, and ONNX Runtime obliges.
    drops = not node["keepdims"] and (sizes is None or (step == 1 and node.context.producer == "pytorch"))
    if step < 1:
        raise ShapeError(f"{x} cannot be split into parts of {step}")
    rows = _split_by_step(x, axis, step)
    if drops:
        rows = Rows(ops.squeeze(rows.tensor, axis + 1))
    if isinstance(dim, ops.Size) or dim > step * _MOST_ITEMS:
        return rows
    parts = (ops.slice_axis(x, axis, start, start + step) for start in range(0, dim, step))
    return Items(tuple(ops.squeeze(part, axis) if drops else part for part in parts), rows)


def _split_by_step(x: Tensor, axis: int, step: int) -> Rows:
    dim = x.shape[axis]
    if step == 1:
        return Rows(ops.unsqueeze(ops.move_axis(x, axis, 0), axis + 1))
    size, step = ops.extent(dim), max(min(step, ops.capacity(dim)), 1)
    count = ops.dimension((size + step - 1) // step)
    windows = _windows(x, axis, count, step, lambda row: row * step)
    if (size % step).bounds == (0, 0):
        return Rows(windows)
    return Rows(windows, {axis + 1: ops.compute(x.builder, [count], lambda i: ir.apply("min", size - i * step, step))})


def _split_by_lengths(x: Tensor, axis: int, lengths: Tensor) -> Rows:
    size, message = ops.extent(x.shape[axis]), f"the sizes do not split axis {axis} of {x}"
    (count,) = lengths.shape
    ops.check_each(lengths, lambda length: (length >= 0) & (length <= size), "RuntimeError", message)
    ops.require(x.builder, ops.reduce("add", lengths).at().eq(size), message)
    starts = ops.cumulative("add", lengths, 0, exclusive=True)
    least, most = lengths.value.bounds
    windows = _windows(x, axis, count, max(min(int(most), ops.capacity(x.shape[axis])), 0), starts.at)
    return Rows(windows, {} if least == most else {axis + 1: lengths})


def _windows(x: Tensor, axis: int, count: Dim, width: Dim, start: Callable[[Expr], Expr]) -> Tensor:
    """`count` slices of `x`, stacked. What lies past its end is padding."""

    def element(row: Expr, *index: Expr) -> Expr:
        position = ops.clamp(start(row) + index[axis], 0, max(ops.capacity(x.shape[axis]) - 1, 0))
        return x.at(*ops.replaced(index, axis, position))

    return ops.compute(x.builder, [count, *ops.replaced(x.shape, axis, width)], element)

"""Operators on sequences of tensors."""

from __future__ import annotations

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.lists import UNEVEN, Items, Rows, as_rows, require_uniform
from spritz.frontend.onnx.node import Node, handles
from spritz.ir import INT64, Const, Expr
from spritz.limits import MAX_NODES
from spritz.ops import ShapeError, Tensor

_MOST_ITEMS = 64  # A longer split stays one tensor, so that code does not grow with its length.


def _length(sequence: Items | Rows) -> Expr:
    return ops.extent(len(sequence.tensors) if isinstance(sequence, Items) else sequence.tensor.shape[0])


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
    return ops.squeeze(ops.narrow(as_rows(sequence), 0, at, 1), 0)


@handles("SequenceInsert")
def insert(node: Node, sequence: Items | Rows, x: Tensor, position: Tensor | None = None) -> Items | Rows:
    at = _position(node, sequence, position, past_end=1)
    if isinstance(sequence, Items) and isinstance(at, Const):
        return Items((*sequence.tensors[: at.value], x, *sequence.tensors[at.value :]))
    new = ops.unsqueeze(x, 0)
    rows = as_rows(sequence, new)
    require_uniform([x, ops.empty(node.builder, rows.shape[1:], rows.dtype)])
    alike = ir.all_of(ops.extent(a).eq(ops.extent(b)) for a, b in zip(x.shape, rows.shape[1:], strict=True))
    node.builder.check(alike | _length(sequence).eq(0), "NotImplementedError", UNEVEN)
    longer = ops.concat([ops.with_room(rows, [rows.shape[0], *x.shape]), new], 0)
    if position is None:
        return Rows(longer)

    def element(i: Expr, *rest: Expr) -> Expr:
        return ir.select(i.eq(at), x.at(*rest), rows.at(ir.select(i < at, i, i - 1), *rest))

    return Rows(ops.compute(node.builder, longer.shape, element))


@handles("SequenceErase")
def erase(node: Node, sequence: Items | Rows, position: Tensor | None = None) -> Items | Rows:
    at = _position(node, sequence, position)
    if isinstance(sequence, Items) and isinstance(at, Const):
        return Items(ops.replaced(sequence.tensors, at.value))
    rows = as_rows(sequence)
    shape = [rows.shape[0] - 1, *rows.shape[1:]]
    return Rows(ops.compute(node.builder, shape, lambda i, *rest: rows.at(ir.select(i < at, i, i + 1), *rest)))


@handles("ConcatFromSequence")
def concatenate(node: Node, sequence: Items | Rows) -> Tensor:
    if isinstance(sequence, Items) and sequence.tensors:
        return (ops.stack if node["new_axis"] else ops.concat)(sequence.tensors, node["axis"])
    rows = as_rows(sequence)
    if node["new_axis"]:
        return ops.move_axis(rows, 0, node["axis"])
    axis = ops.normal_axis(node["axis"], rows.rank - 1)
    count, *shape = rows.shape
    return ops.reshape(ops.move_axis(rows, 0, axis), ops.replaced(shape, axis, count * shape[axis]))


@handles("SplitToSequence")
def split(node: Node, x: Tensor, sizes: Tensor | None = None) -> Items | Rows:
    axis = x.axis(node["axis"])
    dim = x.shape[axis]
    if sizes is not None and sizes.rank:
        return Items(tuple(ops.split(x, axis, node.shape(sizes))))
    step, drops = (1, not node["keepdims"]) if sizes is None else (node.array(sizes).item(), False)
    if step < 1:
        raise ShapeError(f"{x} cannot be split into parts of {step}")
    if step == 1 and (isinstance(dim, ops.Size) or dim > _MOST_ITEMS):
        rows = ops.move_axis(x, axis, 0)
        return Rows(rows if drops else ops.unsqueeze(rows, axis + 1))
    starts = range(0, ops.static(dim, "the axis to split"), step)
    if len(starts) > MAX_NODES:
        raise UnsupportedError(f"a sequence of more than {MAX_NODES} separate tensors")
    parts = (ops.slice_axis(x, axis, start, start + step) for start in starts)
    return Items(tuple(ops.squeeze(part, axis) if drops else part for part in parts))

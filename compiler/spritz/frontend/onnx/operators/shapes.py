"""Operators that make tensors, measure them or move their elements."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.protos import dtype_of
from spritz.ir import FLOAT32, FLOAT64, INT64, Const, Expr
from spritz.ir.value import is_float
from spritz.ops import Dim, ShapeError, Tensor


@handles("Constant")
def constant(node: Node) -> Tensor:
    ((name, value),) = node.attributes.items()
    if "string" in name:
        raise UnsupportedError("tensors of type string")
    return ops.constant(node.builder, value, FLOAT32 if "float" in name else INT64 if "int" in name else None)


@handles("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor) -> Tensor:
    fill = node.get("value", np.zeros(1, FLOAT32))
    return ops.full(node.builder, node.shape(shape), fill.item(), fill.dtype)


@handles("EyeLike")
def eye_like(node: Node, x: Tensor) -> Tensor:
    dtype = dtype_of(node["dtype"]) if "dtype" in node.attributes else x.dtype
    return ops.compute(node.builder, x.shape, lambda i, j: ir.cast((j - i).eq(node["k"]), dtype))


@handles("Range")
def arange(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    floating = is_float(start.dtype)

    def measured(read: Callable[[Tensor], list[Expr]]) -> tuple[Expr, Expr, Expr]:
        wide = FLOAT64 if floating else INT64
        (first,), (last,), (step,) = ([ir.cast(number, wide) for number in read(x)] for x in (start, limit, delta))
        count = ir.cast(ir.apply("ceil", (last - first) / step), INT64) if floating else -((first - last) // step)
        return first, step, ir.apply("max", count, 0)

    first, step, count = measured(node.scalars)
    if not isinstance(count, Const):
        first, step, count = measured(node.lengths)
    ops.require(node.builder, step.ne(0), "the step of a range cannot be zero")
    return ops.arange(node.builder, node.dimension(count), first, step, start.dtype)


@handles("Shape")
def shape_of(node: Node, x: Tensor) -> Tensor:
    return node.vector([ops.extent(dim) for dim in x.shape[node.get("start") : node.get("end")]])


@handles("Size")
def size_of(node: Node, x: Tensor) -> Tensor:
    return ops.reshape(node.vector([ops.extent(ops.product(x.shape))]), [])


@handles("Reshape")
def reshape(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    def dimension(axis: int, length: Expr) -> Dim:
        if length.bounds == (-1, -1):
            return -1
        if length in own:
            return own[length]
        if not node.get("allowzero") and axis < x.rank:
            length = ir.select(length.eq(0), ops.extent(x.shape[axis]), length)
        return own.get(length) or node.dimension(length, most)

    def resolved(axis: int, length: Expr) -> Expr:
        """A length that turns out to be -1 only when the program runs."""
        if length.bounds[0] >= 0 or isinstance(length, Const):
            return length
        others = ir.as_expr(1)
        for other, size in enumerate(lengths):
            copies = size.eq(0) if other < x.rank and not node.get("allowzero") else ir.FALSE
            size = ir.select(copies, ops.extent(x.shape[other]) if other < x.rank else 0, size)
            others = others if other == axis else others * size
        return ir.select(length.eq(-1), ops.extent(ops.product(x.shape)) // others, length)

    own = {dim.expr: dim for dim in x.shape if isinstance(dim, ops.Size)}
    lengths = node.lengths(shape)
    most = x.value.type.size if ops.extent(ops.product(x.shape)).bounds[0] else None  # Empty ones have no limit.
    return ops.reshape(x, [dimension(axis, resolved(axis, length)) for axis, length in enumerate(lengths)])


@handles("Flatten")
def flatten(node: Node, x: Tensor) -> Tensor:
    axis = x.rank if node["axis"] == x.rank else x.axis(node["axis"])
    return ops.reshape(x, [ops.product(x.shape[:axis]), ops.product(x.shape[axis:])])


@handles("Squeeze")
def squeeze(node: Node, x: Tensor, _: Tensor | None = None) -> Tensor:
    axes = node.integers("axes")
    if axes is None:
        axes = [axis for axis, dim in enumerate(x.shape) if ops.static(dim, "without axes, each size") == 1]
    return ops.squeeze(x, *axes)


@handles("Unsqueeze")
def unsqueeze(node: Node, x: Tensor, _: Tensor | None = None) -> Tensor:
    return ops.unsqueeze(x, *node.integers("axes") or ())


@handles("Transpose")
def transpose(node: Node, x: Tensor) -> Tensor:
    return ops.permute(x, node.get("perm", range(x.rank)[::-1]))


@handles("Expand")
def expand(node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return ops.expand(x, ops.broadcast_shape(node.builder, x.shape, node.shape(shape)))


@handles("Tile")
def tile(node: Node, x: Tensor, repeats: Tensor) -> Tensor:
    return ops.tile(x, node.shape(repeats))


@handles("Concat")
def concat(node: Node, *parts: Tensor) -> Tensor:
    return ops.concat(parts, node["axis"])


@handles("Split")
def split(node: Node, x: Tensor, _: Tensor | None = None) -> list[Tensor]:
    dim, count = x.shape[x.axis(node["axis"])], len(node.wanted)
    given = node.operand("split")
    if given is not None and given.shape != (0,):
        lengths = node.lengths(given)
    else:
        most = (ops.extent(dim) + count - 1) // count
        last = ops.extent(dim) - most * (count - 1) if "num_outputs" in node.attributes else most
        lengths = [most] * (count - 1) + [last]
    return ops.split(x, node["axis"], [node.dimension(length, ops.capacity(dim)) for length in lengths])


@handles("Slice")
def slice_(node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    starts, ends = (
        [ir.cast(bound, INT64) for bound in node.scalars(bounds)]
        for bounds in (node.operand("starts"), node.operand("ends"))
        if bounds is not None
    )
    axes = ops.normal_axes(node.integers("axes") or range(len(starts)), x.rank)
    for axis, start, end, step in zip(axes, starts, ends, node.integers("steps") or [1] * len(starts), strict=True):
        if step < 0:  # ONNX starts a backward slice at the first element where Python would take nothing.
            start = ir.apply("max", start, -ops.extent(x.shape[axis]))
        x = ops.slice_axis(x, axis, start, end, step)
    return x


@handles("Pad")
def pad(
    node: Node, x: Tensor, pads: Tensor | None = None, fill: Tensor | None = None, _: Tensor | None = None
) -> Tensor:
    axes = ops.normal_axes(node.integers("axes"), x.rank)
    amounts = [ir.as_expr(amount) for amount in node["pads"]] if pads is None else node.lengths(pads)
    if len(amounts) != 2 * len(axes):
        raise ShapeError(f"{len(amounts)} pads do not fit {len(axes)} axes")
    amounts = [amount if isinstance(amount, Const) else _bounded(node, amount) for amount in amounts]
    widths = dict(zip(axes, zip(amounts, amounts[len(axes) :], strict=False), strict=True))
    pairs = [widths.get(axis, (ir.as_expr(0), ir.as_expr(0))) for axis in range(x.rank)]
    if node["mode"] != "constant":  # Borders are those of what remains after cutting.
        x = ops.pad(x, [(ir.apply("min", before, 0), ir.apply("min", after, 0)) for before, after in pairs])
        pairs = [(ir.apply("max", before, 0), ir.apply("max", after, 0)) for before, after in pairs]
    value = node.get("value", 0) if fill is None or fill.shape == (0,) else node.single(fill, "the padding value")
    return ops.pad(x, pairs, node["mode"], value)


def _bounded(node: Node, amount: Expr) -> Expr:
    return ir.apply("max", ir.apply("min", amount, ops.capacity(node.dimension(ir.apply("max", amount, 0)))), -(2**41))


@handles("Trilu")
def triangle(node: Node, x: Tensor, diagonal: Tensor | None = None) -> Tensor:
    return ops.triangle(x, 0 if diagonal is None else node.single(diagonal, "k"), upper=bool(node["upper"]))


@handles("DepthToSpace")
def depth_to_space(node: Node, x: Tensor) -> Tensor:
    (batch, _, height, width), block = x.shape, node["blocksize"]
    depth = ops.static(x.shape[1], "the number of channels") // block**2
    if node.choice("mode", {"DCR": True, "CRD": False}, "DCR"):
        blocks = ops.permute(ops.reshape(x, [batch, block, block, depth, height, width]), [0, 3, 4, 1, 5, 2])
    else:
        blocks = ops.permute(ops.reshape(x, [batch, depth, block, block, height, width]), [0, 1, 4, 2, 5, 3])
    return ops.reshape(blocks, [batch, depth, height * block, width * block])


@handles("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor) -> Tensor:
    (batch, depth, *space), block = x.shape, node["blocksize"]
    height, width = (ops.dimension(ops.extent(dim) // block) for dim in space)
    order = node.choice("mode", {"DCR": [0, 3, 5, 1, 2, 4], "CRD": [0, 1, 3, 5, 2, 4]}, "DCR")
    blocks = ops.permute(ops.reshape(x, [batch, depth, height, block, width, block]), order)
    return ops.reshape(blocks, [batch, depth * block * block, height, width])

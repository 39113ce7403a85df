"""Matrix products, convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.operators.reductions import p_norm
from spritz.ir import FLOAT64, Expr
from spritz.ir.value import is_float
from spritz.ops import Dim, ShapeError, Tensor, Window


@handles("MatMul")
def matmul(node: Node, left: Tensor, right: Tensor) -> Tensor:
    return ops.matmul(left, right)


@handles("Einsum")
def einsum(node: Node, *operands: Tensor) -> Tensor:
    return ops.einsum(node["equation"], *operands)


@handles("Gemm")
def gemm(node: Node, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    if right.rank != 2 or (left.rank != 2 and node.version < 29):
        raise ShapeError(f"{left} and {right} are not both matrices")
    left = ops.transpose(left) if node["transA"] and left.rank > 1 else left
    total = ops.matmul(left, ops.transpose(right) if node["transB"] else right, ops.working_dtype(left.dtype))
    alpha, beta = node["alpha"], node["beta"]
    if not is_float(total.dtype):
        whole = alpha.is_integer() and beta.is_integer()
        total, alpha, beta = (total, int(alpha), int(beta)) if whole else (ops.cast(total, FLOAT64), alpha, beta)
    total = total * alpha
    if bias is not None and beta:
        total = ops.expand(total + ops.cast(bias, total.dtype) * beta, total.shape)
    return ops.cast(total, left.dtype)


def _explicit_windows(node: Node, kernel: Sequence[Dim]) -> list[Window]:
    rank = len(kernel)
    pads = node.get("pads") or [0] * 2 * rank
    strides, dilations = (node.get(name) or [1] * rank for name in ("strides", "dilations"))
    return [
        Window(ops.static(size, "a kernel's shape"), stride, before, after, dilation, bool(node.get("ceil_mode")))
        for size, stride, before, after, dilation in zip(
            kernel, strides, pads[:rank], pads[rank:], dilations, strict=True
        )
    ]


def _padded_by(window: Window, total: int, extra_at_end: bool) -> Window:
    """A negative `total` lengthens the end of a transposed convolution's result."""
    before = max(total // 2 if extra_at_end else total - total // 2, 0)
    return replace(window, before=before, after=total - before, ceil_mode=False)


_AUTO_PADS = {mode: mode for mode in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")}


def windows_of(node: Node, x: Tensor, kernel: Sequence[Dim]) -> list[Window]:
    windows, mode = _explicit_windows(node, kernel), node.choice("auto_pad", _AUTO_PADS)
    if x.rank != len(kernel) + 2:
        raise ShapeError(f"a kernel of {list(kernel)} does not fit {x}")
    if mode == "NOTSET":
        return windows

    def total(window: Window, dim: Dim) -> int:
        if mode == "VALID":
            return 0
        overhang = (ops.static(dim, "with auto_pad, a size") - 1) % window.stride if window.stride > 1 else 0
        return max(window.span - 1 - overhang, 0)

    return [_padded_by(w, total(w, dim), mode == "SAME_UPPER") for w, dim in zip(windows, x.shape[2:], strict=True)]


@handles("Conv")
def conv(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return ops.conv(x, weight, bias, windows_of(node, x, weight.shape[2:]), node["group"])


@handles("ConvTranspose")
def conv_transpose(node: Node, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    windows, mode = _explicit_windows(node, weight.shape[2:]), node.choice("auto_pad", _AUTO_PADS)
    extras = node.get("output_padding") or [0] * len(windows)
    sizes = node.get("output_shape", [])[-len(windows) :]
    for axis, (window, extra, dim) in enumerate(zip(windows, extras, x.shape[2:], strict=True)):
        if sizes:
            natural = (ops.static(dim, "with output_shape, a size") - 1) * window.stride + window.span + extra
            window = _padded_by(window, natural - sizes[axis], mode == "SAME_UPPER")
        elif mode.startswith("SAME"):
            window = _padded_by(window, window.span + extra - window.stride, mode == "SAME_UPPER")
        windows[axis] = replace(window, after=window.after - extra)
    return ops.conv_transpose(x, weight, bias, windows, node["group"])


@handles("MaxPool")
def max_pool(node: Node, x: Tensor) -> list[Tensor]:
    windows = windows_of(node, x, node["kernel_shape"])
    peaks = ops.max_pool(x, windows)
    if not node.wants(1):
        return [peaks]
    places, space = ops.max_pool_positions(x, peaks, windows), x.shape[2:]

    def position(*index: Expr) -> Expr:
        place = places.at(*index)
        if node["storage_order"]:
            place = ops.flat_position(ops.index_at(place, space)[::-1], space[::-1])
        return ops.flat_position(index[:2], x.shape[:2]) * ops.extent(ops.product(space)) + place

    return [peaks, ops.compute(node.builder, peaks.shape, position)]


@handles("AveragePool")
def average_pool(node: Node, x: Tensor) -> Tensor:
    windows, count_padding = windows_of(node, x, node["kernel_shape"]), bool(node["count_include_pad"])
    for window, dim in zip(windows, x.shape[2:], strict=True):
        counts = [replace(window, ceil_mode=mode).count(ops.extent(dim)) for mode in (False, window.ceil_mode)]
        if count_padding and window.dilation > 1 and counts[0] is not counts[1]:
            # ONNX's tests count the taps that overhang the padding, and ONNX Runtime does not.
            raise UnsupportedError("the divisor of a dilated window that ceil_mode adds is ambiguous")
    return ops.average_pool(x, windows, count_padding)


@handles("LpPool")
def lp_pool(node: Node, x: Tensor) -> Tensor:
    windows = windows_of(node, x, node["kernel_shape"])
    return ops.cast(p_norm(x, node["p"], lambda powers: ops.pool("add", powers, windows)), x.dtype)


@handles("GlobalAveragePool")
def global_average_pool(node: Node, x: Tensor) -> Tensor:
    return ops.mean(x, range(2, x.rank), keepdims=True)


@handles("GlobalMaxPool")
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    return ops.reduce("max", x, range(2, x.rank), keepdims=True)


@handles("GlobalLpPool")
def global_lp_pool(node: Node, x: Tensor) -> Tensor:
    return ops.cast(p_norm(x, node["p"], lambda powers: ops.reduce("add", powers, range(2, x.rank), True)), x.dtype)


@handles("MaxUnpool")
def max_unpool(node: Node, x: Tensor, positions: Tensor, shape: Tensor | None = None) -> Tensor:
    pairs = zip(_explicit_windows(node, node["kernel_shape"]), x.shape[2:], strict=True)
    space = (ops.dimension((ops.extent(dim) - 1) * w.stride + w.span - w.before - w.after) for w, dim in pairs)
    whole = [*x.shape[:2], *space] if shape is None else node.shape(shape)
    blank = ops.full(node.builder, [ops.product(whole)], 0, x.dtype)
    return ops.reshape(ops.index_put(blank, [positions], x, negative=False), whole)


@handles("Col2Im")
def columns_to_image(node: Node, x: Tensor, image: Tensor, block: Tensor) -> Tensor:
    space, kernel = node.array(image).tolist(), node.array(block).tolist()
    windows = _explicit_windows(node, kernel)
    counts = [ops.dimension(window.count(ir.as_expr(size))) for window, size in zip(windows, space, strict=True)]
    patches = ops.reshape(x, [x.shape[0], -1, *kernel, *counts])

    def write(n: Expr, c: Expr, *rest: Expr) -> tuple[list[Expr], Expr]:
        triples = zip(windows, rest[len(kernel) :], rest, strict=False)
        return [n, c, *(window.source(position, tap) for window, position, tap in triples)], patches.read(n, c, *rest)

    blank = ops.full(node.builder, [*patches.shape[:2], *space], 0, ops.working_dtype(x.dtype))
    return ops.cast(ops.update(blank, patches.shape, write, "add"), x.dtype)

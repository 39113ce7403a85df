"""Convolution and pooling of ``[batch, channels, *space]`` tensors, in any number of spatial dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from spritz import ir
from spritz.ir import INT64, Const, Expr
from spritz.ir.scalar import identity
from spritz.ops import formulas
from spritz.ops.pointwise import cast
from spritz.ops.reductions import per_channel
from spritz.ops.size import Dim, ShapeError, clamp, dimension, extent, require, same, static
from spritz.ops.tensor import Tensor, compute, fold, inside, within
from spritz.ops.views import flat_position


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one axis."""

    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1
    ceil_mode: bool = False

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise ShapeError("kernel sizes, strides and dilations must be positive")

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def source(self, position: Expr, tap: Expr | int) -> Expr:
        return position * self.stride + tap * self.dilation - self.before

    def count(self, length: Expr) -> Expr:
        """How many windows fit."""
        slack = length + self.before + self.after - self.span
        if not self.ceil_mode:
            return slack // self.stride + 1
        # The last window may overhang, but does not start in the padding.
        return ir.apply("min", slack + self.stride - 1, length + self.before - 1) // self.stride + 1

    def taps_within(self, position: Expr, low: Expr | int, high: Expr) -> Expr:
        """How many taps of the window at `position` fall in ``[low, high)``."""
        start = self.source(position, 0)
        first, last = (clamp(-((start - end) // self.dilation), 0, self.size) for end in (low, high))
        return last - first


def _slide(x: Tensor, windows: Sequence[Window]) -> list[Dim]:
    if x.rank < len(windows):
        raise ShapeError(f"{x} has fewer than {len(windows)} spatial dimensions")
    counts = [w.count(extent(dim)) for w, dim in zip(windows, x.shape[x.rank - len(windows) :], strict=True)]
    for count in counts:
        require(x.builder, count > 0, f"the kernel {[w.size for w in windows]} is larger than the padded {x}")
    return [dimension(count) for count in counts]


def _sources(windows: Sequence[Window], position: Sequence[Expr], taps: Sequence[Expr]) -> list[Expr]:
    return [window.source(p, tap) for window, p, tap in zip(windows, position, taps, strict=True)]


def _check_kernel(x: Tensor, weight: Tensor, windows: Sequence[Window], groups: int) -> None:
    fits = x.rank == weight.rank == len(windows) + 2 and weight.shape[2:] == tuple(w.size for w in windows)
    if not fits or x.dtype != weight.dtype or groups < 1 or static(weight.shape[0], "a kernel's shape") % groups:
        raise ShapeError(f"cannot convolve {x} with {weight} in {groups} groups")


def _biased(total: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    return cast(total if bias is None else total + per_channel(total)(cast(bias, total.dtype)), x.dtype)


def conv(x: Tensor, weight: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int = 1) -> Tensor:
    """`weight` is ``[outputs, channels / groups, *kernel]``."""
    _check_kernel(x, weight, windows, groups)
    outputs, depth = weight.value.shape[:2]
    same(x.builder, [x.shape[1], depth * groups], f"the channels of {x} and {weight}")

    def element(n: Expr, output: Expr, *position: Expr) -> Expr:
        first = output // max(outputs // groups, 1) * depth

        def term(c: Expr, *taps: Expr) -> Expr:
            index = (n, first + c, *_sources(windows, position, taps))
            padded = ir.select(within(index[2:], x.shape[2:]), x.read(*index), 0)
            return padded * weight.read(output, c, *taps)

        return fold("add", weight.shape[1:], term)

    return _biased(compute(x.builder, [x.shape[0], outputs, *_slide(x, windows)], element), bias, x)


def conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None, windows: Sequence[Window], groups: int = 1
) -> Tensor:
    """`weight` is ``[channels, outputs / groups, *kernel]``. Output padding is a smaller `Window.after`."""
    _check_kernel(x, weight, windows, groups)
    same(x.builder, [x.shape[1], weight.shape[0]], f"the channels of {x} and {weight}")
    depth, width = weight.value.shape[0] // groups, weight.value.shape[1]
    space = [
        dimension((extent(dim) - 1) * w.stride + w.span - w.before - w.after)
        for w, dim in zip(windows, x.shape[2:], strict=True)
    ]
    # Without dilation, outputs that are a stride apart meet the same taps. Each such phase is an ordinary product.
    steps = [w.stride if w.dilation == 1 else 1 for w in windows]
    lengths = [
        dimension((extent(dim) + w.before % step + step - 1) // step)
        for w, step, dim in zip(windows, steps, space, strict=True)
    ]

    def phased(n: Expr, *index: Expr) -> Expr:
        phases, output, position = index[: len(steps)], index[len(steps)], index[len(steps) + 1 :]

        def term(c: Expr, *visits: Expr) -> Expr:
            channel = output // max(width, 1) * depth + c
            sources, taps, meets = [], [], ir.TRUE
            for w, step, phase, p, visit in zip(windows, steps, phases, position, visits, strict=True):
                taps.append(phase + visit * step)
                if w.dilation == 1:
                    sources.append(p + w.before // step - visit)
                    meets &= taps[-1] < w.size
                else:
                    offset = p + w.before - visit * w.dilation
                    sources.append(offset // w.stride)
                    meets &= (offset % w.stride).eq(0)
            value = ir.select(meets & within(sources, x.shape[2:]), x.read(n, channel, *sources), 0)
            return value * weight.read(channel, output % max(width, 1), *taps)

        return fold("add", [depth, *(-(-w.size // step) for w, step in zip(windows, steps, strict=True))], term)

    def interleaved(n: Expr, output: Expr, *position: Expr) -> Expr:
        shifted = [(p + w.before % step, step) for w, step, p in zip(windows, steps, position, strict=True)]
        return totals.at(n, *(p % step for p, step in shifted), output, *(p // step for p, step in shifted))

    totals = compute(x.builder, [x.shape[0], *steps, width * groups, *lengths], phased)
    return _biased(compute(x.builder, [x.shape[0], width * groups, *space], interleaved), bias, x)


def pool(combiner: str, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """`combiner` over each window of the last axes, in the working type. Padding takes no part."""
    lead = x.rank - len(windows)

    def element(*index: Expr) -> Expr:
        def term(*taps: Expr) -> Expr:
            source = _sources(windows, index[lead:], taps)
            value = x.read(*index[:lead], *source)
            neutral = Const(identity(combiner, value.dtype), value.dtype)
            return ir.select(inside(source, x.shape[lead:]), value, neutral)

        return fold(combiner, [window.size for window in windows], term)

    return compute(x.builder, [*x.shape[:lead], *_slide(x, windows)], element)


def max_pool(x: Tensor, windows: Sequence[Window]) -> Tensor:
    return cast(pool("max", x, windows), x.dtype)


def max_pool_positions(x: Tensor, peaks: Tensor, windows: Sequence[Window]) -> Tensor:
    """Where each of `peaks` first occurs in its window, as a row-major position in the pooled axes."""
    lead = x.rank - len(windows)

    def element(*index: Expr) -> Expr:
        def term(*taps: Expr) -> Expr:
            source = _sources(windows, index[lead:], taps)
            value = x.read(*index[:lead], *source)
            wins = inside(source, x.shape[lead:]) & (value.eq(peaks.read(*index)) | formulas.is_nan(value))
            return ir.select(wins, flat_position(source, x.shape[lead:]), identity("min", INT64))

        return fold("min", [window.size for window in windows], term)

    return compute(x.builder, peaks.shape, element)


def average_pool(
    x: Tensor, windows: Sequence[Window], count_padding: bool = True, divisor: int | None = None
) -> Tensor:
    totals = pool("add", x, windows)
    lead = x.rank - len(windows)

    def element(*index: Expr) -> Expr:
        counts = (
            w.taps_within(p, -w.before, extent(dim) + w.after) if count_padding else w.taps_within(p, 0, extent(dim))
            for w, p, dim in zip(windows, index[lead:], x.shape[lead:], strict=True)
        )
        count = ir.as_expr(divisor or math.prod(counts))
        return ir.cast(totals.at(*index) / ir.cast(count, totals.dtype), x.dtype)

    return compute(x.builder, totals.shape, element)

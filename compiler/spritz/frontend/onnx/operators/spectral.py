"""Fourier transforms and mel filters."""

from __future__ import annotations

import math

from spritz import ops
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.protos import check_size, dtype_of
from spritz.ir import FLOAT64, Expr, cast, select
from spritz.ops import ShapeError, Tensor

_Complex = tuple[Tensor, Tensor]
_DIRECT = 64  # Shorter transforms are one matrix product.


def _rotations(like: Tensor, rows: int, columns: int, period: int) -> _Complex:
    """``exp(-2 pi i * row * column / period)``."""

    def part(function: str) -> Tensor:
        turns = ops.compute(like.builder, [rows, columns], lambda j, k: cast(j * k % period, FLOAT64))
        return ops.cast(ops.apply(function, turns * (-2 * math.pi / period)), like.dtype)

    return part("cos"), part("sin")


def _transform(signal: _Complex) -> _Complex:
    """The transform of the last axis, split at its factors as by Cooley and Tukey."""
    real, imaginary = signal
    *lead, _ = real.shape
    length = ops.static(real.shape[-1], "the length of a transform")
    check_size([length])
    factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if length <= _DIRECT or factor == 1:
        cos, sin = _rotations(real, length, length, length)
        return ops.matmul(real, cos) - ops.matmul(imaginary, sin), ops.matmul(real, sin) + ops.matmul(imaginary, cos)
    rest = length // factor
    real, imaginary = (ops.transpose(ops.reshape(part, [*lead, factor, rest])) for part in signal)
    real, imaginary = map(ops.transpose, _transform((real, imaginary)))
    cos, sin = _rotations(real, factor, rest, length)
    turned = _transform((real * cos - imaginary * sin, real * sin + imaginary * cos))
    real, imaginary = (ops.reshape(ops.transpose(part), [*lead, length]) for part in turned)
    return real, imaginary


def _parts(x: Tensor) -> _Complex:
    if ops.static(x.shape[-1], "whether a signal is complex") not in (1, 2):
        raise ShapeError(f"the last axis of {x} must hold a real number or a complex one")
    real = ops.pick(ops.widen(x), -1, 0)
    return real, ops.pick(ops.widen(x), -1, 1) if x.shape[-1] == 2 else ops.full(x.builder, real.shape, 0, real.dtype)


def _resized(x: Tensor, length: int) -> Tensor:
    return ops.pad(x, [*[(0, 0)] * (x.rank - 1), (0, length - ops.extent(x.shape[-1]))])


def _mirrored(half: Tensor, length: int, sign: int) -> Tensor:
    """A whole spectrum from its first half."""
    half = _resized(half, length // 2 + 1)

    def element(*index: Expr) -> Expr:
        return select(index[-1] <= length // 2, half.at(*index), half.at(*index[:-1], length - index[-1]) * sign)

    return ops.compute(half.builder, [*half.shape[:-1], length], element)


@handles("DFT")
def dft(node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    (axis,) = ops.normal_axes(node.integers("axis") or [-2], x.rank)
    real, imaginary = (ops.move_axis(part, axis, -1) for part in _parts(x))
    given, to_real = (
        ops.static(real.shape[-1], "the length of a transform"),
        node["inverse"] and node["onesided"],
    )
    (length,) = node.integers("dft_length") or [2 * (given - 1) if to_real else given]
    if length < 1:
        raise ShapeError(f"{length} is not the length of a transform")
    if to_real:
        real, imaginary = _mirrored(real, length, 1), _mirrored(imaginary, length, -1)
    real, imaginary = _resized(real, length), _resized(imaginary, length)
    if node["inverse"]:  # Swapping the parts before and after reverses the direction.
        parts = [part / length for part in _transform((imaginary, real))[::-1]][: 1 if to_real else 2]
    else:
        parts = [
            _resized(part, length // 2 + 1 if node["onesided"] else length) for part in _transform((real, imaginary))
        ]
    return ops.cast(ops.stack([ops.move_axis(part, -1, axis) for part in parts], -1), x.dtype)


@handles("STFT")
def stft(node: Node, x: Tensor, step: Tensor, window: Tensor | None = None, _: Tensor | None = None) -> Tensor:
    hop, samples = node.array(step).item(), x.shape[1]
    (length,) = node.integers("frame_length") or [ops.static(samples if window is None else window.shape[0], "a frame")]
    count = ops.Window(length, hop).count(ops.extent(samples))
    ops.require(node.builder, count > 0, f"a frame of {length} is longer than {x}")

    def frames(part: Tensor) -> Tensor:
        cut = ops.compute(
            node.builder, [x.shape[0], ops.dimension(count), length], lambda n, f, k: part.at(n, f * hop + k)
        )
        return cut if window is None else cut * ops.widen(window)

    real, imaginary = map(frames, _parts(ops.unsqueeze(x, 2) if x.rank == 2 else x))
    bins = length // 2 + 1 if node["onesided"] else length
    return ops.cast(ops.stack([_resized(part, bins) for part in _transform((real, imaginary))], -1), x.dtype)


@handles("MelWeightMatrix")
def mel_weights(node: Node, *inputs: Tensor) -> Tensor:
    filters, length, rate, *edges = (node.array(x).item() for x in inputs)
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in edges)
    mels = ops.arange(node.builder, filters + 2, low, (high - low) / (filters + 2), FLOAT64)
    hertz = (ops.apply("pow", 10.0, mels / 2595) - 1) * 700
    corners = ops.apply("floor", hertz * (length + 1) / rate)

    def weight(row: Expr, column: Expr) -> Expr:
        at, (left, peak, right) = cast(row, FLOAT64), (corners.at(column + k) for k in range(3))
        slope = select(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
        return select(at.eq(peak), 1, select((at >= left) & (at < right), slope, 0))

    return ops.cast(ops.compute(node.builder, [length // 2 + 1, filters], weight), dtype_of(node["output_datatype"]))

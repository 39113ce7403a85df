"""Winograd's minimal filtering for 3x3 convolutions with constant weights, in float32.

A tile of m x m outputs takes (m + 2)^2 products for each pair of channels, where the direct sum takes 9 m^2.
The input is transformed, multiplied point by point with transformed weights, and transformed back.

An infinity or NaN would spread over its whole tile, so each tile is watched, and a call that meets one is
repeated with direct sums.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from spritz.ir.algebra import apply, as_expr, axes_for, load, reduce, substitute
from spritz.ir.builder import Builder
from spritz.ir.cost import instructions, points, weight_factors
from spritz.ir.evaluate import Grid
from spritz.ir.expr import Expr, Load, Reduce, Var, loads, reductions
from spritz.ir.graph import Compute, Graph, Op, Store
from spritz.ir.index import ceil_div, is_whole, stride_along
from spritz.ir.value import FLOAT32, Type, Value, constant
from spritz.paging import release, spill
from spritz.passes.rewriting import rewrite_ops

Line = Callable[..., Sequence[Expr]]


@dataclass(frozen=True)
class _Algorithm:
    """F(size, 3) along one axis: the transforms of the weights, the input and the products."""

    size: int
    weights: np.ndarray
    spread: Line
    gather: Line
    transform_cost: float
    """Of a tile's two transforms, for one channel, in multiply-adds."""


def _spread_four(a: Expr, b: Expr, c: Expr, d: Expr, e: Expr, f: Expr) -> Sequence[Expr]:
    even, odd, near, wide = e - c * 4, d - b * 4, e - c, (d - b) * 2
    return [(a - c) * 4 + near, even + odd, even - odd, near + wide, near - wide, (f - d) - wide * 2]


def _gather_four(a: Expr, b: Expr, c: Expr, d: Expr, e: Expr, f: Expr) -> Sequence[Expr]:
    return [a + (b + c) + (d + e), (b - c) + (d - e) * 2, (b + c) + (d + e) * 4, (b - c) + (d - e) * 8 + f]


_ALGORITHMS = (
    # Interpolation at 0, 1, -1 and infinity.
    _Algorithm(
        2,
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        lambda a, b, c, d: [a - c, b + c, c - b, b - d],
        lambda a, b, c, d: [a + b + c, b - c - d],
        200,
    ),
    # At 0, 1, -1, 2, -2 and infinity.
    _Algorithm(
        4,
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        _spread_four,
        _gather_four,
        560,
    ),
)

_MIN_CHANNELS = 16
_MAX_EPILOGUE = 40  # Instructions.
_MIN_GAIN = 1.2
_CACHED_WEIGHT_COST = 5  # Reading one weight, in multiply-adds: from the last cache, and from memory.
_UNCACHED_WEIGHT_COST = 20
_CACHED_BYTES = 8 << 20


@dataclass(frozen=True)
class _Convolution:
    node: Reduce
    weight: Load
    image: Load
    outputs: Var
    channels: Var
    positions: tuple[Var, ...]
    taps: tuple[Var, ...]


def use_winograd(graph: Graph, spared: Callable[[Compute, Reduce], bool] = lambda *_: False) -> None:
    constants = {value for body in graph.bodies() for value in body.captures() if value.data is not None}
    cached = sum(value.type.nbytes for value in constants) <= _CACHED_BYTES

    def rule(builder: Builder, op: Op) -> list[Value] | None:
        if not isinstance(op, Compute):
            return None
        found = [conv for conv in _convolutions(op) if not spared(op, conv.node)]
        sharing = Counter(conv.image for conv in found)
        chosen = {conv: way for conv in found if (way := _choose(op, conv, cached, sharing[conv.image]))}
        if len(chosen) == 1 and instructions(store.value for store in op.stores) <= _MAX_EPILOGUE:
            return _emit(builder, op, *chosen.popitem())
        # The rest of the operation would be repeated for each point of a tile, so it stays apart.
        sums = {conv.node: _emit_alone(builder, op, conv, algorithm) for conv, algorithm in chosen.items()}
        if sums:
            op.transform(partial(substitute, mapping=sums))
        return None

    rewrite_ops(graph.regions(), rule)


def _convolutions(op: Compute) -> Iterator[_Convolution]:
    """Sums over channels and two windows of three, each of which slides one step with an output axis."""
    # Tiles overhang the edges, and only a store over the whole result is sure to drop what lies beyond.
    if not all(is_whole(store.index, op.axes, op.results[store.target].shape) for store in op.stores):
        return
    for node in reductions(op.expressions()):
        factors = weight_factors(node)
        if node.dtype != FLOAT32 or len(node.axes) != 3 or factors is None:
            continue
        weight, image = factors
        taps = tuple(axis for axis in node.axes if axis.extent == 3)
        if len(taps) != 2 or not isinstance(image, Load) or loads([*image.args, *weight.args]):
            continue
        (channels,), outputs = set(node.axes) - set(taps), weight.vars - set(node.axes)
        positions = tuple(axis for tap in taps for axis in op.axes if _slides_with(image, tap, axis))
        if (
            weight.vars >= set(node.axes)
            and len(outputs) == 1
            and len(set(positions)) == len(positions) == 2
            and not outputs & image.vars
        ):
            yield _Convolution(node, weight, image, next(iter(outputs)), channels, positions, taps)


def _slides_with(image: Load, tap: Var, axis: Var) -> bool:
    steps = [(stride_along(coordinate, tap), stride_along(coordinate, axis)) for coordinate in image.args]
    return (1, 1) in steps and all(step in ((0, 0), (1, 1)) for step in steps)


def _choose(op: Compute, conv: _Convolution, cached: bool, sharing: int) -> _Algorithm | None:
    """`sharing` is the number of convolutions that use the same transformed input."""
    assert conv.weight.source.data is not None
    inputs, outputs = conv.channels.extent, conv.outputs.extent
    if min(inputs, outputs) < _MIN_CHANNELS or not np.isfinite(conv.weight.source.data).all():
        return None
    images = points(op.axes) // points((conv.outputs, *conv.positions))
    reading = _CACHED_WEIGHT_COST if cached else _UNCACHED_WEIGHT_COST

    def cost(algorithm: _Algorithm) -> float:
        tiles = images * np.prod([ceil_div(axis.extent, algorithm.size) for axis in conv.positions])
        products = (algorithm.size + 2) ** 2 * inputs * outputs * (tiles + reading)
        return float(products + tiles * (inputs / sharing + outputs) / 2 * algorithm.transform_cost)

    best = min(_ALGORITHMS, key=cost)
    return best if cost(best) * _MIN_GAIN < 9 * inputs * outputs * (images * points(conv.positions) + reading) else None


def _both_ways(line: Line, square: Sequence[Sequence[Expr]]) -> list[Sequence[Expr]]:
    columns = [line(*column) for column in zip(*square, strict=True)]
    return [line(*row) for row in zip(*columns, strict=True)]


def _emit_alone(builder: Builder, op: Compute, conv: _Convolution, algorithm: _Algorithm) -> Expr:
    result = Value(Type(FLOAT32, tuple(axis.extent for axis in op.axes)))
    (result,) = _emit(builder, Compute([result], op.axes, [Store(0, op.axes, conv.node)], [None]), conv, algorithm)
    return load(result, op.axes)


def _emit(builder: Builder, op: Compute, conv: _Convolution, algorithm: _Algorithm) -> list[Value]:
    size, span = algorithm.size, algorithm.size + 2
    others = [axis for axis in op.axes if axis is not conv.outputs and axis not in conv.positions]
    tiles = [*(axis.extent for axis in others), *(ceil_div(axis.extent, size) for axis in conv.positions)]

    def pixel(tile: Sequence[Expr], row: int, column: int) -> dict[Var, Expr]:
        return dict(
            zip([*others, *conv.positions], [*tile[:-2], tile[-2] * size + row, tile[-1] * size + column], strict=True)
        )

    # One spare point keeps the rows of a matmul from falling into the same cache sets.
    spread = Value(Type(FLOAT32, (*tiles, span * span + 1, conv.channels.extent)))
    axes, (*tile, channel) = axes_for([*tiles, conv.channels.extent])
    fixed = {conv.channels: channel} | {tap: as_expr(0) for tap in conv.taps}
    patch = [[substitute([conv.image], pixel(tile, r, c) | fixed)[0] for c in range(span)] for r in range(span)]
    values = [value for row in _both_ways(algorithm.spread, patch) for value in row]
    stores = [Store(0, (*tile, as_expr(point), channel), value) for point, value in enumerate(values)]
    builder.emit(Compute([spread], axes, stores, [None]))

    data = np.asarray(conv.weight.source.data)
    ranges = {axis: range(axis.extent) for axis in (*conv.taps, conv.channels, conv.outputs)}
    kernel = Grid(ranges, lambda _: data)(conv.weight)
    transformed = np.kron(algorithm.weights, algorithm.weights).astype(np.float32) @ kernel.reshape(9, -1)
    weights = constant(spill(transformed.reshape(span * span, *kernel.shape[2:])))
    release(data)

    def product(*index: Expr) -> Expr:
        *tile, point, output = index
        return reduce(
            "add", kernel.shape[2:3], lambda c: load(spread, [*tile, point, c]) * load(weights, [point, c, output])
        )

    products = builder.compute([*tiles, span * span, conv.outputs.extent], product)

    axes, (*tile, output) = axes_for([*tiles, conv.outputs.extent])
    square = [[load(products, [*tile, r * span + c, output]) for c in range(span)] for r in range(span)]
    stores = []
    totals = [list(row) for row in _both_ways(algorithm.gather, square)]
    # Between them the corners depend on the whole patch.
    corners = totals[0][0] + totals[0][-1] + totals[-1][0] + totals[-1][-1]
    totals[0][0] = apply("watch", totals[0][0], corners)
    for r, row in enumerate(totals):
        for c, total in enumerate(row):
            at: dict[Expr, Expr] = {conv.node: total, conv.outputs: output}
            at.update(pixel(tile, r, c).items())
            one = replace(op)
            one.transform(partial(substitute, mapping=at))
            stores += one.stores
    return builder.emit(replace(op, axes=axes, stores=stores))

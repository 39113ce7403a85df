"""Operators that sort, and those whose results have a size that depends on data."""

from __future__ import annotations

from collections.abc import Sequence

from spritz import ir, ops
from spritz.frontend.onnx.node import Node, handles
from spritz.ir import BOOL, INT64, Expr
from spritz.ops import ShapeError, Tensor, formulas


@handles("TopK")
def top_k(node: Node, x: Tensor, count: Tensor | None = None) -> tuple[Tensor, Tensor]:
    (length,) = [ir.as_expr(node["k"])] if count is None else node.lengths(count)
    most = ops.capacity(x.shape[x.axis(node["axis"])])
    return ops.top_k(x, node.dimension(length, most), node["axis"], bool(node.get("largest", 1)))


@handles("NonZero")
def nonzero(node: Node, x: Tensor) -> Tensor:
    return ops.transpose(ops.nonzero(x))


@handles("Compress")
def compress(node: Node, x: Tensor, mask: Tensor) -> Tensor:
    axis = node.get("axis")
    return ops.compress(ops.reshape(x, [-1]), mask, 0) if axis is None else ops.compress(x, mask, axis)


def _lexical_order(rows: Tensor, room: int) -> Tensor:
    """The stable order of a matrix's rows: one sort for each column, from the last."""
    builder, (count, width) = rows.builder, rows.shape

    def by_column(step: Expr, carried: list[Tensor]) -> tuple[Expr, list[Tensor], list[Tensor]]:
        (order,) = carried
        keys = ops.compute(builder, [count], lambda i: rows.at(order.at(i), ops.extent(width) - 1 - step))
        moves = ops.sort(keys)[1]
        return ir.TRUE, [ops.compute(builder, [count], lambda i: order.at(moves.at(i)))], []

    return ops.loop(builder, ops.extent(width), ir.TRUE, [ops.arange(builder, count)], by_column, room)[0][0]


@handles("Unique")
def unique(node: Node, x: Tensor) -> list[Tensor]:
    builder = node.builder
    x, axis = (x, x.axis(node["axis"])) if "axis" in node.attributes else (ops.reshape(x, [-1]), 0)
    count, width = x.shape[axis], ops.product(ops.replaced(x.shape, axis))
    rows = ops.reshape(ops.move_axis(x, axis, 0), [count, width])
    order = _lexical_order(rows, node.context.room)

    def differs(i: Expr, k: Expr) -> Expr:
        this, previous = rows.read(order.at(i), k), rows.read(order.at(i - 1), k)
        return this.ne(previous) & ~(formulas.is_nan(this) & formulas.is_nan(previous))

    is_first = ops.compute(builder, [count], lambda i: i.eq(0) | ops.fold("or", [width], lambda k: differs(i, k)))
    starts = ops.true_positions(is_first)
    groups = ops.cumulative("add", ops.cast(is_first, INT64), 0) - 1
    last = ops.extent(starts.shape[0]) - 1
    counts = ops.compute(
        builder,
        starts.shape,
        lambda g: ir.select(g < last, starts.at(g + 1), ops.extent(count)) - starts.at(g),
    )
    firsts = ops.take(order, starts)
    if not node["sorted"]:
        firsts, appearance = ops.sort(firsts)
        counts, groups = ops.take(counts, appearance), ops.take(_inverse(appearance), groups)
    return [ops.take(x, firsts, axis), firsts, ops.take(groups, _inverse(order)), counts]


def _inverse(permutation: Tensor) -> Tensor:
    blank = ops.full(permutation.builder, permutation.shape, 0, INT64)
    return ops.update(blank, permutation.shape, lambda i: ([permutation.at(i)], i))


def _overlap(one: Sequence[Expr], other: Sequence[Expr], centred: bool) -> Expr:
    """Intersection over union of two boxes."""

    def sides(box: Sequence[Expr]) -> list[tuple[Expr, Expr]]:
        if centred:
            return [(box[k] - box[k + 2] / 2, box[k] + box[k + 2] / 2) for k in range(2)]
        return [(ir.apply("min", box[k], box[k + 2]), ir.apply("max", box[k], box[k + 2])) for k in range(2)]

    def area(spans: Sequence[tuple[Expr, Expr]]) -> Expr:
        height, width = (formulas.relu(high - low) for low, high in spans)
        return height * width

    pairs = zip(sides(one), sides(other), strict=True)
    shared = area([(ir.apply("max", a[0], b[0]), ir.apply("min", a[1], b[1])) for a, b in pairs])
    return shared / (area(sides(one)) + area(sides(other)) - shared)


@handles("NonMaxSuppression")
def non_max_suppression(node: Node, boxes: Tensor, scores: Tensor, *optional: Tensor | None) -> Tensor:
    """Every image and class takes its best remaining box at once, until none has any left."""
    builder = node.builder
    most, overlap, floor = (None if x is None else node.single(x, "a limit") for x in (*optional, None, None, None)[:3])
    if boxes.rank != 3 or scores.rank != 3:
        raise ShapeError(f"the boxes {boxes} and the scores {scores} do not fit together")
    ops.same(builder, [boxes.shape[2], 4], "a box and its four coordinates")
    ops.same(builder, [boxes.shape[0], scores.shape[0]], "the batches")
    count = ops.same(builder, [boxes.shape[1], scores.shape[2]], "the boxes and the scores")
    if count == 0:
        return ops.full(builder, [0, 3], 0, INT64)
    ranked, order = ops.sort(scores, 2, descending=True)

    def choose(_: Expr, carried: list[Tensor]) -> tuple[Expr, list[Tensor], list[Tensor]]:
        (alive,) = carried
        room = ops.capacity(count)
        best = ops.compute(
            builder,
            scores.shape[:2],
            lambda n, c: ops.fold("min", [count], lambda k: ir.select(alive.at(n, c, k), k, room)),
        )
        chosen = ops.compute(
            builder,
            best.shape,
            lambda n, c: ir.select(best.at(n, c) < room, order.at(n, c, best.at(n, c)), -1),
        )

        def survives(n: Expr, c: Expr, k: Expr) -> Expr:
            one, other = ([boxes.at(n, box, side) for side in range(4)] for box in (chosen.at(n, c), order.at(n, c, k)))
            hidden = _overlap(one, other, bool(node["center_point_box"])) > (0 if overlap is None else overlap)
            return alive.at(n, c, k) & (k > best.at(n, c)) & ~hidden

        remaining = ops.compute(builder, scores.shape, survives)
        return ops.reduce("or", remaining).at(), [remaining], [chosen]

    eligible = ops.full(builder, scores.shape, True, BOOL) if floor is None else ranked > ops.scalar(builder, floor)
    trips = ops.clamp(ir.as_expr(0 if most is None else most), 0, ops.extent(count))
    (rounds,) = ops.loop(builder, trips, ir.TRUE, [eligible], choose, ops.capacity(count))[1]
    chosen = ops.move_axis(rounds, 0, -1)
    places = ops.nonzero(chosen >= 0)
    images, classes, turns = (ops.pick(places, 1, axis) for axis in range(3))
    return ops.stack([images, classes, ops.index(chosen, [images, classes, turns])], 1)

"""If, Loop and Scan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from onnx import GraphProto, TypeProto

from spritz import ir, ops
from spritz.errors import UnsupportedError
from spritz.frontend.onnx.datum import Crossing, Datum, Maybe, tensors_of
from spritz.frontend.onnx.node import Node, handles
from spritz.frontend.onnx.protos import dtype_of
from spritz.ir import BOOL, INT64, Const, Expr
from spritz.ops import ShapeError, Tensor

_Step = tuple[Expr, Sequence[Datum]]
_Trip = tuple[Expr, Sequence[Tensor], Sequence[Tensor]]


def _flag(node: Node, x: Datum) -> Expr:
    x = x.get() if isinstance(x, Maybe) else x
    if not isinstance(x, Tensor) or x.dtype != BOOL:
        raise ShapeError(f"a condition must be bool, not {x}")
    return node.single(x, "a condition")


@handles("If")
def branch(node: Node, condition: Tensor) -> Sequence[Datum]:
    flag = _flag(node, condition)
    if not isinstance(flag, Const):
        node.context.fallbacks.append(condition.value)
    # Where a setting decides, a version for each of its values can do without guessing at placeholders.
    placeholders = not isinstance(flag, Const) and not node.is_held_by_inputs(condition.value)
    arms = (functools.partial(node.run, node[name], []) for name in ("then_branch", "else_branch"))
    return _choose(node, flag, Crossing(placeholders), *arms)


def _choose(node: Node, flag: Expr, crossing: Crossing, *arms: Callable[[], Sequence[Datum]]) -> Sequence[Datum]:
    if isinstance(flag, Const):
        return arms[not flag.value]()
    errors = []

    def arm(build: Callable[[], Sequence[Datum]]) -> list[Tensor] | None:
        """A branch that cannot take these shapes is only an error for the calls that enter it."""
        try:
            results = build()
        except ShapeError as error:
            errors.append(error)
            node.builder.region.ops.clear()
            node.builder.check(ir.FALSE, "ValueError", f"{node.builder.origin}: {error}")
            return None
        return crossing.flatten(results)

    results = crossing.settle(lambda: ops.branch(node.builder, flag, *(functools.partial(arm, a) for a in arms)))
    if results is None:
        raise errors[0]
    return crossing.restore(results)


def _unchanged(body: GraphProto) -> set[int]:
    """The carried values that the body hands on as they are. Some exporters pass shapes and weights so."""
    originals = {info.name: info.name for info in body.input}
    for node in body.node:
        source = originals.get(node.input[0], "") if (node.domain, node.op_type) == ("", "Identity") else ""
        originals.update(dict.fromkeys(node.output, source))
    pairs = enumerate(zip(body.input[2:], body.output[1:], strict=False))
    return {place for place, (before, after) in pairs if originals.get(after.name) == before.name}


class _RankChanges(Exception):
    """A loop's first trip changes the rank of a carried value, as a sum that starts from a scalar does."""


@handles("Loop")
def loop(node: Node, limit: Tensor | None = None, condition: Tensor | None = None, *inits: Datum) -> Sequence[Datum]:
    body, builder = node["body"], node.builder
    trips = ir.as_expr(ir.UNBOUNDED)
    if limit is not None:
        trips = ir.apply("min", ir.cast(node.single(limit, "a trip count"), INT64), trips)
    proceed = ir.TRUE if condition is None else _flag(node, condition)
    # With a trip count and no condition, ONNX says that the body's own condition is ignored.
    counted = limit is not None and condition is None
    index_shape, flag_shape = ([1] * len(info.type.tensor_type.shape.dim) for info in body.input[:2])

    def step(index: Expr, carried: Sequence[Datum]) -> _Step:
        arguments = [ops.full(builder, index_shape, index, INT64), ops.full(builder, flag_shape, True, BOOL)]
        again, *results = node.run(body, [*arguments, *carried])
        return ir.TRUE if counted else _flag(node, again), results

    def first_trip_apart() -> Sequence[Datum]:
        again, results = step(ir.as_expr(0), inits)
        return _repeat(node, trips - 1, again, results, lambda index, carried: step(index + 1, carried))

    runs, scanned = proceed & (trips > 0), body.output[1 + len(inits) :]
    try:
        return _repeat(node, trips, proceed, inits, step, may_peel=not scanned)
    except _RankChanges:
        return _choose(node, runs, Crossing(placeholders=True), first_trip_apart, lambda: inits)
    except ShapeError:
        # A loop over an empty input has a body that need not make sense for it.
        if runs.bounds != (0, 0) or not all(info.type.tensor_type.HasField("shape") for info in scanned):
            raise
        return [*inits, *(_no_rows(node, info.type.tensor_type) for info in scanned)]


def _no_rows(node: Node, declared: TypeProto.Tensor) -> Tensor:
    shape = [0, *(max(dim.dim_value, 0) for dim in declared.shape.dim)]
    return ops.full(node.builder, shape, 0, dtype_of(declared.elem_type))


def _repeat(
    node: Node,
    trips: Expr,
    proceed: Expr,
    inits: Sequence[Datum],
    step: Callable[[Expr, Sequence[Datum]], _Step],
    may_peel: bool = False,
) -> list[Datum]:
    crossing, unchanged = Crossing(), _unchanged(node["body"])

    def changing(data: Sequence[Datum]) -> list[Tensor]:
        return crossing.flatten([datum for place, datum in enumerate(data) if place not in unchanged])

    def completed(tensors: Sequence[Tensor]) -> list[Datum]:
        data = iter(crossing.restore(tensors))
        return [init if place in unchanged else next(data) for place, init in enumerate(inits)]

    def trip(index: Expr, carried: list[Tensor]) -> _Trip:
        again, results = step(index, completed(carried))
        outputs, following = tensors_of(results[len(inits) :], "the scan outputs"), changing(results[: len(inits)])
        if may_peel and [x.rank for x in carried] != [x.rank for x in following]:
            raise _RankChanges
        return again, following, outputs

    room = node.context.room
    finals, stacks = crossing.settle(lambda: ops.loop(node.builder, trips, proceed, changing(inits), trip, room))
    return [*completed(finals), *stacks]


def _scan(node: Node, states: Sequence[Tensor], sequences: Sequence[Tensor]) -> list[Tensor]:
    def setting(name: str, count: int) -> list[int]:
        return node.get(name) or [0] * count

    axes = [x.axis(axis) for x, axis in zip(sequences, setting("scan_input_axes", len(sequences)), strict=True)]
    backward = setting("scan_input_directions" if node.version > 8 else "directions", len(sequences))
    steps = ops.same(node.builder, (x.shape[axis] for x, axis in zip(sequences, axes, strict=True)), "scanned inputs")

    def trip(index: Expr, carried: list[Tensor]) -> _Trip:
        items = [
            ops.squeeze(ops.narrow(x, axis, ops.extent(steps) - 1 - index if reverse else index, 1), axis)
            for x, axis, reverse in zip(sequences, axes, backward, strict=True)
        ]
        results = tensors_of(node.run(node["body"], [*carried, *items]), "the outputs of a scan")
        return ir.TRUE, results[: len(states)], results[len(states) :]

    room = max(node.context.room, ops.capacity(steps))
    finals, stacks = ops.loop(node.builder, ops.extent(steps), ir.TRUE, states, trip, room)
    placements = (setting(f"scan_output_{name}", len(stacks)) for name in ("axes", "directions"))
    for stack, axis, reverse in zip(stacks, *placements, strict=True):
        finals.append(ops.move_axis(ops.flip(stack, 0) if reverse else stack, 0, axis))
    return finals


@handles("Scan")
def scan(node: Node, *inputs: Tensor) -> list[Tensor]:
    count = node["num_scan_inputs"]
    if not 0 < count <= len(inputs):
        raise ShapeError(f"it cannot scan {count} of its {len(inputs)} inputs")
    if node.version > 8:
        return _scan(node, inputs[:-count], inputs[-count:])

    # In opset 8 every input has a batch axis in front.
    if inputs[0] is not None:
        raise UnsupportedError("sequence lengths; export with opset 9 or later")
    batch = ops.same(node.builder, (x.shape[0] for x in inputs[1:]), "the batches")

    def row(index: Expr, _: list[Tensor]) -> _Trip:
        rows = [ops.pick(x, 0, index) for x in inputs[1:]]
        return ir.TRUE, [], _scan(node, rows[:-count], rows[-count:])

    return ops.loop(node.builder, ops.extent(batch), ir.TRUE, [], row, node.context.room)[1]

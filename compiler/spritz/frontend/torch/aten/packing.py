"""Packed sequences. Their data has a row for each step of each sequence, so its length is a run-time size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spritz import ir, ops
from spritz.frontend.torch.aten.registry import element, lowers
from spritz.frontend.torch.scalars import dim_of, number
from spritz.frontend.torch.tracer import builder
from spritz.ir import INT64, Expr
from spritz.ops import Tensor


def _count_above(values: Tensor, limits: ops.Dim) -> Tensor:
    """For each limit from zero, how many of `values` exceed it. That turns lengths into batch sizes, and back."""

    def count(limit: Expr) -> Expr:
        return ops.fold("add", values.shape, lambda k: ir.cast(values.at(k) > limit, INT64))

    return ops.compute(values.builder, [limits], count)


def _rows(batch_sizes: Tensor) -> Callable[[Expr, Expr], Expr]:
    """The row of the data for a step and a sequence, or -1 if the sequence has ended."""
    starts = ops.cumulative("add", batch_sizes, 0, exclusive=True)
    return lambda step, sequence: ir.select(sequence < batch_sizes.at(step), starts.at(step) + sequence, -1)


def packed(x: Tensor, batch_sizes: Tensor, total: ops.Dim) -> Tensor:
    """`x` is ``[time, batch, ...]``."""
    row, data = _rows(batch_sizes), ops.empty(x.builder, [total, *x.shape[2:]], x.dtype)
    return ops.update(data, [*batch_sizes.shape, *x.shape[1:]], lambda *i: ((row(*i[:2]), *i[2:]), x.at(*i)))


def padded(
    data: Tensor, batch_sizes: Tensor, steps: ops.Dim, batch: ops.Dim, padding: Any = 0
) -> tuple[Tensor, Tensor]:
    """``[steps, batch, ...]``, and the length of each sequence."""
    row, lengths = _rows(batch_sizes), _count_above(batch_sizes, batch)

    def at(step: Expr, sequence: Expr, *rest: Expr) -> Expr:
        value = data.at(row(step, sequence), *rest)
        return ir.select(step < lengths.at(sequence), value, element(padding, data.dtype))

    return ops.compute(data.builder, [steps, batch, *data.shape[1:]], at), lengths


@lowers("_pack_padded_sequence", "contiguous")
def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x, graph = ops.transpose(x, 0, 1) if batch_first else x, builder()
    steps, batch = x.shape[0], ops.same(graph, [x.shape[1], *lengths.shape], "the batch and its lengths")
    message = "the length of each sequence must be above 0, and within the tensor"
    ops.check_each(lengths, lambda n: (n > 0) & (n <= ops.extent(steps)), "RuntimeError", message)
    is_sorted = ops.fold("and", [batch], lambda k: k.eq(0) | (lengths.at(k) <= lengths.at(k - 1)))
    ops.require(graph, is_sorted, "lengths must be sorted in decreasing order when enforce_sorted is True")
    longest = ops.dimension(ir.apply("max", ir.load(graph.scalar(lengths.at(0))), 1), ops.capacity(steps))
    total = ops.dimension(ops.reduce("add", lengths).at(), ops.capacity(steps) * ops.capacity(batch))
    batch_sizes = _count_above(lengths, longest)
    graph.known_elements[batch_sizes.at(0)] = ops.extent(batch)  # Recurrent layers take it as a size.
    return packed(x, batch_sizes, total), batch_sizes


@lowers("_pad_packed_sequence", "unknown", scalars=True)
def _unpack(data: Tensor, batch_sizes: Tensor, batch_first: bool, padding: Any, steps: Any) -> tuple[Tensor, Tensor]:
    batch = dim_of(number(builder().known_elements.get(batch_sizes.at(0), batch_sizes.at(0))))
    x, lengths = padded(data, batch_sizes, dim_of(steps), batch, padding)
    return ops.transpose(x, 0, 1) if batch_first else x, lengths


@lowers("pad_sequence", "contiguous", scalars=True)
def _pad_sequence(parts: Sequence[Tensor], batch_first: bool = False, value: Any = 0, side: str = "right") -> Tensor:
    ops.require(builder(), ir.as_expr(bool(parts) and side in ("left", "right")), "no sequences, or no side to pad")
    longest = ops.extent(0)
    for part in parts:
        longest = ir.apply("max", longest, ops.extent(part.shape[0]))
    steps, dtype = ops.dimension(longest), parts[0].dtype

    def lengthened(part: Tensor) -> Tensor:
        length = ops.extent(part.shape[0])
        start = ops.extent(steps) - length if side == "left" else 0

        def at(step: Expr, *rest: Expr) -> Expr:
            is_inside = (step >= start) & (step < length + start)
            return ir.select(is_inside, ir.cast(part.at(step - start, *rest), dtype), element(value, dtype))

        return ops.compute(part.builder, [steps, *part.shape[1:]], at)

    return ops.stack(list(map(lengthened, parts)), 0 if batch_first else 1)

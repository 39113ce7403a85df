"""Lists of many like tensors, such as ``x.unbind()``. A run-time position picks one, so loops over them stay loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from spritz import ir, ops
from spritz.frontend.torch import runs
from spritz.frontend.torch.scalars import Scalar, expr_of
from spritz.frontend.torch.tensors import Traced
from spritz.frontend.torch.tracer import builder, current
from spritz.ir import INT64, Const

FEW = 8
"""Up to this many are parts with roles of their own, such as gates, rather than steps."""


def _evenly_spaced(items: Sequence[Traced]) -> Callable[[Scalar], Traced] | None:
    """For like views of one storage: the view at a position, which aliases as the item does."""
    first = items[0]
    steps = [after - before for before, after in zip(first.window.index, items[1].window.index, strict=False)]

    def window(position: ir.Expr | int) -> Any:
        index = (start + step * position for start, step in zip(first.window.index, steps, strict=True))
        return replace(first.window, index=tuple(index))

    if any(item.store is not first.store for item in items) or not all(isinstance(step, Const) for step in steps):
        return None
    if any(item.window != window(position) for position, item in enumerate(items)):
        return None

    def view(position: Scalar) -> Traced:
        at = ops.checked_position(builder(), expr_of(position, INT64), len(items))
        tensor = Traced(first.store, window(at), first.element_type)
        tensor.is_joined = True
        return tensor

    return view


def table(items: Any) -> Callable[[Scalar], Any] | None:
    """What gives ``items[position]``. Should the capture be refused, it is tried again without tables."""
    tracer = current()
    if type(items) not in (list, tuple) or len(items) <= FEW or tracer.hints.plain_iteration:
        return None
    if not all(isinstance(item, Traced) for item in items):
        return None
    pick = _evenly_spaced(items)
    if pick is None and len(items) > runs.SHORT and (run := runs.gathered(items)) is not None:
        pick = run.item
    tracer.replaced_iteration |= pick is not None
    return pick

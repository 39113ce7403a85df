"""Python's order of values that depend on data: ``sorted``, ``list.sort`` and comparisons of tuples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from spritz import ops
from spritz.frontend.torch import runs
from spritz.frontend.torch.branches import branch
from spritz.frontend.torch.choices import Choice
from spritz.frontend.torch.literals import tensor_from
from spritz.frontend.torch.loops import plain_iterable
from spritz.frontend.torch.scalars import Scalar, expr_of, is_number, number
from spritz.frontend.torch.subscripts import Subscripts
from spritz.frontend.torch.tensors import traced
from spritz.ir import FLOAT64, INT64


def is_symbolic(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(is_symbolic, value))
    return isinstance(value, Scalar | torch.Tensor | Choice)


def ordered(relation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """``relation(left, right)``. Of two tuples, the first items that differ decide."""
    if not (type(left) is type(right) is tuple and left and right and is_symbolic((left, right))):
        return relation(left, right)
    is_tied = left[0] is right[0] or left[0] == right[0]
    return branch(is_tied, lambda: ordered(relation, left[1:], right[1:]), lambda: ordered(relation, left[0], right[0]))


def _sort(keys: ops.Tensor, reverse: bool) -> tuple[ops.Tensor, ops.Tensor]:
    message = "a key is NaN, so Python's order would depend on its algorithm"
    ops.check_each(keys, lambda key: key.eq(key), "NotImplementedError", message)
    return ops.sort(keys, 0, reverse)


def _as_vector(keys: Sequence[Any]) -> ops.Tensor | None:
    """Keys that depend on data, if they are single values of one kind."""
    if all(map(is_number, keys)) and any(isinstance(key, Scalar) for key in keys):
        is_real = any(expr_of(key).dtype == FLOAT64 for key in keys)
        return tensor_from(keys, torch.float64 if is_real else torch.int64).read()
    if all(isinstance(key, torch.Tensor) for key in keys) and len({key.dtype for key in keys}) == 1:
        return tensor_from(keys).read()
    return None


def _item(items: Sequence[Any], position: Any) -> Any:
    """``items[position]``. Tuples are taken field by field, since numbers need no branches."""
    first = items[0]
    if all(item is first for item in items):
        return first
    if all(type(item) is tuple and len(item) == len(first) for item in items):
        return tuple(_item(field, position) for field in zip(*items, strict=True))
    return Subscripts(items, lambda method: method)[position]


def in_order(items: Any, key: Callable[[Any], Any] | None, reverse: bool) -> list[Any]:
    if key is None and runs.has_run(items) and (run := runs.gathered(items)) is not None and run.numbers:
        return [runs.Run(traced(_sort(run.rows.read(), reverse)[0]), True)]
    items = list(plain_iterable(items))
    keys = [key(item) for item in items] if key else items
    if len(items) < 2 or (vector := _as_vector(keys)) is None:
        return [items[position] for position in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]
    order = ops.cast(_sort(vector, reverse)[1], INT64)
    return [_item(items, number(ops.clamp(order.at(rank), 0, len(items) - 1))) for rank in range(len(items))]

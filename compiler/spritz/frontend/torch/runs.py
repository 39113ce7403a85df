"""Lists and tuples whose length depends on data.

Such a list is still a Python list, so ``append`` and ``+`` just work. One of its items, a `Run`, stands for
any number of them: the rows of a tensor. For a list of tuples, `Records` has a run for each field.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch

from spritz import ir, ops
from spritz.frontend.torch import tripwire
from spritz.frontend.torch.scalars import Symbolic, expr_of, is_number, known
from spritz.frontend.torch.tensors import Traced, adopt, traced
from spritz.frontend.torch.tracer import Refusal, builder
from spritz.structure import Form, take_apart

LISTED = "a tensor that was taken from a list whose length or index depends on data"
SHORT = 32
"""Up to this many items of known number are kept apart."""


class Run(Symbolic):
    __slots__ = ("numbers", "rows")

    def __init__(self, rows: Traced, numbers: bool) -> None:
        tripwire.arm()
        self.rows = rows
        self.numbers = numbers

    def item(self, position: Any) -> Any:
        return self.rows[position].item() if self.numbers else self.rows[position]

    def count(self) -> Any:
        return self.rows.size(0)

    def mapped(self, function: Callable[[Traced], Traced]) -> Run:
        """The run of ``function(rows)``."""
        return Run(function(self.rows), self.numbers)

    def _refuse(self, *args: Any) -> NoReturn:
        raise Refusal("a list whose length depends on data cannot be used like this; torch.stack it first")

    __eq__ = __lt__ = __gt__ = __bool__ = __hash__ = __iter__ = __add__ = __radd__ = _refuse

    def __repr__(self) -> str:
        return f"*{self.rows!r}"


class Records(Run):
    """Any number of tuples of one form. It has no `rows`, so what takes it for tensors is refused."""

    __slots__ = ("columns", "form")

    def __init__(self, form: Form, columns: Sequence[Run]) -> None:
        self.form = form
        self.columns = columns
        self.numbers = False

    def __getattr__(self, name: str) -> NoReturn:
        if name != "rows":
            raise AttributeError(name)
        raise Refusal(
            "a list of tuples whose length depends on data cannot be used like this; keep a list for each field"
        )

    def item(self, position: Any) -> Any:
        return self.form.build([column.item(position) for column in self.columns])

    def count(self) -> Any:
        return self.columns[0].count()

    def mapped(self, function: Callable[[Traced], Traced]) -> Run:
        return Records(self.form, [column.mapped(function) for column in self.columns])

    def __repr__(self) -> str:
        return f"*zip{tuple(self.columns)!r}"


_RUNS = {Run, Records}


def has_run(value: Any) -> bool:
    return isinstance(value, list | tuple) and not _RUNS.isdisjoint(map(type, value))


def rows_of(rows: Traced, numbers: bool) -> list[Any]:
    """A list of the rows."""
    run, count = Run(rows, numbers), rows.dims[0]
    return [run.item(i) for i in range(count)] if isinstance(count, int) and count <= SHORT else [run]


def length(items: Sequence[Any]) -> Any:
    return sum(item.count() if isinstance(item, Run) else 1 for item in items)


def spelled_out(items: Any) -> Any:
    """`items` with no `Run`, for code that knows nothing of them. A list is changed in place."""
    if not has_run(items):
        return items
    what = "using a list like this, other than to index, loop over, stack or concatenate it,"
    groups = (map(item.item, range(known(item.count(), what))) if isinstance(item, Run) else [item] for item in items)
    plain = list(itertools.chain.from_iterable(groups))
    if isinstance(items, tuple):
        return tuple(plain)
    items[:] = plain
    return items


def concatenate(parts: Sequence[ops.Tensor], axis: int) -> ops.Tensor:
    """`ops.concat`, in place if the first part is known to have the room."""
    first, axis = parts[0], parts[0].axis(axis)
    dim = first.shape[axis]
    if isinstance(dim, ops.Size) and not dim.growable and all(part.rank == first.rank for part in parts):
        total = sum((ops.extent(part.shape[axis]) for part in parts), ir.as_expr(0))
        if total.bounds[1] <= dim.capacity:
            roomy = replace(first, shape=ops.replaced(first.shape, axis, replace(dim, growable=True)))
            result = ops.concat([roomy, *parts[1:]], axis)
            return replace(result, shape=ops.replaced(result.shape, axis, ops.dimension(total, dim.capacity)))
    return ops.concat(parts, axis)


def _as_rows(item: Any) -> tuple[ops.Tensor, bool] | None:
    if isinstance(item, Run):
        return item.rows.read(), item.numbers
    if isinstance(item, torch.Tensor):
        return ops.unsqueeze(adopt(item).read(), 0), False
    return (ops.full(builder(), [1], expr_of(item), expr_of(item).dtype), True) if is_number(item) else None


def gathered(items: Sequence[Any]) -> Run | None:
    """One run of all `items`, if they are alike."""
    if len(items) == 1 and isinstance(items[0], Run):
        return items[0]
    if (records := next((item for item in items if isinstance(item, Records)), None)) is not None:
        return _gathered_records(records.form, items)
    if set(map(type, items)) in ({bool}, {int}, {float}) and all(map(is_number, items)):
        return Run(traced(ops.constant(builder(), items, expr_of(items[0]).dtype)), True)
    parts = [part for item in items if (part := _as_rows(item))]
    if len(parts) < len(items) or len({(x.dtype, x.shape[1:], numbers) for x, numbers in parts}) != 1:
        return None
    return Run(listing(traced(concatenate([x for x, _ in parts], 0)), items), parts[0][1])


def _gathered_records(form: Form, items: Sequence[Any]) -> Run | None:
    if not all(isinstance(item, Records | tuple) for item in items):
        return None
    parts = [(item.form, item.columns) if isinstance(item, Records) else take_apart(item) for item in items]
    if any(other != form for other, _ in parts):
        return None
    fields = zip(*(contents for _, contents in parts), strict=True)
    columns = [column for field in fields if (column := gathered(field)) is not None]
    return Records(form, columns) if len(columns) == form.item_count else None


def listing(rows: Traced, items: Sequence[Any]) -> Traced:
    """Mark `rows` as copies that stand for the tensors among `items`."""
    rows.store.read_only, rows.store.lies = LISTED, "unknown"
    for item in items:
        if isinstance(item, Run | torch.Tensor):
            for storage in (item.rows if isinstance(item, Run) else adopt(item)).store.family():
                rows.store.may_alias(storage)
    return rows


def pop(items: list[Any], position: Any = -1) -> Any:
    if isinstance(position, int) and position in (0, -1) and not isinstance(items[position], Run):
        return items.pop(position)
    run = gathered(items)
    if run is None or not isinstance(position, int) or position not in (0, -1):
        return spelled_out(items).pop(position)

    def without(x: ops.Tensor) -> ops.Tensor:
        count = x.shape[0]
        fewer = ops.dimension(ops.extent(count) - 1, ops.capacity(count), growable=getattr(count, "growable", False))
        return ops.narrow(x, 0, position + 1, fewer)

    taken = run.item(position)
    items[:] = [run.mapped(lambda rows: rows.viewed(without))]
    return taken


def backwards(items: Sequence[Any]) -> list[Any]:
    def flipped(rows: Traced) -> Traced:
        return rows.viewed(lambda x: ops.flip(x, 0))

    return [item.mapped(flipped) if isinstance(item, Run) else item for item in items[::-1]]


def stack(tensors: Sequence[Any], dim: int = 0) -> Any:
    run = gathered(tensors)
    if run is None or run.numbers:
        return torch.stack(spelled_out(tensors), dim)
    builder().check(expr_of(run.rows.size(0)) > 0, "RuntimeError", "stack expects a non-empty list")
    return traced(ops.move_axis(run.rows.read(), 0, dim))


def cat(tensors: Sequence[Any], dim: int = 0) -> Any:
    def merged(run: Run) -> Traced:
        rows = run.rows.read()
        axis = ops.normal_axis(dim, rows.rank - 1)
        moved = ops.move_axis(rows, 0, axis)
        shape = (*moved.shape[:axis], moved.shape[axis] * moved.shape[axis + 1], *moved.shape[axis + 2 :])
        return traced(ops.reshape(moved, shape))

    builder().check(expr_of(length(tensors)) > 0, "ValueError", "cat expects a non-empty list")
    return torch.cat([merged(item) if isinstance(item, Run) else item for item in tensors], dim)

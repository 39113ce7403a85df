"""``x[key]`` where the key, or the length of `x`, may depend on data."""

from __future__ import annotations

import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from spritz import ops
from spritz.frontend.torch import runs
from spritz.frontend.torch.aten import views
from spritz.frontend.torch.boundary import call_native
from spritz.frontend.torch.branches import branch
from spritz.frontend.torch.choices import Choice, for_each
from spritz.frontend.torch.heap import Reachable, Scope
from spritz.frontend.torch.literals import tensor_from
from spritz.frontend.torch.scalars import Scalar, expr_of, is_number, known, number
from spritz.frontend.torch.tables import table
from spritz.frontend.torch.tensors import Traced, adopt, traced
from spritz.frontend.torch.tracer import Refusal, builder, current
from spritz.ir.expr import loads

_MASKS = (torch.bool, torch.uint8)
_NESTED = (list, tuple, torch.Tensor, slice, type(None), type(...))


def _entries(key: Any) -> list[Any]:
    """The key as integers, slices, None, Ellipsis and tensors."""
    is_tuple = isinstance(key, tuple) or (
        isinstance(key, list) and len(key) < 32 and any(isinstance(entry, _NESTED) for entry in key)
    )
    entries = []
    for entry in key if is_tuple else [key]:
        if isinstance(entry, list | tuple | range | np.ndarray):
            entry = tensor_from(entry, dtype=None if runs.has_run(entry) or len(entry) else torch.int64)
        elif isinstance(entry, bool) or (isinstance(entry, Scalar) and entry.kind is bool):
            entry = tensor_from(entry)
        if isinstance(entry, torch.Tensor):
            entry = adopt(entry)
            if entry.is_floating_point():
                raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
            entry = entry if entry.dim() or entry.dtype in _MASKS else entry.item()
        elif isinstance(entry, float) or (isinstance(entry, Scalar) and entry.kind is float):
            raise IndexError("only integers, slices, ellipsis, None and tensors are valid indices")
        entries.append(entry)
    return entries


def _width(entry: Any) -> int:
    if isinstance(entry, Traced) and entry.dtype in _MASKS:
        return entry.dim()
    return int(entry is not None and entry is not ...)


def _apply_basic(x: Traced, key: Any) -> tuple[Traced, list[Traced | None]]:
    """The view that the key's integers and slices give, and the tensors that index it further."""
    entries = _entries(key)
    hidden = x.dim() - sum(map(_width, entries))
    if hidden < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    axis, indices, view = 0, list[Traced | None](), x
    for entry in entries:
        if entry is None:
            view, axis = views.unsqueeze(view, axis), axis + 1
        elif entry is ...:
            axis, hidden = axis + hidden, 0
        elif isinstance(entry, slice):
            step = 1 if entry.step is None else _position(entry.step)
            view, axis = views.slice_(view, axis, _position(entry.start), _position(entry.stop), step), axis + 1
        elif isinstance(entry, Traced):
            if not entry.dim():
                view, entry = views.unsqueeze(view, axis), views.unsqueeze(entry, 0)
            indices += [None] * (axis - sum(1 if index is None else _width(index) for index in indices))
            indices.append(entry)
            axis += _width(entry)
        else:
            view = views.select(view, axis, entry if isinstance(entry, Scalar) else operator.index(entry))
    return views.alias(view) if view is x else view, indices


def _choice_in(key: Any) -> Choice | None:
    if isinstance(key, tuple | slice):
        found = map(_choice_in, key if isinstance(key, tuple) else (key.start, key.stop, key.step))
        return next((choice for choice in found if choice is not None), None)
    return key if isinstance(key, Choice) else None


def _with_option(key: Any, choice: Choice, option: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(_with_option(entry, choice, option) for entry in key)
    if isinstance(key, slice):
        return slice(*_with_option((key.start, key.stop, key.step), choice, option))
    return option if key is choice else key


def get_item(x: Traced, key: Any) -> Any:
    if (choice := _choice_in(key)) is not None:
        return for_each(choice, lambda option: x[_with_option(key, choice, option)])
    current().tensor_operations += 1
    view, indices = _apply_basic(x, key)
    return torch.ops.aten.index.Tensor(view, indices) if indices else view


def set_item(x: Traced, key: Any, value: Any) -> Any:
    if isinstance(value, Choice):
        return for_each(value, lambda option: set_item(x, key, option))
    if (choice := _choice_in(key)) is not None:
        return for_each(choice, lambda option: set_item(x, _with_option(key, choice, option), value))
    if not isinstance(value, torch.Tensor) and not is_number(value):
        raise TypeError(f"can't assign a {type(value).__name__} to a tensor")
    current().tensor_operations += 1
    view, indices = _apply_basic(x, key)
    source = adopt(value) if isinstance(value, torch.Tensor) else tensor_from(value, dtype=x.dtype)
    while source.dim() > view.dim() and source.dims[0] == 1 and not indices:
        source = views.select(source, 0, 0)
    if indices:
        torch.ops.aten.index_put_(view, indices, source)
    elif source.store is not view.store or source.window != view.window:  # As after ``x[i] += 1``.
        call_native(view.copy_, source)
    return None


def _position(key: Any) -> Any:
    return adopt(key).item() if isinstance(key, torch.Tensor) else key


def _pick(position: Scalar, count: int, action: Callable[[int], Any], lazily: bool = False) -> Any:
    """``action(position)``, for a position that may count from the end."""
    tracer = current()
    sources = [node.source for node in loads([position.expr])]
    if any(tracer.loop_counters.get(source, count + 17) <= count + 16 for source in sources):
        raise Refusal("this index is needed at compile time", needs=position.expr)
    if position.kind is float:
        raise TypeError("indices must be integers, not float")
    at = number(ops.checked_position(builder(), expr_of(position, np.dtype(np.int64)), count))

    def search(low: int, high: int) -> Any:
        if high - low == 1:
            return action(low)
        middle = (low + high) // 2
        below = at < middle
        if lazily and isinstance(below, Scalar):
            return Choice(below.expr, search(low, middle), search(middle, high))
        return branch(below, lambda: search(low, middle), lambda: search(middle, high))

    return search(0, count)


class Subscripts(Reachable):
    """Stands in for a Python container in one subscript."""

    def __init__(self, container: Any, callee: Callable[[Any], Any]) -> None:
        self.container = container
        self.callee = callee

    def reach(self, scope: Scope) -> Iterable[Any]:
        return (self.container,)

    def _method(self, name: str, fallback: Callable[..., Any]) -> Callable[..., Any]:
        method = getattr(type(self.container), name, None)
        if isinstance(method, types.FunctionType):
            return self.callee(method)
        return fallback

    def _is_sequence(self) -> bool:
        lists = (torch.nn.ModuleList, torch.nn.Sequential, torch.nn.ParameterList)
        return isinstance(self.container, (list, tuple, str, range, *lists))

    def __getitem__(self, key: Any) -> Any:
        container = self.container
        if isinstance(key, Choice):
            return for_each(key, lambda option: self[option])
        if runs.has_run(container):
            return _from_run(container, key)
        if self._is_sequence() and isinstance(key := _position(key), Scalar):
            if key.kind is int and (pick := table(container)):
                return pick(key)
            is_table = isinstance(container, list | tuple) and (
                len(container) > runs.SHORT or all(map(is_number, container))
            )
            if is_table and (run := runs.gathered(container)) is not None:
                return run.item(key)
            is_opaque = all(isinstance(item, torch.nn.Module | types.FunctionType | str) for item in container)
            return _pick(key, len(container), lambda position: container[position], is_opaque)
        if type(container) is dict and isinstance(key, Scalar):
            return _look_up(container, key, [k for k in container if is_number(k)])
        if isinstance(container, np.ndarray) and isinstance(key, Scalar):
            known(key, "indexing a NumPy array")
        return self._method("__getitem__", operator.getitem)(container, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        container = self.container
        if isinstance(key, Choice):
            return for_each(key, lambda option: self.__setitem__(option, value))
        if isinstance(container, list) and isinstance(key := _position(key), Scalar | int):
            is_long = runs.has_run(container) or (isinstance(key, Scalar) and len(container) > runs.SHORT)
            if is_long and _into_run(container, key, value):
                return None
            if isinstance(key, Scalar):
                count = len(runs.spelled_out(container))
                return _pick(key, count, lambda position: operator.setitem(container, position, value))
        self._method("__setitem__", operator.setitem)(
            runs.spelled_out(container), key, runs.spelled_out(value) if isinstance(key, slice) else value
        )
        return None

    def __delitem__(self, key: Any) -> None:
        del runs.spelled_out(self.container)[key]


def _look_up(entries: dict[Any, Any], key: Scalar, candidates: Sequence[Any]) -> Any:
    if not candidates:
        raise KeyError("a key that depends on data is not in the dictionary")
    return branch(key == candidates[0], lambda: entries[candidates[0]], lambda: _look_up(entries, key, candidates[1:]))


def _from_run(items: Any, key: Any) -> Any:
    if isinstance(key, int):
        edge = items[: key + 1] if key >= 0 else items[key:]
        if not runs.has_run(edge):
            return items[key]
    if isinstance(key, slice) and key.start is key.stop is None and known(key.step) == -1:
        return type(items)(runs.backwards(items))
    run = runs.gathered(items)
    if run is None or (isinstance(key, slice) and known(key.step or 1) < 0):
        return runs.spelled_out(items)[key]
    if isinstance(key, slice):
        return type(items)([run.mapped(lambda rows: rows[key])])
    return run.item(_position(key))


def _into_run(items: list[Any], position: Any, value: Any) -> bool:
    run, new = runs.gathered(items), runs.gathered([value])
    if run is None or new is None or runs.gathered([run, new]) is None:
        return False
    rows = traced(ops.put(run.rows.read(), 0, expr_of(position), new.rows[0].read()))
    items[:] = [runs.Run(runs.listing(rows, [run, new]), run.numbers)]
    return True

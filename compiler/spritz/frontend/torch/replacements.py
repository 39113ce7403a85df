"""Versions of Python's and PyTorch's functions that take run-time values."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import types
from collections.abc import Callable
from typing import Any

import torch

from spritz import ir
from spritz.frontend.torch import literals, runs, sorting
from spritz.frontend.torch.boundary import call_native
from spritz.frontend.torch.branches import branch, negation, truth
from spritz.frontend.torch.choices import Choice, for_each
from spritz.frontend.torch.loops import Body, Indexed, WhileLoop, for_loop, indexed, plain_iterable
from spritz.frontend.torch.scalars import MATH, Scalar, expr_of, is_number, known, number, to_integer
from spritz.frontend.torch.tensors import Sizes, Traced, adopt, sizes
from spritz.frontend.torch.tracer import Refusal, builder, current
from spritz.ir import FLOAT64, UNBOUNDED

REPLACEMENTS: dict[Any, Callable[..., Any]] = {}


def _replaces(*originals: Any) -> Callable[[Any], Any]:
    """The function gets no `Choice` first, and may return NotImplemented to have the original called."""

    def register(function: Callable[..., Any]) -> Any:
        def call(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            for position, arg in enumerate(args):
                if isinstance(arg, Choice):
                    before, after = args[:position], args[position + 1 :]
                    return for_each(arg, lambda option: call(original, *before, option, *after, **kwargs))  # noqa: B023
            result = function(*args, **kwargs)
            return call_native(original, *args, **kwargs) if result is NotImplemented else result

        REPLACEMENTS.update((original, functools.partial(call, original)) for original in originals)
        return function

    return register


def _callee(function: Any) -> Any:
    from spritz.frontend.torch.hooks import callee

    return callee(function)


def _unwrapped(value: Any) -> Any:
    return adopt(value).item() if isinstance(value, torch.Tensor) else value


@_replaces(bool)
def _bool(value: Any = False) -> Any:
    return truth(value)


@_replaces(int)
def _int(value: Any = 0, *args: Any, **kwargs: Any) -> Any:
    value = _unwrapped(value)
    return to_integer(value.expr) if isinstance(value, Scalar) else int(value, *args, **kwargs)


@_replaces(float)
def _float(value: Any = 0.0) -> Any:
    value = _unwrapped(value)
    return number(expr_of(value, FLOAT64)) if isinstance(value, Scalar) else float(value)


@_replaces(operator.index)
def _index(value: Any) -> Any:
    value = _unwrapped(value)
    return value + 0 if isinstance(value, Scalar) and value.kind is not float else operator.index(value)


@_replaces(len)
def _len(value: Any) -> Any:
    if isinstance(value, Traced) and value.dim():
        return value.size(0)
    if isinstance(value, Indexed):
        return value.length
    if isinstance(method := getattr(type(value), "__len__", None), types.FunctionType):
        return _callee(method)(value)
    return runs.length(value) if runs.has_run(value) else len(value)


def _class_of(value: Any) -> type:
    disguises = {Traced: torch.Tensor, Sizes: torch.Size, Indexed: range}
    return value.kind if isinstance(value, Scalar) else disguises.get(type(value), type(value))


@_replaces(isinstance)
def _isinstance(value: Any, classes: Any) -> Any:
    if isinstance(value, Scalar | Sizes | Indexed):
        return issubclass(_class_of(value), classes)
    return isinstance(value, classes)


@_replaces(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    return _class_of(args[0]) if len(args) == 1 else NotImplemented


@_replaces(range)
def _range(*args: Any) -> Any:
    bounds = [_index(arg) for arg in args]
    if not any(isinstance(bound, Scalar) for bound in bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    builder().check(expr_of(step != 0), "ValueError", "range() arg 3 must not be zero")
    count = stop - start if isinstance(step, int) and step == 1 else -((start - stop) // step)
    return Indexed(_smaller(_larger(count, 0), UNBOUNDED), lambda position: _unchecked(start, position, step))


def _unchecked(start: Any, position: Any, step: Any) -> Any:
    """An item of a range, which cannot overflow."""
    return number(expr_of(start) + expr_of(position) * expr_of(step))


def _extreme(name: str, best: Any, other: Any) -> Any:
    wins = sorting.ordered(operator.lt if name == "min" else operator.gt, other, best)
    if is_number(best) and is_number(other) and expr_of(best).dtype == expr_of(other).dtype:
        if expr_of(best).dtype == ir.INT64:
            return number(ir.apply(name, expr_of(best), expr_of(other)))
        return number(ir.select(expr_of(wins), expr_of(other), expr_of(best)))
    return branch(wins, lambda: other, lambda: best)


_smaller, _larger = functools.partial(_extreme, "min"), functools.partial(_extreme, "max")


def _fold(items: Any, function: Callable[[Any, Any], Any], start: Any) -> Any:
    """``functools.reduce``, as a loop."""
    total = [start]

    def step(item: Any) -> bool:
        total[0] = function(total[0], item)
        return True

    for_loop(items, Body(step, _fold.__code__, False, lambda: None))
    return total[0]


def _first_of(items: Any) -> Any:
    """For a list whose length depends on data. None if its items are unlike."""
    if not runs.has_run(items) or (run := runs.gathered(items)) is None:
        return None
    builder().check(expr_of(run.count() > 0), "ValueError", "min() or max() of an empty sequence")
    return run.item(0)


def _best_by(pick: Any, items: Any, key: Callable[[Any], Any]) -> Any:
    def better(best: tuple[Any, Any], other: tuple[Any, Any]) -> Any:
        wins = sorting.ordered(operator.lt if pick is _smaller else operator.gt, other[0], best[0])
        return branch(wins, lambda: other, lambda: best)

    if (first := _first_of(items)) is not None:
        return _fold(items, lambda best, item: better(best, (key(item), item)), (key(first), first))[1]
    items = list(plain_iterable(items))
    builder().check(ir.as_expr(bool(items)), "ValueError", "min() or max() of an empty sequence")
    return functools.reduce(better, [(key(item), item) for item in items])[1]


def _min_or_max(pick: Callable[[Any, Any], Any], *args: Any, **kwargs: Any) -> Any:
    items = args[0] if len(args) == 1 else args
    if kwargs.keys() == {"key"} and kwargs["key"]:
        return _best_by(pick, items, _callee(kwargs["key"]))
    if kwargs or not args:
        return NotImplemented
    if (first := _first_of(items)) is not None:
        return _fold(items, pick, first)
    if not isinstance(items, list | tuple | torch.Tensor) or not len(items):
        return NotImplemented
    if not any(map(sorting.is_symbolic, items)):
        return NotImplemented
    return functools.reduce(pick, items)


_replaces(min)(functools.partial(_min_or_max, _smaller))
_replaces(max)(functools.partial(_min_or_max, _larger))


@_replaces(sum)
def _sum(items: Any, start: Any = 0) -> Any:
    if runs.has_run(items) or isinstance(items, Indexed | Traced):
        return _fold(items, operator.add, start)
    return sum(plain_iterable(items), start)


def search(items: Any, matches: Callable[[Any], Any], site: types.CodeType) -> Any:
    """Whether some item `matches`. Nothing after that item is looked at."""
    found = [False]

    def step(item: Any) -> Any:
        found[0] = truth(matches(item))
        return negation(found[0])

    for_loop(items, Body(step, site, True, lambda: None))
    return found[0]


_replaces(any)(lambda items: search(items, truth, search.__code__))
_replaces(all)(lambda items: negation(search(items, negation, search.__code__)))


def _copier(cls: type) -> Callable[..., Any]:
    return lambda *args: cls(*args) if args and runs.has_run(args[0]) else NotImplemented


_replaces(list)(_copier(list))
_replaces(tuple)(_copier(tuple))


@_replaces(reversed)
def _reversed_list(items: Any) -> Any:
    return runs.backwards(items) if runs.has_run(items) else NotImplemented


@_replaces(sorted)
def _sorted(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    return sorting.in_order(items, key and _callee(key), known(reverse))


@_replaces(id)
def _id(value: Any) -> int:
    return hash(value) if isinstance(value, Traced) else id(value)


def _look_up(function: Callable[..., Any], value: Any, name: str, *default: Any) -> Any:
    current().names.add(name)
    return function(value, name, *default)


_replaces(getattr)(functools.partial(_look_up, getattr))
_replaces(hasattr)(functools.partial(_look_up, hasattr))


REPLACEMENTS[setattr] = setattr
REPLACEMENTS[print] = print


@_replaces(input, open)
def _input(*args: Any, **kwargs: Any) -> Any:
    if current().scopes[1:]:
        raise Refusal("a file or the terminal is used on a path that depends on data")
    return NotImplemented


def _math(original: Any) -> Callable[..., Any]:
    def function(value: Any, *rest: Any) -> Any:
        value = _unwrapped(value)
        return MATH[original](value) if isinstance(value, Scalar) and not rest else NotImplemented

    return function


for _original in MATH:
    _replaces(_original)(_math(_original))
for _original in (math.floor, math.ceil, math.trunc):
    _replaces(_original)(lambda value, rounding=_original: rounding(_unwrapped(value)))
_replaces(math.pow)(lambda base, exponent: _float(base) ** _float(exponent))


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    items = indexed(iterable)
    if items is None:
        return None
    return Indexed(items.length, lambda position: (start + position, items.item(position)), items.guards)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [items for iterable in iterables if (items := indexed(iterable)) is not None]
    if not parts or len(parts) < len(iterables):
        return None
    for items in parts[1:] if strict else ():
        builder().check(expr_of(items.length == parts[0].length), "ValueError", "zip() arguments differ in length")
    length = functools.reduce(_smaller, (items.length for items in parts))
    guards = [guard for items in parts for guard in items.guards]
    return Indexed(length, lambda position: tuple(items.item(position) for items in parts), guards)


def _reversed(iterable: Any) -> Any:
    # A tensor's own __reversed__ makes a copy.
    items = indexed(iterable.flip(0) if isinstance(iterable, torch.Tensor) else iterable)
    if items is None or isinstance(iterable, torch.Tensor):
        return items
    return Indexed(items.length, lambda position: items.item(items.length - 1 - position), items.guards)


def _count(start: Any = 0, step: Any = 1) -> Any:
    return Indexed(UNBOUNDED, lambda position: start + position * step) if isinstance(start + step, int) else None


HEADERS: dict[Any, Callable[..., Indexed | None]] = {
    enumerate: _enumerate,
    zip: _zip,
    reversed: _reversed,
    itertools.count: _count,
}
"""For the header of a ``for`` loop, where nothing else can advance the iterator."""

_replaces(torch.tensor)(literals.tensor_from)
_replaces(torch.as_tensor)(literals.as_tensor)
_replaces(torch.Tensor)(functools.partial(literals.typed_tensor, None))
for _name in ("Float", "Double", "Long", "Int", "Bool", "Byte"):
    _class = getattr(torch, f"{_name}Tensor")
    _replaces(_class)(functools.partial(literals.typed_tensor, _class.dtype))
_replaces(torch.Size)(sizes)
_replaces(torch.numel)(lambda x: adopt(x).numel())
_replaces(torch.is_nonzero)(truth)


def _joiner(function: Callable[..., Any]) -> Callable[..., Any]:
    def join(tensors: Any, dim: int = 0, *, axis: int | None = None, out: Any = None) -> Any:
        is_plain = out is not None or not runs.has_run(tensors)
        return NotImplemented if is_plain else function(tensors, dim if axis is None else axis)

    return join


_replaces(torch.stack)(_joiner(runs.stack))
_replaces(torch.cat, torch.concat, torch.concatenate)(_joiner(runs.cat))


def _padded_in_front(rank: int, item: Any) -> Any:
    """A tensor, or those of a run, with at least `rank` dimensions."""
    if isinstance(item, runs.Run):
        return runs.Run(item.rows[(slice(None), *[None] * (rank + 1 - item.rows.dim()))], item.numbers)
    return adopt(item)[(None,) * (rank - item.dim())]


@_replaces(torch.vstack, torch.row_stack)
def _vstack(tensors: Any, **options: Any) -> Any:
    if options or not runs.has_run(tensors):
        return NotImplemented
    return runs.cat([_padded_in_front(2, item) for item in tensors])


@_replaces(torch.hstack)
def _hstack(tensors: Any, **options: Any) -> Any:
    if options or not runs.has_run(tensors):
        return NotImplemented
    first, *_ = parts = [_padded_in_front(1, item) for item in tensors]
    rank = first.rows.dim() - 1 if isinstance(first, runs.Run) else first.dim()
    return runs.cat(parts, int(rank > 1))


@_replaces(torch.equal)
def _equal(left: Any, right: Any) -> Any:
    if left.dim() != right.dim():
        return False
    return branch(all_equal(left.shape, right.shape), lambda: truth((left == right).all()), lambda: False)


def all_equal(left: Any, right: Any) -> Any:
    return functools.reduce(operator.and_, map(operator.eq, left, right), True)


@_replaces(torch.allclose)
def _allclose(*args: Any, **kwargs: Any) -> Any:
    return truth(call_native(torch.isclose, *args, **kwargs).all())


TENSOR_METHODS: dict[str, Callable[..., Any]] = {
    "equal": _equal,
    "allclose": _allclose,
    "is_nonzero": truth,
    "new_tensor": lambda x, data, dtype=None, **ignored: literals.tensor_from(data, dtype or x.dtype),
    "split": lambda x, split_size, dim=0: call_native(
        torch.split_with_sizes if isinstance(split_size, list | tuple) else torch.ops.aten.split, x, split_size, dim
    ),
    "unflatten": lambda x, dim, sizes: call_native(torch.unflatten, x, dim, sizes),
}


@_replaces(torch.cond)
def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    return branch(pred, lambda: _callee(true_fn)(*operands), lambda: _callee(false_fn)(*operands))


@_replaces(torch.while_loop)
def _while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    state = [tuple(carried_inputs)]

    def step() -> bool:
        state[0] = tuple(_callee(body_fn)(*state[0]))
        return True

    body = Body(step, _while_loop.__code__, False, lambda: None)
    WhileLoop([lambda: _callee(cond_fn)(*state[0])], body, lambda: None).run()
    return state[0]


@_replaces(torch._check)
def _check(condition: Any, message: Callable[[], str] = lambda: "expected a condition to hold") -> None:
    holds = expr_of(truth(condition))
    if holds is not ir.TRUE:
        builder().check(holds, "RuntimeError", str(message()))

"""A value whose very type or identity depends on the path taken: None or a tensor, one module or another."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from spritz.frontend.torch import tripwire
from spritz.frontend.torch.heap import UNBOUND, Reachable, Scope
from spritz.frontend.torch.scalars import Scalar, Symbolic, known, placeholder_text
from spritz.frontend.torch.tracer import builder
from spritz.ir import Expr


class Choice(Symbolic, Reachable):
    """``first if condition else second``. Whatever is done with it is done in a branch, to each."""

    __slots__ = ("_condition", "_first", "_second")
    _condition: Expr
    _first: Any
    _second: Any

    def __init__(self, condition: Expr, first: Any, second: Any) -> None:
        tripwire.arm()
        for name, value in zip(Choice.__slots__, (condition, first, second), strict=True):
            object.__setattr__(self, name, value)

    def reach(self, scope: Scope) -> Iterable[Any]:
        return self._first, self._second

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return for_each(self, lambda value: getattr(value, name))

    def __setattr__(self, name: str, new: Any) -> None:
        for_each(self, lambda value: setattr(value, name, new))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        from spritz.frontend.torch.hooks import callee

        return for_each(self, lambda value: callee(value)(*args, **kwargs))

    def __repr__(self) -> str:
        return placeholder_text()


def parts(choice: Choice) -> tuple[Expr, Any, Any]:
    return choice._condition, choice._first, choice._second


def narrowed(value: Any) -> Any:
    """`value` without the options that the conditions around rule out."""
    while isinstance(value, Choice) and (truth := builder().decide(value._condition)) is not None:
        value = value._first if truth else value._second
    return value


def for_each(value: Any, function: Callable[[Any], Any]) -> Any:
    """``function(value)``, where `function` never sees a `Choice`."""
    from spritz.frontend.torch.branches import branch

    if value is UNBOUND:
        raise UnboundLocalError("a variable is read that was not assigned on the path taken")
    if not isinstance(value, Choice):
        return function(value)
    condition, first, second = parts(value)
    return branch(Scalar(condition), lambda: for_each(first, function), lambda: for_each(second, function))


def settled(value: Any) -> Any:
    """`value` for code that cannot branch."""
    value = for_each(value, lambda option: option)
    if isinstance(value, Choice):
        known(Scalar(value._condition), "a variable whose type differs from path to path, used like this,")
    return value


def _distributed(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    if reflected:
        return lambda self, other: for_each(self, lambda value: function(other, value))
    return lambda self, *others: for_each(self, lambda value: function(value, *others))


for _name in "add sub mul matmul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Choice, f"__{_name}__", _distributed(getattr(operator, f"__{_name}__")))
    setattr(Choice, f"__i{_name}__", _distributed(getattr(operator, f"__i{_name}__")))
    setattr(Choice, f"__r{_name}__", _distributed(getattr(operator, f"__{_name}__"), reflected=True))
for _name in "lt le gt ge eq ne neg pos abs invert getitem setitem delitem".split():  # noqa: SIM905
    setattr(Choice, f"__{_name}__", _distributed(getattr(operator, _name)))
for _function in (bool, int, float, len, iter, hash, operator.index):
    setattr(Choice, f"__{_function.__name__}__", lambda self, convert=_function: convert(settled(self)))

"""Calls that leave rewritten code, for C or for Python that is run as it is."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from spritz import ir, ops
from spritz.frontend.torch import runs
from spritz.frontend.torch.choices import Choice, for_each
from spritz.frontend.torch.loops import plain_iterable
from spritz.frontend.torch.scalars import Scalar, known
from spritz.frontend.torch.sources import is_rewritten
from spritz.frontend.torch.tensors import Sizes, Traced, traced
from spritz.frontend.torch.tracer import Refusal, builder, current

_SEQUENCES = (tuple, list, Sizes)
_STORING = (dict, list, tuple, zip, enumerate, reversed, types.SimpleNamespace, collections.OrderedDict)
_IMPURE_MODULES = ("random", "_random", "time", "secrets", "uuid", "numpy.random")


class Couriers:
    """PyTorch's argument parsers take only real numbers. So a run-time number crosses them as an unlikely
    one, and is swapped back when the operator arrives at the dispatcher."""

    FIRST = 0x5EED << 36

    def __init__(self) -> None:
        self.sent: dict[float, Scalar] = {}
        self.arrived: set[ir.Expr] = set()

    def send(self, value: Any) -> Any:
        if not isinstance(value, Scalar):
            return value
        if value.kind is bool:
            return traced(ops.scalar(builder(), value.expr))
        courier = value.kind(self.FIRST + 1009 * len(self.sent))
        self.sent[courier] = value
        return courier

    def receive(self, value: Any) -> Any:
        if type(value) not in (int, float) or value not in self.sent:
            return value
        self.arrived.add(self.sent[value].expr)
        return self.sent[value]

    def lost(self) -> Scalar | None:
        return next((value for value in self.sent.values() if value.expr not in self.arrived), None)


def map_arguments(function: Callable[[Any], Any], value: Any, depth: int = 5) -> Any:
    """Containers are rebuilt only if something in them changes."""
    if depth and type(value) in _SEQUENCES:
        items = [map_arguments(function, item, depth - 1) for item in value]
        is_same = all(map(operator.is_, items, value))
        return value if is_same else items if type(value) is list else tuple(items)
    if depth and type(value) is dict:
        entries = {key: map_arguments(function, item, depth - 1) for key, item in value.items()}
        return value if all(map(operator.is_, entries.values(), value.values())) else entries
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_arguments(lambda leaf: found.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return found


def _module_of(function: Any) -> str:
    receiver = getattr(function, "__self__", None)
    if receiver is not None and not isinstance(receiver, types.ModuleType | type):
        return "torch" if isinstance(receiver, torch.Tensor) else type(receiver).__module__
    home = getattr(function, "__objclass__", function)
    return getattr(home, "__module__", None) or getattr(receiver, "__name__", "")


def _with_each(choice: Choice, argument: Any, function: Any, args: Any, kwargs: Any) -> Any:
    """The call with each option of `choice` in place of `argument`."""

    def call(option: Any) -> Any:
        new_args, new_kwargs = map_arguments(lambda leaf: option if leaf is argument else leaf, (args, kwargs))
        return call_native(function, *new_args, **new_kwargs)

    return for_each(choice, call)


def call_native(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """``function(*args, **kwargs)`` for a function that knows nothing of run-time values."""
    choice = next((leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, Choice)), None)
    if choice is not None:
        return _with_each(choice, choice, function, args, kwargs)
    module = _module_of(function)
    if f"{module}.".startswith(tuple(f"{name}." for name in _IMPURE_MODULES)):
        raise Refusal(f"the result of {module} would be fixed at compile time; pass it in as an argument")
    receiver = getattr(function, "__self__", None)
    if (plain := plain_iterable(receiver)) is not receiver:
        function = getattr(plain, function.__name__)
    args, kwargs = tuple(map(plain_iterable, args)), {key: plain_iterable(arg) for key, arg in kwargs.items()}
    only_stores = function in _STORING or isinstance(receiver, dict | list) or module in ("copy", "dataclasses")
    if not only_stores and any(isinstance(leaf, runs.Run) for leaf in leaves((args, kwargs))):
        raise Refusal("this function cannot take a list whose length depends on data; torch.stack it first")
    cached = function.__func__ if isinstance(function, types.MethodType) else function
    if isinstance(cached, functools._lru_cache_wrapper) and _outlives_capture(cached, args, kwargs):
        with _disable_current_modes():  # The cache must get real tensors.
            return function(*map(known, args), **{name: known(value) for name, value in kwargs.items()})
    is_compiled = not isinstance(function, types.FunctionType | types.MethodType | type)
    if module.partition(".")[0] == "torch" and (is_compiled or function in _OPERATORS):
        return _call_torch(function, args, kwargs)
    if isinstance(receiver, np.ndarray) or module.startswith("numpy"):
        args, kwargs = map_arguments(lambda leaf: known(leaf, "NumPy"), (args, kwargs))
    return function(*args, **kwargs)


def _outlives_capture(cached: Any, args: Any, kwargs: Any) -> bool:
    """Whether a later call, perhaps an eager one, could be given what this one puts in the cache."""
    is_local = isinstance(cached.__wrapped__, types.FunctionType) and is_rewritten(cached.__wrapped__.__code__)
    return not is_local and not any(isinstance(leaf, Traced) for leaf in leaves((args, kwargs)))


# Methods that Tensor has in Python, each a thin wrapper of one operator.
_OPERATORS = [
    getattr(torch.Tensor, f"__{name}__")
    for name in ("rsub", "rdiv", "rtruediv", "pow", "ipow", "rpow", "floordiv", "rfloordiv", "rmod", "contains")
]


def _call_torch(function: Any, args: Any, kwargs: Any) -> Any:
    tracer, given = current(), (args, kwargs)
    outer, tracer.couriers = tracer.couriers, (couriers := Couriers())
    try:
        args, kwargs = map_arguments(couriers.send, (args, kwargs))
        result = function(*args, **kwargs)
    except Exception as error:
        flags = (leaf for leaf in leaves(given) if isinstance(leaf, Scalar) and leaf.kind is bool)
        if isinstance(error, TypeError) and (flag := next(flags, None)) is not None:
            tracer.couriers = outer  # It is an option, such as `is_causal`, and no tensor will do for it.
            return _with_each(Choice(flag.expr, True, False), flag, function, *given)
        if couriers.lost() is None:  # Otherwise the courier may be what was rejected.
            raise
    finally:
        tracer.couriers = outer
    if (lost := couriers.lost()) is not None:
        tracer.prefer_known(lost.expr)
        name = getattr(function, "__name__", function)
        raise Refusal(f"{name} cannot take a number that depends on data here", needs=lost.expr)
    return result

"""What rewritten code calls in place of Python's own operations."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch

from spritz import ir
from spritz.frontend.torch import locations, replacements, runs
from spritz.frontend.torch.boundary import call_native
from spritz.frontend.torch.branches import branch, negation, nothing, truth
from spritz.frontend.torch.choices import Choice, for_each, parts, settled
from spritz.frontend.torch.frame import Frame
from spritz.frontend.torch.heap import ABSENT, GLOBAL_HOOKS, HOOK_TABLES, names_in
from spritz.frontend.torch.loops import Body, for_loop, indexed, plain_iterable
from spritz.frontend.torch.recursion import enter
from spritz.frontend.torch.scalars import Scalar, expr_of, is_number, known, number
from spritz.frontend.torch.sorting import ordered
from spritz.frontend.torch.sources import rewritten
from spritz.frontend.torch.subscripts import Subscripts
from spritz.frontend.torch.tensors import Traced, adopt
from spritz.frontend.torch.tracer import Interrupt, Refusal, builder, current, refuse_if_artefact

__all__ = ["Frame", "Interrupt", "branch", "negation", "truth"]

_THIS_MODULE = types.CellType(sys.modules[__name__])
_REPLACEABLE = (types.FunctionType, types.BuiltinFunctionType, type, type(torch.Tensor), type(torch.LongTensor))
_LIST_METHODS: dict[str, Callable[..., Any]] = {
    "append": list.append,
    "extend": lambda items, more: items.extend(more if runs.has_run(more) else unpackable(more)),
    "copy": list.copy,
    "clear": list.clear,
    "reverse": lambda items: items.__setitem__(slice(None), runs.backwards(items)),
    "sort": lambda items, **options: items.__setitem__(slice(None), callee(sorted)(items, **options)),
    "count": lambda items, wanted: _count(items, wanted),
    "index": lambda items, wanted, *limits: _index(items, wanted, *limits),
    "insert": lambda items, position, item: (items if known(position) == 0 else unpackable(items)).insert(
        position, item
    ),
}


def callee(function: Any) -> Any:
    """What to call instead of `function`."""
    cls = type(function)
    if cls is Choice:
        return function
    if cls in _REPLACEABLE and function in replacements.REPLACEMENTS:
        return replacements.REPLACEMENTS[function]
    if cls in (types.MethodType, types.BuiltinMethodType) and (method := _method(function)):
        return method
    if cls is types.MethodDescriptorType and function.__objclass__ is torch._C.TensorBase:
        return lambda tensor, *args, **kwargs: callee(attribute(tensor, function.__name__))(*args, **kwargs)
    if cls is types.FunctionType:
        return _python(function) or functools.partial(call_native, function)
    if cls is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, torch.jit.ScriptFunction | torch.jit.ScriptModule):
        raise Refusal("TorchScript cannot be captured; use the Python function or module that it was made from")
    if isinstance(function, torch.nn.Module) and cls.__call__ is torch.nn.Module.__call__:
        has_hooks = any(GLOBAL_HOOKS) or any(getattr(function, name) for name in HOOK_TABLES)
        return callee(function._call_impl if has_hooks else function.forward)
    if isinstance(function, type):
        return _constructor(function)
    if isinstance(call := cls.__call__ if callable(function) else None, types.FunctionType) and (twin := _python(call)):
        return functools.partial(twin, function)
    return functools.partial(call_native, function)


def _python(function: types.FunctionType) -> Any:
    twin = rewritten(function, _THIS_MODULE)
    is_new = twin is function
    if not is_new and locations.owner(function.__code__.co_filename) is not locations.Owner.SPRITZ:
        current().names.update(names_in(function.__code__))
        for scope in current().scopes:
            scope.visit(function)
    return twin and functools.partial(enter, twin)


def _method(method: Any) -> Any:
    receiver, name = method.__self__, getattr(method, "__name__", "")
    if isinstance(receiver, torch.Tensor):
        if name in replacements.TENSOR_METHODS:
            return functools.partial(replacements.TENSOR_METHODS[name], adopt(receiver))
        if name in vars(Traced):
            return getattr(adopt(receiver), name)
    if type(receiver) is list:
        if name in _LIST_METHODS:
            return functools.partial(_LIST_METHODS[name], receiver)
        if name == "pop" and runs.has_run(receiver):
            return functools.partial(runs.pop, receiver)
    if isinstance(getattr(method, "__func__", None), types.FunctionType) and (twin := _python(method.__func__)):
        return functools.partial(twin, receiver)
    return None


def _is_opaque(cls: type) -> bool:
    return cls.__module__.startswith("torch") and not cls.__module__.startswith("torch.distributions.")


def _constructor(cls: Any) -> Any:
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        return cls  # These only store what they are given.
    is_plain = type(cls).__call__ is type.__call__ and cls.__new__ is object.__new__
    if not (is_plain and isinstance(cls.__init__, types.FunctionType)) or _is_opaque(cls):
        return functools.partial(call_native, cls)

    def construct(*args: Any, **kwargs: Any) -> Any:
        instance = object.__new__(cls)
        callee(cls.__init__)(instance, *args, **kwargs)
        return instance

    return construct


def header(function: Any) -> Any:
    """`callee`, for the iterable of a ``for`` loop."""

    def call(*args: Any, **kwargs: Any) -> Any:
        is_known = isinstance(function, type) and function in replacements.HEADERS
        items = replacements.HEADERS[function](*args, **kwargs) if is_known else None
        return callee(function)(*args, **kwargs) if items is None else items

    return call


def attribute(value: Any, name: str) -> Any:
    """``value.name``, through the rewritten getter if it is a property."""
    found = getattr(type(value), name, None)
    if type(found) is property and isinstance(found.fget, types.FunctionType) and (twin := _python(found.fget)):
        try:
            return twin(value)
        except AttributeError:
            if not hasattr(type(value), "__getattr__"):
                raise
            return type(value).__getattr__(value, name)
    return getattr(value, name)


def subscriptable(container: Any) -> Any:
    if isinstance(container, torch.Tensor):
        return adopt(container)
    if isinstance(container, Choice):
        return _ChoiceSubscripts(container)
    return Subscripts(container, callee)


@dataclasses.dataclass
class _ChoiceSubscripts:
    choice: Choice

    def __getitem__(self, key: Any) -> Any:
        return for_each(self.choice, lambda option: subscriptable(option)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        for_each(self.choice, lambda option: subscriptable(option).__setitem__(key, value))


def unpackable(value: Any) -> Any:
    if isinstance(value, Choice):
        value = settled(for_each(value, lambda option: tuple(plain_iterable(option))))
    return plain_iterable(value)


def unzip(function: Any, items: Any, **options: Any) -> Any:
    """The right side of ``a, b = zip(*items)``."""
    run = runs.gathered(items) if function is zip and runs.has_run(items) else None
    if not isinstance(run, runs.Records):
        return callee(function)(*unpackable(items), **options)
    builder().check(expr_of(run.count() > 0), "ValueError", "not enough values to unpack")
    return iter([(column,) for column in run.columns])


def matchable(value: Any) -> Any:
    return known(runs.spelled_out(settled(value)), "the subject of `match`")


def comprehend(iterable: Any, each: Callable[[Any], list[list[Any]]]) -> list[Any]:
    """A list comprehension. `each` gives, in a list, the items that one element adds."""
    items = indexed(iterable) if not isinstance(iterable, Choice) else None
    result: list[Any] = []

    def step(element: Any) -> bool:
        result.extend(settled(each(element)[0]))
        return True

    if items is None or (isinstance(items.length, int) and items.length <= runs.SHORT):
        for element in unpackable(iterable):
            step(element)
    else:
        for_loop(items, Body(step, each.__code__, False, nothing))
    return result


def search(function: Any, iterable: Any, test: Any, element: Any, *rest: Any) -> Any:
    """``function((element(item) for item in iterable if test(item)), *rest)``, by the name any, all or next."""
    tracer = current()
    if function not in (any, all, next) or len(rest) > (function is next) or tracer.hints.plain_iteration:
        return callee(function)((element(item) for item in unpackable(iterable) if test(item)), *rest)
    tracer.replaced_iteration |= indexed(iterable) is not None
    first: list[Any] = [*rest] or [ABSENT]

    def matches(item: Any) -> Any:
        if function is not next:
            return (truth if function is any else negation)(element(item))
        first[0] = element(item)
        return True

    def fail() -> None:
        raise raising(StopIteration)

    found = replacements.search(
        iterable, lambda item: and_(lambda: test(item), lambda: matches(item)), element.__code__
    )
    if function is not next:
        return found if function is any else negation(found)
    branch(bool(rest) or found, nothing, fail)
    return first[0]


def and_(first: Callable[[], Any], *rest: Callable[[], Any]) -> Any:
    value = first()
    return branch(value, lambda: and_(*rest), lambda: _as_known(value, False)) if rest else value


def or_(first: Callable[[], Any], *rest: Callable[[], Any]) -> Any:
    value = first()
    return branch(value, lambda: _as_known(value, True), lambda: or_(*rest)) if rest else value


def _as_known(value: Any, truth: bool) -> Any:
    return truth if isinstance(value, Scalar) and value.kind is bool else value


def _is(left: Any, right: Any) -> Any:
    if left is right and not isinstance(left, Choice):
        return True
    if isinstance(left, Choice):
        # Without a branch, so that the result names the choice's own condition.
        condition, *options = parts(left)
        return number(ir.select(condition, *(expr_of(_is(option, right)) for option in options)))
    if isinstance(right, Choice):
        return _is(right, left)
    if isinstance(left, Scalar) or isinstance(right, Scalar):
        kinds = [value.kind if isinstance(value, Scalar) else type(value) for value in (left, right)]
        return kinds[0] is kinds[1] and left == right
    if isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor):
        adopt(left).require_identity(adopt(right))
        return adopt(left) is adopt(right)
    return False


def _numbers(items: Any) -> Traced | None:
    """A list of like numbers as a vector."""
    run = runs.gathered(items) if all(is_number(item) or isinstance(item, runs.Run) for item in items) else None
    return run.rows if run is not None and run.numbers else None


def _matches(items: list[Any], wanted: Any) -> Any:
    """Which of a list's numbers equal `wanted`, if that depends on data. Otherwise None."""
    if not is_number(wanted) or not any(isinstance(value, Scalar | runs.Run) for value in (wanted, *items)):
        return None
    numbers = _numbers(items)
    if numbers is not None and expr_of(wanted).dtype == ir.FLOAT64:
        numbers = adopt(numbers.double())
    return None if numbers is None else callee(torch.eq)(numbers, wanted)


def _count(items: list[Any], wanted: Any) -> Any:
    matches = _matches(items, wanted)
    return unpackable(items).count(wanted) if matches is None else matches.sum().item()


def _index(items: list[Any], wanted: Any, *limits: Any) -> Any:
    if limits or (matches := _matches(items, wanted)) is None:
        return unpackable(items).index(wanted, *limits)
    builder().check(expr_of(matches.any().item()), "ValueError", "the value is not in the list")
    return matches.int().argmax().item()


def _equals(left: Any, right: Any) -> Any:
    if not any(isinstance(left, cls) and isinstance(right, cls) for cls in (tuple, list)):
        return left == right
    if runs.has_run(left) or runs.has_run(right):
        if not len(left) or not len(right):
            return runs.length(left) == runs.length(right)
        if (ours := _numbers(left)) is not None and (theirs := _numbers(right)) is not None:
            return callee(torch.equal)(ours, theirs)
        left, right = runs.spelled_out(left), runs.spelled_out(right)
    if len(left) == len(right) and all(map(is_number, (*left, *right))):
        return replacements.all_equal(left, right)
    return left == right


def _differs(left: Any, right: Any) -> Any:
    is_sequence = isinstance(left, tuple | list) and isinstance(right, tuple | list)
    return negation(_equals(left, right)) if is_sequence else left != right


def _contains(item: Any, container: Any) -> Any:
    if isinstance(container, Choice):
        return for_each(container, lambda option: _contains(item, option))
    if isinstance(item, Choice):
        return for_each(item, lambda option: _contains(option, container))
    if isinstance(container, torch.Tensor):
        return truth((container == item).any())
    if isinstance(method := getattr(type(container), "__contains__", None), types.FunctionType):
        return truth(callee(method)(container, item))
    if runs.has_run(container) and (run := runs.gathered(container)) is not None and run.numbers:
        return _contains(item, run.rows)
    if isinstance(container, range) and isinstance(item, Scalar) and item.kind is int:
        low, high = sorted((container[0], container[-1])) if container else (0, -1)
        return (item >= low) & (item <= high) & ((item - low) % abs(container.step) == 0)
    container = plain_iterable(container)
    searched = list | tuple | set | frozenset | dict if isinstance(item, Scalar) else list | tuple
    if isinstance(container, searched) and any(isinstance(v, Scalar | torch.Tensor) for v in (item, *container)):
        tests = (lambda other=other: other is item or truth(other == item) for other in container)
        return or_(*tests, lambda: False)
    return item in container


_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": _equals,
    "NotEq": _differs,
    "Lt": functools.partial(ordered, operator.lt),
    "LtE": functools.partial(ordered, operator.le),
    "Gt": functools.partial(ordered, operator.gt),
    "GtE": functools.partial(ordered, operator.ge),
    "Is": _is,
    "IsNot": lambda left, right: negation(_is(left, right)),
    "In": _contains,
    "NotIn": lambda item, container: negation(_contains(item, container)),
}


def compare(left: Any, name: str, right: Any, *rest: Any) -> Any:
    """`rest` continues a chain: a name, a function that gives the next operand, and so on."""
    if name not in ("Eq", "NotEq", "In", "NotIn", "Is", "IsNot"):
        left, right = runs.spelled_out(left), runs.spelled_out(right)
    result = _COMPARISONS[name](left, right)
    return and_(lambda: result, lambda: compare(right, rest[0], rest[1](), *rest[2:])) if rest else result


def wording(message: Callable[[], Any]) -> Any:
    """Run code whose text is for people, so that it may mention run-time values."""
    tracer = current()
    tracer.wording += 1
    try:
        return message()
    finally:
        tracer.wording -= 1


def raising(make: Callable[[], Any]) -> BaseException:
    error = wording(make)
    error = error() if isinstance(error, type) else error
    current().raised.append(error)
    return error


def assert_(condition: Any, *message: Callable[[], Any]) -> None:
    def fail() -> None:
        raise raising(lambda: AssertionError(*(part() for part in message)))

    branch(negation(condition), fail, nothing)


@contextlib.contextmanager
def catching(classes: Callable[[], Any]) -> Iterator[None]:
    handlers = builder().handlers
    handlers.append(classes)
    try:
        yield
    except Exception as error:
        refuse_if_artefact(error)
        raise
    finally:
        handlers.pop()


def managed(manager: Any) -> Any:
    if not isinstance(manager, contextlib.suppress):
        return manager
    stack = contextlib.ExitStack()
    stack.enter_context(manager)
    stack.enter_context(catching(lambda: vars(manager)["_exceptions"]))
    return stack

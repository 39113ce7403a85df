"""The state of one run of the model, and the ways in which a run is cut short."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any

import numpy as np

from spritz import ir
from spritz.errors import FAULTS, CapacityError, UnsupportedError
from spritz.frontend.torch import locations
from spritz.ir import Builder, Check, Compute, Const, Expr, Op, Region, Value
from spritz.ir.algebra import substitute
from spritz.ir.evaluate import evaluate
from spritz.ir.expr import is_apply, loads
from spritz.ops import ShapeError

if TYPE_CHECKING:
    from spritz.frontend.torch.heap import Scope


class Interrupt(BaseException):
    """Not an Exception, so that the model's own handlers let it pass."""


class Restart(Interrupt):
    """The `Hints` have changed: run the model again from the start."""


class Diverged(Interrupt):
    """Nothing after this point can run, because the graph has raised by then."""


class Refusal(Interrupt):
    """Something cannot be captured exactly. Unless another way is found, it becomes an UnsupportedError."""

    def __init__(self, message: str, *, needs: Expr | None = None, where: str = "") -> None:
        super().__init__(f"{where or locations.here()}: {message}")
        self.needs = needs
        """The run-time value that Python wanted to see."""


@dataclass
class Hints:
    """What earlier runs of the same capture have learned. Each hint is set once, so restarts end."""

    pinned: set[int] = field(default_factory=set)
    """The slots of number arguments to fix at compile time."""
    unsteady: set[int] = field(default_factory=set)
    """Those that have changed too often to be fixed merely because they are sizes."""
    unrolled: set[CodeType] = field(default_factory=set)
    functions: set[CodeType] = field(default_factory=set)
    """Code that recurses under a run-time condition."""
    inlined: dict[CodeType, Refusal] = field(default_factory=dict)
    """Such code that could not be made a function, and why."""
    track_tensors: bool = False
    """Whether the graph works out at run time which tensors are one."""
    track_containers: bool = False
    """Whether a list or object that is replaced on some paths stays apart from its replacement."""
    plain_iteration: bool = False
    """Whether Python itself runs over lists of tensors and generator expressions, which unrolls them."""


class Recorder(Builder):
    """A builder that knows where each value is visible, what holds there, and what is constant."""

    def __init__(self) -> None:
        super().__init__()
        self.facts: dict[Region, dict[Expr, Expr]] = {self.main: {}}  # Its keys are the open regions.
        self.homes: dict[Value, Region] = {}
        self.spliced: dict[Region, Region] = {}
        self.recipes: dict[Value, Compute | np.ndarray] = {}
        self.known_elements: dict[Expr, Expr] = {}
        """Loads whose values follow from shapes."""
        self.handlers: list[Callable[[], Any]] = []
        """For each ``try`` that is running, what gives the exception classes that it catches."""

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        self.homes.update(dict.fromkeys(region.params, region))
        self.facts[region] = dict(self.facts[self.region])
        try:
            with super().inside(region):
                yield region
        finally:
            del self.facts[region]

    def emit(self, op: Op) -> list[Value]:
        self.homes.update(dict.fromkeys(op.results, self.region))
        if isinstance(op, Compute) and all(v.data is not None or v in self.recipes for v in op.arguments()):
            self.recipes.update(dict.fromkeys(op.results, op))
        return super().emit(op)

    def splice(self, region: Region) -> None:
        """Make the operations of a closed region part of the open one."""
        self.region.ops += region.ops
        self.spliced[region] = self.region

    def is_open(self, region: Region) -> bool:
        while region in self.spliced:
            region = self.spliced[region]
        return region in self.facts

    def sees(self, expr: Expr) -> bool:
        return all(self.is_open(self.homes.get(node.source, self.main)) for node in loads([expr]))

    def assume(self, condition: Expr, truth: bool = True) -> None:
        if is_apply(condition, "not"):
            self.assume(condition.args[0], not truth)
        elif not isinstance(condition, Const):
            self.facts[self.region][condition] = Const(truth, ir.BOOL)
            if is_apply(condition, "and" if truth else "or"):
                for part in condition.args:
                    self.assume(part, truth)

    def decide(self, condition: Expr) -> bool | None:
        """The condition's value here, if it is known."""
        (simple,) = substitute([condition], self.facts[self.region])
        return bool(simple.value) if isinstance(simple, Const) else None

    def check(self, condition: Expr, error: str, message: str) -> None:
        if condition is ir.FALSE and error != CapacityError.__name__:
            current().raised.append(FAULTS[error](message))
            raise current().raised[-1]
        self.fail_unless(condition, FAULTS[error], f"{message} ({locations.short_here()})")

    def fail_unless(self, condition: Expr, error: type[Exception], message: str) -> None:
        if not condition.reduces and self.decide(condition):
            return
        if error is not CapacityError and any(issubclass(error, caught()) for caught in self.handlers):
            raise Refusal(
                f"whether this raises {error.__name__} depends on data, and the model would catch it; "
                "test the condition with `if` instead"
            )
        name = next((cls.__name__ for cls in error.__mro__ if cls in FAULTS.values()), "RuntimeError")
        self.emit(Check([], self.scalar(condition), name, message))
        if not condition.reduces:
            self.assume(condition)

    def constant_data(self, value: Value) -> np.ndarray | None:
        """The elements of `value`, if they follow from constants alone."""
        if value not in self.recipes:
            return value.data

        def lookup(operand: Value) -> Any:
            return self.recipes.get(operand, operand.data)

        pending = [value]
        while pending:
            recipe = lookup(pending[-1])
            if not isinstance(recipe, Compute):
                pending.pop()
            elif missing := [v for v in recipe.arguments() if isinstance(lookup(v), Compute)]:
                pending += missing
            else:
                self.recipes.update(zip(recipe.results, evaluate(recipe, lookup), strict=True))
        data: np.ndarray = lookup(value)
        return data


class Tracer:
    def __init__(self, hints: Hints, room: int, exceeded: frozenset[str]) -> None:
        self.hints = hints
        self.room = room
        self.exceeded = exceeded
        self.builder = Recorder()
        self.serials = itertools.count()
        self.scopes: list[Scope] = []
        self.uncertainty = 0
        """How many of the open regions may or may not run."""
        self.tensor_operations = 0
        self.weights: dict[int, tuple[Any, Any]] = {}
        """By id, each real tensor that the model used, with the traced one that stands for it."""
        self.constants: dict[Any, Value] = {}
        self.numbers: dict[Value, int] = {}
        """The parameters that are Python numbers, with their slots."""
        self.loop_results: dict[Value, CodeType] = {}
        """Numbers that would be known if this loop were unrolled."""
        self.unrollable: set[CodeType] = set()
        """The short loops that became regions."""
        self.loop_counters: dict[Value, int] = {}
        """The counters of open loops that could be unrolled, with their trips."""
        self.calls: list[Any] = []
        self.copies: list[tuple[Region, Any, Any, str]] = []
        """Containers that stand for one another and so must not change, each with its contents."""
        self.spent: list[Any] = []
        """Iterators that have advanced by an amount that depends on data."""
        self.raised: list[BaseException] = []
        self.exceptions: dict[str, Exception] = {}
        """What the model raises, by the message of the check that stands for it."""
        self.couriers: Any = None
        self.wording = 0
        """Positive while the text of a message is being put together."""
        self.names = {"forward", "__call__"}
        """Those of the attributes that the model may have looked for."""
        self.uses_layout = False
        self.uses_identity = False
        self.replaced_iteration = False

    def prefer_known(self, expr: Expr, *, as_size: bool = False) -> None:
        """Restart if there is a way to know `expr` at compile time."""
        sources = {node.source for node in loads([expr])}
        if not all(source in self.numbers or source in self.loop_results for source in sources):
            return
        slots = {self.numbers[source] for source in sources if source in self.numbers}
        if sources and not (as_size and slots & self.hints.unsteady):
            self.hints.pinned |= slots
            self.hints.unrolled.update(self.loop_results[v] for v in sources if v in self.loop_results)
            raise Restart

    def speculate(self, condition: Expr, what: str) -> bool:
        """Whether to rely on `condition`. If a run breaks it, the next capture does not."""
        if isinstance(condition, Const):
            return bool(condition.value)
        if f"{what} ({locations.short_here()})" in self.exceeded:
            return False
        self.builder.check(condition, CapacityError.__name__, what)
        return True

    def is_genuine(self, error: Exception) -> bool:
        """Whether eager PyTorch would raise `error` too, as opposed to tripping over a traced value."""
        if any(error is raised for raised in self.raised):
            return True
        if isinstance(error, ShapeError | LookupError | ZeroDivisionError | NameError | OverflowError):
            return True
        return isinstance(error, TypeError | AttributeError) and "NoneType" in str(error)

    def raise_unless(self, condition: Expr, error: Exception) -> None:
        """A check whose exception is of a class that the IR does not have."""
        message = f"{error} ({locations.short_here()})"
        self.exceptions[message] = error
        self.builder.fail_unless(condition, type(error), message)

    def fail(self, error: Exception) -> None:
        """Make the graph raise `error` here."""
        self.wording += 1
        error.args = tuple(str(arg) if hasattr(arg, "__torch_function__") else arg for arg in error.args)
        self.wording -= 1
        refuse_if_artefact(error)
        where = locations.raised_at(error.__traceback__)
        if not self.is_genuine(error):
            message = f"on a path that depends on data, this raised {type(error).__name__}: {error}"
            raise Refusal(message, where=where) from error
        message = f"{error} ({where.rpartition('/')[2].removesuffix(')')})".lstrip()
        self.exceptions[message] = error.with_traceback(None)
        self.builder.fail_unless(ir.FALSE, type(error), message)


_STAND_INS = re.compile(r"\b(Scalar|Choice|Run|Indexed|Traced|Sizes|Marker|Subscripts)\b")


def refuse_if_artefact(error: Exception) -> None:
    """An exception that is about tracing must not pass for the model's own."""
    where = locations.raised_at(error.__traceback__)
    if isinstance(error, UnsupportedError):
        raise Refusal(str(error), where=where) from None
    if isinstance(error, TypeError | AttributeError) and _STAND_INS.search(str(error)):
        raise Refusal(f"a value that depends on data cannot be used like this: {error}", where=where) from error


_active: list[Tracer] = []


@contextmanager
def activated(tracer: Tracer) -> Iterator[None]:
    _active.append(tracer)
    try:
        yield
    finally:
        _active.pop()


def current() -> Tracer:
    if not _active:
        raise UnsupportedError("a value from inside a captured model was used after the capture")
    return _active[-1]


def is_capturing() -> bool:
    return bool(_active)


def builder() -> Recorder:
    return current().builder

"""Kernels as the renderer takes them: plain loops, conditions and writes to flat memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from spritz.ir.algebra import FALSE, TRUE, substitute
from spritz.ir.expr import Expr, Var
from spritz.kernels.access import Slot
from spritz.kernels.nest import Assign, Kind, map_assigns


@dataclass(frozen=True)
class Writes:
    """Assignments to slots, where `guard` holds. All reads come first."""

    assigns: tuple[Assign, ...]
    guard: Expr = TRUE
    init: tuple[Assign, ...] = ()
    """Only a reduction across GPU threads still has one."""

    def expressions(self) -> list[Expr]:
        return [self.guard, *(expr for assign in self.assigns for expr in assign.expressions())]


@dataclass(frozen=True)
class Range:
    var: Var
    kind: Kind
    body: Body


@dataclass(frozen=True)
class Tasks:
    """This worker's share of the uTasks, one for each point of `vars`."""

    vars: tuple[Var, ...]
    body: Body
    leading: Expr | None = None
    """If a run-time size decides it, how many values of the first variable there are to share out."""


@dataclass(frozen=True)
class When:
    condition: Expr
    body: Body


@dataclass(frozen=True)
class Let:
    var: Var
    value: Expr
    body: Body


@dataclass(frozen=True)
class Declare:
    """A temporary for `body`."""

    slot: Slot
    body: Body


@dataclass(frozen=True)
class Prefetch:
    slot: Slot
    offset: Expr
    writes: bool = False


@dataclass(frozen=True)
class Sync:
    """The threads of a GPU block wait for each other."""


Statement = Writes | Range | Tasks | When | Let | Declare | Prefetch | Sync
Body = tuple[Statement, ...]


def walk_body(body: Body, around: tuple[Range, ...] = ()) -> Iterator[tuple[Statement, tuple[Range, ...]]]:
    """Each statement with the ranges around it, outermost first."""
    for statement in body:
        yield statement, around
        if isinstance(statement, Range | Tasks | When | Let | Declare):
            yield from walk_body(statement.body, (*around, statement) if isinstance(statement, Range) else around)


def substitute_body(body: Body, mapping: Mapping[Var, Expr]) -> Body:
    """`body` with variables replaced, and without what then never runs."""

    def moved(exprs: list[Expr]) -> list[Expr]:
        return substitute(exprs, mapping)

    result: list[Statement] = []
    for statement in body:
        match statement:
            case Writes() if (guard := moved([statement.guard])[0]) is not FALSE:
                result.append(Writes(map_assigns(statement.assigns, moved), guard, map_assigns(statement.init, moved)))
            case Range() | Declare() if inner := substitute_body(statement.body, mapping):
                result.append(replace(statement, body=inner))
            case When() if (condition := moved([statement.condition])[0]) is not FALSE:
                inner = substitute_body(statement.body, mapping)
                result += inner if condition is TRUE or not inner else [When(condition, inner)]
            case Prefetch():
                result.append(replace(statement, offset=moved([statement.offset])[0]))
            case Sync():
                result.append(statement)
            case Tasks() | Let():
                raise AssertionError("uTasks are outermost, and no variable from outside reaches them")
    return tuple(result)

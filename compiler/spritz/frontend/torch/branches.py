"""Conditions, and the `If` that one becomes when it depends on data."""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from spritz import ir
from spritz.frontend.torch import locations, runs
from spritz.frontend.torch.choices import Choice, for_each
from spritz.frontend.torch.frozen import Freezer, Node
from spritz.frontend.torch.heap import Scope, Slot
from spritz.frontend.torch.plans import Plan, carriable, check_copies
from spritz.frontend.torch.scalars import Scalar, expr_of, number
from spritz.frontend.torch.tensors import adopt
from spritz.frontend.torch.tracer import Diverged, builder, current
from spritz.ir import BOOL, Check, Compute, Expr, If, Region


def truth(value: Any) -> Any:
    """``bool(value)``: a bool, or a `Scalar`."""
    if value is True or value is False:
        return value
    if isinstance(value, Choice):
        return for_each(value, truth)
    if isinstance(value, torch.Tensor):
        value = adopt(value).item()
    elif runs.has_run(value):
        value = runs.length(value)
    elif not isinstance(value, Scalar):
        method = getattr(type(value), "__bool__", None) or getattr(type(value), "__len__", None)
        if isinstance(method, types.FunctionType):
            from spritz.frontend.torch.hooks import callee

            return truth(callee(method)(value))
    if not isinstance(value, Scalar):
        return bool(value)
    condition = ir.cast(value.expr, BOOL)
    decided = builder().decide(condition)
    return number(condition) if decided is None else decided


def negation(value: Any) -> Any:
    return number(~expr_of(truth(value)))


@dataclass
class Outcome:
    """What came of running code in a region. The heap is as it was before."""

    region: Region
    changes: dict[Slot, Any]
    result: Any = None
    returns: bool = True

    def freeze(self, scope: Scope, slots: list[Slot]) -> list[Node]:
        with scope.applied(self.changes):
            freezer = Freezer(scope)
            return [*freezer.slots(slots), freezer(self.result)]


def attempt(scope: Scope, region: Region, code: Callable[[], Any], *, uncertain: bool = True) -> Outcome:
    """Run `code` in `region`. An exception from it becomes a check there."""
    tracer = current()
    tracer.uncertainty += uncertain
    try:
        with tracer.builder.inside(region), scope.trial() as changes:
            try:
                outcome = Outcome(region, changes, code())
                check_copies()
                return outcome
            except Diverged:
                pass
            except Exception as error:
                tracer.fail(error)
            return Outcome(region, changes, returns=False)
    finally:
        tracer.uncertainty -= uncertain


def is_harmless(code: Callable[[], Any]) -> bool:
    """Whether `code` only computes, so that running it needlessly changes nothing."""
    outcome = attempt(Scope([code]), Region(), code)
    return outcome.returns and not outcome.changes and all(isinstance(op, Compute) for op in outcome.region.ops)


def branch(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """``then() if condition else otherwise()``."""
    condition = truth(condition)
    if not isinstance(condition, Scalar):
        return then() if condition else otherwise()
    graph, scope = builder(), Scope([then, otherwise])

    def arm(code: Callable[[], Any], holds: bool) -> Outcome:
        def run() -> Any:
            graph.assume(condition.expr, holds)
            return code()

        return attempt(scope, Region(), run)

    first = arm(then, True)
    if not first.returns:
        _rule_out(condition.expr, first.region)
        return otherwise()
    second = arm(otherwise, False)
    if not second.returns:
        _rule_out(~condition.expr, second.region)
        graph.splice(first.region)
        for slot, value in first.changes.items():
            slot.write(value)
        return first.result

    slots = carriable([*first.changes, *second.changes])
    states = [outcome.freeze(scope, slots) for outcome in (first, second)]
    plan = Plan(states)
    for outcome, state in zip((first, second), states, strict=True):
        with graph.inside(outcome.region):
            outcome.region.results = plan.pack(state)
    flag, results = graph.scalar(condition.expr), plan.new_values()
    if results or first.region.ops or second.region.ops:
        graph.emit(If(results, flag, first.region, second.region, origin=f"if {locations.short_here()}"))
    (result,), _ = plan.arrive(results, slots)
    return result


def _rule_out(condition: Expr, region: Region) -> None:
    """Run `region`, which always raises, if `condition` holds."""
    graph = builder()
    effects = [op for op in region.ops if not isinstance(op, Compute)]
    if len(effects) == 1 and isinstance(effects[0], Check):
        graph.emit(Check([], graph.scalar(~condition), effects[0].error, effects[0].message))
    else:
        graph.emit(If([], graph.scalar(condition), region, Region()))
    graph.assume(condition, False)


def nothing() -> None:
    """An arm that is empty."""

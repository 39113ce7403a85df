"""Tracing a loop's body once, for all trips.

The body runs on the state as it is. What it changes is then made general, and it runs again, until the
state at its end fits the patterns that it started from.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from spritz import ir
from spritz.frontend.torch import locations
from spritz.frontend.torch.branches import Outcome, attempt
from spritz.frontend.torch.frozen import Freezer, Node
from spritz.frontend.torch.heap import Scope, Slot
from spritz.frontend.torch.plans import Mismatch, Plan, Trips, carriable
from spritz.frontend.torch.scalars import expr_of
from spritz.frontend.torch.storage import StaleRead
from spritz.frontend.torch.tracer import Diverged, Interrupt, Refusal, builder, current
from spritz.ir import INT64, UNBOUNDED, Const, Expr, Loop, Region, Type, Value

MAX_ATTEMPTS = 64
REACHABLE = 2**48
"""No run gets to this many trips, so a counter times a small step needs no overflow check."""
_ROOMY = 1024  # What grows in a loop that may end early gets room for all trips only up to here.


class Peel(Interrupt):
    """The first trip differs from the others, so it should run by itself."""


class Unroll(Interrupt):
    """Running the trips one by one would give the better program."""


class History:
    """The states of one point in the program, over attempts that know of ever more slots."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.slots: list[Slot] = []
        self.initial: list[Node] = []
        self.freezer = Freezer(scope)

    def learn(self, *outcomes: Outcome) -> None:
        slots = carriable([*self.slots, *(slot for outcome in outcomes for slot in outcome.changes)])
        self.initial += self.freezer.slots(slots[len(self.slots) :])
        self.slots = slots

    def completed(self, nodes: Sequence[Node]) -> list[Node]:
        """`nodes`, and the initial ones for slots that were not known to change at the time."""
        return [*nodes, *self.initial[len(nodes) :]]


@dataclass
class LoopTrace:
    """`trip(counter)` runs the body and says whether to go on."""

    trips: Expr
    trip: Callable[[Expr], Any]
    site: CodeType
    may_peel: bool
    may_leave: bool
    can_unroll: bool = False
    starts_known: bool = False
    """Whether the first trip could simply be run, should it do nothing with tensors."""

    def converge(self) -> None:
        """Raises, with nothing changed, if this is better not a region, or cannot be one."""
        tracer = current()
        self.scope = Scope([self.trip])
        self.history = History(self.scope)
        self.bound = bound = max(min(self.trips.bounds[1], REACHABLE), 1)
        is_exact = isinstance(self.trips, Const) and not self.may_leave and bound < REACHABLE
        self.limit = bound if is_exact or bound <= max(_ROOMY, tracer.room) else tracer.room
        self.plan = Plan([[]])
        ends: list[list[Node]] = []
        counters: list[Expr] = []
        for _ in range(MAX_ATTEMPTS):
            operations = tracer.tensor_operations
            self._attempt()
            if not self.outcome.returns and not ends:
                self.end: list[Node] | None = None
                return
            is_plain = tracer.tensor_operations == operations
            if not ends and is_plain and (self.can_unroll or (self.starts_known and not self.outcome.region.ops)):
                raise Unroll
            if not self.outcome.returns:
                raise Refusal("this loop raises an exception on every trip")
            self.history.learn(self.outcome)
            *self.end, _ = self.outcome.freeze(self.scope, self.history.slots)
            ends.append(self.end)
            counters.append(self.counter)
            plan = self._plan([self.history.initial, *map(self.history.completed, ends)], counters)
            is_stable, self.plan = plan.matches(self.plan), plan
            if is_stable:
                return
            if plan.changes_type and len(ends) > 8:
                break
        raise Refusal("the state of this loop changes its structure on every trip; keep it in tensors")

    def _plan(self, states: list[list[Node]], counters: list[Expr]) -> Plan:
        try:
            plan = Plan(states, widen=True, trips=Trips(counters, self.limit))
        except Mismatch:
            if self.may_peel:
                raise Peel from None
            raise
        if self.may_peel and (plan.changes_type or plan.changes_shape):
            raise Peel
        if plan.changes_shape and self.can_unroll and self.bound <= 64:
            raise Unroll
        return plan

    def _attempt(self) -> None:
        tracer = current()
        index = Value(Type(INT64), "index", bounds=(0, self.bound - 1))
        region = Region([index, *self.plan.new_values()])

        def run() -> Any:
            self.counter = ir.load(index)
            if self.plan.grows_by_steps and self.limit < self.bound:
                message = f"what grows in this loop has room for {self.limit} trips"
                tracer.builder.check(self.counter < self.limit, "CapacityError", message)
                self.counter = _named(ir.apply("min", self.counter, self.limit - 1))
            self.plan.arrive(region.params[1:], self.history.slots, counter=self.counter, is_final=False)
            return self.trip(self.counter)

        if self.can_unroll:
            tracer.loop_counters[index] = self.bound
        try:
            self.outcome = attempt(self.scope, region, run, uncertain=not self.can_unroll)
        except StaleRead:
            if self.may_peel:
                raise Peel from None
            raise

    def emit(self) -> None:
        graph, region, plan = builder(), self.outcome.region, self.plan
        trips, origin = graph.scalar(self.trips), f"loop {locations.short_here()}"
        if self.end is None:
            region.results = [ir.constant(False)]
            graph.emit(Loop([], trips, ir.constant(True), [], region, origin=origin))
            if self.trips.bounds[0] > 0:
                raise Diverged
            return
        inits = plan.pack(self.history.initial)
        with graph.inside(region):
            again = expr_of(self.outcome.result)
            yields = plan.pack(self.end, renumber_from=self.scope.serial)
            region.results = [graph.scalar(again), *yields]
            results = plan.new_values()
            most = self.limit if plan.grows_by_steps else self.bound
            count = ir.apply("min", ir.apply("max", self.trips, 0), most)
            if again is not ir.TRUE:
                inits.append(ir.constant(0, INT64))
                region.params.append(Value(Type(INT64), bounds=(0, most)))
                region.results.append(graph.scalar(self.counter + 1))
                results.append(Value(Type(INT64), "trips", bounds=(int(self.trips.bounds[0] > 0), most)))
                count = ir.load(results[-1])
        graph.emit(Loop(results, trips, ir.constant(True), inits, region, origin=origin))
        states = None
        if self.trips.bounds[0] > 0:
            states = range(1, plan.state_count)
            results = [_narrowed(result, last) for result, last in zip(results, yields, strict=False)]
        if self.can_unroll and self.bound <= 256:
            current().unrollable.add(self.site)
            current().loop_results.update(dict.fromkeys(results, self.site))
        plan.arrive(results, self.history.slots, counter=_named(count), states=states)


def _named(expr: Expr) -> Expr:
    """`expr` as one scalar, so that sums with it stay simple."""
    return ir.load(builder().scalar(expr))


def _narrowed(result: Value, last: Value) -> Value:
    """A loop that runs at least once gives what its body gives."""
    if last.shape:
        return result
    if last.data is not None:
        return last
    result.bounds = (max(result.bounds[0], last.bounds[0]), min(result.bounds[1], last.bounds[1]))
    return result


def endless(entered: Any) -> Expr:
    """The trips of a ``while`` loop."""
    return ir.select(expr_of(entered), UNBOUNDED, 0)

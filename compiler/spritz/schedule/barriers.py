"""Barriers, only where one worker touches memory that another has touched since the last, and one writes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from spritz.ir.value import Bounds
from spritz.schedule.binding import Binding
from spritz.schedule.plan import Barrier, Branch, Buffer, Invoke, Plan, Repeat, Routine, Step, Task, walk_steps


class Access(NamedTuple):
    buffer: Buffer | None
    """None stands for whatever a caller or callee did."""
    writes: bool
    solo: bool = False
    parts: tuple[Bounds, ...] = ()
    """The elements that each worker touches, if known."""


Pending = frozenset[Access]

_NOTHING: Pending = frozenset()
_UNKNOWN: Pending = frozenset([Access(None, True)])


def insert_barriers(plan: Plan, binding: Binding | None = None) -> None:
    """With the kernels' `binding`, workers that keep to their own parts of a tensor need not wait."""
    for routine in plan.routines:
        analysis = _Analysis(routine, binding)
        routine.steps, _ = analysis.sequence(routine.steps, _NOTHING if routine is plan.main else _UNKNOWN)


def _overlap(one: Buffer | None, other: Buffer | None) -> bool:
    if one is None or other is None or one is other:
        return True
    if one.ring is other.ring or not one.space == other.space == "shared":
        return False
    start, other_start = one.ring[0].offset, other.ring[0].offset
    return start < other.ring[-1].offset + other.nbytes and other_start < one.ring[-1].offset + one.nbytes


def _same_worker(one: Access, other: Access) -> bool:
    """Whether any element that both touch is touched by one worker only."""
    if one.solo and other.solo:
        return True
    if one.buffer is None or other.buffer is None or not one.parts or not other.parts:
        return False
    places = {(b.offset, b.type.dtype) if len(b.ring) == 1 else b for b in (one.buffer, other.buffer)}
    return len(places) == 1 and not any(
        first <= other_last and other_first <= last
        for worker, (first, last) in enumerate(one.parts)
        for other_first, other_last in (*other.parts[:worker], *other.parts[worker + 1 :])
    )


def _conflict(pending: Pending, accesses: Pending) -> bool:
    return any(
        (old.writes or new.writes) and _overlap(old.buffer, new.buffer) and not _same_worker(old, new)
        for old in pending
        for new in accesses
    )


def count_barriers(steps: Sequence[Step]) -> int:
    return sum(isinstance(step, Barrier) for step in walk_steps(steps))


class _Analysis:
    def __init__(self, routine: Routine, binding: Binding | None) -> None:
        self.routine, self.binding = routine, binding
        self.buffers = routine.buffers()
        self.solved: dict[tuple[Step, Pending], tuple[list[Step], Pending]] = {}

    def accesses(self, reads: Iterable[Buffer], writes: Iterable[Buffer] = (), step: Step | None = None) -> Pending:
        solo = isinstance(step, Task) and step.placement == "solo"
        shares = self.binding.launches[step].shares if self.binding and isinstance(step, Task) else {}
        return frozenset(
            Access(buffer, written, solo, shares.get((buffer, written), ()))
            for buffers, written in ((reads, False), (writes, True))
            for buffer in buffers
            if buffer.space in ("shared", "output") and buffer not in self.routine.private_outputs
        )

    def admit(self, accesses: Pending, pending: Pending) -> tuple[list[Step], Pending]:
        if not _conflict(pending, accesses):
            return [], pending | accesses
        fresh = {old.buffer for old in pending if old.writes} & {new.buffer for new in accesses if not new.writes}
        return [Barrier(tuple(buffer for buffer in self.buffers if buffer in fresh))], accesses

    def sequence(self, steps: Sequence[Step], pending: Pending) -> tuple[list[Step], Pending]:
        result: list[Step] = []
        for step in steps:
            if (step, pending) not in self.solved:
                self.solved[step, pending] = self.step(step, pending)
            new, pending = self.solved[step, pending]
            result += new
        return result, pending

    def step(self, step: Step, pending: Pending) -> tuple[list[Step], Pending]:
        if isinstance(step, Repeat) and step.parallel:
            inside = list(walk_steps([step]))
            reads = [buffer for inner in inside for buffer in inner.reads()]
            before, pending = self.admit(self.accesses(reads, step.carried), pending)
            return [*before, step], pending
        # A callee waits by itself before it writes, so its caller only answers for the arguments.
        writes = [] if isinstance(step, Invoke) else step.writes()
        before, pending = self.admit(self.accesses(step.reads(), writes, step), pending)
        match step:
            case Branch():
                then, after_then = self.sequence(step.then, pending)
                otherwise, after_otherwise = self.sequence(step.otherwise, pending)
                both_wait = all(arm and isinstance(arm[0], Barrier) for arm in (then, otherwise))
                if both_wait and step.condition.space == "private":
                    before, then, otherwise = [*before, Barrier()], then[1:], otherwise[1:]
                return [*before, Branch(step.condition, then, otherwise)], after_then | after_otherwise
            case Repeat():
                loop, after = self.loop(step, pending)
                if pending and count_barriers([loop]):
                    # One barrier before the loop is better than one more on every trip.
                    clean, after_clean = self.loop(step, _NOTHING)
                    if count_barriers([clean]) < count_barriers([loop]):
                        return [*before, Barrier(), clean], after_clean
                return [*before, loop], after
            case Invoke():
                return [*before, step], _UNKNOWN
        return [*before, step], pending

    def loop(self, step: Repeat, pending: Pending) -> tuple[Repeat, Pending]:
        while True:
            body, after = self.sequence(step.body, pending)
            last, after = self.admit(self.accesses([step.again]), after)
            for one, other in step.swaps:
                exchange: dict[Buffer | None, Buffer] = {one: other, other: one}
                after = frozenset(old._replace(buffer=exchange.get(old.buffer, old.buffer)) for old in after)
            if after <= pending:
                return replace(step, body=[*body, *last]), pending
            pending |= after

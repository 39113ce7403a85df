"""The scheduled program. Every worker runs the same steps, control flow included."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from spritz.ir.cost import cycles
from spritz.ir.graph import Compute
from spritz.ir.index import row_major_strides
from spritz.ir.value import Type, Value

_PATIENCE_CYCLES = 1e7  # Far below a second, since scalar code takes many times the estimate.

Space = Literal["shared", "private", "input", "output", "constant"]
"""``shared`` is one copy for the team and ``private`` one for each worker. A routine's caller owns its
``input`` and ``output`` buffers."""

Placement = Literal["split", "replicated", "solo"]
"""A task's uTasks are ``split`` over the team, ``replicated`` on every worker, or left to the first: ``solo``."""


@dataclass(eq=False)
class Buffer:
    """A pointer to the memory of some values, of which at most one is live at a time."""

    type: Type
    space: Space = "shared"
    data: np.ndarray | None = None
    strides: tuple[int, ...] = ()
    offset: int = 0
    """Bytes from the start of the routine's shared or private frame."""
    ring: list[Buffer] = field(default_factory=list, repr=False)
    """The buffers that it trades memory with through swaps, and itself. They share space and strides."""

    def __post_init__(self) -> None:
        self.strides = self.strides or row_major_strides(self.type.shape)
        self.ring = self.ring or [self]

    @property
    def nbytes(self) -> int:
        spans = (size * stride for size, stride in zip(self.type.shape, self.strides, strict=True))
        return max(spans, default=1) * self.type.dtype.itemsize

    @property
    def is_scratch(self) -> bool:
        return self.space in ("shared", "private")


@dataclass(eq=False)
class Step:
    @property
    def bodies(self) -> Sequence[list[Step]]:
        return ()

    def reads(self) -> list[Buffer]:
        """What the step itself reads, apart from its bodies."""
        return []

    def writes(self) -> list[Buffer]:
        return []


@dataclass(eq=False)
class Task(Step):
    """One kernel. Results that have a base already hold it."""

    op: Compute
    buffers: dict[Value, Buffer]
    placement: Placement = "split"
    team: int | None = None
    """How many workers it is split over, if other tasks beside it have the rest."""
    working_set: int = 0
    """Where it matters, the bytes that the innermost loop around it reads in a trip."""

    def reads(self) -> list[Buffer]:
        return [self.buffers[node.source] for node in self.op.loads()]

    def writes(self) -> list[Buffer]:
        return [self.buffers[result] for result in self.op.results]


@dataclass(eq=False)
class Barrier(Step):
    """Every worker waits here for all the others."""

    awaited: tuple[Buffer, ...] = ()
    """What some have just written and others are about to read."""


@dataclass(eq=False)
class Branch(Step):
    condition: Buffer
    then: list[Step]
    otherwise: list[Step]

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return (self.then, self.otherwise)

    def reads(self) -> list[Buffer]:
        return [self.condition]


@dataclass(eq=False)
class Repeat(Step):
    """``n, go = trips, first``, then ``for index in range(n): if not go: break; body; go = again; swaps``.

    The trips of a `parallel` loop are shared out, and each worker runs whole bodies alone.
    """

    trips: Buffer
    first: Buffer
    again: Buffer
    index: Buffer
    body: list[Step]
    carried: list[Buffer]
    swaps: list[tuple[Buffer, Buffer]]
    parallel: bool

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return (self.body,)

    def reads(self) -> list[Buffer]:
        return [self.trips, self.first]


@dataclass(eq=False)
class Invoke(Step):
    routine: Routine
    args: list[Buffer]
    results: list[Buffer]

    def reads(self) -> list[Buffer]:
        return self.args

    def writes(self) -> list[Buffer]:
        return self.results


@dataclass(eq=False)
class Guard(Step):
    """Stops the program with `Plan.faults[fault]` unless the condition holds."""

    condition: Buffer
    fault: int

    def reads(self) -> list[Buffer]:
        return [self.condition]


def walk_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in step.bodies:
            yield from walk_steps(body)


def _most_cycles(steps: Sequence[Step]) -> float:
    total = 0.0
    for step in steps:
        if isinstance(step, Invoke) or (isinstance(step, Repeat) and step.trips.data is None):
            return math.inf
        trips = max(int(np.asarray(step.trips.data)), 1) if isinstance(step, Repeat) else 1
        total += trips * (1 + sum(map(_most_cycles, step.bodies)) + (cycles(step.op) if isinstance(step, Task) else 0))
    return total


@dataclass(eq=False)
class Routine:
    """The main program or a function. A call's frames start where its caller's end."""

    inputs: list[Buffer] = field(default_factory=list)
    outputs: list[Buffer] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list, repr=False)
    frame: dict[Space, int] = field(default_factory=dict)
    """Bytes of shared and of private scratch."""
    private_outputs: set[Buffer] = field(default_factory=set)
    """The outputs for which each worker passes memory of its own."""

    def buffers(self) -> list[Buffer]:
        found = [*self.inputs, *self.outputs]
        for step in walk_steps(self.steps):
            found += [*step.reads(), *step.writes()]
            if isinstance(step, Repeat):
                found += [step.index, step.again, *step.carried]
        return list(dict.fromkeys(member for buffer in found for member in buffer.ring))


@dataclass(eq=False)
class Plan:
    routines: list[Routine]
    """The main program comes first."""
    faults: list[tuple[str, str]]
    """The exception's name and message, for each guard."""
    workers: int = 1

    @property
    def main(self) -> Routine:
        return self.routines[0]

    def steps(self) -> Iterator[Step]:
        return (step for routine in self.routines for step in walk_steps(routine.steps))

    @cached_property
    def may_run_long(self) -> bool:
        """Whether a call could outlast a user's patience, and so must listen for Ctrl-C."""
        return _most_cycles(self.main.steps) > _PATIENCE_CYCLES

    def tasks(self) -> list[Task]:
        return [step for step in self.steps() if isinstance(step, Task)]

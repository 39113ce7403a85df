"""What a stretch of a program takes on a team of workers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from spritz.ir.cost import Extents, cycles, points, touched_bytes, traffic
from spritz.ir.graph import Compute, Graph, If, Loop, Op
from spritz.ir.index import ceil_div
from spritz.ir.value import Value

MISS_BYTES_PER_CYCLE = 24
"""What traffic beyond a worker's own cache adds."""

_GUESSED_TRIPS = 16
_TASK_CYCLES = 40
_LEAST_SHARE = 16  # Points; a worker with less than a vector gains nothing.
_BARRIERS_TO_WAKE = 3
_MIN_GAIN = 1.2  # A larger team suffers more when other work takes its cores.

Work = Sequence[tuple[Compute, float]]
"""Operations with how often each runs."""


@dataclass(frozen=True)
class Team:
    workers: int
    cache_bytes: int
    """Of one worker."""
    barrier_cycles: float

    def pays_to_split(self, op: Compute) -> bool:
        return self._shared(op, cycles(op)) < cycles(op)

    def _shared(self, op: Compute, alone: float) -> float:
        parts = points(op.axes) if any(store.value.reduces for store in op.stores) else points(op.axes) / _LEAST_SHARE
        return alone / max(min(self.workers, parts), 1) + self.barrier_cycles

    def together(self, work: Work) -> float:
        """Cycles when each operation is split over the team, where that pays."""
        times = self._times(work, [{}] * len(work), self.workers)
        return sum(count * min(time, self._shared(op, time)) for (op, count), time in zip(work, times, strict=True))

    def in_slices(self, work: Work, parts: Sequence[Extents], slices: int) -> float:
        """Cycles when single workers run `slices` instances of the operations, cut down to `parts`."""
        each = sum(count * time for (_, count), time in zip(work, self._times(work, parts, 1), strict=True))
        return each * ceil_div(slices, self.workers) + self.barrier_cycles

    def _times(self, work: Work, parts: Sequence[Extents], caches: int) -> Iterator[float]:
        footprints: dict[Value, int] = {}
        for (op, _), part in zip(work, parts, strict=True):
            for access in op.loads():
                footprints[access.source] = max(footprints.get(access.source, 0), touched_bytes(access, part))
        missed = max(0, 1 - 0.6 * self.cache_bytes * caches / max(sum(footprints.values()), 1))
        for (op, _), part in zip(work, parts, strict=True):
            yield cycles(op, part) + missed * traffic(op, part) / MISS_BYTES_PER_CYCLE + _TASK_CYCLES


def likely_trips(loop: Loop) -> int:
    return loop.known_trips or min(loop.trips.bounds[1], _GUESSED_TRIPS)


def counted(ops: Sequence[Op], times: float = 1, parallel: list[tuple[Work, int]] | None = None) -> Work:
    """The work in `ops`. If there is a list `parallel`, such loops go there instead, with their slices."""
    work: list[tuple[Compute, float]] = []
    for op in ops:
        trips = likely_trips(op) if isinstance(op, Loop) else 1
        if isinstance(op, Compute):
            work.append((op, times))
        elif isinstance(op, Loop) and op.parallel and parallel is not None:
            parallel.append((counted(op.body.ops, times), trips))
        else:
            regions = [op.then] if isinstance(op, If) and op.usually else op.regions
            work += (entry for region in regions for entry in counted(region.ops, times * trips, parallel))
    return work


def best_team(graph: Graph, pair: Team, most: int) -> Team:
    """The smallest team, of up to `most`, that no larger one clearly beats. `pair` is a team of two."""
    parallel: list[tuple[Work, int]] = []
    work = [*counted(graph.main.ops, 1, parallel)]
    for function in graph.functions():
        work += counted(function.body.ops, _GUESSED_TRIPS, parallel)

    def time(team: Team) -> float:
        sliced = sum(team.in_slices(inner, [{}] * len(inner), slices) for inner, slices in parallel)
        return team.together(work) + sliced + _BARRIERS_TO_WAKE * team.barrier_cycles

    sizes = sorted({most, *(2**power for power in range(most.bit_length()))})
    times = {team: time(team) for team in (resized(pair, size) for size in sizes)}
    return next(team for team in times if times[team] <= _MIN_GAIN * min(times.values()))


def resized(pair: Team, workers: int) -> Team:
    """A barrier has a round for each doubling of the team."""
    return replace(pair, workers=workers, barrier_cycles=pair.barrier_cycles * math.ceil(math.log2(workers)))

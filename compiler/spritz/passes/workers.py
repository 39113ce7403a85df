"""The worker level: a loop or a run of operations goes, slice by slice, to single workers.

Each then runs its slices from start to end with no barrier, on data that can stay in its own cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spritz.ir.builder import Builder
from spritz.ir.cost import cycles, touched_bytes, traffic
from spritz.ir.graph import Compute, Graph, If, Loop, Op, Region
from spritz.ir.value import Value
from spritz.passes.independence import IndependentAxis, independent_axes
from spritz.passes.inlining import users_in
from spritz.passes.slicing import Sizes, emit_sliced, slice_count

_GUESSED_TRIPS = 16
_MISS_BYTES_PER_CYCLE = 24  # What traffic beyond a worker's own cache adds.
_TASK_CYCLES = 40
_MIN_GAIN = 1.05
_MAX_AXES = 2


@dataclass(frozen=True)
class Team:
    workers: int
    cache_bytes: int
    """Of one worker."""
    barrier_cycles: float


def slice_for_workers(graph: Graph, team: Team, always: bool = False) -> None:
    """With `always`, loops that can be sliced are, even where the estimate is against it."""
    for body in graph.bodies():
        _slice_region(body, team, always, {})


def _stretches(ops: Sequence[Op], team: Team) -> Iterator[list[Op]]:
    """Each control operation alone, and runs of the others from the first large one to the last."""
    for is_compute, group in itertools.groupby(ops, lambda op: isinstance(op, Compute)):
        run = list(group)
        large = [n for n, op in enumerate(run) if isinstance(op, Compute) and cycles(op) > team.barrier_cycles]
        if is_compute and len(large) > 1:
            yield from ([op] for op in run[: large[0]])
            yield run[large[0] : large[-1] + 1]
            run = run[large[-1] + 1 :]
        yield from ([op] for op in run)


def _slice_region(region: Region, team: Team, always: bool, alternatives: Mapping[Value, Value]) -> None:
    """`alternatives` pairs results of an arm with what the other arm gives in their place."""
    users, ops, region.ops = users_in(region), region.ops, []
    builder = Builder(region)
    renaming: dict[Value, Value] = {}
    for stretch in _stretches(ops, team):
        for op in stretch:
            op.rename(renaming)
        first, own = stretch[0], set(stretch)
        exports = [result for op in stretch for result in op.results if not own.issuperset(users[result])]
        is_loop = isinstance(first, Loop)
        if (is_loop or len(stretch) > 1) and (sizes := _best_sizes(stretch, exports, team, always and is_loop)):
            builder.origin = first.origin
            reused = {v: alternatives[v] for v in exports if v in alternatives}
            reused = {v: old for v, old in reused.items() if _can_overwrite(stretch, v, old, sizes)}
            reused = {v: old for v, old in reused.items() if len(reused) == 1 and own.issuperset(users[old])}
            renaming.update(zip(exports, emit_sliced(builder, stretch, exports, sizes, reused), strict=True))
            continue
        region.ops += stretch
        if isinstance(first, If):
            for arm, other in itertools.permutations(first.regions):
                passed = set(other.captures()) & set(arm.captures())
                pairs = zip(arm.results, other.results, strict=True)
                _slice_region(arm, team, always, {new: old for new, old in pairs if old in passed})
        elif isinstance(first, Loop) and not first.parallel:
            _slice_region(first.body, team, always, {})
    region.results = [renaming.get(result, result) for result in region.results]


def _can_overwrite(ops: Sequence[Op], export: Value, old: Value, sizes: Sizes) -> bool:
    """Whether each slice reads only the part of `old` that matches its part of `export`."""
    if not all(isinstance(op, Compute) and old not in op.bases for op in ops):
        return False
    return all(
        export in axis.dimensions and access.args[axis.dimensions[export]] is axis.axes.get(op)
        for op in ops
        if isinstance(op, Compute)
        for access in op.loads()
        for axis in sizes
        if access.source is old
    )


def _counted(ops: Sequence[Op], times: float = 1) -> Iterator[tuple[Compute, float]]:
    for op in ops:
        if isinstance(op, Compute):
            yield op, times
        trips = (op.known_trips or _GUESSED_TRIPS) if isinstance(op, Loop) else 1
        for region in op.regions:
            yield from _counted(region.ops, times * trips)


def _estimate(work: Sequence[tuple[Compute, float]], sizes: Sizes, team: Team) -> float:
    """Cycles for `work` in slices of `sizes`, or with each operation split over the team if there are none."""
    parts = [{axis.axes[op]: size for axis, size in sizes.items() if op in axis.axes} for op, _ in work]
    footprints: dict[Value, int] = {}
    for (op, _), part in zip(work, parts, strict=True):
        for access in op.loads():
            footprints[access.source] = max(footprints.get(access.source, 0), touched_bytes(access, part))
    working_set = sum(footprints.values()) / (1 if sizes else team.workers)
    missed = max(0, 1 - 0.6 * team.cache_bytes / max(working_set, 1))

    total = 0.0
    for (op, times), part in zip(work, parts, strict=True):
        alone = cycles(op, part) + missed * traffic(op, part) / _MISS_BYTES_PER_CYCLE + _TASK_CYCLES
        total += times * (alone if sizes else min(alone, alone / team.workers + team.barrier_cycles))
    return total * -(-slice_count(sizes) // team.workers) + team.barrier_cycles * bool(sizes)


def _candidates(axes: Sequence[IndependentAxis], exports: Sequence[Value]) -> Iterator[Sizes]:
    for chosen in (group for count in range(_MAX_AXES) for group in itertools.combinations(axes, count + 1)):
        # An export with only some of the axes would be written by several workers.
        if all(len({value in axis.dimensions for axis in chosen}) == 1 for value in exports):
            for sizes in itertools.product(*map(_slice_sizes, chosen)):
                yield dict(zip(chosen, sizes, strict=True))


def _slice_sizes(axis: IndependentAxis) -> list[int]:
    """Divisors, largest first. Along a tensor's last dimension a slice keeps whole vectors."""
    is_last = any(d == len(value.shape) - 1 and d > 0 for value, d in axis.dimensions.items())
    is_last |= all(len(value.shape) == 1 for value in axis.dimensions)
    counts = (count for count in range(2, min(axis.extent, 4096) + 1) if axis.extent % count == 0)
    sizes = [axis.extent // count for count in counts if not is_last or axis.extent // count >= 32]
    return sizes[:: -(-len(sizes) // 12) or 1]


def _best_sizes(ops: Sequence[Op], exports: Sequence[Value], team: Team, always: bool) -> Sizes | None:
    axes = sorted(independent_axes(ops), key=lambda axis: len(axis.axes), reverse=True)[:4]
    work = list(_counted(ops))
    options = [(_estimate(work, sizes, team), sizes) for sizes in _candidates(axes, exports)]
    if not options:
        return None
    time, sizes = min(options, key=lambda option: option[0])
    return sizes if always or time * _MIN_GAIN < _estimate(work, {}, team) else None

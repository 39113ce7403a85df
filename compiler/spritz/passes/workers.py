"""The worker level: a loop or a run of operations goes, slice by slice, to single workers.

Each then runs its slices from start to end with no barrier, on data that can stay in its own cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from spritz.ir.builder import Builder
from spritz.ir.cost import cycles
from spritz.ir.graph import Compute, Graph, If, Loop, Op, Region
from spritz.ir.index import ceil_div
from spritz.ir.value import Value
from spritz.passes.independence import IndependentAxis, independent_axes
from spritz.passes.inlining import users_in
from spritz.passes.slicing import Sizes, emit_sliced, slice_count
from spritz.passes.team import MISS_BYTES_PER_CYCLE, Team, counted

_MIN_GAIN = 1.05
_MAX_AXES = 2
_LARGE_CYCLES = 100


def slice_for_workers(graph: Graph, team: Team, always: bool = False) -> None:
    """With `always`, loops that can be sliced are, even where the estimate is against it."""
    for body in graph.bodies():
        _slice_region(body, team, always, {})


def _stretches(ops: Sequence[Op], team: Team) -> Iterator[list[Op]]:
    """Each control operation alone, and runs of the others from the first large one to the last."""
    for is_compute, group in itertools.groupby(ops, lambda op: isinstance(op, Compute)):
        run = list(group)
        large = [
            n
            for n, op in enumerate(run)
            if isinstance(op, Compute) and cycles(op) > max(team.barrier_cycles, _LARGE_CYCLES)
        ]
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


def _candidates(axes: Sequence[IndependentAxis], exports: Sequence[Value]) -> Iterator[Sizes]:
    for chosen in (group for count in range(_MAX_AXES) for group in itertools.combinations(axes, count + 1)):
        # An export with only some of the axes would be written by several workers.
        if all(len({value in axis.dimensions for axis in chosen}) == 1 for value in exports):
            for sizes in itertools.product(*map(_slice_sizes, chosen)):
                yield dict(zip(chosen, sizes, strict=True))


def _slice_sizes(axis: IndependentAxis) -> list[int]:
    """Divisors, largest first. Along a tensor's last dimension a slice is at least two vectors wide."""
    is_last = any(d == len(value.shape) - 1 and d > 0 for value, d in axis.dimensions.items())
    is_last |= all(len(value.shape) == 1 for value in axis.dimensions)
    counts = (count for count in range(2, min(axis.extent, 4096) + 1) if axis.extent % count == 0)
    sizes = [axis.extent // count for count in counts if not is_last or axis.extent // count >= 32]
    return sizes[:: ceil_div(len(sizes), 12) or 1]


def _best_sizes(ops: Sequence[Op], exports: Sequence[Value], team: Team, always: bool) -> Sizes | None:
    axes = sorted(independent_axes(ops), key=lambda axis: len(axis.axes), reverse=True)[:4]
    work = counted(ops)

    def estimate(sizes: Sizes) -> float:
        parts = [{axis.axes[op]: size for axis, size in sizes.items() if op in axis.axes} for op, _ in work]
        return team.in_slices(work, parts, slice_count(sizes))

    options = [(estimate(sizes), sizes) for sizes in _candidates(axes, exports)]
    if not options:
        return None
    time, sizes = min(options, key=lambda option: option[0])
    # A loop's slices are copied in and out. A plain run reads and writes the whole tensors where they are.
    copied = 4 * sum(value.type.nbytes for value in exports) * isinstance(ops[0], Loop)
    time += copied / MISS_BYTES_PER_CYCLE / team.workers
    return sizes if always or time * _MIN_GAIN < team.together(work) else None

"""What there is to try: traces for a workload, and decisions about a whole program."""

from __future__ import annotations

import json
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import TypeVar

from spritz.hardware import Cpu
from spritz.ir.cost import points
from spritz.ir.expr import reductions
from spritz.ir.graph import Compute, Graph
from spritz.kernels.cpu_schedule import cpu_trace, unscheduled
from spritz.kernels.cpu_tiling import TileCosts, Tiling, lane_choices
from spritz.kernels.nest import Block, blocks
from spritz.kernels.workload import Workload
from spritz.onednn import library
from spritz.onednn.operators import recognise
from spritz.options import Options
from spritz.targets import Settings, cpu, optimise
from spritz.tune.choices import Choices

_Item = TypeVar("_Item")

_DRAWS = 400  # After so many, a workload's space counts as searched.
_WORST_LANES = 4  # Times the estimate of the best. Beyond that they gather in the innermost loop.
_OTHER_ORDER = 0.4
_DOT_PRODUCT_ROWS = (2, 3, 4, 6)
_OFFLOADED_OPERATORS = 8


def _draw(ranked: Sequence[_Item], typical: float, chance: random.Random) -> _Item:
    """The cost model's favourites come most often, about as far down as rank `typical`."""
    return ranked[int(chance.expovariate(1 / typical)) % len(ranked)]


def _other_rows(tiling: Tiling, output: Block) -> Iterator[Tiling]:
    """For dot products, where the cost model offers a single tile."""
    yield replace(tiling, row_axis=None, rows=1)
    for axis in reversed(output.spatial):
        if axis is not tiling.vector_axis:
            yield from (replace(tiling, row_axis=axis, rows=rows) for rows in _DOT_PRODUCT_ROWS if rows <= axis.extent)


def sample_traces(workload: Workload, processor: Cpu, threads: int) -> Iterator[str]:
    """Distinct traces other than the default, as JSON. They come in the same order in every process."""
    *sums, output = blocks(unscheduled(workload, processor))
    directions = lane_choices(sums, output, processor.lanes)
    tilings: list[list[Tiling]] = []
    for estimate, lanes in directions:
        if estimate <= _WORST_LANES * directions[0][0]:
            costs = TileCosts(sums, output, lanes, processor, threads)
            ranked = sorted(costs.candidates(), key=costs.cycles)
            tilings.append(ranked if len(ranked) > 1 or not sums else [*ranked, *_other_rows(ranked[0], output)])
    seen = {json.dumps(cpu_trace(sums, output, tilings[0][0], processor, threads))}
    chance = random.Random(0)
    for count in range(_DRAWS):
        tiling = _draw(_draw(tilings, 0.6, chance), 3 + math.sqrt(count) * 2, chance)
        shuffled = [*chance.sample(output.spatial, len(output.spatial)), *output.reduction]
        order = shuffled if chance.random() < _OTHER_ORDER else []
        if (trace := json.dumps(cpu_trace(sums, output, tiling, processor, threads, order))) not in seen:
            seen.add(trace)
            yield trace


def offloadable(graph: Graph, settings: Settings) -> list[str]:
    """The names of the largest operators that oneDNN could run, if it is installed and the user left that open."""
    if settings.options.onednn is not None or not library.is_available():
        return []
    graph = optimise(graph, replace(settings, options=replace(settings.options, onednn=True)))
    work: Counter[str] = Counter()
    for op in (op for body in graph.bodies() for op in body.walk() if isinstance(op, Compute)):
        for node in reductions(op.expressions()):
            if operator := recognise(node, op.axes):
                work[operator.name] += points(node.vars) * points(node.axes)
    return [name for name, _ in work.most_common(_OFFLOADED_OPERATORS)]


def neighbours(choices: Choices, settings: Settings, operators: Sequence[str]) -> Iterator[Choices]:
    """`choices` with one decision changed. What the user has set stays, except that there may be fewer threads."""

    def with_option(name: str, value: object) -> Choices:
        return replace(choices, options={**choices.options, name: value})

    def pass_names(candidate: Choices) -> list[str]:
        return [name for name, _ in cpu.passes(candidate.applied(settings))]

    if settings.options.level == "auto":
        yield from (with_option("level", level) for level in ("device", "worker"))
    workers = cpu.workers_for(choices.applied(settings))
    yield from (replace(choices, threads=count) for count in sorted({1, workers // 2} - {0, workers}, reverse=True))
    for switch in reversed(fields(Options)):
        if switch.default is True and pass_names(without := with_option(switch.name, False)) != pass_names(choices):
            yield without
    for name in operators:
        if name not in choices.offloaded:
            yield replace(choices, offloaded=tuple(sorted([*choices.offloaded, name])))

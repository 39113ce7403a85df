"""Offsets for scratch buffers, planned once by liveness across branches and loops."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from spritz.ir.index import ceil_div, row_major_strides
from spritz.ir.value import FLOAT32
from spritz.schedule.plan import Buffer, Repeat, Routine, Step, Task

ALIGNMENT = 128
"""No two buffers share a cache line, or the pair of lines that is fetched together."""

_SMALL_BYTES = 256 << 10
_OVERHUNG_BYTES = 8 << 10


def aligned(nbytes: int) -> int:
    return ceil_div(nbytes, ALIGNMENT) * ALIGNMENT


def is_overhung(buffer: Buffer) -> bool:
    """Whether its last vector is written whole. A masked store would hold up the next load of it."""
    return buffer.type.dtype == FLOAT32 and 4 < buffer.nbytes < _OVERHUNG_BYTES and buffer.nbytes % 64 != 0


def write_outputs_in_place(routine: Routine) -> None:
    """Drop the copy into each output whose source can live in the caller's memory from the start."""
    for output in list(routine.outputs):
        copy = next((s for s in routine.steps if isinstance(s, Task) and s.writes() == [output]), None)
        source = next(iter(copy.reads()), None) if copy else None
        if copy is None or source is None or not source.is_scratch or len(source.ring) > 1:
            continue
        if is_overhung(source) and any(isinstance(step, Repeat) and source in step.carried for step in routine.steps):
            continue  # The caller's memory has no room to spare.
        dense = zip(source.type.shape, source.strides, row_major_strides(source.type.shape), strict=True)
        is_private = source.space == "private"
        if all(size == 1 or a == b for size, a, b in dense) and is_private == (output in routine.private_outputs):
            routine.steps.remove(copy)
            routine.outputs[routine.outputs.index(output)] = source
            source.space = "output"
            if is_private:
                routine.private_outputs.add(source)


def _lifetimes(steps: Sequence[Step]) -> dict[Buffer, list[int]]:
    """The first and last moment of each ring, by its first member. The two arms of a branch do not overlap."""
    spans: dict[Buffer, list[int]] = {}
    clock = itertools.count()

    def touch(buffers: Iterable[Buffer]) -> None:
        now = next(clock)
        for buffer in buffers:
            spans.setdefault(buffer.ring[0], [now, now])[1] = now

    def visit(steps: Sequence[Step]) -> None:
        for step in steps:
            around = [step.index, *step.carried] if isinstance(step, Repeat) else []
            touch([*step.reads(), *step.writes(), *around])
            start = next(clock)
            for body in step.bodies:
                visit(body)
            if isinstance(step, Repeat):
                # What came from before the loop is needed again on the next trip.
                touch([step.again])
                touch([*around, *(ring for ring, (first, last) in spans.items() if first < start < last)])

    visit(steps)
    return spans


class _Block(NamedTuple):
    start: int
    end: int
    last: int
    """The last moment at which it is needed."""


def assign_offsets(routine: Routine, rest: int = 0) -> None:
    """First fit, except that a small shared block goes on to tensors of its own shape only.

    Those are likely shared out among the workers in the same way, so its cache lines stay where they are and
    reusing it costs no barrier. A shared block is also left alone for `rest` steps after its last use, by when
    a barrier that is needed anyway has likely passed.
    """
    spans = _lifetimes(routine.steps)
    for buffer, span in spans.items():
        span[1] += 2 * rest * (buffer.space == "shared")  # Each step takes two moments.
    for space in ("shared", "private"):
        pools: dict[Hashable, list[Buffer]] = defaultdict(list)
        for buffer in spans:
            if buffer.space == space:
                is_small = space == "shared" and buffer.nbytes <= _SMALL_BYTES
                pools[(buffer.type, len(buffer.ring)) if is_small else None].append(buffer)
        routine.frame[space] = 0
        for pool in pools.values():
            routine.frame[space] = _first_fit(pool, spans, routine.frame[space])


def _first_fit(buffers: Sequence[Buffer], spans: dict[Buffer, list[int]], base: int) -> int:
    """Place `buffers`, which come in order of first use, from `base` on. Returns where they end."""
    live: list[_Block] = []
    top = base
    for buffer in buffers:
        first, last = spans[buffer]
        live = sorted(block for block in live if block.last >= first)
        size, offset = aligned(buffer.nbytes), base
        for block in live:
            if block.start - offset >= size * len(buffer.ring):
                break
            offset = max(offset, block.end)
        for number, member in enumerate(buffer.ring):
            member.offset = offset + number * size
        live.append(_Block(offset, offset + size * len(buffer.ring), last))
        top = max(top, live[-1].end)
    return top

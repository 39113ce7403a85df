"""Offsets for scratch buffers, planned once by liveness across branches and loops."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from spritz.ir.index import row_major_strides
from spritz.schedule.plan import Buffer, Repeat, Routine, Step, Task

ALIGNMENT = 128
"""No two buffers share a cache line, or the pair of lines that is fetched together."""


def aligned(nbytes: int) -> int:
    return -(-nbytes // ALIGNMENT) * ALIGNMENT


def write_outputs_in_place(routine: Routine) -> None:
    """Drop the copy into each output whose source can live in the caller's memory from the start."""
    for output in list(routine.outputs):
        copy = next((s for s in routine.steps if isinstance(s, Task) and s.writes() == [output]), None)
        source = next(iter(copy.reads()), None) if copy else None
        if copy is None or source is None or not source.is_scratch or len(source.ring) > 1:
            continue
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


def assign_offsets(routine: Routine) -> None:
    spans = _lifetimes(routine.steps)
    for space in ("shared", "private"):
        live: list[tuple[int, int, int]] = []  # Start, end and last moment of each block in use.
        routine.frame[space] = 0
        for buffer, (first, last) in spans.items():
            if buffer.space != space:
                continue
            live = sorted(block for block in live if block[2] >= first)
            size, offset = aligned(buffer.nbytes), 0
            for start, end, _ in live:
                if start - offset >= size * len(buffer.ring):
                    break
                offset = max(offset, end)
            for number, member in enumerate(buffer.ring):
                member.offset = offset + number * size
            live.append((offset, offset + size * len(buffer.ring), last))
            routine.frame[space] = max(routine.frame[space], live[-1][1])

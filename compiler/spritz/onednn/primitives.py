"""One operator's primitive, with the reorders between its layouts and the program's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from spritz.ir.index import row_major_strides
from spritz.onednn import library
from spritz.onednn.library import DESTINATION, SCRATCH, SCRATCHPAD, SOURCE, WEIGHTS, Call, OneDnn, Refusal, dims
from spritz.onednn.operators import Kind, Window
from spritz.schedule.memory import aligned

HEADER_BYTES = 128
"""Of a kernel's first operand, before its reordered weights."""

_Place = tuple[int, int]  # An operand's number, and bytes from its start.


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None

    def row_major(self) -> Layout:
        return Layout(self.shape, row_major_strides(self.shape))

    def channels_last(self) -> Layout:
        batch, channels, *space = self.shape
        first, *middle, last = row_major_strides([batch, *space, channels])
        return Layout(self.shape, (first, last, *middle))


@dataclass(frozen=True)
class Problem:
    kind: Kind
    windows: tuple[Window, ...]
    layouts: tuple[Layout, ...]
    """Of the source, the weights if there are any, and the destination."""
    packs_weights: bool
    workers: int

    @property
    def roles(self) -> tuple[int, ...]:
        return (SOURCE, WEIGHTS, DESTINATION) if len(self.layouts) == 3 else (SOURCE, DESTINATION)


@dataclass(frozen=True, eq=False)
class Primitive:
    implementation: str
    call: Call
    """Its operands are the header, then the problem's in order, without packed weights."""
    packing: Call | None
    """From the weights as they are to the header."""
    packed_bytes: int


class _Stages:
    def __init__(self, onednn: OneDnn, workers: int) -> None:
        self.onednn = onednn
        self.call = Call(onednn.engine, workers)

    def scratch(self, layout: c_void_p) -> _Place:
        start = self.call.scratch_bytes
        self.call.scratch_bytes += aligned(self.onednn.nbytes(layout))
        return SCRATCH, start

    def add(self, description: c_void_p, places: dict[int, _Place]) -> None:
        if self.onednn.nbytes(scratchpad := self.onednn.layout_for(description, SCRATCHPAD)):
            places = places | {SCRATCHPAD: self.scratch(scratchpad)}
        stage = self.call.stages[self.call.count]
        self.call.count += 1
        stage.primitive, stage.count = self.onednn.make("primitive_create", description), len(places)
        for number, (role, place) in enumerate(places.items()):
            stage.arguments[number] = library.Argument(self.onednn.layout_for(description, role), role, *place)

    def reorder(self, old: c_void_p, source: _Place, new: c_void_p, destination: _Place) -> None:
        engine, attributes = self.onednn.engine, self.onednn.attributes
        self.onednn.plan_for(self.call.workers)
        description = self.onednn.make("reorder_primitive_desc_create", old, engine, new, engine, attributes)
        self.add(description, {SOURCE: source, DESTINATION: destination})


@cache
def prepare(onednn: OneDnn, problem: Problem) -> Primitive:
    """Raises Refusal if oneDNN cannot do it."""
    description = _describe_best(onednn, problem)
    stages, packing, packed_bytes = _Stages(onednn, problem.workers), None, 0
    places: dict[int, _Place] = {}
    operands = iter(range(1, 4))
    for role, layout in zip(problem.roles, problem.layouts, strict=True):
        ours, theirs = onednn.layout(*layout), onednn.layout_for(description, role)
        if role == WEIGHTS and problem.packs_weights:
            once, places[role] = _Stages(onednn, 1), (0, HEADER_BYTES)
            once.reorder(ours, (1, 0), theirs, places[role])
            packing, packed_bytes = once.call, onednn.nbytes(theirs)
            continue
        operand = next(operands), 0
        places[role] = operand if onednn.are_equal(ours, theirs) else stages.scratch(theirs)
        if role == DESTINATION:
            onednn.plan_for(problem.workers)
            stages.add(description, places)
            if places[role] != operand:
                stages.reorder(theirs, places[role], ours, operand)
        elif places[role] != operand:
            stages.reorder(ours, operand, theirs, places[role])
    return Primitive(onednn.implementation(description), stages.call, packing, packed_bytes)


def _attempts(problem: Problem) -> Iterator[list[Layout]]:
    """Layouts to offer, those that need the fewest reorders first."""
    source, *weights, destination = problem.layouts
    free = [Layout(layout.shape, None) for layout in weights]
    if problem.kind != "matmul":
        yield [source.channels_last(), *free, destination.channels_last()]
        return
    yield [source, *(free if problem.packs_weights else weights), destination]
    yield [source.row_major(), *(free if problem.packs_weights else weights), destination.row_major()]
    yield [source.row_major(), *free, destination.row_major()]


def _describe_best(onednn: OneDnn, problem: Problem) -> c_void_p:
    """The first description with a generated implementation, or else the last with a reference one."""
    onednn.plan_for(problem.workers)
    description = None
    for layouts in _attempts(problem):
        try:
            description = _describe(onednn, problem, [onednn.layout(*layout) for layout in layouts])
        except Refusal:
            continue
        if not onednn.implementation(description).startswith("ref"):
            break
    if description is None:
        raise Refusal(f"there is no {problem.kind} for {problem.layouts}")
    return description


def _describe(onednn: OneDnn, problem: Problem, layouts: Sequence[c_void_p]) -> c_void_p:
    *inputs, destination = layouts
    if problem.kind == "matmul":
        return onednn.make("matmul_primitive_desc_create", onednn.engine, *inputs, None, destination, onednn.attributes)
    sizes, strides, dilations, before, after = zip(*problem.windows, strict=True)
    geometry = dims([dilation - 1 for dilation in dilations]), dims(before), dims(after), onednn.attributes
    if problem.kind == "convolution":
        operands = library.DIRECT_CONVOLUTION, *inputs, None, destination, dims(strides)
        return onednn.make(
            "convolution_forward_primitive_desc_create", onednn.engine, library.INFERENCE, *operands, *geometry
        )
    algorithm = library.MAX_POOLING if problem.kind == "max pooling" else library.AVERAGE_POOLING
    operands = algorithm, *inputs, destination, dims(strides), dims(sizes)
    return onednn.make("pooling_forward_primitive_desc_create", onednn.engine, library.INFERENCE, *operands, *geometry)

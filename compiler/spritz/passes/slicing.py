"""Rewriting a stretch of a program as a parallel loop over slices of its independent axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from spritz.ir.algebra import axes_for, load, rewrite_loads, substitute
from spritz.ir.builder import Builder
from spritz.ir.expr import Expr
from spritz.ir.graph import Check, Compute, If, Loop, Op, Region
from spritz.ir.index import integer, unflatten
from spritz.ir.value import Type, Value
from spritz.passes.batching import load_row, store_row
from spritz.passes.independence import IndependentAxis

Sizes = Mapping[IndependentAxis, int]
"""How much of each axis a slice has. It divides the extent."""


def slice_count(sizes: Sizes) -> int:
    return math.prod(axis.extent // size for axis, size in sizes.items())


def emit_sliced(
    builder: Builder, ops: Sequence[Op], exports: Sequence[Value], sizes: Sizes, reused: Mapping[Value, Value]
) -> list[Value]:
    """Emit `ops` slice by slice and return the whole `exports`.

    An export in `reused` overwrites that tensor from outside, of which each slice reads only its own part.
    """
    count = slice_count(sizes)
    cut = [all(value in axis.dimensions for axis in sizes) for value in exports]

    def room_for(value: Value, is_cut: bool) -> Value:
        if is_cut:
            return reused.get(value) or builder.empty(value.type)
        return builder.empty(Type(value.dtype, (count, *value.shape)))

    def body(number: Value, *wholes: Value) -> list[Value]:
        slicer = _Slicer(builder, sizes, load(number))
        slicer.outside = {reused[v]: whole for v, whole in zip(exports, wholes, strict=True) if v in reused}
        slicer.emit(ops)
        return [
            slicer.write_back(value, whole) if is_cut else store_row(builder, whole, load(number), slicer.new[value])
            for value, whole, is_cut in zip(exports, wholes, cut, strict=True)
        ]

    results = builder.repeat(count, list(map(room_for, exports, cut)), body, parallel=True)
    # What no axis runs through is the same in every slice.
    return [r if is_cut else load_row(builder, r, integer(0)) for r, is_cut in zip(results, cut, strict=True)]


class _Slicer:
    def __init__(self, builder: Builder, sizes: Sizes, number: Expr) -> None:
        self.builder, self.sizes = builder, sizes
        digits = unflatten(number, [axis.extent // size for axis, size in sizes.items()])
        self.starts = {axis: digit * size for (axis, size), digit in zip(sizes.items(), digits, strict=True)}
        self.new: dict[Value, Value] = {}
        self.outside: dict[Value, Value] = {}

    def _cuts(self, value: Value) -> dict[int, IndependentAxis]:
        return {axis.dimensions[value]: axis for axis in self.sizes if value in axis.dimensions}

    def _shifted(self, value: Value, index: Sequence[Expr], sign: int) -> list[Expr]:
        """From an index in the slice to one in the whole, or back."""
        cuts = self._cuts(value)
        return [c + self.starts[cuts[d]] * sign if d in cuts else c for d, c in enumerate(index)]

    def _define(self, values: Sequence[Value]) -> list[Value]:
        for value in values:
            cuts = self._cuts(value)
            shape = tuple(self.sizes[cuts[d]] if d in cuts else size for d, size in enumerate(value.shape))
            self.new[value] = Value(Type(value.dtype, shape), value.name, bounds=value.bounds)
        return [self.new[value] for value in values]

    def _handed(self, value: Value, receiver: Value) -> Value:
        """The slice of `value` that becomes `receiver`'s."""
        if value in self.new:
            return self.new[value]
        source = self.outside.get(value, value)
        shape = self.new[receiver].shape
        return self.builder.compute(shape, lambda *index: load(source, self._shifted(receiver, index, 1)))

    def write_back(self, value: Value, whole: Value) -> Value:
        part = self.new[value]
        return self.builder.update(whole, part.shape, lambda *at: (self._shifted(value, at, 1), load(part, at)))

    def emit(self, ops: Sequence[Op]) -> None:
        for op in ops:
            twin = replace(op, results=self._define(op.results))
            match twin:
                case Compute():
                    assert isinstance(op, Compute)
                    self._narrow(op, twin)
                case If():
                    twin.then, twin.otherwise = (self._region(arm, op.results) for arm in op.regions)
                case Loop():
                    twin.inits = list(map(self._handed, twin.inits, op.results))
                    twin.body = self._region(twin.body, op.results)
            if isinstance(twin, If | Loop | Check):
                twin.rename_arguments(self.new)
            self.builder.emit(twin)

    def _region(self, region: Region, receivers: Sequence[Value]) -> Region:
        def build(*_: Value) -> list[Value]:
            self.emit(region.ops)
            flags = region.results[: len(region.results) - len(receivers)]
            handed = map(self._handed, region.results[len(flags) :], receivers)
            return [*(self.new.get(flag, flag) for flag in flags), *handed]

        return self.builder.region_of(self._define(region.params), build)

    def _narrow(self, op: Compute, twin: Compute) -> None:
        cuts = {axis.axes[op]: axis for axis in self.sizes if op in axis.axes}
        twin.axes, index = axes_for(self.sizes[cuts[own]] if own in cuts else own.extent for own in op.axes)
        at = {own: c + self.starts[cuts[own]] if own in cuts else c for own, c in zip(op.axes, index, strict=True)}

        def redirect(source: Value, index: tuple[Expr, ...]) -> Expr:
            if source in self.new:
                return load(self.new[source], self._shifted(source, index, -1))
            return load(self.outside.get(source, source), index)

        twin.transform(lambda exprs: rewrite_loads(substitute(exprs, at), redirect))
        twin.stores = [
            replace(store, index=tuple(self._shifted(op.results[store.target], store.index, -1)))
            for store in twin.stores
        ]
        twin.bases = [base and self._handed(base, result) for base, result in zip(op.bases, op.results, strict=True)]

"""Constants laid out once, at load time, in the very order in which a kernel reads them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spritz.ir.algebra import load, substitute
from spritz.ir.evaluate import Grid
from spritz.ir.expr import Expr, Var
from spritz.ir.index import flatten, integer, row_major_strides, terms_of
from spritz.ir.value import Type, Value
from spritz.kernels.access import Read, Slot, read, reads
from spritz.paging import release

_PIECE = 1 << 18
_SLACK = 4096  # Elements by which a packed constant may exceed twice its original, for small ragged ones.


@dataclass(frozen=True)
class Packing:
    """``slot[*outer, n, lane] = sources[n][offsets[n]]``, where `axes` is ``(*outer, lane)``."""

    slot: Slot
    axes: tuple[Var, ...]
    sources: tuple[Slot, ...]
    offsets: tuple[Expr, ...]

    @property
    def recipe(self) -> Hashable:
        """Packings with equal recipes make equal arrays of the same contents."""
        return self.axes, self.offsets

    def fill(self, packed: np.ndarray, contents: Mapping[Slot, np.ndarray]) -> None:
        flat = {slot: contents[slot].reshape(-1) for slot in set(self.sources)}
        values = {slot: Value(Type(slot.dtype, array.shape)) for slot, array in flat.items()}
        arrays = {values[slot]: array for slot, array in flat.items()}
        # Piece by piece, since a ragged edge takes an array of indices, twice as large as the weights.
        first, *others = self.axes
        step = max(_PIECE * first.extent // packed.size, 1) if others else first.extent
        for start in range(0, first.extent, step):
            piece = Var("piece", min(step, first.extent - start))
            grid = Grid({axis: range(axis.extent) for axis in (piece, *others)}, arrays.__getitem__)
            part = packed[start : start + step] if others else packed
            for number, offset in enumerate(substitute(self.offsets, {first: piece + start})):
                part[..., number, :] = grid(load(values[self.sources[number]], [offset]))
            for array in contents.values():
                release(array)


def _selectors(access: Read) -> list[Expr]:
    """The run-time terms of an offset, such as the number of an expert."""
    return [term for term in terms_of(access.offset)[0] if reads([term])]


def is_packable(access: Read) -> bool:
    """Whether a read is of a constant, at an offset that loops decide, in one of a few run-time parts."""
    selectors = _selectors(access)
    if not access.source.is_constant or any(term.vars or term.bounds[0] < 0 for term in selectors):
        return False
    points = math.prod(axis.extent for axis in access.offset.vars)
    return points * math.prod(term.bounds[1] + 1 for term in selectors) <= 2 * access.source.type.size + _SLACK


def pack(accesses: Sequence[Read], loops: Sequence[Var], packings: list[Packing]) -> dict[Expr, Expr]:
    """Reads to put in the place of `accesses`, which sit in `loops`. Their `packings` are appended.

    Reads that move together are interleaved, so that they form one stream.
    """
    together: dict[tuple[tuple[Expr, ...], np.dtype], list[Read]] = defaultdict(list)
    for access in accesses:
        terms = (*_selectors(access), *(loop for loop in loops if loop in access.offset.vars))
        together[terms, access.dtype].append(access)

    replacements: dict[Expr, Expr] = {}
    for (terms, dtype), group in together.items():
        axes = {term: Var(f"axis{place}", term.bounds[1] + 1) for place, term in enumerate(terms)}
        *outer, lanes = (axis.extent for axis in axes.values())
        shape = (*outer, len(group), lanes)
        is_finite = all(access.source.is_finite for access in group)
        slot = Slot(f"w{len(packings)}", Type(dtype, shape), row_major_strides(shape), True, is_finite, is_packed=True)
        offsets = tuple(substitute([access.offset for access in group], axes))
        packings.append(Packing(slot, tuple(axes.values()), tuple(access.source for access in group), offsets))
        for number, access in enumerate(group):
            offset = flatten([*terms[:-1], integer(number), terms[-1]], shape)
            replacements[access] = read(slot, offset, access.mask, access.bounds)
    return replacements

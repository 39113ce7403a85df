"""An offloaded operation as a kernel, once the strides of its tensors are known."""

from __future__ import annotations

import ctypes
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from spritz.ir.expr import Const, Expr, Load, Var, reductions
from spritz.ir.graph import Compute
from spritz.ir.index import integer, stride_along
from spritz.ir.value import INT64, Type, Value
from spritz.kernels.access import Slot, reads
from spritz.kernels.lower import LibraryKernel
from spritz.kernels.packing import Packing
from spritz.kernels.workload import bind_loads
from spritz.onednn import library
from spritz.onednn.offload import Offloaded
from spritz.onednn.operators import View, at_origin, recognise
from spritz.onednn.primitives import HEADER_BYTES, Layout, Primitive, Problem, prepare
from spritz.schedule.memory import aligned

_Strides = dict[Var, int]


@dataclass(frozen=True)
class _Header(Packing):
    """The addresses through which native code calls a primitive, then its weights in the order that it wants."""

    onednn: library.OneDnn
    primitive: Primitive

    @property
    def recipe(self) -> Hashable:
        return self.primitive, self.offsets

    def fill(self, packed: np.ndarray, contents: Mapping[Slot, np.ndarray]) -> None:
        packed[:2] = self.onednn.kernel_address, ctypes.addressof(self.primitive.call)
        if self.primitive.packing is not None:
            weights = np.ascontiguousarray(contents[self.sources[0]]).reshape(-1)[self.offsets[0].bounds[0] :]
            self.onednn.execute(self.primitive.packing, packed.ctypes.data, weights.ctypes.data)


def onednn_kernel(op: Compute, slots: Mapping[Value, Slot], workers: int) -> LibraryKernel | None:
    """None unless `op` is offloaded and oneDNN has a primitive for it."""
    if not isinstance(op, Offloaded) or not (operator := recognise(reductions(op.expressions())[0], op.axes)):
        return None
    result = View(Load(op.results[0], op.stores[0].index), operator.result)
    views = [view for view in (operator.source, operator.weights, result) if view]
    operands: list[tuple[Slot, Expr]] = []
    strides = []
    for view in views:
        slot = slots[view.access.source]
        offset = slot.offset(view.access.args)
        operands.append((slot, bind_loads([at_origin(view, offset)], slots)[0]))
        strides.append({axis: stride_along(offset, axis) or 0 for axis in view.axes})
    if operator.kind == "matmul":
        layouts = _matmul_layouts(operator.source.axes[-1], *strides)
    else:
        layouts = [_layout([(a.extent, own[a]) for a in view.axes]) for view, own in zip(views, strides, strict=True)]
    packs = operator.weights is not None and operands[1][0].is_constant and isinstance(operands[1][1], Const)

    onednn = library.load()
    try:
        primitive = prepare(onednn, Problem(operator.kind, operator.windows, tuple(layouts), packs, workers))
    except library.Refusal:
        return None
    words = aligned(HEADER_BYTES + primitive.packed_bytes) // INT64.itemsize
    packed = [operands.pop(1)] if packs else []
    sources, offsets = tuple(slot for slot, _ in packed), tuple(offset for _, offset in packed)
    header = _Header(Slot("header", Type(INT64, (words,)), (1,), True), (), sources, offsets, onednn, primitive)
    operands.insert(0, (header.slot, integer(0)))
    params = [*(slot for slot, _ in operands), *(access.source for access in reads(at for _, at in operands))]
    return LibraryKernel(
        (),
        tuple(dict.fromkeys(params)),
        frozenset([slots[op.results[0]]]),
        (header,),
        operands=tuple(operands),
        workers=workers,
        note=f"oneDNN {operator.kind} ({primitive.implementation})",
    )


def _layout(dimensions: Sequence[tuple[int, int]]) -> Layout:
    """From sizes and strides. A dimension of size one gets the stride that oneDNN would expect of it."""
    strides, inner = [], 1
    for size, stride in reversed(dimensions):
        strides.append(stride if size > 1 else inner)
        inner = max(inner, size * strides[-1])
    return Layout(tuple(size for size, _ in dimensions), tuple(reversed(strides)))


def _matmul_layouts(summed: Var, source: _Strides, weights: _Strides, result: _Strides) -> list[Layout]:
    """``[*batch, rows, summed] @ [*batch, summed, columns]``. Further rows and columns are batches that one lacks."""
    # Each dimension is its size, then its stride in the three tensors, or zero.
    dimensions: list[tuple[int, ...]] = []
    for axis in sorted(result, key=result.__getitem__, reverse=True):
        own = (source.get(axis, 0), weights.get(axis, 0), result[axis])
        continues = dimensions and dimensions[-1][1:] == tuple(stride * axis.extent for stride in own)
        dimensions.append((axis.extent * (dimensions.pop()[0] if continues else 1), *own))

    def take_innermost_without(factor: int) -> tuple[int, ...]:
        places = [place for place, dimension in enumerate(dimensions) if not dimension[factor]]
        return dimensions.pop(places[-1]) if places else (1, 0, 0, 0)

    rows, columns = take_innermost_without(2), take_innermost_without(1)
    depth = (summed.extent, source[summed], weights[summed], 0)
    matrices = (rows, depth), (depth, columns), (rows, columns)
    return [
        _layout([(dimension[0] if dimension[tensor] else 1, dimension[tensor]) for dimension in (*dimensions, *matrix)])
        for tensor, matrix in enumerate(matrices, 1)
    ]

"""Evaluation of one `Compute` with NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from spritz.ir.expr import Apply, Const, Expr, Linear, Load, Reduce, Var, is_apply, reductions, walk
from spritz.ir.graph import Compute
from spritz.ir.index import is_injective, is_whole, terms_of
from spritz.ir.scalar import OPERATORS
from spritz.ir.value import Value, constant, is_float

Lookup = Callable[[Value], np.ndarray]
Ranges = Mapping[Var, range]

_POINTS_AT_ONCE = 1 << 24  # Bounds the memory of temporaries.


class Grid:
    """Evaluates expressions at every point of `ranges`. Arrays have a dimension for each, of length one
    where the expression does not depend on it."""

    def __init__(self, ranges: Ranges, lookup: Lookup) -> None:
        self.ranges = ranges
        self.lookup = lookup
        self.shape = tuple(len(span) for span in ranges.values())
        self.known: dict[Expr, np.ndarray] = {}

    def __call__(self, expr: Expr) -> np.ndarray:
        def needs_operands(node: Expr) -> bool:
            return node not in self.known and not isinstance(node, Reduce) and not self._is_view(node)

        for node in walk([expr], needs_operands):
            if node not in self.known:
                array = np.asarray(self._evaluate(node))
                self.known[node] = array if array.ndim else array.reshape([1] * len(self.shape))
        return self.known[expr]

    def _evaluate(self, node: Expr) -> np.ndarray:
        if isinstance(node, Reduce):
            return self._reduce(node)
        if isinstance(node, Load):
            return self._view(node) if self._is_view(node) else self._gather(node)
        args = [self.known[arg] for arg in node.args]
        match node:
            case Const():
                return np.asarray(node.value, node.dtype)
            case Var():
                span = self.ranges[node]
                shape = [len(span) if axis is node else 1 for axis in self.ranges]
                return np.arange(span.start, span.stop, dtype=np.int64).reshape(shape)
            case Linear():
                products = (arg * np.int64(c) for arg, c in zip(args, node.coefficients, strict=True))
                return sum(products, np.asarray(node.offset, np.int64))
            case Apply(operator="cast"):
                return args[0].astype(node.dtype)
            case Apply(operator="select"):
                return np.where(*args)
        assert isinstance(node, Apply)
        return OPERATORS[node.operator].evaluate(*args)

    @staticmethod
    def _is_view(node: Expr) -> bool:
        return isinstance(node, Load) and all(
            0 <= coordinate.bounds[0] <= coordinate.bounds[1] < size
            and all(isinstance(term, Var) for term in terms_of(coordinate)[0])
            for coordinate, size in zip(node.args, node.source.shape, strict=True)
        )

    def _view(self, node: Load) -> np.ndarray:
        array = self.lookup(node.source)
        strides = dict.fromkeys(self.ranges, 0)
        corner: list[Any] = []
        for coordinate, stride in zip(node.args, array.strides, strict=True):
            terms, start = terms_of(coordinate)
            for axis in coordinate.vars:
                strides[axis] += terms[axis] * stride
                start += terms[axis] * self.ranges[axis].start
            corner.append(slice(start, start + 1))
        shape = [len(span) if axis in node.vars else 1 for axis, span in self.ranges.items()]
        # as_strided loses extension dtypes such as bfloat16, so it is given plain integers.
        first = array[(*corner, ...)].view(f"u{array.itemsize}")
        return as_strided(first, shape, list(strides.values()), writeable=False).view(array.dtype)

    def _gather(self, node: Load) -> np.ndarray:
        array = self.lookup(node.source)
        index = [self.known[coordinate] for coordinate in node.args]
        clipped = tuple(np.clip(i, 0, size - 1) for i, size in zip(index, array.shape, strict=True))
        return np.where(_inside(index, array.shape), array[clipped], np.zeros((), array.dtype))

    def _reduce(self, node: Reduce) -> np.ndarray:
        grid = Grid({**self.ranges, **{axis: range(axis.extent) for axis in node.axes}}, self.lookup)
        kept = len(self.shape)
        if _is_contraction(node) and len(grid.shape) <= 52:  # einsum has that many labels.
            operands: list[np.ndarray | list[int]] = []
            for factor in map(grid, node.body.args):
                operands += [factor.squeeze(), [d for d, size in enumerate(factor.shape) if size != 1]]
            shape = np.broadcast_shapes(*(grid(factor).shape for factor in node.body.args))
            if shape[kept:] == grid.shape[kept:]:
                output = [d for d in range(kept) if shape[d] != 1]
                return np.einsum(*operands, output, optimize=True).reshape(shape[:kept])
        body = grid(node.body)
        body = np.broadcast_to(body, body.shape[:kept] + grid.shape[kept:])
        dimensions = tuple(range(kept, body.ndim))
        return _ufunc(node.combiner).reduce(body, dimensions, dtype=node.dtype)


def _is_contraction(node: Reduce) -> bool:
    return node.combiner == "add" and is_apply(node.body, "mul") and is_float(node.dtype)


def _ufunc(combiner: str) -> np.ufunc:
    function = OPERATORS[combiner].evaluate
    assert isinstance(function, np.ufunc)
    return function


def _inside(index: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    inside = np.asarray(True)
    for coordinate, size in zip(index, shape, strict=True):
        inside = inside & (coordinate >= 0) & (coordinate < size)
    return inside


def _pieces(op: Compute) -> Iterator[Ranges]:
    """The iteration space in row-major order, cut so that no temporary is huge."""
    parts = [
        part
        for node in reductions(op.expressions())
        for part in (node.body.args if _is_contraction(node) else node.args)
    ]
    spaces = [frozenset(op.axes), *(part.vars for part in parts)]

    def cut(ranges: dict[Var, range]) -> Iterator[Ranges]:
        points = max(math.prod(len(ranges.get(v, range(v.extent))) for v in space) for space in spaces)
        axis = next((axis for axis, span in ranges.items() if len(span) > 1), None)
        if points <= _POINTS_AT_ONCE or axis is None:
            yield ranges
            return
        middle = len(ranges[axis]) // 2
        yield from cut({**ranges, axis: ranges[axis][:middle]})
        yield from cut({**ranges, axis: ranges[axis][middle:]})

    return cut({axis: range(axis.extent) for axis in op.axes})


def evaluate(op: Compute, lookup: Lookup) -> list[np.ndarray]:
    """The results of `op`, given its operands. Elements that nothing writes are NaN, or a pattern."""
    results = [
        np.full(result.shape, np.nan if is_float(result.dtype) else 85, result.dtype)
        if base is None
        else np.array(lookup(base), order="C")
        for result, base in zip(op.results, op.bases, strict=True)
    ]
    with np.errstate(all="ignore"):
        for ranges in _pieces(op):
            grid = Grid(ranges, lookup)
            for store in op.stores:
                target = results[store.target]
                if store.combiner is None and is_whole(store.index, op.axes, target.shape):
                    window: list[Any] = [slice(span.start, span.stop) for span in ranges.values()]
                    target.reshape([axis.extent for axis in op.axes])[(*window, ...)] = grid(store.value)
                    continue
                index = [np.broadcast_to(grid(coordinate), grid.shape) for coordinate in store.index]
                inside = np.broadcast_to(_inside(index, target.shape), grid.shape)
                values = np.broadcast_to(grid(store.value), grid.shape)[inside]
                flat = np.zeros(len(values), np.int64)
                for coordinate, size in zip(index, target.shape, strict=True):
                    flat = flat * size + coordinate[inside]
                if store.combiner is not None:
                    _ufunc(store.combiner).at(target.reshape(-1), flat, values)
                    continue
                if not is_injective(store.index, op.axes):
                    flat, last = np.unique(flat[::-1], return_index=True)
                    values = values[::-1][last]
                target.reshape(-1)[flat] = values
    return results


def evaluate_constant(op: Compute) -> list[Value]:
    """The results of an operation on constants, as constants."""
    return [constant(array) for array in evaluate(op, lambda operand: np.asarray(operand.data))]

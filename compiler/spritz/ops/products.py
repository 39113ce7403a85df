"""Matrix products and contractions."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from spritz import ir
from spritz.ir import Expr
from spritz.ops.pointwise import cast
from spritz.ops.size import Dim, ShapeError, same
from spritz.ops.tensor import Tensor, broadcast_index, broadcast_shape, compute, fold, working_dtype
from spritz.ops.views import transpose


def matmul(left: Tensor, right: Tensor, dtype: np.dtype | None = None) -> Tensor:
    """NumPy's matmul. `dtype` is the result's, for keeping half-precision sums in float32."""
    if not (left.rank and right.rank) or left.dtype != right.dtype:
        raise ShapeError(f"cannot multiply {left} by {right}")
    builder = left.builder
    rows, columns = left.shape[-2:-1], right.shape[-1:] if right.rank > 1 else ()
    depth = same(builder, [left.shape[-1], right.shape[-1 - len(columns)]], f"the factors {left} and {right}")
    batch = broadcast_shape(builder, left.shape[:-2], right.shape[:-2])

    def element(*index: Expr) -> Expr:
        outer, inner = index[: len(batch)], index[len(batch) :]
        row = (*broadcast_index(outer, batch, left.shape[:-2]), *inner[: len(rows)])
        matrix, column = broadcast_index(outer, batch, right.shape[:-2]), inner[len(rows) :]
        total = fold("add", [depth], lambda k: left.read(*row, k) * right.read(*matrix, k, *column))
        return ir.cast(total, left.dtype if dtype is None else dtype)

    return compute(builder, (*batch, *rows, *columns), element)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``x @ weight.T + bias``."""
    total = matmul(x, transpose(weight), working_dtype(x.dtype))
    return cast(total if bias is None else total + cast(bias, total.dtype), x.dtype)


_Labelled = tuple[Tensor, Sequence[str]]


def _labels(term: str, rank: int) -> list[str]:
    """One label for each axis. Those under an ellipsis are numbered from its right end."""
    if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", term):
        raise ShapeError(f"{term!r} is not a term of an einsum")
    before, dots, after = term.partition("...")
    hidden = rank - len(before + after)
    if hidden < 0 or (hidden and not dots):
        raise ShapeError(f"{term!r} does not label {rank} axes")
    return [*before, *map(str, reversed(range(hidden))), *after]


def _contract(operands: Sequence[_Labelled], kept: Sequence[str]) -> Tensor:
    builder = operands[0][0].builder
    sizes: dict[str, Dim] = {}
    for x, labels in operands:
        for label, dim in zip(labels, x.shape, strict=True):
            (sizes[label],) = broadcast_shape(builder, [sizes.get(label, 1)], [dim])
    summed = [label for label in sizes if label not in kept]

    def term(*index: Expr) -> Expr:
        at = dict(zip([*kept, *summed], index, strict=True))
        first, *others = (
            x.read(*broadcast_index([at[n] for n in labels], [sizes[n] for n in labels], x.shape))
            for x, labels in operands
        )
        return first * others[0] if others else first

    def element(*index: Expr) -> Expr:
        return fold("add", [sizes[label] for label in summed], lambda *inner: term(*index, *inner))

    return compute(builder, [sizes[label] for label in kept], element)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """NumPy's einsum, contracted two operands at a time from the left."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if len(terms) != len(operands):
        raise ShapeError(f"{equation!r} does not take {len(operands)} operands")
    pending: list[_Labelled] = [(x, _labels(term, x.rank)) for x, term in zip(operands, terms, strict=True)]
    used = [label for _, labels in pending for label in labels]
    if not arrow:
        output = "..." + "".join(sorted(n for n in used if n.isalpha() and used.count(n) == 1))
    hidden = len({label for label in used if label.isdigit()}) if "..." in output else 0
    result = _labels(output, len(output.replace("...", "")) + hidden)
    if len(set(result) & set(used)) < len(result):
        raise ShapeError(f"the output of {equation!r} repeats a label or has a new one")
    while len(pending) > 2:
        needed = {*result, *(label for _, labels in pending[2:] for label in labels)}
        kept = [label for label in dict.fromkeys([*pending[0][1], *pending[1][1]]) if label in needed]
        pending[:2] = [(_contract(pending[:2], kept), kept)]
    return cast(_contract(pending, result), operands[0].dtype)

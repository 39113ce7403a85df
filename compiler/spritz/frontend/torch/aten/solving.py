"""Systems of linear equations."""

from __future__ import annotations

import torch

from spritz import ir, ops
from spritz.frontend.torch.aten.registry import lowers
from spritz.frontend.torch.scalars import known, number
from spritz.frontend.torch.tracer import builder, current
from spritz.ir import FLOAT32, FLOAT64, Expr, Value
from spritz.ops import Tensor


def _eliminate(system: Tensor, k: Expr) -> tuple[Tensor, Expr]:
    """One step of Gauss-Jordan elimination with partial pivoting, and whether it found its pivots."""
    graph = system.builder
    column = ops.compute(graph, system.shape[:-1], lambda *i: system.at(*i, k))
    sizes = ops.compute(graph, column.shape, lambda *i: ir.select(i[-1] < k, -1, ir.apply("abs", column.at(*i))))
    best = ops.argmax(sizes, -1)
    pivots = ops.compute(graph, best.shape, lambda *i: column.at(*i, best.at(*i)))
    shape = (*best.shape, system.shape[-1])
    leading = ops.compute(graph, shape, lambda *i: system.at(*i[:-1], best.at(*i[:-1]), i[-1]) / pivots.at(*i[:-1]))

    def reduced(*index: Expr) -> Expr:
        *batch, row, j = index
        source = ir.select(row.eq(best.at(*batch)), k, row)
        rest = system.at(*batch, source, j) - column.at(*batch, source) * leading.at(*batch, j)
        return ir.select(row.eq(k), leading.at(*batch, j), rest)

    return ops.compute(graph, system.shape, reduced), ops.fold("and", pivots.shape, lambda *i: pivots.at(*i).ne(0))


def _solution(matrix: Tensor, sides: Tensor) -> Tensor:
    if matrix.rank < 2 or matrix.dtype not in (FLOAT32, FLOAT64) or sides.dtype != matrix.dtype:
        raise ops.ShapeError(f"cannot solve {matrix} for {sides}")
    graph = builder()
    size = ops.same(graph, [*matrix.shape[-2:], sides.shape[-2]], "the sides of a linear system")
    batch = ops.broadcast_shape(graph, matrix.shape[:-2], sides.shape[:-2])
    system = ops.concat([ops.expand(part, [*batch, *part.shape[-2:]]) for part in (matrix, sides)], -1)

    def step(counter: Value, carried: Value) -> list[Value]:
        reduced, is_regular = _eliminate(ops.wrap(graph, carried, system.shape), ir.load(counter))
        current().raise_unless(is_regular, torch.linalg.LinAlgError("the matrix is singular"))
        return [reduced.value]

    (solved,) = graph.repeat(graph.scalar(ops.extent(size)), [system.value], step)
    return ops.narrow(ops.wrap(graph, solved, system.shape), -1, ops.extent(size), sides.shape[-1])


@lowers("linalg_solve", "unknown")
def _solve(matrix: Tensor, sides: Tensor, *, left: bool = True) -> Tensor:
    are_vectors = sides.rank == 1
    if not are_vectors and sides.rank == matrix.rank - 1:
        pairs = zip(sides.shape, matrix.shape, strict=False)
        same = ir.all_of(ops.extent(a).eq(ops.extent(b)) for a, b in pairs)
        are_vectors = known(number(same), "whether these are vectors or matrices")
    if are_vectors:
        ops.require(matrix.builder, ir.as_expr(left), "a vector cannot be solved for from the right")
        return ops.squeeze(_solution(matrix, ops.unsqueeze(sides, -1)), -1)
    return _solution(matrix, sides) if left else ops.transpose(_solution(ops.transpose(matrix), ops.transpose(sides)))


@lowers("linalg_inv inverse", "unknown")
def _inverse(matrix: Tensor) -> Tensor:
    shape = [matrix.shape[matrix.axis(-1)]] * 2
    return _solution(matrix, ops.compute(matrix.builder, shape, lambda i, j: ir.cast(i.eq(j), matrix.dtype)))

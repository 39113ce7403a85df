"""The largest of many products with a weight, found without reading most of the weight.

For ``argmax(x @ W + b)``, a copy of `W` in bytes gives each column an upper bound. Only columns whose bound reaches
the best score so far are computed, in float32 from `W` itself. So the answer is that of computing them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from spritz.ir.algebra import apply, cast, load, reduce, select, substitute
from spritz.ir.builder import Builder
from spritz.ir.cost import points, weight_factors
from spritz.ir.expr import Apply, Const, Expr, Load, Reduce, Var, is_apply, loads, reductions, walk
from spritz.ir.graph import Compute, Graph, Op, Region
from spritz.ir.index import ceil_div, unflatten
from spritz.ir.scalar import identity
from spritz.ir.value import FLOAT32, INT32, INT64, Type, Value
from spritz.passes.inlining import element, is_definition, users_in
from spritz.passes.product_bounds import can_bound, product_bound
from spritz.passes.rewriting import rewrite_ops

_MIN_COLUMNS = 256
_MIN_WEIGHTS = 1 << 16
_STREAMING_ROWS = 2  # With so few, reading the weights takes longer than any arithmetic.
_BLOCK = 64  # Columns that one comparison passes over.


@dataclass(frozen=True)
class _Search:
    """Scores of which only the extreme along `column` is used, and perhaps its position."""

    scores: Compute
    column: Var
    extreme: str
    """``max`` or ``min``."""
    position: Reduce | None
    """One of the reductions that find it."""
    uses: dict[Reduce, Load]

    @property
    def rows(self) -> list[Var]:
        return [axis for axis in self.scores.axes if axis is not self.column]

    @property
    def sign(self) -> int:
        return 1 if self.extreme == "max" else -1

    def at(self, expr: Expr, index: Sequence[Expr]) -> Expr:
        """An expression of the scores' axes, at the rows and then the column of `index`."""
        return substitute([expr], dict(zip((*self.rows, self.column), index, strict=True)))[0]


def screen_products(graph: Graph, byte_speed: float) -> None:
    """`byte_speed` is that of `Cpu`. A bound takes two products of bytes for each one of floats."""
    most_rows = math.inf if byte_speed > 2 else _STREAMING_ROWS if byte_speed else 0
    for region in graph.regions():
        for op in list(region.ops):
            if isinstance(op, Compute) and _is_candidate(op):
                search = _search_for(op, region)
                if search and points(search.rows) <= most_rows and _can_screen(search):
                    _replace(search, region)


def _is_candidate(op: Compute) -> bool:
    sums = reductions(op.expressions())
    is_wide = any(axis.extent >= _MIN_COLUMNS for axis in op.axes)
    return is_wide and is_definition(op) and bool(sums) and all(map(weight_factors, sums))


def _wins(score: Expr, best: Expr) -> Expr:
    return score.eq(best) | score.ne(score)


def _search_for(scores: Compute, region: Region) -> _Search | None:
    (result,), (store,) = scores.results, scores.stores
    users = users_in(region)[result]
    readers = [user for user in users if isinstance(user, Compute) and result not in user.bases]
    exprs = [expr for user in readers for expr in user.expressions()]
    if len(readers) < len(users) or any(node.source is result for node in loads(exprs, outside_reductions=True)):
        return None
    uses = {node: access for node in reductions(exprs) for access in loads([node]) if access.source is result}
    columns = {_scanned_axis(node, access, store.index) for node, access in uses.items()}
    extremes = {node.combiner for node, access in uses.items() if node.body is access}
    if len(columns) != 1 or (column := columns.pop()) is None or extremes not in ({"max"}, {"min"}):
        return None
    extreme = extremes.pop()
    definitions = {op.results[0]: op for op in readers if is_definition(op)}

    def finds_position(node: Reduce, access: Load) -> bool:
        if node.combiner not in ("min", "max") or not is_apply(node.body, "select") or loads(node.body.args[1:]):
            return False
        return any(
            node.body.args[0] is _wins(access, best)
            and element(definitions[best.source], best.args) is Reduce(extreme, node.axes, access)
            for best in loads([node])
            if best.source in definitions
        )

    positions = [node for node, access in uses.items() if node.body is not access]
    if not all(finds_position(node, uses[node]) and _loser_is_neutral(node) for node in positions):
        return None
    if len({(node.combiner, *node.body.args[1:]) for node in positions}) > 1:
        return None
    return _Search(scores, column, extreme, next(iter(positions), None), uses)


def _scanned_axis(node: Reduce, access: Load, axes: Sequence[Expr]) -> Var | None:
    """The axis of the scores that `node` runs along from end to end, in a row that exists."""
    moving = [(axis, at) for axis, at in zip(axes, access.args, strict=True) if at.vars.intersection(node.axes)]
    is_inside = all(
        at.bounds[0] >= 0 and at.bounds[1] < size for at, size in zip(access.args, access.source.shape, strict=True)
    )
    match moving:
        case [(Var() as axis, Var() as at)] if is_inside and node.axes == (at,) and at.extent == axis.extent:
            return axis
    return None


def _loser_is_neutral(position: Reduce) -> bool:
    """Whether the columns that do not win can be left out."""
    _, winner, loser = position.body.args
    if not isinstance(loser, Const) or not winner.vars <= set(position.axes):
        return False
    return bool(loser.value >= winner.bounds[1] if position.combiner == "min" else loser.value <= winner.bounds[0])


def _slope(expr: Expr, product: Reduce) -> int | None:
    """1 if `expr` never falls as `product` grows, -1 if it never rises, 0 without it, and None if unknown."""
    if expr is product or product not in walk([expr]):
        return int(expr is product)
    if not isinstance(expr, Apply):
        return None
    slopes = [_slope(arg, product) for arg in expr.args]
    moving = [(place, slope) for place, slope in enumerate(slopes) if slope != 0]
    if len(moving) != 1 or (slope := moving[0][1]) is None:
        return None
    place = moving[0][0]
    if expr.operator == "add" or (expr.operator, place) in (("sub", 0), ("select", 1), ("select", 2)):
        return slope
    if expr.operator in ("neg", "sub"):
        return -slope
    if (expr.operator == "mul" or (expr.operator, place) == ("div", 0)) and isinstance(
        by := expr.args[1 - place], Const
    ):
        return (slope if by.value > 0 else -slope) if 0 < abs(by.value) < math.inf else None
    return None


def _can_screen(search: _Search) -> bool:
    value = search.scores.stores[0].value
    products = reductions([value])
    return (
        value.dtype == FLOAT32
        # In a row that is masked as a whole all columns tie, and none could be ruled out.
        and all(
            search.column in node.args[0].vars for node in walk([value]) if is_apply(node, "select") and node.reduces
        )
        and search.column.extent >= _MIN_COLUMNS
        and search.column.extent * sum(points(node.axes) for node in products) >= _MIN_WEIGHTS
        and all(_slope(value, node) and can_bound(node, search.column) for node in products)
    )


def _replace(search: _Search, region: Region) -> None:
    found: list[Value] = []
    axes = search.scores.stores[0].index

    def rule(builder: Builder, op: Op) -> None:
        if op is search.scores:
            found.extend(_emit(builder, search))
        elif isinstance(op, Compute) and search.scores.results[0] in op.arguments():
            answers = {
                node: load(found[node.body is not access], (access.args[axes.index(axis)] for axis in search.rows))
                for node, access in search.uses.items()
            }
            op.transform(lambda exprs: substitute(exprs, answers))

    rewrite_ops([region], rule)


def _emit(builder: Builder, search: _Search) -> list[Value]:
    """The extreme of each row and, if it is wanted, its position."""
    value, columns = search.scores.stores[0].value, search.column.extent
    shape = [axis.extent for axis in search.rows]
    hopes = {
        node: product_bound(builder, node, search.rows, search.column, search.sign == _slope(value, node))
        for node in reductions([value])
    }
    (hope,) = substitute([value], hopes)
    bounds = builder.compute([*shape, columns], lambda *index: search.at(hope * search.sign, index))

    def in_block(row: Sequence[Expr], block: Expr, offset: Expr) -> Expr:
        column = block * _BLOCK + offset
        return select(column < columns, load(bounds, [*row, column]), identity("max", FLOAT32))

    peaks = builder.compute(
        [*shape, ceil_div(columns, _BLOCK)],
        lambda *index: reduce("max", [_BLOCK], lambda offset: in_block(index[:-1], index[-1], offset)),
    )

    def one_row(number: Value, *wholes: Value) -> list[Value]:
        row = unflatten(load(number), shape)
        answers = _Row(builder, search, bounds, peaks, row).scan()
        return [builder.update(whole, (), lambda a=a: (row, load(a))) for whole, a in zip(wholes, answers, strict=True)]

    dtypes = [FLOAT32, *([search.position.dtype] if search.position is not None else [])]
    rooms = [builder.empty(Type(dtype, tuple(shape))) for dtype in dtypes]
    return builder.repeat(points(search.rows), rooms, one_row, parallel=True)


@dataclass(frozen=True)
class _Row:
    builder: Builder
    search: _Search
    bounds: Value
    """Of the scores, negated if the least is sought."""
    peaks: Value
    """The greatest bound in each block."""
    row: Sequence[Expr]

    def _column(self, block: Expr, offset: Expr) -> Expr:
        """The last column fills up the last block. Meeting it again changes nothing."""
        return apply("min", block * _BLOCK + offset, self.search.column.extent - 1)

    def _score(self, column: Expr) -> Expr:
        place = load(self.builder.scalar(column))
        return load(self.builder.scalar(self.search.at(self.search.scores.stores[0].value, [*self.row, place])))

    def _promising(self) -> Expr:
        """The column with the greatest bound. Any other would be right too, but would rule out fewer."""
        builder, blocks = self.builder, self.peaks.shape[-1]
        top = load(builder.scalar(reduce("max", [blocks], lambda block: load(self.peaks, [*self.row, block]))))

        def place(tensor: Value, start: Expr | int, count: int) -> Expr:
            def candidate(at: Expr) -> Expr:
                return select(load(tensor, [*self.row, start + at]).eq(top), cast(at, INT32), 0)

            return cast(load(builder.scalar(reduce("max", [count], candidate))), INT64)

        block = place(self.peaks, 0, blocks)
        return self._column(block, place(self.bounds, block * _BLOCK, _BLOCK))

    def _position(self, column: Expr) -> Expr:
        position = self.search.position
        assert position is not None
        return substitute([position.body.args[1]], {position.axes[0]: column})[0]

    def scan(self) -> list[Value]:
        builder, search = self.builder, self.search
        first = load(builder.scalar(self._promising()))
        state = [self._score(first), *([self._position(first)] if search.position is not None else [])]

        def unless_beaten(bound: Expr, state: Sequence[Value], visit: Callable[[], Sequence[Value]]) -> list[Value]:
            is_beaten = bound < load(state[0]) * search.sign
            return builder.branch(builder.scalar(is_beaten), lambda: state, visit, usually=True)

        def each_block(block: Value, *state: Value) -> list[Value]:
            def each_column(offset: Value, *state: Value) -> list[Value]:
                column = self._column(load(block), load(offset))
                is_new = column.ne(first)
                bound = select(is_new, load(self.bounds, [*self.row, column]), identity("max", FLOAT32))
                return unless_beaten(bound, state, lambda: self._visit(column, state))

            peak = load(self.peaks, [*self.row, load(block)])
            return unless_beaten(peak, state, lambda: builder.repeat(_BLOCK, state, each_column))

        return builder.repeat(self.peaks.shape[-1], list(map(builder.scalar, state)), each_block)

    def _visit(self, column: Expr, state: Sequence[Value]) -> list[Value]:
        score, old = self._score(column), load(state[0])
        best = apply(self.search.extreme, old, score)
        if (position := self.search.position) is None:
            return [self.builder.scalar(best)]
        loser = position.body.args[2]
        kept, new = (
            select(_wins(old, best), load(state[1]), loser),
            select(_wins(score, best), self._position(column), loser),
        )
        return [self.builder.scalar(best), self.builder.scalar(apply(position.combiner, kept, new))]

"""Rewrites of sums that expose cheaper ways to get them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping

from spritz.ir.algebra import load, reduce, select, substitute
from spritz.ir.builder import Builder
from spritz.ir.cost import points, weight_factors
from spritz.ir.evaluate import evaluate_constant
from spritz.ir.expr import Const, Expr, Load, Reduce, Var, is_apply, loads, reductions, walk
from spritz.ir.graph import Compute, Graph, Loop, Op, Region
from spritz.ir.index import ceil_div
from spritz.ir.scalar import identity
from spritz.ir.value import Value
from spritz.passes.inlining import element, is_definition
from spritz.passes.rewriting import rewrite_ops
from spritz.passes.simplify import is_regular

_MAX_PARTS = 4
_MAX_TABLE_BYTES = 16 << 20
_MAX_TABLE_PRODUCTS = 1 << 32
_MIN_TABLE_SAVING = 4096  # Products a row.
_LONG_REDUCTION = 1 << 15
_FEW_RESULTS, _LONG_LONE_REDUCTION = 2, 1 << 13  # The team has nothing else to share out.
_PART, _MIN_PARTS = 4096, 16

Definitions = Mapping[Value, Compute]
Rule = Callable[[Builder, Compute, Reduce, Definitions], Expr | None]


def _rewrite_reductions(regions: list[Region], definitions: Definitions, rule: Rule) -> None:
    """`rule` may emit operations before the one that holds the reduction."""

    def each(builder: Builder, op: Op) -> None:
        if isinstance(op, Compute):
            found = {node: rule(builder, op, node, definitions) for node in reductions(op.expressions())}
            if changes := {node: new for node, new in found.items() if new is not None}:
                op.transform(lambda exprs: substitute(exprs, changes))

    rewrite_ops(regions, each)


def _definitions(graph: Graph) -> Definitions:
    ops = (op for body in graph.bodies() for op in body.walk() if isinstance(op, Compute))
    return {op.results[0]: op for op in ops if is_definition(op)}


def tensor_of(builder: Builder, axes: list[Var], value: Expr) -> Expr:
    """Compute `value` for all of `axes` as a tensor of its own, and load it."""

    def at(*index: Expr) -> Expr:
        return substitute([value], dict(zip(axes, index, strict=True)))[0]

    return load(builder.compute([axis.extent for axis in axes], at), axes)


def split_concatenations(graph: Graph) -> None:
    """``cat(x, h) @ W`` becomes ``x @ W[:n] + h @ W[n:]``: no copy, and a loop may hoist one of the two."""
    _rewrite_reductions(graph.regions(), _definitions(graph), _split_concatenation)


def _split_concatenation(builder: Builder, op: Compute, node: Reduce, definitions: Definitions) -> Expr | None:
    factors = weight_factors(node)
    if factors is None or len(node.axes) > 1:
        return None
    (axis,), joined = node.axes, factors[1]
    if not isinstance(joined, Load) or joined.source not in definitions:
        return None
    choice = element(definitions[joined.source], joined.args)
    tests = [part.args for part in walk([choice]) if is_apply(part, "lt") and part.args[0] is axis]
    seams = sorted({seam.value for _, seam in tests if isinstance(seam, Const)})
    if not 0 < len(seams) < _MAX_PARTS:
        return None

    def part(start: int, expr: Expr) -> Callable[[Expr], Expr]:
        return lambda position: substitute([expr], {axis: position + start})[0]

    spans = list(itertools.pairwise([0, *seams, axis.extent]))
    if not all(isinstance(part(span[0], choice)(Var("r0", span[1] - span[0])), Load) for span in spans):
        return None

    def total(start: int, stop: int) -> Expr:
        depth = Var(axis.name, stop - start)
        weight, piece = (part(start, expr)(depth) for expr in (factors[0], choice))
        if not is_regular(piece):  # Such as rows of an embedding, which are better gathered first.
            piece = tensor_of(builder, [*(own for own in op.axes if own in piece.vars), depth], piece)
        product = reduce("add", [depth.extent], lambda at: substitute([piece * weight], {depth: at})[0])
        return tensor_of(builder, [own for own in op.axes if own in product.vars], product)

    return functools.reduce(operator.add, itertools.starmap(total, spans))


def tabulate_products(graph: Graph) -> None:
    """In a loop, ``embedding[token] @ W`` becomes ``(embedding @ W)[token]``, with the table made now."""
    loops = [op for body in graph.bodies() for op in body.walk() if isinstance(op, Loop)]
    _rewrite_reductions([loop.body for loop in loops], _definitions(graph), _tabulate)


def _tabulate(builder: Builder, op: Compute, node: Reduce, definitions: Definitions) -> Expr | None:
    if (factors := weight_factors(node)) is None:
        return None
    row = factors[1]
    if isinstance(row, Load) and row.source in definitions:
        row = element(definitions[row.source], row.args)
    if not isinstance(row, Load) or row.source.data is None:
        return None
    chosen = [place for place, coordinate in enumerate(row.args) if loads([coordinate])]
    if len(chosen) != 1 or row.args[chosen[0]].vars & set(node.axes) or loads(factors[0].args):
        return None
    key, keys = row.args[chosen[0]], Var("key", row.source.shape[chosen[0]])
    entry = substitute([node], {factors[1]: substitute([row], {key: keys})[0]})[0]
    axes = [keys, *(axis for axis in op.axes if axis in entry.vars)]
    saving = points(axes[1:]) * points(node.axes)
    if saving < _MIN_TABLE_SAVING or saving * keys.extent > _MAX_TABLE_PRODUCTS:
        return None
    if points(axes) * node.dtype.itemsize > _MAX_TABLE_BYTES:
        return None
    scratch = Builder()
    tensor_of(scratch, axes, entry)
    (table,) = scratch.region.ops
    assert isinstance(table, Compute)
    return load(evaluate_constant(table)[0], [key, *axes[1:]])


def split_long_reductions(graph: Graph) -> None:
    """Reduce a very long axis in steps, so that the team shares it and rounding errors stay small."""
    _rewrite_reductions(graph.regions(), {}, _split_long)


def _split_long(builder: Builder, op: Compute, node: Reduce, definitions: Definitions) -> Expr | None:
    total = points(node.axes)
    if total <= (_LONG_REDUCTION if points(node.vars) >= _FEW_RESULTS else _LONG_LONE_REDUCTION):
        return None
    # The outermost axes give the parts, so that each part stays contiguous.
    wanted = max(total // _PART, _MIN_PARTS)
    depth = next(d for d in range(len(node.axes)) if points(node.axes[: d + 1]) >= wanted)
    whole, cut, rest = node.axes[:depth], node.axes[depth], node.axes[depth + 1 :]
    size = ceil_div(cut.extent, ceil_div(wanted, points(whole)))
    step = 1 if rest else 16
    sizes = [step * count for count in range(ceil_div(size, step), 0, -1)]
    # An even number of parts falls to the workers as the tensor itself does.
    size = next((size for size in sizes if ceil_div(cut.extent, size) % 2 == 0), sizes[0])
    parts = [*(Var(f"part{n}", axis.extent) for n, axis in enumerate(whole)), Var("part", ceil_div(cut.extent, size))]

    def term(offset: Expr, *inner: Expr) -> Expr:
        position = parts[-1] * size + offset
        value = substitute([node.body], dict(zip(node.axes, (*parts[:-1], position, *inner), strict=True)))[0]
        return select(position < cut.extent, value, Const(identity(node.combiner, node.dtype), node.dtype))

    partial = reduce(node.combiner, [size, *(axis.extent for axis in rest)], term)
    stored = tensor_of(builder, [*(axis for axis in op.axes if axis in node.vars), *parts], partial)
    combined = reduce(
        node.combiner,
        [part.extent for part in parts],
        lambda *index: substitute([stored], dict(zip(parts, index, strict=True)))[0],
    )
    again = _split_long(builder, op, combined, definitions) if isinstance(combined, Reduce) else None
    return combined if again is None else again

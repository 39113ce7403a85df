"""Constructors of expressions that simplify as they build, and rewriting through them.

Every rule is exact, NaN and signed zeros included.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from spritz.errors import VerificationError
from spritz.ir import index as indices
from spritz.ir.expr import Apply, Const, Expr, Linear, Load, Reduce, Var, is_apply, walk
from spritz.ir.scalar import COMBINERS, OPERATORS, identity
from spritz.ir.value import BOOL, FLOAT32, FLOAT64, INT64, Bounds, Value, dtype_bounds, is_float, is_half

Operand = Expr | float
"""Python numbers take the dtype of the expression beside them."""

_Node = TypeVar("_Node", bound=Expr)

TRUE: Expr = Const(True, BOOL)
FALSE: Expr = Const(False, BOOL)


def as_expr(operand: Operand, dtype: np.dtype = INT64) -> Expr:
    if isinstance(operand, Expr):
        return operand
    if isinstance(operand, float | np.floating) and not is_float(dtype):
        raise VerificationError(f"{operand} is not of type {dtype}")
    return Const(operand, dtype)


def _unify(operands: Sequence[Operand]) -> tuple[Expr, ...]:
    dtypes = {operand.dtype for operand in operands if isinstance(operand, Expr)} or {INT64}
    if len(dtypes) > 1:
        raise VerificationError(f"operands differ in type: {sorted(map(str, dtypes))}")
    (dtype,) = dtypes
    return tuple(as_expr(operand, dtype) for operand in operands)


def axes_for(extents: Iterable[int], prefix: str = "i") -> tuple[tuple[Var, ...], tuple[Expr, ...]]:
    """The standard axes of an iteration space, and its index. An extent of one gets no axis."""
    axes: list[Var] = []
    index: list[Expr] = []
    for extent in extents:
        if extent != 1:
            axes.append(Var(f"{prefix}{len(axes)}", int(extent)))
        index.append(axes[-1] if extent != 1 else indices.integer(0))
    return tuple(axes), tuple(index)


def load(source: Value, index: Iterable[Operand] = ()) -> Expr:
    """``source[index]``, or zero where the index is out of range."""
    position = tuple(as_expr(coordinate) for coordinate in index)
    if len(position) != len(source.shape) or any(coordinate.dtype != INT64 for coordinate in position):
        raise VerificationError(f"{source} needs {len(source.shape)} int64 indices")
    if any(c.bounds[1] < 0 or c.bounds[0] >= n or not n for c, n in zip(position, source.shape, strict=True)):
        return Const(0, source.dtype)
    if source.data is not None and all(isinstance(coordinate, Const) for coordinate in position):
        return Const(source.data[tuple(coordinate.bounds[0] for coordinate in position)], source.dtype)
    return Load(source, position)


def in_range(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    doubtful = ((c, size) for c, size in zip(index, shape, strict=True) if c.bounds[0] < 0 or c.bounds[1] >= size)
    return all_of((coordinate >= 0) & (coordinate < size) for coordinate, size in doubtful)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return functools.reduce(lambda left, right: left & right, conditions, TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions of which `condition` is `all_of`."""
    nodes = walk([condition], lambda node: is_apply(node, "and"))
    return [node for node in nodes if not is_apply(node, "and") and node is not TRUE]


def reduce(combiner: str, extents: Sequence[int], element: Callable[..., Expr]) -> Expr:
    """``combiner(element(r0, r1, ...) for r0 in range(extents[0]) for r1 in ...)``."""
    axes, index = axes_for((max(extent, 1) for extent in extents), "r")
    body = element(*index)
    if combiner not in COMBINERS or body.dtype.kind not in OPERATORS[combiner].kinds or is_half(body.dtype):
        raise VerificationError(f"cannot reduce {body.dtype} with {combiner}")
    if body.reduces:
        raise VerificationError("reductions do not nest; compute the inner one as a tensor")
    if 0 in extents:
        return Const(identity(combiner, body.dtype), body.dtype)
    return Reduce(combiner, axes, body) if axes else body


def cast(expr: Expr, dtype: np.dtype) -> Expr:
    """C's conversion; to bool it is ``!= 0``. A float that the integer type cannot hold gives any value."""
    if expr.dtype == dtype:
        return expr
    if isinstance(expr, Const):
        return Const(np.asarray(expr.value, expr.dtype), dtype)
    if is_apply(expr, "cast") and expr.args[0].dtype == dtype and _holds(expr.dtype, expr.args[0]):
        return expr.args[0]
    if (is_half(expr.dtype)) != (is_half(dtype)) and FLOAT32 in (expr.dtype, dtype):
        return Apply("cast", (expr,), dtype, None)
    if is_half(expr.dtype) or is_half(dtype):
        return cast(cast(expr, FLOAT32), dtype)
    if dtype == BOOL:
        return expr.ne(0)
    return Apply("cast", (expr,), dtype, None if is_float(expr.dtype) else expr.bounds)


def _holds(dtype: np.dtype, expr: Expr) -> bool:
    if is_float(expr.dtype):
        return dtype in (FLOAT32, FLOAT64) and dtype.itemsize > expr.dtype.itemsize
    low, high = dtype_bounds(dtype)
    return not is_float(dtype) and low <= expr.bounds[0] and expr.bounds[1] <= high


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    yes, no = _unify((if_true, if_false))
    if condition.dtype != BOOL:
        raise VerificationError(f"a condition is bool, not {condition.dtype}")
    if isinstance(condition, Const):
        return yes if condition.value else no
    if is_apply(condition, "not"):
        return select(condition.args[0], no, yes)
    if is_apply(yes, "select") and yes.args[0] is condition:
        yes = yes.args[1]
    if is_apply(no, "select") and no.args[0] is condition:
        no = no.args[2]
    if yes is no:
        return yes
    if yes.dtype == BOOL:
        return (condition & yes) | (~condition & no)
    if isinstance(yes, Load) and no is Const(0, no.dtype) and condition is in_range(yes.args, yes.source.shape):
        return yes
    bounds = (min(yes.bounds[0], no.bounds[0]), max(yes.bounds[1], no.bounds[1]))
    return Apply("select", (condition, yes, no), yes.dtype, bounds)


def apply(operator: str, *operands: Operand) -> Expr:
    """One of `scalar.OPERATORS` on operands of one dtype."""
    definition, args = OPERATORS[operator], _unify(operands)
    dtype = args[0].dtype
    if len(args) != definition.arity or dtype.kind not in definition.kinds or is_half(dtype):
        raise VerificationError(f"{operator} does not take {len(args)} operands of {dtype}")
    result = BOOL if definition.compares else dtype
    if dtype == INT64 and (simpler := _index_rule(operator, *args)) is not None:
        return simpler
    if len(values := [arg.value for arg in args if isinstance(arg, Const)]) == len(args):
        with np.errstate(all="ignore"):
            return Const(definition.evaluate(*(np.asarray(value, dtype) for value in values)), result)
    rule = _float_rule if is_float(dtype) else _bool_rule if dtype == BOOL else _integer_rule
    simpler = rule(operator, *args)
    return Apply(operator, args, result, _bounds(operator, args)) if simpler is None else simpler


Expr.simplifier = apply


def _index_rule(operator: str, left: Expr, right: Expr = TRUE) -> Expr | None:
    if operator in ("add", "sub"):
        return indices.linear([(left, 1), (right, 1 if operator == "add" else -1)])
    if operator == "neg":
        return indices.linear([(left, -1)])
    if operator == "mul" and isinstance(left, Const):
        return indices.linear([(right, left.value)])
    if operator == "mul" and isinstance(right, Const):
        return indices.linear([(left, right.value)])
    if operator in ("floordiv", "mod") and isinstance(right, Const) and right.value > 0:
        return (indices.floordiv if operator == "floordiv" else indices.mod)(left, right.value)
    return None


def _integer_rule(operator: str, left: Expr, right: Expr = TRUE) -> Expr | None:
    if operator not in ("lt", "le", "eq", "min", "max"):
        return None
    low, high = left.bounds[0] - right.bounds[1], left.bounds[1] - right.bounds[0]
    if left.dtype == INT64 and left.vars & right.vars and low > -(2**63) and high < 2**63 - 1:
        if indices.is_bounded(left) and indices.is_bounded(right):
            low, high = (left - right).bounds
    elif left is right:
        low = high = 0
    if operator == "lt":
        return TRUE if high < 0 else FALSE if low >= 0 else None
    if operator == "le":
        return TRUE if high <= 0 else FALSE if low > 0 else None
    if operator == "eq":
        return TRUE if low == high == 0 else FALSE if low > 0 or high < 0 else None
    if high <= 0 or low >= 0:
        return left if (high <= 0) == (operator == "min") else right
    return None


def _bool_rule(operator: str, left: Expr, right: Expr = TRUE) -> Expr | None:
    if operator == "not":
        return left.args[0] if is_apply(left, "not") else None
    if operator in ("and", "or"):
        neutral = TRUE if operator == "and" else FALSE
        for one, other in ((left, right), (right, left)):
            if isinstance(one, Const):
                return other if one is neutral else one
        return left if left is right else None
    return None


def _float_rule(operator: str, left: Expr, right: Expr = TRUE) -> Expr | None:
    one = Const(1, left.dtype)
    if operator in ("mul", "div") and right is one:
        return left
    if operator == "mul" and left is one:
        return right
    if operator == "div" and isinstance(right, Const):
        mantissa, exponent = math.frexp(abs(right.value))
        if mantissa == 0.5 and abs(exponent) < 100:  # Only a power of two has an exact reciprocal.
            return left * (1 / right.value)
    return None


def _bounds(operator: str, args: tuple[Expr, ...]) -> Bounds | None:
    left, right = args[0].bounds, args[-1].bounds
    if operator in ("min", "max"):
        pick = min if operator == "min" else max
        return pick(left[0], right[0]), pick(left[1], right[1])
    if operator == "mul":
        corners = [a * b for a in left for b in right]
        return min(corners), max(corners)
    if operator == "mod" and right[0] > 0:
        return 0, right[1] - 1
    if operator in ("and", "or", "xor") and min(left[0], right[0]) >= 0 and args[0].dtype != BOOL:
        return 0, min(left[1], right[1]) if operator == "and" else 2 ** max(left[1], right[1]).bit_length() - 1
    return None


def rebuild(node: Expr, args: tuple[Expr, ...]) -> Expr:
    """`node` on other operands, simplified again."""
    if args == node.args:
        return node
    match node:
        case Load():
            return load(node.source, args)
        case Linear():
            return indices.linear(zip(args, node.coefficients, strict=True), node.offset)
        case Reduce():
            return Reduce(node.combiner, node.axes, args[0])
        case Apply(operator="cast"):
            return cast(args[0], node.dtype)
        case Apply(operator="select"):
            return select(*args)
        case Apply():
            return apply(node.operator, *args)
    return node.with_args(args)


def substitute(roots: Sequence[Expr], mapping: Mapping[_Node, Expr]) -> list[Expr]:
    """Replace the nodes that `mapping` names, all at once."""
    new: dict[Expr, Expr] = dict(mapping.items())
    # Usually only variables are replaced, and then what has none of them need not be entered.
    only = frozenset(new) if all(type(node) is Var for node in new) else None

    def is_open(node: Expr) -> bool:
        return node not in new and (only is None or node.reduces or not only.isdisjoint(node.vars))

    for node in walk(roots, is_open):
        if is_open(node):
            new[node] = rebuild(node, tuple([new.get(arg, arg) for arg in node.args]))
    return [new.get(root, root) for root in roots]


def rewrite_loads(roots: Sequence[Expr], rule: Callable[[Value, tuple[Expr, ...]], Expr | None]) -> list[Expr]:
    """Replace each load by ``rule(source, index)``, unless that is None. Indices are rewritten first."""
    new: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = tuple(new[arg] for arg in node.args)
        replacement = rule(node.source, args) if isinstance(node, Load) else None
        new[node] = rebuild(node, args) if replacement is None else replacement
    return [new[root] for root in roots]

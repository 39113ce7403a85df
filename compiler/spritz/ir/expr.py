"""Scalar expressions: what one element of a tensor is, in terms of its indices.

Nodes are interned, so equal expressions are one object and an expression is a graph with sharing. Build them
with the functions of `algebra` or with Python's operators, which both simplify. ``==`` is identity; the
comparison is `Expr.eq`.
"""

from __future__ import annotations

import itertools
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from spritz.ir.value import INT64, Bounds, Value, dtype_bounds, is_float

_interned: weakref.WeakValueDictionary[Any, Any] = weakref.WeakValueDictionary()
_serials = itertools.count()
_NO_VARS: frozenset[Var] = frozenset()


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Expr | float], Expr]:
    def method(self: Expr, other: Expr | float) -> Expr:
        return Expr.simplifier(name, other, self) if reflected else Expr.simplifier(name, self, other)

    return method


class Expr:
    """A node with its operands `args`, its free variables and, for integers, the range of its values."""

    __slots__ = ("__weakref__", "args", "bounds", "dtype", "order", "reduces", "vars")
    __array_ufunc__ = None  # NumPy scalars defer to the reflected operators.
    simplifier: ClassVar[Callable[..., Expr]]  # `algebra.apply`, which cannot be imported from here.

    args: tuple[Expr, ...]
    dtype: np.dtype
    bounds: Bounds
    vars: frozenset[Var]
    reduces: bool
    order: tuple[int, int]  # Sorts terms alike in every process, so that generated code is cached.

    @classmethod
    def _intern(cls, label: str, dtype: np.dtype, args: tuple[Expr, ...], bounds: Bounds | None, **fields: Any) -> Self:
        key = (cls, label, dtype, args, fields.get("source"))
        node = _interned.get(key)
        if node is None:
            node = object.__new__(cls)
            low, high = dtype_bounds(dtype)
            if bounds is None or is_float(dtype) or bounds[0] < low or bounds[1] > high:
                bounds = (low, high)
            node.args, node.dtype, node.bounds = args, dtype, bounds
            node.vars, node.reduces = _NO_VARS, False
            for arg in args:
                if not arg.vars <= node.vars:  # Sets are shared where they can be: they outweigh the nodes.
                    node.vars = arg.vars if node.vars <= arg.vars else node.vars | arg.vars
                node.reduces |= arg.reduces
            node.order = (hash((zlib.crc32(label.encode()), *(arg.order[0] for arg in args))), next(_serials))
            for name, field in fields.items():
                setattr(node, name, field)
            node._complete()
            _interned[key] = node
        return node

    def _complete(self) -> None:
        """Correct what a new node inherited from its operands."""

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        """How `algebra.rebuild` remakes a kind of node that a later stage defines."""
        raise NotImplementedError

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    eq = _operator("eq")

    def ne(self, other: Expr | float) -> Expr:
        return ~self.eq(other)

    def __neg__(self) -> Expr:
        return Expr.simplifier("neg", self)

    def __invert__(self) -> Expr:
        return Expr.simplifier("not", self)

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value until the program runs")


class Const(Expr):
    __slots__ = ("value",)
    value: Any

    def __new__(cls, value: Any, dtype: np.dtype) -> Self:
        if type(value) is not int or dtype != INT64:
            with np.errstate(all="ignore"):
                scalar = np.asarray(value).astype(dtype)
            value = float(scalar) if is_float(dtype) else scalar.item()
        elif not -(2**63) <= value < 2**63:
            value = (value + 2**63) % 2**64 - 2**63
        bounds = None if is_float(dtype) else (int(value), int(value))
        return cls._intern(repr(value), dtype, (), bounds, value=value)


class Var(Expr):
    """An int64 that runs from 0 to `extent` - 1."""

    __slots__ = ("extent", "name")
    name: str
    extent: int

    def __new__(cls, name: str, extent: int) -> Self:
        return cls._intern(f"{name}<{extent}", INT64, (), (0, extent - 1), name=name, extent=extent)

    def _complete(self) -> None:
        self.vars = frozenset([self])


class Load(Expr):
    """``source[args]``, or zero where that is out of range, so that no expression can read other memory."""

    __slots__ = ("source",)
    source: Value

    def __new__(cls, source: Value, index: tuple[Expr, ...]) -> Self:
        low, high = source.bounds
        bounds = (min(low, 0), max(high, 0)) if index else (low, high)
        return cls._intern("load", source.dtype, index, bounds, source=source)


class Linear(Expr):
    """``offset + sum(coefficient * arg)`` in int64: the one form that index sums take."""

    __slots__ = ("coefficients", "offset")
    coefficients: tuple[int, ...]
    offset: int

    def __new__(cls, args: tuple[Expr, ...], coefficients: tuple[int, ...], offset: int) -> Self:
        ends = [sorted((c * a.bounds[0], c * a.bounds[1])) for a, c in zip(args, coefficients, strict=True)]
        bounds = (offset + sum(low for low, _ in ends), offset + sum(high for _, high in ends))
        label = f"{coefficients}{offset}"
        return cls._intern(label, INT64, args, bounds, coefficients=coefficients, offset=offset)


class Apply(Expr):
    """One of `scalar.OPERATORS`, ``cast`` or ``select``. Both arms of a select may be evaluated."""

    __slots__ = ("operator",)
    operator: str

    def __new__(cls, operator: str, args: tuple[Expr, ...], dtype: np.dtype, bounds: Bounds | None) -> Self:
        return cls._intern(operator, dtype, args, bounds, operator=operator)


class Reduce(Expr):
    """`body` combined over all values of `axes`. Reductions do not nest."""

    __slots__ = ("axes", "combiner")
    combiner: str
    axes: tuple[Var, ...]

    def __new__(cls, combiner: str, axes: tuple[Var, ...], body: Expr) -> Self:
        label = f"{combiner}{[(axis.name, axis.extent) for axis in axes]}"
        bounds = body.bounds if combiner in ("min", "max") else None
        return cls._intern(label, body.dtype, (body,), bounds, combiner=combiner, axes=axes)

    def _complete(self) -> None:
        self.vars -= frozenset(self.axes)
        self.reduces = True

    @property
    def body(self) -> Expr:
        return self.args[0]


def walk(roots: Iterable[Expr], enter: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Each distinct node once, operands first. The operands of a node that `enter` rejects are skipped."""
    seen: set[Expr] = set()
    path: list[tuple[Expr, Iterator[Expr]]] = []
    remaining = iter(roots)
    while True:
        for node in remaining:
            if node not in seen:
                seen.add(node)
                if node.args and (enter is None or enter(node)):
                    path.append((node, remaining))
                    remaining = iter(node.args)
                    break
                yield node
        else:
            if not path:
                return
            node, remaining = path.pop()
            yield node


def loads(roots: Iterable[Expr], outside_reductions: bool = False) -> list[Load]:
    nodes = walk(roots, (lambda node: not isinstance(node, Reduce)) if outside_reductions else None)
    return [node for node in nodes if isinstance(node, Load)]


def reductions(roots: Iterable[Expr]) -> list[Reduce]:
    return [node for node in walk(roots, lambda node: node.reduces) if isinstance(node, Reduce)]


def is_apply(expr: Expr, operator: str) -> bool:
    return isinstance(expr, Apply) and expr.operator == operator

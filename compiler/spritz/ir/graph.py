"""Operations, regions and graphs.

There is one tensor operation, `Compute`, and there are three for control flow. A region may read any value
defined before it in an enclosing region; `Op.operands` includes those, so no analysis can overlook one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from spritz.ir.algebra import load, rewrite_loads
from spritz.ir.expr import Expr, Load, Var, loads
from spritz.ir.value import Value

Renaming = Mapping[Value, Value]


@dataclass(eq=False)
class Region:
    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def captures(self) -> list[Value]:
        """What the region reads from outside itself, constants included."""
        defined = {*self.params, *(result for op in self.ops for result in op.results)}
        used = [*(operand for op in self.ops for operand in op.operands()), *self.results]
        return [value for value in dict.fromkeys(used) if value not in defined]

    def walk(self) -> Iterator[Op]:
        """Every operation at any depth, in program order. Calls are not followed."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def rename(self, renaming: Renaming) -> None:
        """Redirect uses, in place and at any depth."""
        for op in self.ops:
            op.rename(renaming)
        self.results = _renamed(self.results, renaming)


def _renamed(values: Sequence[Value], renaming: Renaming) -> list[Value]:
    return [renaming.get(value, value) for value in values]


@dataclass(eq=False)
class Op:
    results: list[Value]
    origin: str = field(default="", kw_only=True)  # The user's operator or line, for people.

    @property
    def regions(self) -> Sequence[Region]:
        return ()

    def arguments(self) -> list[Value]:
        """What the operation reads itself, apart from its regions."""
        raise NotImplementedError

    def operands(self) -> list[Value]:
        """Everything that must exist before the operation runs, each once."""
        captured = (value for region in self.regions for value in region.captures())
        return list(dict.fromkeys([*self.arguments(), *captured]))

    def rename_arguments(self, renaming: Renaming) -> None:
        raise NotImplementedError

    def rename(self, renaming: Renaming) -> None:
        """Redirect uses, in place and at any depth."""
        self.rename_arguments(renaming)
        for region in self.regions:
            region.rename(renaming)


@dataclass(frozen=True)
class Store:
    """``results[target][index] = value``, or ``combiner(what is there, value)``. Skipped if out of range."""

    target: int
    index: tuple[Expr, ...]
    value: Expr
    combiner: str | None = None

    @cached_property
    def loads(self) -> list[Load]:
        return loads([*self.index, self.value])


@dataclass(eq=False)
class Compute(Op):
    """Tensors defined element by element::

        results = [empty() if base is None else base.copy() for base in bases]
        for i0, i1, ... in axes:  # in row-major order
            for store in stores: ...

    Loads never see the stores. Different stores never write the same element. Axes are those of
    `algebra.axes_for`, so equal work is equal expressions. An element that nothing wrote holds any value.
    """

    axes: tuple[Var, ...]
    stores: list[Store]
    bases: list[Value | None]
    needed: tuple[Expr, ...] = field(default=(), kw_only=True)
    """Tests of the axes against run-time sizes. Nothing reads the stores of a point that fails one."""
    is_row_major: bool = field(default=False, kw_only=True)
    """Whether its results must be stored as their shapes say, whatever their neighbours prefer."""

    def expressions(self) -> list[Expr]:
        return [expr for store in self.stores for expr in (*store.index, store.value)]

    def transform(self, function: Callable[[list[Expr]], list[Expr]]) -> None:
        """Replace `expressions` by what `function` makes of them."""
        new = iter(function(self.expressions()))
        self.stores = [
            replace(store, index=tuple(next(new) for _ in store.index), value=next(new)) for store in self.stores
        ]

    def loads(self) -> list[Load]:
        found = [node for store in self.stores for node in store.loads]
        return list(dict.fromkeys(found + loads(self.needed) if self.needed else found))

    def arguments(self) -> list[Value]:
        sources = [node.source for node in self.loads()]
        return list(dict.fromkeys([*sources, *(base for base in self.bases if base is not None)]))

    def rename_arguments(self, renaming: Renaming) -> None:
        def redirect(source: Value, index: tuple[Expr, ...]) -> Expr | None:
            return load(renaming[source], index) if source in renaming else None

        if renaming and any(value in renaming for value in self.arguments()):
            self.transform(lambda exprs: rewrite_loads(exprs, redirect))
            self.needed = tuple(rewrite_loads(self.needed, redirect))
            self.bases = [None if base is None else renaming.get(base, base) for base in self.bases]


@dataclass(eq=False)
class If(Op):
    """``results = then() if condition else otherwise()``."""

    condition: Value
    then: Region
    otherwise: Region
    usually: bool = False
    """Whether the condition nearly always holds. It only guides estimates of cost."""

    @property
    def regions(self) -> Sequence[Region]:
        return (self.then, self.otherwise)

    def arguments(self) -> list[Value]:
        return [self.condition]

    def rename_arguments(self, renaming: Renaming) -> None:
        self.condition = renaming.get(self.condition, self.condition)


@dataclass(eq=False)
class Loop(Op):
    """Both ``for`` and ``while``::

        index, carried = 0, inits
        while index < trips and proceed:
            proceed, *carried = body(index, *carried)
            index += 1
        results = carried

    `parallel` promises that the loop is counted and that each trip reads and writes only its own part of
    every carried tensor, so trips may run in any order, on different workers.
    """

    trips: Value
    proceed: Value
    inits: list[Value]
    body: Region
    parallel: bool = False

    @property
    def regions(self) -> Sequence[Region]:
        return (self.body,)

    @property
    def index(self) -> Value:
        return self.body.params[0]

    @property
    def carried(self) -> list[Value]:
        return self.body.params[1:]

    @property
    def yields(self) -> list[Value]:
        return self.body.results[1:]

    @property
    def is_counted(self) -> bool:
        """Whether only `trips` ends the loop."""
        return all(flag.data is not None and bool(flag.data) for flag in (self.proceed, self.body.results[0]))

    @property
    def known_trips(self) -> int | None:
        """How often the body runs, if that is known now."""
        return max(int(self.trips.data), 0) if self.is_counted and self.trips.data is not None else None

    def arguments(self) -> list[Value]:
        return [self.trips, self.proceed, *self.inits]

    def rename_arguments(self, renaming: Renaming) -> None:
        self.trips, self.proceed, *self.inits = _renamed(self.arguments(), renaming)


@dataclass(eq=False)
class Function:
    """A region that calls can enter. It captures only constants."""

    name: str
    body: Region = field(default_factory=Region, repr=False)


@dataclass(eq=False)
class Call(Op):
    function: Function
    args: list[Value]

    def arguments(self) -> list[Value]:
        return list(self.args)

    def rename_arguments(self, renaming: Renaming) -> None:
        self.args = _renamed(self.args, renaming)


@dataclass(eq=False)
class Check(Op):
    """``if not condition: raise errors.FAULTS[error](message)``.

    Memory safety never rests on a check, since loads and stores are total.
    """

    condition: Value
    error: str
    message: str

    def arguments(self) -> list[Value]:
        return [self.condition]

    def rename_arguments(self, renaming: Renaming) -> None:
        self.condition = renaming.get(self.condition, self.condition)


@dataclass(eq=False)
class Graph:
    """A pure function from `main`'s parameters to its results."""

    main: Region

    def functions(self) -> list[Function]:
        """Those that `main` can reach, in order of first call."""
        found: dict[Function, None] = {}
        bodies = [self.main]
        for body in bodies:
            for op in body.walk():
                if isinstance(op, Call) and op.function not in found:
                    found[op.function] = None
                    bodies.append(op.function.body)
        return list(found)

    def bodies(self) -> list[Region]:
        return [self.main, *(function.body for function in self.functions())]

    def regions(self) -> list[Region]:
        """Every region, each before those inside it."""
        bodies = self.bodies()
        return [*bodies, *(region for body in bodies for op in body.walk() for region in op.regions)]

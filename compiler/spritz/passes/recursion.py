"""Batching of recursive calls by readiness.

A first loop walks the calls breadth first, with scalars only, and numbers them. A second goes back up: each
round takes a few calls whose callees are done and computes them as one batch, so that they share the reading
of the weights. Deepest first is also longest path first, which keeps the rounds few.

If the calls outnumber the tables, or a check fails, the plain recursion runs instead and decides the outcome.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from spritz.ir.algebra import all_of, as_expr, load, reduce, select
from spritz.ir.builder import UNBOUNDED, Builder
from spritz.ir.clone import clone_ops
from spritz.ir.expr import Const, Expr
from spritz.ir.graph import Call, Check, Graph, Op
from spritz.ir.value import BOOL, INT64, Type, Value, constant, is_float
from spritz.passes.batching import Batch, load_row, store_row, streamed_bytes
from spritz.passes.recursion_sites import Fork, Recursion, Site, needed_for, recognise
from spritz.passes.rewriting import rewrite_ops

_MIN_STREAMED_BYTES = 32 << 10
_MIN_CAPACITY = 256
_MAX_TABLE_BYTES = 1 << 28
_LEAF_ROWS = 6

State = dict[Hashable, Value]
"""Tables and counters by name: ``count`` and ``ok``; ``("arg", n)`` and ``("callee", n)`` by call number;
``("list", site)`` with ``("length", site)``, the calls that take each path; ``done`` and ``("result", n)``."""


def batch_recursion(graph: Graph, rows: int = 3) -> None:
    """`rows` is how many rows a product can have while reading its weights still takes the longer."""
    recursions = {function: recognise(function) for function in graph.functions()}
    own_calls = {op for function, found in recursions.items() if found for op in function.body.walk()}

    def rule(builder: Builder, op: Op) -> list[Value] | None:
        if not isinstance(op, Call) or op in own_calls or not (recursion := recursions[op.function]):
            return None
        batched = _Batched(builder, op, recursion)
        return batched.emit(rows) if batched.pays() else None

    rewrite_ops(graph.regions(), rule)


class _Batched:
    def __init__(self, builder: Builder, call: Call, recursion: Recursion) -> None:
        self.builder, self.call, self.recursion = builder, call, recursion
        self.sites = recursion.sites()
        pairs = enumerate(zip(recursion.params, call.args, strict=True))
        self.common = {param: arg for place, (param, arg) in pairs if place not in recursion.varying}
        # A tree has about as many nodes as the tables that describe it have entries, or twice that.
        tables = [*self.common.values(), *call.function.body.captures()]
        entries = [max(value.shape) for value in tables if value.shape and not is_float(value.dtype)]
        self.capacity = max(_MIN_CAPACITY, 2 * max(entries, default=0) + 1)

    def pays(self) -> bool:
        def is_common(value: Value) -> bool:
            return value.data is not None or value in self.common

        streamed = sum(streamed_bytes(op, is_common) for site in self.sites for op in site.ops)
        table = self.capacity * sum(result.type.nbytes for result in self.call.results)
        branches = any(len(site.calls) > 1 for site in self.sites)
        return branches and streamed >= _MIN_STREAMED_BYTES and table <= _MAX_TABLE_BYTES

    def emit(self, rows: int) -> list[Value]:
        walked = self._walk()

        def plain() -> list[Value]:
            return self.builder.call(self.call.function, self.call.args, [r.type for r in self.call.results])

        return self.builder.branch(walked["ok"], partial(self._evaluate, walked, rows), plain, usually=True)

    def _table(self, type: Type) -> Value:
        return self.builder.empty(Type(type.dtype, (self.capacity, *type.shape)))

    def _while(
        self, state: State, proceed: Callable[[State, Expr], Expr], body: Callable[[State, Expr], State]
    ) -> State:
        """`proceed` and `body` are given the state and the number of the trip."""

        def trip(index: Value, *carried: Value) -> list[Value]:
            after = body(dict(zip(state, carried, strict=True)), load(index))
            return [self.builder.scalar(proceed(after, load(index) + 1)), *(after[key] for key in state)]

        first = self.builder.scalar(proceed(state, as_expr(0)))
        results = self.builder.loop(constant(UNBOUNDED, INT64), first, list(state.values()), trip)
        return dict(zip(state, results, strict=True))

    def _if(self, state: State, condition: Value, *arms: Callable[[State], State]) -> State:
        def results(arm: Callable[[State], State]) -> list[Value]:
            after = arm(dict(state))
            return [after[key] for key in state]

        return dict(zip(state, self.builder.branch(condition, *(partial(results, arm) for arm in arms)), strict=True))

    def _append(self, state: State, args: Sequence[Value]) -> None:
        for place in self.recursion.varying:
            state["arg", place] = store_row(self.builder, state["arg", place], load(state["count"]), args[place])
        state["count"] = self.builder.scalar(load(state["count"]) + 1)

    def _walk(self) -> State:
        state: State = {"count": constant(0, INT64), "ok": constant(True)}
        state |= {("arg", place): self._table(self.call.args[place].type) for place in self.recursion.varying}
        state |= {("callee", n): self._table(Type(INT64)) for n in range(max(len(s.calls) for s in self.sites))}
        for site in self.sites:
            state |= {("list", site): self._table(Type(INT64)), ("length", site): constant(0, INT64)}
        self._append(state, self.call.args)

        def visit(state: State, number: Expr) -> State:
            renaming = dict(self.common)
            for place in self.recursion.varying:
                renaming[self.recursion.params[place]] = load_row(self.builder, state["arg", place], number)
            state = self._follow(self.recursion.paths, renaming, number, 0, state)
            state["ok"] = self.builder.scalar(load(state["ok"]) & (load(state["count"]) <= self.capacity))
            return state

        return self._while(state, lambda state, number: load(state["ok"]) & (number < load(state["count"])), visit)

    def _follow(self, path: Fork | Site, renaming: dict[Value, Value], number: Expr, calls: int, state: State) -> State:
        builder = self.builder
        for op in path.own:
            if isinstance(op, Call):
                state["callee", calls] = store_row(builder, state["callee", calls], number, state["count"])
                self._append(state, [renaming.get(arg, arg) for arg in op.args])
                calls += 1
            elif isinstance(op, Check):
                state["ok"] = builder.scalar(load(state["ok"]) & load(renaming.get(op.condition, op.condition)))
            elif all(operand in renaming or operand.data is not None for operand in op.operands()):
                builder.region.ops += clone_ops([op], renaming)
        if isinstance(path, Fork):
            arms = (partial(self._follow, arm, dict(renaming), number, calls) for arm in (path.then, path.otherwise))
            return self._if(state, renaming.get(path.condition, path.condition), *arms)
        length = load(state["length", path])
        state["list", path] = store_row(builder, state["list", path], length, builder.scalar(number))
        state["length", path] = builder.scalar(length + 1)
        return state

    def _evaluate(self, walked: State, rows: int) -> list[Value]:
        state: State = {("result", n): self._table(result.type) for n, result in enumerate(self.call.results)}
        state["done"] = self.builder.compute([self.capacity], lambda _: Const(False, BOOL))
        state |= {("length", site): walked["length", site] for site in self.sites}

        def drain(state: State, sites: list[Site], rows: int) -> State:
            def any_left(state: State, _: Expr) -> Expr:
                return ~all_of(load(state["length", site]) <= 0 for site in sites)

            def round(state: State, _: Expr) -> State:
                for site in sites:
                    state = self._take_ready(walked, site, rows, state, may_wait=len(sites) > 1)
                return state

            return self._while(state, any_left, round)

        for leaf in (site for site in self.sites if not site.calls):
            state = drain(state, [leaf], max(rows, _LEAF_ROWS))
        state = drain(state, [site for site in self.sites if site.calls], rows)
        return [load_row(self.builder, state["result", n], as_expr(0)) for n in range(len(self.call.results))]

    def _take_ready(self, walked: State, site: Site, rows: int, state: State, may_wait: bool) -> State:
        builder, length = self.builder, load(state["length", site])

        def candidate(row: Expr) -> Expr:
            return load(walked["list", site], [length - 1 - row])

        def first_waiting(row: Expr) -> Expr:
            callees = (load(walked["callee", n], [candidate(row)]) for n in range(len(site.calls)))
            return select((row < length) & all_of(load(state["done"], [c]) for c in callees), rows, row)

        taken = builder.scalar(reduce("min", [rows], first_waiting))
        # Rows beyond those taken get a number that is out of range: they read zeros and write nothing.
        numbers = builder.compute([rows], lambda row: select(row < load(taken), candidate(row), -1))
        state["length", site] = builder.scalar(length - load(taken))
        compute = partial(self._compute, walked, site, numbers)
        return self._if(state, builder.scalar(load(taken) > 0), compute, dict) if may_wait else compute(state)

    def _compute(self, walked: State, site: Site, numbers: Value, state: State) -> State:
        builder, (rows,) = self.builder, numbers.shape
        batch = Batch(builder, rows)

        def own_entry(table: Value, row: Expr, index: tuple[Expr, ...]) -> Expr:
            return load(table, [load(numbers, [row]), *index])

        def callee_entry(call: int, table: Value, row: Expr, index: tuple[Expr, ...]) -> Expr:
            return load(table, [own_entry(walked["callee", call], row, ()), *index])

        def common_entry(arg: Value, _: Expr, index: tuple[Expr, ...]) -> Expr:
            return load(arg, index)

        batch.readers |= {param: partial(common_entry, arg) for param, arg in self.common.items()}
        for place in self.recursion.varying:
            batch.gather(self.recursion.params[place], partial(own_entry, walked["arg", place]))
        for number, call in enumerate(site.calls):
            for place, result in enumerate(call.results):
                batch.gather(result, partial(callee_entry, number, state["result", place]))
        for op in needed_for(site.results, site.ops):
            if not isinstance(op, Call):
                batch.add(op)

        def write(result: Value, row: Expr, *index: Expr) -> tuple[Sequence[Expr], Expr]:
            return (load(numbers, [row]), *index), batch.read(result, row, index)

        for place, result in enumerate(site.results):
            state["result", place] = builder.update(
                state["result", place], (rows, *result.shape), partial(write, result)
            )
        state["done"] = builder.update(state["done"], [rows], partial(write, constant(True)))
        return state

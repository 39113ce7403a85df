"""Loop distribution, which takes products that no recurrence runs through out of the sequential part::

    for t in range(n):                       a = x @ W1              # one matmul for all trips
        h = f(x[t] @ W1 + h @ U1)      ->    for t in range(n): h = hs[t] = f(a[t] + h @ U1)
        g = f(h @ W2 + g @ U2)               b = hs @ W2
                                             for t in range(n): g = f(b[t] + g @ U2)

The body is cut into stages. Even ones run all trips at once and odd ones stay loops, each of which then reads
only its own weights, trip after trip. Long loops go chunk by chunk, so memory does not grow with the trips.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from spritz.ir.algebra import apply, load
from spritz.ir.builder import UNBOUNDED, Builder
from spritz.ir.clone import clone_ops
from spritz.ir.expr import Const, Expr
from spritz.ir.graph import Call, Check, Graph, Loop, Op, Region
from spritz.ir.index import ceil_div
from spritz.ir.value import Type, Value
from spritz.passes.batching import Batch, can_batch, load_row, store_row, streamed_bytes
from spritz.passes.dependences import Dependences, Node
from spritz.passes.rewriting import rewrite_ops

_MIN_STREAMED_BYTES = 2048
_MIN_CHUNK, _MAX_CHUNK = 4, 128
_UNKNOWN_CHUNK = 16  # When the trips are not known, a short run must not waste much.
_STACK_BYTES = 512 << 10  # Of the largest tensor that passes from stage to stage.


def distribute_loops(graph: Graph) -> None:
    def rule(builder: Builder, op: Op) -> list[Value] | None:
        if not isinstance(op, Loop) or not op.is_counted or op.parallel:
            return None
        stages = _Stages(op)
        return stages.emit(builder, chunk) if (chunk := stages.chunk()) else None

    rewrite_ops(reversed(graph.regions()), rule)


def _may_fault(op: Op) -> bool:
    return any(isinstance(inner, Check | Call) for inner in Region(ops=[op]).walk())


class _Stages(Dependences):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        ops = loop.body.ops
        # Faults keep their order when all that can raise one forms a ring, and so shares a stage.
        faulting = [op for op in ops if _may_fault(op)]
        for earlier, later in zip(faulting, faulting[1:] + faulting[:1], strict=True):
            self.before[later].append(earlier)

        streamed = {op: streamed_bytes(op, self._is_invariant) for op in ops if can_batch(op)}
        heavy = [op for op in streamed if streamed[op] >= _MIN_STREAMED_BYTES and not self.recurs(op)]
        self.streamed = sum(streamed[op] for op in heavy)
        self.stage: dict[Node, int] = self._assign(heavy) if heavy else {}

    def _is_invariant(self, value: Value) -> bool:
        return value not in self.makers and value is not self.loop.index

    def _assign(self, heavy: list[Op]) -> dict[Node, int]:
        """Each node goes as early as it can. Light work joins a batch only to feed it or to finish its result."""
        feeding = {*heavy, *self.upstream(heavy)}
        free = {op for op in self.loop.body.ops if can_batch(op) and not self.recurs(op)}
        stage = dict.fromkeys(self.before, 0)
        changed = True
        while changed:
            changed = False
            for node, earlier in self.before.items():
                level = max((stage[other] for other in earlier), default=0)
                if node in heavy:
                    level += level % 2
                elif not (node in free and (node in feeding or self._is_epilogue(node, level, stage))):
                    level |= 1
                if level > stage[node]:
                    stage[node], changed = level, True
        return stage

    def _is_epilogue(self, node: Node, level: int, stage: dict[Node, int]) -> bool:
        assert isinstance(node, Op)
        size = sum(result.type.size for result in node.results)
        return any(
            v.shape and v.type.size >= size and stage.get(self.makers.get(v, v)) == level for v in self.reads[node]
        )

    def crossing(self) -> list[Value]:
        """What a stage needs of an earlier one."""
        found = (
            value
            for node, values in self.reads.items()
            for value in values
            if value in self.makers and self.stage[self.makers[value]] != self.stage[node]
        )
        return list(dict.fromkeys(found))

    def chunk(self) -> int | None:
        """How many trips to take at once, or None if distribution would not pay."""
        sizes = [value.type.nbytes for value in self.crossing()] if self.stage else []
        if not sizes or sum(sizes) > self.streamed:
            return None
        trips = self.loop.known_trips
        most = min(_MAX_CHUNK, _STACK_BYTES // max(*sizes, 1), self.loop.trips.bounds[1])
        if most < _MIN_CHUNK:
            return None
        if trips is None:
            return min(most, _UNKNOWN_CHUNK)
        exact = [size for size in range(most, most // 2, -1) if trips % size == 0]
        return exact[0] if exact else ceil_div(trips, ceil_div(trips, most))

    def emit(self, builder: Builder, size: int) -> list[Value]:
        loop = self.loop
        trips = apply("min", load(loop.trips), UNBOUNDED)
        members: dict[int, list[Node]] = defaultdict(list)
        for node, stage in self.stage.items():
            members[stage].append(node)

        def chunk(number: Value, *carried: Value) -> list[Value]:
            start, state = load(number) * size, dict(zip(loop.carried, carried, strict=True))

            def trip_at(row: Expr) -> Expr:
                return apply("max", apply("min", start + row, trips - 1), 0)

            batch = Batch(builder, size)
            batch.readers[loop.index] = lambda row, _: trip_at(row)
            for stage, nodes in sorted(members.items()):
                if stage % 2:
                    self._emit_loop(nodes, batch, state, builder.scalar(apply("min", trips - start, size)), trip_at)
                else:
                    for op in nodes:
                        assert isinstance(op, Op)
                        batch.add(op)
            return list(state.values())

        return builder.repeat(builder.scalar((trips + size - 1) // size), loop.inits, chunk)

    def _emit_loop(
        self, nodes: list[Node], batch: Batch, state: dict[Value, Value], trips: Value, trip_at: Callable[[Expr], Expr]
    ) -> None:
        builder, own = batch.builder, set(nodes)
        params = [node for node in nodes if isinstance(node, Value)]
        needed = dict.fromkeys(value for node in nodes for value in self.reads[node] if value in batch.stacks)
        saved = [value for value in self.crossing() if self.makers[value] in own]

        def room_for(value: Value) -> Value:
            type = Type(value.dtype, (batch.rows, *value.shape))
            if trips.bounds[0] == batch.rows:
                return builder.empty(type)
            # Leftover bits in unused rows could be subnormal, which is slow.
            return builder.compute(type.shape, lambda *_: Const(0, value.dtype))

        def body(row: Value, *carried: Value) -> list[Value]:
            renaming = dict(zip(params, carried, strict=False))
            renaming[self.loop.index] = builder.scalar(trip_at(load(row)))
            for value in needed:
                renaming[value] = load_row(builder, batch.stacks[value], load(row))
            builder.region.ops += clone_ops((node for node in nodes if isinstance(node, Op)), renaming)
            stacks = [
                store_row(builder, stack, load(row), renaming[value])
                for value, stack in zip(saved, carried[len(params) :], strict=True)
            ]
            return [*(renaming.get(self.reads[param][0], self.reads[param][0]) for param in params), *stacks]

        results = builder.repeat(trips, [*(state[param] for param in params), *map(room_for, saved)], body)
        state.update(zip(params, results, strict=False))
        for value, stack in zip(saved, results[len(params) :], strict=True):
            batch.define(value, stack)

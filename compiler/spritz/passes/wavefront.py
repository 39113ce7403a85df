"""Recurrences that feed each other run side by side, each a trip behind the one before it::

    for t in range(n):                for wave in range(n + 1):
        h = f(x[t], h)         ->         h, g = (f(x[wave], h) if wave < n else h,
        g = f(h, g)                               f(h, g) if wave > 0 else g)

A wave then needs one barrier, where a trip needed one for each recurrence.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from spritz.ir.algebra import apply, load
from spritz.ir.builder import UNBOUNDED, Builder
from spritz.ir.clone import clone_ops
from spritz.ir.graph import Compute, Graph, Loop, Op
from spritz.ir.value import Value
from spritz.passes.dependences import Dependences, Node
from spritz.passes.rewriting import rewrite_ops

_MAX_DELAYED_BYTES = 1 << 20  # Of a tensor that passes from stage to stage.


def skew_recurrences(graph: Graph, is_large: Callable[[Compute], bool]) -> None:
    """`is_large` tells the operations that the whole team shares, and that a barrier therefore follows."""

    def rule(builder: Builder, op: Op) -> list[Value] | None:
        if not isinstance(op, Loop) or not op.is_counted or op.parallel:
            return None
        if not all(isinstance(inner, Compute) for inner in op.body.ops):
            return None
        waves = _Waves(op, is_large)
        return waves.emit(builder) if waves.pays() else None

    rewrite_ops(reversed(graph.regions()), rule)


class _Waves(Dependences):
    def __init__(self, loop: Loop, is_large: Callable[[Compute], bool]) -> None:
        super().__init__(loop)
        products = (op for op in loop.body.ops if isinstance(op, Compute) and any(s.value.reduces for s in op.stores))
        self.sources = {op: self.upstream([op]) for op in products if is_large(op)}
        self.stage = self._stages()
        self.count = max(self.stage.values(), default=0) + 1
        self.delays: dict[Value, int] = {}
        """How many waves later each value is last needed."""
        for node, values in self.reads.items():
            for value in (value for value in values if value in self.makers):
                if lag := self.stage[node] - self.stage[self.makers[value]]:
                    self.delays[value] = max(lag, self.delays.get(value, 0))

    def _stages(self) -> dict[Node, int]:
        """What feeds a recurrence joins it. What only follows them goes as early as it can."""
        recurrent = {op: found for op, found in self.sources.items() if op in found}
        stage: dict[Node, int] = {}
        for op in sorted(recurrent, key=lambda op: len(recurrent[op])):
            feeding = (other for other in recurrent if other in recurrent[op] and op not in recurrent[other])
            stage[op] = max((stage[other] + 1 for other in feeding), default=0)
        for op in sorted(recurrent, key=stage.__getitem__):
            stage = dict.fromkeys(recurrent[op], stage[op]) | stage
        following = [node for node in self.before if node not in stage]
        stage |= dict.fromkeys(following, 0)
        changed = True
        while changed:
            changed = False
            for node in following:
                is_apart = node in self.sources and bool(self.before[node])
                if (level := max((stage[other] for other in self.before[node]), default=0) + is_apart) > stage[node]:
                    stage[node], changed = level, True
        return stage

    def pays(self) -> bool:
        """Not if a stage needs a barrier inside it, since the stages would then still take turns."""
        is_chained = any(
            other in self.sources and self.stage[other] == self.stage[op]
            for op in self.sources
            for other in self.upstream([op], across_trips=False)
        )
        recurrent = {self.stage[op] for op, found in self.sources.items() if op in found}
        is_small = all(value.type.nbytes <= _MAX_DELAYED_BYTES for value in self.delays)
        return len(recurrent) > 1 and not is_chained and is_small and self.loop.trips.bounds[1] >= self.count

    def _lines(self) -> dict[Value, list[Value]]:
        """The carried values that hold each delayed value as it was one wave ago, two waves ago, and so on."""
        kept = {
            value: param
            for param, value in zip(self.loop.carried, self.loop.yields, strict=True)
            if value in self.delays and self.stage[param] == self.stage[self.makers[value]]
        }
        return {
            value: [kept.get(value) or Value(value.type), *(Value(value.type) for _ in range(lag - 1))]
            for value, lag in self.delays.items()
        }

    def emit(self, builder: Builder) -> list[Value]:
        loop, lines = self.loop, self._lines()
        trips = apply("min", load(loop.trips), UNBOUNDED - self.count)
        extra = [held for line in lines.values() for held in line if held not in loop.carried]
        # What each carried value takes when a stage runs.
        updates = dict(zip(loop.carried, loop.yields, strict=True)) | {line[0]: value for value, line in lines.items()}
        stages = {held: self.stage[held if held in loop.carried else self.makers[new]] for held, new in updates.items()}

        def run(stage: int, trip: Value, old: dict[Value, Value], own: list[Value]) -> list[Value]:
            renaming = {param: old[param] for param in loop.carried} | {loop.index: trip}
            for value, line in lines.items():
                if 0 < (lag := stage - self.stage[self.makers[value]]) <= len(line):
                    renaming[value] = old[line[lag - 1]]
            builder.region.ops += clone_ops((op for op in loop.body.ops if self.stage[op] == stage), renaming)
            return [renaming.get(updates[held], updates[held]) for held in own]

        def wave(number: Value, *carried: Value) -> list[Value]:
            old = dict(zip([*loop.carried, *extra], carried, strict=True))
            new = {later: old[earlier] for line in lines.values() for earlier, later in pairwise(line)}
            for stage in range(self.count):
                trip, own = load(number) - stage, [held for held in updates if stages[held] == stage]
                index = builder.scalar(apply("max", apply("min", trip, trips - 1), 0))
                results = builder.branch(
                    builder.scalar((trip >= 0) & (trip < trips)),
                    partial(run, stage, index, old, own),
                    partial(list, [old[held] for held in own]),
                )
                new.update(zip(own, results, strict=True))
            return [new[held] for held in old]

        inits = [*loop.inits, *(builder.empty(held.type) for held in extra)]
        return builder.repeat(builder.scalar(trips + (self.count - 1)), inits, wave)[: len(loop.inits)]

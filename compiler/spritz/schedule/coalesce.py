"""Which values share memory.

First a copy is put wherever the IR hands a value on: into an update, out of a branch, into and around a loop,
and out of a routine. Each such copy can always live where its receiver does. Then every copy whose two ends are
never live with different contents is merged away. So updates happen in place, arms write straight into the
result of their ``if``, and carried values stay put or alternate.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from spritz.ir.algebra import axes_for, load
from spritz.ir.aliasing import overwrites_safely
from spritz.ir.graph import Compute, If, Loop, Op, Region, Store
from spritz.ir.value import Value


class Coalescing:
    """Rewrites `body` with its copies. `leader` then names the class of each value."""

    def __init__(self, body: Region) -> None:
        self.copies: dict[Op, Value] = {}  # The source of each.
        self._parent: dict[Value, Value] = {}
        self._conflicts: dict[Value, set[Value]] = defaultdict(set)
        self._wishes: list[tuple[tuple[int, int, int], Value, Value]] = []
        self._read_only = set(body.params)

        self._insert_copies(body, 0)
        body.results = [self._copy(body.ops, result, None) for result in body.results]
        self._find_conflicts(body, set())
        conflicts, self._conflicts = self._conflicts, defaultdict(set)
        for value, others in conflicts.items():
            self._conflicts[self.leader(value)] |= others
        for _, one, other in sorted(self._wishes, key=lambda wish: wish[0], reverse=True):
            self._try_merge(one, other)

    def leader(self, value: Value) -> Value:
        root = value
        while root in self._parent:
            root = self._parent[root]
        while value is not root:
            self._parent[value], value = root, self._parent[value]
        return root

    def _merge(self, one: Value, other: Value) -> None:
        one, other = self.leader(one), self.leader(other)
        if one is not other:
            self._parent[one] = other
            self._conflicts[other] |= self._conflicts.pop(one, set())

    def _try_merge(self, one: Value, other: Value) -> None:
        if one.data is None and one not in self._read_only:
            root = self.leader(other)
            if all(self.leader(rival) is not root for rival in self._conflicts[self.leader(one)]):
                self._merge(one, other)

    def _copy(self, ops: list[Op], source: Value, depth: int | None) -> Value:
        """Append a copy of `source`. With a `depth` in loops, which is its urgency, it may be merged away."""
        axes, index = axes_for(source.shape)
        stores = [Store(0, index, load(source, index))] if source.type.size else []
        op = Compute([source.fresh()], axes, stores, [None], origin="copy")
        ops.append(op)
        self.copies[op] = source
        if depth is not None:
            self._wishes.append(((depth, source.type.nbytes, 1), source, op.results[0]))
        return op.results[0]

    def _insert_copies(self, region: Region, depth: int) -> None:
        ops: list[Op] = []
        for op in region.ops:
            match op:
                case Compute():
                    op.bases = [None if base is None else self._copy(ops, base, depth) for base in op.bases]
                    for base, result in zip(op.bases, op.results, strict=True):
                        self._merge(base or result, result)
                case If():
                    for arm in op.regions:
                        self._insert_copies(arm, depth)
                        arm.results = [self._copy(arm.ops, value, depth) for value in arm.results]
                        for value, result in zip(arm.results, op.results, strict=True):
                            self._merge(value, result)
                case Loop():
                    self._read_only.add(op.index)
                    op.inits = [self._copy(ops, init, depth) for init in op.inits]
                    self._insert_copies(op.body, depth + 1)
                    op.body.results[1:] = [self._copy(op.body.ops, value, depth + 1) for value in op.yields]
                    for init, param, value, result in zip(op.inits, op.carried, op.yields, op.results, strict=True):
                        self._merge(init, param)
                        self._merge(result, param)
                        # If this wish fails, the two alternate, which costs no copy.
                        self._wishes.append(((depth + 1, value.type.nbytes, 0), value, param))
            ops.append(op)
        region.ops = ops

    def _separate(self, values: Iterable[Value], others: Iterable[Value]) -> None:
        rivals = [other for other in others if other.data is None]
        for value in values:
            for rival in rivals:
                if rival is not value and rival.type == value.type:
                    self._conflicts[value].add(rival)
                    self._conflicts[rival].add(value)

    def _find_conflicts(self, region: Region, live_after: set[Value]) -> set[Value]:
        """Separate each value from all that is live where it is written. Returns what is live on entry."""
        live = live_after | {result for result in region.results if result.data is None}
        for op in reversed(region.ops):
            self._separate(op.results, (value for value in (*live, *op.results) if value is not self.copies.get(op)))
            live.difference_update(op.results)
            operands = [operand for operand in op.operands() if operand.data is None]
            match op:
                case Compute() if op not in self.copies:
                    for target, result in enumerate(op.results):
                        alike = [value for value in operands if value.type == result.type]
                        self._separate([result], [v for v in alike if not overwrites_safely(op, target, v)])
                case If():
                    for arm in op.regions:
                        self._find_conflicts(arm, live)
                case Loop():
                    throughout = live.union(op.body.captures())
                    self._find_conflicts(op.body, throughout)
                    self._separate(op.carried, [*throughout, *op.carried])
                    self._separate(op.yields, [*throughout, *op.yields])
                case _ if op not in self.copies:
                    self._separate(op.results, operands)
            live.update(operands)
        return live

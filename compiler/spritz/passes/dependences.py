"""What depends on what in a loop's body, within a trip and from one trip to the next."""

from __future__ import annotations

from collections.abc import Sequence

from spritz.ir.graph import Loop, Op
from spritz.ir.value import Value

Node = Op | Value
"""An operation of the body, or a carried value."""


class Dependences:
    def __init__(self, loop: Loop) -> None:
        self.loop, ops = loop, loop.body.ops
        self.makers: dict[Value, Node] = {result: op for op in ops for result in op.results}
        self.makers |= {param: param for param in loop.carried}
        self.reads: dict[Node, list[Value]] = {op: op.operands() for op in ops}
        self.reads |= {param: [value] for param, value in zip(loop.carried, loop.yields, strict=True)}
        self.before: dict[Node, list[Node]] = {
            node: [self.makers[value] for value in values if value in self.makers]
            for node, values in self.reads.items()
        }

    def upstream(self, starts: Sequence[Node], across_trips: bool = True) -> set[Node]:
        """All that `starts` depend on."""
        found, pending = set(), [earlier for start in starts for earlier in self.before[start]]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += self.before[node] if across_trips or isinstance(node, Op) else []
        return found

    def recurs(self, op: Op) -> bool:
        return op in self.upstream([op])

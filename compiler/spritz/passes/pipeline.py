"""Running a list of passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from spritz.errors import VerificationError
from spritz.ir.clone import clone_graph
from spritz.ir.graph import Compute, Graph
from spritz.ir.verifier import verify
from spritz.passes.simplify import simplify

Pass = tuple[str, Callable[[Graph], None]]
Observer = Callable[[str, Graph], None]


def _fingerprint(graph: Graph) -> list[object]:
    ops = (op for body in graph.bodies() for op in body.walk())
    return [(op, op.stores if isinstance(op, Compute) else None) for op in ops]


def run_passes(graph: Graph, passes: Sequence[Pass], checked: bool = False, observe: Observer | None = None) -> Graph:
    """A copy of `graph` after `passes`. Each that changes it is followed by `simplify`.

    `observe` sees the graph after each pass, and `checked` names a pass that breaks it.
    """
    graph = clone_graph(graph)
    for name, run in passes:
        before = _fingerprint(graph)
        run(graph)
        if run is not simplify and _fingerprint(graph) != before:
            simplify(graph)
        if checked:
            try:
                verify(graph)
            except VerificationError as error:
                raise VerificationError(f"after the pass {name}: {error}") from None
        if observe:
            observe(name, graph)
    return graph

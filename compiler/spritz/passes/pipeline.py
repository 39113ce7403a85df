"""Running a list of passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from spritz.errors import VerificationError
from spritz.ir.clone import clone_graph
from spritz.ir.graph import Graph
from spritz.ir.verifier import verify

Pass = tuple[str, Callable[[Graph], None]]
Observer = Callable[[str, Graph], None]


def run_passes(graph: Graph, passes: Sequence[Pass], checked: bool = False, observe: Observer | None = None) -> Graph:
    """A copy of `graph` after `passes`. `observe` sees it after each; `checked` names one that breaks it."""
    graph = clone_graph(graph)
    for name, run in passes:
        run(graph)
        if checked:
            try:
                verify(graph)
            except VerificationError as error:
                raise VerificationError(f"after the pass {name}: {error}") from None
        if observe:
            observe(name, graph)
    return graph

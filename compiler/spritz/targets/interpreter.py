"""The reference interpreter as a target. It runs the graph as captured."""

from __future__ import annotations

from spritz.ir import Graph
from spritz.passes.pipeline import Pass
from spritz.runtime.executable import Executable, Interpreted
from spritz.targets.settings import Settings


def passes(settings: Settings) -> list[Pass]:
    return []


def generate(graph: Graph, settings: Settings) -> Executable:
    return Interpreted(graph)

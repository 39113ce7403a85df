"""From a graph to an executable, for each target."""

from __future__ import annotations

from dataclasses import dataclass, field

from spritz.ir import Graph, verify
from spritz.options import Options
from spritz.runtime.executable import Executable, Interpreted


@dataclass(frozen=True)
class Settings:
    """The keywords of `spritz.compile` that the back ends read."""

    target: str = "cpu"
    threads: int | None = None
    arch: str | None = None
    emulate: bool = False
    options: Options = field(default_factory=Options)


def build(graph: Graph, settings: Settings) -> Executable:
    """Compile `graph`, which is left as it was."""
    verify(graph)
    if settings.target == "interpreter":
        return Interpreted(graph)
    raise ValueError(f"unknown target {settings.target!r}")

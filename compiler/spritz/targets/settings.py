"""The keywords of `spritz.compile` that the back ends read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from spritz.options import Options


@dataclass(frozen=True)
class Settings:
    target: str = "cpu"
    threads: int | None = None
    arch: str | None = None
    emulate: bool = False
    options: Options = field(default_factory=Options)
    tuned: bool = True
    """Whether to look for what tuning has stored."""
    traces: Mapping[str, list[Sequence[Any]]] = field(default_factory=dict)
    """Tuned schedules, by `Workload.key`."""
    offloaded: frozenset[str] = frozenset()
    """The names of the operators that tuning gave to oneDNN."""

    def offloads(self, name: str) -> bool:
        return name in self.offloaded if self.options.onednn is None else self.options.onednn

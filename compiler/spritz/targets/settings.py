"""The keywords of `spritz.compile` that the back ends read."""

from __future__ import annotations

from dataclasses import dataclass, field

from spritz.options import Options


@dataclass(frozen=True)
class Settings:
    target: str = "cpu"
    threads: int | None = None
    arch: str | None = None
    emulate: bool = False
    options: Options = field(default_factory=Options)

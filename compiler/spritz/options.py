"""What a user can choose about a compilation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

Level = Literal["auto", "host", "device", "worker"]


@dataclass(frozen=True)
class Options:
    """The schedule level, and a switch for each optimisation. None changes what a program means.

    `level` is the lowest place where control flow may run:

    - ``"host"``: in Python, with one launch per kernel. This is the paper's Base.
    - ``"device"``: in every worker of one persistent team, with barriers between dependent kernels.
    - ``"worker"``: also inside single workers, each with its own slice of an independent axis.
    - ``"auto"``: as ``"worker"``, where the cost model expects a gain.
    """

    level: Level = "auto"
    fuse: bool = True
    """Merge operators into one kernel."""
    hoist: bool = True
    """Move work that is the same on every trip out of its loop."""
    verify: bool = False
    """Check the IR after every pass, and name the pass that broke it."""

    def __post_init__(self) -> None:
        if self.level not in get_args(Level):
            raise ValueError(f"level is one of {', '.join(get_args(Level))}, not {self.level!r}")

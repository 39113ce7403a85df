"""What a user can choose about a compilation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

Level = Literal["auto", "host", "kernels", "device", "worker"]
Stack = Literal["shared", "global", "native"]


@dataclass(frozen=True)
class Options:
    """The schedule level, and a switch for each optimisation. None changes what a program means.

    `level` is the lowest place where control flow may run:

    - ``"host"``: in Python, with one launch per kernel. This is the paper's Base.
    - ``"kernels"``: in native host code, with one launch per kernel. Only for GPUs.
    - ``"device"``: in every worker of one persistent team, with barriers between dependent kernels.
    - ``"worker"``: also inside single workers, each with its own slice of an independent axis.
    - ``"auto"``: as ``"worker"``, where the cost model expects a gain.
    """

    level: Level = "auto"
    fuse: bool = True
    """Merge operators into one kernel."""
    hoist: bool = True
    """Move work that is the same on every trip out of its loop."""
    unroll: bool = True
    """Unroll a short loop over stacked weights, and carry the rows of a stacked state separately."""
    distribute: bool = True
    """Split a loop so that products outside its recurrences become one matmul over many trips."""
    tabulate: bool = True
    """In a loop, look up the product of an embedding and a weight in a table of at most 16 MiB."""
    screen: bool = True
    """On the CPU, find the argmax of a product with a weight by ruling out most columns first. It is the same."""
    batch_calls: bool = True
    """Walk a recursion first, then compute calls that are ready as one batch."""
    winograd: bool = True
    """Use Winograd's method for the 3x3 convolutions that it makes cheaper."""
    onednn: bool | None = None
    """Run convolution, matmul and pooling on the CPU with oneDNN: always, never, or where tuning found it faster."""
    resident: bool = True
    """On a GPU, keep the weights of loops and recursions in shared memory, as far as they fit."""
    wavefront: bool = True
    """On a GPU, run stacked recurrences side by side, each a trip behind the one that feeds it."""
    speculate: bool = True
    """On a GPU, run small operators ahead of their branch where that saves a barrier."""
    blocks: int | None = None
    """The most thread blocks that one GPU kernel spreads over. By default, one for each multiprocessor."""
    stack: Stack = "shared"
    """How a GPU recurses: on a stack that starts in shared memory, on one in global memory, or by native calls."""
    verify: bool = False
    """Check the IR after every pass, and name the pass that broke it."""

    def __post_init__(self) -> None:
        if self.level not in get_args(Level):
            raise ValueError(f"level is one of {', '.join(get_args(Level))}, not {self.level!r}")
        if self.blocks is not None and (type(self.blocks) is not int or self.blocks < 1):
            raise ValueError(f"blocks must be a positive integer, not {self.blocks!r}")
        if self.stack not in get_args(Stack):
            raise ValueError(f"stack is one of {', '.join(get_args(Stack))}, not {self.stack!r}")

"""What an adapter is given and what it gives back.

An adapter is a file under `systems/` with a generator

    def prepare(job: Job) -> Iterator[Runner]

that yields each set-up worth trying, the likeliest first. The harness checks and times a runner while
the generator is suspended, and keeps the fastest correct one. Small models are tried again on one
thread, unless the adapter sets `FIXED_THREADS = True`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import nn

Arrays = Sequence[np.ndarray]


class Unsupported(Exception):
    """The system cannot run this model. The message says why."""


@dataclass(frozen=True)
class Job:
    model: str
    """The model's file under `models/`, as a dotted name."""
    example: Arrays
    module: Callable[[], nn.Module]
    """Builds the model. Adapters that load `exported` do without it, and so without PyTorch."""
    exported: Path
    """The file that the export step wrote, if the system names a format."""
    device: str = "cpu"
    threads: int = 1
    traced: bool = False
    """Run the straight-line program for the path that `example` takes."""
    options: Mapping[str, Any] = field(default_factory=dict)


def as_arrays(outputs: Any) -> list[np.ndarray]:
    """An array or tensor, or nested tuples and lists of them, as a flat list of arrays on the host."""
    if isinstance(outputs, tuple | list):
        return [array for output in outputs for array in as_arrays(output)]
    return [np.asarray(outputs.cpu() if hasattr(outputs, "cpu") else outputs)]


def onnx_feeds(names: Sequence[str], arrays: Arrays) -> dict[str, np.ndarray]:
    """Inputs by name. The names are `input<position>`, since the exporter drops inputs that nothing reads."""
    return {name: arrays[int(name.removeprefix("input"))] for name in names}


@dataclass(frozen=True)
class Runner:
    setup: str
    """How the system was set up, for the record."""
    call: Callable[..., Any]
    """Runs the model and waits for the device. Only this is timed."""
    place: Callable[[Arrays], Sequence[Any]] = tuple
    """Turns inputs into the arguments of `call`, on the device."""
    fetch: Callable[[Any], list[np.ndarray]] = as_arrays
    kernel_share: Callable[[Sequence[Any]], float] | None = None
    """The share of a call on the CPU that is spent in kernels, by the system's own profiler."""

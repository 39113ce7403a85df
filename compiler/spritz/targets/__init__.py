"""From a graph to an executable. Each target is a module with its `passes` and a `generate`."""

from __future__ import annotations

import importlib
from dataclasses import replace
from types import ModuleType

from spritz.ir import Graph, verify
from spritz.passes.pipeline import Observer, run_passes
from spritz.runtime.executable import Executable
from spritz.targets.settings import Settings

__all__ = ["TARGETS", "Settings", "build", "optimise"]

TARGETS = {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", "interpreter": "interpreter"}
"""The module of each target. It is imported when needed, since a GPU's needs its maker's packages."""


def _module(settings: Settings) -> ModuleType:
    if settings.target not in TARGETS:
        raise ValueError(f"target is one of {', '.join(TARGETS)}, not {settings.target!r}")
    return importlib.import_module(f"{__name__}.{TARGETS[settings.target]}")


def optimise(graph: Graph, settings: Settings, observe: Observer | None = None) -> Graph:
    """A copy of `graph` after the target's passes. `observe` is called with each one's name and outcome."""
    verify(graph)
    return run_passes(graph, _module(settings).passes(settings), settings.options.verify, observe)


def build(graph: Graph, settings: Settings) -> Executable:
    """Compile `graph`, which is left as it was."""
    executable: Executable = _module(settings).generate(optimise(graph, settings), settings)
    if settings.options.winograd:
        direct = replace(settings, options=replace(settings.options, winograd=False))
        executable.fall_back(lambda: build(graph, direct))
    return executable

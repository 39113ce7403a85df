"""What tuning decides for a program, and how a later compilation finds it."""

from __future__ import annotations

import hashlib
import json
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from spritz import targets
from spritz.hardware import available_cores, detect_cpu
from spritz.ir import Graph, format_graph
from spritz.ir.clone import clone_graph
from spritz.kernels.trace import Trace
from spritz.onednn import library
from spritz.runtime.executable import Executable
from spritz.targets import Settings
from spritz.tune.store import Store, StoreError, store_path


@dataclass(frozen=True)
class Choices:
    """Departures from the defaults. They are plain data, and none changes what a program means."""

    threads: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    offloaded: tuple[str, ...] = ()
    traces: Mapping[str, Trace] = field(default_factory=dict)

    def applied(self, settings: Settings) -> Settings:
        return replace(
            settings,
            threads=self.threads or settings.threads,
            options=replace(settings.options, **self.options),
            offloaded=frozenset(self.offloaded),
            traces=self.traces,
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self), sort_keys=True)

    def described(self) -> list[str]:
        count = len(self.traces)
        return [
            *([f"threads={self.threads}"] if self.threads else []),
            *(f"{name}={value}" for name, value in self.options.items()),
            *(f"oneDNN for {name}" for name in self.offloaded),
            *([f"{count} kernel schedule{'s' * (count > 1)}"] if count else []),
        ]


def store_for(settings: Settings) -> Store:
    cpu = detect_cpu(settings.arch)
    return Store(store_path(), f"{cpu.identity}, {cpu.name}, {cpu.private_cache} bytes, {available_cores()} cores")


def structure_of(graph: Graph) -> str:
    """The graph without the values of its weights, and without the files and lines that it came from."""
    graph = clone_graph(graph)
    for op in (op for body in graph.bodies() for op in body.walk()):
        op.origin = ""
    constants = [str(value.type) for body in graph.bodies() for value in body.captures()]
    lines = (line.partition(" else ")[0] for line in format_graph(graph).splitlines())  # A check's message has a line.
    return "\n".join([*lines, *constants])


def program_key(graph: Graph, settings: Settings) -> str:
    options = {name: value for name, value in asdict(settings.options).items() if name != "verify"}
    if options["screen"]:
        del options["screen"]  # Records of format 1 may be older than this option.
    facts = structure_of(graph), settings.threads or available_cores(), options
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def stored_choices(store: Store, key: str, settings: Settings) -> Choices:
    """Empty if they cannot all be had, since only together are they known to be faster."""
    try:
        fields = json.loads(store.best(key) or "{}")
        choices = Choices(**fields)
        choices = replace(choices, offloaded=tuple(choices.offloaded), traces=dict(choices.traces))
        choices.applied(settings)
    except (TypeError, ValueError):  # Another version wrote them.
        return Choices()
    return choices if not choices.offloaded or library.is_available() else Choices()


def build(graph: Graph, settings: Settings) -> Executable:
    """`targets.build`, with what tuning has found for this graph on this kind of machine."""
    if settings.target != "cpu" or not settings.tuned or not store_path().exists():
        return targets.build(graph, settings)
    try:
        choices = stored_choices(store_for(settings), program_key(graph, settings), settings)
    except StoreError as error:
        warnings.warn(f"{error}. The program is built untuned", stacklevel=2)
        choices = Choices()
    return targets.build(graph, choices.applied(settings))

"""What a front end gives to a `Program`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from spritz.arrays import NUMPY, Arrays
from spritz.ir import Graph
from spritz.signature import Container, Signature


class Place(Protocol):
    """Where a model keeps a piece of state between calls."""

    def get(self) -> Any: ...

    def set(self, value: Any) -> None: ...


@dataclass(frozen=True)
class Request:
    """A call that no specialisation fits."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arguments: Container
    """Their description. The graph's first parameters are to be ``signature.slot_values(arguments)``."""
    leaves: Mapping[int, Any]
    """The array or number in each slot."""
    room: int
    """The capacity to give to a length that has no known bound. It grows after a CapacityError."""
    exceeded: frozenset[str] = frozenset()
    """The messages of the CapacityErrors so far."""


@dataclass(eq=False)
class Specialisation:
    """A graph, and the calls that it serves."""

    signature: Signature
    graph: Graph
    state: Mapping[str, Place] = field(default_factory=dict)
    is_current: Callable[[], bool] | None = None
    """Whether the model is still as it was captured. It is asked before every call."""
    holds: Callable[[Any], bool] | None = None
    """Whether an array shares memory with what was captured as a constant."""
    exceptions: Mapping[str, Exception] = field(default_factory=dict)
    """The model's own exceptions, by the message of the check that stands for each."""
    is_fresh: Callable[[], bool] | None = None
    """`is_current`, apart from settings that callers switch back and forth, such as autocast."""


class Source(ABC):
    """A model from which specialisations can be made."""

    parameters: tuple[str, ...] = ()
    """The names of the positional arguments."""
    can_specialise = True
    """False for a saved program, whose `specialise` only explains why not."""

    @property
    def arrays(self) -> Arrays:
        """The kind of the results when no argument is an array."""
        return NUMPY

    def examples(self) -> tuple[Any, ...] | None:
        """Arguments to build for at once, if the model itself says what it takes."""
        return None

    @abstractmethod
    def specialise(self, request: Request) -> Specialisation:
        """Raises TypeError or ValueError for arguments that the model does not take."""

"""A compiled model: its specialisations, made when a call needs one and then kept."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from spritz import targets
from spritz.arguments import Dynamic, ShapePolicy, describe, summarise_call
from spritz.arrays import Arrays, arrays_of
from spritz.call import MISS, Call, Reader, make_call
from spritz.errors import CapacityError, SpritzError, UnsupportedError
from spritz.ir import Graph
from spritz.runtime.executable import Executable
from spritz.signature import Length, Tensor, nodes
from spritz.source import Request, Source, Specialisation
from spritz.tune import choices

if TYPE_CHECKING:
    from spritz.tune.search import Outcome

FIRST_ROOM = 64
MAX_ROOM = 1 << 24
"""A list or tensor that grows longer than this raises CapacityError."""

# Capture borrows the user's objects, so only one runs at a time. A forked child starts with the lock free.
_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_compiling._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(eq=False)
class _Version:
    specialisation: Specialisation
    executable: Executable | None = None
    calls: dict[Arrays, Call] = field(default_factory=dict)

    def is_current(self) -> bool:
        return self.specialisation.is_current is None or self.specialisation.is_current()

    def is_fresh(self) -> bool:
        return (self.specialisation.is_fresh or self.is_current)()

    @property
    def padded_size(self) -> int:
        """The elements that its dynamic arguments have room for."""
        tensors = (node for node in nodes(self.specialisation.signature.arguments) if isinstance(node, Tensor))
        return sum(tensor.type.size for tensor in tensors if any(isinstance(size, Length) for size in tensor.shape))


class Program:
    """Call it as you would call the model. Made by `spritz.compile` and `spritz.load`."""

    def __init__(
        self,
        source: Source,
        settings: targets.Settings,
        dynamic: Dynamic | None = None,
        specialisations: Sequence[Specialisation] = (),
    ) -> None:
        self._source = source
        self._settings = settings
        self._shapes = ShapePolicy(dynamic, source.parameters)
        self._room = FIRST_ROOM
        self._exceeded: frozenset[str] = frozenset()
        self._versions = [_Version(specialisation) for specialisation in specialisations]
        self._calls: tuple[Call, ...] = ()  # Replaced, never changed, so that calls need no lock.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args, kwargs = self._by_position(args, kwargs)
        try:
            for call in self._calls:
                result = call(args, kwargs)
                if result is not MISS:
                    return result
        except CapacityError:
            pass  # The slow path meets it again, and knows the version to replace.
        return self._call_slowly(args, kwargs)

    def prepare(self, /, *args: Any, **kwargs: Any) -> None:
        """Compile for such arguments now, without running."""
        with _compiling:
            self._executable(self._version_for(*self._by_position(args, kwargs)))

    def specialise(self, /, *args: Any, **kwargs: Any) -> Specialisation:
        """Capture the model for such arguments, without building it."""
        with _compiling:
            return self._version_for(*self._by_position(args, kwargs)).specialisation

    def tune(self, seconds: float, /, *args: Any, **kwargs: Any) -> Outcome:
        """Search for about `seconds` for a build that is faster on these arguments, then use and store it.

        The arguments and the model's state are left as they were.
        """
        from spritz.tune.search import tune

        args, kwargs = self._by_position(args, kwargs)
        while True:
            with _compiling:
                version, (arrays, _) = self._version_for(args, kwargs), self._arrays_for(args, kwargs)
                found = Reader(version.specialisation, arrays)(args, kwargs) or []
                inputs = list(map(arrays.to_numpy, found[: len(version.specialisation.graph.main.params)]))
                try:
                    version.executable, outcome = tune(version.specialisation, inputs, self._settings, seconds)
                except CapacityError as error:
                    self._make_room(version, error)
                else:
                    version.calls = {}
                    self._keep(self._versions)
                    return outcome

    def refresh(self) -> None:
        """Forget what was captured, so that the next call sees the model as it is then."""
        with _compiling:
            if self._source.can_specialise:
                self._keep([])

    @property
    def specialisations(self) -> list[Specialisation]:
        """Those that are kept, the newest first."""
        return [version.specialisation for version in self._versions]

    @property
    def graph(self) -> Graph:
        """The newest specialisation as it was captured, before any pass."""
        return self._newest().specialisation.graph

    @property
    def executable(self) -> Executable:
        """The newest specialisation, built."""
        return self._executable(self._newest())

    @property
    def source(self) -> str:
        """The generated code of the newest specialisation."""
        return self.executable.source

    def explain(self) -> str:
        """Regions, levels, kernels, barriers and memory of each specialisation."""
        self._newest()
        return "\n\n".join(
            f"For arguments {summarise_call(version.specialisation.signature.arguments)}:\n"
            + self._executable(version).explain()
            for version in self._versions
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write every specialisation, with the weights, to one file that `spritz.load` reads."""
        from spritz.frontend.loaded import save

        with _compiling:
            self._drop_stale()
            self._newest()
            # A loaded program has no settings to choose by.
            current = [version.specialisation for version in self._versions if version.is_current()]
            save(path, current or self.specialisations)

    def _newest(self) -> _Version:
        if not self._versions:
            raise SpritzError("nothing is compiled for the model as it is now: call the program first")
        return self._versions[0]

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        rest = dict(sorted(kwargs.items()))
        for name in self._source.parameters[len(args) :]:
            if name not in rest:
                break
            args = (*args, rest.pop(name))
        return args, rest

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        while True:
            with _compiling:
                version = self._version_for(args, kwargs)
                arrays, first = self._arrays_for(args, kwargs)
                if arrays not in version.calls:
                    executable = self._executable(version)
                    version.calls[arrays] = make_call(version.specialisation, executable, arrays, first)
                    self._keep(self._versions)
            try:
                result = version.calls[arrays](args, kwargs)
            except CapacityError as error:
                self._make_room(version, error)
            else:
                if result is not MISS:  # Otherwise another thread has just changed the model.
                    return result

    def _make_room(self, version: _Version, error: CapacityError) -> None:
        if self._room >= MAX_ROOM or not self._source.can_specialise:
            raise error
        with _compiling:
            self._room *= 4
            self._exceeded |= {str(error)}
            self._keep([other for other in self._versions if other is not version])

    def _arrays_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Arrays, int | None]:
        """The kind of the results, and the slot of the argument that decides it."""
        leaves: dict[int, Any] = {}
        describe((args, kwargs), leaves)
        kinds = ((arrays, slot) for slot, leaf in leaves.items() if (arrays := arrays_of(leaf)))
        return next(kinds, None) or (self._source.arrays, None)

    def _keep(self, versions: list[_Version]) -> None:
        self._versions = versions
        # The less room code has to spare, the faster it is, so the tightest gets the first chance.
        ordered = sorted(versions, key=lambda version: version.padded_size)
        self._calls = tuple(call for version in ordered for call in version.calls.values())

    def _drop_stale(self) -> None:
        self._keep([version for version in self._versions if version.is_fresh()])

    def _version_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Version:
        self._drop_stale()
        arrays, _ = self._arrays_for(args, kwargs)
        for version in self._versions:
            if version.is_current() and Reader(version.specialisation, arrays).accepts(args, kwargs):
                return version
        version = _Version(self._specialise(args, kwargs))
        if not Reader(version.specialisation, arrays).accepts(args, kwargs):
            raise UnsupportedError("the arguments changed while the model was captured, or do not equal themselves")
        self._keep([version, *self._versions])
        return version

    def _specialise(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Specialisation:
        leaves: dict[int, Any] = {}
        *optional, required = self._shapes.candidates(describe((args, kwargs), leaves))
        for arguments in optional:
            try:
                return self._source.specialise(Request(args, kwargs, arguments, leaves, self._room, self._exceeded))
            except (UnsupportedError, TypeError, ValueError):
                continue  # Nobody asked for these dimensions to be dynamic.
        return self._source.specialise(Request(args, kwargs, required, leaves, self._room, self._exceeded))

    def _executable(self, version: _Version) -> Executable:
        with _compiling:
            if version.executable is None:
                version.executable = choices.build(version.specialisation.graph, self._settings)
            return version.executable

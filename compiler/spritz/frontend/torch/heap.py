"""Running code on trial: what it changes is noted, and then undone.

Both arms of a branch, and a loop's body several times over, run on the user's own objects. A `Scope` finds
every place that the code can reach from its closure and globals, so that nothing needs to report its writes.
"""

from __future__ import annotations

import collections
import dis
import functools
import logging
import operator
import sys
import types
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np
import torch

from spritz.frontend.torch.locations import Owner, owner
from spritz.frontend.torch.storage import Storage
from spritz.frontend.torch.tracer import current
from spritz.structure import Form, has_contents, take_apart


class Marker(Enum):
    UNBOUND = auto()
    """A variable or attribute that has no value."""
    ABSENT = auto()
    """A value that nothing on this path can read."""


UNBOUND, ABSENT = Marker.UNBOUND, Marker.ABSENT


class Slot(Protocol):
    def read(self) -> Any: ...

    def write(self, value: Any, /) -> None: ...


@dataclass(frozen=True, eq=False)
class Cell:
    cell: types.CellType
    name: str

    def read(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return UNBOUND

    def write(self, value: Any) -> None:
        self.cell.cell_contents = value
        if value is UNBOUND:
            del self.cell.cell_contents


@dataclass(frozen=True, eq=False)
class Entry:
    """A key of a dictionary, such as a module's globals, a name in a class, or a position in a list."""

    space: Any
    name: Any

    def read(self) -> Any:
        if isinstance(self.space, list):
            return self.space[self.name] if self.name < len(self.space) else UNBOUND
        if isinstance(self.space, type):
            return vars(self.space).get(self.name, UNBOUND)
        return dict.get(self.space, self.name, UNBOUND)

    def write(self, value: Any) -> None:
        is_class = isinstance(self.space, type)
        if value is not UNBOUND:
            (setattr if is_class else operator.setitem)(self.space, self.name, value)
        elif self.read() is not UNBOUND:
            (delattr if is_class else operator.delitem)(self.space, self.name)


@dataclass(frozen=True, eq=False)
class Contents:
    form: Form
    items: list[Any]


@dataclass(frozen=True, eq=False)
class Holder:
    """All that a list, dictionary or object holds."""

    container: Any

    def read(self) -> Contents:
        return Contents(*take_apart(self.container))

    def write(self, contents: Contents) -> None:
        contents.form.fill(self.container, contents.items)


@dataclass(frozen=True, eq=False)
class Sealed:
    """A container whose changes can be seen, but not carried through a region."""

    container: Any

    def read(self) -> Any:
        if not isinstance(self.container, np.ndarray):
            return Contents(Form(list, 0), list(self.container))
        if self.container.nbytes > 1 << 20:
            return zlib.crc32(np.ascontiguousarray(self.container).reshape(-1).view(np.uint8).data)
        return self.container.tobytes()

    def write(self, value: Any) -> None:
        if isinstance(value, bytes):
            self.container[...] = np.frombuffer(value, self.container.dtype).reshape(self.container.shape)
        elif isinstance(value, Contents):
            self.container.clear()
            (self.container.update if isinstance(self.container, set) else self.container.extend)(value.items)


def is_unchanged(old: Any, new: Any) -> bool:
    if isinstance(old, Contents):
        alike = len(old.items) == len(new.items) and all(map(operator.is_, old.items, new.items))
        return alike and old.form == new.form
    return old is new or (type(old) in (bytes, int) and type(new) is type(old) and old == new)


class Reachable:
    """One of Spritz's own objects that holds the model's values."""

    __slots__ = ()

    def reach(self, scope: Scope) -> Iterable[Any]:
        raise NotImplementedError


_ATOMS = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device, Marker)
_FOREIGN = sys.stdlib_module_names | {"spritz", "torch", "numpy"}
MODULE_ATTRIBUTES = frozenset(vars(torch.nn.Module()))
_MODULE_BOOKKEEPING = MODULE_ATTRIBUTES - {"_modules", "_parameters", "_buffers"}
HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks")
GLOBAL_HOOKS = [getattr(torch.nn.modules.module, f"_global{name}") for name in HOOK_TABLES]


@functools.cache
def names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (name for const in code.co_consts if isinstance(const, types.CodeType) for name in names_in(const))
    return tuple(dict.fromkeys([*code.co_names, *inner]))


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


def is_foreign(space: Any) -> bool:
    """Whether a class or module cannot hold the model's state."""
    return _package(space) in _FOREIGN


class Scope:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.serial = next(current().serials)
        self.is_outermost = not current().scopes
        self.seen: dict[Any, Any] = {}
        self.before: dict[Slot, Any] = {}
        self.visit(*roots)

    def existed(self, value: Any) -> bool:
        return id(value) in self.seen

    def note(self, storage: Storage) -> None:
        """Called before each write to a tensor."""
        if storage.serial < self.serial:
            self.before.setdefault(storage, storage.content)

    def watch(self, slot: Slot, key: Any) -> list[Any]:
        if key in self.seen:
            return []
        self.seen[key] = slot
        value = self.before[slot] = slot.read()
        return [value]

    def visit(self, *roots: Any) -> None:
        pending = list(roots)
        while pending:
            value = pending.pop()
            if type(value) not in _ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                pending += self._reach(value)

    def _reach(self, value: Any) -> Iterable[Any]:
        cls: Any = type(value)
        if issubclass(cls, torch.Tensor | logging.Logger | types.ModuleType):
            return ()
        if issubclass(cls, Reachable):
            return value.reach(self)
        if cls is types.FunctionType:
            return self._reach_from_function(value)
        if cls is types.MethodType:
            return value.__self__, value.__func__
        if cls is types.BuiltinMethodType:
            return (value.__self__,)
        if cls is functools.partial:
            return value.func, value.args, value.keywords
        if cls is types.GeneratorType:
            return value.gi_frame.f_locals.values() if value.gi_frame else ()
        if issubclass(cls, type):
            return self._reach_from_class(value)
        if issubclass(cls, tuple):
            return tuple.__iter__(value)
        if issubclass(cls, set | collections.deque | bytearray):
            return self.watch(Sealed(value), (id(value), None))[0].items
        if cls is np.ndarray and value.flags.writeable and not value.dtype.hasobject:
            self.watch(Sealed(value), (id(value), None))
        if not has_contents(cls) or _package(cls) == "spritz":
            return ()
        (contents,) = self.watch(Holder(value), (id(value), None))
        if issubclass(cls, torch.nn.Module):
            return self._reach_from_module(value)
        return [cls, *contents.items]

    def _reach_from_module(self, module: torch.nn.Module) -> Iterator[Any]:
        yield type(module)
        yield from (item for name, item in vars(module).items() if name not in _MODULE_BOOKKEEPING)
        # Nearly all tables stay empty, so only the scope that is watched between calls takes those.
        tables = (*map(vars(module).get, HOOK_TABLES), *GLOBAL_HOOKS)
        yield from (table for table in tables if table or self.is_outermost)

    def _reach_from_class(self, cls: type) -> Iterator[Any]:
        if not is_foreign(cls):
            yield from cls.__bases__
            for name, value in vars(cls).items():
                if not name.startswith("__") and not hasattr(type(value), "__get__"):
                    yield from self.watch(Entry(cls, name), (id(cls), name))

    def _reach_from_function(self, function: types.FunctionType) -> Iterator[Any]:
        code = function.__code__
        whose = owner(code.co_filename)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            slot = Cell(cell, name)
            yield from [slot.read()] if whose is Owner.SPRITZ else self.watch(slot, (id(cell), None))
        if whose not in (Owner.USER, Owner.LIBRARY):
            return
        yield from (function.__defaults__, *(function.__kwdefaults__ or {}).values())
        if vars(function).keys() - {"__wrapped__"} or whose is Owner.USER:
            yield vars(function)
        spaces = [function.__globals__]
        for space in spaces:
            for name in names_in(code):
                if name in space or (space is spaces[0] and name in _assigned_globals(code)):
                    yield from self.watch(Entry(space, name), (id(space), name))
                    value = space.get(name)
                    is_own_module = type(value) is types.ModuleType and not is_foreign(value)
                    if is_own_module and not any(vars(value) is other for other in spaces):
                        spaces.append(vars(value))

    def changes(self) -> dict[Slot, Any]:
        now = ((slot, old, slot.read()) for slot, old in self.before.items())
        return {slot: new for slot, old, new in now if not is_unchanged(old, new)}

    def undo(self, slots: Iterable[Slot]) -> None:
        for slot in slots:
            slot.write(self.before[slot])

    @contextmanager
    def trial(self) -> Iterator[dict[Slot, Any]]:
        """Undo what the block does. The dictionary then holds what that was."""
        scopes, changes = current().scopes, dict[Slot, Any]()
        scopes.append(self)
        try:
            yield changes
        finally:
            scopes.pop()
            changes.update(self.changes())
            self.undo(changes)

    @contextmanager
    def applied(self, changes: dict[Slot, Any]) -> Iterator[None]:
        for slot, value in changes.items():
            slot.write(value)
        try:
            yield
        finally:
            self.undo(changes)


@functools.cache
def _assigned_globals(code: types.CodeType) -> frozenset[str]:
    own = (i.argval for i in dis.get_instructions(code) if i.opname == "STORE_GLOBAL")
    inner = (_assigned_globals(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return frozenset(own).union(*inner)

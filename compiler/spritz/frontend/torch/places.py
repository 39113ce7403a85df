"""Where a model keeps what it changes from call to call. Each place is an input and an output of the graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from spritz.frontend.torch.heap import UNBOUND, Cell, Contents, Entry, Holder, Sealed, Slot
from spritz.frontend.torch.tracer import Refusal
from spritz.structure import Form


@dataclass(frozen=True, eq=False)
class Held:
    """A tensor that is written in place."""

    tensor: torch.Tensor

    def get(self) -> torch.Tensor:
        return self.tensor

    def set(self, value: Any) -> None:
        raise AssertionError("it is written, never replaced")

    def is_like(self, other: Any) -> bool:
        return isinstance(other, Held) and other.tensor is self.tensor


@dataclass(frozen=True, eq=False)
class Variable:
    """A global, a variable of an enclosing function, an attribute or an item."""

    slot: Cell | Entry

    @property
    def key(self) -> tuple[int, Any]:
        return (id(self.slot.cell), None) if isinstance(self.slot, Cell) else (id(self.slot.space), self.slot.name)

    def get(self) -> Any:
        return self.slot.read()

    def set(self, value: Any) -> None:
        self.slot.write(value)

    def is_like(self, other: Any) -> bool:
        return isinstance(other, Variable) and other.key == self.key


def entries(container: Any, contents: Contents) -> list[tuple[Entry, Any]]:
    """Each item and attribute, with the slot that holds it."""
    form: Form = contents.form
    keys = range(form.keys) if isinstance(form.keys, int) else form.keys
    space = vars(container) if form.cls.__dictoffset__ else {}
    slots = [Entry(container, key) for key in keys]
    slots += [
        Entry(space, name) if name in space or not hasattr(form.cls, name) else Attribute(container, name)
        for name in form.attributes
    ]
    return list(zip(slots, contents.items, strict=True))


@dataclass(frozen=True, eq=False)
class Attribute(Entry):
    """One that ``__slots__`` declares."""

    def read(self) -> Any:
        return getattr(self.space, self.name, UNBOUND)

    def write(self, value: Any) -> None:
        object.__setattr__(self.space, self.name, value)


def changed_places(slot: Slot, old: Any, new: Any, where: str) -> list[Variable]:
    if isinstance(slot, Cell | Entry):
        return [Variable(slot)]
    if isinstance(slot, Holder) and not (isinstance(slot.container, list) and old.form != new.form):
        before, after = ({Variable(e).key: (e, v) for e, v in entries(slot.container, c)} for c in (old, new))
        missing = (None, UNBOUND)
        return [
            Variable(entry)
            for key, (entry, _) in (before | after).items()
            if before.get(key, missing)[1] is not after.get(key, missing)[1]
        ]
    if isinstance(slot, Holder | Sealed):
        raise Refusal(
            f"the model changes a {type(slot.container).__name__} that outlives the call; "
            "return the new items instead, or keep them in a tensor",
            where=where,
        )
    return []

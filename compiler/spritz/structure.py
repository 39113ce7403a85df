"""Taking Python containers apart and putting them together again."""

from __future__ import annotations

import enum
import types
from collections import OrderedDict, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

_HEAP_TYPE = 1 << 9  # Set on classes that a `class` statement made.
_PLAIN_BASES = (object, tuple, list, dict, OrderedDict, defaultdict, types.SimpleNamespace)


@dataclass(frozen=True)
class Form:
    """A container without its contents, which are its items and then its attributes."""

    cls: type
    keys: tuple[Any, ...] | int
    """A mapping's keys, or a sequence's length."""
    attributes: tuple[str, ...] = ()
    factory: Any = field(default=None, compare=False)  # A defaultdict's.

    @property
    def item_count(self) -> int:
        return self.keys if isinstance(self.keys, int) else len(self.keys)

    def build(self, contents: Sequence[Any]) -> Any:
        """A new container. As in `copy.copy`, no ``__init__`` runs."""
        cls: Any = self.cls
        items = contents[: self.item_count]
        if issubclass(cls, tuple):
            is_struct = hasattr(cls, "n_sequence_fields")  # Such as torch.return_types.max.
            container = cls(items) if is_struct or _base(cls) is None else tuple.__new__(cls, items)
        else:
            container = (_base(cls) or object).__new__(cls)
        if isinstance(container, defaultdict):
            container.default_factory = self.factory
        self.fill(container, contents)
        return container

    def fill(self, container: Any, contents: Sequence[Any]) -> None:
        """Replace what `container` holds, without running any code of its class."""
        items = contents[: self.item_count]
        if isinstance(container, list):
            list.__setitem__(container, slice(None), items)
        elif isinstance(container, dict) and not isinstance(self.keys, int):
            base: Any = OrderedDict if isinstance(container, OrderedDict) else dict
            base.clear(container)
            for key, item in zip(self.keys, items, strict=True):
                base.__setitem__(container, key, item)
        attributes = dict(zip(self.attributes, contents[self.item_count :], strict=True))
        for name, slot in _slots(self.cls).items():
            if name in attributes:
                slot.__set__(container, attributes.pop(name))
            elif hasattr(container, name):
                slot.__delete__(container)
        if self.cls.__dictoffset__:
            vars(container).clear()
            vars(container).update(attributes)


@cache
def _base(cls: Any) -> Any:
    """The built-in container that `cls` extends, or None if it has state that only C code can see."""
    for base in cls.__mro__:
        if base in _PLAIN_BASES:
            return base
        if not base.__flags__ & _HEAP_TYPE or isinstance(vars(base).get("__new__"), types.BuiltinFunctionType):
            return None
    return None


@cache
def _slots(cls: Any) -> dict[str, Any]:
    return {
        name: member
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


@cache
def has_contents(cls: Any) -> bool:
    """Whether `take_apart` sees all the state of an instance."""
    if issubclass(cls, tuple):
        return True
    return cls is not object and _base(cls) is not None and not issubclass(cls, enum.Enum)


def is_data(value: Any) -> bool:
    """Whether `value` stands for its contents. Callables, such as modules, stand for themselves."""
    cls: Any = type(value)
    return has_contents(cls) and not callable(value)


def take_apart(container: Any) -> tuple[Form, list[Any]]:
    cls: Any = type(container)
    keys: tuple[Any, ...] | int = 0
    contents: list[Any] = []
    if isinstance(container, dict):
        base: Any = OrderedDict if isinstance(container, OrderedDict) else dict
        keys, contents = tuple(base.keys(container)), list(base.values(container))
    elif isinstance(container, list | tuple):
        contents = list((list if isinstance(container, list) else tuple).__iter__(container))  # type: ignore[arg-type]
        keys = len(contents)
    attributes = dict(vars(container)) if cls.__dictoffset__ else {}
    attributes.update((name, getattr(container, name)) for name in _slots(cls) if hasattr(container, name))
    factory = container.default_factory if isinstance(container, defaultdict) else None
    return Form(cls, keys, tuple(attributes), factory), [*contents, *attributes.values()]


def same_constant(left: Any, right: Any) -> bool:
    """Whether no program can tell the two apart: 1 is not 1.0, 0.0 is not -0.0, and NaN is NaN."""
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if isinstance(left, float | complex):
        return repr(left) == repr(right)
    if is_data(left):
        return False
    try:
        return (left == right) is True or (hasattr(left, "dtype") and not left.shape and bool(left == right))
    except Exception:
        return False

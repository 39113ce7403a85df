"""Catching Python that runs as it is, such as an ``__add__``, when it could see a `Run` or a `Choice`.

Those raise on any use that Python lets them see. But ``len(items)`` and ``value is None`` ask no one, and
would be wrong in silence. So once one exists, every call of a Python function is looked at.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from spritz.frontend.torch.locations import Owner, owner
from spritz.frontend.torch.scalars import Scalar, Symbolic
from spritz.frontend.torch.sources import is_rewritten
from spritz.frontend.torch.tracer import Refusal, Restart
from spritz.structure import has_contents, take_apart

_GENERATED = ("__init__", "__new__", "<lambda>")  # Of dataclasses and named tuples. They only store.
_DEPTH = 3


def _holds_stand_in(value: Any, depth: int) -> bool:
    cls: Any = type(value)
    if issubclass(cls, Symbolic):
        return cls is not Scalar
    return bool(depth and has_contents(cls)) and any(_holds_stand_in(v, depth - 1) for v in take_apart(value)[1])


class _Tripwire:
    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.tripped: Refusal | None = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if owner(code.co_filename) in (Owner.USER, Owner.LIBRARY) and not is_rewritten(code):
            is_generated = code.co_filename == "<string>" and code.co_name in _GENERATED
            if not is_generated and any(_holds_stand_in(value, _DEPTH) for value in frame.f_locals.values()):
                # Not raised here, since Python drops a trace function that raises.
                self.tripped = self.tripped or Refusal(
                    f"{code.co_name} cannot be rewritten, and would see a list whose length, or a value whose "
                    "type, depends on data; call it as an ordinary method, or pass it tensors"
                )
        return self.previous and self.previous(frame, event, argument)


_wires: list[_Tripwire] = []


def arm() -> None:
    if _wires and sys.gettrace() is not _wires[-1]:
        sys.settrace(_wires[-1])


@contextmanager
def available() -> Iterator[None]:
    previous = sys.gettrace()
    _wires.append(wire := _Tripwire(previous))
    try:
        yield
    finally:
        _wires.pop()
        if sys.gettrace() is not previous:
            sys.settrace(previous)
        if wire.tripped and not isinstance(sys.exception(), Restart):
            raise wire.tripped

"""Telling the user's code from libraries', and finding the line to blame."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cache
from types import FrameType, TracebackType

import numpy
import torch

import spritz


class Owner(Enum):
    SPRITZ = auto()
    TORCH = auto()
    PYTHON = auto()  # The standard library and NumPy.
    LIBRARY = auto()
    USER = auto()


_PACKAGES = [(spritz, Owner.SPRITZ), (torch, Owner.TORCH), (numpy, Owner.PYTHON)]


@cache
def owner(filename: str) -> Owner:
    for package, found in _PACKAGES:
        if filename.startswith(package.__path__[0] + os.sep):
            return found
    if "site-packages" in filename or "dist-packages" in filename:
        return Owner.LIBRARY
    if filename.startswith((sysconfig.get_path("stdlib") + os.sep, "<frozen")):
        return Owner.PYTHON
    return Owner.USER


Line = tuple[str, int]


def _stack() -> Iterator[Line]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_run_model":
        yield frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    if frame is not None:
        yield frame.f_locals["definition"]


def _blame(lines: Iterable[Line]) -> str:
    """The innermost line of the user's, and that of a library below it."""
    below: dict[Owner, str] = {}
    for filename, number in lines:
        if owner(filename) is Owner.USER:
            library = below.get(Owner.LIBRARY)
            return f"{filename}:{number}" + (f" (in {library})" if library else "")
        below.setdefault(owner(filename), f"{filename}:{number}")
    return below.get(Owner.LIBRARY) or below.get(Owner.TORCH, "")


def here() -> str:
    """The line of the model that is running. Outside the model, it is the caller's."""
    return _blame(_stack())


def short_here() -> str:
    """`here` for comments and listings, without directories."""
    for filename, number in _stack():
        if owner(filename) in (Owner.USER, Owner.LIBRARY):
            return f"{os.path.basename(filename)}:{number}"
    return ""


def raised_at(traceback: TracebackType | None) -> str:
    lines = []
    while traceback is not None:
        lines.append((traceback.tb_frame.f_code.co_filename, traceback.tb_lineno))
        traceback = traceback.tb_next
    return _blame([*reversed(lines), *_stack()])


def running_owner() -> Owner:
    """Whose code called into Spritz."""
    owners = (owner(filename) for filename, _ in _stack())
    return next((found for found in owners if found is not Owner.SPRITZ), Owner.USER)

"""Indented lines of C."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources


def header(name: str) -> str:
    """The text of one of the hand-written headers."""
    return (resources.files(__package__) / "include" / name).read_text()


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 0
        self._numbers = itertools.count()

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def define(self, c_type: str, text: str) -> str:
        """A new variable that holds `text`."""
        name = f"x{next(self._numbers)}"
        self.line(f"{c_type} {name} = {text};")
        return name

    def define_array(self, c_type: str, length: int) -> str:
        """A new array of zeros."""
        name = f"x{next(self._numbers)}"
        self.line(f"{c_type} {name}[{length}] = {{0}};")
        return name

    def __str__(self) -> str:
        return "\n".join(self.lines) + "\n"

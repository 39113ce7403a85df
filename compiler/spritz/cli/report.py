"""What a command tells its user, during its work and after."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

_PATIENCE = 1.0  # Seconds of silence before progress is shown.


@dataclass(frozen=True)
class Report:
    facts: dict[str, Any]
    text: str
    differs: bool = False


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@contextmanager
def progress(stage: str) -> Iterator[None]:
    """Say on stderr what is taking long: with a running clock on a terminal, and otherwise once."""
    finished, start, terminal = threading.Event(), time.monotonic(), sys.stderr.isatty()

    def show() -> None:
        if finished.wait(_PATIENCE):
            return
        if not terminal:
            print(f"spritz: {stage}...", file=sys.stderr, flush=True)
            return
        while not finished.is_set():
            print(f"\r{stage}... {time.monotonic() - start:.0f} s", end="", file=sys.stderr, flush=True)
            finished.wait(_PATIENCE)
        print("\r\033[K", end="", file=sys.stderr, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()

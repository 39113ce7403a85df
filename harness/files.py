"""Files that are either whole or absent, whenever a run is killed."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness import HarnessError

FORMAT_VERSION = 1


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A hidden path with the same suffix, which becomes `path` when the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format": FORMAT_VERSION} | record) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise HarnessError(f"{path} is not a record: {error}") from None
    if not isinstance(record, dict) or record.pop("format", None) != FORMAT_VERSION or "status" not in record:
        raise HarnessError(f"{path} is not a record in format {FORMAT_VERSION}")
    return record

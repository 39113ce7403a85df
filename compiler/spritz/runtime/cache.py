"""A folder of built files that any number of processes may share, and that stays within a limit."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import platformdirs

from spritz.errors import ToolchainError

_Contents = TypeVar("_Contents")

LIMIT = 2**31
"""In bytes. The files that were used longest ago make room."""

_KEPT_SHARE = 7 / 8
_TRIMS_PER_LIMIT = 128  # Listing a full cache takes longer than a build, so few builds do it.
_ATTEMPTS = 4  # Another process may trim a file away just before it is read.
_ABANDONED_AFTER = 24 * 3600
_SCRATCH = "spritz-building-"
_OWN_FILE = re.compile(r"spritz-[0-9a-f]{32}\.\w+")


def cache_folder() -> Path:
    return Path(os.environ.get("SPRITZ_CACHE") or platformdirs.user_cache_dir("spritz")).absolute()


def cached(
    key: Sequence[str], suffix: str, make: Callable[[Path], None], read: Callable[[Path], _Contents]
) -> _Contents:
    """`read` of the file for `key`, which `make` writes if there is none. It appears whole or not at all."""
    digest = hashlib.sha256("\0".join(key).encode()).hexdigest()[:32]
    path = cache_folder() / f"spritz-{digest}{suffix}"
    attempts = 0
    while True:
        if not os.path.exists(path):
            _add(path, make, draw=int(digest, 16) / 16 ** len(digest))
        with suppress(OSError):  # The cache may be read-only.
            os.utime(path)
        try:
            return read(path)
        except (OSError, ToolchainError):
            attempts += 1
            if attempts == _ATTEMPTS:
                raise


def _add(path: Path, make: Callable[[Path], None], draw: float) -> None:
    """`draw` is uniform from 0 to 1. It spaces trims by the bytes written, with no count to share or lock."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=path.parent)
    except OSError as error:
        raise ToolchainError(f"cannot write to the cache: {error}. Set SPRITZ_CACHE to a folder") from None
    with scratch as folder:
        make(unfinished := Path(folder) / path.name)
        with unfinished.open("rb") as file:
            os.fsync(file.fileno())
        if draw * LIMIT < unfinished.stat().st_size * _TRIMS_PER_LIMIT:
            _trim(path.parent)
        unfinished.replace(path)


def _trim(folder: Path) -> None:
    """Touches only names that `cached` gives. Other processes may be removing the same ones."""
    files = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                if _OWN_FILE.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    files.append((status.st_mtime_ns, status.st_size, entry.path))
                elif entry.name.startswith(_SCRATCH) and status.st_mtime < time.time() - _ABANDONED_AFTER:
                    shutil.rmtree(entry.path)
    kept = 0
    for _, size, path in sorted(files, reverse=True):
        kept += size
        if kept > _KEPT_SHARE * LIMIT:
            with suppress(OSError):
                os.unlink(path)

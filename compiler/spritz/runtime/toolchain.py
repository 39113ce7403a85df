"""Building C, through a cache that any number of processes may share."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from spritz.errors import ToolchainError
from spritz.runtime.cache import cached

_FLAGS: tuple[str, ...] = (
    "-O2", "-shared", "-fPIC", "-pipe", "-w", "-fwrapv", "-ffp-contract=off", "-fno-math-errno",
    "-fno-trapping-math", "-U_FORTIFY_SOURCE",
    "-fno-delete-null-pointer-checks",  # GCC 12 rebases addresses on zero, then drops the kernel as undefined.
    "-fno-schedule-insns2",  # Loads out of address order defeat the hardware's prefetcher.
)  # fmt: skip
if platform.machine() == "x86_64":
    _FLAGS += ("-mno-red-zone",)  # GCC 12 misaligns small arrays there, then stores to them with aligned moves.


@cache
def _compiler(setting: str, search_path: str | None) -> tuple[list[str], str]:
    """The command, and what tells its versions apart."""
    name, *arguments = shlex.split(setting)
    found = shutil.which(name, path=search_path)
    if found is None:
        raise ToolchainError(f"the C compiler {name!r} was not found: install gcc or clang, or name one in CC")
    return [found, *arguments], subprocess.run([found, *arguments, "--version"], capture_output=True).stdout.hex()


def load_library(source: str, flags: Sequence[str] = (), machine: str = "", language: str = "c") -> ctypes.CDLL:
    """Build `source` with ``$CC`` or ``cc``. `machine` is part of the cache's key."""
    compiler, version = _compiler(os.environ.get("CC", "").strip() or "cc", os.environ.get("PATH"))
    command = [*compiler, *_FLAGS, "-x", language, "-", "-x", "none", *flags, "-lm"]

    def build(path: Path) -> None:
        done = subprocess.run([*command, "-o", str(path)], input=source, capture_output=True, text=True)
        if done.returncode:
            raise ToolchainError(f"{shlex.join(compiler)} failed:\n{done.stderr[:4000]}")

    return cached([source, *command, version, machine], ".so", build, _open_library)


def _open_library(path: Path) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise ToolchainError(f"cannot load {error}. Delete that file, or set SPRITZ_CACHE to another folder") from None

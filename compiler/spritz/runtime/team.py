"""Python's side of the thread team in ``team.c``."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources

from spritz.codegen.status import FIRST_FAULT, NO_THREADS, TOO_DEEP
from spritz.codegen.writer import header
from spritz.errors import FAULTS, ToolchainError
from spritz.ir.interpreter import RECURSION_MESSAGE
from spritz.runtime.toolchain import load_library

MAX_WORKERS = 1024


class Job(ctypes.Structure):
    """As in ``team.h``."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("run", "constants", "shared", "own")),
        *((name, ctypes.c_int64) for name in ("own_bytes", "stack_bytes", "max_depth")),
        *((name, ctypes.c_int32) for name in ("workers", "may_run_alone")),
        ("apart", ctypes.c_char * 128),
        ("pace", ctypes.c_int32 * 5),
    )


_starting = threading.Lock()


@cache
def _start() -> Callable[[object, bytes], int]:
    source = "#define _GNU_SOURCE\n" + header("team.h") + (resources.files(__package__) / "team.c").read_text()
    library = load_library(source, ["-pthread"])
    library.spritz_start(ctypes.c_ulong(threading.main_thread().ident or 0))
    return library.spritz_launch


def launcher() -> Callable[[object, bytes], int]:
    """``launch(byref(job), packed addresses)``, which releases the GIL and returns a status."""
    with _starting:
        return _start()


def error_for(status: int, faults: Sequence[tuple[str, str]]) -> Exception:
    if status < 0:
        return MemoryError("oneDNN could not get the memory for a primitive")
    if status == TOO_DEEP:
        return RecursionError(RECURSION_MESSAGE)
    if status == NO_THREADS:
        return ToolchainError("the system refused to start more threads; pass a smaller `threads`")
    name, message = faults[status - FIRST_FAULT]
    return FAULTS[name](message)

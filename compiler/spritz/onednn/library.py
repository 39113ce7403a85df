"""Finding oneDNN, and the part of its C interface that Spritz uses."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int64, c_void_p
from functools import cache
from importlib import resources
from pathlib import Path

from spritz.codegen.writer import header
from spritz.errors import ToolchainError
from spritz.runtime.toolchain import load_library

_HOW_TO_INSTALL = (
    "Run env/onednn.sh from Spritz's source, or in a conda environment: "
    "conda install -c conda-forge 'onednn=3.13=threadpool*'. SPRITZ_ONEDNN names another folder to look in"
)

# From dnnl_types.h. They do not change within a major version.
SOURCE, DESTINATION, WEIGHTS, SCRATCHPAD = 1, 17, 33, 80
INFERENCE, DIRECT_CONVOLUTION, MAX_POOLING, AVERAGE_POOLING = 96, 1, 511, 767
_CPU, _FLOAT32, _ANY_FORMAT, _CALLERS_SCRATCHPAD, _STRICT_MATH = 1, 3, 1, 1, 0
_QUERY_IMPLEMENTATION, _QUERY_ARGUMENT = 8, 255
_OUT_OF_MEMORY, _THREADPOOL_RUNTIME, _MAX_RANK = 1, 8, 12

SCRATCH = -1
"""In the place of an operand's number: memory that lasts for one call."""


class Argument(ctypes.Structure):
    _fields_ = (("layout", c_void_p), ("role", c_int64), ("operand", c_int64), ("offset", c_int64))


class Stage(ctypes.Structure):
    _fields_ = (("primitive", c_void_p), ("count", c_int64), ("arguments", Argument * 4))


class Call(ctypes.Structure):
    """Primitives that run one after the other, as in ``bridge.cpp``."""

    _fields_ = (
        ("engine", c_void_p),
        *((name, c_int64) for name in ("workers", "scratch_bytes", "count")),
        ("stages", Stage * 4),
    )


class _Version(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("major", "minor", "patch")),
        ("hash", c_char_p),
        ("cpu_runtime", ctypes.c_uint),
    )


class Refusal(Exception):
    """oneDNN has no primitive for what was described."""


def dims(sizes: Sequence[int]) -> ctypes.Array[c_int64]:
    return (c_int64 * _MAX_RANK)(*sizes)


class OneDnn:
    """What it makes lasts as long as the process, like the programs that use it, and holds no weights."""

    def __init__(self, folder: Path) -> None:
        path = folder / "lib" / "libdnnl.so.3"
        try:
            self._api = ctypes.CDLL(str(path))
        except OSError as error:
            raise ToolchainError(f"oneDNN cannot be loaded: {error}. {_HOW_TO_INSTALL}") from None
        self._api.dnnl_version.restype = ctypes.POINTER(_Version)
        self._api.dnnl_primitive_desc_query_md.restype = c_void_p
        self._api.dnnl_memory_desc_get_size.restype = ctypes.c_size_t
        version = self._api.dnnl_version().contents
        if version.cpu_runtime != _THREADPOOL_RUNTIME:
            raise ToolchainError(f"the oneDNN in {folder} starts threads of its own. {_HOW_TO_INSTALL}")

        bridge = (resources.files(__package__) / "bridge.cpp").read_text()
        source = f"#define _Alignas alignas\n{header('team.h')}{bridge}"
        flags = [f"-I{folder / 'include'}", str(path), "-lstdc++"]
        self._bridge = load_library(source, flags, f"{version.major}.{version.minor}", "c++")
        self._bridge.spritz_execute.restype = ctypes.c_bool
        self.kernel_address = ctypes.cast(self._bridge.spritz_kernel, c_void_p).value
        self.engine = self.make("engine_create", _CPU, ctypes.c_size_t(0))
        self.attributes = self.make("primitive_attr_create")
        self._api.dnnl_primitive_attr_set_scratchpad_mode(self.attributes, _CALLERS_SCRATCHPAD)
        # Otherwise an environment variable could let it compute in bfloat16.
        self._api.dnnl_primitive_attr_set_fpmath_mode(self.attributes, _STRICT_MATH)

    def make(self, function: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        if status := self._api[f"dnnl_{function}"](byref(handle), *arguments):
            raise (MemoryError if status == _OUT_OF_MEMORY else Refusal)(f"dnnl_{function} gave the status {status}")
        return handle

    def plan_for(self, workers: int) -> None:
        """Primitives that this thread describes from now on divide their work for so many."""
        self._api.dnnl_threadpool_interop_set_max_concurrency(workers)

    def layout(self, shape: Sequence[int], strides: Sequence[int] | None) -> c_void_p:
        """Without `strides`, the primitive chooses."""
        if strides is None:
            return self.make("memory_desc_create_with_tag", len(shape), dims(shape), _FLOAT32, _ANY_FORMAT)
        return self.make("memory_desc_create_with_strides", len(shape), dims(shape), _FLOAT32, dims(strides))

    def layout_for(self, description: c_void_p, role: int) -> c_void_p:
        return c_void_p(self._api.dnnl_primitive_desc_query_md(description, _QUERY_ARGUMENT, role))

    def nbytes(self, layout: c_void_p) -> int:
        return self._api.dnnl_memory_desc_get_size(layout)

    def are_equal(self, one: c_void_p, other: c_void_p) -> bool:
        return bool(self._api.dnnl_memory_desc_equal(one, other))

    def implementation(self, description: c_void_p) -> str:
        name = c_char_p()
        self._api.dnnl_primitive_desc_query(description, _QUERY_IMPLEMENTATION, 0, byref(name))
        return (name.value or b"").decode()

    def execute(self, call: Call, *addresses: int) -> None:
        if not self._bridge.spritz_execute(byref(call), (c_void_p * len(addresses))(*addresses)):
            raise MemoryError("oneDNN could not get the memory for a primitive")


_open = cache(OneDnn)


def find() -> Path | None:
    """The folder that it is installed in: ``$SPRITZ_ONEDNN``, or else within this Python environment."""
    named = os.environ.get("SPRITZ_ONEDNN")
    folders = [Path(named).absolute()] if named else [Path(sys.prefix) / "onednn", Path(sys.prefix)]
    return next((folder for folder in folders if (folder / "lib" / "libdnnl.so.3").exists()), None)


def load() -> OneDnn:
    if (folder := find()) is None:
        raise ToolchainError(
            f"oneDNN is not installed in {os.environ.get('SPRITZ_ONEDNN') or sys.prefix}. {_HOW_TO_INSTALL}"
        )
    return _open(folder)


def is_available() -> bool:
    try:
        load()
    except ToolchainError:
        return False
    return True

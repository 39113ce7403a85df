"""The makers' Python packages, imported only when needed, and the convention that their calls share."""

from __future__ import annotations

import importlib
import os
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from spritz.errors import ToolchainError

_HIP_LIBRARIES = {"hip": "libamdhip64.so", "hiprtc": "libhiprtc.so"}


def _imported(name: str, target: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ToolchainError(
            f"the target {target} needs {name}: pip install 'spritz[{target}]', or pass emulate=True"
        ) from None


def cuda_module(name: str) -> ModuleType:
    return _imported(f"cuda.bindings.{name}", "cuda")


@cache
def hip_module(name: str) -> ModuleType:
    """hip-python opens its library by the name in ``DLL``, which the loader's search path seldom leads to."""
    module = _imported(f"hip.{name}", "rocm")
    _imported(f"hip.c{name}", "rocm").DLL = os.fsencode(hip_library(name))  # type: ignore[attr-defined]
    return module


@cache
def hip_library(name: str) -> str:
    """The copy that PyTorch has loaded, since streams belong to one copy; else an installed ROCm's."""
    file, maps = _HIP_LIBRARIES[name], Path("/proc/self/maps")
    if maps.exists() and (loaded := re.search(rf"/.*/{re.escape(file)}[\w.-]*$", maps.read_text(), re.MULTILINE)):
        return loaded[0]
    for root in filter(None, (os.environ.get("ROCM_PATH"), "/opt/rocm", os.path.join(sys.prefix, "rocm"))):
        if (path := Path(root, "lib", file)).exists():
            os.environ.setdefault("ROCM_PATH", root)  # hiprtc looks for its device libraries there.
            return str(path)
    return file


def invoke(module: ModuleType, name: str, *args: Any) -> tuple[int, Any]:
    """Call a function that returns its code and then its results. Gives the code and the one result, if any."""
    try:
        code, *results = getattr(module, name)(*args)
    except (RuntimeError, OSError) as error:  # The native library is missing, or lacks the function.
        raise ToolchainError(f"{name} is not available: {str(error).strip().splitlines()[0]}") from None
    return int(code), results[0] if len(results) == 1 else results

"""A device that runs GPU source on the CPU. It needs a C++ compiler and nothing of CUDA or ROCm."""

from __future__ import annotations

import ctypes
import mmap
import re
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from spritz.errors import ToolchainError
from spritz.hardware import Gpu, detect_cpu
from spritz.ir.index import ceil_div
from spritz.runtime.gpu.device import Device, NativeCalls, Parameters, Resource
from spritz.runtime.memory import allocate
from spritz.runtime.toolchain import load_library

_POISON = 0xFF  # NaN as a float, and -1 as an integer.
_POISONED_BYTES = 32 << 20  # Of each allocation. Beyond them lie only the deep frames of a recursion.
_ALIGNMENT = 32
_ERRORS = {
    1: "deadlock: some threads wait at a barrier or shuffle that the others never reach",
    2: "a vector was loaded or stored at a misaligned address",
    3: "there is no memory for the threads' stacks",
    4: "a block wrote beyond its shared memory",
}


def _text(name: str) -> str:
    return (resources.files(__package__) / name).read_text()


@cache
def _scheduler() -> ctypes.CDLL:
    library = load_library("#define _GNU_SOURCE\n" + _text("emulator.c"), ["-pthread"])
    address, count = ctypes.c_void_p, ctypes.c_uint
    library.launch.argtypes = [address, *[count] * 7, address, address, address]
    library.launch_cooperatively.argtypes = [address, count, count, count, address]
    return library


def set_order(seed: int) -> None:
    """Choose the order of blocks, warps and threads in the next launch. Later launches take the following seeds."""
    ctypes.c_uint.in_dll(_scheduler(), "launches").value = seed


class _Held(Resource):
    def __init__(self, owner: object, address: int) -> None:
        self.handle, self.address = owner, address


class Emulator(Device):
    """Its images are source code. Its memory starts poisoned and ends at a page that faults."""

    is_cooperative = True

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu

    def current(self) -> AbstractContextManager[object]:
        return nullcontext()

    def load(self, image: bytes) -> Resource:
        source = image.decode()
        entries = "".join(f"ENTRY({name})\n" for name in re.findall(r"__launch_bounds__\(.*?\) (\w+)\(", source))
        cpu = detect_cpu()
        flags = [f"-DWARP={self.gpu.warp}", f"-DEMULATING_{self.gpu.target.upper()}", "-O1", "-fno-strict-aliasing"]
        flags += ["-fno-exceptions", *cpu.flags, _scheduler()._name]
        return _Held(load_library(_text("emulator.h") + source + entries, flags, cpu.identity, "c++"), 0)

    def function(self, module: Resource, name: str, shared_bytes: int) -> int:
        if shared_bytes > self.gpu.shared_bytes:
            raise ToolchainError(
                f"{name} asks for {shared_bytes} bytes of shared memory, more than {self.gpu.arch} has"
            )
        return ctypes.addressof(ctypes.c_char.in_dll(module.handle, f"entry_{name}"))

    def resident_blocks(self, function: Any, shared_bytes: int) -> int:
        return self.gpu.multiprocessors

    def reserve_stack(self, nbytes: int) -> None:
        """A fiber's stack is larger than any that is asked for."""

    def allocate(self, nbytes: int) -> Resource:
        size = ceil_div(nbytes, _ALIGNMENT) * _ALIGNMENT
        spare = -size % mmap.PAGESIZE
        block = allocate(spare + size + mmap.PAGESIZE, sparse=True)
        block[: spare + min(size, _POISONED_BYTES)] = _POISON
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + spare + size), ctypes.c_size_t(mmap.PAGESIZE), 0)
        return _Held(block, block.ctypes.data + spare)

    def allocate_mapped(self, nbytes: int) -> tuple[Resource, int]:
        block = np.full(nbytes, _POISON, np.uint8)
        return _Held(block, block.ctypes.data), block.ctypes.data

    def copy(self, to: int, source: int, nbytes: int, stream: int) -> None:
        ctypes.memmove(to, source, nbytes)

    to_device = to_host = copy

    def launch(
        self, function: Any, blocks: int, shared_bytes: int, stream: int, params: Parameters, cooperative: bool = False
    ) -> None:
        threads = self.gpu.threads
        if cooperative:
            code = _scheduler().launch_cooperatively(function, blocks, threads, shared_bytes, params.address)
        else:
            code = _scheduler().launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, None, params.address, None)
        if code:
            raise self.error(code, "a launch")

    def is_idle(self, stream: int) -> bool:
        return True

    def synchronize(self, stream: int) -> None:
        """A launch has ended when it returns."""

    def native_calls(self) -> NativeCalls:
        functions = (_scheduler()[name] for name in ("launch", "copy", "copy", "synchronize"))
        return NativeCalls(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))

    def error(self, code: int, call: str) -> Exception:
        return ToolchainError(f"the emulator stopped {call}: {_ERRORS[code]}")

"""What a program needs of a GPU. CUDA, HIP and the emulator each provide it."""

from __future__ import annotations

import ctypes
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

from spritz.errors import ToolchainError
from spritz.hardware import Gpu


class NativeCalls(NamedTuple):
    """The addresses of the driver's functions that ``launcher.h`` calls."""

    launch: int
    to_host: int
    to_device: int
    synchronize: int


class Resource:
    """An address or a handle, which is given back when this object is no longer used."""

    def __init__(self, device: Device, handle: Any, release: Callable[[Any], object]) -> None:
        self.handle, self.address = handle, int(handle)

        def give_back() -> None:
            # After a fault on the device every call fails, and nobody is there to be told.
            with suppress(ToolchainError), device.current():
                release(handle)

        weakref.finalize(self, give_back).atexit = False


class Parameters:
    """A kernel's one parameter, which is a structure of addresses, as a launch takes it."""

    def __init__(self, addresses: Sequence[int]) -> None:
        self.addresses = (ctypes.c_void_p * max(len(addresses), 1))(*addresses)
        self._pointers = (ctypes.c_void_p * 1)(ctypes.addressof(self.addresses))
        self.address = ctypes.addressof(self._pointers)


class Device(ABC):
    """All but `current` must be called inside ``with current():``. Streams are the drivers' handles as integers."""

    gpu: Gpu
    is_cooperative: bool
    """Whether it can launch a grid with the promise that all blocks are resident at once."""

    @abstractmethod
    def current(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device, and afterwards restore the one that was."""

    @abstractmethod
    def load(self, image: bytes) -> Resource: ...

    @abstractmethod
    def function(self, module: Resource, name: str, shared_bytes: int) -> Any:
        """A kernel that may be launched with so much shared memory. ``int()`` of it is its handle."""

    @abstractmethod
    def resident_blocks(self, function: Any, shared_bytes: int) -> int:
        """How many blocks of a kernel the whole device holds at once."""

    @abstractmethod
    def reserve_stack(self, nbytes: int) -> None:
        """Give each thread at least so much."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Resource: ...

    @abstractmethod
    def allocate_mapped(self, nbytes: int) -> tuple[Resource, int]:
        """Host memory that kernels can reach, and its address for them."""

    @abstractmethod
    def to_device(self, to: int, source: int, nbytes: int, stream: int) -> None:
        """`source` may change as soon as this returns, unless it is pinned."""

    @abstractmethod
    def to_host(self, to: int, source: int, nbytes: int, stream: int) -> None:
        """The bytes are there after `synchronize`."""

    @abstractmethod
    def copy(self, to: int, source: int, nbytes: int, stream: int) -> None: ...

    @abstractmethod
    def launch(
        self, function: Any, blocks: int, shared_bytes: int, stream: int, params: Parameters, cooperative: bool = False
    ) -> None: ...

    @abstractmethod
    def is_idle(self, stream: int) -> bool: ...

    @abstractmethod
    def synchronize(self, stream: int) -> None: ...

    @abstractmethod
    def native_calls(self) -> NativeCalls: ...

    @abstractmethod
    def error(self, code: int, call: str) -> Exception:
        """What to raise for a code that the driver returned."""

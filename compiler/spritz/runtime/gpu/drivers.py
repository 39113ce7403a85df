"""Real devices, through cuda-bindings and hip-python. HIP mirrors CUDA's driver API under other names."""

from __future__ import annotations

import ctypes
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from types import ModuleType
from typing import Any, ClassVar

from spritz.errors import ToolchainError
from spritz.hardware import Gpu
from spritz.runtime.gpu.bindings import cuda_module, hip_library, hip_module, invoke
from spritz.runtime.gpu.device import Device, NativeCalls, Parameters, Resource

# Both drivers use these numbers.
_OUT_OF_MEMORY = 2
_NOT_READY = 600
_PORTABLE_AND_MAPPED = 3

_CALLS = {
    "load": ("cuModuleLoadData", "hipModuleLoadData"),
    "unload": ("cuModuleUnload", "hipModuleUnload"),
    "function": ("cuModuleGetFunction", "hipModuleGetFunction"),
    "occupancy": ("cuOccupancyMaxActiveBlocksPerMultiprocessor", "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"),
    "get_limit": ("cuCtxGetLimit", "hipDeviceGetLimit"),
    "set_limit": ("cuCtxSetLimit", "hipDeviceSetLimit"),
    "allocate": ("cuMemAlloc", "hipMalloc"),
    "free": ("cuMemFree", "hipFree"),
    "allocate_mapped": ("cuMemHostAlloc", "hipHostMalloc"),
    "mapped_address": ("cuMemHostGetDevicePointer", "hipHostGetDevicePointer"),
    "free_mapped": ("cuMemFreeHost", "hipHostFree"),
    "to_device": ("cuMemcpyHtoDAsync", "hipMemcpyHtoDAsync"),
    "to_host": ("cuMemcpyDtoHAsync", "hipMemcpyDtoHAsync"),
    "copy": ("cuMemcpyDtoDAsync", "hipMemcpyDtoDAsync"),
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel"),
    "launch_cooperatively": ("cuLaunchCooperativeKernel", "hipModuleLaunchCooperativeKernel"),
    "query": ("cuStreamQuery", "hipStreamQuery"),
    "synchronize": ("cuStreamSynchronize", "hipStreamSynchronize"),
}


class _Driver(Device):
    names: ClassVar[dict[str, str]]
    api: ModuleType
    stack_limit: Any

    @abstractmethod
    def error_name(self, code: int) -> str: ...

    @abstractmethod
    def native_address(self, name: str) -> int: ...

    def call(self, name: str, *args: Any) -> Any:
        """The result of a call, by its name in `_CALLS` or its own, if it succeeded."""
        name = self.names.get(name, name)
        code, result = invoke(self.api, name, *args)
        if code:
            raise self.error(code, name)
        return result

    def error(self, code: int, call: str) -> Exception:
        message = f"{call} failed with {self.error_name(code)}"
        return (
            MemoryError(f"the GPU is out of memory: {message}") if code == _OUT_OF_MEMORY else ToolchainError(message)
        )

    def load(self, image: bytes) -> Resource:
        return Resource(self, self.call("load", image), partial(self.call, "unload"))

    def function(self, module: Resource, name: str, shared_bytes: int) -> Any:
        return self.call("function", module.handle, name.encode())

    def resident_blocks(self, function: Any, shared_bytes: int) -> int:
        return int(self.call("occupancy", function, self.gpu.threads, shared_bytes)) * self.gpu.multiprocessors

    def reserve_stack(self, nbytes: int) -> None:
        if self.call("get_limit", self.stack_limit) < nbytes:
            self.call("set_limit", self.stack_limit, nbytes)

    def allocate(self, nbytes: int) -> Resource:
        return Resource(self, self.call("allocate", max(nbytes, 1)), partial(self.call, "free"))

    def allocate_mapped(self, nbytes: int) -> tuple[Resource, int]:
        block = Resource(
            self, self.call("allocate_mapped", nbytes, _PORTABLE_AND_MAPPED), partial(self.call, "free_mapped")
        )
        return block, int(self.call("mapped_address", block.handle, 0))

    def to_device(self, to: int, source: int, nbytes: int, stream: int) -> None:
        self.call("to_device", to, source, nbytes, stream)

    def to_host(self, to: int, source: int, nbytes: int, stream: int) -> None:
        self.call("to_host", to, source, nbytes, stream)

    def copy(self, to: int, source: int, nbytes: int, stream: int) -> None:
        self.call("copy", to, source, nbytes, stream)

    def launch(
        self, function: Any, blocks: int, shared_bytes: int, stream: int, params: Parameters, cooperative: bool = False
    ) -> None:
        shape = (blocks, 1, 1, self.gpu.threads, 1, 1, shared_bytes)
        if cooperative:
            self.call("launch_cooperatively", function, *shape, stream, params.address)
        else:
            self.call("launch", function, *shape, stream, params.address, 0)

    def is_idle(self, stream: int) -> bool:
        code, _ = invoke(self.api, self.names["query"], stream)
        if code not in (0, _NOT_READY):
            raise self.error(code, self.names["query"])
        return not code

    def synchronize(self, stream: int) -> None:
        self.call("synchronize", stream)

    def native_calls(self) -> NativeCalls:
        return NativeCalls(*(self.native_address(self.names[call]) for call in NativeCalls._fields))


class Cuda(_Driver):
    """Works in the device's primary context, which is also PyTorch's."""

    names: ClassVar = {call: name for call, (name, _) in _CALLS.items()}

    def __init__(self, ordinal: int) -> None:
        self.api = cuda_module("driver")
        self.stack_limit = self.api.CUlimit.CU_LIMIT_STACK_SIZE
        self.call("cuInit", 0)
        self._device = self.call("cuDeviceGet", ordinal)
        self._context = None
        self.is_cooperative = bool(self._attribute("COOPERATIVE_LAUNCH"))
        self.gpu = Gpu(
            f"sm_{self._attribute('COMPUTE_CAPABILITY_MAJOR')}{self._attribute('COMPUTE_CAPABILITY_MINOR')}",
            "cuda",
            self._attribute("MULTIPROCESSOR_COUNT"),
            self._attribute("WARP_SIZE"),
            self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )

    def _attribute(self, name: str) -> int:
        attribute = self.api.CUdevice_attribute[f"CU_DEVICE_ATTRIBUTE_{name}"]
        return int(self.call("cuDeviceGetAttribute", attribute, self._device))

    @contextmanager
    def current(self) -> Iterator[None]:
        if self._context is None:  # A context takes memory, which merely building should not.
            self._context = self.call("cuDevicePrimaryCtxRetain", self._device)
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")

    def function(self, module: Resource, name: str, shared_bytes: int) -> Any:
        function = super().function(module, name, shared_bytes)
        attribute = self.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.call("cuFuncSetAttribute", function, attribute, shared_bytes)
        return function

    def error_name(self, code: int) -> str:
        return next((result.name for result in self.api.CUresult if int(result) == code), f"error {code}")

    def native_address(self, name: str) -> int:
        address, _ = self.call("cuGetProcAddress", name.encode(), 12000, 0)
        if not address:
            raise ToolchainError(f"the CUDA driver has no {name}")
        return int(address)


class Hip(_Driver):
    names: ClassVar = {call: name for call, (_, name) in _CALLS.items()}

    def __init__(self, ordinal: int) -> None:
        self.api, self._ordinal = hip_module("hip"), ordinal
        self.stack_limit = self.api.hipLimit_t.hipLimitStackSize
        self.call("hipInit", 0)
        found = self.api.hipDeviceProp_t()
        self.call("hipGetDeviceProperties", found, ordinal)
        self.is_cooperative = bool(found.cooperativeLaunch)
        arch = bytes(found.gcnArchName).partition(b"\0")[0].decode().partition(":")[0]
        self.gpu = Gpu(arch, "rocm", found.multiProcessorCount, found.warpSize, found.sharedMemPerBlock)

    @contextmanager
    def current(self) -> Iterator[None]:
        previous = self.call("hipGetDevice")
        self.call("hipSetDevice", self._ordinal)
        try:
            yield
        finally:
            self.call("hipSetDevice", previous)

    def error_name(self, code: int) -> str:
        return next((result.name for result in self.api.hipError_t if int(result) == code), f"error {code}")

    def native_address(self, name: str) -> int:
        return ctypes.cast(ctypes.CDLL(hip_library("hip"))[name], ctypes.c_void_p).value or 0


@cache
def open_device(target: str, ordinal: int) -> Device:
    try:
        return Cuda(ordinal) if target == "cuda" else Hip(ordinal)
    except ToolchainError as error:
        raise ToolchainError(
            f"there is no {target} device {ordinal} to run on ({error}). "
            "With `arch` a program builds without one, and with emulate=True it runs on the CPU"
        ) from None

"""The kinds of array that a program takes and returns. Another kind, or device, is another subclass."""

from __future__ import annotations

import ctypes
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

from spritz.ir.value import DTYPES, Type
from spritz.runtime.executable import Executable


class Arrays(ABC):
    """Besides these methods, a call uses ``shape``, slicing, ``item`` and ``tolist``."""

    address: Callable[[Any], int]
    target = "cpu"
    """Where a program for such arrays runs, unless the user says otherwise."""

    def launcher(self, executable: Executable) -> Callable[..., None]:
        """What runs `executable` on the addresses of such arrays."""
        return executable.launch

    @abstractmethod
    def dtype_name(self, array: Any) -> str: ...

    @abstractmethod
    def reader(self, dtype: str, contiguous: bool) -> Callable[[Any], Any]:
        """A function that gives its argument in row-major order, or None unless it is such an array."""

    @abstractmethod
    def is_ready(self, type: Type) -> Callable[[Any], bool]:
        """A quick test for the usual argument: an array of this type that `reader` would give as it is."""

    @abstractmethod
    def allocator(self, type: Type) -> Callable[[], Any]: ...

    @abstractmethod
    def to_numpy(self, array: Any) -> np.ndarray:
        """The elements on the host, with the same strides and without a copy if they are there already."""

    @abstractmethod
    def from_numpy(self, array: np.ndarray) -> Any: ...

    @abstractmethod
    def copy(self, array: Any) -> Any:
        """A row-major copy."""

    def padded(self, array: Any, type: Type) -> Any:
        """A copy with zeros after its end along each dimension."""
        room = np.zeros(type.shape, type.dtype)
        room[tuple(map(slice, array.shape))] = self.to_numpy(array)
        return self.from_numpy(room)

    def write(self, target: Any, source: Any) -> None:
        target[...] = source

    def overlap(self, left: Any, right: Any) -> bool:
        return bool(np.shares_memory(self.to_numpy(left), self.to_numpy(right)))


def _data_pointer(array: np.ndarray, read: Any = ctypes.c_size_t.from_address) -> int:
    """``array.ctypes.data`` in a tenth of the time. In NumPy's ABI it is an array's first field."""
    return read(id(array) + _OBJECT_HEADER).value


_OBJECT_HEADER = object.__basicsize__
_NUMPY_TYPES = (np.ndarray, np.generic)


class NumPyArrays(Arrays):
    address = staticmethod(_data_pointer)

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype.name)

    def reader(self, dtype: str, contiguous: bool) -> Callable[[Any], Any]:
        wanted = DTYPES[dtype]

        def read(array: Any) -> Any:
            if not isinstance(array, _NUMPY_TYPES):
                return None
            if array.dtype != wanted and array.dtype.name != dtype:
                return None
            if contiguous and not array.flags.c_contiguous:
                return None
            array = np.asarray(array, wanted, order="C")
            return array if array.flags.aligned else array.copy()

        return read

    def is_ready(self, type: Type) -> Callable[[Any], bool]:
        plain, dtype, shape = np.ndarray, type.dtype, type.shape
        return lambda a: a.__class__ is plain and a.dtype is dtype and a.shape == shape and a.flags.carray

    def allocator(self, type: Type) -> Callable[[], Any]:
        return partial(np.empty, type.shape, type.dtype)

    def to_numpy(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def from_numpy(self, array: np.ndarray) -> Any:
        return array

    def copy(self, array: Any) -> Any:
        return np.array(array, order="C")


class TorchTensors(Arrays):
    """Dense PyTorch tensors in host memory.

    NumPy copies them, since PyTorch's threads would go on spinning on the cores that the program needs.
    """

    device: Any = "cpu"
    is_here: Callable[[Any], bool] = attrgetter("is_cpu")

    def __init__(self) -> None:
        import torch  # Only a caller who already has a tensor gets here.

        self.torch = torch
        self.address = torch.Tensor.data_ptr

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def reader(self, dtype: str, contiguous: bool) -> Callable[[Any], Any]:
        tensor, wanted, strided = self.torch.Tensor, getattr(self.torch, dtype), self.torch.strided
        is_here = self.is_here

        def read(array: Any) -> Any:
            if type(array) is not tensor and not isinstance(array, tensor):
                return None
            if array.dtype is not wanted or not is_here(array) or array.layout is not strided:
                return None
            if array.is_contiguous() and not array.is_neg():
                return array
            return None if contiguous else self.copy(array)

        return read

    def is_ready(self, type: Type) -> Callable[[Any], bool]:
        plain, dtype, strided = self.torch.Tensor, getattr(self.torch, type.dtype.name), self.torch.strided
        is_here, shape = self.is_here, type.shape
        return lambda a: (
            a.__class__ is plain
            and a.dtype is dtype
            and is_here(a)
            and a.layout is strided
            and a.is_contiguous()
            and a.shape == shape
            and not a.is_neg()
        )

    def allocator(self, type: Type) -> Callable[[], Any]:
        torch, dtype = self.torch, getattr(self.torch, type.dtype.name)
        if type.nbytes > 1 << 16:
            return partial(torch.empty, type.shape, dtype=dtype, device=self.device)
        # This call has the least to parse.
        return partial(torch.empty_like, torch.empty(type.shape, dtype=dtype, device=self.device))

    def to_numpy(self, array: Any) -> np.ndarray:
        if array.dtype is self.torch.bfloat16:
            return self.to_numpy(array.detach().view(self.torch.int16)).view(DTYPES["bfloat16"])
        return np.asarray(array.numpy(force=True))

    def from_numpy(self, array: np.ndarray) -> Any:
        if array.dtype.name == "bfloat16":
            return self.torch.from_numpy(array.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(array)

    def copy(self, array: Any) -> Any:
        twin = self.torch.empty(array.shape, dtype=array.dtype, device=self.device)
        self.to_numpy(twin)[...] = self.to_numpy(array)
        return twin

    def write(self, target: Any, source: Any) -> None:
        with self.torch.inference_mode() if target.is_inference() else self.torch.no_grad():
            target.copy_(source)


class DeviceTensors(TorchTensors):
    """Dense PyTorch tensors on one GPU. A program uses them where they are, on PyTorch's current stream."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        self.device = device
        self.is_here = lambda array: array.device == device
        self.target = "rocm" if self.torch.version.hip else "cuda"

    def launcher(self, executable: Executable) -> Callable[..., None]:
        launch, ordinal = executable.on_device(self.target, self.device.index), self.device.index
        current_stream = self.torch.cuda.current_stream
        return lambda *addresses: launch(current_stream(ordinal).cuda_stream, addresses)

    def from_numpy(self, array: np.ndarray) -> Any:
        return super().from_numpy(array).to(self.device)

    def copy(self, array: Any) -> Any:
        return array.detach().clone(memory_format=self.torch.contiguous_format)

    def padded(self, array: Any, type: Type) -> Any:
        room = self.allocator(type)().zero_()
        self.write(room[tuple(map(slice, array.shape))], array)
        return room

    def overlap(self, left: Any, right: Any) -> bool:
        return bool(np.shares_memory(_unreadable_view(left), _unreadable_view(right)))


def _unreadable_view(tensor: Any) -> np.ndarray:
    """An array at a tensor's device address, good only for comparing addresses."""
    size = tensor.element_size()
    interface = {"version": 3, "typestr": f"|V{size}", "data": (tensor.data_ptr(), True), "shape": tuple(tensor.shape)}
    interface["strides"] = tuple(size * stride for stride in tensor.stride())
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if tensor.numel() else np.empty(0)


NUMPY = NumPyArrays()
torch_tensors = cache(TorchTensors)
device_tensors = cache(DeviceTensors)


def strides_of(array: Any) -> tuple[int, ...]:
    """In elements."""
    if isinstance(array, _NUMPY_TYPES):
        return tuple(stride // array.itemsize for stride in array.strides)
    return tuple(array.stride())


def arrays_of(value: Any) -> Arrays | None:
    """The kind of `value`, or None if it is no array."""
    if isinstance(value, _NUMPY_TYPES):
        return NUMPY
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return None
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError("sparse and nested tensors are not supported; pass a dense one")
    if value.is_cuda:
        return device_tensors(value.device)
    if not value.is_cpu:
        raise TypeError(f"a tensor on {value.device} is not supported; move it to the CPU or to a CUDA or ROCm GPU")
    return torch_tensors()

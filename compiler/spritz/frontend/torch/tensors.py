"""The tensor that the model sees while it is captured."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from spritz import ir, ops
from spritz.arrays import strides_of, torch_tensors
from spritz.frontend.torch.locations import Owner, running_owner
from spritz.frontend.torch.scalars import UNREWRITTEN, known, number, placeholder_text, size_of
from spritz.frontend.torch.storage import Storage, View, fresh
from spritz.frontend.torch.tracer import Refusal, builder, current
from spritz.ir.index import row_major_strides
from spritz.ir.value import DTYPES

TORCH_DTYPES: dict[np.dtype, torch.dtype] = {dtype: getattr(torch, name) for name, dtype in DTYPES.items()}
_NUMPY_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def dtype_of(dtype: torch.dtype) -> np.dtype:
    if dtype not in _NUMPY_DTYPES:
        raise Refusal(f"tensors of type {dtype} are not supported; use a real floating-point or integer type")
    return _NUMPY_DTYPES[dtype]


class Sizes(tuple[Any, ...]):
    """A ``torch.Size`` with run-time entries."""

    __slots__ = ()

    def numel(self) -> Any:
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        return sizes(super().__getitem__(key)) if isinstance(key, slice) else super().__getitem__(key)


def sizes(entries: Any = ()) -> Any:
    entries = [entry.item() if isinstance(entry, Traced) else entry for entry in entries]
    return torch.Size(entries) if all(isinstance(n, int | np.integer) for n in entries) else Sizes(entries)


def _refusing(what: str) -> Callable[..., NoReturn]:
    def method(*args: Any, **kwargs: Any) -> NoReturn:
        raise Refusal(f"{what} cannot be captured; keep to PyTorch's operators on tensors")

    return method


class Traced(torch.Tensor):
    """PyTorch's C++ sees a contiguous tensor as large as the capacities, so all that reveals a size, a
    stride or an element is answered here, and operators are lowered before C++ can look."""

    store: Storage
    window: View
    region: ir.Region
    is_joined = False
    """Whether, on some path, it may be the same object as another view of its storage."""
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, store: Storage, window: View, dtype: np.dtype) -> Traced:
        room = ops.capacities(window.shape)
        # With this policy C++ has to ask for the sizes, so that it cannot mistake a capacity for one.
        policy = None if room == window.shape else "sizes"
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, room, dtype=TORCH_DTYPES[dtype], device=torch.device("cpu"), dispatch_sizes_strides_policy=policy
        )
        tensor.store, tensor.window, tensor.region = store, window, builder().region
        return tensor

    def __init__(self, *args: Any) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if operator is torch.ops.aten.dim.default:
            return args[0].dim()
        current()
        raise Refusal("a traced tensor was used outside the capture, such as in another thread")

    @property
    def dims(self) -> ops.Shape:
        return self.window.shape

    @property
    def element_type(self) -> np.dtype:
        return _NUMPY_DTYPES[self.dtype]

    def read(self) -> ops.Tensor:
        return self.window.read(fresh(self.store.content))

    def write(self, value: ops.Tensor) -> None:
        """``self.copy_(value)``."""
        part = ops.expand(ops.cast(value, self.element_type), self.dims)
        self.store.assign(self.window.written(self.store.content, part), self.window)

    def viewed(self, function: Callable[[ops.Tensor], ops.Tensor], *, keeps_order: bool = False) -> Traced:
        return Traced(self.store, self.window.then(function, keeps_order=keeps_order), self.element_type)

    def known_strides(self) -> tuple[int, ...] | None:
        """Those of the eager tensor, if they are known."""
        return self.window.strides(self.store.strides) if self.store.contiguous or self.store.strides else None

    def known_contiguous(self) -> bool | None:
        if (self.store.contiguous and self.window.in_order) or all(dim == 1 for dim in self.dims):
            return True
        if (strides := self.known_strides()) is None:
            return None
        room = ops.capacities(self.dims)
        dense = zip(room, strides, row_major_strides(room), strict=True)
        return 0 in room or all(size == 1 or stride == wanted for size, stride, wanted in dense)

    def reshaped(self, function: Callable[[ops.Tensor], ops.Tensor], is_view: bool | None) -> Traced:
        """The result of an operator that copies or not, as the layout demands. None is not knowing."""
        for storage in self.store.family():
            storage.layout_matters = True
        if is_view:
            return self.viewed(function, keeps_order=True)
        result = traced(function(self.read()), contiguous=is_view is False)
        result.store.layout_matters = True
        if is_view is None:
            result.store.lies, result.store.read_only = "unknown", self.store.read_only
            for storage in self.store.family():
                result.store.may_alias(storage)
        return result

    def contiguous(self, memory_format: Any = torch.contiguous_format) -> Traced:
        is_already = self.known_contiguous() if memory_format == torch.contiguous_format else None
        result = self.reshaped(lambda x: x, is_already)
        result.store.contiguous |= memory_format == torch.contiguous_format and not is_already
        return self if is_already else result

    def is_contiguous(self, memory_format: Any = torch.contiguous_format) -> bool:
        current().uses_layout = True
        answer = self.known_contiguous() if memory_format == torch.contiguous_format else None
        if answer is None:
            raise Refusal("the memory layout of this tensor is not known; call contiguous() without asking")
        return answer

    def stride(self, dim: Any = None) -> Any:
        strides: tuple[int, ...] | None = row_major_strides(ops.capacities(self.dims))
        if running_owner() is not Owner.TORCH:  # Its decompositions only ask in order to pick a memory format.
            current().uses_layout = True
            strides = None if 1 in self.dims else self.known_strides()
        if strides is None:
            raise Refusal("the memory layout of this tensor is not known; use its shape instead")
        return strides if dim is None else strides[dim]

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return sizes(map(size_of, self.dims))

    def dim(self) -> int:
        return len(self.dims)

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self.dims)

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else size_of(self.dims[dim])

    def numel(self) -> Any:
        return size_of(ops.product(self.dims))

    nelement = numel

    @property
    def nbytes(self) -> Any:  # type: ignore[override]
        return self.numel() * self.element_size()

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("len() of a 0-d tensor")
        return int(known(self.size(0), "len() here"))

    def __iter__(self) -> Iterator[Traced]:
        if not self.dims:
            raise TypeError("iteration over a 0-d tensor")
        return iter([self[index] for index in range(known(self.size(0), "iterating like this"))])

    def __getitem__(self, key: Any) -> Traced:
        from spritz.frontend.torch.subscripts import get_item

        return get_item(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        from spritz.frontend.torch.subscripts import set_item

        set_item(self, key, value)

    def item(self) -> Any:
        x = self.read()
        is_single = ops.extent(ops.product(x.shape)).eq(1)
        x.builder.check(is_single, "RuntimeError", f"a tensor of {x} is not one number or truth value")
        if builder().known_elements:
            stored = fresh(self.store.content).at(*self.window.locate([ir.as_expr(0)] * x.rank))
            if stored in builder().known_elements:
                return number(builder().known_elements[stored])
        data = builder().constant_data(x.value)
        return number(x.at(*[0] * x.rank) if data is None else ir.Const(data.flat[0], x.dtype))

    def tolist(self) -> Any:
        from spritz.frontend.torch.runs import rows_of

        if not self.dims:
            return self.item()
        if (data := self.constant_data()) is not None:
            return data.astype(np.float64).tolist() if self.is_floating_point() else data.tolist()
        if len(self.dims) == 1:
            return rows_of(traced(self.read()), numbers=True)
        return [row.tolist() for row in self]

    def constant_data(self) -> np.ndarray | None:
        x = self.read()
        return builder().constant_data(x.value) if x.is_static else None

    def numpy(self, *, force: bool = False) -> np.ndarray:
        if (data := self.constant_data()) is None:
            raise Refusal("NumPy cannot take a tensor that depends on data; keep to PyTorch's operators")
        view = data.view()
        view.flags.writeable = False
        return view

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(known(self.item() != 0, UNREWRITTEN))

    def __index__(self) -> int:
        if self.is_floating_point():
            raise TypeError("only integer tensors of a single element can be converted to an index")
        couriers = current().couriers
        return int(couriers.send(self.item()) if couriers else known(self.item()))

    def __int__(self) -> int:
        return int(known(self.item()))

    def __float__(self) -> float:
        return float(known(self.item()))

    @property  # type: ignore[override]
    def data(self) -> Traced:
        return Traced(self.store, self.window, self.element_type)

    @data.setter
    def data(self, value: Any) -> None:
        raise Refusal("assigning to .data cannot be captured; use copy_()")

    def require_identity(self, other: Traced | None = None) -> None:
        """The model asks whether this is `other`, or any other tensor."""
        if running_owner() is not Owner.TORCH:  # Its layers only ask in order to take a short cut.
            current().uses_identity = True
            if other is None:
                is_unsure = bool(self.store.aliases) or self.is_joined
            else:
                is_rival = other is not self and other.store is self.store and (self.is_joined or other.is_joined)
                is_unsure = is_rival or other.store in self.store.aliases
            if is_unsure:
                raise Refusal(
                    "whether this is the same tensor as another depends on the path taken; keep a flag instead"
                )

    def __hash__(self) -> int:
        self.require_identity()
        return id(self)

    def __deepcopy__(self, memo: Any) -> Any:
        """As in eager, the copies of views of one storage share a storage again."""
        old, copies = self.store, memo.setdefault(Storage, {})
        if old not in copies:
            new = copies[old] = Storage(fresh(old.content), contiguous=old.contiguous)
            new.strides, new.layout_matters, new.repeats = old.strides, old.layout_matters, old.repeats
            new.lies = "unknown" if old.aliases or old.repeats else "whole"
            for alias in copies.keys() & old.aliases:
                new.may_alias(copies[alias])
        current().uses_identity = True  # Two arguments that are one tensor have one copy.
        return Traced(copies[old], self.window, self.element_type)

    def __format__(self, specification: str = "") -> str:
        return placeholder_text()

    __repr__ = __format__  # type: ignore[assignment]
    storage_offset = _refusing("the memory layout of a tensor")
    data_ptr = untyped_storage = storage = __dlpack__ = _refusing("the memory of a tensor")
    backward = _refusing("a backward pass")
    __reduce_ex__ = _refusing("pickling or copy.copy of a tensor")


def traced(x: ops.Tensor, *, contiguous: bool = False) -> Traced:
    """A new tensor."""
    return Traced(Storage(x, contiguous=contiguous or x.rank <= 1), View.whole(x.shape), x.dtype)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_meta:
        raise Refusal("sparse, nested and meta tensors are not supported; use a dense one")
    dtype_of(tensor.dtype)
    with _disable_current_modes():
        return torch_tensors().to_numpy(tensor)


def outer(x: ops.Tensor, real: Any) -> Traced:
    """A tensor that exists before the model starts, laid out as `real` is."""
    tensor = traced(x)
    contiguous = real.is_contiguous() if isinstance(real, torch.Tensor) else real.flags.c_contiguous
    tensor.store.contiguous, tensor.store.serial = contiguous, -1
    tensor.store.strides = strides_of(real) if x.is_static and not contiguous else None
    tensor.store.region = tensor.region = builder().main
    return tensor


def adopt(tensor: torch.Tensor) -> Traced:
    """The traced tensor for `tensor`. A real one, such as a weight, is a constant."""
    if isinstance(tensor, Traced):
        return tensor
    tracer = current()
    if id(tensor) not in tracer.weights:
        array = to_array(tensor)
        key = (array.ctypes.data, array.dtype, array.shape, array.strides)
        if key not in tracer.constants:
            tracer.constants[key] = ir.constant(array)
        content = ops.wrap(tracer.builder, tracer.constants[key])
        tracer.weights[id(tensor)] = tensor, outer(content, tensor)
    stand_in: Traced = tracer.weights[id(tensor)][1]
    return stand_in

"""The table of lowerings, and PyTorch's rules for types."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import torch

from spritz import ir, ops
from spritz.frontend.torch.scalars import Scalar, dim_of, expr_of
from spritz.frontend.torch.tensors import TORCH_DTYPES, dtype_of
from spritz.frontend.torch.tracer import Refusal, builder
from spritz.ir import BOOL, INT64
from spritz.ir.value import is_float

Layout = Literal["contiguous", "as inputs", "unknown"]
_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Lowering:
    """`function` takes the operator's arguments as ATen's schema has them."""

    function: Callable[..., Any]
    layout: Layout
    """How eager PyTorch lays out the result. "as inputs" is row-major if they all are."""
    aliases: bool
    """Whether it takes and gives `Traced` tensors, rather than their contents."""
    scalars: bool
    """Whether it takes run-time numbers."""


LOWERINGS: dict[str, Lowering] = {}
"""By name, such as ``max``, or by name and overload, such as ``max.dim``."""


def lowers(
    names: str, layout: Layout = "as inputs", *, aliases: bool = False, scalars: bool = False
) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        LOWERINGS.update(dict.fromkeys(names.split(), Lowering(function, layout, aliases, scalars)))
        return function

    return register


def default_float() -> np.dtype:
    return dtype_of(torch.get_default_dtype())


@functools.cache
def promote_types(left: np.dtype, right: np.dtype) -> np.dtype:
    return dtype_of(torch.promote_types(TORCH_DTYPES[left], TORCH_DTYPES[right]))


def category(dtype: np.dtype) -> int:
    return 2 if is_float(dtype) else int(dtype != BOOL)


def number_type(value: Any) -> np.dtype:
    kind = value.kind if isinstance(value, Scalar) else type(value)
    if kind is complex:
        raise Refusal("complex numbers are not supported")
    return BOOL if kind is bool else INT64 if kind is int else default_float()


def result_type(*operands: Any) -> np.dtype:
    """Tensors with dimensions count first, then those without, then numbers; each only by its category."""
    tensors = [operand for operand in operands if isinstance(operand, ops.Tensor)]
    classes = [
        [x.dtype for x in tensors if x.rank],
        [x.dtype for x in tensors if not x.rank],
        [number_type(value) for value in operands if value is not None and not isinstance(value, ops.Tensor)],
    ]
    first, *others = (functools.reduce(promote_types, dtypes) for dtypes in classes if dtypes)
    for other in others:
        first = promote_types(first, other) if category(other) > category(first) else first
    return first


def floating(dtype: np.dtype) -> np.dtype:
    return dtype if is_float(dtype) else default_float()


def chosen(dtype: torch.dtype | None, default: np.dtype) -> np.dtype:
    return default if dtype is None else dtype_of(dtype)


def element(value: Any, dtype: np.dtype) -> ir.Expr:
    """A number in `dtype`."""
    return ir.cast(expr_of(value), dtype)


def as_tensor(value: Any, dtype: np.dtype) -> ops.Tensor:
    return ops.cast(value, dtype) if isinstance(value, ops.Tensor) else ops.full(builder(), [], expr_of(value), dtype)


def shape_of(sizes: Sequence[Any]) -> list[ops.Dim]:
    return [dim_of(size) for size in sizes]


def along_axis(function: _Function) -> _Function:
    """For an operator on one axis that keeps the rank, where PyTorch takes a scalar as a vector of one."""

    @functools.wraps(function)
    def lower(x: ops.Tensor, *args: Any, **kwargs: Any) -> Any:
        if x.rank:
            return function(x, *args, **kwargs)
        result = function(ops.unsqueeze(x, 0), *args, **kwargs)
        return tuple(ops.reshape(r, []) for r in result) if isinstance(result, tuple) else ops.reshape(result, [])

    return lower  # type: ignore[return-value]

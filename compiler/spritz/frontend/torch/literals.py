"""``torch.tensor`` of numbers that may depend on data."""

from __future__ import annotations

from typing import Any

import torch

from spritz import ops
from spritz.frontend.torch import runs
from spritz.frontend.torch.choices import settled
from spritz.frontend.torch.scalars import Scalar, Symbolic, expr_of
from spritz.frontend.torch.tensors import Traced, adopt, dtype_of, traced
from spritz.frontend.torch.tracer import builder, current


def _is_symbolic(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return any(map(_is_symbolic, data))
    return isinstance(data, Symbolic | torch.Tensor)


def _inferred(data: Any) -> torch.dtype:
    data = settled(data)
    if isinstance(data, runs.Run):
        data = Scalar(data.rows.read().at(0)) if data.numbers else data.rows
    if isinstance(data, torch.Tensor):
        return data.dtype
    if isinstance(data, list | tuple):
        found = set(map(_inferred, data)) or {torch.get_default_dtype()}
        first = found.pop()
        for other in found:
            first = torch.promote_types(first, other)
        return first
    kind = data.kind if isinstance(data, Scalar) else type(data)
    return {bool: torch.bool, int: torch.int64}.get(kind, torch.get_default_dtype())


def _elements(data: Any, dtype: Any, is_item: bool = False) -> ops.Tensor:
    data = settled(data)
    if isinstance(data, torch.Tensor):
        x = ops.cast(adopt(data).read(), dtype)
        return ops.reshape(x, []) if is_item else x
    if not isinstance(data, list | tuple):
        return ops.full(builder(), [], expr_of(data), dtype)
    parts = [
        ops.cast(item.rows.read(), dtype)
        if isinstance(item, runs.Run)
        else ops.unsqueeze(_elements(item, dtype, is_item=True), 0)
        for item in data
    ]
    return ops.concat(parts, 0) if parts else ops.full(builder(), [0], 0, dtype)


def tensor_from(data: Any, dtype: torch.dtype | None = None, device: Any = None, **ignored: Any) -> Traced:
    if not _is_symbolic(data):
        return adopt(torch.tensor(data, dtype=dtype))
    current().tensor_operations += 1
    return traced(_elements(data, dtype_of(dtype or _inferred(data))), contiguous=True)


def as_tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> torch.Tensor:
    return data.to(dtype or data.dtype) if isinstance(data, torch.Tensor) else tensor_from(data, dtype)


def typed_tensor(dtype: torch.dtype | None, *args: Any, **kwargs: Any) -> Any:
    """``torch.LongTensor([n])`` and the like. Given sizes or known numbers, those classes need no help."""
    if kwargs or len(args) != 1 or type(args[0]) not in (list, tuple) or not _is_symbolic(args[0]):
        return NotImplemented
    return tensor_from(args[0], dtype or torch.get_default_dtype())

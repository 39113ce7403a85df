"""Types and SSA values."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)


class _Dtypes(Mapping[str, np.dtype]):
    """bfloat16 comes from a package that takes longer to import than a model to compile, so only on demand."""

    _NAMES = ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
    _FLOATS = ("float16", "bfloat16", "float32", "float64")

    def __getitem__(self, name: str) -> np.dtype:
        if name not in self._NAMES + self._FLOATS:
            raise KeyError(name)
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._NAMES + self._FLOATS)

    def __len__(self) -> int:
        return len(self._NAMES + self._FLOATS)


DTYPES: Mapping[str, np.dtype] = _Dtypes()
"""The element types, by name."""

Bounds = tuple[int, int]
"""The least and the greatest value that an integer can take."""


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind not in "biu"


def is_half(dtype: np.dtype) -> bool:
    """float16 and bfloat16 are only loaded, selected, cast and stored. Arithmetic on them is in float32."""
    return dtype.itemsize == 2 and is_float(dtype)


@cache
def dtype_bounds(dtype: np.dtype) -> Bounds:
    """The range of an integer or boolean type. Floats have no use for one and get int64's."""
    if dtype == BOOL:
        return (0, 1)
    info = np.iinfo(INT64 if is_float(dtype) else dtype)
    return (int(info.min), int(info.max))


@dataclass(frozen=True)
class Type:
    """A dense tensor. Scalars have the shape ``()``."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name}[{','.join(map(str, self.shape))}]"


class Value:
    """An immutable tensor, compared by identity.

    It is a region's parameter, an operation's result or, when it has `data`, a constant. Constants belong
    to no region and are visible everywhere.
    """

    __slots__ = ("bounds", "data", "name", "type")

    def __init__(
        self, type: Type, name: str = "", *, data: np.ndarray | None = None, bounds: Bounds | None = None
    ) -> None:
        self.type = type
        self.name = name  # For people only: it never reaches generated code.
        self.data = data
        self.bounds = bounds or dtype_bounds(type.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.type.shape

    @property
    def dtype(self) -> np.dtype:
        return self.type.dtype

    def fresh(self) -> Value:
        """Another value of this type and range."""
        return Value(self.type, self.name, bounds=self.bounds)

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


def constant(data: ArrayLike, dtype: DTypeLike | None = None, name: str = "") -> Value:
    """A constant that shares `data`'s memory, which nobody may write to afterwards."""
    array = np.asarray(data, dtype)
    bounds = None if is_float(array.dtype) or not array.size else (int(array.min()), int(array.max()))
    return Value(Type(array.dtype, array.shape), name, data=array, bounds=bounds)

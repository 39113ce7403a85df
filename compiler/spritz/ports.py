"""A model's inputs and outputs, as far as it declares them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from spritz.limits import label


@dataclass(frozen=True)
class Port:
    """A dimension that is not fixed is its name, or "?". An unknown rank is None."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...] | None
    optional: bool = False
    """Whether an initialiser stands in when it is not given."""

    def __str__(self) -> str:
        return f"{self.dtype.name}[{'...' if self.shape is None else ','.join(map(str, self.shape))}]"

    def check(self, dtype: np.dtype, shape: Sequence[int]) -> None:
        message = f"input '{label(self.name)}' must be {self}, not {Port('', dtype, tuple(shape))}"
        if dtype.name != self.dtype.name:
            raise TypeError(message)
        if self.shape is not None and (
            len(shape) != len(self.shape)
            or any(isinstance(dim, int) and dim != size for dim, size in zip(self.shape, shape, strict=True))
        ):
            raise ValueError(message)

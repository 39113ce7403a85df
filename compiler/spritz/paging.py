"""Keeping weights that are only needed for packing out of the process's memory."""

from __future__ import annotations

import mmap
import tempfile

import numpy as np

_SPILL_BYTES = 1 << 19


def spill(array: np.ndarray) -> np.ndarray:
    """A large array as a read-only view of an unnamed file, so that `release` works on it."""
    if array.nbytes < _SPILL_BYTES:
        return array
    try:
        with tempfile.TemporaryFile() as file:
            file.write(np.ascontiguousarray(array).data)
            file.flush()
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:  # No room, or no descriptor: it stays where it is.
        return array
    return np.frombuffer(pages, array.dtype).reshape(array.shape)


def release(array: np.ndarray) -> None:
    """If `array` views a read-only file, let go of that file's pages. They come back when read."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and isinstance(owner.obj, mmap.mmap) and memoryview(owner.obj).readonly:
        owner.obj.madvise(mmap.MADV_DONTNEED)

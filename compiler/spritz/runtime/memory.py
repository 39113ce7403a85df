"""Host memory for weights and scratch."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Collection

import numpy as np

from spritz.schedule.binding import Weights
from spritz.schedule.memory import aligned

_HUGE_PAGE = 2 << 20
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_SHARED_FROM = 1 << 20  # A constant this large is read where it is, if it needs no packing.


def allocate(nbytes: int, sparse: bool = False) -> np.ndarray:
    """Zeroed bytes, private to the process. Most pages of a `sparse` block are never touched.

    Large blocks get huge pages: with small ones, physical addresses fall unevenly into the sets of a cache,
    and weights that should just fit in it do not.
    """
    huge = not sparse and nbytes >= _HUGE_PAGE // 8 and hasattr(mmap, "MADV_HUGEPAGE")
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | (_NO_RESERVE if sparse else 0)
    try:
        pages = mmap.mmap(-1, max(nbytes, 1) + 2 * _HUGE_PAGE * huge, flags)
    except (OSError, OverflowError):
        raise MemoryError(f"the program needs a block of {nbytes / 2**30:.1f} GiB") from None
    block = np.frombuffer(pages, np.uint8)
    if not huge:
        return block
    with contextlib.suppress(OSError):  # The kernel may have been built without them.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return block[-block.ctypes.data % _HUGE_PAGE :][:nbytes]


def _usable_as_it_is(weights: Weights) -> np.ndarray | None:
    if weights.packing is not None:
        return None
    (array,) = weights.contents.values()
    usable = array.flags.c_contiguous and array.flags.aligned
    return array if usable and array.nbytes >= _SHARED_FROM else None


def place_weights(all_weights: Collection[Weights]) -> list[np.ndarray]:
    """Dense arrays for native code to read, laid out one after the other in the order of their first use."""
    block = allocate(sum(aligned(w.type.nbytes) for w in all_weights if _usable_as_it_is(w) is None))
    arrays = []
    for weights in all_weights:
        if (array := _usable_as_it_is(weights)) is None:
            array = block[: weights.type.nbytes].view(weights.type.dtype).reshape(weights.type.shape)
            block = block[aligned(weights.type.nbytes) :]
            weights.fill(array)
        arrays.append(array)
    return arrays

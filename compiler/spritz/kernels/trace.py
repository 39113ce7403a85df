"""A schedule is a trace: plain data that names primitives and their arguments, and can be replayed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spritz.kernels import loops, reduction, staging
from spritz.kernels.nest import Nest

Trace = list[Sequence[Any]]
"""For example ``[("split", "out_i0", 16), ("vectorize", "out_i0i")]``."""

PRIMITIVES: dict[str, Callable[..., Nest]] = {
    "split": loops.split,
    "fuse": loops.fuse,
    "reorder": loops.reorder,
    "unroll": loops.unroll,
    "vectorize": loops.vectorize,
    "parallelize": loops.parallelize,
    "bind": loops.bind,
    "compute_at": loops.compute_at,
    "cache_read": staging.cache_read,
    "cache_write": reduction.cache_write,
    "rfactor": reduction.rfactor,
    "decompose_reduction": reduction.decompose_reduction,
}


def replay(nest: Nest, trace: Trace) -> Nest:
    """Apply `trace`, then the post-processor."""
    for name, *arguments in trace:
        nest = PRIMITIVES[name](nest, *arguments)
    return reduction.rewrite_reduction_block(nest)

"""Arithmetic on the events that profilers report."""

import math
from collections.abc import Iterable


def covered(intervals: Iterable[tuple[float, float]]) -> float:
    """The time in which at least one interval is open: nested and parallel events count once."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(intervals):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total

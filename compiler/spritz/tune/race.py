"""Timing two things against each other, in turns, so that what else the machine does meets both alike."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

Runner = Callable[[int], object]
"""Runs so many times."""

_ROUNDS = 15
_MIN_WINS = 12  # Of two that are equally fast, one wins as often in fewer than one race in fifty.
MIN_GAIN = 1.03


class OutOfTime(Exception):
    """The budget ended before the race."""


@dataclass(frozen=True)
class Result:
    speedup: float
    """The median over the rounds."""
    is_faster: bool
    """Beyond doubt, and by enough to matter."""


def seconds_for(runner: Runner, count: int) -> float:
    start = time.perf_counter()
    runner(count)
    return time.perf_counter() - start


def calibrate(runner: Runner, seconds: float) -> tuple[int, float]:
    """How many runs take about `seconds`, and the time of one."""
    runner(1)
    count = 1
    while (taken := seconds_for(runner, count)) < seconds / 4:
        count *= 4
    each = min(taken, seconds_for(runner, count)) / count
    return math.ceil(seconds / each), each


def race(holder: Runner, challenger: Runner, count: int, deadline: float) -> Result:
    """In each round, each runs `count` times. `deadline` is on the monotonic clock."""

    def warm_seconds(runner: Runner) -> float:
        runner(math.ceil(count / 8))  # The other has taken the caches.
        return seconds_for(runner, count)

    speedups: list[float] = []
    while len(speedups) < _ROUNDS and sum(speedup <= 1 for speedup in speedups) <= _ROUNDS - _MIN_WINS:
        if time.monotonic() > deadline:
            raise OutOfTime
        order = -1 if len(speedups) % 2 else 1
        old, new = [warm_seconds(runner) for runner in (holder, challenger)[::order]][::order]
        speedups.append(old / new)
    median = statistics.median(speedups)
    return Result(median, median >= MIN_GAIN and sum(speedup > 1 for speedup in speedups) >= _MIN_WINS)

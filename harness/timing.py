"""Takes timings, and notices when the machine disturbed them."""

import math
import timeit
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

MIN_SAMPLES, MAX_SAMPLES = 5, 100


class Timing(NamedTuple):
    samples: list[float]
    attempts: int
    noisy: bool


def warm_up(run: Callable[[], object], runs: int, seconds: float) -> float:
    """Run at least this often and this long. Returns the seconds of the fastest run."""
    durations: list[float] = []
    while len(durations) < runs or sum(durations) < seconds:
        durations.append(timeit.timeit(run, number=1))
    return min(durations)


def sample(run: Callable[[], object], estimate: float, seconds: float) -> list[float]:
    """Seconds per run, for about `seconds` in all. Short runs are timed several to a sample."""
    number = math.ceil(seconds / MAX_SAMPLES / estimate)
    count = max(MIN_SAMPLES, round(seconds / (number * estimate)))
    return [total / number for total in timeit.repeat(run, number=number, repeat=count)]


def calmest(take: Callable[[], list[float]], noise: float, attempts: int) -> Timing:
    """Take samples again while their spread is above `noise`, and keep those with the least."""
    taken = [take()]
    while spread(taken[-1]) > noise and len(taken) < attempts:
        taken.append(take())
    samples = min(taken, key=spread)
    return Timing(samples, len(taken), spread(samples) > noise)


def spread(samples: Sequence[float]) -> float:
    """The interquartile range as a share of the median."""
    lower, median, upper = np.percentile(samples, [25, 50, 75])
    return float((upper - lower) / median)


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median and the ends of its 95% confidence interval, by the bootstrap."""
    resampled = np.random.default_rng(0).choice(samples, size=(2000, len(samples)))
    low, high = np.percentile(np.median(resampled, axis=1), [2.5, 97.5])
    return float(np.median(samples)), float(low), float(high)

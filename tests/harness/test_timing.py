import numpy as np

from harness import timing

CALM, ROUGH, ROUGHER = [1.0, 1.01, 1.02, 1.03, 9.0], [1, 1.2, 1.4, 1.6, 1.8], [1, 2, 3, 4, 5]


def test_a_calm_timing_is_taken_once_despite_an_outlier():
    assert timing.calmest(iter([CALM]).__next__, noise=0.1, attempts=3) == (CALM, 1, False)


def test_a_noisy_timing_is_repeated():
    assert timing.calmest(iter([ROUGH, CALM]).__next__, noise=0.1, attempts=3) == (CALM, 2, False)


def test_a_timing_that_stays_noisy_is_marked():
    assert timing.calmest(iter([ROUGH, ROUGHER]).__next__, noise=0.1, attempts=2) == (ROUGH, 2, True)


def test_the_number_of_samples_is_bounded_both_ways():
    assert len(timing.sample(lambda: None, estimate=10, seconds=1)) == timing.MIN_SAMPLES
    assert len(timing.sample(lambda: None, estimate=1e-4, seconds=1)) == timing.MAX_SAMPLES


def test_the_interval_usually_holds_the_true_median():
    random = np.random.default_rng(0)
    intervals = [timing.median_interval(random.lognormal(size=40)) for _ in range(100)]
    assert 88 <= sum(low <= 1 <= high for _, low, high in intervals) < 100

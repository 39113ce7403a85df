import itertools
import math

import pytest

from spritz.tune import race


@pytest.fixture
def outcome(monkeypatch):
    """A race between runners that only say how long they took."""
    monkeypatch.setattr(race, "seconds_for", lambda runner, count: runner(count))

    def runner(times):
        each_twice = itertools.cycle(time for time in times for _ in ("warming", "timed"))
        return lambda count: next(each_twice)

    return lambda old, new, deadline=math.inf: race.race(runner(old), runner(new), 1, deadline)


def test_a_steady_gain_wins_despite_an_outlier(outcome):
    assert outcome([10], [8] * 7 + [90]) == race.Result(1.25, True)


@pytest.mark.parametrize("times", [[10], [9.9], [12], [5, 5, 11]])
def test_a_small_or_unsteady_gain_does_not(outcome, times):
    assert not outcome([10], times).is_faster


def test_a_race_that_the_budget_cuts_short_has_no_result(outcome):
    with pytest.raises(race.OutOfTime):
        outcome([10], [5], deadline=-math.inf)

"""The check itself."""

import numpy as np
import pytest
from scipy import stats

from tests.calibration.binomial import FEWEST, REPEATS, assert_covers


def normal_interval(confidence):
    return lambda rng: stats.norm.interval(confidence, rng.normal())


def test_the_chances_of_a_false_alarm_and_of_a_miss():
    assert stats.binom.cdf(FEWEST - 1, REPEATS, 0.95) < 0.001
    assert stats.binom.cdf(FEWEST - 1, REPEATS, 0.85) > 0.95


def test_a_95_percent_interval_passes():
    assert_covers(normal_interval(0.95), 0, widest=4)


@pytest.mark.parametrize("interval", [normal_interval(0.85), lambda rng: (np.nan, np.nan)])
def test_an_85_percent_interval_fails_as_does_none(interval):
    with pytest.raises(AssertionError, match=f"of {REPEATS} hold"):
        assert_covers(interval, 0, widest=4)

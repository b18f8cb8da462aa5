"""A few cheap rows of each table. `.ci/run` derives them all."""

import numpy as np
import pytest
from scipy import stats

from tests.reference import capacity, derive, information


@pytest.mark.parametrize("row", [3, 14, 15, 17, 19, 23])
def test_information(row):
    assert derive.information_miss(information.ROWS[row]) <= derive.INFORMATION_TOLERANCE


@pytest.mark.parametrize("row", [2, 7, 10])
def test_capacity(row):
    nats, levels = derive.capacity_misses(capacity.CASES[row])
    assert nats <= derive.CAPACITY_TOLERANCE
    assert levels <= derive.LEVEL_TOLERANCE


def test_the_derivation_meets_closed_forms():
    linear = derive.derive_information(stats.norm(), 1, "linear", None, 0.5)
    assert linear == pytest.approx(np.log(5) / 2, abs=1e-12)
    silent = np.exp(-1)  # Counts at rates of 0 and 1 make a Z channel.
    z_channel = np.log1p((1 - silent) * silent ** (silent / (1 - silent)))
    assert derive.derive_capacity("poisson", 1, None).upper == pytest.approx(z_channel, abs=1e-13)

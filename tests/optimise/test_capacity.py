"""`capacity` against reference values, closed forms and bounds computed separately."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import infomax as im
from infomax.noise import Binomial, Gaussian, NegativeBinomial, Noise, Poisson
from tests.reference.capacity import CASES

LN2 = np.log(2)
GAUSSIAN_ENTROPY = 0.5 * np.log(2 * np.pi * np.e)


def carried(result, noise):
    """Measure the result's levels with `information`, which shares no sums with `capacity`."""
    stimulus = im.stimuli.Discrete(result.levels, result.probabilities)
    return im.information(im.Encoder(1.0, "linear", noise=noise), stimulus).bits


@pytest.mark.parametrize("tol", [None, 1e-9])
@pytest.mark.parametrize(("noise", "max_rate", "mean_rate", "nats", "levels"), CASES)
def test_reference_values(noise, max_rate, mean_rate, nats, levels, tol):
    result = im.capacity(noise, max_rate=max_rate, mean_rate=mean_rate, tol=tol)
    assert result.converged
    assert result.gap <= (tol or 1e-6)
    assert result.nats - 1e-13 <= nats <= result.upper * LN2 + 1e-13
    if levels:
        np.testing.assert_allclose(result.levels, np.array(levels.split(), float), atol=0.01)


@pytest.mark.parametrize(
    ("noise", "limits"),
    [
        (Gaussian(0.5), {"min_rate": -3, "max_rate": 4}),
        (Gaussian(1), {"mean_rate": 0.02}),
        (Gaussian(1), {"mean_rate": 40}),
        (Gaussian(1), {"max_rate": 1000}),
        (Poisson(0.1), {"min_rate": 5, "max_rate": 300}),
        (Poisson(), {"mean_rate": 0.07}),
        (Poisson(), {"max_rate": 1e6, "mean_rate": 2}),
        (Poisson(), {"max_rate": 1e5}),
        (Poisson(), {"mean_rate": 5000}),
        (Binomial(12), {}),
        (Binomial(30_000), {"mean_rate": 9000}),
        (NegativeBinomial(0.309), {"max_rate": 82.1, "mean_rate": 0.684}),
        (NegativeBinomial(1.77), {"mean_rate": 1.1007}),
        (NegativeBinomial(3), {"max_rate": 1e5}),
    ],
)
def test_levels_meet_the_limits_and_carry_the_value(noise, limits):
    result = im.capacity(noise, **limits)
    assert result.converged
    assert result.probabilities.sum() == pytest.approx(1, abs=1e-12)
    assert result.levels[0] == limits.get("min_rate", 0)
    assert result.levels[-1] <= limits.get("max_rate", np.inf)
    assert result.levels @ result.probabilities <= limits.get("mean_rate", np.inf)
    assert carried(result, noise) == pytest.approx(result.bits, abs=1e-8 + result.gap / 20)


@pytest.mark.parametrize("seed", range(24))
def test_a_loose_gap_covers_a_tight_answer(seed):
    rng = np.random.default_rng(seed)
    noise = [Gaussian(3), Poisson(), Binomial(200), NegativeBinomial(4)][seed % 4]
    top = 10 ** rng.uniform(-1, 2.3)
    limits = [{"max_rate": top}, {"mean_rate": top / 30}, {"max_rate": top, "mean_rate": top / 6}]
    loose, tight = (im.capacity(noise, **limits[seed % 3], tol=tol) for tol in (0.1, 1e-6))
    assert tight.bits <= loose.upper
    assert loose.bits <= tight.upper


def test_the_gap_holds_at_every_rate():
    result = im.capacity(Binomial(40), min_rate=1, max_rate=37, tol=1e-3)
    counts = np.arange(41)
    response = result.probabilities @ stats.binom.pmf(counts, 40, result.levels[:, None] / 40)
    rows = stats.binom.pmf(counts, 40, np.linspace(1, 37, 5001)[:, None] / 40)
    assert special.rel_entr(rows, response).sum(axis=1).max() <= result.upper * LN2


@pytest.mark.parametrize(("width", "gap"), [(150, 1e-6), (1e3, 1e-4), (1e6, 1e-4)])
def test_wide_gaussian_ranges_match_their_asymptote(width, gap):
    result = im.capacity(1 / width, max_rate=1)
    asymptote = np.log(width + 3.9816) - GAUSSIAN_ENTROPY
    assert result.gap <= gap
    assert result.nats - 1e-6 <= asymptote <= result.upper * LN2 + 1e-6


def test_huge_counts_and_means_match_their_asymptotes():
    spikes = im.capacity("poisson", max_rate=1e10)
    assert spikes.nats == pytest.approx(np.log(2e5) - GAUSSIAN_ENTROPY, abs=1e-4)
    exponential = im.capacity(1, mean_rate=1e4)
    assert exponential.nats == pytest.approx(np.log(np.e * 1e4) - GAUSSIAN_ENTROPY, abs=4e-4)
    assert im.capacity("poisson", mean_rate=1e8).nats == pytest.approx(np.log(1e4), abs=2e-4)


def test_tiny_ranges_keep_their_digits():
    assert im.capacity(1, max_rate=1e-3).nats == pytest.approx(1e-6 / 8, rel=1e-4)
    assert im.capacity("poisson", max_rate=1e-8).nats == pytest.approx(1e-8 / np.e, rel=1e-4)


def test_a_single_slot_is_a_z_channel():
    assert im.capacity(Binomial(1)).bits == pytest.approx(1)
    assert im.capacity(Binomial(1), max_rate=0.5).bits == pytest.approx(np.log2(1.25))


def test_units_do_not_matter():
    bits = im.capacity(1, max_rate=8, mean_rate=1).bits
    for unit in (1e-12, 1e15):
        limits = {"min_rate": 5 * unit, "max_rate": 13 * unit, "mean_rate": 6 * unit}
        assert im.capacity(unit, **limits).bits == pytest.approx(bits, abs=1e-9)


def test_an_offset_costs_no_digits():
    result = im.capacity(1, min_rate=1e12, max_rate=1e12 + 8, tol=1e-9)
    assert result.nats == pytest.approx(1.064485234861, abs=1e-9)


@dataclass(frozen=True, eq=False)
class Gamma(Noise):
    """A model that the library does not know: the response is the rate times a gamma variable."""

    rate_range = (0.0, np.inf)

    def mean(self, rate):
        return rate

    def variance(self, rate):
        return rate**2 / 9

    def fisher(self, rate):
        return 9 / rate**2

    def log_likelihood(self, response, rate):
        return stats.gamma.logpdf(response, 9, scale=rate / 9)

    def stabilise(self, rate):
        with np.errstate(divide="ignore"):
            return 3 * np.log(rate)

    def unstabilise(self, position):
        return np.exp(position / 3)


def test_a_new_model_needs_only_the_base_interface():
    result = im.capacity(Gamma(), min_rate=1e5, max_rate=2e6)
    counts = im.capacity(NegativeBinomial(9), min_rate=1e7, max_rate=2e8)
    assert result.bits == pytest.approx(counts.bits, abs=1e-5)


def test_an_unreachable_tol_warns():
    with pytest.warns(im.ConvergenceWarning, match="gap"):
        result = im.capacity(1, max_rate=5, tol=1e-18)
    assert not result.converged
    assert "Did not converge" in repr(result)


@pytest.mark.parametrize(
    ("noise", "arguments", "message"),
    [
        (1, {}, "no maximum"),
        ("poisson", {"max_rate": np.inf}, "no maximum"),
        (0, {"max_rate": 1}, "Without noise"),
        ([1, 2], {"max_rate": 1}, "2 neurons"),
        (1, {"min_rate": 2, "max_rate": 1}, "above min_rate"),
        (1, {"max_rate": 3, "mean_rate": 0}, "above min_rate"),
        ("poisson", {"min_rate": -1, "max_rate": 1}, "needs rates from 0"),
        (1, {"max_rate": np.nan}, "NaN"),
        (1, {"max_rate": 1, "tol": 0}, "tol must be positive"),
        (1e-12, {"max_rate": 1}, "noise deviations"),
        (1, {"mean_rate": 1e300}, "noise deviations"),
        (NegativeBinomial(2), {"max_rate": 1e200}, "Counts reach"),
    ],
)
def test_bad_input_is_refused(noise, arguments, message):
    with pytest.raises(im.InputError, match=message):
        im.capacity(noise, **arguments)


def test_very_regular_counts_have_a_small_gap():
    """Their divergence has a cusp at each whole rate, across which Newton's steps would bounce."""
    assert im.capacity(im.noise.Renewal(1e5), max_rate=29.7, mean_rate=15, tol=1e-4).gap < 1e-4

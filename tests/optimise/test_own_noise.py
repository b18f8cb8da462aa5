"""Users' own noises in every optimiser, against built-in twins and Blahut–Arimoto."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import infomax as im
from infomax.noise import Gaussian, Noise, Poisson
from tests.custom import (
    Algebraic,
    Gamma,
    LogisticNoise,
    OwnGaussian,
    OwnPoisson,
    ScipyPoisson,
    ShotNoise,
)
from tests.marks import slow

NORMAL = stats.norm()
TWINS = [
    (OwnGaussian(1.5), Gaussian(1.5)),
    (OwnPoisson(2), Poisson(2)),
    (ScipyPoisson(), Poisson()),
]
# Each with its limits, and even responses that resolve it.
STRANGERS = [
    (Gamma(), {"min_rate": 1, "max_rate": 8}, np.arange(0.02, 45, 0.04)),
    (ShotNoise(), {"min_rate": 0, "max_rate": 15}, np.arange(-8, 45, 0.2)),
    (LogisticNoise(), {"min_rate": -1, "max_rate": 5}, np.arange(-22, 40, 0.25)),
]
FAMILIES = [None, "smooth", "equalizer", "binary", "logistic", Algebraic()]


@dataclass(frozen=True, eq=False)
class Laplace(Noise):
    """Its density has a kink, so that no even grid sums it exactly."""

    def mean(self, rate):
        return rate

    def variance(self, rate):
        return np.full(np.shape(rate), 2.0)

    def log_likelihood(self, response, rate):
        return -np.abs(response - rate) - np.log(2)

    def stabilise(self, rate):
        return rate

    unstabilise = stabilise

    def sample(self, rate, rng):
        return rng.laplace(rate)


def rows(noise, rates, responses):
    table = np.exp(noise.log_likelihood(responses, rates[:, None]))
    return table / table.sum(axis=1, keepdims=True)


def bits_of(table, probabilities):
    return probabilities @ special.rel_entr(table, probabilities @ table).sum(axis=1) / np.log(2)


def blahut_arimoto(noise, limits, responses):
    """Return bits that some distribution within the limits carries, close to the most."""
    table = rows(noise, np.linspace(limits["min_rate"], limits["max_rate"], 121), responses)
    negentropy, p = -special.entr(table).sum(axis=1), np.full(len(table), 1 / len(table))
    for _ in range(3000):
        p = p * np.exp(negentropy - table @ np.log(p @ table)) + 1e-50
        p /= p.sum()
    return bits_of(table, p)


@pytest.mark.parametrize(
    "limits", [{"max_rate": 12}, {"mean_rate": 0.8}, {"min_rate": 1, "max_rate": 900}]
)
@pytest.mark.parametrize(("own", "twin"), TWINS)
def test_capacity_is_the_twin_s(own, twin, limits):
    found, expected = (im.capacity(noise, **limits) for noise in (own, twin))
    assert found.bits == pytest.approx(expected.bits, abs=max(found.gap, expected.gap))


@pytest.mark.parametrize(("noise", "limits", "responses"), STRANGERS)
def test_capacity_is_that_of_blahut_arimoto(noise, limits, responses):
    found = im.capacity(noise, **limits)
    assert found.bits - 1e-3 < blahut_arimoto(noise, limits, responses) <= found.upper
    carried = bits_of(rows(noise, found.levels, responses), found.probabilities)
    assert carried == pytest.approx(found.bits, abs=1e-7)


@pytest.mark.parametrize(("noise", "limits", "responses"), STRANGERS)
def test_the_gap_holds_at_every_rate_under_a_mean_limit(noise, limits, responses):
    low, high = limits.values()
    mean = low + (high - low) / 5
    found = im.capacity(noise, **limits, mean_rate=mean)
    assert found.levels @ found.probabilities == pytest.approx(mean)
    response = found.probabilities @ rows(noise, found.levels, responses)
    rates = np.union1d(np.linspace(low, high, 500), found.levels)
    divergences = special.rel_entr(rows(noise, rates, responses), response).sum(axis=1) / np.log(2)
    price = (found.bits - divergences[0]) / (mean - low)
    assert (divergences - price * (rates - mean)).max() < found.bits + 1e-5


def test_a_wide_range_of_heavy_tailed_noise_converges_to_its_asymptote():
    found = im.capacity(LogisticNoise(), max_rate=1e5)
    assert found.bits == pytest.approx(np.log2(2e5) - 2 / np.log(2), abs=2e-4)  # Its entropy is 2.


@pytest.mark.parametrize("max_rate", [0.9, 3.1, 7.3])
def test_the_gap_allows_for_a_density_with_a_kink(max_rate):
    limits, responses = {"min_rate": 0, "max_rate": max_rate}, np.arange(-16, 24, 0.01)
    with pytest.warns(im.ConvergenceWarning):
        found = im.capacity(Laplace(), **limits)
    assert found.gap < 2e-3
    assert blahut_arimoto(Laplace(), limits, responses) <= found.upper
    carried = bits_of(rows(Laplace(), found.levels, responses), found.probabilities)
    assert carried == pytest.approx(found.bits, abs=found.gap)
    assert im.capacity(Laplace(), **limits, tol=5e-3).converged


@pytest.mark.parametrize(
    "verb",
    [
        im.capacity,
        lambda **options: im.optimal_tuning(NORMAL, family="logistic", **options),
        lambda **options: im.optimal_population(NORMAL, 2, **options),
    ],
)
def test_noise_in_proportion_to_the_rate_needs_a_floor(verb):
    with pytest.raises(im.InputError, match=r"no maximum; give a min_rate above 0"):
        verb(noise=Gamma(), max_rate=5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("own", "twin"), TWINS)
def test_the_best_curve_is_the_twin_s(own, twin, family):
    options = {"max_rate": 10, "mean_rate": 3, "family": family, "polarity": "on"}
    found, expected = (im.optimal_tuning(NORMAL, noise, **options) for noise in (own, twin))
    assert found.information.bits == pytest.approx(expected.information.bits, abs=2e-4)


@pytest.mark.parametrize(("noise", "limits", "responses"), STRANGERS)
def test_every_family_is_measured_truly_and_freer_ones_carry_more(noise, limits, responses):
    x, bits = NORMAL.ppf((np.arange(4000) + 0.5) / 4000), {}
    for family in FAMILIES:
        best = im.optimal_tuning(NORMAL, noise, family=family, polarity="on", **limits)
        table = rows(noise, best.encoder.rate(x), responses)
        bits[family] = best.information.bits
        assert bits[family] == pytest.approx(bits_of(table, np.full(4000, 1 / 4000)), abs=1e-3)
    assert bits[None] == pytest.approx(im.capacity(noise, **limits).bits, abs=1e-6)
    assert bits[None] > bits["smooth"] > bits["logistic"] > bits["equalizer"]


@pytest.mark.parametrize(("noise", "limits", "_"), STRANGERS)
def test_a_population_of_one_matches_the_best_curve(noise, limits, _):
    padded = im.stimuli.Gaussian([0, 0], np.diag([1, 0]))  # Two inputs, so the search runs.
    found = im.optimal_population(padded, 1, noise=noise, starts=3, **limits)
    assert found.information.bits == pytest.approx(im.capacity(noise, **limits).bits, abs=1e-3)


@pytest.mark.parametrize(
    ("noise", "limits", "_"), [*(slow(*each) for each in STRANGERS[:-1]), STRANGERS[-1]]
)
def test_the_stand_in_of_one_neuron_depends_only_on_its_range_in_deviations(noise, limits, _):
    span = np.ptp(noise.stabilise(np.array([*limits.values()], float)))
    options = {"starts": 1, "steps": 400, "method": "stochastic"}
    found = im.optimal_population(NORMAL, 1, noise=noise, **limits, **options)
    expected = im.optimal_population(NORMAL, 1, noise=1, max_rate=span, **options)
    assert found.objective == pytest.approx(expected.objective, abs=2e-3)


@pytest.mark.parametrize(
    "options",
    [{"family": "binary"}, {"family": "logistic"}, {"method": "stochastic", "steps": 150}],
)
@pytest.mark.parametrize(("own", "twin"), [TWINS[0], *(slow(*each) for each in TWINS[1:])])
def test_the_best_population_is_the_twin_s(own, twin, options):
    found, expected = (
        im.optimal_population(NORMAL, 2, noise=noise, max_rate=4, mean_rate=1, starts=1, **options)
        for noise in (own, twin)
    )
    assert found.information.bits == pytest.approx(expected.information.bits, abs=1e-3)


def test_water_filling_takes_any_gaussian_noise():
    stimulus = im.stimuli.Gaussian(np.zeros(3), np.diag([4, 1, 0.01]))
    found, expected = (
        im.optimal_population(stimulus, 3, noise=noise, input_noise=0.5, max_variance=1)
        for noise in TWINS[0]
    )
    assert found.information.bits == pytest.approx(expected.information.bits, abs=1e-9)
    assert found.gap == pytest.approx(expected.gap)

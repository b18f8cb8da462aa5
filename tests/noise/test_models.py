"""Every noise model against SciPy, finite differences and its own identities."""

import decimal
import math

import numpy as np
import pytest
from scipy import stats

import infomax as im
from infomax.noise import MODELS, Binomial, Counts, Gaussian, NegativeBinomial, Poisson, as_noise

# Each model, and SciPy's distribution of its response at a rate.
PEERS = {
    "gaussian": (Gaussian(0.7), lambda rate: stats.norm(rate, 0.7)),
    "poisson": (Poisson(0.5), lambda rate: stats.poisson(0.5 * rate)),
    "binomial": (Binomial(30, 0.5), lambda rate: stats.binom(30, 0.5 * rate / 30)),
    "negative_binomial": (
        NegativeBinomial(2.5, 0.5),
        lambda rate: stats.nbinom(2.5, 2.5 / (2.5 + 0.5 * rate)),
    ),
}
RATES = np.array([0.01, 1.0, 7.5, 50.0])
RESPONSES = np.arange(31.0)[:, None]
every_model = pytest.mark.parametrize("name", PEERS)  # SciPy has none of the others.


def derivative(function, x, step=1e-5):
    return (function(x * (1 + step)) - function(x * (1 - step))) / (2 * step * x)


@every_model
def test_likelihood_and_moments_match_scipy(name):
    noise, peer = PEERS[name]
    law = peer(RATES)
    expected = law.logpmf(RESPONSES) if isinstance(noise, Counts) else law.logpdf(RESPONSES)
    np.testing.assert_allclose(noise.log_likelihood(RESPONSES, RATES), expected, atol=1e-10)
    np.testing.assert_allclose(noise.mean(RATES), law.mean())
    np.testing.assert_allclose(noise.variance(RATES), law.var())


@every_model
def test_the_divergence_is_the_mean_log_likelihood_ratio(name):
    noise, peer = PEERS[name]
    exact = peer(7.5).expect(lambda n: noise.log_likelihood(n, 7.5) - noise.log_likelihood(n, 8.0))
    assert noise.divergence(np.array(7.5), np.array(8.0)) == pytest.approx(exact)
    assert im.noise.Noise.divergence(noise, 7.5, 8.0) == pytest.approx(exact, rel=0.02)


@every_model
def test_derivatives_match_finite_differences(name):
    noise, peer = PEERS[name]
    numeric = derivative(lambda rate: noise.log_likelihood(RESPONSES, rate), RATES)
    np.testing.assert_allclose(noise.score(RESPONSES, RATES), numeric, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(derivative(noise.stabilise, RATES) ** 2, noise.fisher(RATES), 1e-6)
    np.testing.assert_allclose(noise.unstabilise(noise.stabilise(RATES)), RATES)
    squared_score = peer(7.5).expect(lambda n: noise.score(n, np.array(7.5)) ** 2)
    assert noise.fisher(np.array(7.5)) == pytest.approx(squared_score, rel=1e-6)


@every_model
def test_samples_follow_the_model(name):
    noise, peer = PEERS[name]
    draws = noise.sample(np.full(20_000, 7.5), np.random.default_rng(0))
    points = np.arange(1, 10)
    assert np.abs((draws[:, None] <= points).mean(axis=0) - peer(7.5).cdf(points)).max() < 0.012


@pytest.mark.parametrize("name", [name for name in PEERS if issubclass(MODELS[name], Counts)])
def test_counts_at_the_ends_and_in_the_tails(name):
    noise, peer = PEERS[name]
    assert np.exp(noise.log_likelihood(np.arange(3.0), np.array(0.0))) == pytest.approx([1, 0, 0])
    low, high = noise.count_range(RATES, tail=1e-12)
    assert peer(RATES).cdf(low - 1).max() <= 1e-12
    assert peer(RATES).sf(high).max() <= 1e-12


def test_a_binomial_neuron_at_its_top_rate_fills_every_slot():
    for trials in (5, 5000):
        logs = Binomial(trials).log_likelihood(np.array([trials - 1.0, trials]), np.array(trials))
        assert np.exp(logs) == pytest.approx([0, 1])


@pytest.mark.parametrize("noise", [Poisson(), Binomial(4 * 10**12), NegativeBinomial(1e11)])
def test_huge_counts_keep_their_digits(noise):
    mean = 1e12
    sd = math.sqrt(noise.variance(np.array(mean)))
    counts = mean + round(sd / 2) * np.arange(-18.0, 19)
    mass = np.exp(noise.log_likelihood(counts, np.array(mean))) * round(sd / 2)
    assert mass.sum() == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("count", [0, 3, 40, 2500])
def test_the_careful_formula_matches_exact_arithmetic(count):
    chance = decimal.Decimal(1) / 4
    exact = {
        Binomial(8000): math.comb(8000, count) * chance**count * (1 - chance) ** (8000 - count),
        NegativeBinomial(6000): math.comb(5999 + count, count)
        * chance**count
        * (1 - chance) ** 6000,
    }
    for noise, probability in exact.items():
        found = noise.log_likelihood(np.array(float(count)), np.array(2000.0))
        assert found == pytest.approx(float(probability.ln()), rel=1e-13)


def test_correlated_gaussian_noise():
    covariance = np.array([[2.0, 0.6], [0.6, 0.5]])
    noise = Gaussian(covariance=covariance)
    assert noise.entropy(2) == pytest.approx(stats.multivariate_normal(cov=covariance).entropy())
    white = noise.whiten(noise.sample(np.zeros((20_000, 2)), np.random.default_rng(0)))
    np.testing.assert_allclose(np.cov(white.T), np.eye(2), atol=0.03)
    assert noise.neuron(1) == Gaussian(math.sqrt(0.5))


def test_names_and_numbers_stand_for_models():
    assert as_noise("Poisson") == Poisson()
    assert as_noise(0.3) == Gaussian(0.3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Gaussian(-1), "negative"),
        (lambda: Gaussian(), "either sd or covariance"),
        (lambda: Gaussian(covariance=np.ones((2, 2))), "singular"),
        (lambda: Poisson(0), "window"),
        (lambda: Binomial(2.5), "whole number"),
        (lambda: NegativeBinomial(np.nan), "NaN"),
        (lambda: as_noise("binomial"), "needs parameters"),
        (lambda: as_noise("pink"), "Unknown noise"),
        (lambda: Poisson().checked(np.array([-1.0])), "needs rates from 0"),
    ],
)
def test_bad_noise_is_refused(build, message):
    with pytest.raises(im.InputError, match=message):
        build()

"""What the base class derives from a model's few methods, against the model's own moments."""

import numpy as np
import pytest

import infomax as im
from infomax.noise import Binomial, Gaussian, NegativeBinomial, Noise, Poisson
from tests import custom

NOISES = [
    *(Gaussian(0.7), Poisson(0.5), Binomial(30_000), NegativeBinomial(0.7), NegativeBinomial(20)),
    *(custom.Gamma(), custom.Gamma(1), custom.OwnGaussian(2), custom.OwnPoisson(3)),
    *(custom.ScipyPoisson(), custom.ShotNoise(), custom.LogisticNoise()),
]
every_noise = pytest.mark.parametrize("noise", NOISES, ids=repr)


@every_noise
@pytest.mark.parametrize("rates", [[0.3, 1, 4], [2, 30, 900, 29_990], [5000]], ids=str)
@pytest.mark.parametrize(("step", "tol"), [(0.25, 1e-9), (0.5, 1e-5)])
def test_the_rule_gives_the_moments(noise, rates, step, tol):
    rates = np.array(rates, dtype=float)
    responses, weights = noise.response_rule(rates, step)
    mass = np.exp(noise.log_likelihood(responses, rates[:, None])) * weights
    squares = (responses - noise.mean(rates)[:, None]) ** 2
    assert (np.diff(responses) >= 0).all()
    assert mass.sum(axis=1) == pytest.approx(1, abs=tol)
    assert np.vecdot(mass, squares) == pytest.approx(noise.variance(rates), rel=100 * tol)


def test_the_rule_skips_the_gaps_between_rates():
    assert len(Gaussian(1).response_rule(np.array([0, 1e9]))[0]) < 150
    assert len(Poisson().response_rule(np.array([0, 1e12]))[0]) < 250


@every_noise
def test_pairwise_likelihoods_are_the_direct_ones(noise):
    rng = np.random.default_rng(0)
    rates = rng.uniform(0.5, 40, (50, 3))
    responses = noise.sample(rates[:20], rng)
    direct = noise.log_likelihood(responses[:, None], rates).sum(axis=2)
    assert noise.pairwise_log_likelihood(rates)(responses) == pytest.approx(direct, abs=1e-6)


@every_noise
def test_derived_quantities(noise):
    rates = np.array([0.5, 3, 70])
    assert noise.rate_for(noise.mean(rates)) == pytest.approx(rates, rel=1e-12)
    slope = (noise.stabilise(rates + 1e-5) - noise.stabilise(rates - 1e-5)) / 2e-5
    assert Noise.fisher(noise, rates) == pytest.approx(slope**2, rel=1e-6)
    response = np.round(noise.mean(rates)) + 1
    rise = noise.log_likelihood(response, rates + 1e-5) - noise.log_likelihood(
        response, rates - 1e-5
    )
    assert Noise.score(noise, response, rates) == pytest.approx(rise / 2e-5, rel=1e-5, abs=1e-8)


def test_kinds_are_read_from_behaviour():
    assert [noise.is_additive for noise in NOISES] == [i in (0, 7) for i in range(12)]
    assert [noise.is_discrete for noise in NOISES] == [i in (1, 2, 3, 4, 8, 9) for i in range(12)]


def test_a_missing_method_is_named():
    with pytest.raises(im.InputError, match="`mean`, which Noise noise does not define"):
        Noise().mean(np.ones(1))

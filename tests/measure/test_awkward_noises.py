"""Noises that break the assumptions of the fast paths still get right values, or honest errors."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import infomax as im

CURVE, STIMULUS = im.tuning.Logistic(amplitude=8, baseline=1), stats.uniform(-2, 4)
X = (np.arange(400) + 0.5) / 100 - 2
LINE = np.linspace(-30, 50, 8001)


def from_scipy(law, stabilise, unstabilise, rates=None):
    """Return the noise whose response at a rate has the SciPy distribution `law(rate)`."""

    @dataclass(frozen=True, eq=False)
    class Own(im.noise.Noise):
        def mean(self, rate):
            return law(np.minimum(rate, 1e100)).mean()

        def variance(self, rate):
            return law(rate).var()

        def log_likelihood(self, response, rate):
            frozen = law(rate)
            return (frozen.logpmf if hasattr(frozen, "logpmf") else frozen.logpdf)(response)

        def sample(self, rate, rng):
            return law(rate).rvs(np.shape(rate), random_state=rng)

    Own.stabilise, Own.unstabilise = staticmethod(stabilise), staticmethod(unstabilise)
    if rates:
        Own.rate_range = rates
    return Own()


def same(rate):
    return rate


# Each noise, a grid of its responses, and the largest error that is fair for one neuron.
CASES = {
    "a kink": (from_scipy(stats.laplace, same, same), LINE, 2e-3),
    "jumps": (from_scipy(lambda r: stats.uniform(r - 1, 2), same, same), LINE, 0.1),
    "heavy tails": (from_scipy(lambda r: stats.t(7, r), same, same), LINE, 1e-6),
    "negative responses to rates on every scale": (
        from_scipy(
            lambda r: stats.norm(r, 0.4 * r + 1e-300),
            lambda r: np.log(r) / 0.4,
            lambda p: np.exp(0.4 * p),
        ),
        LINE,
        1e-6,
    ),
    "one spike or none": (
        from_scipy(
            lambda r: stats.bernoulli(r / 10),
            lambda r: 2 * np.arcsin(np.sqrt(r / 10)),
            lambda p: 10 * np.sin(p / 2) ** 2,
            (0.0, 10.0),
        ),
        np.arange(2.0),
        1e-6,
    ),
    "counts below every mean": (
        from_scipy(
            lambda r: stats.poisson(r + 2),
            lambda r: 2 * np.sqrt(r + 2),
            lambda p: p * p / 4 - 2,
            (0.0, np.inf),
        ),
        np.arange(80.0),
        1e-6,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_covers_a_dense_sum(name):
    noise, grid, fair = CASES[name]
    table = np.exp(noise.log_likelihood(grid, CURVE(2 * X)[:, None]))
    table /= table.sum(axis=1, keepdims=True)
    nats = special.entr(table.mean(axis=0)).sum() - special.entr(table).sum(axis=1).mean()
    alone = im.information(im.Encoder(2, CURVE, noise=noise), STIMULUS)
    with_idle_partner = im.information(im.Encoder([[2], [0]], CURVE, noise=noise), STIMULUS)
    for found in alone, with_idle_partner:
        assert found.bits == pytest.approx(nats / np.log(2), abs=found.error + 3e-6)
    assert alone.error < fair
    assert with_idle_partner.error < 0.01


class _WithBackground(im.noise.Noise):
    """Poisson counts of mean rate + 5."""

    rate_range, _poisson = (0, np.inf), im.noise.Poisson()

    def mean(self, rate):
        return rate + 5

    variance = mean

    def log_likelihood(self, response, rate):
        return self._poisson.log_likelihood(response, rate + 5)

    def stabilise(self, rate):
        return 2 * np.sqrt(rate + 5)

    def unstabilise(self, position):
        return position**2 / 4 - 5

    def sample(self, rate, rng):
        return rng.poisson(rate + 5)


@pytest.mark.parametrize("weights", [2, [[2], [-2]]])
def test_bits_per_spike_count_every_neuron_s_spikes(weights):
    own = im.Encoder(weights, im.tuning.Logistic(amplitude=10), noise=_WithBackground())
    found = im.information(own, stats.norm())
    assert found.bits_per_spike == pytest.approx(found.bits / (10 * own.n_neurons))

"""Noises and curves as users write them, of which the library knows nothing."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from infomax.noise import Counts, Noise
from infomax.tuning import Curve


@dataclass(frozen=True, eq=False)
class Gamma(Noise):
    """The response is the rate times a gamma variable of mean 1."""

    shape: float = 9.0
    rate_range = (0.0, np.inf)

    def mean(self, rate):
        return rate

    def variance(self, rate):
        return rate**2 / self.shape

    def log_likelihood(self, response, rate):
        ratio = self.shape * response / rate
        return self.shape * np.log(ratio) - ratio - np.log(response) - special.gammaln(self.shape)

    def stabilise(self, rate):
        return np.sqrt(self.shape) * np.log(rate)

    def unstabilise(self, position):
        return np.exp(position / np.sqrt(self.shape))

    def sample(self, rate, rng):
        return rng.gamma(self.shape, rate / self.shape)


@dataclass(frozen=True, eq=False)
class OwnGaussian(Noise):
    """What `im.noise.Gaussian` is."""

    size: float = 1.0

    def mean(self, rate):
        return rate

    def variance(self, rate):
        return np.full(np.shape(rate), self.size**2)

    def log_likelihood(self, response, rate):
        return -(((response - rate) / self.size) ** 2) / 2 - np.log(self.size * np.sqrt(2 * np.pi))

    def stabilise(self, rate):
        return rate / self.size

    def unstabilise(self, position):
        return position * self.size

    def sample(self, rate, rng):
        return rng.normal(rate, self.size)


@dataclass(frozen=True, eq=False)
class OwnPoisson(Counts):
    """What `im.noise.Poisson` is."""

    window: float = 1.0

    def natural(self, rate):
        return np.log(np.maximum(self.mean(rate), 1e-300))

    def log_partition(self, rate):
        return self.mean(rate)

    def log_base(self, count):
        return -special.gammaln(count + 1.0)

    def stabilise(self, rate):
        return 2 * np.sqrt(self.mean(rate))

    def unstabilise(self, position):
        return (position / 2) ** 2 / self.window

    def sample(self, rate, rng):
        return rng.poisson(self.mean(rate))


@dataclass(frozen=True, eq=False)
class ScipyPoisson(Noise):
    """The same again, without `Counts`, and with no likelihood between whole numbers."""

    rate_range = (0.0, np.inf)

    def mean(self, rate):
        return rate

    variance = mean

    def log_likelihood(self, response, rate):
        return stats.poisson.logpmf(response, rate)

    def stabilise(self, rate):
        return 2 * np.sqrt(rate)

    def unstabilise(self, position):
        return position**2 / 4

    def sample(self, rate, rng):
        return rng.poisson(rate)


@dataclass(frozen=True, eq=False)
class ShotNoise(Noise):
    """Gaussian with variance 1 + rate, as in imaging: no exponential family of one parameter.

    Its responses can be negative, though its rates cannot.
    """

    rate_range = (0.0, np.inf)

    def mean(self, rate):
        return rate

    def variance(self, rate):
        return 1 + rate

    def log_likelihood(self, response, rate):
        return -((response - rate) ** 2 / (1 + rate) + np.log(2 * np.pi * (1 + rate))) / 2

    def stabilise(self, rate):
        return 2 * np.sqrt(1 + rate)

    def unstabilise(self, position):
        return position**2 / 4 - 1

    def sample(self, rate, rng):
        return rng.normal(rate, np.sqrt(1 + rate))


@dataclass(frozen=True, eq=False)
class LogisticNoise(Noise):
    """A gain and an offset, then noise with exponential tails."""

    def mean(self, rate):
        return 2 * rate + 5

    def variance(self, rate):
        return np.full(np.shape(rate), np.pi**2 / 3)

    def log_likelihood(self, response, rate):
        distance = np.abs(response - self.mean(rate))
        return -distance - 2 * np.log1p(np.exp(-distance))

    def stabilise(self, rate):
        return 2 * rate / np.sqrt(3)

    def unstabilise(self, position):
        return position * np.sqrt(3) / 2

    def sample(self, rate, rng):
        return rng.logistic(self.mean(rate))


@dataclass(frozen=True, eq=False, repr=False)
class Algebraic(Curve):
    """A sigmoid with slow tails, from 0 to 1."""

    shape_range = (0.0, 1.0)

    def shape(self, u, order):
        root = np.hypot(1, u)
        return [1 + u / root, root**-3, -3 * u * root**-5, (12 * u**2 - 3) * root**-7][order] / 2

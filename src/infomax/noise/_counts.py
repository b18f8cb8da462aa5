"""Spike counts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln

from .._core import checks
from .._core.checks import Array
from ._noise import Noise
from ._stirling import log_peak, log_ratio

_TINY = 1e-300  # Stands in for 0 under a logarithm, so that 0 × log 0 is 0 in a matrix product.
_LARGE = 1000  # Above such counts, the terms of the log-likelihood cancel to worse than 1e-12.


@dataclass(frozen=True, eq=False)
class Counts(Noise):
    """Counts of mean m = rate × `window` and variance m + `dispersion` × m².

    log p(n | rate) = n × natural(rate) − log_partition(rate) + log_base(n).
    """

    if TYPE_CHECKING:  # Each model declares the field itself, after its own parameters.

        @property
        def window(self) -> float: ...

    @property
    def dispersion(self) -> float:
        """Zero for Poisson counts, below for more regular ones and above for more variable."""
        return 0.0

    def natural(self, rate: Array) -> Array:
        """Return the natural parameter, which is finite even at the ends of `rate_range`."""
        raise NotImplementedError

    def log_partition(self, rate: Array) -> Array:
        """Return the term of the log-likelihood that depends on the rate alone."""
        raise NotImplementedError

    def log_base(self, count: Array) -> Array:
        """Return the term of the log-likelihood that depends on the count alone."""
        raise NotImplementedError

    @property
    def rate_range(self) -> tuple[float, float]:
        return 0.0, np.inf

    def mean(self, rate: Array) -> Array:
        return rate * self.window

    def variance(self, rate: Array) -> Array:
        mean = self.mean(rate)
        return mean * np.maximum(1 + self.dispersion * mean, 0)

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        if np.max(response, initial=0) > _LARGE or 0 < abs(self.dispersion) < 1 / _LARGE:
            return self._careful_log_likelihood(np.asarray(response, dtype=float), rate)
        return self._summed_log_likelihood(response, rate)

    def _summed_log_likelihood(self, count: Array, rate: Array) -> Array:
        return count * self.natural(rate) - self.log_partition(rate) + self.log_base(count)

    def _careful_log_likelihood(self, count: Array, rate: Array) -> Array:
        """Return the log-likelihood without cancellation, where the model knows how."""
        return self._summed_log_likelihood(count, rate)

    def score(self, response: Array, rate: Array) -> Array:
        return (response - self.mean(rate)) * self.fisher(rate) / self.window

    def fisher(self, rate: Array) -> Array:
        return self.window**2 / np.maximum(self.variance(rate), _TINY**0.5)

    def count_range(self, rate: Array, tail: float = 1e-16) -> tuple[Array, Array]:
        """Return the counts below and above which each rate leaves at most `tail`."""
        rate = np.asarray(rate, dtype=float)
        mean, spread = self.mean(rate), np.sqrt(self.variance(rate)) + 1
        # Chernoff: the mass beyond n is at most p(n | rate) / p(n | the rate whose mean is n).
        reach = np.multiply.outer(1.15 ** np.arange(-4, 60), [-1, 1])
        counts = mean + reach.reshape(-1, 2, *[1] * rate.ndim) * spread
        top = self.rate_range[1] * self.window
        counts = np.clip(counts, 0, top)
        peak = counts / self.window
        surprise = counts * (self.natural(peak) - self.natural(rate))
        surprise -= self.log_partition(peak) - self.log_partition(rate)
        enough = surprise >= -np.log(tail)
        enough[-1] = True
        low, high = np.take_along_axis(counts, enough.argmax(axis=0)[None], axis=0)[0]
        return np.floor(low), np.minimum(np.ceil(high), np.round(top))


@dataclass(frozen=True, eq=False)
class Poisson(Counts):
    """Poisson counts, whose mean and variance are rate × `window`."""

    name = "poisson"
    window: float = 1.0

    def __post_init__(self) -> None:
        self._set(window=checks.positive(self.window, "window"))

    def natural(self, rate: Array) -> Array:
        return np.log(np.maximum(self.mean(rate), _TINY))

    def log_partition(self, rate: Array) -> Array:
        return self.mean(rate)

    def log_base(self, count: Array) -> Array:
        return -gammaln(count + 1.0)

    def _careful_log_likelihood(self, count: Array, rate: Array) -> Array:
        surplus = count - self.mean(rate)
        return log_peak(count) + (surplus - count * log_ratio(surplus, self.mean(rate)))

    def stabilise(self, rate: Array) -> Array:
        return 2 * np.sqrt(self.mean(rate))

    def unstabilise(self, position: Array) -> Array:
        return (position / 2) ** 2 / self.window

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(self.mean(rate))


@dataclass(frozen=True, eq=False)
class Binomial(Counts):
    """Counts more regular than Poisson: at most one spike in each of `trials` slots."""

    name = "binomial"
    trials: int
    window: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            trials=checks.whole(self.trials, "trials"),
            window=checks.positive(self.window, "window"),
        )

    @property
    def dispersion(self) -> float:
        return -1 / self.trials

    @property
    def rate_range(self) -> tuple[float, float]:
        return 0.0, self.trials / self.window

    def _chance(self, rate: Array) -> Array:
        return np.clip(rate / self.rate_range[1], 0, 1)

    def natural(self, rate: Array) -> Array:
        odds_against = self.log_partition(rate) / self.trials
        return np.log(np.maximum(self._chance(rate), _TINY)) + odds_against

    def log_partition(self, rate: Array) -> Array:
        # A floor of e⁻⁶⁴ is a power of two in the logarithm, so it cancels exactly at the top rate.
        with np.errstate(divide="ignore"):
            return self.trials * np.minimum(-np.log1p(-self._chance(rate)), 64)

    def log_base(self, count: Array) -> Array:
        misses = self.trials - np.asarray(count, dtype=float)
        return gammaln(self.trials + 1) - gammaln(count + 1.0) - gammaln(misses + 1)

    def _careful_log_likelihood(self, count: Array, rate: Array) -> Array:
        mean, misses = self.trials * self._chance(rate), self.trials - count
        surplus = count - mean
        fall = count * log_ratio(surplus, mean) + misses * log_ratio(-surplus, self.trials - mean)
        return log_peak(count) + log_peak(misses) - log_peak(self.trials) - fall

    def stabilise(self, rate: Array) -> Array:
        return 2 * np.sqrt(self.trials) * np.arcsin(np.sqrt(self._chance(rate)))

    def unstabilise(self, position: Array) -> Array:
        return self.rate_range[1] * np.sin(position / (2 * np.sqrt(self.trials))) ** 2

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(self.trials, self._chance(rate))


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Counts):
    """Counts more variable than Poisson, with variance m + m² / `shape` at mean m."""

    name = "negative_binomial"
    shape: float
    window: float = 1.0

    def __post_init__(self) -> None:
        self._set(
            shape=checks.positive(self.shape, "shape"),
            window=checks.positive(self.window, "window"),
        )

    @property
    def dispersion(self) -> float:
        return 1 / self.shape

    def natural(self, rate: Array) -> Array:
        mean = np.maximum(self.mean(rate), _TINY**0.9)
        return -np.log1p(self.shape / mean)

    def log_partition(self, rate: Array) -> Array:
        return self.shape * np.log1p(self.mean(rate) / self.shape)

    def log_base(self, count: Array) -> Array:
        return gammaln(count + self.shape) - gammaln(self.shape) - gammaln(count + 1.0)

    def _careful_log_likelihood(self, count: Array, rate: Array) -> Array:
        # The binomial probability of `count` spikes and `shape` misses, times the misses' share.
        shape, mean, total = self.shape, self.mean(rate), np.maximum(count, 0) + self.shape
        fall = count * log_ratio(shape * (count - mean) / total, mean)
        fall = fall + shape * log_ratio(mean - count, total)
        return log_peak(count) + log_peak(shape) - log_peak(total) + np.log(shape / total) - fall

    def stabilise(self, rate: Array) -> Array:
        return 2 * np.sqrt(self.shape) * np.arcsinh(np.sqrt(self.mean(rate) / self.shape))

    def unstabilise(self, position: Array) -> Array:
        return self.shape * np.sinh(position / (2 * np.sqrt(self.shape))) ** 2 / self.window

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(rng.gamma(self.shape, self.mean(rate) / self.shape))

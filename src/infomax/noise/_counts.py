"""Spike counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import gammaln, xlogy

from .._core import checks
from .._core.checks import Array
from .._core.numerics import HUGE, TINY
from ._noise import Noise

# The terms of the log-likelihood, about n log n, cancel. Above these counts rounding leaves:
_LARGE = 1000  # over 1e-12, which matters to quadrature;
_LARGE_FOR_SIMULATION = 1e8  # over 1e-7.


@dataclass(frozen=True, eq=False)
class Counts(Noise):
    """Counts of mean m = rate × `window` and variance m + `dispersion` × m².

    log p(n | rate) = n × natural(rate) − log_partition(rate) + log_base(n).
    """

    is_discrete = is_exponential_family = True
    is_additive = False

    if TYPE_CHECKING:  # Each model declares the field itself, after its own parameters.

        @property
        def window(self) -> Any: ...

    @property
    def dispersion(self) -> Any:
        """Zero for Poisson counts, below for more regular ones and above for more variable."""
        return 0.0

    @property
    def deviation_growth(self) -> float:
        return float(np.sqrt(np.max(self.dispersion, initial=0)))

    def natural(self, rate: Array) -> Array:
        """Return the natural parameter, which is finite even at the ends of `rate_range`."""
        raise self._lacks("natural")

    def log_partition(self, rate: Array) -> Array:
        """Return the term of the log-likelihood that depends on the rate alone."""
        raise self._lacks("log_partition")

    def log_base(self, count: Array) -> Array:
        """Return the term of the log-likelihood that depends on the count alone."""
        raise self._lacks("log_base")

    @property
    def rate_range(self) -> tuple[float, float]:
        return 0.0, np.inf

    def mean(self, rate: Array) -> Array:
        return rate * self.window

    def variance(self, rate: Array) -> Array:
        mean = self.mean(rate)
        return mean * np.maximum(1 + self.dispersion * mean, 0)

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        if np.max(response, initial=0) > _LARGE or 0 < np.abs(self.dispersion).min() < 1 / _LARGE:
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
        return self.window**2 / np.maximum(self.variance(rate), TINY**0.5)

    def divergence(self, rate: Array, other: Array) -> Array:
        mean = self.mean(rate)  # The difference is linear in the count.
        return self.log_likelihood(mean, rate) - self.log_likelihood(mean, other)

    @property
    def _usable_rates(self) -> tuple[Any, Any]:
        return self._rate_ends[0], np.minimum(self._rate_ends[1], HUGE)

    def rate_for(self, response: Array) -> Array:
        return response / self.window

    def _surprise(self, count: Array, rate: Array) -> Array:
        likeliest = self.rate_for(count)
        surprise = count * (self.natural(likeliest) - self.natural(rate))
        return surprise - (self.log_partition(likeliest) - self.log_partition(rate))

    def pairwise_log_likelihood(self, rate: Array) -> Callable[[Array], Array]:
        if self.mean(rate).max() > _LARGE_FOR_SIMULATION:
            return super().pairwise_log_likelihood(rate)
        constants = -self.log_partition(rate).sum(axis=1), np.ones(len(rate))
        terms = np.vstack([self.natural(rate).T, *constants])
        return lambda n: np.column_stack([n, np.ones(len(n)), self.log_base(n).sum(1)]) @ terms


@dataclass(frozen=True, eq=False)
class Poisson(Counts):
    """Poisson counts, whose mean and variance are rate × `window`: a number, or one per neuron."""

    name = "poisson"
    _per_neuron: ClassVar = {"window": checks.positive}
    window: Any = 1.0

    def __post_init__(self) -> None:
        self._check_per_neuron()

    def natural(self, rate: Array) -> Array:
        return np.log(np.maximum(self.mean(rate), TINY))

    def log_partition(self, rate: Array) -> Array:
        return self.mean(rate)

    def log_base(self, count: Array) -> Array:
        return -gammaln(count + 1.0)

    def _careful_log_likelihood(self, count: Array, rate: Array) -> Array:
        surplus = count - self.mean(rate)
        return _log_peak(count) + (surplus - count * _log_ratio(surplus, self.mean(rate)))

    def stabilise(self, rate: Array) -> Array:
        return 2 * np.sqrt(self.mean(rate))

    def unstabilise(self, position: Array) -> Array:
        return (position / 2) ** 2 / self.window

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(self.mean(rate))


@dataclass(frozen=True, eq=False)
class Binomial(Counts):
    """Counts more regular than Poisson: at most one spike in each of `trials` slots.

    Each parameter is a number, or one per neuron.
    """

    name = "binomial"
    _per_neuron: ClassVar = {"trials": checks.whole, "window": checks.positive}
    trials: Any
    window: Any = 1.0

    def __post_init__(self) -> None:
        self._check_per_neuron()

    @property
    def dispersion(self) -> Any:
        return -1 / self.trials

    @property
    def rate_range(self) -> tuple[float, float]:
        return 0.0, float(np.max(self._rate_ends[1]))

    @property
    def _rate_ends(self) -> tuple[Any, Any]:
        return 0.0, self.trials / self.window

    def _chance(self, rate: Array) -> Array:
        return np.clip(rate / self._rate_ends[1], 0, 1)

    def natural(self, rate: Array) -> Array:
        odds_against = self.log_partition(rate) / self.trials
        return np.log(np.maximum(self._chance(rate), TINY)) + odds_against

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
        fall = count * _log_ratio(surplus, mean) + misses * _log_ratio(-surplus, self.trials - mean)
        return _log_peak(count) + _log_peak(misses) - _log_peak(self.trials) - fall

    def stabilise(self, rate: Array) -> Array:
        return 2 * np.sqrt(self.trials) * np.arcsin(np.sqrt(self._chance(rate)))

    def unstabilise(self, position: Array) -> Array:
        return self._rate_ends[1] * np.sin(position / (2 * np.sqrt(self.trials))) ** 2

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        return rng.binomial(self.trials, self._chance(rate))


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Counts):
    """Counts more variable than Poisson, with variance m + m² / `shape` at mean m.

    Each parameter is a number, or one per neuron.
    """

    name = "negative_binomial"
    _per_neuron: ClassVar = {"shape": checks.positive, "window": checks.positive}
    shape: Any
    window: Any = 1.0

    def __post_init__(self) -> None:
        self._check_per_neuron()

    @property
    def dispersion(self) -> Any:
        return 1 / self.shape

    def natural(self, rate: Array) -> Array:
        mean = np.maximum(self.mean(rate), TINY**0.9)
        return -np.log1p(self.shape / mean)

    def log_partition(self, rate: Array) -> Array:
        return self.shape * np.log1p(self.mean(rate) / self.shape)

    def log_base(self, count: Array) -> Array:
        return gammaln(count + self.shape) - gammaln(self.shape) - gammaln(count + 1.0)

    def _careful_log_likelihood(self, count: Array, rate: Array) -> Array:
        # The binomial probability of `count` spikes and `shape` misses, times the misses' share.
        shape, mean, total = self.shape, self.mean(rate), np.maximum(count, 0) + self.shape
        fall = count * _log_ratio(shape * (count - mean) / total, mean)
        fall = fall + shape * _log_ratio(mean - count, total)
        return _log_peak(count) + _log_peak(shape) - _log_peak(total) + np.log(shape / total) - fall

    def stabilise(self, rate: Array) -> Array:
        return 2 * np.sqrt(self.shape) * np.arcsinh(np.sqrt(self.mean(rate) / self.shape))

    def unstabilise(self, position: Array) -> Array:
        return self.shape * np.sinh(position / (2 * np.sqrt(self.shape))) ** 2 / self.window

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(rng.gamma(self.shape, self.mean(rate) / self.shape))


def _log_peak(count: Array | float) -> Array:
    """Return the Poisson log-probability of `count` when that is also the mean.

    With `_log_ratio`, it keeps its digits however large the count (Loader 2000). From 30 on, four
    terms of Stirling's series are exact to rounding.
    """
    small, large = np.clip(count, 0, 30), np.maximum(count, 30.0)
    inverse = large**-2
    series = (1 / 12 - (1 / 360 - (1 / 1260 - inverse / 1680) * inverse) * inverse) / large
    direct = xlogy(small, small) - small - gammaln(small + 1)
    value = np.where(small < 30, direct, -0.5 * np.log(2 * np.pi * large) - series)
    return np.where(np.less(count, 0), -np.inf, value)


def _log_ratio(surplus: Array, mean: Array) -> Array:
    """Return log((`mean` + `surplus`) / `mean`), kept finite where either is zero."""
    return np.log1p(np.maximum(surplus / np.maximum(mean, 1e-250), 1e-16 - 1))

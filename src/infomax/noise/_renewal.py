"""Counts of any regularity, from the intervals between spikes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln, xlogy

from .._core import checks
from .._core.checks import Array
from .._core.numerics import TINY
from ._noise import Noise

_FOLDS = 35  # A term that has fallen by so many factors of e is lost in rounding.


@dataclass(frozen=True, eq=False)
class Renewal(Noise):
    """Counts of spikes whose intervals are gamma variables of shape `regularity`.

    The mean count is rate × `window`, and the Fano factor of large counts is 1 / `regularity`.
    A regularity of 1 gives Poisson counts, and less gives bursts. As it grows the neuron becomes
    a clock, whose count is one of the two whole numbers around its mean. Each parameter is a
    number, or one per neuron.
    """

    name = "renewal"
    _per_neuron: ClassVar = {"regularity": checks.positive, "window": checks.positive}
    is_discrete = True
    is_additive = is_exponential_family = False
    rate_range = (0.0, np.inf)
    regularity: Any
    window: Any = 1.0

    def __post_init__(self) -> None:
        self._check_per_neuron()

    @property
    def deviation_growth(self) -> float:
        return 0.0

    def mean(self, rate: Array) -> Array:
        return rate * self.window

    def rate_for(self, response: Array) -> Array:
        return response / self.window

    def variance(self, rate: Array) -> Array:
        mean, shape = np.broadcast_arrays(self.mean(np.asarray(rate, float)), self.regularity)
        variance = np.array(mean / shape + (1 - shape**-2.0) / 6)
        # That limit is approached as exp(−shape × mean), and as exp(−2π² mean / shape).
        small = mean < np.maximum(_FOLDS / shape, 2 * shape)
        m, k = mean[small, None], shape[small, None]
        reach = np.ceil(np.max(np.sqrt(2 * _FOLDS * m / k) + _FOLDS / k, initial=0))
        spikes = np.floor(m) + np.arange(-min(reach, np.floor(m.max(initial=0))), reach + 2)
        variance[small] = (m % 1 * (1 - m % 1))[:, 0] + 2 * _overshoot(spikes, m, k).sum(axis=1)
        return variance

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        # P(n) is the second difference in n of E(mean − time of spike n)⁺, from a random start.
        mean = self.mean(rate)
        before, at, after = (_overshoot(response + j, mean, self.regularity) for j in (-1, 0, 1))
        chance = np.maximum(1 - np.abs(response - mean), 0) + (before - 2 * at + after)
        return np.where(response % 1 == 0, np.log(np.maximum(chance, TINY)), -np.inf)

    def pairwise_log_likelihood(self, rate: Array) -> Callable[[Array], Array]:
        @cache  # A few counts recur, and each takes long.
        def row(neuron: int, count: float) -> Array:
            return self.neuron(neuron).log_likelihood(np.array(count), rate[:, neuron])

        def table(responses: Array) -> Array:
            total = np.zeros((len(responses), len(rate)))
            for neuron, column in enumerate(responses.T):
                counts, which = np.unique(column, return_inverse=True)
                total += np.array([row(neuron, count) for count in counts.tolist()])[which]
            return total

        return table

    # The Fisher information has no closed form. This coordinate is Poisson's where spikes are
    # rare, a clock's √6 × mean where they are regular, and exact for large counts.

    def stabilise(self, rate: Array) -> Array:
        mean = self.mean(rate)
        with np.errstate(divide="ignore"):
            gain = 1 + (self.regularity - 1) / (1 + self.regularity / (1.5 * np.asarray(mean)))
        return 2 * np.sqrt(mean * gain)

    def unstabilise(self, position: Array) -> Array:
        square = position**2 / 4
        linear = 1 - 1.5 * square / self.regularity
        root = np.sqrt(linear**2 + 6 * square)
        mean = np.where(linear > 0, 2 * square / (root + np.abs(linear)), (root - linear) / 3)
        return mean / self.window

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        mean, shape = np.broadcast_arrays(self.mean(rate), self.regularity)
        # The window opens at a random moment of an interval, which is likelier to be a long one.
        left = shape * mean - rng.random(mean.shape) * rng.gamma(shape + 1)
        # Halve the spikes that may fall in what is left: a beta variable splits a gamma one.
        low, high = np.zeros(mean.shape), np.ceil(2 * mean + 4 * _FOLDS / shape + 1)
        start, stop = np.zeros(mean.shape), rng.gamma(shape * high)
        while (high - low).max(initial=0) > 1:
            middle = np.ceil((low + high) / 2)
            shares = rng.beta(shape * (middle - low), np.maximum(shape * (high - middle), TINY))
            time = start + (stop - start) * shares
            inside = (time <= left) & (middle < high)
            low, start = np.where(inside, middle, low), np.where(inside, time, start)
            high, stop = np.where(inside, high, middle), np.where(inside, stop, time)
        return np.where(left > 0, low + 1, 0).astype(int)


def _overshoot(spikes: Array, mean: Array, shape: Array) -> Array:
    """Return how far, on average, a sum of so many intervals lies on the far side of `mean`."""
    spikes, mean, shape = np.broadcast_arrays(spikes, mean, shape)
    a, x = shape * np.maximum(spikes, 1), shape * mean
    a, x, beyond, late = np.asarray(a), np.asarray(x), np.empty(a.shape), a > x
    beyond[late], beyond[~late] = gammainc(a[late], x[late]), gammaincc(a[~late], x[~late])
    found = np.exp(xlogy(a, x) - x - gammaln(a)) - np.abs(a - x) * beyond
    return np.where(spikes > 0, np.maximum(found, 0) / shape, 0)

"""A noise model as a table of responses, on which sums stand for integrals.

A *position* is a rate in the coordinate of `Noise.stabilise`, where the noise has unit size.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..._core.checks import Array
from ...noise import Counts, Noise

_NEGLIGIBLE_LOG = -300.0  # A floor that keeps products of two likelihoods from underflowing.


class Rows(NamedTuple):
    """The distribution of the response at each of several positions, one to a row."""

    rates: Array
    mass: Array
    log_density: Array


class Channel:
    """The responses to positions from `low` to `high`, with weights exact to about 1e-12.

    A `step` of 0.5 noise deviations between responses halves the work, and is exact to 1e-6.
    """

    def __init__(self, noise: Noise, low: float, high: float, step: float = 0.25) -> None:
        self.noise, self.low, self.high = noise, low, high
        if isinstance(noise, Counts):
            # Very variable counts are skewed, and have detail finer than their deviation.
            self.step = step / max(1, noise.dispersion) ** 0.5
            self.responses, self.weights = self._count_rule(noise)
        else:
            self.step = step
            self.responses, self.weights = self._even_rule(
                low - self._reach(low, -1), high + self._reach(high, 1)
            )

    def rows(self, positions: Array) -> Rows:
        """Return the distribution of the response at each of `positions`."""
        rates = self.noise.unstabilise(positions)
        logs = np.maximum(
            self.noise.log_likelihood(self.responses, rates[:, None]), _NEGLIGIBLE_LOG
        )
        return Rows(rates, np.exp(logs) * self.weights, logs)

    def scores(self, rates: Array) -> Array:
        """Return each log-likelihood's derivative in the position, or 0 if there is no noise."""
        sd = np.sqrt(self.noise.variance(rates))[:, None]
        return (self.responses - self.noise.mean(rates)[:, None]) / np.where(sd, sd, np.inf)

    @cached_property
    def grid(self) -> tuple[Array, Rows]:
        """Positions close enough to show every peak of a divergence, and their rows."""
        count = max(int(2.5 * (self.high - self.low) / self.step), 16)
        positions = np.linspace(self.low, self.high, count)
        return positions, self.rows(positions)

    def _even_rule(self, first: float, last: float) -> tuple[Array, Array]:
        """Return the trapezoid rule in the position whose mean is the response."""
        rates = self.noise.unstabilise(np.arange(first, last + self.step, self.step))
        return self.noise.mean(rates), self.step * np.sqrt(self.noise.variance(rates))

    def _reach(self, position: float, side: int) -> float:
        """Return how far to one side of `position` its responses matter."""
        distances = np.array([8.0, 10, 13, 17, 25, 40, 70])
        rates = self.noise.unstabilise(position + side * distances)
        logs = self.noise.log_likelihood(
            self.noise.mean(rates), self.noise.unstabilise(np.array(position))
        )
        return float(distances[(logs + np.log(self.noise.variance(rates)) / 2 > -32.5)[:-1].sum()])

    def _count_rule(self, noise: Counts) -> tuple[Array, Array]:
        """Return every small count, blended into the trapezoid rule where the noise is wide."""
        lowest, highest = noise.count_range(noise.unstabilise(np.array([self.low, self.high])))
        first, last = lowest[0], highest[1]
        if last - first < 400:
            return np.arange(first, last + 1), np.ones(int(last - first) + 1)

        def position(count: Array | float) -> Array:
            return noise.stabilise(np.asarray(count) / noise.window)

        # Each rule is exact for its share of the sum if the shares vary smoothly on its scale.
        candidates = np.arange(1.0, 200)
        smooth = self.step * np.sqrt(noise.variance(candidates / noise.window)) >= 1
        if not smooth.any():
            return np.arange(first, last + 1), np.ones(int(last - first) + 1)
        start, width = float(position(candidates[smooth][0])), 20 * self.step
        end = float(noise.stabilise(np.array(noise.rate_range[1])))

        def share(at: Array) -> Array:
            return ndtr(15 * ((np.minimum(at, end - at) - start) / width - 0.5))

        zone = float(np.ceil(noise.mean(noise.unstabilise(np.array(min(start + width, end))))))
        top = noise.response_range[1]
        counts = np.arange(first, min(zone, last) + 1) if first <= zone else np.empty(0)
        if last >= top - zone:
            counts = np.union1d(counts, np.arange(max(first, top - zone), last + 1))
        even, weights = self._even_rule(
            max(float(position(first)), start), min(float(position(last)), end - start)
        )
        weights = np.append(1 - share(position(counts)), weights * share(position(even)))
        return np.append(counts, even)[weights > 0], weights[weights > 0]

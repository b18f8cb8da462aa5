"""Find the steps in a sequence of rates that is sorted by drive."""

import heapq
from itertools import pairwise

import numpy as np

from .._core.checks import Array
from ..noise import Noise

_MOST_STEPS = 40
_SHORTEST = 3


def divergence(noise: Noise, observed: Array, rate: Array) -> Array:
    """Return the log-likelihood per trial that is lost by predicting `rate` for this mean."""
    response = noise.mean(observed)
    return noise.log_likelihood(response, observed) - noise.log_likelihood(response, rate)


def find_steps(drive: Array, observed: Array, noise: Noise, scale: float) -> Array:
    """Return the indices at which runs of one rate start, followed by the number of trials.

    A step must gain log(trials) in log-likelihood, for noise of `scale` times the model's variance.
    """
    search = _Search(drive, observed, noise, scale * np.log(len(drive)))
    return search.prune(search.settle(search.prune(search.settle(search.split()))))


class _Search:
    def __init__(self, drive: Array, observed: Array, noise: Noise, price: float) -> None:
        self.noise, self.price, self.count = noise, price, len(drive)
        self.centre = observed.mean()
        self.sums = np.append(0, np.cumsum(observed - self.centre))
        self.may_cut = np.append(False, np.diff(drive) > 0)

    def level(self, start: Array | int, stop: Array | int) -> Array:
        mean = self.centre + (self.sums[stop] - self.sums[start]) / (stop - start)
        return np.clip(mean, *self.noise.rate_range)

    def gain(self, start: Array | int, cut: Array | int, stop: Array | int) -> Array:
        starts, stops = np.array([start, cut]), np.array([cut, stop])
        lost = divergence(self.noise, self.level(starts, stops), self.level(start, stop))
        return ((stops - starts) * lost).sum(axis=0)

    def excess(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return where a run may be cut, and how far the sum before each cut exceeds its share."""
        first = start + _SHORTEST
        cuts = first + np.flatnonzero(self.may_cut[first : max(stop - _SHORTEST + 1, first)])
        slope = (self.sums[stop] - self.sums[start]) / (stop - start)
        return cuts, self.sums[cuts] - self.sums[start] - slope * (cuts - start)

    def split(self) -> Array:
        """Cut by least squares, the most rewarding run first."""
        bounds, fresh = [0, self.count], [(0, self.count)]
        queue: list[tuple[float, int, int, int]] = []
        while len(bounds) < _MOST_STEPS + 2:
            for start, stop in fresh:
                cuts, excess = self.excess(start, stop)
                if cuts.size:
                    cut = cuts[np.argmax(excess**2 / ((cuts - start) * (stop - cuts)))]
                    heapq.heappush(queue, (-float(self.gain(start, cut, stop)), start, cut, stop))
            if not queue or -queue[0][0] < self.price:
                break
            _, start, cut, stop = heapq.heappop(queue)
            bounds.append(cut)
            fresh = [(start, cut), (cut, stop)]
        return np.sort(bounds)

    def settle(self, bounds: Array) -> Array:
        """Move each step to its likeliest place, given the levels on either side."""
        levels = self.level(bounds[:-1], bounds[1:])
        # The log-likelihood is linear in the response: two points show where two levels tie.
        forth = divergence(self.noise, levels[:-1], levels[1:])
        back = divergence(self.noise, levels[1:], levels[:-1])
        ties = levels[:-1] + np.diff(levels) * forth / np.maximum(forth + back, 1e-300)
        for i, (left, right) in enumerate(pairwise(levels)):
            cuts = self.excess(bounds[i], bounds[i + 2])[0]
            evidence = self.sums[cuts] - (ties[i] - self.centre) * cuts
            bounds[i + 1] = cuts[np.argmax(np.sign(left - right) * evidence)]
        return bounds

    def prune(self, bounds: Array) -> Array:
        """Drop the steps that do not pay their price."""
        while len(bounds) > 2:
            gains = self.gain(bounds[:-2], bounds[1:-1], bounds[2:])
            if gains.min() >= self.price:
                break
            bounds = np.delete(bounds, np.argmin(gains) + 1)
        return bounds

"""A mean response that is flat between steps, as an optimal neuron's is.

A spline blurs steps, which this places to the nearest trial.
"""

import heapq
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from .._core.checks import Array
from .._core.numerics import TINY
from ..tuning import Staircase
from .splines import SplineFit
from .trials import FOLDS, FoldedTrials

_MOST_STEPS = 40  # A curve that needs more is left to the spline.
_SHORTEST = 3  # Trials in a run, so that one odd response makes no step.


@dataclass(frozen=True)
class Steps:
    """The `curve` of the fit to all trials, the `errors` of its levels, and each trial's mean."""

    curve: Staircase
    errors: Array
    held_out: Array
    fitted: Array
    trials: FoldedTrials

    @classmethod
    def of(cls, drives: Array, rival: SplineFit, dispersion: float) -> Self | None:
        """Fit to `drives` of fits × trials, unless even the fitted trials prefer the `rival`."""
        trials, options = rival.trials, (dispersion, rival.is_monotone)
        curve, sizes = _staircase(drives[-1], np.argsort(drives[-1]), trials, *options)
        fitted, held_out = curve(drives[-1]), np.empty(drives.shape[1])
        gain = np.sum(trials.scores(fitted) - trials.scores(rival.fitted))
        if gain < 0 or not curve.thresholds.size:
            return None
        orders = np.argsort(drives[:FOLDS])
        for fold, rows in enumerate(trials.folds.members):
            drive, order = drives[fold % len(drives)], orders[fold % len(drives)]
            order = order[trials.folds.fold[order] != fold]
            held_out[rows] = _staircase(drive, order, trials, *options)[0](drive[rows])
        errors = np.sqrt(dispersion * trials.link.variance(curve.levels) / sizes)
        return cls(curve, errors, held_out, fitted, trials)

    @property
    def levels(self) -> tuple[Array, Array]:
        return self.curve.levels, self.errors

    @property
    def table(self) -> tuple[list[Array], Array]:
        steps = self.curve.thresholds
        return [np.c_[np.nextafter(steps, -np.inf), steps].ravel()], self.curve.levels.repeat(2)[
            1:-1
        ]


def _staircase(
    drive: Array, order: Array, trials: FoldedTrials, dispersion: float, monotone: bool
) -> tuple[Staircase, Array]:
    """Return the curve of the trials in `order`, and the weight of those on each level.

    A step must gain log(trials) in log-likelihood.
    """
    from scipy.optimize import isotonic_regression

    search = _StepSearch(drive[order], trials, order, dispersion * np.log(len(order)))
    bounds = search.prune(search.settle(search.prune(search.settle(search.split()))))
    sizes, levels = np.diff(search.sizes[bounds]), search.level(bounds[:-1], bounds[1:])
    # Half a trial at the overall mean keeps a level without spikes above 0.
    levels += (trials.mean - levels) * trials.link.has_floor / (2 * np.diff(bounds))
    if monotone:
        rises = bool(levels[-1] > levels[0])
        levels = isotonic_regression(levels, weights=sizes, increasing=rises).x
    below, above = drive[order[bounds[1:-1] - 1]], drive[order[bounds[1:-1]]]
    return Staircase(np.maximum((below + above) / 2, np.nextafter(below, np.inf)), levels), sizes


class _StepSearch:
    """Finds the trials at which runs of one mean start, among those in `order` of their `drive`."""

    def __init__(self, drive: Array, trials: FoldedTrials, order: Array, price: float) -> None:
        self.link, self.price, self.count, self.centre = trials.link, price, len(drive), trials.mean
        weights = trials.weights[order]
        self.sizes = np.append(0, np.cumsum(weights))
        self.sums = np.append(0, np.cumsum(weights * (trials.responses[order] - self.centre)))
        # Equal windows may differ by the order in which BLAS summed them.
        self.cuts = 1 + np.flatnonzero(np.diff(drive) > 1e-9)

    def level(self, start: Array | int, stop: Array | int) -> Array:
        rise = (self.sums[stop] - self.sums[start]) / (self.sizes[stop] - self.sizes[start])
        return self.link.inside(self.centre + rise)

    def _divergence(self, mean: Array, other: Array) -> Array:
        return self.link.log_likelihood(mean, mean) - self.link.log_likelihood(mean, other)

    def gain(self, start: Array | int, cut: Array | int, stop: Array | int) -> Array:
        starts, stops = np.array([start, cut]), np.array([cut, stop])
        lost = self._divergence(self.level(starts, stops), self.level(start, stop))
        return ((self.sizes[stops] - self.sizes[starts]) * lost).sum(axis=0)

    def _cuts_within(self, start: int, stop: int) -> Array:
        first, last = self.cuts.searchsorted([start + _SHORTEST, stop - _SHORTEST + 1])
        return self.cuts[first:last]

    def split(self) -> Array:
        """Cut by least squares, the most rewarding run first."""
        bounds, fresh = [0, self.count], [(0, self.count)]
        queue: list[tuple[float, int, int, int]] = []
        while len(bounds) < _MOST_STEPS + 2:
            for start, stop in fresh:
                if (cuts := self._cuts_within(start, stop)).size:
                    whole = self.sizes[stop] - self.sizes[start]
                    share = (self.sizes[cuts] - self.sizes[start]) / whole
                    excess = self.sums[cuts] - self.sums[start]
                    excess -= share * (self.sums[stop] - self.sums[start])
                    cut = cuts[np.argmax(excess**2 / (share * (1 - share)))]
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
        forth = self._divergence(levels[:-1], levels[1:])
        back = self._divergence(levels[1:], levels[:-1])
        ties = levels[:-1] + np.diff(levels) * forth / np.maximum(forth + back, TINY)
        for i, (left, right) in enumerate(pairwise(levels)):
            cuts = self._cuts_within(bounds[i], bounds[i + 2])
            evidence = self.sums[cuts] - (ties[i] - self.centre) * self.sizes[cuts]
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

"""Fit a tuning curve of any shape to rates observed at known drives.

Two kinds compete. A penalised spline suits most neurons, but it blurs the steps of an optimal one,
which a staircase places to the nearest trial. The steps also show the spline where to put knots.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from .._core.checks import Array
from ..noise import Noise
from ..tuning import Curve, Spline, Staircase
from .smoother import Smoother
from .steps import divergence, find_steps

_BINS = 400
_STEP_COST = 6.0  # Fitting a step's place to noise gains far more than an ordinary parameter does.
_MOST_KNOTS = 120
_REFINEMENTS = 4
_MISS = 12  # The excess of χ² that shows a misfit.


@dataclass(frozen=True)
class Fit:
    """A curve, and what it costs.

    Attributes:
        curve: The rate at each drive.
        loss: Minus the log-likelihood.
        parameters: The effective number of parameters.
        levels: Fitted rates along the recorded drives.
        errors: Their standard errors.
        knots: The drives between which the curve has one free parameter.
    """

    curve: Curve
    loss: float
    parameters: float
    levels: Array
    errors: Array
    knots: Array

    def cost(self, scale: float) -> float:
        """Return the loss to expect on new trials, if the noise is `scale` times the model's."""
        return self.loss / scale + self.parameters


class Trials:
    """Observed rates, sorted by their drive."""

    def __init__(self, drive: Array, observed: Array, noise: Noise) -> None:
        self.order = np.argsort(drive)
        self.drive, self.observed, self.noise = drive[self.order], observed[self.order], noise

    def _starts(self, shares: Array) -> Array:
        """Return the edges of groups that start near these shares and never part equal drives."""
        count = len(self.drive)
        starts = np.searchsorted(self.drive, self.drive[(shares * (count - 1)).astype(int)])
        ends = np.searchsorted(self.drive, self.drive[starts], side="right")
        return np.unique(np.concatenate([[0, count], starts, ends[ends - starts > 1]]))

    def _pool(self, edges: Array) -> tuple[Array, Array, Array]:
        """Return the size, middle drive and mean rate of each group."""
        sizes, first = np.diff(edges), self.drive[edges[:-1]]
        drives = first + np.add.reduceat(self.drive - np.repeat(first, sizes), edges[:-1]) / sizes
        rates = np.add.reduceat(self.observed, edges[:-1]) / sizes
        drives = np.minimum(drives, self.drive[edges[1:] - 1])
        return sizes, drives, np.clip(rates, *self.noise.rate_range)

    @cached_property
    def scale(self) -> float:
        """The variance between neighbouring trials, over the model's."""
        sizes, _, rates = self._pool(self._starts(np.linspace(0, 1, 20)[:-1]))
        rates += (self.observed.mean() - rates) / sizes  # No count is ever quite certain.
        expected = np.average(1 / self.noise.fisher(rates), weights=sizes)
        found = np.mean(np.diff(self.observed) ** 2) / 2
        return float(np.clip(found / expected, 1e-14, 1e14))

    @cached_property
    def steps(self) -> Array:
        """The edges of the runs of one rate."""
        return find_steps(self.drive, self.observed, self.noise, self.scale)

    def _loss(self, curve: Curve) -> float:
        logs = self.noise.log_likelihood(self.noise.mean(self.observed), curve(self.drive))
        return -float(logs.sum())

    @cached_property
    def staircase(self) -> Fit:
        """The best curve that is flat between steps."""
        sizes, _, levels = self._pool(self.steps)
        below, above = self.drive[self.steps[1:-1] - 1], self.drive[self.steps[1:-1]]
        thresholds = np.maximum((below + above) / 2, np.nextafter(below, np.inf))
        errors = np.sqrt(self.scale / (sizes * self.noise.fisher(levels)))
        parameters = 1 + _STEP_COST * len(thresholds)
        curve = Staircase(thresholds, levels)
        return Fit(curve, self._loss(curve), parameters, levels, errors, thresholds)

    @cached_property
    def _bins(self) -> tuple[Array, Array, Array]:
        """Pooled trials: finely in the tails, where drives are far apart, and around steps."""
        shares = (1 - np.cos(np.linspace(0, np.pi, _BINS))) / 2
        offsets = np.array([-32, -16, -8, -4, 0, 4, 8, 16, 32])
        near_steps = (self.steps[1:-1, None] + offsets).ravel() / len(self.drive)
        return self._pool(self._starts(np.clip(np.append(shares, near_steps), 0, 1)))

    def _first_knots(self) -> Array:
        """Return bins spread over the drive's normal scores, and more where steps are dense."""
        sizes = self._bins[0]
        ranks = np.cumsum(sizes) - sizes / 2
        spread = 2 * ndtri(0.002 + 0.996 * ranks / len(self.drive))
        steps = np.interp(ranks, self.steps, np.arange(len(self.steps)))
        position = spread + steps * min(1.5, 24 / len(self.steps))
        marks = np.linspace(position[0], position[-1], int(np.ptp(position)) + 2)
        return np.unique(np.rint(np.interp(marks, position, np.arange(len(sizes))))).astype(int)

    @cached_property
    def spline(self) -> Fit:
        """The best smooth curve. Knots are added wherever it misses the trials."""
        sizes, drives, rates = self._bins
        if len(drives) < 3 or not np.ptp(rates):
            return self.staircase
        smoother = Smoother(self.noise, drives, sizes / self.scale, rates)
        knots, levels = self._first_knots(), self.staircase.curve(drives)
        for _ in range(_REFINEMENTS):
            levels, errors, parameters = smoother.solve(drives[knots], levels)
            misses = 2 * smoother.weights * divergence(self.noise, rates, levels) - 1
            spans = np.diff(knots)
            missed = np.add.reduceat(misses, knots[:-1]) > _MISS + 3 * np.sqrt(2 * spans)
            missed |= np.maximum.reduceat(misses, knots[:-1]) > _MISS
            added = (knots[:-1] + spans // 2)[missed & (spans > 1)]
            if not 0 < len(added) <= _MOST_KNOTS - len(knots):
                break
            knots = np.union1d(knots, added)
        # Where the spline still overshoots its own trials, it is unsure by at least that much.
        errors = np.maximum(errors, np.abs(rates - levels) * (misses > _MISS))
        curve = Spline(drives, levels)
        return Fit(curve, self._loss(curve), parameters, levels, errors, drives[knots[1:-1]])

    @property
    def best(self) -> Fit:
        """The curve that should predict new trials best."""
        return min(self.spline, self.staircase, key=lambda fit: fit.cost(self.scale))

"""Fit a tuning curve of any shape to rates observed at known drives.

Two kinds compete. A penalised spline suits most neurons, but it blurs the steps of an optimal one,
which a staircase places to the nearest trial. The steps also show the spline where to put knots.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtri

from ..._ground.checks import Array
from ...noise import Noise
from ...tuning import Curve, Spline, Staircase
from ._steps import divergence, find_steps

_BINS = 400
_STEP_COST = 6.0  # Fitting a step's place to noise gains far more than an ordinary parameter does.
_STRENGTHS = np.logspace(-7, 7, 57)[:, None]


@dataclass(frozen=True)
class Fit:
    """A curve, and what it costs.

    Attributes:
        curve: The rate at each drive.
        loss: Minus the log-likelihood.
        parameters: The effective number of parameters.
        levels: Fitted rates along the recorded drives.
        errors: Their standard errors.
    """

    curve: Curve
    loss: float
    parameters: float
    levels: Array
    errors: Array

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
        expected = np.average(1 / self.noise.fisher(rates), weights=sizes)
        found = np.mean(np.diff(self.observed) ** 2) / 2
        return float(np.clip(found / expected, 1e-14, 1e14))

    @cached_property
    def steps(self) -> Array:
        """The edges of the runs of one rate."""
        return find_steps(self.drive, self.observed, self.noise, self.scale)

    def _fit(self, curve: Curve, parameters: float, levels: Array, errors: Array) -> Fit:
        logs = self.noise.log_likelihood(self.noise.mean(self.observed), curve(self.drive))
        return Fit(curve, -float(logs.sum()), parameters, levels, errors)

    @cached_property
    def staircase(self) -> Fit:
        """The best curve that is flat between steps."""
        sizes, _, levels = self._pool(self.steps)
        below, above = self.drive[self.steps[1:-1] - 1], self.drive[self.steps[1:-1]]
        thresholds = np.maximum((below + above) / 2, np.nextafter(below, np.inf))
        errors = np.sqrt(self.scale / (sizes * self.noise.fisher(levels)))
        parameters = 1 + _STEP_COST * len(thresholds)
        return self._fit(Staircase(thresholds, levels), parameters, levels, errors)

    @cached_property
    def _bins(self) -> tuple[Array, Array, Array]:
        """Pooled trials: finely in the tails, where drives are far apart, and around steps."""
        shares = (1 - np.cos(np.linspace(0, np.pi, _BINS))) / 2
        offsets = np.array([-32, -16, -8, -4, 0, 4, 8, 16, 32])
        near_steps = (self.steps[1:-1, None] + offsets).ravel() / len(self.drive)
        return self._pool(self._starts(np.clip(np.append(shares, near_steps), 0, 1)))

    @cached_property
    def knots(self) -> Array:
        """Knots spread over the normal scores of the drive, and more where steps are dense."""
        sizes, drives, _ = self._bins
        ranks = np.cumsum(sizes) - sizes / 2
        spread = 2 * ndtri(0.002 + 0.996 * ranks / len(self.drive))
        steps = np.interp(ranks, self.steps, np.arange(len(self.steps)))
        position = spread + steps * min(1.5, 24 / len(self.steps))
        marks = np.linspace(position[0], position[-1], int(np.ptp(position)) + 2)
        chosen = np.rint(np.interp(marks, position, np.arange(len(drives)))).astype(int)
        return drives[np.unique(chosen)]

    @cached_property
    def spline(self) -> Fit:
        """The best smooth curve."""
        from scipy.interpolate import BSpline

        sizes, drives, rates = self._bins
        if len(drives) < 3 or not np.ptp(rates):
            return self.staircase
        knots = np.pad(self.knots, 3, mode="edge")
        basis = BSpline(knots, np.eye(len(knots) - 4), 3)(drives)
        smoother = _Smoother(self.noise, basis, _roughness(knots), sizes / self.scale, rates)
        levels, errors, parameters = smoother.solve(self.staircase.curve(drives))
        return self._fit(Spline(drives, levels), parameters, levels, errors)

    @property
    def best(self) -> Fit:
        """The curve that should predict new trials best."""
        return min(self.spline, self.staircase, key=lambda fit: fit.cost(self.scale))


def _roughness(knots: Array) -> Array:
    """Return a penalty on changes of slope, each measured over the local spacing of the knots."""
    gaps = knots[4:-1] - knots[1:-4]
    slopes = np.diff(np.eye(len(gaps) + 1), axis=0) / gaps[:, None]
    bends = np.diff(slopes, axis=0) / (1 / gaps[:-1] + 1 / gaps[1:])[:, None]
    return bends.T @ bends


class _Smoother:
    """Penalised Fisher scoring, in a coordinate that keeps the rate within the noise's range."""

    def __init__(
        self, noise: Noise, basis: Array, roughness: Array, weights: Array, observed: Array
    ) -> None:
        self.noise, self.basis, self.roughness = noise, basis, roughness
        self.weights, self.observed = weights, observed
        self.low, self.high = noise.rate_range
        self.centre, self.unit = np.average(observed, weights=weights), np.ptp(observed)

    def _coordinate(self, rate: Array) -> Array:
        if np.isinf(self.low):
            return (rate - self.centre) / self.unit
        rate = rate + 0.02 * (self.centre - rate)
        if np.isinf(self.high):
            return np.log(rate - self.low)
        return logit((rate - self.low) / (self.high - self.low))

    def _rate(self, coordinate: Array) -> tuple[Array, Array]:
        """Return the rate and its derivative."""
        if np.isinf(self.low):
            return self.centre + self.unit * coordinate, np.full_like(coordinate, self.unit)
        if np.isinf(self.high):
            rise = np.exp(np.clip(coordinate, -30, 50))
            return self.low + rise, rise
        share, span = expit(np.clip(coordinate, -25, 25)), self.high - self.low
        return self.low + span * share, span * share * (1 - share)

    def solve(self, start: Array) -> tuple[Array, Array, float]:
        """Return the rates, their standard errors and the effective number of parameters."""
        steps = np.diff(np.eye(self.basis.shape[1]), axis=0)
        anchor = 0.03 * steps.T @ steps  # Keeps the coordinate finite where no spike ever falls.
        coordinate, previous = self._coordinate(start), np.inf
        for _ in range(1 if np.isinf(self.low) else 20):
            rate, slope = self._rate(coordinate)
            weights = self.weights * self.noise.fisher(rate) * slope**2
            target = coordinate + (self.observed - rate) / slope
            curvature = self.basis.T * weights @ self.basis
            pull = self.basis.T @ (weights * target)
            root = _posterior_root(curvature + anchor, self.roughness, pull)
            move = self.basis @ (root @ (pull @ root)) - coordinate
            coordinate = coordinate + np.clip(move, -3, 3)
            loss = self.weights @ divergence(self.noise, self.observed, self._rate(coordinate)[0])
            if abs(previous - loss) < 0.2:
                break
            previous = loss
        rate, slope = self._rate(coordinate)
        variances = ((self.basis @ root) ** 2).sum(axis=1)
        return rate, slope * np.sqrt(variances), float(weights @ variances)


def _posterior_root(curvature: Array, penalty: Array, pull: Array) -> Array:
    """Return R with R Rᵀ = (curvature + λ penalty)⁻¹, for the λ of greatest marginal likelihood."""
    from scipy.linalg import eigh

    penalty = penalty * np.trace(curvature) / np.trace(penalty)
    shares, axes = eigh(penalty, curvature + penalty, check_finite=False)
    shares = np.clip(shares, 0, 1 - 1e-15)
    shares[:2] = 0  # Straight lines are free.
    precisions = 1 - shares + _STRENGTHS * shares
    explained = ((pull @ axes)[2:] ** 2 / precisions[:, 2:]).sum(axis=1)
    evidence = explained - np.log(precisions[:, 2:] / _STRENGTHS).sum(axis=1)
    return axes / np.sqrt(precisions[np.argmax(evidence)])

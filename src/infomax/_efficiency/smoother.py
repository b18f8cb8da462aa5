"""A cubic spline through binned rates, as smooth as the data ask for."""

import numpy as np
from scipy.special import expit, logit

from .._core.checks import Array
from ..noise import Noise
from .steps import divergence

_STRENGTHS = np.logspace(-7, 7, 57)[:, None]


def _roughness(knots: Array) -> Array:
    """Return a penalty on changes of slope, each measured over the local spacing of the knots."""
    gaps = knots[4:-1] - knots[1:-4]
    slopes = np.diff(np.eye(len(gaps) + 1), axis=0) / gaps[:, None]
    bends = np.diff(slopes, axis=0) / (1 / gaps[:-1] + 1 / gaps[1:])[:, None]
    return bends.T @ bends


class Smoother:
    """Penalised Fisher scoring, in a coordinate that keeps the rate within the noise's range."""

    def __init__(self, noise: Noise, drives: Array, weights: Array, observed: Array) -> None:
        self.noise, self.drives, self.weights, self.observed = noise, drives, weights, observed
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

    def solve(self, knots: Array, start: Array) -> tuple[Array, Array, float]:
        """Return the rates, their standard errors and the effective number of parameters."""
        from scipy.interpolate import BSpline

        knots = np.pad(knots, 3, mode="edge")
        basis, roughness = BSpline(knots, np.eye(len(knots) - 4), 3)(self.drives), _roughness(knots)
        steps = np.diff(np.eye(basis.shape[1]), axis=0)
        anchor = 0.03 * steps.T @ steps  # Keeps the coordinate finite where no spike ever falls.
        coordinate, previous = self._coordinate(start), np.inf
        for _ in range(1 if np.isinf(self.low) else 20):
            rate, slope = self._rate(coordinate)
            weights = self.weights * self.noise.fisher(rate) * slope**2
            target = coordinate + (self.observed - rate) / slope
            curvature = basis.T * weights @ basis
            pull = basis.T @ (weights * target)
            root = _posterior_root(curvature + anchor, roughness, pull)
            move = basis @ (root @ (pull @ root)) - coordinate
            coordinate = coordinate + np.clip(move, -3, 3)
            loss = self.weights @ divergence(self.noise, self.observed, self._rate(coordinate)[0])
            if abs(previous - loss) < 0.2:
                break
            previous = float(loss)
        rate, slope = self._rate(coordinate)
        variances = ((basis @ root) ** 2).sum(axis=1)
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

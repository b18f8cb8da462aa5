"""Responses dealt into folds, and the held-out likelihood by which one fit beats another.

Every model is fitted `FITS` times at once: once without each fold, and last to all trials.
Arrays have those fits on their first axis and trials on their last.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from .._core.checks import Array

FOLDS = 5  # Each held-out fit sees four fifths of the trials. More folds cost time.
FITS = FOLDS + 1
RUNS = 100  # Of successive trials, dealt to the folds whole, so that few have a twin in a fit.
_BLOCKS_PER_RUN = 4  # At least, so that most trials are further than a block from a run's end.
_NEGLIGIBLE = 5e-5  # In nats a trial: a twentieth of the sampling error of 200,000 trials.
_MISFIT = 2  # Standard errors of χ². A false alarm costs only time.
_LEAST_LOG = -20.0  # A mean of 2e-9, which no recording can tell from 0.


@dataclass(frozen=True)
class Link:
    """The coordinate in which a mean response is smoothed, and the likelihood that goes with it.

    That is Gaussian for a mean without limits, Poisson above a floor of 0, and binomial from 0 to
    1. Each estimates the mean rightly whatever the true noise is (Wedderburn's quasi-likelihood).
    """

    has_floor: bool
    has_ceiling: bool = False

    def mean(self, coordinate: Array) -> Array:
        if not self.has_floor:
            return coordinate
        coordinate = np.clip(coordinate, _LEAST_LOG, -_LEAST_LOG)
        return expit(coordinate) if self.has_ceiling else np.exp(coordinate)

    def inside(self, mean: Array) -> Array:
        """Return the nearest means that have a coordinate."""
        if not self.has_floor:
            return mean
        least = np.exp(_LEAST_LOG)
        return np.clip(mean, least, 1 - least if self.has_ceiling else None)

    def coordinate(self, mean: Array) -> Array:
        mean = self.inside(mean)
        if not self.has_floor:
            return mean
        return np.log(mean / (1 - mean) if self.has_ceiling else mean)

    def variance(self, mean: Array) -> Array:
        """Return the likelihood's variance, which is also the mean's slope in the coordinate."""
        if not self.has_floor:
            return np.ones_like(mean)
        return mean * (1 - mean) if self.has_ceiling else mean

    def log_likelihood(self, response: Array, mean: Array) -> Array:
        """Return it up to a term in the response alone, which leaves it linear in the response."""
        mean = self.inside(mean)
        if not self.has_floor:
            return (response - mean / 2) * mean
        return response * self.coordinate(mean) + (np.log1p(-mean) if self.has_ceiling else -mean)


@dataclass(frozen=True)
class Folds:
    """Which `run` of successive trials, and which `fold`, each trial belongs to."""

    run: Array
    fold: Array

    @classmethod
    def dealt(cls, count: int, block: int | None, rng: np.random.Generator) -> "Folds":
        length = min(max(count // RUNS, _BLOCKS_PER_RUN * (block or 0), 1), count // (2 * FOLDS))
        run = np.arange(count) // length
        turns = np.tile(np.arange(FOLDS), (run[-1] // FOLDS + 1, 1))
        return cls(run, rng.permuted(turns, axis=1).ravel()[run])

    @cached_property
    def members(self) -> list[Array]:
        """The trials of each fold."""
        return [np.flatnonzero(self.fold == fold) for fold in range(FOLDS)]

    @cached_property
    def _unseen(self) -> Array:
        return self.fold * len(self.fold) + np.arange(len(self.fold))

    def held_out(self, values: Array) -> Array:
        """Return each trial's value in the fit that did not see it. Fits may share one row."""
        return values[0] if len(values) == 1 else values.ravel()[self._unseen]

    def total(self, gains: Array) -> tuple[float, float]:
        """Return the sum of the trials' gains in log-likelihood, and its standard error."""
        sums = np.bincount(self.run, gains)
        return float(sums.sum()), float(sums.std() * np.sqrt(len(sums)))

    def favour(self, gains: Array) -> bool:
        """Return whether gains justify the richer model: by a standard error and one nat."""
        gain, error = self.total(gains)
        return gain > error + 1


@dataclass(frozen=True)
class FoldedTrials:
    """What a mean response is fitted to.

    Attributes:
        responses: In the units of `link`.
        link: See `Link`.
        folds: See `Folds`.
        weights: The link's variance over the noise's, up to a factor, for each trial.
        clustering: By what factor correlated trials raise the variance of a fit.
    """

    responses: Array
    link: Link
    folds: Folds
    weights: Array
    clustering: float = 1.0

    @cached_property
    def seen(self) -> Array:
        """Each trial's weight in each fit."""
        return (self.folds.fold != np.arange(FITS)[:, None]) * self.weights

    @cached_property
    def mean(self) -> float:
        return float(self.weights @ self.responses / self.weights.sum())

    @property
    def negligible(self) -> float:
        """A gain in log-likelihood too small to seek: a little over a parameter's by chance."""
        return 0.5 + _NEGLIGIBLE * len(self.responses)

    def dispersion(self, means: Array) -> float:
        """Return the variance of the responses around `means`, over that which the link expects."""
        found = self.weights @ (self.responses - means) ** 2
        expected = self.weights @ (self.link.variance(self.link.inside(means)) / self.weights)
        return self.clustering * max(float(found / expected), np.finfo(float).eps)

    def shows_misfit(self, means: Array, groups: Array, parameters: float) -> bool:
        """Return whether χ² over these `groups` of trials calls for a richer model."""
        misses = np.bincount(groups, self.weights * (self.responses - means))
        variances = np.bincount(groups, self.weights * self.link.variance(means))
        squares = misses[variances > 0] ** 2 / variances[variances > 0]
        expected = max(len(squares) - parameters, 1)
        chance = expected + _MISFIT * np.sqrt(2 * expected)
        return bool(squares.sum() > chance * self.dispersion(means))

    def scores(self, means: Array) -> Array:
        """Return each trial's log-likelihood, times the dispersion."""
        return self.weights * self.link.log_likelihood(self.responses, means)

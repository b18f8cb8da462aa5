"""Find the filters that keep the most information, together with the nonlinearity on them.

These are maximally informative dimensions, found as the maximum of a likelihood (Williamson, Sahani
and Pillow 2015). Filters are orthonormal in white coordinates, as fits × filters × coordinates.
"""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from .._core.checks import Array
from .._core.numerics import TINY
from .inputs import Inputs
from .pooling import PooledCurve
from .priors import FilterPrior, learn_prior
from .splines import SplineFit
from .steps import Steps
from .trials import FITS, FOLDS, FoldedTrials

_MOST_ROUNDS = 60
_LEARNING_ROUNDS = 2  # The prior is learnt in these, and then held so that the search can settle.
_PATIENCE = 2  # Rounds in a row that may fail to predict held-out trials better.
_LONGEST_TURN = 1.0  # The tangent of the angle by which a filter may turn in one round.


@dataclass(frozen=True)
class Cascade:
    """Filters and a nonlinearity: a model of the mean response.

    Attributes:
        filters: None if the drives are the standardised inputs themselves, and every fit's.
        drives: Fits × filters × trials.
        shape: The nonlinearity.
        prior: What was expected of the filters.
        precision: How well the trials determine each filter's coordinates.
        converged: Whether the filters settled.
    """

    filters: Array | None
    drives: Array
    shape: SplineFit | PooledCurve | Steps
    prior: FilterPrior | None = None
    precision: Array | None = None
    converged: bool = True

    @cached_property
    def _scores(self) -> Array:
        return self.shape.trials.scores(self.shape.held_out)

    @cached_property
    def dispersion(self) -> float:
        return self.shape.trials.dispersion(self.shape.held_out)

    def gains_over(self, other: "Cascade") -> Array:
        """Return how much likelier each held-out trial is under this model, in nats."""
        return (self._scores - other._scores) / min(self.dispersion, other.dispersion)

    def beats(self, other: "Cascade") -> bool:
        return self.shape.trials.folds.favour(self.gains_over(other))


def descend(inputs: Inputs, start: Cascade) -> Cascade:
    """Alternate Gauss–Newton steps on the filters with fits of the nonlinearity.

    Each step is the best within the span of the filters, the last step, and their shrunken
    estimate. For a Gaussian stimulus that estimate alone is Newton's.
    """
    if start.filters is None or start.filters.shape[1] == inputs.size:
        return start
    filters, drives, shape, prior = start.filters, start.drives, start.shape, start.prior
    assert not isinstance(shape, Steps)
    best, stalled = start, 0
    last: list[tuple[Array, Array]] = []
    settled = shape.trials.negligible
    for count in range(_MOST_ROUNDS):
        residuals, slopes = shape.linearised()
        gradient = inputs.gather(slopes * residuals[:, None])
        precision = np.vecdot(slopes, slopes)[..., None] + 1
        estimates = filters + gradient / precision
        if count < _LEARNING_ROUNDS or prior is None:
            prior = learn_prior(inputs, estimates, precision)
        if best is start:
            best = start = replace(start, prior=prior, precision=precision)
        shrunken = prior.shrink(estimates, precision)
        if _turn(shrunken, filters, precision) < settled:
            return best
        parts = [(filters, drives), (shrunken, inputs.project(shrunken)), *last]
        step, change = _best_step(parts, gradient, slopes, prior)
        last, small = [(step, change)], _turn(step, filters, precision) < settled
        mixing = _orthonormaliser(filters + step)
        filters, drives = mixing @ (filters + step), _mixed(mixing, drives + change)
        shape = shape.refitted(drives, shape.trials)
        moved = Cascade(filters, drives, shape, prior, precision)
        gain = moved.gains_over(best).sum()
        best = moved if gain > 0 else best
        stalled = 0 if gain > settled else stalled + 1
        if small or stalled == _PATIENCE:
            return best
    return replace(best, converged=False)


def _best_step(
    parts: list[tuple[Array, Array]], gradient: Array, slopes: Array, prior: FilterPrior
) -> tuple[Array, Array]:
    """Return the step from the first of `parts` to their best sum, in filters and in drives."""
    filters, drives = zip(*parts, strict=True)
    effects = np.stack([np.einsum("fkn,fkn->fn", slopes, each) for each in drives], axis=1)
    flat = np.stack(filters, axis=1).reshape(FITS, len(parts), -1)
    pulled = np.stack([prior.pull(each) for each in filters], axis=1).reshape(flat.shape)
    curvature, unit = effects @ effects.mT, np.eye(len(parts))
    pull = np.vecdot(flat, gradient.reshape(FITS, 1, -1)) + curvature[:, 0]
    curvature = (curvature + flat @ pulled.mT) * (1 + 1e-9 * unit) + 1e-9 * unit
    sizes = np.linalg.solve(curvature, pull[..., None]) - unit[:, :1]
    step = (sizes.mT @ flat).reshape(gradient.shape)
    longest = np.linalg.norm(step, axis=2, keepdims=True).max(axis=1, keepdims=True)
    share = np.minimum(_LONGEST_TURN / (longest + TINY), 1)
    changes = (share * sizes[:, index, None] * each for index, each in enumerate(drives))
    return share * step, reduce(np.add, changes)


def _mixed(mixing: Array, drives: Array) -> Array:
    return mixing * drives if mixing.shape[1] == 1 else mixing @ drives


def _turn(step: Array, filters: Array, precision: Array) -> float:
    """Return the gain in log-likelihood that a step out of the filters' span stands for."""
    across = step - step @ filters.mT @ filters
    return float(np.sum(precision * across**2) / (2 * FITS))


def _orthonormaliser(filters: Array) -> Array:
    """Return the matrix that makes each fit's filters orthonormal while turning them least."""
    sizes, axes = np.linalg.eigh(filters @ filters.mT)
    return axes / np.sqrt(np.maximum(sizes, 1e-12 * sizes[:, -1:]) + TINY)[:, None] @ axes.mT


def aligned(filters: Array) -> Array:
    """Return orthonormal filters of the same span, turned in each fit to match the last fit's."""
    filters = _orthonormaliser(filters) @ filters
    left, _, right = np.linalg.svd(filters[-1] @ filters.mT)
    return left @ right @ filters


def triggered_average(inputs: Inputs, trials: FoldedTrials) -> tuple[Array, float]:
    """Return the shrunken response-triggered average, and its held-out score in standard errors."""
    residuals = trials.responses - trials.mean
    counts = trials.seen.sum(axis=1)[:, None, None]
    averages = inputs.gather((trials.seen * residuals)[:, None]) / (counts * residuals.std())
    filters = learn_prior(inputs, averages, counts).shrink(averages, counts)
    filters /= np.linalg.norm(filters, axis=2, keepdims=True) + TINY
    unseen = (counts * averages)[-1] - (counts * averages)[:-1]
    filters[~filters.any(axis=2), 0] = 1
    return filters, float(np.sum(filters[:-1] * unseen) / np.sqrt(counts[-1].item()))


def further_filters(
    inputs: Inputs, trials: FoldedTrials, residuals: Array, known: Array | None, most: int
) -> tuple[Array, Array]:
    """Return directions along which `residuals` depend on the stimulus to second order.

    They lie outside the span of the `known` filters, and come from the residual-triggered
    covariance. Each has a held-out score in standard errors, and the best come first.
    """
    basis, rows, x = inputs.coarse
    size, folds = len(basis), trials.folds.fold[rows]
    # Shrinking long windows keeps a few outliers from deciding the directions.
    weights = (trials.weights * residuals)[rows] / np.maximum(np.vecdot(x, x) / size, 1)
    weights = (weights - weights.mean()).astype(x.dtype)
    parts = [(x[folds == fold], weights[folds == fold]) for fold in range(FOLDS)]
    unseen = np.array([*(own.T * each @ own for own, each in parts), np.zeros((size, size))])
    seen = outside = unseen.sum(axis=0) - unseen
    if known is not None:
        within = np.linalg.qr((known @ basis.T).mT)[0]
        outside, most = seen - within @ (within.mT @ seen), min(most, size - known.shape[1])
    directions = np.linalg.eigh(outside @ outside.mT)[1][..., ::-1][..., :most]
    # The residuals follow the product of a direction with its partner, which may be a known one.
    partners = seen @ directions
    partners /= np.linalg.norm(partners, axis=1, keepdims=True) + TINY
    variances = 1 + np.sum(directions * partners, axis=1).mean(axis=0) ** 2
    scores = np.sum(directions * (unseen @ partners), axis=(0, 1))
    scores /= np.sqrt(variances * float(weights @ weights)) + TINY
    order = np.argsort(-scores)
    return directions.mT[:, order] @ basis, scores[order]

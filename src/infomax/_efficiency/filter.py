"""Fit the weights that turn a stimulus window into a drive, together with the curve."""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from .._core.statistics import principal_axes
from ..noise import Noise
from .curves import Trials
from .sharpen import sharpened

_MOST_ROUNDS = 40
_MOST_SHARPENINGS = 3
_SETTLED = 0.5  # A gain in log-likelihood that is no more than one parameter makes by chance.


@dataclass(frozen=True)
class Windows:
    """Stimulus windows in white coordinates: `white` = (x − `mean`) @ `axes`.

    `shrinkage` is the precision, in those coordinates, of a prior that expects every
    standardised input to weigh about the same.
    """

    white: Array
    mean: Array
    axes: Array
    shrinkage: Array

    @classmethod
    def of(cls, x: Array) -> "Windows":
        """Whiten `x`, dropping the directions in which it does not vary."""
        spans = np.ptp(x, axis=0)
        if not spans.any():
            raise InputError("The stimulus never changes, so there is nothing to encode.")
        mean = x.mean(axis=0)
        inverse = np.divide(1, spans, out=np.zeros_like(spans), where=spans > 0)
        scaled = (x - mean) * inverse
        covariance = scaled.T @ scaled / len(x)
        sd = np.where(spans > 0, np.sqrt(np.diag(covariance)), 1)
        variances, axes = principal_axes(covariance / np.outer(sd, sd), 1e-10)
        axes = axes / np.sqrt(variances) / sd[:, None]
        axes *= np.sign(axes[np.argmax(spans > 0)] + 1e-300)  # A single input keeps its sign.
        return cls(scaled @ axes, mean, axes * inverse[:, None], 1 / variances)


@dataclass(frozen=True)
class Filter:
    """A unit `direction` in white coordinates, and the trials along it."""

    direction: Array
    trials: Trials
    parameters: float = 0.0
    converged: bool = True


def project(white: Array, direction: Array) -> Array:
    """Return the drive, rounded so that equal windows tie whatever order BLAS sums them in."""
    return white[:, 0] * direction[0] if len(direction) == 1 else np.round(white @ direction, 11)


def fit_filter(
    white: Array, shrinkage: Array, observed: Array, noise: Noise, start: Array | None = None
) -> Filter:
    """Alternate between fitting the curve and a Gauss–Newton step on the direction."""

    def along(direction: Array) -> Filter:
        direction = direction / np.linalg.norm(direction)
        return Filter(direction, Trials(project(white, direction), observed, noise))

    if white.shape[1] == 1:
        return along(np.ones(1))
    best = along(_first_guess(white, shrinkage, observed) if start is None else start)
    for _ in range(_MOST_ROUNDS):
        step, prior, parameters, promise = _step(white, shrinkage, best)
        gain = 0.0
        for length in (1, 0.3) if promise > _SETTLED else ():
            moved = along(best.direction + length * step)
            scale = moved.trials.scale
            gain = best.trials.spline.cost(scale) - moved.trials.spline.cost(scale)
            gain += prior @ (best.direction**2 - moved.direction**2) / 2
            if gain > 0:
                best = moved
                break
        if gain < _SETTLED:
            break
    for _ in range(_MOST_SHARPENINGS):
        trials, scale = best.trials, best.trials.scale
        if len(trials.steps) < 3 or trials.staircase.cost(scale) > trials.spline.cost(scale) + 20:
            break
        moved = along(sharpened(white, best.direction, trials))
        # Aiming at the edges of chance steps gains about this much too.
        chance = len(best.direction) if trials.best is trials.spline else 1
        if moved.trials.staircase.cost(scale) + 2 * chance > trials.best.cost(scale):
            break
        best = moved
    return Filter(best.direction, best.trials, parameters, converged=gain < _SETTLED)


def _first_guess(white: Array, shrinkage: Array, observed: Array) -> Array:
    """Return the response-triggered average, or for a bump or a dip an axis of its covariance."""
    count, size = white.shape
    residual = (observed - observed.mean()) / (observed.std() or 1)
    average = residual @ white / count
    strength = 1.0
    for _ in range(20):
        kept = count / (count + strength * shrinkage)
        strength = min(kept.sum() / (shrinkage @ (kept * average) ** 2 + 1e-300), count)
    # Shrinking long windows keeps a few outliers from deciding the axes.
    weights = residual / np.maximum(np.einsum("ij,ij->i", white, white) / size, 1)
    axes = np.linalg.eigh(white.T * (weights - weights.mean()) @ white)[1]
    guesses = [kept * average + 1e-12, axes[:, 0], axes[:, -1]]

    def explained(direction: Array) -> float:
        groups = np.array_split(residual[np.argsort(white @ direction, kind="stable")], 12)
        return float(sum(group.sum() ** 2 / len(group) for group in groups))

    # By chance alone, an extreme axis explains about four times as much as the average does.
    chance = size * np.array([1, 4, 4])
    return guesses[np.argmax([explained(guess) for guess in guesses] - chance)]


def _step(white: Array, shrinkage: Array, fit: Filter) -> tuple[Array, Array, float, float]:
    """Return a step, the prior's precisions, the effective parameters and the expected gain."""
    trials, direction = fit.trials, fit.direction
    curve = trials.spline.curve
    rate, slope = curve(trials.drive), curve.derivative(trials.drive)
    precision = trials.noise.fisher(rate) / trials.scale
    weights = precision * slope**2
    # The curve absorbs whatever the windows between two knots share, so leave that out.
    x = white[trials.order]
    starts = np.unique(np.append(0, np.searchsorted(trials.drive, trials.spline.knots)))
    for part, share in zip(np.split(x, starts[1:]), np.split(weights, starts[1:]), strict=True):
        part -= share @ part / (share.sum() + 1e-300)
    gradient = (precision * slope * (trials.observed - rate)) @ x
    x *= np.sqrt(weights)[:, None]
    across = np.linalg.qr(direction[:, None], mode="complete")[0][:, 1:]
    curvature = across.T @ (x.T @ x) @ across
    penalty = across.T * shrinkage @ across
    # MacKay's rule: the prior's strength is the number of determined weights over their size.
    strength = parameters = float(len(direction))
    for _ in range(3):
        strength = (1 + parameters) / (shrinkage @ direction**2)
        inverse = np.linalg.inv(curvature + strength * penalty)
        parameters = float(np.sum(inverse * curvature))
    pull = (gradient - strength * shrinkage * direction) @ across
    step = inverse @ pull
    promise = float(pull @ step) / 2
    return across @ step / max(np.linalg.norm(step), 1), strength * shrinkage, parameters, promise

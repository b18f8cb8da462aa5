"""Fit the weights that turn a stimulus window into a drive, together with the curve."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import TINY
from .._core.statistics import whiten
from ..noise import Noise
from .curves import SortedTrials

_DEPENDENT = 1e-10  # Of the largest variance. Single precision leaves 1e-14 along an unused axis.
_SETTLED = 0.5  # A gain in log-likelihood that is no more than one parameter makes by chance.

# These were tuned on simulated neurons, like those of benchmarks/efficiency.py.
_MOST_ROUNDS = 40
_STEP_SIZES = (1, 0.3)  # Tried in turn. Each costs a fit of the curve.
_GUESS_GROUPS = 12  # Of trials along a first guess: enough to show a bump.
_CHANCE = np.array([1, 4, 4])  # Explained by chance per input: by the average, then by each axis.
_MOST_SHARPENINGS = 3
_NEARLY_STEPPED = 20  # In log-likelihood: a staircase so near the spline may win once it is aimed.
_NEAR = 0.2  # The share of the trials, those closest to a step, that decide the direction.
_NEAR_WIDTHS = 6  # Those trials span so many widths of a soft step, and no step moves further.
_STRAY = 1e-4  # The least relative likelihood of a level, so that no one trial decides.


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
        axes, _, variances = whiten(scaled.T @ scaled / len(x), _DEPENDENT)
        axes = np.where(axes[np.argmax(spans > 0)] < 0, -axes, axes)  # One input keeps its sign.
        return cls(scaled @ axes, mean, axes * inverse[:, None], 1 / variances)


@dataclass(frozen=True)
class FilterFit:
    """A unit `direction` in white coordinates, and the trials along it."""

    direction: Array
    trials: SortedTrials
    parameters: float = 0.0
    converged: bool = True


def project(white: Array, direction: Array) -> Array:
    """Return the drive, rounded so that equal windows tie whatever order BLAS sums them in."""
    return white[:, 0] * direction[0] if len(direction) == 1 else np.round(white @ direction, 11)


def fit_filter(
    white: Array, shrinkage: Array, observed: Array, noise: Noise, start: Array | None = None
) -> FilterFit:
    """Alternate between fitting the curve and a Gauss–Newton step on the direction."""

    def along(direction: Array) -> FilterFit:
        direction = direction / np.linalg.norm(direction)
        return FilterFit(direction, SortedTrials(project(white, direction), observed, noise))

    if white.shape[1] == 1:
        return along(np.ones(1))
    best = along(_first_guess(white, shrinkage, observed) if start is None else start)
    for _ in range(_MOST_ROUNDS):
        step, prior, parameters, promise = _step(white, shrinkage, best)
        gain = 0.0
        if promise <= _SETTLED:
            break
        for step_size in _STEP_SIZES:
            moved = along(best.direction + step_size * step)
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
        behind = trials.staircase.cost(scale) - trials.spline.cost(scale)
        if not trials.staircase.knots.size or behind > _NEARLY_STEPPED:
            break
        moved = along(_sharpened(white, best.direction, trials))
        # Aiming at the edges of chance steps gains about this much too.
        chance = len(best.direction) if trials.best is trials.spline else 1
        if moved.trials.staircase.cost(scale) + 2 * chance > trials.best.cost(scale):
            break
        best = moved
    return FilterFit(best.direction, best.trials, parameters, converged=gain < _SETTLED)


def _first_guess(white: Array, shrinkage: Array, observed: Array) -> Array:
    """Return the response-triggered average, or for a bump or a dip an axis of its covariance."""
    count, size = white.shape
    residual = (observed - observed.mean()) / (observed.std() or 1)
    average = residual @ white / count
    strength = 1.0
    for _ in range(20):
        kept = count / (count + strength * shrinkage)
        strength = min(kept.sum() / (shrinkage @ (kept * average) ** 2 + TINY), count)
    # Shrinking long windows keeps a few outliers from deciding the axes.
    weights = residual / np.maximum(np.einsum("ij,ij->i", white, white) / size, 1)
    axes = np.linalg.eigh(white.T * (weights - weights.mean()) @ white)[1]
    guesses = [kept * average + 1e-12, axes[:, 0], axes[:, -1]]

    def explained(direction: Array) -> float:
        ordered = residual[np.argsort(white @ direction, kind="stable")]
        groups = np.array_split(ordered, _GUESS_GROUPS)
        return float(sum(group.sum() ** 2 / len(group) for group in groups))

    return guesses[np.argmax([explained(guess) for guess in guesses] - size * _CHANCE)]


def _step(white: Array, shrinkage: Array, fit: FilterFit) -> tuple[Array, Array, float, float]:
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
        part -= share @ part / (share.sum() + TINY)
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


def _sharpened(white: Array, direction: Array, trials: SortedTrials) -> Array:
    """Return the direction along which the trials fall most cleanly onto the staircase's levels.

    A smooth curve's gradient gives out at a step. This is an ordinal regression with noisy labels.
    Its steps are soft, and they sharpen of their own accord as the direction improves.
    """
    from scipy.optimize import minimize

    noise, steps = trials.noise, trials.staircase.curve.breaks
    distance = np.abs(trials.drive[:, None] - steps).min(axis=1)
    near = np.flatnonzero(distance <= np.quantile(distance, _NEAR))
    softness = max(distance[near].max(), 1e-6) / _NEAR_WIDTHS
    x, drive = white[trials.order[near]], trials.drive[near]
    x = x - np.outer(drive, direction)
    logs = noise.log_likelihood(trials.responses[near, None], trials.staircase.levels)
    logs = (logs - logs.max(axis=1, keepdims=True)) / trials.scale
    chances = np.exp(logs) + _STRAY
    rises, size = np.diff(chances), len(direction)

    def loss(parameters: Array) -> tuple[float, Array]:
        tilt, shifts, sharpness = parameters[:size], parameters[size:-1], np.exp(parameters[-1])
        places = steps / softness + shifts
        order = np.argsort(places)
        beyond = sharpness * ((drive / softness + x @ tilt)[:, None] - places[order])
        passed = expit(beyond)
        likelihood = chances[:, 0] + (passed * rises).sum(axis=1)
        pull = rises * passed * (1 - passed) / likelihood[:, None]
        moves = -pull.sum(axis=0)[np.argsort(order)]
        gradient = np.append(
            sharpness * np.append(pull.sum(axis=1) @ x, moves), np.vdot(pull, beyond)
        )
        return -np.log(likelihood).sum(), -gradient

    start = np.zeros(size + len(steps) + 1)
    bounds = [(-_NEAR_WIDTHS, _NEAR_WIDTHS)] * (len(start) - 1) + [(-1, 4)]
    found = minimize(loss, start, jac=True, bounds=bounds, options={"maxiter": 50, "ftol": 1e-4}).x
    tilt = found[:size] - direction * (direction @ found[:size])
    return direction + softness * tilt

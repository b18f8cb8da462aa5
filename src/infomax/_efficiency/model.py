"""Fit a whole neuron to a recording, and predict each trial from the others."""

from dataclasses import dataclass, replace

import numpy as np

from .._core.checks import Array
from .._core.progress import Progress
from .._core.statistics import block_length
from .._encoder import Encoder
from ..noise import Gaussian, Noise
from ..tuning import Spline, Staircase
from .curves import Fit, Trials
from .filter import Windows, fit_filter, project
from .noise import first_guess, fit_noise

FOLDS = 5
_SURE = 4  # Standard errors. The highest of many fitted rates runs high, so two are too few.


@dataclass(frozen=True)
class Model:
    """A neuron fitted to a recording. Arrays have one entry per trial.

    Attributes:
        weights: With `bias`, gives the drive from the stimulus.
        bias: See `weights`.
        fit: The curve.
        noises: The chosen noise, then the best of each other kind that was tried.
        drive: Each trial's drive.
        observed: Each trial's response, as a rate.
        held_out: Each trial's rate, according to a fit that did not see it.
        converged: Whether the weights settled.
    """

    weights: Array
    bias: float
    fit: Fit
    noises: list[Noise]
    drive: Array
    observed: Array
    held_out: Array
    converged: bool

    @property
    def noise(self) -> Noise:
        return self.noises[0]

    def extreme(self, sign: int) -> float:
        """Return the peak (`sign` 1) or the trough (−1)."""
        return float(self.fit.levels[self._surest(sign)])

    def _surest(self, sign: int) -> int:
        """Return where the curve is most surely extreme, not where a few trials happen to be."""
        levels = sign * self.fit.levels
        beyond_mean = levels >= min(sign * self.observed.mean(), levels.max())
        return int(np.argmax(np.where(beyond_mean, levels - _SURE * self.fit.errors, -np.inf)))

    def extreme_margins(self, sign: int) -> tuple[float, float]:
        """Return how far inwards and outwards of `extreme` the true one may lie."""
        extreme, error = sign * self.extreme(sign), self.fit.errors[self._surest(sign)]
        outwards = max(2 * error, np.max(sign * self.fit.levels + self.fit.errors) - extreme)
        # Weak data give a straight line, which runs on where the neuron may have levelled off.
        # So the inward margin rests on plain means of the trials with the most extreme rates.
        rates = self.fit.curve(self.drive)
        order = np.argsort(-sign * rates)
        spread = np.sqrt(np.cumsum(1 / self.noise.fisher(rates[order])))
        shown = (np.cumsum(sign * self.observed[order]) - 3 * spread) / np.arange(1, len(rates) + 1)
        return float(max(3 * error, extreme - shown.max())), float(outwards)

    def encoder(self) -> Encoder:
        """Return the neuron, with its curve kept between its trough and its peak."""
        curve, (low, high) = self.fit.curve, sorted(map(self.extreme, (-1, 1)))
        if isinstance(curve, Staircase):
            curve = replace(curve, levels=np.clip(curve.levels, low, high))
        elif isinstance(curve, Spline):
            curve = replace(curve, values=np.clip(curve.values, low, high))
        return Encoder(np.squeeze(self.weights), curve, noise=self.noise, bias=self.bias)


def fit_model(
    x: Array,
    responses: Array,
    noise: tuple[type[Noise], ...] | Noise,
    block: int | None,
    rng: np.random.Generator,
    bar: Progress,
    window: float = 1.0,
) -> Model:
    """Fit the weights, the curve and, where `noise` lists kinds, the noise (for a `window`)."""
    windows = Windows.of(x)
    white, shrinkage = windows.white, windows.shrinkage
    noises = [noise if isinstance(noise, Noise) else first_guess(noise, responses, window)]
    observed = noises[0].rate_for(responses)
    found = fit_filter(white, shrinkage, observed, noises[0])
    for kinds in [] if isinstance(noise, Noise) else [noise] * 2:
        curve, used = found.trials.best, noises[0]
        rates = curve.curve(project(white, found.direction))
        noises = fit_noise(kinds, responses, rates, curve.parameters + found.parameters, window)
        if noises[0] == used or kinds == (Gaussian,):  # A Gaussian fit ignores the level.
            break
        found = fit_filter(white, shrinkage, observed, noises[0], found.direction)
    direction, fit = found.direction, found.trials.best
    drive = project(white, direction)
    # A falling neuron gets negative weights, but a bump over one input keeps that input's order.
    rates = fit.curve(drive)
    if drive @ (rates - rates.mean()) < -0.7 * (len(direction) == 1) * len(x) * rates.std():
        direction, drive = -direction, -drive
        fit = Trials(drive, observed, noises[0]).best

    held_out = np.empty(len(x))
    folds = _folds(len(x), block or block_length(observed - fit.curve(drive)), rng)
    for fold in range(FOLDS):
        bar.update(fold + 1, "held-out fits")
        unseen = folds == fold
        # Starting from the full fit would leak the held-out trials into this one.
        part = fit_filter(white[~unseen], shrinkage, observed[~unseen], noises[0])
        held_out[unseen] = part.trials.best.curve(project(white[unseen], part.direction))
    weights = windows.axes @ direction
    bias = -float(weights @ windows.mean)
    return Model(weights, bias, fit, noises, drive, observed, held_out, found.converged)


def _folds(count: int, block: int, rng: np.random.Generator) -> Array:
    """Deal runs of trials to the folds, so that few held-out trials have a twin in the fit."""
    run = np.arange(count) // min(4 * block, count // (2 * FOLDS))
    turns = np.tile(np.arange(FOLDS), (run[-1] // FOLDS + 1, 1))
    return rng.permuted(turns, axis=1).ravel()[run]

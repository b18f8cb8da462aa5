"""Fit a whole neuron to a recording, and predict each trial from the others.

Responses are taken as they come: with wild trials among them, or as counts turned into rates.
"""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .._core.errors import DataWarning, warn
from .._core.numerics import TINY
from .._core.progress import Progress
from .._core.statistics import block_length
from .._encoder import Encoder
from ..noise import Noise
from .curves import CurveFit, SortedTrials
from .filter import Windows, fit_filter, project
from .noise import count_step, first_guess, fit_noise, kinds_for

FOLDS = 5  # Each held-out fit sees four fifths of the trials. More folds cost time.

# These were tuned on simulated neurons. The margins trade the interval's coverage against width.
_SURE = 4  # Standard errors. The highest of many fitted rates runs high, so two are too few.
_INWARD_ERRORS, _OUTWARD_ERRORS = 3, 2  # How far the true peak may be from the fitted one.
_BLOCKS_PER_RUN = 4  # A fold takes runs of trials this long, so that few are near a run's end.
_NOISE_ROUNDS = 2  # Of fitting the noise and then the filter. The first starts from a guess.
_FALLING = -0.7  # The correlation of drive and rate below which a curve falls, and is no bump.

# These were tuned to leave out glitches, and to keep the real responses of sharply tuned neurons.
_WILD = 6  # Noise deviations beyond all of a trial's neighbours in drive.
_NEIGHBOURS = 10
_ORDINARY = 2  # Noise deviations: a response this near the others' range is ordinary somewhere.
_EDGE = 3  # This many trials at each end of the drive may be all that shows a steep curve.
_FEW_WILD, _TRIALS_PER_WILD = 3, 1000  # More wild trials than both allow are the noise's own tail.
_STRAGGLING = 2  # Ranges of the other responses: one so far out would spoil the first fit.
_ABSURD = 100  # Such ranges. No curve rises so far past its last trial.


@dataclass(frozen=True)
class FittedNeuron:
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
    fit: CurveFit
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
        furthest = np.max(sign * self.fit.levels + self.fit.errors)
        outwards = max(_OUTWARD_ERRORS * error, furthest - extreme)
        # Weak data give a straight line, which runs on where the neuron may have levelled off.
        # So the inward margin rests on plain means of the trials with the most extreme rates.
        rates = self.fit.curve(self.drive)
        order = np.argsort(-sign * rates)
        spread = np.sqrt(np.cumsum(1 / self.noise.fisher(rates[order])))
        sums = np.cumsum(sign * self.observed[order]) - _INWARD_ERRORS * spread
        shown = sums / np.arange(1, len(rates) + 1)
        return float(max(_INWARD_ERRORS * error, extreme - shown.max())), float(outwards)

    def encoder(self) -> Encoder:
        """Return the neuron, with its curve kept between its trough and its peak."""
        curve = self.fit.clipped(*sorted(map(self.extreme, (-1, 1))))
        return Encoder(np.squeeze(self.weights), curve, noise=self.noise, bias=self.bias)


def screened_fit(
    x: Array, n: Array, noise: object, block: int | None, rng: np.random.Generator, bar: Progress
) -> tuple[FittedNeuron, Array, list[str]]:
    """Return the model, the responses that it was fitted to, and notes on how they were read."""
    most = max(len(n) // _TRIALS_PER_WILD, _FEW_WILD)
    left_out = _stragglers(n, most)
    model, step = _fit_as_read(x[~left_out], n[~left_out], noise, block, rng, bar)
    wild = _wild(model, x, n / step, left_out)
    if wild.sum() > most:
        wild &= left_out
    if (wild != left_out).any():
        model, step = _fit_as_read(x[~wild], n[~wild], noise, block, rng, bar)
    notes, responses = [], n[~wild]
    if wild.any():
        first, others = int(np.argmax(wild)), wild.sum() - 1
        notes.append(
            f"Response {first} is {n[first]:g}, far from those to similar stimuli, and was left "
            f"out{f' with {others} more like it' if others else ''}."
        )
        warn(notes[0], DataWarning)
    if step != 1:
        notes.append(f"The responses are multiples of {step:.4g}, so each step counts as a spike.")
        responses = np.round(responses / step)
    return model, responses, notes


def _fit_as_read(
    x: Array, n: Array, noise: object, block: int | None, rng: np.random.Generator, bar: Progress
) -> tuple[FittedNeuron, float]:
    """Return the model, and the response per spike if the responses were read as rates."""
    step = count_step(n) if noise is None else 1.0
    if step != 1:
        counts, window = np.round(n / step), float(f"{1 / step:.4g}")
        model = _fit_neuron(x, counts, kinds_for(None, counts), block, rng, bar, window)
        if model.noise.is_discrete:
            return model, step
        noise = "gaussian"
    return _fit_neuron(x, n, kinds_for(noise, n), block, rng, bar), 1.0


def _fit_neuron(
    x: Array,
    responses: Array,
    noise: tuple[type[Noise], ...] | Noise,
    block: int | None,
    rng: np.random.Generator,
    bar: Progress,
    window: float = 1.0,
) -> FittedNeuron:
    """Fit the weights, the curve and, where `noise` lists kinds, the noise (for a `window`)."""
    windows = Windows.of(x)
    white, shrinkage = windows.white, windows.shrinkage
    noises = [noise if isinstance(noise, Noise) else first_guess(noise, responses, window)]
    observed = _as_rates(noises[0], responses)
    found = fit_filter(white, shrinkage, observed, noises[0])
    if not isinstance(noise, Noise):
        for _ in range(_NOISE_ROUNDS):
            curve, used = found.trials.best, noises[0]
            rates = curve.curve(project(white, found.direction))
            noises = fit_noise(noise, responses, rates, curve.parameters + found.parameters, window)
            # The level of an additive noise does not change the fit.
            if noises[0] == used or (used.is_additive and noises[0].is_additive):
                break
            found = fit_filter(white, shrinkage, observed, noises[0], found.direction)
    direction, fit = found.direction, found.trials.best
    drive = project(white, direction)
    if _is_backwards(drive, fit.curve(drive), len(direction)):
        direction, drive = -direction, -drive
        fit = SortedTrials(drive, observed, noises[0]).best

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
    return FittedNeuron(weights, bias, fit, noises, drive, observed, held_out, found.converged)


def _as_rates(noise: Noise, responses: Array) -> Array:
    """Return values whose mean is the rate, even where responses lie beyond every rate's mean."""
    rates = noise.rate_for(responses)
    means = noise.mean(rates)
    beyond = ~np.isclose(means, responses, atol=0)
    if not beyond.any() or not np.ptp(means):
        return rates
    return np.where(beyond, rates + (responses - means) * np.ptp(rates) / np.ptp(means), rates)


def _is_backwards(drive: Array, rates: Array, n_inputs: int) -> bool:
    """Return whether the weights should change sign, so that the curve rises.

    The drive has mean 0 and deviation 1. A bump over one input keeps that input's order.
    """
    covariance = drive @ (rates - rates.mean()) / len(drive)
    if n_inputs == 1:
        return bool(covariance < _FALLING * rates.std())
    return bool(covariance < 0)


def _folds(count: int, block: int, rng: np.random.Generator) -> Array:
    """Deal runs of trials to the folds, so that few held-out trials have a twin in the fit."""
    run = np.arange(count) // min(_BLOCKS_PER_RUN * block, count // (2 * FOLDS))
    turns = np.tile(np.arange(FOLDS), (run[-1] // FOLDS + 1, 1))
    return rng.permuted(turns, axis=1).ravel()[run]


def _stragglers(n: Array, most: int) -> Array:
    """Mark the few responses that lie far outside the range of all the rest."""
    order = np.sort(n)
    low, high = order[most], order[-1 - most]
    if low == high:
        return np.zeros(len(n), dtype=bool)
    margin = _STRAGGLING * (high - low)
    return (n > high + margin) | (n < low - margin)


def _wild(model: FittedNeuron, x: Array, n: Array, left_out: Array) -> Array:
    """Mark the responses that are far from all others of about the same drive."""
    position = _positions(model.noise, n)
    drive = x @ model.weights
    order = np.argsort(drive, kind="stable")
    first = np.clip(np.argsort(order) - _NEIGHBOURS // 2, 0, len(n) - _NEIGHBOURS - 1)
    low, high = np.full(len(n), np.inf), np.full(len(n), -np.inf)
    for offset in range(_NEIGHBOURS + 1):
        other = order[first + offset]
        theirs = np.where(other == np.arange(len(n)), np.nan, position[other])
        low, high = np.fmin(low, theirs), np.fmax(high, theirs)
    far = np.maximum(position - high, low - position) > _WILD
    # A response that is ordinary elsewhere on the curve more likely shows an error in the drive.
    usual = position[~far]
    far &= (position > usual.max() + _ORDINARY) | (position < usual.min() - _ORDINARY)
    at_edge = (drive < drive[order[_EDGE]]) | (drive > drive[order[-1 - _EDGE]])
    wild = far & ~at_edge
    wild |= np.abs(n - np.median(n)) > _ABSURD * np.ptp(n[~left_out])
    return wild | (n < 0) if model.noise.is_discrete else wild


def _positions(noise: Noise, responses: Array) -> Array:
    """Return responses in noise deviations, including those that the noise could hardly give."""
    if noise.is_discrete and np.isfinite(noise.response_range[1]):
        # The ceiling may have been fitted to a wild count, so Poisson's deviations stand in.
        return 2 * np.sqrt(np.maximum(responses, 0))
    rates = noise.clip_rates(noise.rate_for(responses))
    if noise.is_discrete:
        return noise.stabilise(rates)
    beyond = (responses - noise.mean(rates)) / np.sqrt(np.maximum(noise.variance(rates), TINY))
    return noise.stabilise(rates) + beyond

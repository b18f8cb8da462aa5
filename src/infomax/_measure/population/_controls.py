"""Control variates, which narrow the Monte Carlo error of a mean over trials."""

import numpy as np

from ..._core.checks import Array
from ._estimate import margin, mean_and_margin
from ._likelihood import rates
from ._trials import Experiment, Sketch, Trials


class Controls:
    """Cheap quantities that rise and fall with a trial's information.

    Their means over many more trials correct the mean information over a few.
    """

    def __init__(self, experiment: Experiment, drive: Array) -> None:
        self._encoder, self._sketch = experiment.encoder, Sketch(experiment, drive)
        noisy = experiment.blur(drive)
        self._centre = noisy.mean(axis=0)
        self._step = 0.1 * np.subtract(*np.percentile(noisy, [75, 25], axis=0))
        self._to_normal = np.linalg.pinv(experiment.noise).T
        # Linear neurons with the typical slope, whose information is a difference of squares.
        rise = np.abs(self._rise(noisy, rates(self._encoder, noisy))).mean(axis=0)
        self._gain = rise / np.where(self._step > 0, self._step, np.inf)
        spreads = (noisy - self._centre) / np.sqrt(len(noisy)), experiment.noise.T
        self._whiteners = [_whitener(spread * self._gain) for spread in spreads]

    def _rise(self, drive: Array, rate: Array) -> Array:
        stabilise = self._encoder.noise.stabilise
        return stabilise(rates(self._encoder, drive + self._step)) - stabilise(rate)

    def of(self, trials: Trials, log_density: Array) -> Array:
        """Return a row for each trial, given any measure of how probable its stimulus is."""
        noise, rate = self._encoder.noise, rates(self._encoder, trials.noisy)
        rise, upstream = self._rise(trials.noisy, rate), trials.noisy - trials.drive
        residual = (trials.response - noise.mean(rate)) / np.sqrt(noise.variance(rate) + 1e-200)
        residual *= np.sign(rise)
        signal = self._gain * (trials.noisy - self._centre) @ self._whiteners[0]
        vectors = [signal, signal + residual @ self._whiteners[0]]
        if self._to_normal.size:
            given = (self._gain * upstream + residual) @ self._whiteners[1]
            vectors += [given, upstream @ self._to_normal]
        resolution = np.log1p((7 * rise) ** 2).sum(axis=1)
        crude = self._sketch.log_density(trials.response)
        squares = [np.vecdot(vector, vector) for vector in vectors]
        return np.column_stack([trials.log_likelihood, log_density, resolution, crude, *squares])


def _whitener(spread: Array) -> Array:
    """Return W for which `spread`ᵀ `spread` + I is the inverse of W Wᵀ."""
    variances, axes = np.linalg.eigh(spread.T @ spread)
    return axes / np.sqrt(1 + np.maximum(variances, 0))


def tamed(controls: Array, reference: Array) -> tuple[Array, Array]:
    """Clip both alike, so that heavy tails cannot upset a regression."""
    low, high = np.percentile(reference[:4096], [0.2, 99.8], axis=0)
    return np.clip(controls, low, high), np.clip(reference, low, high)


def controlled(values: Array, controls: Array, reference: Array) -> tuple[float, float]:
    """Return a mean and its margin, corrected by regression on controls of well-known mean."""
    count, spent = len(values), controls.shape[1] + 1
    if count < 6 * spent:
        return mean_and_margin(values)
    centre, scale = reference.mean(axis=0), reference.std(axis=0)
    scale[scale <= 1e-9 * np.abs(centre)] = np.inf
    design = np.column_stack([np.ones(count), (controls - centre) / scale])
    fit = np.linalg.lstsq(design, values, rcond=1e-6)[0]
    residual = np.sum((values - design @ fit) ** 2) / (count - spent) / (count - 2 * spent)
    explained = np.var((reference - centre) / scale @ fit[1:]) / len(reference)
    # Trials too rare to have been drawn yet can still hold a few nats / count.
    return float(fit[0]), margin(residual + explained, count - spent) + 2 / count

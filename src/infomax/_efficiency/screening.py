"""Fit a neuron to responses as they come: with wild trials among them, or as rates."""

import numpy as np

from .._core.checks import Array
from .._core.errors import DataWarning, warn
from .._core.progress import Progress
from ..noise import Binomial, Counts, Poisson
from .model import Model, fit_model
from .noise import count_step, kinds_for

_WILD = 6  # Noise deviations beyond all of a trial's neighbours in drive.
_NEIGHBOURS = 10
_EDGE = 3  # This many trials at each end of the drive may be all that shows a steep curve.


def screened_fit(
    x: Array, n: Array, noise: object, block: int | None, rng: np.random.Generator, bar: Progress
) -> tuple[Model, Array, list[str]]:
    """Return the model, the responses that it was fitted to, and notes on how they were read."""
    most = max(len(n) // 1000, 3)
    left_out = _stragglers(n, most)
    model, step = _fit(x[~left_out], n[~left_out], noise, block, rng, bar)
    wild = _wild(model, x, n / step, left_out)
    if wild.sum() > most:  # So many are the noise's own heavy tail.
        wild &= left_out
    if (wild != left_out).any():
        model, step = _fit(x[~wild], n[~wild], noise, block, rng, bar)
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


def _fit(
    x: Array, n: Array, noise: object, block: int | None, rng: np.random.Generator, bar: Progress
) -> tuple[Model, float]:
    """Return the model, and the response per spike if the responses were read as rates."""
    step = count_step(n) if noise is None else 1.0
    if step != 1:
        counts, window = np.round(n / step), float(f"{1 / step:.4g}")
        model = fit_model(x, counts, kinds_for(None, counts), block, rng, bar, window)
        if isinstance(model.noise, Counts):
            return model, step
        noise = "gaussian"
    return fit_model(x, n, kinds_for(noise, n), block, rng, bar), 1.0


def _stragglers(n: Array, most: int) -> Array:
    """Mark the few responses that lie far outside the range of all the rest."""
    order = np.sort(n)
    low, high = order[most], order[-1 - most]
    if low == high:
        return np.zeros(len(n), dtype=bool)
    return (n > high + 2 * (high - low)) | (n < low - 2 * (high - low))


def _wild(model: Model, x: Array, n: Array, left_out: Array) -> Array:
    """Mark the responses that are far from all others of about the same drive."""
    noise = Poisson(model.noise.window) if isinstance(model.noise, Binomial) else model.noise
    rates = noise.rate_for(n)
    position = noise.stabilise(np.maximum(rates, noise.rate_range[0]))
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
    far &= (position > position[~far].max() + 2) | (position < position[~far].min() - 2)
    at_edge = (drive < drive[order[_EDGE]]) | (drive > drive[order[-1 - _EDGE]])
    # No curve rises a hundredfold past its last trial, and no count is negative.
    absurd = np.abs(n - np.median(n)) > 100 * np.ptp(n[~left_out])
    return (far & ~at_edge) | absurd | (rates < noise.rate_range[0])

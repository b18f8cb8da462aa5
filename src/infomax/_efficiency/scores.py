"""Score predicted rates trial by trial, and resample those scores in blocks."""

import numpy as np
from scipy.special import ndtri, stdtrit

from .._core.checks import Array
from ..noise import Noise

_GROUP = 0.25  # Rates this close, in noise deviations, are pooled in the marginal.
_NEIGHBOURS = np.arange(-28, 29)
_RESAMPLES = 2000
_MOST_BLOCKS = 250


def log_marginal(noise: Noise, responses: Array, rates: Array) -> Array:
    """Return log p(response) for a neuron whose rate is drawn from `rates`."""
    places, which = np.unique(np.round(noise.stabilise(rates) / _GROUP), return_inverse=True)
    sizes = np.bincount(which)
    levels = np.clip(np.bincount(which, rates) / sizes, *noise.rate_range)
    values, back = np.unique(responses, return_inverse=True)
    nearest = np.searchsorted(noise.mean(levels), values)
    # Only the levels near a response matter, which keeps the cost linear however low the noise.
    reach = min(len(_NEIGHBOURS), len(places))
    first = np.clip(nearest + _NEIGHBOURS[0], 0, len(places) - reach)
    total = np.full(len(values), 1e-300)
    for index in range(reach):
        near = first + index
        total += sizes[near] * np.exp(noise.log_likelihood(values, levels[near]))
    return np.log(total / len(rates))[back]


def trial_scores(noise: Noise, responses: Array, rates: Array) -> tuple[Array, Array]:
    """Return log p(n | x) − log p(n), and log p(n), for each trial.

    On new trials the first has a mean of at most the true information, whatever the model. A
    sliver of p(n) is mixed into p(n | x), so one trial on the wrong side of a step costs little.
    """
    rates = np.clip(rates, *noise.rate_range)
    marginal, sliver = log_marginal(noise, responses, rates), 1 / len(responses)
    ratio = noise.log_likelihood(responses, rates) - marginal
    return np.logaddexp(ratio + np.log1p(-sliver), np.log(sliver)), marginal


def resampled_means(columns: Array, block: int, rng: np.random.Generator) -> Array:
    """Return the errors of the columns' means under a circular block bootstrap, one to a row.

    Blocks are lengthened until there are at most 250, and errors are widened as Student's t asks.
    """
    count = len(columns)
    block = max(block, count // _MOST_BLOCKS)
    centred = columns - columns.mean(axis=0)
    sums = np.cumsum(np.vstack([centred, centred[:block]]), axis=0)
    means = (sums[block:] - sums[:-block]) / block
    drawn = count // block
    errors = means[rng.integers(count, size=(drawn, _RESAMPLES))].mean(axis=0)
    widening = stdtrit(drawn - 1, 0.975) / ndtri(0.975)
    return errors * widening * np.sqrt(drawn * block / (count - block))

"""The information in a recording, its share of the capacity, and how sure both are."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from .._core.checks import Array
from .._core.numerics import TINY
from .._core.results import LN2, Information
from .._core.statistics import block_length
from .._optimise.capacity import Capacity, solve_capacity
from .._optimise.limits import Limits
from ..noise import Noise
from .fit import FittedNeuron

_GROUP = 0.25  # Rates this close, in noise deviations, are pooled in the marginal.
_NEIGHBOURS = np.arange(-28, 29)  # The pooled rates that can explain a response: 7 deviations.
_RESAMPLES = 2000  # Fifty lie beyond each end of the interval.
_MOST_BLOCKS = 250  # Their number sets the bootstrap's time, and more hardly change its answer.

# These were tuned on simulated neurons, and trade the interval's coverage against its width.
_UNSEEN = 4  # In nats over all trials: a curve that was judged flat can hide a few parameters.
_SATURATED = 0.2  # In nats a trial. Where more is hidden, the correction for it is not trusted.
_MOST_INWARDS = 0.8  # Of the way from a fitted limit to the mean, so that some capacity is left.
_MOST_E_FOLDS = 5  # By which a fitted trough may fall, so that the capacity stays finite.


@dataclass(frozen=True)
class Evidence:
    """The information, and bootstrap draws of what the ratio depends on.

    Held-out scores fall short of the truth by what the fit got wrong, and scores on the fitted
    trials overshoot it. So the lower bound rests on the first, and the upper on the second.

    Attributes:
        information: The held-out estimate and its bounds.
        pessimistic: Draws of the information in bits, around the held-out score.
        optimistic: The same draws, around the score on the fitted trials.
        rate_errors: The error of the mean rate in each draw.
        clustering: By what factor correlated trials widen the curve's standard errors.
        saturated: Whether the trials are too few to show all of the information.
    """

    information: Information
    pessimistic: Array
    optimistic: Array
    rate_errors: Array
    clustering: float
    saturated: bool

    @classmethod
    def of(
        cls, model: FittedNeuron, responses: Array, block: int | None, rng: np.random.Generator
    ) -> "Evidence":
        """Score a fitted model, and resample the scores."""
        count, rates = len(responses), model.fit.curve(model.drive)
        unseen = _trial_scores(model.noise, responses, model.held_out)[0]
        seen = _trial_scores(model.noise, responses, rates)[0]
        # Each trial's own rate is part of the marginal, which hides this much of its score.
        hidden = float(np.mean(np.expm1(seen)).clip(0)) / count
        residuals = model.observed - rates
        columns = np.column_stack([unseen / LN2, seen / LN2, model.observed, residuals])
        block = block or max(block_length(unseen), block_length(model.observed))
        errors = _resampled_means(columns, block, rng)
        score = float(unseen.mean()) / LN2
        pessimistic = score - errors[:, 0]
        optimistic = max((seen.mean() + hidden) / LN2, score) - errors[:, 1]
        bits = max(score, 0.0)
        lower = float(np.clip(np.quantile(pessimistic, 0.025), 0, bits))
        upper = max(float(np.quantile(optimistic, 0.975)), bits + _UNSEEN / (count * LN2))
        saturated = hidden > _SATURATED
        information = Information(
            bits,
            max(upper - bits, bits - lower) / 2,
            lower,
            np.inf if saturated else upper,
            "held-out likelihood",
            bits_per_spike=bits / responses.mean() if model.noise.is_discrete else None,
        )
        independent = residuals.std() / np.sqrt(count)
        clustering = max(errors[:, 3].std() / independent, 1) if independent else 1
        return cls(information, pessimistic, optimistic, errors[:, 2], clustering, saturated)


def compare(
    model: FittedNeuron,
    evidence: Evidence,
    limits: Limits,
    given: Collection[str],
    rng: np.random.Generator,
) -> tuple[Capacity, float, tuple[float, float]]:
    """Return the capacity, the ratio and its interval, which allows for each fitted limit."""
    capacity = solve_capacity(model.noise, limits)

    def change(**moved: float) -> float:
        """Return how the logarithm of the capacity changes with these limits."""
        if not moved:
            return 0.0
        return float(
            np.log(solve_capacity(model.noise, replace(limits, **moved)).bits / capacity.bits)
        )

    narrow, wide = {}, {}
    middle = np.clip(min(model.observed.mean(), limits.mean_rate), limits.min_rate, limits.max_rate)
    for name, sign in (("min_rate", -1), ("max_rate", 1)):
        if name not in given:
            end = getattr(limits, name)
            inwards, outwards = evidence.clustering * np.array(model.extreme_margins(sign))
            narrow[name] = end - sign * min(inwards, _MOST_INWARDS * abs(end - middle))
            wide[name] = _widened(model.noise, end, sign * outwards)
    draws = rng.standard_normal(len(evidence.rate_errors)) / 2
    shifts = np.abs(draws) * np.where(draws > 0, change(**wide), change(**narrow))
    if "mean_rate" not in given and (error := evidence.rate_errors.std()):
        shifts -= change(mean_rate=limits.mean_rate + error) * evidence.rate_errors / error
    capacities, information = capacity.bits * np.exp(shifts), evidence.information
    ratio = information.bits / capacity.bits
    low = np.clip(np.quantile(evidence.pessimistic / capacities, 0.025), 0, ratio)
    high = float(np.quantile(evidence.optimistic / capacities, 0.975))
    if not information.lower:
        high = max(high, information.upper / capacity.bits)
    return capacity, ratio, (float(low), max(high, ratio))


def _widened(noise: Noise, end: float, change: float) -> float:
    """Return a limit on the rate after this change, within what the noise allows."""
    low, high = noise.rate_range
    if end + change <= low and np.isinf(noise.position_range[0]):
        # Noise in proportion to the rate has no limit to its capacity there, so move by a factor.
        return low + (end - low) * float(np.exp(max(change / (end - low), -_MOST_E_FOLDS)))
    return float(np.clip(end + change, low, high))


def noise_scores(model: FittedNeuron, responses: Array) -> dict[str, float]:
    """Return each noise model's held-out log-likelihood per trial, less the chosen one's."""
    if len(model.noises) == 1:
        return {model.noise.name or type(model.noise).__name__: 0.0}
    logs = [np.add(*_trial_scores(noise, responses, model.held_out)) for noise in model.noises]
    return {
        n.name: float(np.mean(own - logs[0])) for n, own in zip(model.noises, logs, strict=True)
    }


def _log_marginal(noise: Noise, responses: Array, rates: Array) -> Array:
    """Return log p(response) for a neuron whose rate is drawn from `rates`."""
    places, which = np.unique(np.round(noise.stabilise(rates) / _GROUP), return_inverse=True)
    sizes = np.bincount(which)
    levels = np.clip(np.bincount(which, rates) / sizes, *noise.rate_range)
    values, back = np.unique(responses, return_inverse=True)
    nearest = np.searchsorted(noise.mean(levels), values)
    # Only the levels near a response matter, which keeps the cost linear however low the noise.
    reach = min(len(_NEIGHBOURS), len(places))
    first = np.clip(nearest + _NEIGHBOURS[0], 0, len(places) - reach)
    total = np.full(len(values), TINY)
    for index in range(reach):
        near = first + index
        total += sizes[near] * np.exp(noise.log_likelihood(values, levels[near]))
    return np.log(total / len(rates))[back]


def _trial_scores(noise: Noise, responses: Array, rates: Array) -> tuple[Array, Array]:
    """Return log p(n | x) − log p(n), and log p(n), for each trial.

    On new trials the first has a mean of at most the true information, whatever the model. A
    sliver of p(n) is mixed into p(n | x), so one trial on the wrong side of a step costs little.
    """
    rates = np.clip(rates, *noise.rate_range)
    marginal, sliver = _log_marginal(noise, responses, rates), 1 / len(responses)
    ratio = noise.log_likelihood(responses, rates) - marginal
    return np.logaddexp(ratio + np.log1p(-sliver), np.log(sliver)), marginal


def _resampled_means(columns: Array, block: int, rng: np.random.Generator) -> Array:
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

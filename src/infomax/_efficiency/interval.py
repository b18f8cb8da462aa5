"""The information in a recording, its share of the capacity, and how sure both are.

Held-out scores fall short of the truth by what the fit got wrong, and scores on the fitted trials
overshoot it. So a lower bound rests on the first, and an upper bound on the second.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .._channel.tables import ResponseGrid
from .._core.checks import Array
from .._core.numerics import TINY, Z95, blocks
from .._core.results import LN2
from .._core.statistics import block_length, memory
from .._optimise.capacity import Capacity, solve_capacity
from .._optimise.limits import Limits
from ..noise import Noise
from .noise import NoiseFit
from .trials import FOLDS, Folds

_GROUP = 0.25  # Rates this close, in noise deviations, are pooled in the marginal.
_NEIGHBOURS = 257  # The pooled rates that can explain a response: 32 deviations on each side.
_MOST_EXACT = 500  # Different responses. With more, the marginal is interpolated between some,
_INTERPOLATED = 0.15  # this many deviations apart, which errs by under 0.003 nats on any one.
_MOST_BLOCKS = 250  # More hardly sharpen a standard error.
_BLOCK_TIMES = 3  # Correlation times of the rate. Noise hides that memory in the scores.
_FEWEST_BATCHES = 6  # With 8, a cell that runs down through 8 blocks of stimuli seems tuned.
_CHI_SQUARED = 1.5  # Three times the mean of ½ χ²: with the sampling error, its upper quantile.
_SATURATING = 0.5  # Tuned on tests/calibration/test_series.py.
_UNSEEN = 4  # In nats over all trials: a curve that was judged flat can hide a few parameters.
_SATURATED = 0.2  # In nats a trial. Where more is hidden, the correction for it is not trusted.
_CAPACITY_TOL = 1e-4  # In bits: far below any recording's sampling error.
_MOST_STRETCHED = 150  # Levels. With more, a new search takes less time than their table.


def sampling_error(series: Array, block: int | None = None) -> tuple[float, float]:
    """Return the standard error of a series' mean, and its multiple in a 95% interval.

    It comes from overlapping batch means. Batches run short of the variance in proportion to one
    over their length, so those of half the length show how much to add (Vats and Flegal's lugsail).
    """
    count, size = len(series), max(len(series) // (4 * _MOST_BLOCKS), 1)
    runs = series[: count - count % size].reshape(-1, size).mean(axis=1)
    length = max(-(-block // size) if block else block_length(runs), len(runs) // _MOST_BLOCKS, 1)
    sums = np.cumsum(np.append(0, np.tile(runs - runs.mean(), 2)))

    def variance(length: int) -> float:
        totals = sums[length : length + len(runs)] - sums[: len(runs)]
        return float(totals @ totals) / (length * len(runs) * (len(runs) - length))

    plain = variance(length)
    error = np.sqrt(plain + max(plain - variance((length + 1) // 2), 0))
    return float(error), float(stdtrit(len(runs) / length - 1, 0.975))


def clustering(series: Array) -> float:
    """Return how many successive values are worth one independent one, for the series' mean."""
    return max(sampling_error(series)[0] ** 2 * len(series) / (series.var() + TINY), 1.0)


class Bounds(NamedTuple):
    """An estimate, and what is needed for its 95% interval.

    Attributes:
        value: The held-out estimate.
        most: The same if the fit missed as much as it may have.
        margin: What sampling adds to either.
    """

    value: float
    most: float
    margin: float

    @property
    def interval(self) -> tuple[float, float]:
        return max(self.value - self.margin, 0.0), max(self.most + self.margin, 0.0)


@dataclass(frozen=True)
class Evidence:
    """What a recording shows of the information.

    Attributes:
        information: In bits a trial.
        scores: Each trial's held-out share of it.
        saturated: Whether the trials are too few to show all of it.
        block: The trials to a batch, if that was given or the stimulus is slow.
    """

    information: Bounds
    scores: Array
    saturated: bool
    block: int | None

    @classmethod
    def of(
        cls,
        fit: NoiseFit,
        rates: tuple[Array, Array],
        folds: Folds,
        missed: float,
        block: int | None,
    ) -> "Evidence":
        """Score held-out and fitted `rates`. The model of the mean may have `missed` some nats."""
        held_out, fitted = rates
        count, responses = len(fitted), _Responses(fit.responses)
        seen = responses.scores(fit.noise, fitted, _pooled(fit.noise, fitted))
        pooled = _pooled(fit.noise, held_out)
        if fit.held_out:
            unseen = np.empty(count)
            for noise, rows in zip(fit.held_out, folds.members, strict=True):
                unseen[rows] = responses.scores(noise, held_out, pooled, rows)
        else:
            unseen = responses.scores(fit.noise, held_out, pooled)
        # The marginal rests on the recording's own stimuli, which hides this much of the score.
        unsampled = float(np.mean(np.expm1(seen)).clip(0)) / count
        # A slow stimulus hides more, by an amount that varies as χ² does. The rates are closed into
        # a loop, or ones that only fall would pass for sorted trials.
        slow, given = memory(np.append(fitted, fitted[0])), block
        slowness = slow.time
        if not block and slowness > 1:
            block = min(int(_BLOCK_TIMES * slowness), count // _FEWEST_BATCHES)
        error, multiple = sampling_error(unseen, block)
        most = max(seen.mean(), unseen.mean() + missed) + fit.hidden + _UNSEEN / count
        most += unsampled * (1 + _CHI_SQUARED * (slowness - 1))
        if slow.is_short and not given:
            # The stimulus may range further. The rates' variance grows less, as they saturate.
            growth = 1 + _SATURATING * (slow.variance_range[1] - 1)
            most += np.log1p((1 - growth) * np.expm1(-2 * max(most, 0))) / 2
        bounds = Bounds(
            max(float(unseen.mean()), 0) / LN2, float(most) / LN2, error * multiple / LN2
        )
        return cls(bounds, unseen / LN2, unsampled > _SATURATED, block)


def _pooled(noise: Noise, rates: Array) -> tuple[Array, Array]:
    """Return the means of groups of close rates, and the share of the trials in each."""
    places = np.rint(noise.stabilise(rates) / _GROUP)
    if np.ptp(places) > len(rates):
        places = np.unique(places, return_inverse=True)[1]
    places = (places - places.min()).astype(int)
    sizes, sums = np.bincount(places), np.bincount(places, rates)
    return noise.clip_rates(sums[sizes > 0] / sizes[sizes > 0]), sizes[sizes > 0] / len(rates)


class _Responses:
    def __init__(self, responses: Array) -> None:
        self.responses = responses
        self.values, self.which = np.unique(responses, return_inverse=True)

    def _log_marginal(self, noise: Noise, pooled: tuple[Array, Array]) -> Array:
        """Return log p(value) for a neuron whose rate is drawn from the `pooled` ones."""
        values, (levels, shares) = self.values, pooled
        if len(values) > _MOST_EXACT and not noise.is_discrete:
            step = _INTERPOLATED * np.sqrt(noise.variance(levels).min()) + TINY
            values = values[np.append(np.diff(values[:-1] // step, prepend=-np.inf) > 0, True)]
        # Only the levels near a response matter, which keeps the cost linear however low the noise.
        reach = min(_NEIGHBOURS, len(levels))
        first = (np.searchsorted(noise.mean(levels), values) - reach // 2).clip(
            0, len(levels) - reach
        )
        total = np.empty(len(values))
        for rows in blocks(len(values), reach):
            near = first[rows, None] + np.arange(reach) if reach < len(levels) else slice(None)
            likelihoods = np.exp(noise.log_likelihood(values[rows, None], levels[near]))
            total[rows] = np.vecdot(likelihoods, shares[near])
        return np.interp(self.values, values, np.log(total + TINY))

    def scores(
        self,
        noise: Noise,
        rates: Array,
        pooled: tuple[Array, Array],
        rows: Array | slice = slice(None),
    ) -> Array:
        """Return log p(n | x) − log p(n) for each trial.

        On new trials its mean is at most the true information, whatever the model. A sliver of
        p(n) is mixed into p(n | x), so one trial on the wrong side of a step costs little.
        """
        marginal, sliver = self._log_marginal(noise, pooled)[self.which[rows]], 1 / len(rates)
        ratio = noise.log_likelihood(self.responses[rows], rates[rows]) - marginal
        return np.log(np.exp(ratio.clip(-50, np.log(len(rates)))) * (1 - sliver) + sliver)


def single_spike(counts: Array, held_out: Array, fitted: Array, block: int | None) -> Bounds:
    """Return the bits that one spike carries, from the mean counts predicted for each trial.

    That is the mean of (r / r̄) log₂(r / r̄) (Brenner et al. 2000), which is also the gain in Poisson
    log-likelihood over a constant rate, divided by the spikes.
    """
    mean = counts.mean()

    def gains(means: Array) -> Array:
        ratios = means / mean + (1 - means / mean) / len(counts)
        return (counts / mean * np.log(ratios) - (ratios - 1)) / LN2

    unseen = gains(held_out)
    bits = float(unseen.mean())
    error, multiple = sampling_error(unseen - bits * counts / mean, block)
    most = max(float(gains(fitted).mean()), bits) + _UNSEEN / (counts.sum() * LN2)
    return Bounds(max(bits, 0.0), most, error * multiple)


def compare(
    fit: NoiseFit,
    evidence: Evidence,
    limits: Limits,
    margins: tuple[Limits, Limits],
    observed: Array | None,
) -> tuple[Capacity, float, tuple[float, float]]:
    """Return the capacity, the ratio and its interval.

    `margins` are the narrowest and the widest that the fitted limits may be, and `observed` the
    trials' rates if the limit on the mean is theirs.
    """
    capacity = solve_capacity(fit.noise, limits, _CAPACITY_TOL)
    (bits, most, _), scores = evidence.information, evidence.scores
    unchanged = _carried(capacity, limits, fit.noise, limits)

    def change(moved: Limits, noise: Noise = fit.noise) -> float:
        """Return how the logarithm of the capacity changes with these limits or this noise."""
        return float(np.log(_carried(capacity, limits, noise, moved) / unchanged))

    if observed is not None and _is_spent(capacity, limits):
        step = min(observed.std() / np.sqrt(len(observed)), limits.budget / 2)
        slope = -change(replace(limits, mean_rate=limits.mean_rate - step)) / step
        scores = scores - bits * slope * observed
    error, multiple = sampling_error(scores, evidence.block)
    variance = sum(share * change(limits, noise) ** 2 for share, noise in fit.variants)
    noisy = np.sqrt(variance) * (stdtrit(FOLDS - 1, 0.975) if fit.held_out else Z95)
    less = np.hypot(change(margins[0]), noisy)
    wider = abs(change(margins[1]))
    if fit.held_out:
        # A table levels off past its last trials, where the noise itself may go on improving. So
        # the capacity is taken to rise beyond the peak as fast as it does up to it.
        top = 2 * limits.max_rate - margins[1].max_rate
        wider = max(wider, -change(replace(limits, max_rate=max(top, margins[0].max_rate))))
    # Smoothing draws both the limits and a table's outermost rows inwards, so these doubts add.
    more = np.hypot(wider + noisy, np.log1p(fit.hidden / capacity.nats))
    low = bits - np.hypot(
        error * multiple, bits * (1 - np.exp(-more) * capacity.bits / capacity.upper)
    )
    high = most + np.hypot(error * multiple, most * np.expm1(less))
    return capacity, bits / capacity.bits, (max(low, 0) / capacity.bits, high / capacity.bits)


def _is_spent(capacity: Capacity, limits: Limits) -> bool:
    return bool(capacity.probabilities @ limits.costs(capacity.levels) > 0.999 * limits.budget)


def _carried(capacity: Capacity, old: Limits, noise: Noise, limits: Limits) -> float:
    """Return the capacity for limits or a noise near those of `capacity`, in bits.

    The best levels for the one are as good to first order for the other, once stretched to fit.
    """
    if len(capacity.levels) > _MOST_STRETCHED:
        return solve_capacity(noise, limits).bits
    positions, reaches_top = noise.stabilise(capacity.levels), capacity.levels[-1] == old.max_rate
    top = limits.max_rate if reaches_top else min(capacity.levels[-1], limits.max_rate)
    ends = noise.stabilise(noise.clip_rates(np.array([limits.min_rate, top])))
    levels = noise.clip_rates(noise.unstabilise(np.interp(positions, positions[[0, -1]], ends)))
    shares = limits.tilt(capacity.probabilities, levels, _is_spent(capacity, old))
    grid = ResponseGrid(noise, levels, 0.5, 1e-7)
    table = grid.table(levels)
    return (
        float(shares @ table.divergences(np.log(shares @ table.mass / grid.weights + TINY))) / LN2
    )

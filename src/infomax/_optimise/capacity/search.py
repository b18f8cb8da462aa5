"""Lay levels over the rates that matter, improve them, and extend their bound to all rates.

On a narrow range every level is moved at once. On a wide one the levels away from the ends form an
even lattice, on which everything varies smoothly and can be interpolated between probes. Only those
near each end are moved, so the cost hardly grows with the range.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._channel.tables import ResponseGrid
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.numerics import TINY
from ..._core.progress import Progress
from ..._core.results import LN2
from ...noise import Noise
from ..limits import Limits
from .candidate import (
    FINE_STEP,
    STEP,
    Candidate,
    LevelProblem,
    RateStretch,
    beyond,
    price_of_cost,
    scan,
    shortfall,
)
from .newton import refine

_WIDEST = 3e7  # In noise deviations. The levels alone then fill a few hundred megabytes.
_MOST_SPIKES = 1e15  # Beyond this, a float cannot tell neighbouring counts apart.
_MODEST_COUNT = 1000  # Up to this, rounding leaves under 1e-12 in any formula for a likelihood.

_MOVED = 45  # On a wide range, this many levels at each end are moved,
_MEASURED = 20  # and this many more are measured one by one.
_MOST_NARROW_LEVELS = 2 * (_MOVED + _MEASURED) + 20  # Any more leave a middle to interpolate.
_REACH = 20  # Levels more noise deviations apart than this share no responses.

# The form of the optimum on a wide range, fitted to Gaussian noise. It is only a start.
_END_MASS = 2.15  # An end level has as much extra probability as this many deviations of range.
_END_GAPS = 2.5 * (np.arange(1, 41) - 0.3) ** -0.25  # Levels draw closer away from an end,
_NOISELESS_GAP = 0.4  # and keep this much further from one that has no noise.


class Levels(NamedTuple):
    """Levels, their information and its shortfall in nats, and the prices that bound it."""

    positions: Array
    probabilities: Array
    nats: float
    shortfall: float
    base: float
    price: float


def search(noise: Noise, limits: Limits, tol: float, bar: Progress) -> Levels:
    """Return the best levels found, with a shortfall that holds over all rates within `limits`."""
    low, top = limits.min_rate, useful_top(noise, limits, tol)
    for _ in range(12):
        found, error = _search_up_to(noise, limits, top, tol, bar)
        rest = beyond(noise, low, top, found.base, found.price) if top < limits.max_rate else 0
        if rest <= (tol / 4 if found.shortfall <= tol else found.shortfall):
            break
        top = min(low + (top - low) * (1.5 if rest < 0.1 else 3), limits.max_rate)
    return found._replace(shortfall=found.shortfall + rest + error)


def _search_up_to(
    noise: Noise, limits: Limits, top: float, tol: float, bar: Progress
) -> tuple[Levels, float]:
    """Return the best levels up to the rate `top`, and an allowance for the error of their sums."""
    _check_size(noise, limits.min_rate, top)
    sums = _Sums(noise, limits.min_rate, top, tol)
    finest = sums.error(math.log1p(span(noise, limits.min_rate, top)))
    # A quarter of `tol` is for the rates beyond `top`, and some for the sums of up to ten nats.
    tol = max(0.7 * tol - sums.error(10), tol / 4, finest)
    spacing = _spacing(tol) * _sharpness(noise, top, tol)
    # The first test spares laying out a lattice of millions twice.
    if span(noise, limits.min_rate, top) > 10 * _MOST_NARROW_LEVELS or (
        len((start := _lattice(noise, limits, top, spacing))[0]) > _MOST_NARROW_LEVELS
    ):
        start = _lattice(noise, limits, top, spacing * _spacing(tol / 3) / _spacing(tol))
        found = _WideLattice(noise, limits, sums.step, *start).search(tol, bar)
        return found, sums.error(found.nats)
    stretch = RateStretch(noise, start[0][0], start[0][-1], sums.step)
    first = Candidate(LevelProblem(stretch, limits), *start)
    # A small capacity is found to as many digits as a large one.
    best, nats = refine(first, max(tol * min(1, 10 * first.value), finest))
    found = Levels(best.positions, best.probabilities, best.value, nats, best.base, best.price)
    return found, sums.error(found.nats)


def _check_size(noise: Noise, low: float, top: float) -> None:
    if span(noise, low, top) > _WIDEST:
        raise InputError(
            f"The rates span {span(noise, low, top):.3g} noise deviations, and the best levels can "
            f"be listed for at most {_WIDEST:g}; narrow the limits or raise the noise."
        )
    if noise.is_discrete and (count := noise.mean(np.array(top))) > _MOST_SPIKES:
        raise InputError(
            f"Counts reach {count:.3g}, but at most {_MOST_SPIKES:g} are supported; "
            "lower the limits or shorten the window."
        )


class _Sums:
    """The `step` between responses that suits rates from `low` to `top`, and its error."""

    def __init__(self, noise: Noise, low: float, top: float, tol: float) -> None:
        self._noise, self._ends = noise, noise.stabilise(np.array([low, top]))
        self._size = float(np.abs(self._ends).max())  # Of the terms that rounding acts on.
        self.step, self._defect = STEP, 0.0
        if noise.is_discrete:
            count = float(noise.mean(np.array(top)))
            self._size = 8 * self._size + 2 * math.lgamma(min(count, _MODEST_COUNT) + 1)
            if count > _MODEST_COUNT:
                self._defect = self._measured_defect()
        elif not noise.is_additive:
            self._defect = self._measured_defect()
            if self.error(1) > tol:
                self.step = FINE_STEP
                self._defect = self._measured_defect()

    def _measured_defect(self) -> float:
        """Try rates near both ends, at eight places across one step between the responses."""
        low, high = self._ends
        inwards = np.linspace(0, min(self.step * 7 / 8, high - low), 8)
        groups = map(self._noise.unstabilise, (low + inwards, high - inwards))
        return max(ResponseGrid(self._noise, rates, self.step).defect for rates in groups)

    def error(self, nats: float) -> float:
        """Return an allowance for the error in divergences of about `nats`.

        Mass that is misplaced counts with its log-ratio, about `nats` + 1, and does so both in the
        information and in its bound.
        """
        rounding = 2e-16 * (10 + self._size) * max(nats, 1) + 1e-12 * nats
        return rounding + 2 * self._defect * (nats + 1)


def span(noise: Noise, low: float, high: float) -> float:
    """Return the distance between two rates in noise deviations."""
    return float(np.diff(noise.stabilise(np.array([low, high])))[0])


def useful_top(noise: Noise, limits: Limits, tol: float) -> float:
    """Return `max_rate`, or a lower rate above which the mean limit leaves under `tol` to gain."""
    low, top = limits.min_rate, limits.max_rate
    if limits.mean_rate == math.inf:
        return top
    clear = float(noise.unstabilise(noise.stabilise(np.array(low)) + 1))
    trial = low + max(4 * limits.budget, min(clear, top) - low)
    while trial < top:
        # The prices of a coarse lattice tell how many e-folds too much is left beyond it.
        spacing = max(_spacing(tol), span(noise, low, trial) / 500)
        positions, p = _lattice(noise, limits, trial, spacing)
        further = trial - low
        if len(p) > 2:
            rates, density = noise.unstabilise(positions), p / np.gradient(positions)
            price = np.log(density[1] / density[-1]) / (rates[-1] - rates[1])
            base = -np.log(density[1] * np.sqrt(2 * np.pi * np.e)) - price * (rates[1] - low)
            folds = np.log(beyond(noise, low, trial, base, price) / (tol / 10) + TINY)
            if folds < 0:
                return trial
            further = min(further, (1.1 * folds + 0.5) / price) if price > 0 else further
        trial += float(further)
    return top


def _spacing(tol: float) -> float:
    """Return the step of an even lattice whose ripple, 2 exp(−4π² / step²), is within `tol`."""
    return 2 * np.pi / np.sqrt(np.log(10 / min(tol, 1e-3)))


def _sharpness(noise: Noise, rate: float, tol: float) -> float:
    """Return by what factor a lattice must be finer than for Gaussian noise, down to a quarter.

    Its ripple goes with the square of the noise's characteristic function, at its own frequency.
    Counts are close to Gaussian wherever their levels are many.
    """
    if noise.is_additive or noise.is_discrete:
        return 1.0
    rates, factors = np.array([rate]), np.geomspace(1, 1 / 4, 30)
    grid = ResponseGrid(noise, rates, FINE_STEP)
    offsets = (grid.responses - noise.mean(rates)) / noise.response_slope(noise.stabilise(rates))
    waves = np.exp(2j * np.pi * np.outer(offsets, 1 / (factors * _spacing(tol))))
    ripples = np.abs(grid.table(rates).mass[0] @ waves) ** 2
    return float(factors[np.count_nonzero(10 * ripples[:-1] > min(tol, 1e-3))])


def _lattice(noise: Noise, limits: Limits, top: float, spacing: float) -> tuple[Array, Array]:
    """Return positions and probabilities up to the rate `top`, about `spacing` apart or more."""
    ends = np.array([limits.min_rate, top])
    low, high = noise.stabilise(ends)
    edge = np.maximum(_END_GAPS, spacing)
    extra = np.where(noise.variance(ends) == 0, _NOISELESS_GAP, 0)
    reach = extra.sum() + 0.55 + np.cumsum(np.repeat(edge, 2))
    count = 1 + int(np.searchsorted(reach, high - low))
    count += int(max(high - low - reach[-1], 0) / spacing)
    # The gaps are fitted to the range, and those far from an end give most.
    near = np.arange(min((count + 1) // 2, len(edge)))
    gaps, give = np.full(count, edge[-1]), np.full(count, 12.0**3)
    gaps[near] = gaps[-1 - near] = edge[near]
    give[near] = give[-1 - near] = np.minimum(near + 1.0, 12) ** 3
    gaps[0] += extra[0]
    gaps[-1] += extra[1]
    gaps += (high - low - gaps.sum()) * give / give.sum()
    if gaps.min() <= 0:
        gaps = np.full(count, (high - low) / count)
    # Summing departures from the middle gap keeps a long lattice even to the last digit.
    middle = gaps[count // 2]
    positions = low + middle * np.arange(count + 1) + np.append(0, np.cumsum(gaps - middle))
    positions[-1] = high
    mass = np.convolve(gaps, [0.5, 0.5])
    mass[[0, -1]] += _END_MASS + extra / 2
    return positions, limits.tilt(mass, noise.unstabilise(positions))


class _WideLattice:
    """Levels that are evenly spaced but for the first `head` and the last `tail`."""

    def __init__(
        self, noise: Noise, limits: Limits, step: float, positions: Array, probabilities: Array
    ) -> None:
        self.noise, self.limits, self.step = noise, limits, step
        self.positions, self.probabilities = positions, probabilities
        self.head = self.tail = _MOVED

    def search(self, tol: float, bar: Progress) -> Levels:
        """Improve the levels until their shortfall is within `tol` or stops falling."""
        tried: list[Levels] = []
        for attempt in range(8):
            # New probes each time, since the last correction is exact at the last ones.
            levels, excess = self._survey(ratio=1.3 - 0.02 * attempt)
            tried.append(levels)
            bar.update(attempt, f"gap {levels.shortfall / LN2:.1e} bits")
            stalled = attempt > 2 and levels.shortfall > 0.7 * tried[-2].shortfall
            if levels.shortfall <= tol or stalled:
                break
            self._improve(levels, excess, tol / 4)
        return min(tried, key=lambda levels: levels.shortfall)

    def _part(self, start: int, stop: int) -> Candidate:
        """Return the levels from `start` to `stop`, with their neighbours as the background."""
        positions, probabilities = self.positions, self.probabilities
        stretch = RateStretch(self.noise, positions[start], positions[stop - 1], self.step)
        first, last = np.searchsorted(positions, [stretch.low - _REACH, stretch.high + _REACH])
        around = np.r_[first:start, stop:last]
        background = probabilities[around] @ stretch.table(positions[around]).mass
        problem = LevelProblem(stretch, self.limits, background, (0, 0))
        return Candidate(problem, positions[start:stop], probabilities[start:stop])

    def _survey(self, ratio: float) -> tuple[Levels, Array]:
        """Return the levels with their bound, and their excess, by probes spreading by `ratio`."""
        from scipy.interpolate import CubicSpline

        p, count = self.probabilities, len(self.positions)
        first, last = self.head + _MEASURED, count - 1 - self.tail - _MEASURED
        middle = (last - first) / 2 + 50
        depths = np.geomspace(50, middle, max(int(np.log(middle / 50) / np.log(ratio)), 4) + 1) - 50
        sites = np.concatenate([first + depths, last - depths[-2::-1]]).round().astype(int)
        probes = [self._part(site, site + 2) for site in sites]
        ends = self._part(0, first + 1), self._part(last, count)

        # Splines follow a cost that is linear or quadratic in the position exactly.
        measured = np.array([probe.divergences[0] for probe in probes])
        between = CubicSpline(sites, measured)(np.arange(first + 1, last))
        divergences = np.concatenate([ends[0].divergences, between, ends[1].divergences])
        costs = self.limits.costs(self.noise.unstabilise(self.positions))
        nats, price = float(p @ divergences), price_of_cost(p, costs, divergences, self.limits)
        base = nats - price * float(p @ costs)

        # A spline through half of the probes errs 16 times as much, so a quarter of that is ample.
        doubt = np.abs(CubicSpline(sites[::2], measured[::2])(sites) - measured) / 4
        total = sum(shortfall(_priced(end, base, price), 0).nats for end in ends)
        peaks = [scan(_priced(probe, base, price))[1].max() for probe in probes]
        lacking = np.expm1(np.clip(peaks, 0, 300)) + doubt
        total += np.add.reduceat(p, sites)[:-1] @ np.maximum(lacking[:-1], lacking[1:])
        levels = Levels(self.positions, p, nats, float(total), base, price)
        return levels, divergences - base - price * costs

    def _improve(self, levels: Levels, excess: Array, tol: float) -> None:
        """Take a Blahut–Arimoto step, then solve for the levels near each end."""
        self.probabilities = self.probabilities * np.exp(excess.clip(-3, 3))
        count, middle = len(self.positions), slice(self.head, -self.tail)
        head, tail = (
            refine(_priced(end, levels.base, levels.price), tol, rounds=6)[0]
            for end in (self._part(0, self.head), self._part(count - self.tail, count))
        )
        self.head, self.tail = len(head.positions), len(tail.positions)
        self.positions = np.concatenate([head.positions, self.positions[middle], tail.positions])
        mass = np.concatenate([head.probabilities, self.probabilities[middle], tail.probabilities])
        rates = self.noise.unstabilise(self.positions)
        self.probabilities = self.limits.tilt(mass, rates, spend_all=levels.price > 0)


def _priced(part: Candidate, base: float, price: float) -> Candidate:
    problem = replace(part.problem, prices=(base, price))
    return Candidate(problem, part.positions, part.probabilities, part.table)

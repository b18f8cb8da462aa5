"""A distribution over a few levels: its information, and how much any other could gain, in nats.

For any distribution q of the response and any price λ ≥ 0, no input carries more than the maximum
over all rates of KL(p(n | rate) ‖ q) − λ (cost − budget). The candidate's own response is the
natural q. Where inputs are rare it is cheaper to add a little mass to q than to get them exactly
right, and the bound then rises only by the mass added.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._channel.tables import ResponseGrid, ResponseTable
from ..._core.checks import Array
from ...noise import Noise
from ..limits import MARGIN, Limits

STEP = 0.25
"""Between responses, in noise deviations. Sums over a smooth density are then exact to 1e-12."""
FINE_STEP = 1 / 32
"""The same for a density with a kink, where the error falls only as the square of the step."""

_SCANNED_PER_STEP = 2.5  # Positions at which the excess is scanned, so that every peak shows.
_DIFFERENCE_STEP = 1e-3  # Truncation leaves 1e-7 of a slope, and rounding 1e-9 of a curvature.
_LARGEST_LOG = 600  # exp overflows at 709.
# These two only choose between two true bounds, and so between more levels and a looser gap.
_RARE = 1e-3  # The density of the response, per noise deviation, below which inputs are rare.
_CHEAP = 1e-4  # So are any whose excess this share of it, in added mass, cancels: in a heavy tail.


class RateStretch:
    """The positions from `low` to `high`, and the responses to them, `step` deviations apart."""

    def __init__(self, noise: Noise, low: float, high: float, step: float = STEP) -> None:
        self.noise, self.low, self.high, self.step = noise, low, high, step
        self.detail = STEP / max(1, noise.deviation_growth)  # Skewed noise has finer detail.
        spanning = np.linspace(low, high, int((high - low) / 2) + 2)
        self.grid = ResponseGrid(noise, noise.unstabilise(spanning), step)

    def table(self, positions: Array) -> ResponseTable:
        """Return the distribution of the response at each of `positions`."""
        return self.grid.table(self.noise.unstabilise(positions))

    @cached_property
    def scanned(self) -> tuple[Array, ResponseTable]:
        """Positions close enough to show every peak of a divergence, and their table."""
        count = max(int(_SCANNED_PER_STEP * (self.high - self.low) / self.detail), 16)
        positions = np.linspace(self.low, self.high, count)
        return positions, self.table(positions)


@dataclass(frozen=True)
class LevelProblem:
    """Choose levels within `stretch` that meet the limit on the mean rate.

    For one stretch of a wide range, the levels outside it give the response a fixed `background`
    mass, and fix the `prices` of probability and of cost in place of the two constraints.
    """

    stretch: RateStretch
    limits: Limits
    background: Array | float = 0.0
    prices: tuple[float, float] | None = None


class Expansion(NamedTuple):
    """The excess at some positions, with its derivatives in the position and those of the mass."""

    excess: Array
    slope: Array
    curvature: Array
    mass_slopes: Array


class Candidate:
    """Levels at `positions` with `probabilities`.

    At the optimum, the divergence of a level's response from the overall one is
    `base` + `price` × cost at every level and no more elsewhere. The difference is the *excess*.
    """

    def __init__(
        self,
        problem: LevelProblem,
        positions: Array,
        probabilities: Array,
        table: ResponseTable | None = None,
    ) -> None:
        self.problem, self.positions, self.probabilities = problem, positions, probabilities
        self.table = problem.stretch.table(positions) if table is None else table
        self.costs = problem.limits.costs(self.table.rates)
        self.response = probabilities @ self.table.mass + problem.background
        self.log_response = np.log(self.response / problem.stretch.grid.weights)
        self.divergences = self.table.divergences(self.log_response)
        self.value = float(probabilities @ self.divergences)
        if problem.prices is None:
            self.price = price_of_cost(probabilities, self.costs, self.divergences, problem.limits)
            self.base = self.value - self.price * float(probabilities @ self.costs)
        else:
            self.base, self.price = problem.prices
            self.value -= float(probabilities @ (self.base - 1 + self.price * self.costs))
            self.value -= float(np.sum(problem.background * self.log_response))

    def fair_divergence(self, rates: Array) -> Array:
        """Return the divergence that would pay for a level at each of `rates`."""
        return self.base + self.price * (rates - self.problem.limits.min_rate)

    def cost_slopes(self, rates: Array) -> Array:
        """Return the derivative of the rate in the position."""
        return self.problem.stretch.noise.fisher(rates) ** -0.5

    def excess(self, table: ResponseTable) -> Array:
        """Return the excess at the rates of `table`."""
        return table.divergences(self.log_response) - self.fair_divergence(table.rates)

    def expansion(self, positions: Array, table: ResponseTable) -> Expansion:
        """Return the excess to second order at `positions`, which have this `table`."""
        stretch = self.problem.stretch
        if not stretch.noise.is_exponential_family:
            return self._expansion_by_differences(positions, table)
        scores, ratios = stretch.grid.scores(table.rates), table.log_density - self.log_response
        mass_slopes, divergences = table.mass * scores, np.vecdot(table.mass, ratios)
        gain = np.vecdot(mass_slopes, ratios)
        charge = self.price * self.cost_slopes(table.rates) if self.price else 0
        # In such a family, the slope of the score is −1 − skewness × score / 2.
        squares = mass_slopes * scores
        skewness = np.vecdot(squares, scores)
        curvature = np.vecdot(squares, ratios) - divergences + 1 - skewness * (gain + charge) / 2
        excess = divergences - self.fair_divergence(table.rates)
        return Expansion(excess, gain - charge, curvature, mass_slopes)

    def _expansion_by_differences(self, positions: Array, table: ResponseTable) -> Expansion:
        """The curvature needs the slope of the score, which a noise does not give."""
        stretch = self.problem.stretch
        # Where the density has a kink, the sums ripple with the period of the responses.
        h = FINE_STEP if stretch.step == FINE_STEP else _DIFFERENCE_STEP
        low, high = stretch.noise.position_range
        # A parabola through a neighbour on each side, or at an end of the range two on one side.
        a = np.where(positions - h < low, 2 * h, -h)
        b = np.where(positions + h > high, -2 * h, h)
        at_a, at_b = stretch.table(positions + a), stretch.table(positions + b)
        excess = self.excess(table)
        secant_a, secant_b = (self.excess(at_a) - excess) / a, (self.excess(at_b) - excess) / b
        curvature = 2 * (secant_b - secant_a) / (b - a)
        mass_slopes = (at_b.mass - at_a.mass) / (b - a)[:, None]
        return Expansion(excess, secant_a - curvature * a / 2, curvature, mass_slopes)

    def importance(self, rates: Array) -> Array:
        """Return about how much the bound rises with the excess at `rates`: 1 unless they are rare.

        The mass that cancels an excess is in proportion to the density of the response there, over
        some ten deviations. The estimate steers the search, and the bound does not rest on it.
        """
        density = np.exp(-np.maximum(self.fair_divergence(rates), 0))
        if self.problem.prices is not None:  # On a wide range, every input is rare.
            return np.minimum(10 * density, 0.99)
        return np.minimum(10 * density + (density / _RARE) ** 2, 1)


def price_of_cost(probabilities: Array, costs: Array, divergences: Array, limits: Limits) -> float:
    """Return the nats that one more unit of mean cost would buy; 0 if the budget is not spent."""
    mean = probabilities @ costs
    if mean < limits.budget * (1 - 100 * MARGIN):
        return 0.0
    weighted = probabilities * (costs - mean)
    slope = weighted @ (divergences - probabilities @ divergences) / (weighted @ (costs - mean))
    return max(float(slope), 0.0)


class Shortfall(NamedTuple):
    """How far a candidate may be from the optimum, and the new levels that would help most."""

    nats: float
    positions: Array
    probabilities: Array


def shortfall(candidate: Candidate, tol: float) -> Shortfall:
    """Bound the gain from any other levels within the stretch, and list those worth `tol`."""
    positions, excess = scan(candidate)
    excess, table = np.maximum(excess, 0), candidate.problem.stretch.scanned[1]
    if excess.max() <= tol:
        return Shortfall(float(excess.max()), np.empty(0), np.empty(0))
    weight = candidate.importance(table.rates)
    shares = _cancelling_shares(candidate, table, excess)
    rare = (weight < 1) | (shares < _CHEAP * excess)
    # Half as much again covers the rates between those that were scanned.
    added = 1.5 * (shares[rare, None] * table.mass[rare]).max(axis=0, initial=0).sum()
    nats = min(excess[~rare].max(initial=0) + added, excess.max())

    # List the peaks within a tenth of the worst, or of 1e-3 nats: lesser ones may go with those.
    harm = weight * shares * np.exp(candidate.fair_divergence(table.rates).clip(0, _LARGEST_LOG))
    new = _peaks(shares)
    new = new[harm[new] > max(tol, min(harm.max(), 1e-3)) / 10]
    return Shortfall(float(nats), positions[new], shares[new])


def scan(candidate: Candidate) -> tuple[Array, Array]:
    """Return positions across the candidate's stretch and the excess there, with every peak."""
    even, table = candidate.problem.stretch.scanned
    excess = candidate.excess(table)
    positions, peaks = even.copy(), _peaks(excess)
    positions[peaks], heights = _summits(candidate, even[peaks], even[1] - even[0])
    excess[peaks] = np.maximum(excess[peaks], heights)
    return positions, excess


def _peaks(values: Array) -> Array:
    padded = np.concatenate([[-np.inf], values, [-np.inf]])
    return np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))


def _summits(candidate: Candidate, positions: Array, spacing: float) -> tuple[Array, Array]:
    """Return the places and heights of the excess's peaks, each within `spacing` of a position."""
    stretch = candidate.problem.stretch
    low = np.maximum(positions - spacing, stretch.low)
    high = np.minimum(positions + spacing, stretch.high)
    for _ in range(20):
        excess, slope, curvature, _ = candidate.expansion(positions, stretch.table(positions))
        low, high = np.where(slope > 0, positions, low), np.where(slope < 0, positions, high)
        target = positions + slope / np.maximum(-curvature, 1e-14)
        target = np.where((low <= target) & (target <= high), target, (low + high) / 2)
        rise = slope * (target - positions)  # Twice what a parabola would add.
        positions = target
        if (rise < 1e-13 + 0.02 * np.abs(excess)).all():  # It would loosen the bound by 2% at most.
            break
    return positions, excess + rise


def _cancelling_shares(candidate: Candidate, table: ResponseTable, excess: Array) -> Array:
    """Return how much of each row, added to the response, would cancel that row's excess."""
    shares, active = np.zeros(len(excess)), np.flatnonzero(excess > 0)
    # Jensen's inequality gives a share that is enough, and Newton's method keeps it so.
    logs = np.log(-np.expm1(-excess[active])) - candidate.fair_divergence(table.rates[active])
    for _ in range(30):
        shares[active] = np.exp(logs.clip(-_LARGEST_LOG, 0))
        odds = table.log_density[active] - candidate.log_response + logs[:, None]
        odds = np.exp(np.minimum(odds, _LARGEST_LOG))
        surplus = np.vecdot(table.mass[active], np.log1p(odds)) - excess[active]
        loose = surplus > 0.2 * excess[active]  # A fifth more than is needed is near enough.
        active, odds = active[loose], odds[loose]
        if not active.size:
            break
        logs = logs[loose] - surplus[loose] / np.vecdot(table.mass[active], odds / (1 + odds))
    return shares


def beyond(noise: Noise, min_rate: float, top: float, base: float, price: float) -> float:
    """Return what the bound gains by covering every rate above `top` as well.

    Add to q a multiple of r(n) = max over rates of p(n | rate) × exp(−β cost(n)), with β = λ / 16.
    The divergence from r is at most β × cost, so the price of a high rate outgrows it.
    """
    if price <= 0:
        return np.inf
    decay, low, folds = price / 16, np.array(min_rate), np.arange(40)
    rates = np.minimum(min_rate + (folds + 1) / decay, noise.rate_range[1])
    mass = 2 + np.exp(-folds) @ (noise.stabilise(rates) - noise.stabilise(low))
    below = decay * float(noise.fisher(low)) ** -0.5  # Responses below `min_rate` refund nothing.
    return float(mass * np.exp(min(below - base - (price - decay) * (top - min_rate), 100)))

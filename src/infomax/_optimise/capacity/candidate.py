"""A distribution over a few levels, and how far each level is from being worth its cost."""

from dataclasses import dataclass

import numpy as np

from ..._core.checks import Array
from .budget import multiplier
from .channel import Channel, Rows


@dataclass(frozen=True)
class Problem:
    """Choose levels within `channel` whose cost, rate − `min_rate`, averages at most `budget`.

    For one stretch of a wide range, the levels outside it give the response a fixed `background`
    mass, and fix the `prices` of probability and of cost in place of the two constraints.
    """

    channel: Channel
    min_rate: float
    budget: float
    background: Array | float = 0.0
    prices: tuple[float, float] | None = None


class Candidate:
    """Levels at `positions` with `probabilities`. Amounts are in nats.

    At the optimum, the divergence of a level's response from the overall one is
    `base` + `price` × cost at every level and no more elsewhere. The difference is the *excess*.
    """

    def __init__(
        self, problem: Problem, positions: Array, probabilities: Array, rows: Rows | None = None
    ) -> None:
        self.problem, self.positions, self.probabilities = problem, positions, probabilities
        self.rows = problem.channel.rows(positions) if rows is None else rows
        self.costs = np.maximum(self.rows.rates - problem.min_rate, 0)
        self.response = probabilities @ self.rows.mass + problem.background
        self.log_response = np.log(self.response / problem.channel.weights)
        self.divergences = self._divergences(self.rows)
        self.value = float(probabilities @ self.divergences)
        if problem.prices is None:
            self.price = multiplier(probabilities, self.costs, self.divergences, problem.budget)
            self.base = self.value - self.price * float(probabilities @ self.costs)
        else:
            self.base, self.price = problem.prices
            self.value -= float(probabilities @ (self.base - 1 + self.price * self.costs))
            self.value -= float(np.sum(problem.background * self.log_response))

    def _divergences(self, rows: Rows) -> Array:
        return np.vecdot(rows.mass, rows.log_density - self.log_response)

    def fair_divergence(self, rates: Array) -> Array:
        """Return the divergence that would pay for a level at each of `rates`."""
        return self.base + self.price * (rates - self.problem.min_rate)

    def excess(self, rows: Rows) -> Array:
        """Return the excess at the positions of `rows`."""
        return self._divergences(rows) - self.fair_divergence(rows.rates)

    def expansion(self, rows: Rows) -> tuple[Array, Array, Array, Array]:
        """Return the excess, its slope and its curvature in the position, and the rows' slopes."""
        channel = self.problem.channel
        scores, ratios = channel.scores(rows.rates), rows.log_density - self.log_response
        moving = rows.mass * scores
        divergences = np.vecdot(rows.mass, ratios)
        gain, charge = np.vecdot(moving, ratios), self.price * self.cost_slopes(rows)
        bending = moving * scores
        skew = np.vecdot(bending, scores)
        curvature = np.vecdot(bending, ratios) - divergences + 1 - skew * (gain + charge) / 2
        slope = gain - charge
        return divergences - self.fair_divergence(rows.rates), slope, curvature, moving

    def cost_slopes(self, rows: Rows) -> Array:
        """Return the derivative of the rate in the position."""
        return self.problem.channel.noise.fisher(rows.rates) ** -0.5

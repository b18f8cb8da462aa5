"""Work out both reference tables with NumPy and SciPy alone: `python -m tests.reference.derive`.

Amounts are in nats. `noise` is "poisson", or the deviation of Gaussian noise.
"""

import sys
import time
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tests.reference import capacity, information

# The tables give 11 decimals, 14 decimals and 3 decimals. Sums in float64 lose the fourteenth.
INFORMATION_TOLERANCE, CAPACITY_TOLERANCE, LEVEL_TOLERANCE = 1e-11, 1e-13, 1e-3
TAIL = 1e-15  # The chance of a stimulus or response beyond each end of a grid.

CURVES = {
    "logistic": lambda u, amplitude: amplitude * special.expit(u),
    "cubic": lambda u, slope: slope * u + u**3,
    "bump": lambda u, _: np.exp(-(u**2) / 2),
    "rectifier": lambda u, _: np.maximum(u, 0),
    "softplus": lambda u, _: np.logaddexp(0, u),
    "naka_rushton": lambda u, _: u**2 / (1 + u**2),
    "linear": lambda u, _: u,
}


def likelihoods(rates, noise, top):
    """Return rates × responses, each row summing to 1, for rates from 0 to `top`.

    Gaussian responses lie a quarter of a deviation apart. The trapezoid rule converges
    geometrically on such smooth integrands, and its step cancels from a mutual information.
    """
    rates = np.reshape(rates, (-1, 1))
    if noise == "poisson":
        table = stats.poisson.pmf(np.arange(stats.poisson.isf(TAIL, top) + 5), rates)
    else:
        table = np.exp(-((np.arange(-9, top / noise + 9, 0.25) - rates / noise) ** 2) / 2)
    return table / table.sum(axis=1, keepdims=True)


def stimulus_nodes(stimulus, position, order):
    """Return Gauss–Legendre nodes and weights, on panels that span under one noise deviation."""
    low, high = stimulus.ppf(TAIL), stimulus.isf(TAIL)
    quantiles = stimulus.ppf(special.expit(np.linspace(-30, 30, 121)))
    near_zero = np.outer([-1, 1], 2.0 ** np.arange(-12, 4, 0.5))  # Where every curve bends.
    edges = np.unique(np.clip(np.r_[low, quantiles, 0, near_zero.ravel(), high], low, high))
    while (wide := np.abs(np.diff(position(edges))) > 1).any():
        edges = np.union1d(edges, (edges[:-1][wide] + edges[1:][wide]) / 2)
    nodes, shares = special.roots_legendre(order)
    halves = np.diff(edges)[:, None] / 2
    x = edges[:-1, None] + halves * (nodes + 1)
    weights = halves * shares * stimulus.pdf(x)
    return x.ravel(), weights.ravel() / weights.sum()


def derive_information(stimulus, weight, curve, parameter, noise, order=8):
    """Return the entropy of the response, less its entropy given the stimulus."""

    def rate(x):
        return CURVES[curve](weight * x, parameter)

    if noise == "poisson":
        x, weights = stimulus_nodes(stimulus, lambda x: 2 * np.sqrt(rate(x)), order)
        table = likelihoods(rate(x), noise, rate(x).max())
        return special.entr(weights @ table).sum() - weights @ special.entr(table).sum(axis=1)

    # The table would be huge, so each node adds only to the responses within 9 deviations.
    x, weights = stimulus_nodes(stimulus, lambda x: rate(x) / noise, order)
    step, reach = 0.25, 36
    positions = (rate(x) - rate(x).min()) / noise
    nearest = np.rint(positions / step).astype(int)
    density = np.zeros(nearest.max() + 2 * reach + 1)
    for offset in range(-reach, reach + 1):
        heights = weights * stats.norm.pdf(step * (nearest + offset) - positions)
        density += np.bincount(nearest + offset + reach, heights, len(density))
    return step * special.entr(density).sum() - stats.norm.entropy()


class Certificate(NamedTuple):
    """The information of one distribution of rates, a bound on all others, and the best levels."""

    lower: float
    upper: float
    levels: np.ndarray


def divergences(table, marginal):
    return special.rel_entr(table, marginal).sum(axis=1)


def best_probabilities(table, constraints, totals):
    """Maximise the information under `constraints @ p == totals`, by an interior-point method.

    Return p and the constraints' multipliers.
    """
    size, count = len(table), len(totals)
    p, slack, multipliers = np.full(size, 1 / size), np.ones(size), np.zeros(count)
    for _ in range(60):
        barrier, marginal = max(0.2 * np.mean(p * slack), 1e-17), p @ table
        hessian = (table / marginal) @ table.T + np.diag(slack / p)
        system = np.block([[hessian, constraints.T], [constraints, np.zeros((count, count))]])
        gradient = divergences(table, marginal) - multipliers @ constraints + barrier / p
        move, change = np.split(
            np.linalg.solve(system, np.r_[gradient, totals - constraints @ p]), [size]
        )
        slack_move = barrier / p - slack - slack * move / p
        length = 0.99 / max(0.99, *(-move / p), *(-slack_move / slack))  # Both stay positive.
        p, slack = p + length * move, slack + length * slack_move
        multipliers = multipliers + length * change
    return p, multipliers


def local_maxima(function, grid):
    """Return the places of the maxima that `grid` shows, by zooming in on each."""
    values = np.r_[-np.inf, function(grid), -np.inf]
    peaks = np.flatnonzero((values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:]))
    low, high = grid[np.maximum(peaks - 1, 0)], grid[np.minimum(peaks + 1, len(grid) - 1)]
    for _ in range(12):
        trials = np.linspace(low, high, 9)
        best = function(trials.ravel()).reshape(trials.shape).argmax(axis=0)
        low, places, high = (trials[np.clip(best + k, 0, 8), range(len(peaks))] for k in (-1, 0, 1))
    return places


def derive_capacity(noise, max_rate, mean_rate):
    """Close the duality gap, by adding the rates at which the upper bound is reached.

    For any distribution q of responses and any price λ ≥ 0, the capacity is at most the maximum
    over rates r of KL(p(n | r) ‖ q) − λ (r − mean_rate). The table's limits on the mean all bind.
    """
    grid = max_rate * np.linspace(0, 1, 801) ** (2 if noise == "poisson" else 1)
    rates, totals = grid[::8], np.array([1, mean_rate] if mean_rate else [1])
    for _ in range(60):
        table = likelihoods(rates, noise, max_rate)
        constraints = np.vander(rates, len(totals), increasing=True).T
        p, multipliers = best_probabilities(table, constraints, totals)
        assert np.allclose(constraints @ p, totals, rtol=1e-14, atol=0)
        marginal, price = p @ table, max(multipliers[1], 0) if mean_rate else 0

        def bound(r, marginal=marginal, price=price):
            cost = price * (r - (mean_rate or 0))
            return divergences(likelihoods(r, noise, max_rate), marginal) - cost

        peaks = local_maxima(bound, grid)
        lower, upper = p @ divergences(table, marginal), bound(peaks).max()
        if upper - lower < CAPACITY_TOLERANCE / 10:
            break
        rates = np.union1d(rates, peaks)
    return Certificate(lower, upper, peaks[bound(peaks) > upper - 1e-10])


def information_miss(row):
    *model, nats = row
    return abs(derive_information(*model) - nats)


def capacity_misses(row):
    """Return how far the capacity can be from the table's, and how far the levels are."""
    *limits, nats, listed = row
    lower, upper, levels = derive_capacity(*limits)
    off = np.abs(levels - np.array(listed.split(), float)).max() if listed else 0
    return max(abs(lower - nats), abs(upper - nats)), off


def main():
    start = time.process_time()
    nats = max(map(information_miss, information.ROWS))
    bounds, levels = np.max([capacity_misses(row) for row in capacity.CASES], axis=0)
    checks = {
        f"{len(information.ROWS)} informations": (nats, INFORMATION_TOLERANCE),
        f"both bounds on {len(capacity.CASES)} capacities": (bounds, CAPACITY_TOLERANCE),
        "their levels": (levels, LEVEL_TOLERANCE),
    }
    for name, (miss, tolerance) in checks.items():
        print(f"Largest difference in {name}: {miss:.1e} (allowed: {tolerance:.0e})")
    print(f"{time.process_time() - start:.0f} s of processor time")
    return 0 if all(miss <= tolerance for miss, tolerance in checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Upper bounds on the capacity, in nats.

For any distribution q of the response and any price λ ≥ 0, no input carries more than the maximum
over all rates of KL(p(n | rate) ‖ q) − λ (cost − budget). The candidate's own response is the
natural q. Where inputs are rare it is cheaper to add a little mass to q than to get them exactly
right, and the bound then rises only by the mass added.
"""

from typing import NamedTuple

import numpy as np

from ..._ground.checks import Array
from ...noise import Noise
from .candidate import Candidate

_RARE = 1e-3  # The density of the response, per noise deviation, below which inputs are rare.


class Shortfall(NamedTuple):
    """How far a candidate may be from the optimum, and the peaks of its excess."""

    nats: float
    positions: Array
    excess: Array


def importance(candidate: Candidate, rates: Array) -> Array:
    """Return about how much the bound rises with the excess at each of `rates`: 1 unless rare."""
    density = np.exp(-np.maximum(candidate.fair_divergence(rates), 0))
    common = (density > _RARE) & (candidate.problem.prices is None)
    return np.where(common, 1, np.minimum(10 * density, 0.99))


def shortfall(candidate: Candidate) -> Shortfall:
    """Bound the gain from any other choice of levels within the candidate's channel."""
    grid, rows = candidate.problem.channel.grid
    excess = candidate.excess(rows)
    padded = np.concatenate([[-np.inf], excess, [-np.inf]])
    peaks = np.flatnonzero((excess > padded[:-2]) & (excess >= padded[2:]))
    positions, heights = _climb(candidate, grid[peaks], grid[1] - grid[0])
    excess[peaks] = np.maximum(excess[peaks], heights)

    rare = importance(candidate, rows.rates) < 1
    nats = excess[~rare].max(initial=0)
    lacking = np.flatnonzero(rare & (excess > nats))
    if lacking.size:
        # Raise log q on each such rate's likeliest responses by enough to cancel its excess.
        likely = rows.log_density[lacking] > rows.log_density.max(axis=0) - 2.5
        needed = (excess[lacking] - nats) / np.vecdot(likely, rows.mass[lacking]).clip(1e-9)
        raised = 1.05 * (likely * needed[:, None]).max(axis=0)
        added = candidate.response @ np.expm1(np.minimum(raised, 700))
        nats = min(nats + added, excess.max()) if raised.max() < 700 else excess.max()
    return Shortfall(float(nats), positions, excess[peaks])


def _climb(candidate: Candidate, positions: Array, spacing: float) -> tuple[Array, Array]:
    """Return the places and heights of the excess's peaks, each within `spacing` of a position."""
    channel = candidate.problem.channel
    low = np.maximum(positions - spacing, channel.low)
    high = np.minimum(positions + spacing, channel.high)
    for _ in range(6):
        excess, slope, curvature, _ = candidate.expansion(channel.rows(positions))
        target = (positions + slope / np.maximum(-curvature, 1e-14)).clip(low, high)
        rise = slope * (target - positions)  # Twice what a parabola would add.
        positions = target
        if (rise < 1e-13 + 0.02 * np.abs(excess)).all():
            break
    return positions, excess + rise


def beyond(noise: Noise, min_rate: float, top: float, base: float, price: float) -> float:
    """Return what the bound gains by covering every rate above `top` as well.

    Add to q a multiple of r(n) = max over rates of p(n | rate) × exp(−β cost(n)), with β = λ / 8.
    The divergence from r is at most β × cost, so the price of a high rate outgrows it.
    """
    if not price:
        return np.inf
    decay, low, folds = price / 8, np.array(min_rate), np.arange(40)
    rates = np.minimum(min_rate + (folds + 1) / decay, noise.rate_range[1])
    mass = 2 + np.exp(-folds) @ (noise.stabilise(rates) - noise.stabilise(low))
    below = decay * noise.fisher(low) ** -0.5  # Responses below `min_rate` refund no cost.
    return float(mass * np.exp(min(below - base - (price - decay) * (top - min_rate), 100)))

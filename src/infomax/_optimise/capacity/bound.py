"""Upper bounds on the capacity, in nats.

For any distribution q of the response and any price λ ≥ 0, no input carries more than the maximum
over all rates of KL(p(n | rate) ‖ q) − λ (cost − budget). The candidate's own response is the
natural q. Where inputs are rare it is cheaper to add a little mass to q than to get them exactly
right, and the bound then rises only by the mass added.
"""

from typing import NamedTuple

import numpy as np

from ..._core.checks import Array
from ...noise import Noise
from .candidate import Candidate
from .channel import Rows

_RARE = 1e-3  # The density of the response, per noise deviation, below which inputs are rare.


class Shortfall(NamedTuple):
    """How far a candidate may be from the optimum, and the new levels that would help most."""

    nats: float
    positions: Array
    probabilities: Array


def importance(candidate: Candidate, rates: Array) -> Array:
    """Return about how much the bound rises with the excess at each of `rates`: 1 unless rare."""
    density = np.exp(-np.maximum(candidate.fair_divergence(rates), 0))
    if candidate.problem.prices is not None:  # On a wide range, every input is rare.
        return np.minimum(10 * density, 0.99)
    return np.minimum(10 * density + (density / _RARE) ** 2, 1)


def scan(candidate: Candidate) -> tuple[Array, Array]:
    """Return positions across the candidate's channel and the excess there, with every peak."""
    grid, rows = candidate.problem.channel.grid
    excess, positions = candidate.excess(rows), grid.copy()
    peaks = _peaks(excess)
    positions[peaks], heights = _climb(candidate, grid[peaks], grid[1] - grid[0])
    excess[peaks] = np.maximum(excess[peaks], heights)
    return positions, excess


def shortfall(candidate: Candidate, tol: float) -> Shortfall:
    """Bound the gain from any other levels within the channel, and list those worth `tol`."""
    positions, excess = scan(candidate)
    excess, rows = np.maximum(excess, 0), candidate.problem.channel.grid[1]
    if excess.max() <= tol:
        return Shortfall(float(excess.max()), np.empty(0), np.empty(0))
    weight, shares = importance(candidate, rows.rates), _cancelling_shares(candidate, rows, excess)
    rare = (weight < 1) | (shares < 1e-4 * excess)  # In a heavy tail, a tiny share can suffice.
    # Half as much again covers the rates between those of the grid.
    added = 1.5 * (shares[rare, None] * rows.mass[rare]).max(axis=0, initial=0).sum()
    nats = min(excess[~rare].max(initial=0) + added, excess.max())

    harm = weight * shares * np.exp(candidate.fair_divergence(rows.rates).clip(0, 600))
    new = _peaks(shares)
    new = new[harm[new] > max(tol, min(harm.max(), 1e-3)) / 10]
    return Shortfall(float(nats), positions[new], shares[new])


def _cancelling_shares(candidate: Candidate, rows: Rows, excess: Array) -> Array:
    """Return how much of each row, added to the response, would cancel that row's excess."""
    shares, active = np.zeros(len(excess)), np.flatnonzero(excess > 0)
    # Jensen's inequality gives a share that is enough, and Newton's method keeps it so.
    logs = np.log(-np.expm1(-excess[active])) - candidate.fair_divergence(rows.rates[active])
    for _ in range(30):
        shares[active] = np.exp(logs.clip(-600, 0))
        odds = rows.log_density[active] - candidate.log_response + logs[:, None]
        odds = np.exp(np.minimum(odds, 600))
        surplus = np.vecdot(rows.mass[active], np.log1p(odds)) - excess[active]
        loose = surplus > 0.2 * excess[active]
        active, odds = active[loose], odds[loose]
        if not active.size:
            break
        logs = logs[loose] - surplus[loose] / np.vecdot(rows.mass[active], odds / (1 + odds))
    return shares


def _peaks(values: Array) -> Array:
    padded = np.concatenate([[-np.inf], values, [-np.inf]])
    return np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))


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

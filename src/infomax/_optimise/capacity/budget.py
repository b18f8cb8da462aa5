"""The limit on the mean rate: meeting it, and its Lagrange multiplier."""

import numpy as np

from ..._core.checks import Array

MARGIN = 1e-13  # Aim this far inside the limit, so that rounding cannot cross it.


def tilt(probabilities: Array, costs: Array, budget: float, spend_all: bool = False) -> Array:
    """Return `probabilities` × exp(−t × `costs`), normalised, with a mean cost within `budget`.

    The tilt t is the least that serves, or with `spend_all` the one that meets the budget exactly.
    """
    tilted = probabilities / probabilities.sum()
    if not (spend_all and costs[-1] > budget) and tilted @ costs <= budget * (1 - MARGIN):
        return tilted
    return _solve(tilted, costs / (budget * (1 - MARGIN)))[0]


def _solve(probabilities: Array, costs: Array) -> tuple[Array, float]:
    """Return the tilted probabilities whose mean cost is 1, and the tilt."""
    t, bracket = 0.0, [-np.inf, np.inf]
    if len(costs) > 100_000:  # Pooling neighbours gives a start from which one step is enough.
        starts = np.arange(0, len(costs), len(costs) // 20_000)
        pooled = np.add.reduceat(probabilities, starts)
        means = np.add.reduceat(probabilities * costs, starts) / pooled
        t = _solve(pooled, means)[1] if means[0] < 1 < means[-1] else 0
    logs = np.log(np.maximum(probabilities, 1e-300))
    for _ in range(200):
        tilted = logs - t * costs
        tilted -= tilted.max()
        np.exp(np.maximum(tilted, -300, out=tilted), out=tilted)
        tilted /= tilted.sum()
        spent = tilted * costs
        mean = spent.sum()  # Unlike a dot product, this keeps its digits over millions of terms.
        if abs(mean - 1) < MARGIN / 2:
            break
        bracket[bool(mean < 1)] = t
        t += np.log(mean) * mean / max(spent @ costs - mean**2, 1e-3 * mean**2)
        if not bracket[0] < t < bracket[1]:
            t = (bracket[0] + bracket[1]) / 2
    return tilted, t


def multiplier(probabilities: Array, costs: Array, divergences: Array, budget: float) -> float:
    """Return the nats that one more unit of mean cost would buy; 0 if the budget is not spent."""
    mean = probabilities @ costs
    if mean < budget * (1 - 100 * MARGIN):
        return 0.0
    weighted = probabilities * (costs - mean)
    slope = weighted @ (divergences - probabilities @ divergences) / (weighted @ (costs - mean))
    return max(float(slope), 0.0)

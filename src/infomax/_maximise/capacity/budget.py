"""The limit on the mean rate: meeting it, and its Lagrange multiplier."""

import numpy as np

from ..._ground.checks import Array

MARGIN = 1e-13  # Aim this far inside the limit, so that rounding cannot cross it.


def tilt(probabilities: Array, costs: Array, budget: float, spend_all: bool = False) -> Array:
    """Return `probabilities` × exp(−t × `costs`), normalised, with a mean cost within `budget`.

    The tilt t is the least that serves, or with `spend_all` the one that meets the budget exactly.
    """
    tilted = probabilities / probabilities.sum()
    costs, target = costs / budget, 1 - MARGIN
    if not (spend_all and costs[-1] > 1) and tilted @ costs <= target:
        return tilted
    logs, t, bracket = np.log(np.maximum(tilted, 1e-300)), 0.0, [-np.inf, np.inf]
    for _ in range(200):
        mean = tilted @ costs
        if abs(mean / target - 1) < MARGIN / 2:
            break
        bracket[bool(mean < target)] = t
        spread = tilted @ (costs - mean) ** 2
        t += np.log(mean / target) * mean / max(spread, 1e-3 * mean**2)
        if not bracket[0] < t < bracket[1]:
            t = (bracket[0] + bracket[1]) / 2
        exponents = logs - t * costs
        tilted = np.exp(np.maximum(exponents - exponents.max(), -300))
        tilted /= tilted.sum()
    return tilted


def multiplier(probabilities: Array, costs: Array, divergences: Array, budget: float) -> float:
    """Return the nats that one more unit of mean cost would buy; 0 if the budget is not spent."""
    mean = probabilities @ costs
    if mean < budget * (1 - 100 * MARGIN):
        return 0.0
    weighted = probabilities * (costs - mean)
    slope = weighted @ (divergences - probabilities @ divergences) / (weighted @ (costs - mean))
    return max(float(slope), 0.0)

"""A first guess at the levels, from the form that the optimum takes on a wide range."""

import numpy as np

from ..._core.checks import Array
from ...noise import Noise
from ..limits import Limits
from .budget import tilt

_END_MASS = 2.15  # An end level has as much extra probability as this many deviations of range.


def spacing(tol: float) -> float:
    """Return the step of an even lattice whose ripple, 2 exp(−4π² / step²), is within `tol`."""
    return 2 * np.pi / np.sqrt(np.log(10 / min(tol, 1e-3)))


def lattice(noise: Noise, limits: Limits, top: float, step: float) -> tuple[Array, Array]:
    """Return positions and probabilities up to the rate `top`, about `step` apart or more."""
    ends = np.array([limits.min_rate, top])
    low, high = noise.stabilise(ends)
    # Optimal levels draw closer away from an end, and keep further from one that has no noise.
    edge = np.maximum(2.5 * (np.arange(1, 41) - 0.3) ** -0.25, step)
    extra = 0.4 * (noise.variance(ends) == 0)
    reach = extra.sum() + 0.55 + np.cumsum(np.repeat(edge, 2))
    count = 1 + int(np.searchsorted(reach, high - low))
    count += int(max(high - low - reach[-1], 0) / step)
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
    costs = np.maximum(noise.unstabilise(positions) - limits.min_rate, 0)
    return positions, tilt(mass, costs, limits.mean_rate - limits.min_rate)

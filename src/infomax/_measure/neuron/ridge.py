"""What the response tells of the noise in the drive, where the curve is smooth across that noise.

In deviations, the response is z(ε) + η, for drive noise ε and output noise η. If z were straight,
turning the plane of (ε, η) would give one normal variable that sets the response, and one that
leaves it alone. Hermite's rule along the first, and across it, then copes with a gentle bend at any
ratio of the two noises, at a cost that does not grow as the drives lie further apart.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import entr

from ..._core.checks import Array
from ..._core.numerics import EPS, LOG_ROOT_2PI, blocks
from ..._core.quadrature import hermite_rule

REACH = 7.5
"""The deviations of drive noise beyond which the curve does not matter: 3e-14 lies there."""

_ORDERS = 10, 14, 22  # A higher one costs more than `windows` does.
_MOST_GAIN = 1e2  # From one order to the next. A drive that cannot reach its tolerance is given up.
_TAIL_NATS = 10  # What a unit of missing probability changes. It is lost about 5 deviations out.


@cache
def _rule(order: int) -> tuple[Array, Array]:
    """Return points within reach, and weights for an integrand that holds its own Gaussian."""
    points, shares = hermite_rule(order)
    near = np.abs(points) < REACH
    return points[near], (shares * np.exp(points**2 / 2 + LOG_ROOT_2PI))[near]


@np.errstate(invalid="ignore")
def along_ridge(
    position: Callable[[Array, int], Array], drives: Array, sd: float, tol: Array
) -> tuple[Array, Array]:
    """Return I(rate; n | drive) at `drives`, and errors, which pass `tol` where the rule fails.

    `position` gives the rate in deviations of additive Gaussian noise, or its slope (order 1).
    """
    values, errors, doubts = np.full((3, len(drives)), np.inf)
    left = np.arange(len(drives))
    for step, order in enumerate(_ORDERS):
        for block in blocks(len(left), 16 * order**2):
            rows = left[block]
            nats, doubts[rows] = _estimate(position, drives[rows], sd, order)
            values[rows], errors[rows] = nats, np.abs(nats - values[rows]) + doubts[rows]
        hopeful = (errors if step else doubts) < tol * _MOST_GAIN ** (len(_ORDERS) - 1 - step)
        left = left[(hopeful & (errors > tol))[left]]
    return values, np.where(np.isfinite(errors), errors, np.inf)


@np.errstate(all="ignore")
def _estimate(
    position: Callable[[Array, int], Array], drives: Array, sd: float, order: int
) -> tuple[Array, Array]:
    """Return the information, and what rounding and missing probability leave in doubt."""
    (t, weights), x = _rule(order), drives[:, None]
    steepness = np.diff(position(x + np.array([-sd, sd]), 0)) / 2
    output = 1 / np.hypot(1, steepness)  # The share of each step along t that is output noise.
    epsilon, eta = steepness * output * t, output * t
    slope, rate = (position(x + sd * epsilon, order) for order in (1, 0))
    slope *= sd
    # The noise that explains each response best, and how well the response fixes it.
    width = 1 / np.hypot(1, slope)
    centre = slope * width**2 * (eta + slope * epsilon)
    noise = np.clip(centre[..., None] + width[..., None] * t, -2 * REACH, 2 * REACH)
    miss = (rate + eta)[..., None] - position(x[..., None] + sd * np.clip(noise, -REACH, REACH), 0)
    density = np.exp(-(noise * noise + miss * miss) / 2) @ weights * width / (2 * np.pi)

    stretch = output * (1 + steepness * slope)
    mass = density * stretch @ weights
    # Entropies are in units of the response's own spread, so that missing mass costs little.
    entropy = entr(density / output) * output * stretch @ weights - np.log(output[:, 0])
    rounding = EPS * (np.abs(rate) + np.abs(slope * x) / sd).max(axis=1)
    doubt = np.where((stretch > 0).all(axis=1), _TAIL_NATS * np.abs(1 - mass) + rounding, np.inf)
    return entropy - LOG_ROOT_2PI - 0.5, doubt

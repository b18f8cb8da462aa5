"""The parts of a rule that sums over responses which do not depend on the noise."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtr

from .._core.checks import Array

# A share that rises as a normal distribution function of deviation s is summed on a lattice of step
# h to exp(−2π² s² / h²), which is 6e-16 for s = 4h / 3. It is within 3e-14 of 0 or 1 at ±7.5 s.
_BLEND_STEPS, _BLEND_DEVIATIONS = 20, 15
# Central differences of sixth order. At this step, truncation and rounding are both near 1e-13.
_STENCIL, _STENCIL_STEP = ((1, 3 / 4), (2, -3 / 20), (3, 1 / 60)), 0.01


class ResponseSplit(NamedTuple):
    """A sum over responses, as one over `counts` plus an integral over positions.

    The integral runs from `low` to `high`, and is empty if those are reversed. Within `width` of
    either end, the two ways share each term, and `weights` holds the counts' shares.
    """

    counts: Array
    weights: Array
    low: float
    high: float
    width: float

    @classmethod
    def blending(cls, low: float, high: float, step: float) -> Self:
        """Return a split, as yet without counts, whose shares are smooth on a lattice of `step`."""
        return cls(np.empty(0), np.empty(0), low, high, _BLEND_STEPS * step)

    def share(self, position: Array) -> Array | float:
        """Return the share of the integral at each position."""
        if self.low == -np.inf:
            return 1.0
        depth = np.minimum(position - self.low, self.high - position) / self.width
        return ndtr(_BLEND_DEVIATIONS * (depth - 0.5))


def covering(low: Array, high: Array) -> Array:
    """Return, in order, the fewest whole numbers that span each interval from `low` to `high`."""
    order = np.argsort(low)
    low, high = np.floor(low[order]), np.maximum.accumulate(np.ceil(high[order]))
    apart = low[1:] > high[:-1]
    starts, stops = low[np.append(True, apart)], high[np.append(apart, True)]
    sizes = (stops - starts).astype(int) + 1
    return np.repeat(starts, sizes) + (
        np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
    )


def sinh_rule(mean: Array, sd: Array, step: float, tail: float) -> tuple[Array, Array]:
    """Return responses and weights for distributions of which only these moments are known.

    The responses are even in the arcsinh of their distance from the sharpest distribution, scaled
    so that they are nowhere over `step` deviations apart.
    """
    centre, least = mean[sd.argmin()], sd.min()
    reach = -np.log(tail) / 2 * sd  # Covers tails that fall as slowly as exp(−2 |z|).
    growth = np.min(sd / (np.abs(mean - centre) + 4 * sd))
    step *= growth / np.sqrt(2)
    t = step * covering(*np.arcsinh((mean - centre + [-reach, reach]) * growth / least) / step)
    return centre + least / growth * np.sinh(t), least / growth * step * np.cosh(t)


def derivative(function: Callable[[Array], Array], position: Array) -> Array:
    """Differentiate a function that is smooth over a unit of position."""
    step = np.maximum(_STENCIL_STEP, 1e-6 * np.abs(position))  # Far out, rounding needs more room.
    rises = (
        w * (function(position + k * step) - function(position - k * step)) for k, w in _STENCIL
    )
    return sum(rises) / step

"""What the solver returns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._ground.checks import Array
from ...tuning import Curve
from ._densities import Density


@dataclass(frozen=True, eq=False)
class Solution:
    """An optimum, in the whitened space of the feed.

    Attributes:
        unmixing: Gives sources of unit variance.
        gains: The density is that of `gains × sources`.
        density: The density of each source.
        rounding: The covariance of the rounding noise.
        loss: The negative log-likelihood, in nats per sample.
        gradient: The largest entry of the relative gradient.
        tol: The most that any entry was allowed.
        converged: Whether every entry got there.
        n_iter: The number of steps.
    """

    unmixing: Array
    gains: Array
    density: Density
    rounding: Array
    loss: float
    gradient: float
    tol: float
    converged: bool
    n_iter: int

    def curves(self) -> Curve | tuple[Curve, ...]:
        """Return the f for which the neurons respond with f(gains × sources)."""
        return self.density.curves(len(self.gains))

    def arranged(self, order: Array, signs: Array) -> Self:
        """Return the same optimum with the sources `signs × sources[order]`."""
        return replace(
            self,
            unmixing=signs[:, None] * self.unmixing[order],
            gains=self.gains[order],
            density=self.density.arranged(order, signs),
        )


def deviations(unmixing: Array, covariance: Array) -> Array:
    """Return the deviation that noise of this covariance gives each source."""
    return np.sqrt(np.abs(np.vecdot(unmixing @ covariance, unmixing)))

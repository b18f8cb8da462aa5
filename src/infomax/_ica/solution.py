"""What the solver returns."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._core.checks import Array
from ..tuning import Curve
from .densities import Density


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
        converged: Whether the optimum was reached.
        n_iter: The number of steps.
        noise_corrected: Whether the optimum was then corrected for sensor noise.
    """

    unmixing: Array
    gains: Array
    density: Density
    rounding: Array
    loss: float
    gradient: float
    converged: bool
    n_iter: int
    noise_corrected: bool = False

    @property
    def weights(self) -> Array:
        """The unmixing matrix at the scales that the density expects."""
        return self.gains[:, None] * self.unmixing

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

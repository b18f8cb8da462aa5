"""What every stimulus provides."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._core.checks import Array, Seed
from .._core.errors import InputError
from .._core.results import Frozen

if TYPE_CHECKING:
    from ._samples import Samples

# Landmarks cut each tail at these probabilities. What lies beyond the last is left out.
_TAILS = np.array([1e-14, 1e-10, 1e-7, 1e-5, 1e-3, 0.02, 0.15])


class Stimulus(Frozen):
    """The distribution of x. Logarithms are natural.

    `logpdf` takes one point to a row. `cdf`, `sf`, `ppf` and `isf` are for one dimension only,
    and work element by element, as in SciPy.
    """

    @property
    def dimension(self) -> int:
        """The number of inputs."""
        return len(self.mean)

    @property
    def mean(self) -> Array:
        """The mean vector, which is not finite where the tails are too heavy."""
        raise NotImplementedError

    @property
    def covariance(self) -> Array:
        """The covariance matrix, which is not finite where the tails are too heavy."""
        raise NotImplementedError

    @property
    def has_density(self) -> bool:
        """Whether `logpdf` is defined."""
        return False

    def sample(self, count: int, rng: Seed = None) -> Array:
        """Draw `count` × `dimension` values."""
        return self._draw(checks.whole(count, "count", 0), checks.generator(rng))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def logpdf(self, x: Array) -> Array:
        """Return the log-density at `x`, whose last axis has length `dimension`."""
        raise InputError(f"This {type(self).__name__} stimulus has no density.")

    def cdf(self, x: Array) -> Array:
        """Return P(X ≤ x)."""
        raise self._not_scalar()

    def sf(self, x: Array) -> Array:
        """Return P(X > x), which is accurate where `cdf` rounds to 1."""
        raise self._not_scalar()

    def ppf(self, q: Array) -> Array:
        """Return the least x with P(X ≤ x) ≥ q."""
        raise self._not_scalar()

    def isf(self, q: Array) -> Array:
        """Return the least x with P(X > x) ≤ q."""
        return self.ppf(1 - np.asarray(q))

    @cached_property
    def landmarks(self) -> Array:
        """Sorted points that span the distribution and include any known jump of its density."""
        ends = self.ppf(np.r_[0, _TAILS, 0.5]), self.isf(np.r_[0, _TAILS])
        points = np.concatenate(ends)
        return np.unique(points[np.isfinite(points)])

    def parts(self) -> list[tuple[float, "Stimulus"]]:
        """Return the shares and parts of this mixture, none of which is a mixture or samples."""
        return [(1.0, self)]

    def sampled(self) -> "list[tuple[float, Samples]]":
        """Return any samples on which this stimulus rests, each with its share."""
        return []

    def project(self, weights: ArrayLike, shift: float = 0.0) -> "Stimulus | None":
        """Return the distribution of `weights` · x + `shift`, or None if it has no formula."""
        from ._points import Discrete  # It derives from this class.

        vector = np.atleast_1d(np.asarray(weights, dtype=float))
        return self._project(vector, shift) if vector.any() else Discrete(np.array([shift]))

    def _project(self, weights: Array, shift: float) -> "Stimulus | None":
        from ._scalar import Affine

        if self.dimension > 1:
            return None
        return self if (weights[0], shift) == (1, 0) else Affine(self, float(weights[0]), shift)

    def _not_scalar(self) -> InputError:
        return InputError(f"This needs a stimulus of one dimension, but it has {self.dimension}.")

    def _require_scalar(self) -> None:
        if self.dimension != 1:
            raise self._not_scalar()

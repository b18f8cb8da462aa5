"""What every stimulus provides."""

import numpy as np

from .._ground import checks
from .._ground.checks import Array, Seed
from .._ground.errors import InputError
from .._ground.frozen import Frozen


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
        """Return the least x with `cdf`(x) ≥ q."""
        raise self._not_scalar()

    def isf(self, q: Array) -> Array:
        """Return the least x with `sf`(x) ≤ q."""
        return self.ppf(1 - np.asarray(q))

    def _not_scalar(self) -> InputError:
        return InputError(f"This needs a stimulus of one dimension, but it has {self.dimension}.")

    def _require_scalar(self) -> None:
        if self.dimension != 1:
            raise self._not_scalar()

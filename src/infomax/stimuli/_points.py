"""A stimulus that takes a listed set of values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core import checks
from .._core.checks import Array
from ._stimulus import Stimulus


def as_rows(values: object, name: str) -> Array:
    array = checks.finite(values, name, [0, 1, 2])
    return array if array.ndim == 2 else array.reshape(-1, 1)


def _distinct(rows: Array) -> tuple[Array, Array]:
    """Return the sorted distinct rows, and which of them each row is."""
    if rows.shape[1] == 1:
        values, which = np.unique(rows[:, 0], return_inverse=True)
        return values[:, None], which
    values, which = np.unique(rows, axis=0, return_inverse=True)
    return values, which.ravel()


@dataclass(frozen=True, eq=False)
class Discrete(Stimulus):
    """A stimulus that takes exactly these `values` (one to a row), equally often by default.

    Values are sorted, repeats are merged, and `probabilities` are scaled to sum to 1.
    """

    values: Array
    probabilities: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        rows = as_rows(self.values, "values")
        values, which = _distinct(rows)
        mass = np.bincount(which, checks.shares(self.probabilities, "probabilities", len(rows)))
        self._set(values=values[mass > 0], probabilities=mass[mass > 0])

    @cached_property
    def mean(self) -> Array:
        return self.probabilities @ self.values

    @cached_property
    def covariance(self) -> Array:
        centred = self.values - self.mean
        return centred.T * self.probabilities @ centred

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(self.values, count, p=self.probabilities)

    def _count_up_to(self, x: Array) -> Array:
        self._require_scalar()
        return np.searchsorted(self.values[:, 0], x, side="right")

    def cdf(self, x: Array) -> Array:
        return np.minimum(np.append(0, np.cumsum(self.probabilities)), 1)[self._count_up_to(x)]

    def sf(self, x: Array) -> Array:
        above = np.append(np.cumsum(self.probabilities[::-1])[::-1], 0)
        return np.minimum(above, 1)[self._count_up_to(x)]

    def ppf(self, q: Array) -> Array:
        self._require_scalar()
        return self.values[np.searchsorted(np.cumsum(self.probabilities[:-1]), q), 0]

    @property
    def landmarks(self) -> Array:
        self._require_scalar()
        return self.values[:, 0]

    def _project(self, weights: Array, shift: float) -> Stimulus:
        return Discrete(self.values @ weights + shift, self.probabilities)

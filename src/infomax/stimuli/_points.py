"""Stimuli given as points: a discrete set, or samples."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._ground import checks
from .._ground.checks import Array
from .._ground.errors import InputError
from ._stimulus import Stimulus

_TIED_SHARE = 0.9


def _rows(values: object, name: str) -> Array:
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
        rows = _rows(self.values, "values")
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


@dataclass(frozen=True, eq=False)
class Samples(Stimulus):
    """Draws (one to a row) that stand for the distribution that they came from.

    They are read as a discrete stimulus if at least 90% of them equal some other sample, and as
    a continuous one otherwise. `discrete=` overrides that rule. `cdf` and `ppf` are empirical.
    """

    values: Array
    discrete: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set(values=_rows(self.values, "stimulus"))
        if len(self.values) < 2:
            raise InputError(
                f"stimulus has one sample (shape {self.values.shape}), which is too few; "
                "give one sample to a row, or a distribution."
            )

    @cached_property
    def empirical(self) -> Discrete:
        """The distinct samples, with their frequencies."""
        return Discrete(self.values)

    @cached_property
    def is_discrete(self) -> bool:
        """Which reading is taken."""
        if self.discrete is not None:
            return bool(self.discrete)
        # Equal rows have equal projections, and sorting those is far quicker than sorting rows.
        spread = np.ptp(self.values, axis=0)
        direction = np.sqrt(np.arange(2, 2 + len(spread))) / np.where(spread > 0, spread, 1)
        projection = ((self.values - self.values[0]) * direction).sum(axis=1)
        repeats = np.unique(projection, return_counts=True)[1]
        return bool(repeats[repeats > 1].sum() >= _TIED_SHARE * len(self.values))

    @cached_property
    def mean(self) -> Array:
        return self.values.mean(axis=0)

    @cached_property
    def covariance(self) -> Array:
        return np.atleast_2d(np.cov(self.values.T))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(self.values, count)

    def cdf(self, x: Array) -> Array:
        return self.empirical.cdf(x)

    def sf(self, x: Array) -> Array:
        return self.empirical.sf(x)

    def ppf(self, q: Array) -> Array:
        return self.empirical.ppf(q)

"""What every stimulus provides, and the three kinds that any stimulus can give rise to.

Those are a list of values, a scaled and shifted copy, and a mixture of parts.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, logsumexp

from .._core import checks
from .._core.checks import Array, Seed
from .._core.errors import InputError
from .._core.results import Frozen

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

    def sampled(self) -> list[tuple[float, Any]]:
        """Return any `Samples` on which this stimulus rests, each with its share."""
        return []

    @property
    def readings(self) -> tuple[str, ...]:
        """The notes that say how any samples were read."""
        return tuple(dict.fromkeys(samples.reading for _, samples in self.sampled()))

    @property
    def as_samples(self) -> Any:
        """The `Samples` that this stimulus is, or None if it is a distribution."""
        return None

    def representatives(self, count: int, rng: Seed = None) -> Array:
        """Return `count` draws, or the stimulus's own samples if it has no more than that."""
        return self.sample(count, rng)

    def independent_draws(self, most: int, rng: np.random.Generator) -> Array:
        """Draw up to `most` independent values: fewer, if the stimulus rests on too few samples."""
        shares, parts = zip(*self.parts(), strict=True)
        supply = [len(p.as_samples.thinned) / s for s, p in self.parts() if p.as_samples]
        counts = rng.multinomial(int(min([most, *supply])), shares).tolist()
        draws = [
            part.independent_draws(count, rng) if part.as_samples else part.sample(count, rng)
            for part, count in zip(parts, counts, strict=True)
        ]
        return np.vstack(draws)

    @property
    def is_discrete(self) -> bool:
        """Whether the stimulus takes only listed values."""
        return all(part is not self and part.is_discrete for _, part in self.parts())

    @cached_property
    def atoms(self) -> tuple[Array, Array]:
        """The sorted rows that have a probability of their own, and those probabilities."""
        listed = [(share, *part.atoms) for share, part in self.parts() if part.is_discrete]
        if not listed:
            return np.empty((0, self.dimension)), np.empty(0)
        values, which = _distinct(np.vstack([values for _, values, _ in listed]))
        return values, np.bincount(which, np.concatenate([s * mass for s, _, mass in listed]))

    @property
    def gaussian_factor(self) -> Array | None:
        """L for which x = mean + L × a standard normal vector, or None if x is not Gaussian."""
        return None

    @property
    def independent_sources(self) -> "tuple[tuple[Stimulus, ...], Array] | None":
        """Independent sources s of one dimension and M for which x = M s, if there are any."""
        return ((self,), np.ones((1, 1))) if self.dimension == 1 and self.has_density else None

    @property
    def most_information(self) -> float:
        """The most that any response could tell of the stimulus, in nats."""
        if not all(part.is_discrete for _, part in self.parts()):
            return math.inf
        mass = self.atoms[1]
        if not (sampled := self.sampled()):
            return min(float(entr(mass).sum()), math.log(len(mass)))
        # Samples may have come from more even probabilities, and from more values.
        return math.log(len(mass) + sum(samples.n_unseen for _, samples in sampled))

    def transform(self, matrix: Array) -> "Stimulus | None":
        """Return the distribution of `matrix` @ x, or None if it has no formula."""
        return None

    def project(self, weights: ArrayLike, shift: float = 0.0) -> "Stimulus | None":
        """Return the distribution of `weights` · x + `shift`, or None if it has no formula."""

        vector = np.atleast_1d(np.asarray(weights, dtype=float))
        return self._project(vector, shift) if vector.any() else Discrete(np.array([shift]))

    def _project(self, weights: Array, shift: float) -> "Stimulus | None":

        if self.dimension > 1:
            return None
        return self if (weights[0], shift) == (1, 0) else Affine(self, float(weights[0]), shift)

    def _not_scalar(self) -> InputError:
        return InputError(f"This needs a stimulus of one dimension, but it has {self.dimension}.")

    def require_scalar(self) -> None:
        """Refuse a stimulus of several dimensions."""
        if self.dimension != 1:
            raise self._not_scalar()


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

    @property
    def is_discrete(self) -> bool:
        return True

    @cached_property
    def atoms(self) -> tuple[Array, Array]:
        return self.values, self.probabilities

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
        self.require_scalar()
        return np.searchsorted(self.values[:, 0], x, side="right")

    def cdf(self, x: Array) -> Array:
        return np.minimum(np.append(0, np.cumsum(self.probabilities)), 1)[self._count_up_to(x)]

    def sf(self, x: Array) -> Array:
        above = np.append(np.cumsum(self.probabilities[::-1])[::-1], 0)
        return np.minimum(above, 1)[self._count_up_to(x)]

    def ppf(self, q: Array) -> Array:
        self.require_scalar()
        return self.values[np.searchsorted(np.cumsum(self.probabilities[:-1]), q), 0]

    @property
    def landmarks(self) -> Array:
        self.require_scalar()
        return self.values[:, 0]

    def _project(self, weights: Array, shift: float) -> Stimulus:
        return Discrete(self.values @ weights + shift, self.probabilities)


@dataclass(frozen=True, eq=False)
class Affine(Stimulus):
    """`scale` × s + `shift`, for a `source` s of one dimension with a density."""

    source: Stimulus
    scale: float
    shift: float
    dimension = 1
    has_density = True

    @property
    def mean(self) -> Array:
        return self._forward(self.source.mean)

    @property
    def covariance(self) -> Array:
        return self.scale**2 * self.source.covariance

    @cached_property
    def landmarks(self) -> Array:
        return np.unique(self._forward(self.source.landmarks))

    def _forward(self, s: Array) -> Array:
        return self.scale * s + self.shift

    def _back(self, x: Array) -> Array:
        return (x - self.shift) / self.scale

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._forward(self.source._draw(count, rng))

    def logpdf(self, x: Array) -> Array:
        return self.source.logpdf(self._back(x)) - np.log(abs(self.scale))

    def cdf(self, x: Array) -> Array:
        return (self.source.cdf if self.scale > 0 else self.source.sf)(self._back(x))

    def sf(self, x: Array) -> Array:
        return (self.source.sf if self.scale > 0 else self.source.cdf)(self._back(x))

    def ppf(self, q: Array) -> Array:
        return self._forward((self.source.ppf if self.scale > 0 else self.source.isf)(q))

    def isf(self, q: Array) -> Array:
        return self._forward((self.source.isf if self.scale > 0 else self.source.ppf)(q))


@dataclass(frozen=True, eq=False)
class WeightedParts(Stimulus):
    """A mixture of `components` that are stimuli already, with `weights` that sum to 1."""

    components: tuple[Stimulus, ...]
    weights: Array

    def _average(self, quantity: Callable[[Stimulus], Array]) -> Array:
        return np.tensordot(self.weights, [quantity(part) for part in self.components], 1)

    @property
    def dimension(self) -> int:
        return self.components[0].dimension

    @cached_property
    def mean(self) -> Array:
        return self._average(lambda part: part.mean)

    @cached_property
    def covariance(self) -> Array:
        return self._average(lambda part: part.covariance + np.outer(*[part.mean - self.mean] * 2))

    @property
    def has_density(self) -> bool:
        return all(part.has_density for part in self.components)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        parts = zip(self.components, rng.multinomial(count, self.weights), strict=True)
        draws = [part._draw(share, rng) for part, share in parts if share]
        return rng.permutation(np.vstack([np.empty((0, self.dimension)), *draws]))

    @cached_property
    def landmarks(self) -> Array:
        return np.unique(np.concatenate([part.landmarks for part in self.components]))

    def parts(self) -> list[tuple[float, Stimulus]]:
        pairs = zip(self.weights, self.components, strict=True)
        return [(weight * share, part) for weight, whole in pairs for share, part in whole.parts()]

    def sampled(self) -> list[tuple[float, Any]]:
        pairs = zip(self.weights, self.components, strict=True)
        return [(weight * share, x) for weight, whole in pairs for share, x in whole.sampled()]

    def _project(self, weights: Array, shift: float) -> Stimulus | None:
        parts = tuple(filter(None, (part._project(weights, shift) for part in self.components)))
        return type(self)(parts, self.weights) if len(parts) == len(self.components) else None

    def logpdf(self, x: Array) -> Array:
        logs = np.stack([part.logpdf(x) for part in self.components], axis=-1)
        return logsumexp(logs + np.log(self.weights), axis=-1)

    def cdf(self, x: Array) -> Array:
        return self._average(lambda part: part.cdf(x))

    def sf(self, x: Array) -> Array:
        return self._average(lambda part: part.sf(x))

    def ppf(self, q: Array) -> Array:
        return least([part.ppf(q) for part in self.components], lambda x: self.cdf(x) >= q)

    def isf(self, q: Array) -> Array:
        return least([part.isf(q) for part in self.components], lambda x: self.sf(x) <= q)


def least(candidates: list[Array], reached: Callable[[Array], Array]) -> Array:
    """Return the least x among the span of `candidates` at which `reached` holds.

    Bisecting the order of floats, not their values, lands exactly on atoms at any scale.
    """

    def flip(bits: Array) -> Array:
        return np.where(bits < 0, np.iinfo(np.int64).min - np.minimum(bits, -1), bits)

    ends = np.stack([np.min(candidates, axis=0), np.max(candidates, axis=0)])
    low, high = flip((ends + 0.0).view(np.int64))
    while (low < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        there = reached(flip(middle).view(float))
        low, high = (
            np.where(there, low, np.minimum(middle + 1, high)),
            np.where(there, middle, high),
        )
    return flip(high).view(float)

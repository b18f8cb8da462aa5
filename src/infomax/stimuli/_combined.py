"""Stimuli built from other stimuli."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from .._ground import checks
from .._ground.checks import Array
from .._ground.errors import InputError
from ._stimulus import Stimulus


def _stimuli(parts: object, name: str) -> tuple[Stimulus, ...]:
    from ._convert import as_stimulus  # Conversion builds these classes in turn.

    stimuli = tuple(map(as_stimulus, parts)) if isinstance(parts, Iterable) else ()
    if not stimuli:
        raise InputError(f"{name} must be a list of at least one stimulus.")
    return stimuli


@dataclass(frozen=True, eq=False)
class Mixture(Stimulus):
    """Each draw comes from one of `components`, chosen in proportion to `weights`."""

    components: tuple[Stimulus, ...]
    weights: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        components = _stimuli(self.components, "components")
        dimensions = sorted({component.dimension for component in components})
        if len(dimensions) > 1:
            raise InputError(f"A mixture's components differ in dimension: {dimensions}.")
        weights = checks.shares(self.weights, "weights", len(components))
        kept = tuple(part for part, weight in zip(components, weights, strict=True) if weight)
        self._set(components=kept, weights=weights[weights > 0])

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

    def logpdf(self, x: Array) -> Array:
        logs = np.stack([part.logpdf(x) for part in self.components], axis=-1)
        return logsumexp(logs + np.log(self.weights), axis=-1)

    def cdf(self, x: Array) -> Array:
        return self._average(lambda part: part.cdf(x))

    def sf(self, x: Array) -> Array:
        return self._average(lambda part: part.sf(x))

    def ppf(self, q: Array) -> Array:
        return _least([part.ppf(q) for part in self.components], lambda x: self.cdf(x) >= q)

    def isf(self, q: Array) -> Array:
        return _least([part.isf(q) for part in self.components], lambda x: self.sf(x) <= q)


def _least(candidates: list[Array], reached: Callable[[Array], Array]) -> Array:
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


@dataclass(frozen=True, eq=False)
class Independent(Stimulus):
    """x = `mixing` @ s, for independent `sources` s of one dimension each. By default x = s."""

    sources: tuple[Stimulus, ...]
    mixing: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        sources = _stimuli(self.sources, "sources")
        for source in sources:
            source._require_scalar()
        given = np.eye(len(sources)) if self.mixing is None else self.mixing
        mixing = checks.finite(given, "mixing", [2])
        if mixing.shape[1] != len(sources):
            raise InputError(f"mixing has {mixing.shape[1]} columns for {len(sources)} sources.")
        self._set(sources=sources, mixing=mixing)

    @property
    def dimension(self) -> int:
        return len(self.mixing)

    @cached_property
    def mean(self) -> Array:
        return self.mixing @ [source.mean[0] for source in self.sources]

    @cached_property
    def covariance(self) -> Array:
        return self.mixing * [source.covariance[0, 0] for source in self.sources] @ self.mixing.T

    @cached_property
    def has_density(self) -> bool:
        square = self.dimension == len(self.sources)
        invertible = square and np.linalg.matrix_rank(self.mixing) == self.dimension
        return bool(invertible) and all(source.has_density for source in self.sources)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([source._draw(count, rng) for source in self.sources]) @ self.mixing.T

    def logpdf(self, x: Array) -> Array:
        if not self.has_density:
            return super().logpdf(x)
        s = x @ np.linalg.inv(self.mixing).T
        logs = [source.logpdf(s[..., i : i + 1]) for i, source in enumerate(self.sources)]
        return np.sum(logs, axis=0) - np.linalg.slogdet(self.mixing)[1]

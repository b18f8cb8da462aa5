"""Stimuli built from other stimuli."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from ._continuous import Gaussian
from ._scalar import least
from ._stimulus import Stimulus

if TYPE_CHECKING:
    from ._samples import Samples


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

    @cached_property
    def landmarks(self) -> Array:
        return np.unique(np.concatenate([part.landmarks for part in self.components]))

    def parts(self) -> list[tuple[float, Stimulus]]:
        pairs = zip(self.weights, self.components, strict=True)
        return [(weight * share, part) for weight, whole in pairs for share, part in whole.parts()]

    def sampled(self) -> "list[tuple[float, Samples]]":
        pairs = zip(self.weights, self.components, strict=True)
        return [(weight * share, x) for weight, whole in pairs for share, x in whole.sampled()]

    def _project(self, weights: Array, shift: float) -> Stimulus | None:
        parts = tuple(filter(None, (part._project(weights, shift) for part in self.components)))
        return Mixture(parts, self.weights) if len(parts) == len(self.components) else None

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

    def sampled(self) -> "list[tuple[float, Samples]]":
        return [pair for source in self.sources for pair in source.sampled()]

    def _project(self, weights: Array, shift: float) -> Stimulus | None:
        gains = weights @ self.mixing
        used = [(gain, source) for gain, source in zip(gains, self.sources, strict=True) if gain]
        if len(used) == 1:
            return used[0][1].project(used[0][0], shift)
        if not all(isinstance(source, Gaussian) for _, source in used):
            return None
        mean = sum(gain * source.mean[0] for gain, source in used)
        variance = sum(gain**2 * source.covariance[0, 0] for gain, source in used)
        return Gaussian(np.array(mean + shift), np.array(variance))

    def logpdf(self, x: Array) -> Array:
        if not self.has_density:
            return super().logpdf(x)
        s = x @ np.linalg.inv(self.mixing).T
        logs = [source.logpdf(s[..., i : i + 1]) for i, source in enumerate(self.sources)]
        return np.sum(logs, axis=0) - np.linalg.slogdet(self.mixing)[1]

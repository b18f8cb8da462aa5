"""Stimuli built from others, and the reading of whatever may stand for a stimulus."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from ._densities import Distribution, Gaussian, Multivariate, scipy_call
from ._samples import Samples
from ._stimulus import Discrete, Stimulus, WeightedParts

_NEGLIGIBLE = 1e-15  # The probability that a discrete distribution's list may leave out.
_MOST_VALUES = 1_000_000  # Their number multiplies with each discrete source.


def _stimuli(parts: object, name: str) -> tuple[Stimulus, ...]:

    stimuli = tuple(map(as_stimulus, parts)) if isinstance(parts, Iterable) else ()
    if not stimuli:
        raise InputError(f"{name} must be a list of at least one stimulus.")
    return stimuli


@dataclass(frozen=True, eq=False)
class Mixture(WeightedParts):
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

    @classmethod
    def of(cls, parts: list[tuple[float, Stimulus]]) -> Stimulus:
        """Return the stimulus whose `parts()` these are."""
        shares, components = zip(*parts, strict=True)
        return cls(components, np.array(shares)) if len(parts) > 1 else components[0]


@dataclass(frozen=True, eq=False)
class Independent(Stimulus):
    """x = `mixing` @ s, for independent `sources` s of one dimension each. By default x = s."""

    sources: tuple[Stimulus, ...]
    mixing: Array = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        sources = _stimuli(self.sources, "sources")
        for source in sources:
            source.require_scalar()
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

    @property
    def independent_sources(self) -> tuple[tuple[Stimulus, ...], Array]:
        return self.sources, self.mixing

    @property
    def most_information(self) -> float:
        return sum(source.most_information for source in self.sources)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([source.sample(count, rng) for source in self.sources]) @ self.mixing.T

    def sampled(self) -> list[tuple[float, Any]]:
        return [pair for source in self.sources for pair in source.sampled()]

    def _project(self, weights: Array, shift: float) -> Stimulus | None:
        gains = weights @ self.mixing
        used = [(gain, source) for gain, source in zip(gains, self.sources, strict=True) if gain]
        if len(used) == 1:
            return used[0][1].project(used[0][0], shift)
        if any(source.gaussian_factor is None for _, source in used):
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


def as_stimulus(stimulus: object) -> Stimulus:
    """Return the stimulus that a SciPy distribution, an array or a data frame stands for."""
    if isinstance(stimulus, Stimulus):
        return stimulus
    if _is_scipy(stimulus):
        return _from_scipy(stimulus)
    first = stimulus[0] if isinstance(stimulus, list | tuple) and stimulus else None
    if isinstance(first, Stimulus) or _is_scipy(first):
        raise InputError(
            "stimulus is a list of distributions; give im.stimuli.Independent([...]) for one "
            "to an input, or im.stimuli.Mixture([...]) for draws from each in turn."
        )
    return Samples(stimulus)  # type: ignore[arg-type]


def _is_scipy(value: object) -> bool:
    return hasattr(type(value), "rvs") or hasattr(type(value), "icdf")


def _from_scipy(law: Any) -> Stimulus:
    from scipy import stats

    kinds = {kind.__name__ for kind in type(law).__mro__}
    family = getattr(law, "dist", law)
    if "multi_rv_generic" in kinds or getattr(law, "numargs", 0) > 0:
        raise InputError("The SciPy distribution lacks its parameters; call it, as in stats.t(3).")
    if "multivariate_normal_frozen" in kinds:
        return Gaussian(law.mean, law.cov)
    if "multi_rv_frozen" in kinds:
        return Multivariate(law)
    if isinstance(law, stats.Mixture):
        return Mixture(tuple(law.components), law.weights)
    median = scipy_call(law, "median")
    if not np.isfinite(median).all():
        raise InputError("The SciPy distribution has invalid parameters, such as NaN or scale ≤ 0.")
    normal = getattr(family, "name", "") == "norm" or isinstance(law, stats.Normal)
    if normal and median.ndim <= 1:
        variances = np.broadcast_to(scipy_call(law, "var"), median.size)
        if ((variances > 1e-280) & (variances < 1e280)).all():  # Else the square lost the scale.
            return Gaussian(median.ravel(), np.diag(variances))
    if median.ndim:
        return _independent(law, median)
    if isinstance(family, stats.rv_discrete) or "DiscreteDistribution" in kinds:
        return _discrete(law, family)
    return Distribution(law)


def _independent(law: Any, median: Any) -> Stimulus:
    """Read a distribution with vector parameters as that many independent inputs."""
    if median.ndim > 1 or not hasattr(law, "dist"):
        raise InputError(
            f"The SciPy distribution has parameters of shape {median.shape}; "
            "list its inputs one by one in im.stimuli.Independent([...])."
        )

    def part(i: int) -> Stimulus:
        args = [np.broadcast_to(value, median.shape)[i] for value in law.args]
        named = {key: np.broadcast_to(value, median.shape)[i] for key, value in law.kwds.items()}
        return _from_scipy(law.dist(*args, **named))

    return part(0) if len(median) == 1 else Independent(tuple(map(part, range(len(median)))))


def _discrete(law: Any, family: Any) -> Discrete:
    if hasattr(family, "xk"):
        return Discrete(family.xk + (law.support()[0] - family.xk[0]), family.pk)
    centre = float(scipy_call(law, "median"))
    # Widening a window is safe where SciPy's own search for a far quantile exhausts memory.
    for reach in (_MOST_VALUES // 1000, _MOST_VALUES // 30, _MOST_VALUES // 2):
        values = centre + np.arange(-reach, reach + 1)
        mass = scipy_call(law, "pmf", values)
        if max(mass[0], mass[-1]) * reach < _NEGLIGIBLE and mass.sum() > 1 - 1e-9:
            return Discrete(values, np.where(mass > _NEGLIGIBLE / reach, mass, 0))
    raise InputError(
        f"The discrete distribution spreads over more than {_MOST_VALUES:,} values; "
        "list the ones that matter in im.stimuli.Discrete, or pass samples."
    )

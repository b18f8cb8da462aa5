"""Stimuli with a formula for their density."""

import warnings
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy.special import ndtr, ndtri

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.statistics import whiten
from ._stimulus import Discrete, Stimulus, least

_ROUNDING = 1e-14  # Of a correlation matrix's eigenvalues, for each dimension: about 50 ulp.
_NEWER_NAMES = {"sf": "ccdf", "ppf": "icdf", "isf": "iccdf", "var": "variance"}


def scipy_call(distribution: Any, method: str, *args: Any) -> Array:
    """Call a frozen distribution's method, or its counterpart in SciPy's newer interface."""
    name = method if hasattr(distribution, method) else _NEWER_NAMES[method]
    with np.errstate(all="ignore"), warnings.catch_warnings():
        # Far quantiles may be rough. They only place panels, whose masses come from `cdf`.
        warnings.filterwarnings("ignore", "Error in function boost", RuntimeWarning)
        return np.asarray(getattr(distribution, name)(*args), dtype=float)


@dataclass(frozen=True, eq=False)
class Distribution(Stimulus):
    """A continuous SciPy distribution of one variable, frozen or of the newer kind."""

    scipy: Any
    dimension = 1
    has_density = True

    @cached_property
    def mean(self) -> Array:
        return scipy_call(self.scipy, "mean").reshape(1)

    @cached_property
    def covariance(self) -> Array:
        return scipy_call(self.scipy, "var").reshape(1, 1)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        if hasattr(self.scipy, "rvs"):
            return self.scipy.rvs(size=(count, 1), random_state=rng)
        return self.scipy.sample((count, 1), rng=rng)

    def logpdf(self, x: Array) -> Array:
        return scipy_call(self.scipy, "logpdf", x[..., 0])

    def cdf(self, x: Array) -> Array:
        return scipy_call(self.scipy, "cdf", x)

    def sf(self, x: Array) -> Array:
        return scipy_call(self.scipy, "sf", x)

    def ppf(self, q: Array) -> Array:
        return scipy_call(self.scipy, "ppf", q)

    def isf(self, q: Array) -> Array:
        return scipy_call(self.scipy, "isf", q)


@dataclass(frozen=True, eq=False)
class Gaussian(Stimulus):
    """A normal distribution in any number of dimensions. The `covariance` may be singular."""

    mean: Array = 0.0  # type: ignore[assignment]
    covariance: Array = 1.0  # type: ignore[assignment]

    def __post_init__(self) -> None:
        mean = checks.finite(self.mean, "mean", [0, 1])
        covariance = checks.covariance_matrix(self.covariance, "covariance")
        if covariance.size == 1:
            covariance = covariance * np.eye(mean.size)
        if mean.ndim and len(mean) != len(covariance):
            raise InputError(f"mean has {len(mean)} entries but covariance {len(covariance)} rows.")
        self._set(mean=np.broadcast_to(mean, len(covariance)), covariance=covariance)

    @cached_property
    def factor(self) -> Array:
        """A `dimension` × rank matrix L for which x = mean + L × a standard normal vector."""
        return whiten(self.covariance, _ROUNDING * self.dimension).factor

    @property
    def gaussian_factor(self) -> Array:
        return self.factor

    def transform(self, matrix: Array) -> Stimulus:
        return Gaussian(matrix @ self.mean, matrix @ self.covariance @ matrix.T)

    @property
    def has_density(self) -> bool:
        if self.dimension == 1:
            return bool(self.covariance[0, 0] > 0)
        return self.factor.shape[1] == self.dimension

    def parts(self) -> list[tuple[float, Stimulus]]:
        return [(1.0, self if self.covariance.any() else Discrete(self.mean[None]))]

    def _project(self, weights: Array, shift: float) -> Stimulus:
        variance = weights @ self.covariance @ weights
        # Along a direction that a singular covariance lacks, only rounding is left.
        if variance <= 1e-15 * (np.abs(weights) @ np.abs(self.covariance) @ np.abs(weights)):
            return Discrete(weights @ self.mean + shift)
        return Gaussian(weights @ self.mean + shift, variance)

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.mean + rng.standard_normal((count, self.factor.shape[1])) @ self.factor.T

    def logpdf(self, x: Array) -> Array:
        if not self.has_density:
            return super().logpdf(x)
        if self.dimension == 1:
            white = (x[..., 0] - self.mean[0]) / self._sd
            return -0.5 * white * white - np.log(self._sd * np.sqrt(2 * np.pi))
        white = (x - self.mean) @ np.linalg.inv(self.factor).T
        volume = np.linalg.slogdet(self.factor * np.sqrt(2 * np.pi))[1]
        return -0.5 * np.einsum("...i,...i", white, white) - volume

    @cached_property
    def _sd(self) -> float:
        self.require_scalar()
        return float(np.sqrt(self.covariance[0, 0]))

    @np.errstate(over="ignore")
    def cdf(self, x: Array) -> Array:
        return ndtr((x - self.mean[0]) / self._sd) if self._sd else 1.0 * (x >= self.mean[0])

    @np.errstate(over="ignore")
    def sf(self, x: Array) -> Array:
        return ndtr((self.mean[0] - x) / self._sd) if self._sd else 1.0 * (x < self.mean[0])

    def ppf(self, q: Array) -> Array:
        return self.mean[0] + self._sd * ndtri(q if self._sd else np.full_like(q, 0.5))

    def isf(self, q: Array) -> Array:
        return self.mean[0] - self._sd * ndtri(q if self._sd else np.full_like(q, 0.5))


@dataclass(frozen=True, eq=False)
class Multivariate(Stimulus):
    """A frozen SciPy distribution of several variables, such as `multivariate_t`.

    Its `mean` and `covariance` are those of 100,000 draws.
    """

    scipy: Any

    @cached_property
    def _draws(self) -> Array:
        return self.sample(100_000, rng=0)

    @cached_property
    def mean(self) -> Array:
        return self._draws.mean(axis=0)

    @cached_property
    def covariance(self) -> Array:
        return np.atleast_2d(np.cov(self._draws.T))

    @property
    def _is_student(self) -> bool:
        return type(self.scipy).__name__.startswith("multivariate_t")

    @cached_property
    def has_density(self) -> bool:
        # Dirichlet and spherical laws have a density only on their own surface.
        return self._is_student and Gaussian(self.scipy.loc, self.scipy.shape).has_density

    def _project(self, weights: Array, shift: float) -> Stimulus | None:
        from scipy import stats

        if not self._is_student:
            return None
        normal = Gaussian(self.scipy.loc, self.scipy.shape)._project(weights, shift)
        if not normal.has_density:
            return normal
        return Distribution(stats.t(self.scipy.df, normal.mean[0], normal.covariance[0, 0] ** 0.5))

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.reshape(self.scipy.rvs(size=count, random_state=rng), (count, -1)).astype(float)

    def logpdf(self, x: Array) -> Array:
        if not self.has_density:
            return super().logpdf(x)
        return np.reshape(self.scipy.logpdf(x.reshape(-1, self.dimension)), x.shape[:-1])


@cache
def _to_chebyshev(terms: int) -> tuple[Array, Array]:
    """Return matrices from a Legendre series to the Chebyshev one, and to half its integral."""
    x = chebyshev.chebpts1(terms)
    same = np.linalg.solve(chebyshev.chebvander(x, terms - 1), legendre.legvander(x, terms - 1))
    return same, chebyshev.chebint(same, lbnd=-1, scl=0.5)


@dataclass(frozen=True, eq=False)
class Piecewise(Stimulus):
    """A density that is a polynomial between each two `edges`, such as a histogram.

    Each row of `coefficients` is a Legendre series for the density times the piece's width, so
    its first entry is the piece's probability.
    """

    edges: Array
    coefficients: Array
    dimension = 1
    has_density = True

    def __post_init__(self) -> None:
        edges = checks.finite(self.edges, "edges", [1])
        series = checks.finite(self.coefficients, "coefficients", [2])
        if len(edges) != len(series) + 1 or (np.diff(edges) <= 0).any():
            raise InputError("edges must increase, with one row of coefficients between each two.")
        if abs((total := series[:, 0].sum()) - 1) > 1e-9:
            raise InputError(f"The first column of coefficients must sum to 1, not {total:g}.")
        self._set(edges=edges, coefficients=series)

    @property
    def landmarks(self) -> Array:
        return self.edges

    @cached_property
    def _widths(self) -> Array:
        return np.diff(self.edges)

    @cached_property
    def _cumulative(self) -> Array:
        return np.r_[0, np.cumsum(self.coefficients[:, 0])]

    @cached_property
    def _series(self) -> tuple[Array, Array]:
        """The density and its integral as columns of Chebyshev series, which sum quicker."""
        same, integral = _to_chebyshev(self.coefficients.shape[1])
        return same @ self.coefficients.T, integral @ self.coefficients.T

    def _moment(self, about: float, power: int) -> float:
        nodes, weights = legendre.leggauss(self.coefficients.shape[1] + 1)
        x = self.edges[:-1, None] - about + self._widths[:, None] * (nodes + 1) / 2
        return float(np.sum(x**power * legendre.legval(nodes, self.coefficients.T) * weights / 2))

    @cached_property
    def mean(self) -> Array:
        return np.array([self._moment(0, 1)])

    @cached_property
    def covariance(self) -> Array:
        return np.array([[self._moment(self.mean[0], 2)]])

    def _locate(self, x: Array) -> tuple[Array, Array]:
        """Return the piece that holds each x, and the place in it from −1 to 1."""
        x = np.clip(x, self.edges[0], self.edges[-1])
        piece = np.searchsorted(self.edges[1:-1], x, side="right")
        return piece, 2 * (x - self.edges[piece]) / self._widths[piece] - 1

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.ppf(rng.random((count, 1)))

    def logpdf(self, x: Array) -> Array:
        x = x[..., 0]
        piece, place = self._locate(x)
        value = chebyshev.chebval(place, self._series[0].take(piece, axis=1), tensor=False)
        value = np.maximum(value, 0) * ((self.edges[0] <= x) & (x <= self.edges[-1]))
        with np.errstate(divide="ignore"):
            return np.log(value / self._widths[piece])

    def cdf(self, x: Array) -> Array:
        piece, place = self._locate(x)
        within = chebyshev.chebval(place, self._series[1].take(piece, axis=1), tensor=False)
        return np.clip(self._cumulative[piece] + within, 0, 1)

    def sf(self, x: Array) -> Array:
        return 1 - self.cdf(x)

    def ppf(self, q: Array) -> Array:
        if self.coefficients.shape[1] == 1:
            return np.interp(q, self._cumulative, self.edges)
        piece = np.searchsorted(self._cumulative[1:-1], q)
        return least([self.edges[piece], self.edges[piece + 1]], lambda x: self.cdf(x) >= q)

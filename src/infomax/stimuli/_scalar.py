"""Densities of one variable that are derived from other stimuli."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from ._stimulus import Stimulus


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
    def _integrals(self) -> Array:
        return legendre.legint(self.coefficients.T, lbnd=-1, scl=0.5)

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
        value = legendre.legval(place, self.coefficients.T[:, piece], tensor=False)
        value = np.maximum(value, 0) * ((self.edges[0] <= x) & (x <= self.edges[-1]))
        with np.errstate(divide="ignore"):
            return np.log(value / self._widths[piece])

    def cdf(self, x: Array) -> Array:
        piece, place = self._locate(x)
        within = legendre.legval(place, self._integrals[:, piece], tensor=False)
        return np.clip(self._cumulative[piece] + within, 0, 1)

    def sf(self, x: Array) -> Array:
        return 1 - self.cdf(x)

    def ppf(self, q: Array) -> Array:
        if self.coefficients.shape[1] == 1:
            return np.interp(q, self._cumulative, self.edges)
        piece = np.searchsorted(self._cumulative[1:-1], q)
        return least([self.edges[piece], self.edges[piece + 1]], lambda x: self.cdf(x) >= q)

"""The density f′ that each source is taken to have: learned, or one of two fixed kinds."""

from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .. import tuning
from .._core.checks import Array
from . import histograms
from .backend import (
    Block,
    Sums,
    double,
    indices,
    like,
    look_up,
    look_up_pair,
    namespace,
    row_sums,
    tally,
)
from .histograms import BINS, position

_KNOTS = histograms.value_at(np.linspace(0.002, 0.998, 257))
"""Of the tuning curves that a fit returns. They reach out to 830 times a source's mean size."""
_NODES = np.interp(np.arange(2 * len(_KNOTS) - 1) / 2, np.arange(len(_KNOTS)), _KNOTS)
"""The knots and their midpoints, for Simpson's rule."""
_SCALE_PER_SIGN = 1.87
"""Near a Gaussian, the best scale for one sign of the extended density over that for the other."""

SPARSE = 2
"""A source's deviation over its mean size. It is 1.25 for a Gaussian, and 1.57 for t₃."""

_REACH = 0.99 * float(histograms.centres(BINS)[-1])
"""A value within this lies between the centres of two bins."""
_LEAST_BLUR = 0.055
"""Smooths a histogram by about a bin and a half, times the root of its source's deviation."""
_BROAD_BLUR, _SHARP_BLUR, _SHARP, _WIDEST_BLUR = 0.25, 0.3, 0.02, 8
"""A broad density is blurred by the first, in deviations, and by the second more from the third's
`sharpness` on. Tuned: less locks mixtures in, and more hides what tells the sources apart."""
_COMB_BLUR = 1.5
"""In deviations of the rounding noise. It damps the comb of rounded values to exp(−π² 1.5² / 6)."""


class SourceSummary(NamedTuple):
    """What is known of the sources when their densities are adapted."""

    means: Sums
    n_samples: int
    unmixing: Array
    rounding: Array
    """The covariance of the rounding noise."""
    broad: float = 0
    """From 0 to 1: how much detail to leave out, since the sources may still be mixed."""
    rough: bool = False
    """Whether the means are of a few batches, whose noise makes an exact fit pointless."""


def deviations(unmixing: Array, covariance: Array) -> Array:
    """Return the deviation that noise of this covariance gives each source."""
    return np.sqrt(np.abs(np.vecdot(unmixing @ covariance, unmixing)))


@dataclass(frozen=True, eq=False)
class Density:
    """One density to a source. Every field is an array with one row to a source."""

    name: ClassVar[str]
    learned: ClassVar[bool] = False
    """Whether the density follows the scale of its source, which the solver then holds fixed."""

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        """Return the densities to start from."""
        raise NotImplementedError

    def energy(self, y: Block) -> Block:
        """Return −log f′(y), up to a constant for each source."""
        raise NotImplementedError

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        """Return the score ψ = −f″/f′ and, on request, ψ′ and the sums that `adapted` reads."""
        raise NotImplementedError

    def adapted(self, summary: SourceSummary) -> tuple[Self, Array] | None:
        """Return densities that suit the sources better, if any, and factors to scale them by."""
        return None

    def rough(self) -> "Density":
        """Return the same densities, as precise as a small batch needs them."""
        return self

    def arrays(self) -> dict[str, Array]:
        """Return the fields, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def arranged(self, order: Array, signs: Array) -> Self:
        """Return the densities of `signs[:, None] * y[order]`."""
        return replace(self, **{name: value[order] for name, value in self.arrays().items()})

    def log_normalisers(self, n_sources: int) -> Array:
        """Return the constants that `energy` leaves out."""
        least, _, integrals = self._integrated(n_sources)
        return np.log(integrals[:, -1]) - least

    def curves(self, n_sources: int) -> tuning.Curve | tuple[tuning.Curve, ...]:
        """Return each f: the distribution function of the density."""
        rows = zip(*self._integrated(n_sources)[1:], strict=True)
        return tuple(tuning.Spline(_KNOTS, f / f[-1], slope / f[-1]) for slope, f in rows)

    def _integrated(self, n_sources: int) -> tuple[Array, Array, Array]:
        """Return the least energy, exp(least − energy) at the knots, and its integrals to them."""
        energy = self.energy(np.tile(_NODES, (n_sources, 1)))
        least = energy.min(axis=1, keepdims=True)
        height = np.exp(least - energy)
        pieces = (height[:, :-1:2] + 4 * height[:, 1::2] + height[:, 2::2]) * np.diff(_KNOTS) / 6
        return least[:, 0], height[:, ::2], np.cumulative_sum(pieces, axis=1, include_initial=True)


def _quadratic(t: Block, constant: Any, factor: Any) -> Block:
    """Return `constant` + `factor` t², with no temporary arrays."""
    result = t * t
    result *= factor
    result += constant
    return result


def _log_2cosh(y: Block) -> Block:
    xp, size = namespace(y), abs(y)
    return size + xp.log(1 + xp.exp(-2 * size))


@dataclass(frozen=True, eq=False)
class LogisticDensity(Density):
    """Bell and Sejnowski's logistic f: ψ = tanh(y/2). It suits super-Gaussian sources only."""

    name = "logistic"

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        return cls()

    def energy(self, y: Block) -> Block:
        return 2 * _log_2cosh(y / 2)

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        score = namespace(y).tanh(y * 0.5)
        return score, _quadratic(score, 0.5, -0.5) if slope else None, {}

    def log_normalisers(self, n_sources: int) -> Array:
        return np.zeros(n_sources)

    def curves(self, n_sources: int) -> tuning.Curve:
        return tuning.Logistic()


@dataclass(frozen=True, eq=False)
class ExtendedDensity(Density):
    """Extended Infomax: ψ = y + tanh y for super-Gaussian sources, y − tanh y for the others."""

    name = "extended"
    signs: Array

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        return cls(np.ones(n_sources))

    def energy(self, y: Block) -> Block:
        return y * y / 2 + like(self.signs[:, None], y) * _log_2cosh(y)

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        xp, signs = namespace(y), like(self.signs[:, None], y)
        score, sums = xp.tanh(y), {}
        if statistics:
            pairs = {"tanh²": (score, score), "y tanh": (y, score), "y²": (y, y)}
            sums = {name: double(xp.vecdot(*pair)) for name, pair in pairs.items()}
        derivative = _quadratic(score, signs + 1, -signs) if slope else None
        score *= signs
        score += y
        return score, derivative, sums

    def adapted(self, summary: SourceSummary) -> tuple[Self, Array] | None:
        means = summary.means
        signs = np.where((1 - means["tanh²"]) * means["y²"] < means["y tanh"], -1.0, 1.0)
        if (signs == self.signs).all():
            return None
        return type(self)(signs), _SCALE_PER_SIGN ** ((self.signs - signs) / 2)

    def log_normalisers(self, n_sources: int) -> Array:
        return _extended_shapes()[0][(self.signs < 0).astype(int)]

    def curves(self, n_sources: int) -> tuple[tuning.Curve, ...]:
        return tuple(_extended_shapes()[1][int(sign < 0)] for sign in self.signs)


@cache
def _extended_shapes() -> tuple[Array, Any]:
    """Return the constants and curves for the signs + and −, which serve every fit."""
    both = ExtendedDensity(np.array([1.0, -1.0]))
    return Density.log_normalisers(both, 2), Density.curves(both, 2)


@dataclass(frozen=True, eq=False)
class LearnedDensity(Density):
    """A spline for each log-density, on sources that are scaled to a mean |y| of 1.

    In float32 the score is that of the nearest cell, which is off by far less than sampling
    error. In float64, tables and histograms are interpolated, so that the fit can converge fully.
    """

    name = "learned"
    learned = True
    _finer: ClassVar[int] = 4
    """A table has 2⁴ cells to a bin of the histogram, so that one index serves both."""
    coefficients: Array

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        return cls(np.zeros((n_sources, histograms.N_COEFFICIENTS)))

    def rough(self) -> Density:
        return _RoughDensity(self.coefficients)

    @property
    def _cells(self) -> int:
        return BINS << self._finer

    @cached_property
    def _tables(self) -> dict[tuple[tuple[int, ...], type, Any], Any]:
        return {}

    def __reduce__(self) -> tuple[type, tuple[Array]]:
        return type(self), (self.coefficients,)  # Tables are cheaper to rebuild than to send.

    def _table(self, y: Block, *orders: int) -> Any:
        """Return the energy or its derivatives in every cell, kept beside `y` for later tiles."""
        key = orders, type(y), y.dtype
        if key not in self._tables:
            functions = _table_basis(self._cells, orders, y.dtype == namespace(y).float32)
            weights = np.ones((len(self.coefficients), len(functions)), functions.dtype)
            weights[:, 1:] = self.coefficients
            table = weights @ functions
            if orders[-1] == 0:  # From about 0 at its lowest, or float32 would lose its sums.
                coarse = histograms.basis(BINS)[0]
                least = (weights @ coarse).min(axis=1, keepdims=True).astype(table.dtype)
                table[:, len(orders) - 1 :: len(orders)] -= least
            self._tables[key] = like(table.ravel(), y)
        return self._tables[key]

    def _interpolated(self, order: int, index: Block, fraction: Block) -> Block:
        table = self._table(fraction, order)
        value = look_up(table, index)
        return value + fraction * (look_up(table[1:], index) - value)

    def energy(self, y: Block) -> Block:
        return self._interpolated(0, *_between(y, self._cells))

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        xp, size, sums = namespace(y), len(y) * BINS, {}
        if y.dtype == xp.float32:
            index = indices(position(y, self._cells))
            if energy or slope:
                score, other = look_up_pair(self._table(y, 1, 0 if energy else 2), index)
            else:
                score, other = look_up(self._table(y, 1), index), None
            if statistics:
                sums["histogram"] = tally(index >> self._finer, size)
        else:
            index, fraction = _between(y, self._cells)
            score = self._interpolated(1, index, fraction)
            other = self._interpolated(0, index, fraction) if energy else None
            if statistics:
                bins, upper = _between(xp.clip(y, -_REACH, _REACH), BINS)
                sums["histogram"] = tally(bins, size, 1 - upper) + tally(bins + 1, size, upper)
        if statistics:
            sums["size"] = row_sums(abs(y))
        if energy:
            sums["energy"], other = row_sums(other), None
        if slope and other is None:
            other = look_up(self._table(y, 2), index)
        return score, other, sums

    def adapted(self, summary: SourceSummary) -> tuple[Self, Array]:
        factors = 1 / summary.means["size"]
        shares = histograms.rescaled(summary.means["histogram"].reshape(-1, BINS), factors)
        spread = np.sqrt(np.vecdot(summary.unmixing, summary.unmixing)) * factors
        blur = _LEAST_BLUR * np.sqrt(spread)
        if summary.broad:
            # The sharper and sparser a source, the more readily a peak would lock its mixture in.
            sharp = np.minimum(histograms.sharpness(shares, summary.n_samples) / _SHARP, 1)
            widest = _BROAD_BLUR * spread + _SHARP_BLUR * sharp * spread**1.5
            blur *= (np.minimum(widest, _WIDEST_BLUR) / blur) ** summary.broad
        comb = _COMB_BLUR * deviations(summary.unmixing, summary.rounding) * factors
        shares = histograms.blurred(shares, np.hypot(blur, comb))
        theta = histograms.fit_splines(self.coefficients, shares, summary.n_samples, summary.rough)
        return type(self)(theta), factors

    def arranged(self, order: Array, signs: Array) -> Self:
        theta = self.coefficients[order]
        return type(self)(np.where(signs[:, None] < 0, histograms.mirrored(theta), theta))


class _RoughDensity(LearnedDensity):
    """Its tables are quicker to make, and to send to each core's cache."""

    _finer = 2
    """The narrowest blur still spans five cells."""


@cache
def _table_basis(cells: int, orders: tuple[int, ...], single: bool) -> Array:
    """Return `histograms.basis` with the derivatives `orders` side by side in each cell."""
    functions = histograms.basis(cells)[list(orders)].transpose(1, 2, 0)
    return functions.reshape(len(functions), -1).astype(np.float32 if single else np.float64)


def _between(y: Block, cells: int) -> tuple[Block, Block]:
    """Return the cell whose centre is next below each value, and the way from there to the next."""
    place = position(y, cells, shift=-0.5)
    index = indices(place)
    place -= namespace(y).trunc(place)
    return index, place


DENSITIES: dict[str, type[Density]] = {
    kind.name: kind for kind in (LearnedDensity, ExtendedDensity, LogisticDensity)
}

"""A density that is learned from each source's histogram, and read from a table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._core.checks import Array
from . import grid as _grid
from . import spline as _spline
from .arrays import indices, like, look_up, namespace, row_sums, tally
from .densities import Density, Survey
from .feed import Block, Sums

_COARSER = 4
_CELLS = _spline.BINS << _COARSER
_REACH = 0.99 * float(_grid.centres(_spline.BINS)[-1])


@dataclass(frozen=True, eq=False)
class Learned(Density):
    """A spline for each log-density, on sources that are scaled to a mean |y| of 1.

    In float32 the score is that of the nearest cell, which is off by far less than sampling
    error. In float64, tables and histograms are interpolated, so that the fit can converge fully.
    """

    name = "learned"
    learned = True
    coefficients: Array

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        return cls(np.zeros((n_sources, _spline.SIZE - 1)))

    @cached_property
    def _tables(self) -> dict[tuple[int, type, Any], Any]:
        return {}

    def __reduce__(self) -> tuple[type, tuple[Array]]:
        return type(self), (self.coefficients,)  # Tables are cheaper to rebuild than to send.

    def _table(self, order: int, y: Block) -> Any:
        """Return the energy or a derivative in every cell, kept beside `y` for later tiles."""
        key = order, type(y), y.dtype
        if key not in self._tables:
            functions = _spline.basis(_CELLS)[order]
            table = self.coefficients @ functions[1:]
            table += functions[0]
            if order == 0:
                table -= table.min(axis=1, keepdims=True)
            self._tables[key] = like(table.ravel(), y)
        return self._tables[key]

    def _interpolated(self, order: int, index: Block, fraction: Block) -> Block:
        table = self._table(order, fraction)
        value = look_up(table, index)
        return value + fraction * (look_up(table[1:], index) - value)

    def energy(self, y: Block) -> Block:
        return self._interpolated(0, *_between(y, _CELLS))

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        xp, size, sums = namespace(y), len(y) * _spline.BINS, {}
        exact = y.dtype != xp.float32
        index, fraction = _between(y, _CELLS) if exact else (indices(_grid.position(y, _CELLS)), 0)

        def read(order: int) -> Block:
            if exact:
                return self._interpolated(order, index, fraction)
            return look_up(self._table(order, y), index)

        if energy:
            sums["energy"] = row_sums(read(0))
        if statistics:
            sums["size"] = row_sums(abs(y))
            if exact:
                bins, upper = _between(xp.clip(y, -_REACH, _REACH), _spline.BINS)
                sums["histogram"] = tally(bins, size, 1 - upper) + tally(bins + 1, size, upper)
            else:
                sums["histogram"] = tally(index >> _COARSER, size)
        return read(1), look_up(self._table(2, y), index) if slope else None, sums

    def adapted(self, survey: Survey) -> tuple[Self, Array]:
        factors = 1 / survey.means["size"]
        shares = _grid.rescaled(survey.means["histogram"].reshape(-1, _spline.BINS), factors)
        spread = survey.deviations * factors
        blur = 0.055 * np.sqrt(spread)
        if survey.broad:
            # The sharper and sparser a source, the more readily a peak would lock its mixture in.
            sharp = np.minimum(_spline.sharpness(shares, survey.n_samples) / 0.02, 1)
            widest = np.minimum(0.25 * spread + 0.3 * sharp * spread**1.5, 8)
            blur *= (widest / blur) ** survey.broad
        comb = 1.5 * survey.rounding * factors  # Enough to smooth away the steps of rounding.
        shares = _grid.blurred(shares, np.hypot(blur, comb))
        return type(self)(_spline.fitted(self.coefficients, shares, survey.n_samples)), factors

    def arranged(self, order: Array, signs: Array) -> Self:
        theta = self.coefficients[order]
        return type(self)(np.where(signs[:, None] < 0, _spline.mirrored(theta), theta))


def _between(y: Block, cells: int) -> tuple[Block, Block]:
    """Return the cell whose centre is next below each value, and the way from there to the next."""
    place = _grid.position(y, cells, shift=-0.5)
    index = indices(place)
    place -= namespace(y).floor(place)
    return index, place

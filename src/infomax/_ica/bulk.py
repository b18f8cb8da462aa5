"""Statistics of a sample of rows that its furthest members cannot distort."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.checks import Array
from . import stretches as _stretches
from .rounding import find_rounding
from .rows import Rows
from .thresholds import THRESHOLDS

_FLOAT_FLOOR = 1e-10
"""A variance, in standardised channels, that is safely above the errors of float32."""


@dataclass(frozen=True, eq=False)
class Sample:
    """Scattered rows, in order of time, and what each channel shows alone."""

    values: Array
    precision: float

    @classmethod
    def of(cls, rows: Rows, skip: Array) -> "Sample":
        """Draw from the rows outside `skip`, enough of them for a covariance."""
        return cls(rows.sample(skip, max(THRESHOLDS.sample, 12 * rows.n_channels)), rows.precision)

    @cached_property
    def ordered(self) -> Array:
        """Each channel's sorted values, in a row."""
        return np.sort(np.ascontiguousarray(self.values.T))

    @property
    def centre(self) -> Array:
        """Each channel's median."""
        return self.ordered[:, len(self.values) // 2].copy()

    @cached_property
    def scale(self) -> Array:
        """Each channel's deviation, read from the quantile that a quarter of faults cannot move."""
        distances = np.sort(np.abs(self.ordered - self.centre[:, None]))
        spread = distances[:, int((1 - THRESHOLDS.habit) * (len(self.values) - 1))] / 1.15
        scale = np.where(spread > 0, spread, distances[:, -1])  # A channel may mostly rest.
        scale[scale == 0] = scale[scale > 0].min(initial=1)
        return scale

    def rounding(self) -> Array:
        """Return each channel's rounding step."""
        size = np.hypot(self.centre, self.scale)
        return find_rounding(self.values, self.ordered, size, self.precision)


@dataclass(frozen=True, eq=False)
class Bulk:
    """Where most samples lie, which gives every sample a robust Mahalanobis distance.

    Attributes:
        centre: Each channel's median.
        scale: Each channel's deviation.
        matrix: Whitens the standardised channels of all but the furthest samples.
        typical: The median squared distance, which grows with the number of channels.
        tail: The squared distance at which the furthest samples begin.
        alone: True for a channel that is uncorrelated with the others, or if all are silent.
    """

    centre: Array
    scale: Array
    matrix: Array
    typical: float
    tail: float
    alone: Array

    @property
    def far(self) -> float:
        """The squared distance beyond which a sample is a glitch, unless it repeats."""
        beyond = THRESHOLDS.beyond_tail**2 * (self.tail - self.typical)
        return self.typical + max(THRESHOLDS.far**2, beyond)

    def white(self, rows: Array) -> Array:
        """Return `rows` in the coordinates in which the bulk is white."""
        return _standard(rows, self.centre, self.scale) @ self.matrix


def fit_bulk(sample: Sample, tail: float, rounding: Array, flat: Array) -> Bulk:
    """Describe `sample` without its furthest `tail` share, and without the channels `flat`."""
    values = _standard(sample.values, sample.centre, sample.scale)
    values[:, flat] = 0
    values = values[~_in_transients(values)]
    count, n_channels = values.shape
    floor = np.diag(np.minimum(rounding / sample.scale, 1e3) ** 2 / 12 + _FLOAT_FLOOR)
    inner = count - 1 - int(count * tail)
    squares = np.vecdot(values, values)
    for _ in range(2):  # Trim by each channel's own deviation, and then by the covariance.
        kept = values[np.argpartition(squares, inner)[: inner + 1]]
        covariance = kept.T @ kept / len(kept)
        if count < 4 * n_channels:
            covariance = np.diag(np.diag(covariance))
        covariance += floor
        variances, axes = np.linalg.eigh(covariance)
        matrix = axes / np.sqrt(np.maximum(variances, 1e-13 * variances[-1]))
        matrix[flat] = 0
        white = values @ matrix
        squares = np.vecdot(white, white)
    squares.sort()
    # By chance, the other channels explain about n_channels / count of a channel's variance.
    inflation = covariance.diagonal() * np.vecdot(matrix, matrix)
    alone = inflation < 1 + 2 * (n_channels - np.log(THRESHOLDS.chance)) / count
    typical = squares[count // 2]
    alone |= typical == 0
    return Bulk(sample.centre, sample.scale, matrix, typical, squares[inner], alone)


def excursions(squares: Array, steps: Array, floor: float) -> Array:
    """Return the stretches over which samples stay above `floor` and move without a leap.

    `squares` holds each sample's squared distance, and `steps` that from the sample before it.
    """
    out = ~(squares <= floor)  # Overflow may give NaN.
    linked = out[1:] & out[:-1]
    linked &= steps < THRESHOLDS.link**2 * np.maximum(squares[1:], squares[:-1])
    starts, lasts = out & np.append(True, ~linked), out & np.append(~linked, True)
    return np.column_stack([np.flatnonzero(starts), np.flatnonzero(lasts) + 1])


def _in_transients(standard: Array) -> Array:
    """Mark the rest of each far excursion, so that it counts as one sample however long."""
    squares, floor = np.vecdot(standard, standard), 4.0 * standard.shape[1]
    if squares.max() < THRESHOLDS.far**2:
        return np.zeros(len(squares), bool)
    changes = np.diff(standard, axis=0)
    found = excursions(squares, np.vecdot(changes, changes), floor)
    far = np.maximum.reduceat(squares, found[:, 0]) > THRESHOLDS.far**2
    return _stretches.to_mask(found[far] + [1, 0], 0, len(squares))


def _standard(rows: Array, centre: Array, scale: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.clip((rows - centre) / scale, -1e50, 1e50)

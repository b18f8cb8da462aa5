"""Statistics of a sample of rows that its furthest members cannot distort."""

from dataclasses import dataclass

import numpy as np

from ..._ground.checks import Array
from . import _stretches
from ._rounding import find_rounding
from ._rows import Rows

_SAMPLE = 2048


@dataclass(frozen=True, eq=False)
class Bulk:
    """Where most samples lie.

    Attributes:
        centre: Each channel's median.
        scale: Each channel's deviation, or a stand-in where it is not `moving`.
        moving: False for a channel that sits at its median nine times in ten.
        rounding: Each channel's rounding step.
        matrix: Whitens the standardised channels of all but the furthest samples.
        typical: The median squared radius there, which grows with the number of channels.
        tail: How far beyond that the last percentile lies, in deviations.
    """

    centre: Array
    scale: Array
    moving: Array
    rounding: Array
    matrix: Array
    typical: float
    tail: float

    def standard(self, rows: Array) -> Array:
        """Return `rows` in deviations of each channel."""
        return _standard(rows, self.centre, self.scale)

    def white(self, rows: Array) -> Array:
        """Return `rows` in the coordinates in which the bulk is white."""
        return self.standard(rows) @ self.matrix


def fit_bulk(rows: Rows, skip: Array, rounding: Array, flat: Array) -> Bulk:
    """Describe the rows outside `skip`, given any known `rounding` and `flat` channels."""
    n_samples = rows.n_samples - _stretches.count(skip)
    sample = rows.sample(skip, max(_SAMPLE, 12 * rows.n_channels))
    count, n_channels = sample.shape
    ordered = np.sort(np.ascontiguousarray(sample.T))
    centre = ordered[:, count // 2].copy()
    distances = np.sort(np.abs(ordered - centre[:, None]))
    # The 90th percentile is a deviation that neither glitches nor pauses distort.
    spread = distances[:, int(0.9 * (count - 1))] / 1.645
    scale = np.where(spread > 0, spread, distances[:, -1])
    scale[scale == 0] = scale[scale > 0].min(initial=1)
    found = find_rounding(sample, ordered, np.hypot(centre, scale), rows.precision)
    rounding = np.maximum(rounding, found)

    values = _standard(sample, centre, scale)
    values[:, flat] = 0
    floor = np.diag(np.minimum(rounding / scale, 1e3) ** 2 / 12 + 1e-10)
    inner = count - 1 - int(count * min(max(0.01, 30 / n_samples), 0.1))
    squares = np.vecdot(values, values)
    for _ in range(2):  # Trim by each channel's own deviation, and then by the covariance.
        kept = values[np.argpartition(squares, inner)[: inner + 1]]
        covariance = kept.T @ kept / len(kept)
        if count < 4 * n_channels:
            covariance = np.diag(np.diag(covariance))
        variances, axes = np.linalg.eigh(covariance + floor)
        matrix = axes / np.sqrt(np.maximum(variances, 1e-13 * variances[-1]))
        matrix[flat] = 0
        white = values @ matrix
        squares = np.vecdot(white, white)
    squares.sort()
    typical = squares[count // 2]
    tail = np.sqrt(max(squares[inner] - typical, 0))
    return Bulk(centre, scale, spread > 0, rounding, matrix, typical, tail)


def _standard(rows: Array, centre: Array, scale: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.clip((rows - centre) / scale, -1e50, 1e50)

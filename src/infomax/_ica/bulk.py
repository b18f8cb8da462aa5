"""The bulk of a recording: what a sample of its rows shows, whatever its furthest members are.

That is each channel's centre, scale and rounding step, and a robust distance. The detectors in
`holds` and `glitches` judge by it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.checks import Array
from .._core.statistics import whiten
from . import stretches as _stretches
from .backend import row_sums
from .rounding import rounding_steps
from .rows import RowReader
from .thresholds import THRESHOLDS

_FLOAT_FLOOR = 1e-10
"""A variance, in standardised channels, that is safely above the errors of float32."""
_RIDGE = 1e-13
"""A share of the total variance that is safely above the errors of an eigenvalue in float64."""
_NO_SUM = 1e-3  # Of the channels' summed variance: above what rounding leaves of their sum.
_OUTSIDE = 4.0  # Times the mean squared distance: two deviations in every direction.
_PIECES = 16  # Eight of them in a row then miss a transient of up to 7/16 of the recording.
_MOST_WATCHED = 64  # More channels are pooled into so many, for speed, to find long transients.


@dataclass(frozen=True, eq=False)
class RowSample:
    """Scattered rows, in order of time, and what each channel shows alone."""

    values: Array
    precision: float

    @classmethod
    def of(cls, rows: RowReader, skip: Array) -> "RowSample":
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
        return rounding_steps(self.values, self.ordered, size, self.precision)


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
        referenced: Whether the channels add up to a constant, as after an average reference.
    """

    centre: Array
    scale: Array
    matrix: Array
    typical: float
    tail: float
    alone: Array
    referenced: bool

    @property
    def far(self) -> float:
        """The squared distance beyond which a sample is a glitch, unless it repeats."""
        beyond = THRESHOLDS.beyond_tail**2 * (self.tail - self.typical)
        return self.typical + max(THRESHOLDS.far**2, beyond)

    def white(self, rows: Array) -> Array:
        """Return `rows` in the coordinates in which the bulk is white."""
        return _standard(rows, self.centre, self.scale) @ self.matrix


def fit_bulk(sample: RowSample, tail: float, rounding: Array, flat: Array) -> Bulk:
    """Describe `sample` without its furthest `tail` share, and without the channels `flat`."""
    values = _standard(sample.values, sample.centre, sample.scale)
    values[:, flat] = 0
    floor = _floor(sample, rounding)
    values = values.compress(~_in_transients(values), axis=0)
    count, n_channels = values.shape
    inner = count - 1 - int(count * tail)
    squares = row_sums(values * values)
    for _ in range(2):  # Trim by each channel's own deviation, and then by the covariance.
        kept = values.take(np.argpartition(squares, inner)[: inner + 1], axis=0)
        covariance = kept.T @ kept / len(kept)
        if count < 4 * n_channels:
            covariance = np.diag(np.diag(covariance))
        covariance += floor
        matrix = whiten(covariance + _RIDGE * covariance.trace() * np.eye(n_channels), 0).matrix
        matrix[flat] = 0
        white = values @ matrix
        squares = row_sums(white * white)
    squares.sort()
    # By chance, the other channels explain about n_channels / count of a channel's variance.
    inflation = covariance.diagonal() * np.vecdot(matrix, matrix)
    alone = inflation < 1 + 2 * (n_channels - np.log(THRESHOLDS.chance)) / count
    typical = squares[count // 2]
    alone |= typical == 0
    units = sample.scale / sample.scale.max()
    referenced = bool(typical and np.var(kept @ units) < _NO_SUM * units @ units)
    return Bulk(sample.centre, sample.scale, matrix, typical, squares[inner], alone, referenced)


def tail_share(sample: RowSample, n_samples: int) -> float:
    """Return the share of `sample` to set aside from the bulk, so that it holds all the glitches.

    That is the usual one, and more if a gap parts many far samples from the others. They must be
    scattered in time and in pattern, or they may be the sources, and the others mere noise.
    """
    usual = float(np.clip(THRESHOLDS.most_glitches / n_samples, *THRESHOLDS.tails))
    extremes = _standard(sample.ordered[:, [0, -1]].T, sample.centre, sample.scale)
    if np.abs(extremes).max() < THRESHOLDS.far:
        return usual
    standard = _standard(sample.values, sample.centre, sample.scale)
    squares = row_sums(standard * standard)
    step = int(usual * len(squares) / 2) + 1  # So many strays may lie in the gap.
    ranked = np.sort(squares)[-int(THRESHOLDS.habit * len(squares)) - 1 :]
    gaps = ranked[step:] > np.maximum(THRESHOLDS.beyond_tail**2 * ranked[:-step], THRESHOLDS.far**2)
    if not gaps.any():
        return usual
    far = squares >= ranked[step + gaps.argmax()]
    share, units = float(far.mean()), standard[far] / np.sqrt(squares[far, None])
    repeated = np.sum((units @ units.T) ** 2 > 1 - THRESHOLDS.beyond_tail**-2, axis=1) > 1
    following = np.sum(far[1:] & far[:-1]) / len(units) - share
    scattered = max(repeated.mean(), following) < THRESHOLDS.habit
    return share + usual if scattered and share > usual / 2 else usual


def long_transients(sample: RowSample, tail: float, rounding: Array) -> Array:
    """Mark the far excursions that outlast the `tail` share of `sample`, and so hide in its bulk.

    They are judged from the recording's quietest half. If even that drifts, there is no level from
    which a transient departs, and it is for a high-pass filter to remove both.
    """
    count, n_channels = len(sample.values), min(len(rounding), _MOST_WATCHED)
    if count // _PIECES < max(n_channels / 2, _PIECES):
        return np.zeros(count, bool)
    white, piece_means = _from_quietest_half(sample, rounding)
    squares, drift = row_sums(white * white), np.linalg.norm(piece_means, 2) ** 2 / len(piece_means)
    if squares.max() < THRESHOLDS.far_if_long**2 or drift > THRESHOLDS.drift:
        return np.zeros(count, bool)
    found, peaks = _sampled_excursions(white, squares)
    shares = (found[:, 1] - found[:, 0]) / count
    far = (shares > tail) & (peaks > THRESHOLDS.far**2)
    far |= (shares > THRESHOLDS.long) & (peaks > n_channels + THRESHOLDS.far_if_long**2)
    return _stretches.to_mask(found[far], 0, count)


def _from_quietest_half(sample: RowSample, rounding: Array) -> tuple[Array, Array]:
    """Return the rows, and the means of that half's pieces, in coordinates in which it is white.

    This is Rousseeuw's minimum covariance determinant, over stretches of time that may wrap around.
    """
    values, floor = _standard(sample.values, sample.centre, sample.scale), _floor(sample, rounding)
    if len(floor) > _MOST_WATCHED:
        pooled = np.eye(_MOST_WATCHED)[np.arange(len(floor)) % _MOST_WATCHED]
        values, floor = values @ pooled, np.diag(floor.diagonal() @ pooled)
    length, n_channels = len(values) // _PIECES, values.shape[1]
    pieces = values[: length * _PIECES].reshape(_PIECES, length, n_channels)
    within = np.subtract.outer(range(_PIECES), range(_PIECES)) % _PIECES < _PIECES / 2
    weights, piece_means = within * (2 / _PIECES), np.ones(length) @ pieces / length
    means = weights @ piece_means
    covariances = np.tensordot(weights / length, pieces.swapaxes(1, 2) @ pieces, 1)
    ridges = _RIDGE * np.trace(covariances, axis1=1, axis2=2)[:, None, None] * np.eye(n_channels)
    covariances += ridges + floor - means[:, :, None] * means[:, None]
    roots = np.linalg.cholesky(covariances)
    best = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1).argmin()
    matrix = np.linalg.inv(roots[best]).T
    return (values - means[best]) @ matrix, (piece_means[within[best]] - means[best]) @ matrix


def _floor(sample: RowSample, rounding: Array) -> Array:
    """Return the covariance that rounding and arithmetic give the standardised channels."""
    return np.diag(np.minimum(rounding / sample.scale, 1e3) ** 2 / 12 + _FLOAT_FLOOR)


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
    squares = row_sums(standard * standard)
    if squares.max() < THRESHOLDS.far**2:
        return np.zeros(len(squares), bool)
    found, peaks = _sampled_excursions(standard, squares)
    return _stretches.to_mask(found[peaks > THRESHOLDS.far**2] + [1, 0], 0, len(squares))


def _sampled_excursions(values: Array, squares: Array) -> tuple[Array, Array]:
    """Return the excursions of scattered rows, and the squared distance of each one's peak."""
    changes = np.diff(values, axis=0)
    found = excursions(squares, np.vecdot(changes, changes), _OUTSIDE * values.shape[1])
    return found, np.maximum.reduceat(squares, found[:, 0])


def _standard(rows: Array, centre: Array, scale: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.clip((rows - centre) / scale, -1e50, 1e50)

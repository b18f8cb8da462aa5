"""The bulk of a recording: what a sample of its rows shows, whatever its furthest members are.

That is each channel's centre, scale and rounding step, and a robust distance. The detectors in
`holds` and `glitches` judge by it, and by `THRESHOLDS`, which the manual quotes.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.checks import Array
from .._core.statistics import lattice_step, whiten
from . import stretches as _stretches
from .backend import row_sums
from .rows import RowReader


@dataclass(frozen=True)
class _Thresholds:
    """Every threshold of screening, with its reason."""

    chance: float = 1e-3
    """How often chance may pass for a finding: a run for a fault, or two glitches for a source."""

    sample: int = 2048
    """Scattered rows that describe the bulk. They put 20 beyond its last percentile."""

    shortest_hold: int = 16
    """One channel is stuck only for this long or longer. Smooth, rounded peaks last a few."""

    row_margin: float = 1.5
    channel_margin: float = 3
    """A run is a fault when it is so many times as long as a geometric tail allows. Real tails are
    heavier, above all at the smooth peaks of one channel."""

    habit: float = 1 / 4
    """What takes this share of a channel is its signal, and neither clipping nor a transient."""

    rest: float = 1 / 20
    """A value that takes this share of the samples may be where the sources fall silent."""

    floor: float = 3
    """If so, it is within this many deviations of the median. A lost packet need not be."""

    fewest_rests: int = 10
    """Padding and a few drop-outs can take that share too, but not in more runs than this."""

    filler: float = 2
    """A filler is over this many times as common as any other row. Where rows repeat by chance,
    several do."""

    fewest_levels: int = 12
    """With fewer distinct values, a channel is a few-valued signal, neither rounded nor clipped."""

    pile: float = 4
    """A rail is this many times as common as the values inside it. A sine's peak is 2.4 times."""

    ample: float = 20
    """Samples for each weight beyond which a faulty channel is worth more than further samples."""

    tails: tuple[float, float] = (0.01, 0.1)
    most_glitches: int = 30
    """The share that is set aside when the bulk is described is the first, or up to the second if
    a short recording needs more to hold so many glitches."""

    ringing: float = 0.03
    """The same share once a filter has made each glitch ring for some tens of samples."""

    spare: int = 12
    """From this many channels on, giving up a component costs the others under a tenth."""

    far: float = 50
    """Deviations within which nothing is a glitch. Blinks and muscle stay within about 30."""

    far_if_long: float = 10
    long: float = 1 / 16
    """An excursion that lasts for this share of the recording is far from the first on. It then has
    several times the variance of any source, and no blink or twitch lasts so long."""

    beyond_tail: float = 5
    """A glitch is also this many times as far out as the tail begins, so busy sources stay in."""

    slack: float = 4
    """What lies beneath a fault is within this many median distances, or within the tail."""

    most_pops: int = 60
    """More jumps of one channel than this are worth a component, as a spiking source is."""

    link: float = 3 / 4
    """A sample continues an excursion if it has moved by less than this share of its distance."""

    trail: float = 1 / 2
    """A transient goes on unseen for this share of its length: a decay from 300 to 5, down to 1."""

    drift: float = 1 / 2
    """A recording drifts if its sixteenths differ by this share of some direction's variance."""

    apart: int = 32
    """Excursions that are closer in time are one fault and its ringing, and not a repetition."""

    reach: float = 12
    """A repetition is no smaller than this many times, which spans the top of a Cauchy sample."""

    cone: float = 1 / 3
    """The sine of the widest angle between two repetitions of one pattern."""


THRESHOLDS = _Thresholds()


_FLOAT_FLOOR = 1e-10
"""A variance, in standardised channels, that is safely above the errors of float32."""
_RIDGE = 1e-13
"""A share of the total variance that is safely above the errors of an eigenvalue in float64."""
_DIGITS, _OFF_DIGIT = 10.0 ** np.arange(1, 6), 2**-23  # Two to six digits, perhaps in float32.
_FEW_ROWS = 128  # Too many to lie on a lattice by chance.
_COARSER = 1.1  # Beyond the error with which a step is read.
_PARTS = 8  # Of up to seven runs, one then fills a part.
_NO_SUM = 1e-3  # Of the channels' summed variance: above what rounding leaves of their sum.
_OUTSIDE = 4.0  # Times the mean squared distance: two deviations in every direction.
_PIECES = 16  # Eight of them in a row then miss a transient of up to 7/16 of the recording.
_MOST_WATCHED = 64  # More channels are pooled into so many, for speed, to find long transients.
_SPARSE_LATTICE = 100  # Rounded data gives an index of 1, or by chance a small multiple.
_MOST_EXACT = 32
"""The most channels for which determinants of whole numbers are quick."""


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
        return _find_rounding(self.values, self.ordered, size, self.precision)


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


def _find_rounding(sample: Array, ordered: Array, size: Array, precision: float) -> Array:
    """Return the steps of a `sample` of rows, or 0 where float64 alone rounds.

    `ordered` holds each channel's sorted values, `size` their typical magnitude and `precision`
    that of the type in which they came.
    """
    with np.errstate(over="ignore"):
        gaps = np.diff(ordered)
        distinct = gaps > 1e-13 * size[:, None]
        # A few strays, such as glitches, may break either rule.
        single, whole = (
            np.sum(distinct & (stored != ordered)[:, 1:], axis=1) <= 0.05 * distinct.sum(axis=1)
            for stored in (ordered.astype(np.float32), np.round(ordered))
        )
    gaps[~distinct] = np.inf
    gaps.sort()
    levels = 1 + distinct.sum(axis=1)
    rounded = levels >= THRESHOLDS.fewest_levels
    if levels.max() < len(sample) / 2 and len(size) > 1:
        # Mixtures of few-valued sources have as few distinct rows as a channel has values.
        rounded &= len({row.tobytes() for row in sample + 0.0}) > levels.max()

    steps = np.zeros(len(size))
    if rounded.any():
        steps[rounded] = lattice_step(gaps[rounded], levels[rounded] - 1)
    if whole.all() and steps.all() and len(steps) <= _MOST_EXACT:
        # Rounding reaches every point of the lattice. Whole-number mixtures of counts reach few.
        points = np.round(np.diff(sample, axis=0) / steps).clip(-1e15, 1e15).astype(np.int64)
        if math.gcd(_coarseness(points), _coarseness(points[::-1])) > _SPARSE_LATTICE:
            return 0 * steps
    floating = 0.75 * max(precision, float(np.finfo(np.float32).eps)) * size * single
    # Rounding may also change with a value's size or with time. One channel shows if it does.
    one = [rounded.argmax()]
    for varying in (_steps_of_digits, _steps_of_parts):
        if varying(sample[:, one], size[one]) > _COARSER * steps[one]:
            steps = np.maximum(steps, varying(sample, size) * rounded)
    return np.where(steps > 0, steps, np.maximum(whole & (size < 2**52), floating) * rounded)


def _steps_of_digits(sample: Array, size: Array) -> Array:
    """Return the RMS step of values that were written with few significant digits, or 0."""
    values = np.abs(sample[:: len(sample) // _FEW_ROWS + 1])
    usual = (values > 0) & (values < THRESHOLDS.far * size)
    decades = 10 ** np.floor(np.log10(np.where(usual, values, size)))
    scaled = (values * usual / decades) * _DIGITS[:, None, None]
    exact = (np.abs(scaled - scaled.round()) <= _OFF_DIGIT * scaled).all(axis=1)
    # A large offset alone gives every value the same first digits.
    exact &= (
        np.count_nonzero(np.diff(np.sort(scaled.round(), axis=1), axis=1), axis=1)
        >= THRESHOLDS.fewest_levels
    )
    largest = decades.max(axis=0)  # So that no square overflows.
    usual_decade = largest * np.sqrt(np.mean((decades * usual / largest) ** 2, axis=0))
    return usual_decade * (exact / _DIGITS[:, None]).max(axis=0)


def _steps_of_parts(sample: Array, size: Array) -> Array:
    """Return the coarsest step within any part, for runs that were joined with other gains."""
    length = len(sample) // _PARTS
    parts = sample[: _PARTS * length].T.reshape(len(size) * _PARTS, length)
    gaps = np.diff(np.sort(parts))
    distinct = gaps > 1e-13 * size.repeat(_PARTS)[:, None]
    counts, steps = distinct.sum(axis=1), np.zeros(len(parts))
    if (enough := counts >= _FEW_ROWS / 2).any():
        steps[enough] = lattice_step(
            np.sort(np.where(distinct, gaps, np.inf))[enough], counts[enough]
        )
    return steps.reshape(-1, _PARTS).max(axis=1)


def _coarseness(points: Array) -> int:
    """Return a small multiple of the index of the lattice that whole `points` span, or else 1.

    It is the greatest common divisor of some determinants, by Bareiss's exact elimination.
    """
    rest, last = points[: points.shape[1] + 8].astype(object), 1
    while rest.shape[1] > 1:
        rest = rest[np.argsort(rest[:, 0] == 0, kind="stable")]
        if len(rest) < 8 or not (pivot := rest[0, 0]):
            return 1
        rest, last = (pivot * rest[1:, 1:] - rest[1:, :1] * rest[0, 1:]) // last, pivot
    return math.gcd(*rest[:, 0]) or 1

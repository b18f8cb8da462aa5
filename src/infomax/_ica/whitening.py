"""The rank of a recording, and the map that makes its leading dimensions white."""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import EPS, TINY
from .._core.statistics import whiten
from .backend import Block, Sums, kept
from .rows import OverRows
from .screening import Screened

# Of the variance that rounding leaves: none at all, and how far it may be off. The tests of thin
# whole-number mixtures and of their rounded references need both.
_EMPTY, _AS_ROUNDING = 1e-4, 0.2


@dataclass(frozen=True, eq=False)
class Whitening:
    """White data are `matrix @ (x - mean)`, and `patterns` takes them back to the channels."""

    mean: Array
    matrix: Array
    patterns: Array
    rank: int
    skip: Array
    """The stretches that are left out."""

    def over_rows(self, compiled: bool) -> OverRows:
        """Return what makes the kept rows into a "block" of the solver's, whitened in float64."""
        ones = np.ones(len(self.mean))
        return OverRows(self.mean, ones, self.matrix, _as_block, True, self.skip, compiled)

    def noise(self, rounding: Array) -> Array:
        """Return the covariance of the rounding errors among the white data."""
        errors = self.matrix * rounding
        return errors @ errors.T / 12

    @property
    def reference(self) -> Array:
        """The rotation to symmetrically whitened channels, or at reduced rank to principal axes."""
        left, _, right = np.linalg.svd(self.patterns, full_matrices=False)
        return left @ right if len(left) == len(right) else right

    @property
    def log_volume(self) -> float:
        """The log determinant of `matrix`, within the subspace that it keeps."""
        sizes = np.abs(self.patterns).max(axis=1)
        if len(sizes) == len(self.matrix):
            return -np.linalg.slogdet(self.patterns / sizes[:, None])[1] - np.log(sizes).sum()
        # Largest rows first, so that QR does not lose the channels in small units.
        triangle = np.linalg.qr(self.patterns[np.argsort(-sizes)], mode="r")
        return -np.log(np.maximum(np.abs(np.diag(triangle)), TINY)).sum()


def _as_block(y: Block) -> Sums:
    return {"block": kept(y)}


def whitening_for(
    screened: Screened, n_components: int | float | None, standardise: bool
) -> Whitening:
    """Keep every dimension above the rounding noise, or at most the leading `n_components`."""
    screening, live = screened.screening, screened.deviation > 0
    if not live.any():
        raise InputError("Every channel of x is constant, so there is nothing to unmix.")
    deviation, correlation = screened.deviation[live], screened.correlation[np.ix_(live, live)]
    n_kept = screening.n_samples - screening.n_left_out
    steps = screening.rounding[live] / deviation
    matrix, patterns = _signal(correlation, steps, np.abs(screened.mean[live]) / deviation, n_kept)
    rank = len(matrix)
    axes = _axes(patterns, correlation, deviation / deviation.max(), n_components, standardise)
    full_matrix, full_patterns = np.zeros((len(axes), len(live))), np.zeros((len(live), len(axes)))
    full_matrix[:, live] = axes @ matrix / deviation
    full_patterns[live] = deviation[:, None] * (patterns @ axes.T)
    return Whitening(screened.mean, full_matrix, full_patterns, rank, screened.skip)


def _axes(
    patterns: Array, correlation: Array, units: Array, wanted: int | float | None, standardise: bool
) -> Array:
    """Return the directions to keep among the white dimensions, whose maps are `patterns`."""
    n_channels, rank = patterns.shape
    count = min(wanted or rank, rank)
    if count < n_channels:
        weights = np.ones(n_channels)
        if count < rank:
            weights = _trust(correlation) if standardise else units
        left, _, axes = np.linalg.svd(weights[:, None] * patterns, full_matrices=False)
        if isinstance(count, float):
            powers = (patterns @ axes.T) ** 2
            scales = [units, np.ones(n_channels)] if standardise else [units]
            count = max(_count_for(count, scale**2 @ powers) for scale in scales)
        if count < n_channels:
            return axes[:count] * signs_of(left[:, :count])[:, None]
    # The solver starts from the identity, and does best from whitened channels.
    left, _, right = np.linalg.svd(patterns)
    return left @ right


def signs_of(columns: Array) -> Array:
    """Return the sign of each column's largest entry, taking the first of any that tie."""
    sizes = np.abs(columns)
    largest = np.argmax(sizes >= (1 - 1e-9) * sizes.max(axis=0), axis=0)
    return np.sign(columns[largest, np.arange(columns.shape[1])])


def _signal(correlation: Array, steps: Array, offsets: Array, n: int) -> tuple[Array, Array]:
    """Return a whitening matrix of the dimensions above the noise, and its inverse.

    Everything is in deviations of each channel, so the units do not matter.
    """
    # Below this floor lie the errors of float64 in the correlations, and those of a float32 past.
    floor = max(1e-14, 8 * EPS * np.abs(correlation).sum(axis=1).max()) + (EPS * offsets) ** 2
    variances = steps**2 / 12 + floor
    # Channels share one error where a reference was rounded, or subtracted from rounded values.
    shared = steps / np.sqrt(12 * variances)
    root = np.sqrt(1 + shared @ shared)
    common = np.outer(shared, shared) / (1 + root)
    forward = (np.eye(len(steps)) - common / root) / np.sqrt(variances)
    backward = np.sqrt(variances)[:, None] * (np.eye(len(steps)) + common)
    ratios, axes = np.linalg.eigh(forward @ correlation @ forward.T)

    dropped = _count_noise(ratios, n)
    if 2 * np.sum(steps > 1 / 8) > np.count_nonzero(steps):
        # Whole-number mixtures of counts or bits also have few levels, and may have a thin
        # dimension. It is rounding only if it has just the variance that rounding would leave.
        weak = ratios[:dropped]
        unshared = weak / (variances @ (forward.T @ axes[:, :dropped]) ** 2)
        as_rounding = np.abs([weak - 1, unshared - 1]).min(axis=0) < _AS_ROUNDING
        if not np.all((weak < _EMPTY) | as_rounding):
            return _signal(correlation, 0 * steps, offsets, n)
    ratios, axes = ratios[dropped:], axes[:, dropped:]
    matrix, patterns = (axes / np.sqrt(ratios)).T @ forward, backward @ (axes * np.sqrt(ratios))

    # The ratios span up to 14 decades, so the smallest are rough. Whitening again corrects them.
    again = whiten(matrix @ correlation @ matrix.T, 0)
    return again.matrix.T @ matrix, patterns @ again.factor


def _count_noise(ratios: Array, n_samples: int) -> int:
    """Count the dimensions that hold only rounding, given rising ratios of variance to its own."""
    edge = (1 + np.sqrt(len(ratios) / n_samples)) ** 2  # How far chance spreads equal eigenvalues.
    count = int(np.sum(ratios < 2 * edge))
    # Truncation and repeated rounding leave more than one step's worth. A few dimensions that are
    # near the noise, and very far below all the others, are therefore noise too.
    for weak in range((len(ratios) + count) // 2, count, -1):
        if ratios[weak] > max(ratios[weak - 1] ** 4, 30 * ratios[weak - 1]):
            return weak
    return count


def _trust(correlation: Array) -> Array:
    """Return a weight of about 1 for each channel, but less if the others predict it poorly."""
    ridge = 0.003  # Without it, a channel that is the sum of others would set the standard.
    own = 1 / np.diag(np.linalg.inv(correlation + ridge * np.eye(len(correlation))))
    shared = np.maximum(1 + ridge - own, 1e-6)
    return np.sqrt(shared * np.minimum(2 * np.median(own) / own, 1))


def _count_for(share: float, variances: Array) -> int:
    return 1 + int(np.sum(np.cumsum(variances)[:-1] < share * variances.sum()))

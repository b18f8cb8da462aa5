"""Find the step to which each channel was rounded: by a converter, a type or a few digits."""

import math

import numpy as np

from .._core.checks import Array
from .._core.statistics import lattice_step
from .thresholds import THRESHOLDS

_DIGITS, _OFF_DIGIT = 10.0 ** np.arange(1, 6), 2**-23  # Two to six digits, perhaps in float32.
_FEW_ROWS = 128  # Too many to lie on a lattice by chance.
_COARSER = 1.1  # Beyond the error with which a step is read.
_PARTS = 8  # Of up to seven runs, one then fills a part.
_SPARSE_LATTICE = 100  # Rounded data gives an index of 1, or by chance a small multiple.
_MOST_EXACT = 32
"""The most channels for which determinants of whole numbers are quick."""


def rounding_steps(sample: Array, ordered: Array, size: Array, precision: float) -> Array:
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

"""Each channel's rounding step, read from the values that it takes."""

import math

import numpy as np

from .._core.checks import Array
from .._core.statistics import lattice_step
from .thresholds import THRESHOLDS

_MOST_EXACT = 32
"""The most channels for which determinants of whole numbers are quick."""


def find_rounding(sample: Array, ordered: Array, size: Array, precision: float) -> Array:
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
        if math.gcd(_coarseness(points), _coarseness(points[::-1])) > 100:
            return 0 * steps
    floating = 0.75 * max(precision, float(np.finfo(np.float32).eps)) * size * single
    return np.where(steps > 0, steps, np.maximum(whole & (size < 2**52), floating) * rounded)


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

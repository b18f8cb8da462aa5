"""Each channel's rounding step, read from the values that it takes."""

import math

import numpy as np

from ..._ground.checks import Array
from ._thresholds import THRESHOLDS

_PROBES = 24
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
        steps[rounded] = _lattice(gaps[rounded], levels[rounded] - 1)
    if whole.all() and steps.all() and len(steps) <= _MOST_EXACT:
        # Rounding reaches every point of the lattice. Whole-number mixtures of counts reach few.
        points = np.round(np.diff(sample, axis=0) / steps).clip(-1e15, 1e15).astype(np.int64)
        if math.gcd(_coarseness(points), _coarseness(points[::-1])) > 100:
            return 0 * steps
    floating = 0.75 * max(precision, float(np.finfo(np.float32).eps)) * size * single
    return np.where(steps > 0, steps, np.maximum(whole & (size < 2**52), floating) * rounded)


def _lattice(gaps: Array, counts: Array) -> Array:
    """Return the step of which each row's sorted gaps are multiples, or 0 if there is none."""
    last = counts[:, None] - 1
    smallest = np.minimum(np.arange(_PROBES), last)
    spread = (np.linspace(0, 0.9, _PROBES) * last).astype(int)
    unit = gaps[:, :1]
    probes = np.take_along_axis(gaps, np.hstack([smallest, spread]), axis=1) / unit

    # The smallest gap may come from a stray value, or span several steps where values are sparse.
    trials = np.hstack([probes[:, 4:5], np.ones_like(unit) / [1, 2, 3, 4]])[..., None]
    probes = probes[:, None]
    for reach in (4, 32):  # Values printed or stored in float32 lie only near their lattice.
        multiples = np.round(probes / trials)
        multiples[multiples > reach] = 0
        trials = np.sum(multiples * probes, -1, keepdims=True) / np.sum(
            multiples**2, -1, keepdims=True
        )
    multiples = probes / trials
    on_lattice = np.abs(multiples - np.maximum(np.round(multiples), 1)) < 0.1
    best = np.max(trials[..., 0] * (on_lattice.mean(axis=-1) > 0.9), axis=1)
    return best * unit[:, 0]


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

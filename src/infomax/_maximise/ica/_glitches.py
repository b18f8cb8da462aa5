"""Glitches: rare samples that lie far out, in a direction that no source's tail explains."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..._ground.checks import Array
from . import _stretches
from ._arrays import double, like, namespace
from ._device import to_numpy
from ._feed import Sums
from ._rows import Rows, centred, select

_NEAREST = 50
"""Deviations within which nothing is a glitch."""
_BEYOND_TAIL = 5
"""How many times further out than the last percentile of all samples a suspect lies."""
_WITNESSES = 12
_REACH = 12
"""A suspect is signal if `_WITNESSES` others in its direction are within `_REACH` times its size."""
_SEARCHED = 60_000
"""Witnesses are sought among this many samples, so that longer recordings may have more glitches."""
_MOST_WITNESSES = 4096


@dataclass(frozen=True, eq=False)
class _Bulk:
    """Coordinates in which all but the furthest samples are white."""

    centre: Array
    matrix: Array
    typical: float
    """The median squared radius, which grows with the number of channels and says nothing."""
    tail: float

    def beyond(self, distance: float, skip: Array, share: float, block: Any, start: int) -> Sums:
        """Return the numbers and values of the rows that lie further out than `distance`."""
        block, numbers = select(block, start, skip, share)
        values = centred(block, self.centre)
        white = values @ like(self.matrix, values)
        squares = to_numpy(namespace(white).vecdot(white, white))
        far = np.flatnonzero(~(squares <= self.typical + distance**2))
        return {"numbers": [numbers[far]], "rows": [to_numpy(double(block[far]))]}

    def white(self, rows: Array) -> Array:
        return np.clip(rows - self.centre, -1e100, 1e100) @ self.matrix


def find_glitches(
    rows: Rows, skip: Array, sample: Array, centre: Array, spread: Array, rounding: Array
) -> Array:
    """Return the glitches outside `skip`, given a `sample` of rows and its robust statistics."""
    n_kept = rows.n_samples - _stretches.count(skip)
    if len(sample) < 20 or not spread.any():
        return skip[:0]
    bulk = _fit_bulk(sample, centre, spread, rounding, n_kept)

    def beyond(distance: float, share: float) -> tuple[Array, Array]:
        found = rows.sum(partial(bulk.beyond, distance, skip, share))
        return np.concatenate(found["numbers"]), np.concatenate(found["rows"])

    distance = max(_NEAREST, _BEYOND_TAIL * bulk.tail)
    numbers, suspects = beyond(distance, 1)
    if not len(numbers):
        return skip[:0]
    witnesses = bulk.white(beyond(distance / _REACH, _SEARCHED / n_kept)[1])
    witnesses = witnesses[np.argsort(-np.vecdot(witnesses, witnesses))[:_MOST_WITNESSES]]

    # Two faults recur in one direction, and so need more witnesses: a lone sample that jumps in a
    # single channel, and one that has the same value in every channel.
    far = np.abs(suspects - centre) > distance / 5 * spread
    lone = ~np.isin(numbers + 1, numbers) & ~np.isin(numbers - 1, numbers)
    typical_fault = (far.sum(axis=1) == 1) & far[:, spread > 0].any(axis=1) & lone
    typical_fault |= (suspects == suspects[:, :1]).all(axis=1) & (len(centre) > 2)
    needed = np.where(typical_fault, 5 * _WITNESSES, _WITNESSES)

    batches = [slice(i, i + 256) for i in range(0, len(numbers), 256)]
    signal = [_explained(bulk.white(suspects[b]), witnesses, needed[b], bulk) for b in batches]
    return _stretches.from_indices(numbers[~np.concatenate(signal)])


def _fit_bulk(sample: Array, centre: Array, spread: Array, rounding: Array, n_kept: int) -> _Bulk:
    """Estimate the covariance without the rows that are furthest out, first channel by channel."""
    count, n_channels = sample.shape
    trimmed = int(count * min(max(0.01, 30 / n_kept), 0.1))
    # A channel that hardly ever moves has no deviation to measure by, and its moves all count.
    scale = np.where(spread > 0, spread, spread[spread > 0].min())
    values = np.clip((sample - centre) / scale, -1e50, 1e50)
    floor = np.diag(np.minimum(rounding / scale, 1e3) ** 2 / 12 + 1e-10)
    squares = np.vecdot(values, values)
    for _ in range(2):
        inner = values[np.argpartition(squares, count - trimmed)[: count - trimmed]]
        covariance = inner.T @ inner / len(inner)
        if count < 4 * n_channels:
            covariance = np.diag(np.diag(covariance))
        variances, axes = np.linalg.eigh(covariance + floor)
        matrix = axes / np.sqrt(np.maximum(variances, 1e-13 * variances[-1]))
        white = values @ matrix
        squares = np.vecdot(white, white)
    squares.sort()
    typical = squares[count // 2]
    return _Bulk(centre, matrix / scale[:, None], typical, np.sqrt(squares[-trimmed - 1] - typical))


def _explained(suspects: Array, witnesses: Array, needed: Array, bulk: _Bulk) -> Array:
    """Say which suspects continue the tail of the samples that lie in their direction."""
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.linalg.norm(suspects, axis=1)
        along = np.abs((suspects / sizes[:, None]) @ witnesses.T)
        across = np.vecdot(witnesses, witnesses) - along**2
        along[~(across < (along / 4) ** 2 + 2 * bulk.typical + 4)] = 0
    deep = 8 * _WITNESSES
    tails = -np.sort(-np.pad(along, ((0, 0), (0, deep + 1))))
    # The slower a tail falls, the further its last samples lie from the rest: Cauchy's by hundreds.
    fall = np.where(tails[:, deep] > 5, tails[:, _WITNESSES] / np.maximum(tails[:, deep], 5), 1)
    reach = np.maximum(_REACH, np.minimum(fall, 10) ** 3.5)
    return sizes < reach * tails[np.arange(len(sizes)), needed]

"""Glitches: rare samples that lie far out, in a direction that no source's tail explains."""

from functools import partial
from typing import Any

import numpy as np

from ..._ground.checks import Array
from ..._ground.devices import to_numpy
from . import _stretches
from ._arrays import double, like, namespace
from ._bulk import Bulk
from ._feed import Sums
from ._rows import Rows, centred, select

_NEAREST = 50
"""Deviations within which nothing is a glitch."""
_BEYOND_TAIL = 5
"""How many times further out than the last percentile of all samples a suspect lies."""
_WITNESSES = 12
_REACH = 12
"""A suspect is signal if it is within `_REACH` times the size of `_WITNESSES` in its direction."""
_SEARCHED = 60_000
"""Witnesses are sought among this many samples, so a longer recording may have more glitches."""
_MOST_WITNESSES = 4096
_BATCH = 256


def find_glitches(rows: Rows, skip: Array, bulk: Bulk) -> Array:
    """Return the glitches outside the stretches `skip`."""
    n_kept = rows.n_samples - _stretches.count(skip)
    if n_kept < 20 or not bulk.moving.any():
        return _stretches.NONE

    def beyond(distance: float, share: float) -> tuple[Array, Array]:
        found = rows.sum(partial(_beyond, bulk, distance, skip, share))
        return np.concatenate(found["numbers"]), np.concatenate(found["rows"])

    distance = max(_NEAREST, _BEYOND_TAIL * bulk.tail)
    numbers, suspects = beyond(distance, 1)
    if not len(numbers):
        return _stretches.NONE
    witnesses = beyond(distance / _REACH, _SEARCHED / n_kept)[1]
    radii = np.linalg.norm(bulk.white(witnesses), axis=1)
    witnesses = witnesses[np.argsort(-radii)[:_MOST_WITNESSES]]

    # Two faults recur in one direction, and so need more witnesses: a lone sample that jumps in a
    # single channel, and one that has the same value in every channel.
    standard = bulk.standard(suspects)
    far = np.abs(standard) > distance / 5
    lone = ~np.isin(numbers + 1, numbers) & ~np.isin(numbers - 1, numbers)
    recurs = (far.sum(axis=1) == 1) & far[:, bulk.moving].any(axis=1) & lone
    recurs |= (suspects == suspects[:, :1]).all(axis=1) & (rows.n_channels > 2)

    views = bulk.white(witnesses), bulk.standard(witnesses)
    batches = np.split(suspects, range(_BATCH, len(suspects), _BATCH))
    some, many = np.hstack([_explained(batch, *views, bulk) for batch in batches])
    signal = (recurs & many) | (~recurs & some)
    # So does a discharge, whose lone samples tower over all else. Several patterns are sources.
    towering = signal & ~many & lone & (np.abs(standard[:, bulk.moving]).max(axis=1) > _NEAREST)
    if towering.sum() > _WITNESSES:
        patterns = standard[towering] / np.linalg.norm(standard[towering], axis=1, keepdims=True)
        alike = np.abs(patterns @ np.linalg.svd(patterns, full_matrices=False)[2][0]) > 0.99
        signal[towering] = ~alike | (alike.mean() < 0.75)

    # Two sparse sources that spike at once have no witnesses, but are near once spikes count.
    spikes, others = bulk.white(suspects[signal]), bulk.white(suspects[~signal])
    variances, axes = np.linalg.eigh(spikes.T @ spikes / n_kept)
    radii = np.linalg.norm(others @ axes / np.sqrt(1 + np.abs(variances)), axis=1)
    return _stretches.from_indices(numbers[~signal][radii > _NEAREST])


def _beyond(bulk: Bulk, distance: float, skip: Array, share: float, block: Any, start: int) -> Sums:
    """Return the numbers and values of the rows that lie further out than `distance`."""
    block, numbers = select(block, start, skip, share)
    xp, values = namespace(block), centred(block, bulk.centre)
    values *= like(1 / bulk.scale, values)
    values = xp.astype(values, xp.float32)
    white = values @ like(bulk.matrix, values)
    squares = to_numpy(xp.vecdot(white, white))
    far = np.flatnonzero(~(squares <= bulk.typical + distance**2))  # Overflow may give NaN.
    return {"numbers": [numbers[far]], "rows": [to_numpy(double(block[far]))]}


def _explained(suspects: Array, white: Array, standard: Array, bulk: Bulk) -> Array:
    """Say which suspects continue the tail of some witnesses, and which that of five times as many.

    The witnesses are given twice, as `white` and as `standard`.
    """
    sizes, along, aligned = _project(bulk.white(suspects), white, 2 * bulk.typical + 4)
    # Whitening turns every glitch towards the weakest dimension, so the channels must agree too.
    aligned &= _project(bulk.standard(suspects), standard, 4 * len(bulk.centre))[2]
    deep = 8 * _WITNESSES
    tails = -np.sort(-np.pad(along * aligned, ((0, 0), (0, deep + 1))))
    # The slower a tail falls, the further its last samples lie from the rest: Cauchy's by hundreds.
    fall = np.where(tails[:, deep] > 5, tails[:, _WITNESSES] / np.maximum(tails[:, deep], 5), 1)
    reach = np.maximum(_REACH, np.minimum(fall, 10) ** 3.5)
    return sizes < reach * tails.T[[_WITNESSES, 5 * _WITNESSES]]


def _project(suspects: Array, witnesses: Array, slack: float) -> tuple[Array, Array, Array]:
    """Return each suspect's size, the witnesses' sizes along it, and which lie near that line."""
    sizes = np.linalg.norm(suspects, axis=1)
    along = np.abs((suspects / sizes[:, None]) @ witnesses.T)
    across = np.vecdot(witnesses, witnesses) - along**2
    return sizes, along, across < (along / 4) ** 2 + slack

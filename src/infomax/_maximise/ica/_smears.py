"""Faults that a filter has already spread out, so that `screen` would take them for sources."""

import numpy as np

from ..._ground.checks import Array
from ..._ground.errors import DataWarning, warn
from . import _stretches

_WINDOW = 32
_NEAREST = 25
_BEYOND_TAIL = 5
_MOST = 64
"""What shows in more windows than this is a source."""


def find_smears(x: Array, stride: int, length: int) -> Array:
    """Mark what a filter of `length` samples has made of glitches and of constant stretches.

    Every `stride`-th sample is enough to hold the band that the filter passes.
    """
    coarse, sizes = x[::stride], np.abs(x).max(axis=0)
    if len(coarse) < max(8 * _WINDOW, 10 * x.shape[1]):
        return np.zeros(len(x), bool)
    changes = np.diff(coarse, axis=0) / np.where(sizes > 0, sizes, 1)
    still = np.abs(changes) < 1e-12  # The filter's arithmetic adds errors to a constant.
    stuck = still[:, still.mean(axis=0) < 0.5].any(axis=1)
    held = _stretches.from_mask(np.logical_or(still.all(axis=1), stuck))
    held = held[held[:, 1] - held[:, 0] >= 2 * _WINDOW]
    places, radii = _jumps(changes)
    faults = stride * np.vstack([held, places[:, None] + [0, 2]])
    # The spread fades with distance, so that of a modest jump is soon lost in the signal.
    # A stretch is seen to be constant only half a filter's length after the step that starts it.
    reach = np.append(np.full(len(held), length), np.minimum(stride * radii, length // 2))
    for share in (1, 1 / 2, 1 / 4, 1 / 8, 0):
        spread = _stretches.union(faults + np.outer((share * reach).astype(int), [-1, 1]))
        marks = _stretches.to_mask(spread, 0, len(x))
        if marks.mean() < 0.75:
            break
    if share < 1 or marks.mean() > 0.5:
        warn(
            "Filtering has spread glitches or drop-outs over most of the recording, which distorts "
            "the fit. Annotate them as BAD_ACQ_SKIP before filtering, or use infomax ica.",
            DataWarning,
        )
    return marks & (share > 0)


def _jumps(changes: Array) -> tuple[Array, Array]:
    """Return the places of rare, huge changes, and their excess in deviations. Blinks are slow."""
    starts = np.arange(0, len(changes), _WINDOW)
    calm = np.ones(len(changes), bool)
    for _ in range(3):
        kept = changes[calm]
        covariance = kept.T @ kept / len(kept)
        scale = np.sqrt(np.diag(covariance)) + 1e-12
        variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
        white = changes @ (axes / scale[:, None] / np.sqrt(np.abs(variances) + 1e-10))
        squares = np.vecdot(white, white)
        radii = np.sqrt(np.maximum(squares - np.median(squares), 0))
        peaks = np.maximum.reduceat(radii, starts)
        tail = np.sort(peaks)[-min(_MOST, len(peaks) // 4)]
        calm = (peaks <= tail).repeat(_WINDOW)[: len(changes)]
    places = np.flatnonzero(radii > max(_NEAREST, _BEYOND_TAIL * tail))
    return places, radii[places] - _NEAREST

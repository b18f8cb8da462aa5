"""Faults that a filter has already spread out, so that `screen` would take them for sources.

Their sudden changes survive the filter, so the same tests are put to the samples' differences.
"""

import numpy as np

from .._core.checks import Array
from .._core.errors import DataWarning, warn
from . import stretches as _stretches
from .bulk import Sample, fit_bulk
from .glitches import find_glitches
from .rows import Rows
from .thresholds import THRESHOLDS

_ARITHMETIC = 1e-12
"""A filter adds errors of less than this share of a channel's size to a constant."""


def find_smears(x: Array, stride: int, length: int) -> Array:
    """Mark what a filter of `length` samples has made of glitches and of constant stretches.

    Every `stride`-th sample is enough to hold the band that the filter passes.
    """
    changes = np.diff(x[::stride], axis=0)
    still = np.abs(changes) <= _ARITHMETIC * np.abs(x).max(axis=0)
    flat = still.mean(axis=0) > 0.5
    held = _stretches.from_mask(still[:, ~flat].any(axis=1) | still.all(axis=1))
    held = held[held[:, 1] - held[:, 0] >= THRESHOLDS.shortest_hold]
    n_moving = len(changes) - _stretches.count(held)
    if flat.all() or n_moving < 10 * x.shape[1]:
        return np.zeros(len(x), bool)
    rows = Rows(changes)
    bulk = fit_bulk(
        Sample.of(rows, held), THRESHOLDS.ringing, np.zeros(len(flat)), np.flatnonzero(flat)
    )
    # Lost packets now look like pulses, and only many channels can spare a component for them.
    fewest = 1 if len(flat) >= THRESHOLDS.spare else THRESHOLDS.most_glitches
    jumps = find_glitches(rows, held, bulk, length // stride, fewest)[0]
    faults = stride * np.vstack([held, jumps.stretches + np.array([0, 1])])
    # The spread fades with distance, so that of a modest jump is soon lost in the signal.
    # A stretch is seen to be constant only half a filter's length after the step that starts it.
    fading = np.minimum(stride * (np.sqrt(jumps.squares) - THRESHOLDS.far), length // 2)
    reach = np.append(np.full(len(held), length), fading)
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

"""Values that repeat too often to be mixtures: padding, lost packets, stuck and clipped channels.

A fault of one channel is a row of [channel, start, stop).
"""

from functools import partial
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.devices import to_numpy
from . import stretches as _stretches
from .backend import Sums, double, like, namespace
from .bulk import RowSample
from .rows import RowReader, check_finite
from .thresholds import THRESHOLDS

NO_FAULTS = np.empty((0, 3), np.intp)
_FINEST_STEP = 1e-5
"""In deviations. Arithmetic in float32 errs by less, and a chance alignment by more."""
_LINES_TRIED = 256
"""Samples through which a line is tried: a few for each source of a large recording."""


def find_runs(rows: RowReader, bad: Array) -> tuple[Array, Array, Array]:
    """Return the runs of equal rows, their `probes`, and one channel's runs, that outlast chance.

    As the first pass, it also refuses NaN.
    """
    n, n_channels = rows.n_samples, rows.n_channels
    sums = rows.sum(partial(_runs, bad, n))
    ends = np.array(sums["ends"])
    seams = _stretches.from_indices(np.empty(0))
    if (equal := ends[1:, 0] == ends[:-1, 1]).any():
        block, lane = np.nonzero(_lanes(equal))
        seams = _stretches.from_indices(lane * n + np.array(sums["starts"])[block + 1] - 1)
    pairs = _stretches.union(seams, *sums["pairs"])
    if not len(pairs):
        return _stretches.NONE, np.empty(0), NO_FAULTS
    lane, start = np.divmod(pairs[:, 0], n)
    lengths = pairs[:, 1] - pairs[:, 0] + 1
    whole = lane == n_channels

    # A value is held with some probability at each step. Runs count once each, however long they
    # are, and lost packets not at all, since they all hold the same filler.
    held, values = np.array([sums["holds"], sums["values"]], float)
    held_rows = np.concatenate(sums["probes"])
    filler = np.unique(held_rows, return_counts=True)[1].max(initial=0)
    held[-1], values[-1] = held[-1] - filler, values[-1] - filler
    held[:-1] += held[-1]
    margins = np.append([THRESHOLDS.channel_margin] * n_channels, THRESHOLDS.row_margin)
    with np.errstate(divide="ignore"):
        rarity = np.log(
            np.maximum(values / np.maximum(held, np.finfo(float).tiny * values.max()), 1)
        )
        longest = 1 + margins * np.log(n / THRESHOLDS.chance) / rarity
    longest[:-1] = np.maximum(longest[:-1], THRESHOLDS.shortest_hold - 1)
    runs = np.column_stack([lane, start, start + lengths])
    long = lengths > longest[lane]
    pieces = np.searchsorted(np.concatenate(sums["firsts"]), start[long & whole])
    return runs[long & whole, 1:], np.append(held_rows, np.nan)[pieces], runs[long & ~whole]


def _lanes(equal: Array) -> Array:
    """Mark where each channel repeats while others move, and in a last column where all repeat."""
    whole = equal.all(axis=1, keepdims=True)
    return np.hstack([equal & ~whole, whole])


def _runs(bad: Array, n_samples: int, block: Any, start: int) -> Sums:
    """Count the runs in each lane, and list those that are long or may go on in the next block.

    A run is listed by the first samples of its equal pairs, with the lanes laid end to end.
    """
    check_finite(block, start, bad, "x")
    length, n_channels = block.shape
    good = ~_stretches.to_mask(bad, start, start + length)
    equal = block[1:] == block[:-1]
    lane = first = stop = np.empty(0, np.intp)
    if namespace(equal).any(equal):
        lanes = np.zeros((n_channels + 1, length), bool)
        lanes[:, :-1] = _lanes(to_numpy(equal)).T & (good[1:] & good[:-1])
        pairs = _stretches.from_mask(lanes.ravel())
        lane, first = np.divmod(pairs[:, 0], length)
        stop = pairs[:, 1] - lane * length
    whole, repeats = lane == n_channels, stop - first
    listed = whole | (repeats >= THRESHOLDS.shortest_hold - 1) | (first == 0) | (stop == length - 1)
    values = good.sum() - np.bincount(lane, repeats, n_channels + 1)
    values[:-1] -= repeats[whole].sum()
    rows = to_numpy(double(block[[0, length - 1, *first[whole].tolist()]]))
    return {
        "pairs": [(np.column_stack([first, stop]) + (lane * n_samples + start)[:, None])[listed]],
        "holds": np.bincount(lane, minlength=n_channels + 1),
        "values": values,
        "probes": [probes(rows[2:])],
        "firsts": [start + first[whole]],
        "ends": [np.where(good[[0, -1], None], rows[:2], np.nan)],
        "starts": [start],
    }


def find_rests(sample: RowSample, constant: Array, stuck: Array) -> Array:
    """Return the value at which each channel keeps coming to rest, or NaN.

    Sources in bursts rest at the median, and those that are never negative at one row near it.
    """
    values, rests = sample.values, sample.centre
    common = int(THRESHOLDS.rest * len(values))
    if not (sample.ordered[:, common:] == sample.ordered[:, : len(values) - common]).any():
        return np.full(len(rests), np.nan)
    row = _commonest(values)[0]
    held = (values == row).all(axis=1)
    if held.mean() > THRESHOLDS.rest:
        near = (np.abs(row - sample.centre) <= THRESHOLDS.floor * sample.scale).all()
        visits = len(_stretches.from_mask(held))
        if not _sources_rest_at(row, sample):
            values = values[~held]
        elif near and visits > THRESHOLDS.fewest_rests:
            return row
    n_runs = len(constant) + np.bincount(stuck[:, 0], minlength=len(rests))
    often = (values == rests).mean(axis=0) > THRESHOLDS.rest
    rests[~often | (n_runs <= THRESHOLDS.fewest_rests)] = np.nan
    for channel in np.flatnonzero(np.isfinite(rests)).tolist():
        if _others_go_on(values, channel, values[:, channel] == rests[channel]):
            rests[channel] = np.nan
    return rests


def find_fillers(rows: RowReader, skip: Array, sample: RowSample) -> Array:
    """Return the stretches, however short, that hold a row which piles up and is no rest."""
    common = int(THRESHOLDS.filler)
    if not (sample.ordered[:, common:] == sample.ordered[:, :-common]).any(axis=1).all():
        return _stretches.NONE
    row, counts = _commonest(sample.values)
    piled = len(counts) >= THRESHOLDS.fewest_levels and counts[0] > THRESHOLDS.filler * counts[1]
    if not piled or _sources_rest_at(row, sample):
        return _stretches.NONE
    return _stretches.union(*rows.sum(partial(_at_row, row, skip))["stretches"])


def _commonest(values: Array) -> tuple[Array, Array]:
    """Return the commonest row, and the counts of all the rows, from the highest down."""
    _, firsts, counts = np.unique(probes(values), return_index=True, return_counts=True)
    return values[firsts[counts.argmax()]], np.sort(counts)[::-1]


def _sources_rest_at(row: Array, sample: RowSample) -> bool:
    """Say whether samples lie on lines through `row`, as they do while only one source is active.

    If independent sources all rest for a share p of the time, then just one is active for at least
    −p log p. A gap silences them all at once, and leaves no such lines.
    """
    moving = (sample.values != row).any(axis=1)
    if not moving.any():
        return True
    steps = np.maximum(sample.rounding(), _FINEST_STEP * sample.scale)
    with np.errstate(over="ignore"):
        offsets = np.clip((sample.values[moving] - row) / steps, -1e50, 1e50)
    squares, n_channels = np.vecdot(offsets, offsets), len(row)
    tried = slice(None, None, len(offsets) // _LINES_TRIED + 1)
    # Of two samples, the nearer is measured from the line through the further. The rounding of
    # both adds a sixth of a squared step in each channel, and three times that is allowed.
    areas = squares[tried, None] * squares - (offsets[tried] @ offsets.T) ** 2
    aligned = areas <= n_channels / 2 * np.maximum(squares[tried, None], squares)
    share = 1 - moving.mean()
    expected = -share * np.log(share) * len(moving) / n_channels  # On the busiest line, at least.
    return bool(aligned.sum(axis=1).max() - 1 > expected / 2)


def _others_go_on(values: Array, channel: int, held: Array) -> bool:
    """Say whether the other channels still show this one's sources while it is `held`.

    Let them predict a share r of its variance. If its sources fall silent, the variance of that
    prediction falls by at least the share r. If only the channel fails, it does not fall.
    """
    own, others = values[~held, channel], values[:, np.ptp(values[held], axis=0) > 0]
    if not others.size or len(own) < THRESHOLDS.ample * others.shape[1] or not np.ptp(own):
        return False
    others = others - others[~held].mean(axis=0)
    own, others = (each / np.abs(each).max(axis=0) for each in (own - own.mean(), others))
    predicted = others @ np.linalg.lstsq(others[~held], own)[0]
    usual = predicted[~held].var()
    share = usual / own.var()
    # An exact prediction has seen no other source, or else leaves a spare component for the gaps.
    return bool(
        1 / 2 < share < 1 - _FINEST_STEP and predicted[held].var() > (1 - share / 2) * usual
    )


def _at_row(row: Array, skip: Array, block: Any, start: int) -> Sums:
    values = double(block)
    equal = to_numpy(namespace(values).all(values == like(row, values), axis=1))
    good = ~_stretches.to_mask(skip, start, start + len(block))
    return {"stretches": [start + _stretches.from_mask(equal & good)]}


def probes(rows: Array) -> Array:
    """Return a number for each row, which is the same only for equal rows."""
    weights = np.sqrt(2 + np.arange(rows.shape[1]))
    return np.cumsum(rows * weights, axis=1)[:, -1]  # Unlike a sum, in one order for any layout.


def find_clipping(rows: RowReader, skip: Array, ordered: Array, rests: Array) -> Array:
    """Return where channels sit at an extreme value that piles up in their sorted sample."""
    rails = np.array([_rail(ordered), _rail(ordered[:, ::-1])])
    rails[rails == rests] = np.nan
    if np.isnan(rails).all():
        return NO_FAULTS
    places = np.concatenate(rows.sum(partial(_at_rails, rails, skip))["places"])
    return as_faults(places[:, 1], places[:, :1] + [0, 1])


def _rail(ordered: Array) -> Array:
    """Return each row's first value if it is far more common than the next few, or else NaN."""
    rails = np.full(len(ordered), np.nan)
    for channel in np.flatnonzero(ordered[:, 0] == ordered[:, : int(THRESHOLDS.pile) + 1][:, -1]):
        values = ordered[channel]
        counts = np.diff(np.flatnonzero(np.r_[True, values[1:] != values[:-1], True]))
        inside = counts[1 : THRESHOLDS.fewest_levels]
        piled = THRESHOLDS.pile * inside.max(initial=0) < counts[0] < THRESHOLDS.habit * len(values)
        if piled and len(counts) >= THRESHOLDS.fewest_levels:
            rails[channel] = values[0]
    return rails


def _at_rails(rails: Array, skip: Array, block: Any, start: int) -> Sums:
    values = double(block)
    low, high = like(rails, values)
    good = ~_stretches.to_mask(skip, start, start + len(block))
    places = np.argwhere(to_numpy((values == low) | (values == high)) & good[:, None])
    return {"places": [places + np.array([start, 0])]}


def as_faults(channels: Array, stretches: Array) -> Array:
    """Return these stretches of these channels in order, joined where they touch."""
    lane = int(stretches.max(initial=0)) + 1
    joined = _stretches.union(stretches + lane * channels[:, None])
    return np.column_stack([joined[:, 0] // lane, joined % lane])


def dead_channels(faults: Array, skip: Array, n_samples: int, n_channels: int) -> Array:
    """Return the channels to give up, worst first, so that their faults leave enough samples."""
    n_kept = n_samples - _stretches.count(skip)
    needed = min(n_kept / 2, THRESHOLDS.ample * n_channels**2)
    worst = np.argsort(-np.bincount(faults[:, 0], faults[:, 2] - faults[:, 1]), kind="stable")
    for count in range(len(worst)):
        others = faults[~np.isin(faults[:, 0], worst[:count]), 1:]
        if n_samples - _stretches.count(_stretches.union(skip, others)) >= needed:
            return worst[:count]
    return np.unique(faults[:, 0])

"""Padding and drop-outs: stretches in which no channel changes."""

from functools import partial
from typing import Any

import numpy as np

from ..._ground.checks import Array
from ..._ground.devices import to_numpy
from . import _stretches
from ._arrays import double, namespace
from ._bulk import Bulk
from ._feed import Sums
from ._rows import Rows, check_finite
from ._stuck import count_held

_SHORTEST = 8
_RARE = 1 / 20
"""The share of values that are held for more than a sample, above which holding is the rule."""
_EDGE = 32
_MOST_EDGES = 64


def find_constant(rows: Rows, bad: Array) -> tuple[Array, Array]:
    """Return the constant stretches outside `bad`, and the channels that may be stuck elsewhere.

    As the first pass, it also refuses NaN.
    """
    sums = rows.sum(partial(_runs, bad))
    starts, stops = np.concatenate(sums["runs"]).T
    begins = np.ones(len(starts), bool)
    ends = np.array(sums["ends"])
    goes_on = (ends[1:, 0] == ends[:-1, 1]).all(axis=1)
    begins[np.cumsum([len(runs) for runs in sums["runs"]], dtype=int)[:-1]] = ~goes_on
    runs = np.column_stack([starts[begins], stops[np.roll(begins, -1)]])

    # Sparse and few-valued sources repeat samples all the time. There, only a run far beyond the
    # geometric tail of the others is padding.
    held, repeats = sums["held"], sums["repeats"]
    shortest = _SHORTEST
    if held > _RARE * (rows.n_samples - _stretches.count(bad) - repeats):
        longest = min(np.max(runs[:, 1] - runs[:, 0]), repeats) if held > 10 else 0
        shortest += (repeats - longest) / held * (np.log(held) + 10)
    runs = _stretches.union(runs[runs[:, 1] - runs[:, 0] >= shortest])
    return runs, np.flatnonzero(sums["cells"])


def are_pauses(rows: Rows, constant: Array, bad: Array, bulk: Bulk) -> bool:
    """Say whether the sources themselves fall silent in the `constant` stretches.

    They would do so one by one, so that the samples beside a pause lie on a line through it.
    """
    spaced = constant[:: -(-len(constant) // _MOST_EDGES)]
    firsts = np.unique([spaced[:, 0] + 1 - _EDGE, spaced[:, 1] - 1])
    firsts = firsts[(firsts >= 0) & (firsts <= rows.n_samples - _EDGE)]
    firsts = firsts[np.diff(firsts, prepend=-_EDGE) >= _EDGE]
    firsts = firsts[[not _stretches.to_mask(bad, i, i + _EDGE).any() for i in firsts]]
    if not len(firsts) or rows.n_channels == 1:
        return False
    others = _stretches.complement(firsts[:, None] + [0, _EDGE], rows.n_samples)
    edges = bulk.white(rows.sample(others, rows.n_samples)).reshape(len(firsts), _EDGE, -1)
    # The jump to a distant padding value also makes a line, but the samples short of it do not.
    lines = [_is_line(part) for part in (edges, edges[:, 1:-1])]
    return bool(np.mean(lines[0] & lines[1]) > 1 / 3)


def _is_line(points: Array) -> Array:
    extents = np.linalg.svdvals(points - points[:, :1])
    return extents[:, 1] <= 0.01 * extents[:, 0]


def _runs(bad: Array, block: Any, start: int) -> Sums:
    """Return the runs of equal rows that are long or may go on in the next block."""
    check_finite(block, start, bad, "x")
    good = ~_stretches.to_mask(bad, start, start + len(block))
    # One column rules out nearly every pair of rows, at a fraction of the cost.
    column = block[:, block.shape[1] // 2]
    equal = to_numpy(column[1:] == column[:-1]) & good[1:] & good[:-1]
    alike = np.flatnonzero(equal)
    equal[alike] = to_numpy(namespace(block).all(block[alike + 1] == block[alike], axis=1))
    edges = np.flatnonzero(np.concatenate([[True], ~equal, [True]]))
    lengths = np.diff(edges)
    wanted = lengths >= _SHORTEST
    wanted[[0, -1]] = True
    ends = np.where(good[[0, -1], None], to_numpy(double(block[[0, -1]])), np.nan)
    return {
        "runs": [start + np.column_stack([edges[:-1][wanted], edges[1:][wanted]])],
        "ends": [ends],
        "cells": count_held(block),
        "held": np.count_nonzero(lengths > 1),
        "repeats": np.count_nonzero(equal),
    }

"""Stretches in which a channel holds one value while others go on: it is then no mixture."""

from functools import partial
from typing import Any

import numpy as np

from ..._ground.checks import Array
from ..._ground.devices import to_numpy
from . import _stretches
from ._arrays import namespace
from ._feed import Sums
from ._rows import Rows

_CELL = 16
_SHORTEST = 64
"""How many times longer than usual a stuck channel holds its value."""
_AMPLE = 20
"""Samples for each weight beyond which a channel is worth more than further samples."""


def count_held(block: Any) -> Array:
    """Count cheaply, for each channel, the cells of rows through which it alone may be stuck."""
    xp, cells = namespace(block), len(block) // _CELL
    held = block[: cells * _CELL : _CELL] == block[_CELL - 1 :: _CELL]
    cell, channel = xp.nonzero(held & ~xp.all(held, axis=1, keepdims=True))
    values = xp.reshape(block[: cells * _CELL], (cells, _CELL, block.shape[1]))[cell, :, channel]
    whole = xp.all(values == values[:, :1], axis=1)
    return np.bincount(to_numpy(channel[whole]), minlength=block.shape[1])


def find_stuck(rows: Rows, skip: Array, suspects: Array) -> tuple[dict[int, Array], list[int]]:
    """Return the stretches of each channel that is stuck, and the channels not worth keeping."""
    if not len(suspects):
        return {}, []
    sums = rows.sum(partial(_holds, skip, suspects))
    n_kept, found, dead = rows.n_samples - _stretches.count(skip), {}, []
    for place, (channel, changes) in enumerate(zip(suspects, sums["changes"], strict=True)):
        runs = _stretches.union(*sums["runs"][place :: len(suspects)])
        lengths = runs[:, 1] - runs[:, 0]
        usual = (n_kept - lengths[lengths >= _SHORTEST].sum()) / max(changes, 1)
        runs = runs[lengths >= _SHORTEST * max(round(usual), 1)]
        # A few-valued or sparse signal hardly moves between its holds, and a source that comes in
        # bursts pauses often and for long.
        pauses = len(runs) > 10 and _stretches.count(runs) > n_kept / 4
        if len(runs) and changes > 20 * len(runs) and 0.9 < usual < 4 and not pauses:
            found[int(channel)] = runs

    def remaining() -> int:
        return rows.n_samples - _stretches.count(_stretches.union(skip, *found.values()))

    while remaining() < min(n_kept / 2, _AMPLE * rows.n_channels**2):
        dead.append(max(found, key=lambda channel: _stretches.count(found[channel])))
        del found[dead[-1]]
    return found, dead


def _holds(skip: Array, channels: Array, block: Any, start: int) -> Sums:
    """Return each channel's runs of one value that are long or may go on in the next block."""
    good = ~_stretches.to_mask(skip, start, start + len(block))
    pairs, values = good[1:] & good[:-1], block[:, channels]
    equal = to_numpy(values[1:] == values[:-1]).T & pairs
    runs = []
    for channel in equal:
        held = _stretches.from_mask(channel) + np.array([0, 1])
        at_edge = (held[:, 0] == 0) | (held[:, 1] == len(block))
        runs.append(start + held[at_edge | (held[:, 1] - held[:, 0] >= _SHORTEST)])
    return {"runs": runs, "changes": pairs.sum() - equal.sum(axis=1)}

"""Entropies of sources from one pass, and the mutual information reduction (MIR)."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from .._core.checks import Array
from .._core.results import LN2
from . import grid as _grid
from .arrays import indices, like, tally
from .feed import Block, Feed, Sums, add_up
from .passes import head, sources, tile_length
from .scatter import MOST_SAMPLES
from .solution import deviations

_CELLS = 1024
_EDGES = _grid.value_at(np.arange(_CELLS + 1) / _CELLS)
_STEPS = np.sin(np.linspace(0, np.pi / 2, 257)) ** 2
_LEVELS = (_STEPS[1:] + _STEPS[:-1]) / 2
_NARROWEST_WINDOW = 0.004


@cache
def _noise() -> Array:
    return np.random.default_rng(0).standard_normal(4099, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class _Histograms:
    """Counts each row of `directions @ block`, with noise of deviation `dither`, in each cell."""

    directions: Array
    dither: Array
    share: float

    def __call__(self, block: Block) -> Sums:
        length = 4 * tile_length(block, len(self.directions))
        tiles = sources(self.directions, head(block, self.share), False, length)
        return add_up(map(self._tile, tiles))

    def _tile(self, y: Block) -> Sums:
        if self.dither.max() > 0.01:
            y += like(self.dither[:, None], y) * like(np.resize(_noise(), y.shape[1]), y)
        return {"counts": tally(indices(_grid.position(y, _CELLS)), len(y) * _CELLS)}


def entropies(feed: Feed, directions: Array, rounding: Array, share: float = 1) -> Array:
    """Return the entropy along each direction, in nats, from `share` of each block.

    It is Vasicek's spacing estimate, read from a histogram. The sources are dithered by their
    rounding noise, whose covariance is `rounding`, so that a comb of values earns nothing.
    """
    sums = feed.sum(_Histograms(directions, deviations(directions, rounding), share))
    below = np.cumulative_sum(sums["counts"].reshape(-1, _CELLS), axis=1, include_initial=True)
    count = below[0, -1]
    window = min(max(count**-0.5, _NARROWEST_WINDOW), 0.5)
    ranks = np.clip(count * (_LEVELS + np.array([[-window], [window]])), 0.25, count - 0.25)
    low, high = np.stack([np.interp(ranks, row, _EDGES) for row in below], axis=1)
    return np.log((high - low) / (2 * window)) @ np.diff(_STEPS)


def information_reduction(feed: Feed, unmixing: Array, reference: Array, rounding: Array) -> float:
    """Return how many bits of mutual information `unmixing` leaves less than `reference` does."""
    share = min(MOST_SAMPLES / feed.n_samples, 1)
    both = entropies(feed, np.vstack([reference, unmixing]), rounding, share)
    before, after = both.reshape(2, -1).sum(axis=1) - np.linalg.slogdet([reference, unmixing])[1]
    return float(before - after) / LN2

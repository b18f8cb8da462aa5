"""The feed of whitened blocks that are held in memory."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from .._core.checks import Array
from . import size as _size
from .feed import BlockFunction, Feed, Sums, add_up
from .passes import head
from .threads import thread_map, threads

_BLOCK = 2**17
_SHORTEST_BLOCK = 4096
_WORTH_A_THREAD = 2**17
"""Numbers that each thread must get before it repays being woken."""
_COPY_BYTES = 2**24


def block_length(n_components: int) -> int:
    """Return the samples in a block: about a tile, and longer than most autocorrelations."""
    return max(_BLOCK // n_components, _SHORTEST_BLOCK)


class MemoryFeed:
    """Blocks of NumPy arrays, shared out among all cores."""

    def __init__(self, blocks: Sequence[Array]) -> None:
        self.blocks = [block for block in blocks if block.shape[1]]
        self.n_components: int = len(blocks[0])
        self.n_samples: int = sum(block.shape[1] for block in blocks)
        self._shares: dict[int, list[list[Array]]] = {}

    def sum(self, function: BlockFunction) -> Sums:
        """Return the sum of `function` over all blocks."""
        worth = self.n_components * self.n_samples // _WORTH_A_THREAD
        if worth < 2:
            return _sum_over(function, self.blocks)
        with threads() as size:
            return add_up(thread_map(partial(_sum_over, function), self._split(min(size, worth))))

    def _split(self, count: int) -> list[list[Array]]:
        """Deal whole blocks into `count` runs of nearly equal length."""
        if count not in self._shares:
            lengths = np.array([block.shape[1] for block in self.blocks])
            owners = (np.cumsum(lengths) - lengths / 2) * count // self.n_samples
            self._shares[count] = [
                [self.blocks[i] for i in np.flatnonzero(owners == owner)]
                for owner in np.unique(owners)
            ]
        return self._shares[count]

    def subsample(self, n_samples: int) -> "MemoryFeed":
        """Return scattered samples if their copy is small, and otherwise views of short runs."""
        share = n_samples / self.n_samples
        if share > 1 / 12 and 4 * n_samples * self.n_components > _COPY_BYTES:
            return MemoryFeed([head(block, share) for block in self.blocks])
        parts = [thinned(block, share) for block in self.blocks]
        group = max(int(0.5 / share), 1)
        return MemoryFeed([np.hstack(parts[i : i + group]) for i in range(0, len(parts), group)])

    def batches(self, length: int, most: int) -> list["MemoryFeed"]:
        """Return copies of samples, dealt at random into feeds of about `length`."""
        share = held_share(self, length * most)
        rows = np.vstack([thinned(block, share).T for block in self.blocks])
        return [MemoryFeed([rows[hand].T.copy()]) for hand in dealt(len(rows), length)]


def held_share(feed: Feed, n_samples: int) -> float:
    """Return the share of a feed that makes `n_samples`, or as many as may be copied unasked."""
    return min(n_samples, _size.SMALL // (4 * feed.n_components), feed.n_samples) / feed.n_samples


def dealt(n_samples: int, length: int) -> list[Array]:
    """Return the samples' numbers in random hands of about `length`, the same at each call."""
    shuffled = np.random.default_rng(0).permutation(n_samples)
    return np.array_split(shuffled, max(round(n_samples / length), 1))


def thinned(block: Array, share: float) -> Array:
    """Return a `share` of the block's samples, scattered over it."""
    length = block.shape[1]
    return block.take(scattered(length, math.ceil(share * length)), axis=1) if share < 1 else block


def scattered(length: int, count: int) -> Array:
    """Return one index from each of `count` equal stretches, in step with no period of the data."""
    places = np.arange(count)
    jitter = (places * places * 0.6180339887498949) % 1
    return np.minimum(((places + jitter) * (length / count)).astype(np.intp), length - 1)


def _sum_over(function: BlockFunction, blocks: list[Array]) -> Sums:
    with np.errstate():  # Which also restores the size of the buffer.
        np.setbufsize(256)  # NumPy copies rows that are shorter than this when it broadcasts.
        return add_up(map(function, blocks))

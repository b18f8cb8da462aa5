"""The whitened samples, wherever they live: in memory, on a GPU, on disk or on a cluster.

Each class is a `passes.Feed`, and `feed_for` chooses among them.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.devices import to_device, to_numpy
from . import backend
from . import stretches as _stretches
from .backend import (
    Block,
    Pool,
    Sums,
    add_up,
    like,
    namespace,
    shared_pool,
    thread_map,
)
from .compilable import can_compile
from .passes import BlockFunction, Feed, OverRuns, OverSources, head
from .rows import (
    DaskReader,
    OverRows,
    RowReader,
    added_in_groups,
    computed,
    samples_per_block,
    task_maker,
)
from .whitening import Whitening

_WORTH_A_THREAD, _WORTH_A_TASK = 2**17, 2**21
"""Numbers that a thread must get to repay being woken, and a cluster's task being scheduled."""
_MOST_GROUPS = 64
"""Of blocks, whose sums are all held until they are added."""
_COPY_BYTES, _DENSE_SHARE = 2**24, 1 / 12
"""A subsample beyond both is not copied, which would add noticeably to the memory of a fit."""
_LARGEST_BLOCK = 2**21
"""Numbers that a stream whitens at a time, which is 16 MB for each thread."""
_GOLDEN_RATIO = 0.6180339887498949
"""Less 1. No number is further from a fraction, so its multiples keep step with no period."""


def feed_for(rows: RowReader, whitening: Whitening, device: Any) -> Feed:
    """Return the whitened samples: as one float32 copy if there is room, or else as a stream."""
    stream = StreamFeed(rows, whitening.over_rows(rows.compiled))
    if isinstance(rows, DaskReader):
        chunks = rows.tasks(partial(_whitened, stream.whitening, 1, None), stream.length)
        return DaskFeed(chunks, stream.n_components, stream.n_samples, rows.compiled)
    n_bytes = 4 * stream.n_components * stream.n_samples
    if device is not None or rows.is_tensor:
        if not rows.is_tensor:
            backend.check_fits(
                n_bytes, "The device's copy of x", "Drop device= to read x in blocks."
            )
        return DeviceFeed(stream.blocks(), device)
    if backend.fits(n_bytes) if rows.in_memory else n_bytes <= backend.SMALL:
        return MemoryFeed(stream.blocks(), rows.compiled)
    return stream


class MemoryFeed:
    """Blocks of NumPy arrays, shared out among all cores."""

    def __init__(self, blocks: Sequence[Array], compiled: bool = False) -> None:
        self.blocks, self.compiled = [block for block in blocks if block.shape[1]], compiled
        self.n_components: int = len(blocks[0])
        self.n_samples: int = sum(block.shape[1] for block in blocks)
        self._tilings: dict[float, Any] = {}

    def sum(self, function: BlockFunction) -> Sums:
        """Return the sum of `function` over all blocks."""
        if isinstance(function, OverSources) and self._tiling(function.share):
            with shared_pool() as pool:
                return function.shared_out(self._tilings[function.share], pool)
        work = partial(_sum_over, _fastest(function, self.compiled))
        count = min(self.n_components * self.n_samples // _WORTH_A_THREAD, _MOST_GROUPS)
        if count < 2:
            return work(self.blocks)
        length = math.ceil(len(self.blocks) / count)
        groups = [self.blocks[i : i + length] for i in range(0, len(self.blocks), length)]
        return add_up(thread_map(work, groups))

    def _tiling(self, share: float) -> Any:
        if share not in self._tilings and self.compiled and can_compile():
            from .compiled import Tiling

            self._tilings[share] = Tiling([head(block, share) for block in self.blocks])
        return self._tilings.get(share)

    def subsample(self, n_samples: int) -> "MemoryFeed":
        """Return scattered samples if their copy is small, and otherwise views of short runs."""
        share = n_samples / self.n_samples
        if share > _DENSE_SHARE and 4 * n_samples * self.n_components > _COPY_BYTES:
            return MemoryFeed([head(block, share) for block in self.blocks], self.compiled)
        parts = thread_map(partial(_scattered_share, share=share), self.blocks)
        group = max(int(0.5 / share), 1)  # Into blocks of about half the length.
        blocks = [np.hstack(parts[i : i + group]) for i in range(0, len(parts), group)]
        return MemoryFeed(blocks, self.compiled)

    def batches(self, length: int, most: int) -> list["MemoryFeed"]:
        """Return copies of samples, dealt at random into feeds of about `length`."""
        count, length = _hands(_held_share(self, length * most) * self.n_samples, length)
        ends = np.cumsum([0] + [block.shape[1] for block in self.blocks]) * length // self.n_samples
        hands = np.empty((count, self.n_components, length), np.float32)

        def deal(number: int) -> None:
            block, first, stop = self.blocks[number], ends[number], ends[number + 1]
            chosen = _dealt(block.shape[1], count, stop - first, number)
            hands[:, :, first:stop] = block.take(chosen, axis=1).swapaxes(0, 1)

        thread_map(deal, np.flatnonzero(np.diff(ends)).tolist())
        return [MemoryFeed([hand], self.compiled) for hand in hands]


class DeviceFeed:
    """All samples as one block, so that a pass is a few large kernels and one synchronisation."""

    def __init__(self, blocks: Iterable[Block], device: Any = None) -> None:
        moved = [to_device(block, device) for block in blocks]
        self._xp = namespace(moved[0])
        self._block = moved[0] if len(moved) == 1 else self._xp.concat(moved, axis=1)
        self.n_components, self.n_samples = self._block.shape

    def sum(self, function: BlockFunction) -> Sums:
        """Return `function` of the block, fetched in one transfer."""
        with backend.full_precision(self._block):
            sums = function(self._block)
        flat = [self._xp.reshape(value, (-1,)) for value in sums.values()]
        ends = np.cumsum([len(value) for value in flat])
        parts = np.split(to_numpy(self._xp.concat(flat)), ends[:-1])
        return {
            name: part.reshape(sums[name].shape) for name, part in zip(sums, parts, strict=True)
        }

    def subsample(self, n_samples: int) -> "DeviceFeed":
        """Return a copy of scattered samples."""
        return self._taken(_scattered(self.n_samples, n_samples))

    def batches(self, length: int, most: int) -> list["DeviceFeed"]:
        """Return copies of samples, dealt at random into feeds of about `length`."""
        hands = _dealt(self.n_samples, *_hands(min(length * most, self.n_samples), length))
        return [self._taken(hand) for hand in hands]

    def _taken(self, numbers: Array) -> "DeviceFeed":
        model = self._xp.astype(self._block[0, :1], self._xp.int64)
        return DeviceFeed([self._block[:, like(numbers, model)]])


@dataclass(frozen=True, eq=False)
class StreamFeed:
    """Reads and whitens a `share` of the recording anew on each pass, and so holds no copy."""

    rows: RowReader
    whitening: OverRows
    share: float = 1
    counted: int = 0

    @property
    def n_components(self) -> int:
        return self.whitening.n_rows

    @property
    def n_samples(self) -> int:
        return self.counted or self.rows.n_samples - _stretches.count(self.whitening.skip)

    @property
    def length(self) -> int:
        """Rows that make a block of the solver's size, unless they take too much room before."""
        wanted = samples_per_block(self.n_components) / self.share
        n_channels = self.rows.n_channels
        return max(int(min(wanted, _LARGEST_BLOCK / n_channels)), samples_per_block(n_channels))

    def sum(self, function: BlockFunction) -> Sums:
        """Return the sum of `function` over all blocks."""
        work = partial(_sum_chunk, function, self.rows.compiled)
        whiten = partial(_whitened, self.whitening, self.share, None)
        return self.rows.sum(lambda rows, start: work(whiten(rows, start)), self.length)

    def blocks(self) -> list[Any]:
        """Return the blocks themselves."""
        whiten = partial(_whitened, self.whitening, self.share)
        return self.rows.shared_sum(whiten, self.length)["blocks"]

    def subsample(self, n_samples: int) -> Feed:
        """Return scattered samples, held in memory if they are few."""
        share = self.share * n_samples / self.n_samples
        if 4 * n_samples * self.n_components <= backend.SMALL:
            return self._held(share)
        counted = self.rows.count(self.whitening.skip, share)
        return replace(self, share=share, counted=counted)

    def batches(self, length: int, most: int) -> list[MemoryFeed]:
        """Return scattered samples, held in memory and dealt into feeds of about `length`."""
        return self._held(self.share * _held_share(self, length * most)).batches(length, most)

    def _held(self, share: float) -> MemoryFeed:
        return MemoryFeed(replace(self, share=share).blocks(), self.rows.compiled)


class DaskFeed:
    """Whitened chunks that the workers keep. Those of a worker that dies are made again."""

    def __init__(
        self, chunks: list[Any], n_components: int, n_samples: int, compiled: bool
    ) -> None:
        import dask

        self.n_components, self.n_samples, self.compiled = n_components, n_samples, compiled
        # A cluster spills to disk what it cannot hold, but a local scheduler keeps it all.
        on_cluster = hasattr(dask.base.get_scheduler(), "__self__")
        keep = on_cluster or 4 * n_components * n_samples <= backend.SMALL
        self._chunks = list(dask.persist(*chunks)) if keep else chunks

    def sum(self, function: BlockFunction) -> Sums:
        """Return the sum of `function` over all blocks."""
        return computed(
            list(map(task_maker(partial(_sum_chunk, function, self.compiled)), self._chunks))
        )

    def subsample(self, n_samples: int) -> "DaskFeed":
        """Return scattered samples, which stay on the workers in chunks that repay a task."""
        share = n_samples / self.n_samples
        chunks = list(map(task_maker(partial(_subsampled, share)), self._chunks))
        group = _WORTH_A_TASK * len(chunks) // (n_samples * self.n_components)
        chunks = added_in_groups(chunks, group) if group > 1 else chunks
        feed = DaskFeed(chunks, self.n_components, n_samples, self.compiled)
        feed.n_samples = feed.sum(_count)["count"]
        return feed

    def batches(self, length: int, most: int) -> list[MemoryFeed]:
        """Fetch scattered samples, since a step on a batch is quicker than a message."""
        blocks = self.sum(partial(_fetched, _held_share(self, length * most)))["blocks"]
        return MemoryFeed(blocks, self.compiled).batches(length, most)


def _held_share(feed: Feed, n_samples: int) -> float:
    """Return the share of a feed that makes `n_samples`, or as many as may be copied unasked."""
    return min(n_samples, backend.SMALL // (4 * feed.n_components), feed.n_samples) / feed.n_samples


def _hands(n_samples: float, length: int) -> tuple[int, int]:
    """Return the number and the length of equal batches, of about `length`, that hold them all."""
    count = max(round(n_samples / length), 1)
    return count, math.ceil(n_samples / count)


def _dealt(n_samples: int, count: int, length: int, seed: int = 0) -> Array:
    """Return `count` rows of `length` samples' numbers, in a random order that repeats."""
    chosen = _scattered(n_samples, count * length)
    return np.random.default_rng(seed).permutation(chosen).reshape(count, length)


def _scattered_share(block: Array, share: float) -> Array:
    """Return a `share` of the block's samples, scattered over it."""
    length = block.shape[1]
    return block.take(_scattered(length, math.ceil(share * length)), axis=1) if share < 1 else block


def _scattered(length: int, count: int) -> Array:
    """Return one index from each of `count` equal stretches, in step with no period of the data."""
    places, edges = np.arange(count), np.arange(count + 1) * length // count
    jitter = (places * places * _GOLDEN_RATIO) % 1
    return edges[:-1] + (jitter * np.diff(edges)).astype(np.intp)


def _fastest(function: BlockFunction, compiled: bool) -> BlockFunction:
    if compiled and isinstance(function, OverSources | OverRuns) and can_compile():
        return function.compiled
    return function


def _sum_over(function: BlockFunction, blocks: list[Array]) -> Sums:
    with np.errstate():  # Which also restores the size of the buffer.
        np.setbufsize(256)  # NumPy copies rows that are shorter than this when it broadcasts.
        return add_up(map(function, blocks))


def _whitened(whitening: OverRows, share: float, pool: Pool | None, rows: Any, start: int) -> Sums:
    """Return a `share` of the kept rows. What all threads made at once is cut into blocks."""
    block = whitening(pool, rows, start, share)[0]["block"]
    n_components, n_samples = block.shape
    length = samples_per_block(n_components) if pool else max(n_samples, 1)
    blocks = [block[:, first : first + length] for first in range(0, n_samples, length)]
    return {"blocks": blocks} if blocks else {}


def _sum_chunk(function: BlockFunction, compiled: bool, chunk: Sums) -> Sums:
    return add_up(map(_fastest(function, compiled), chunk.get("blocks", [])))


def _subsampled(share: float, chunk: Sums) -> Sums:
    if not chunk:
        return chunk
    feed = MemoryFeed(chunk["blocks"])
    return {"blocks": feed.subsample(int(np.ceil(share * feed.n_samples))).blocks}


def _fetched(share: float, block: Array) -> Sums:
    return {"blocks": [_scattered_share(block, share)]}


def _count(block: Array) -> Sums:
    return {"count": block.shape[1]}

"""Dask arrays, on whichever scheduler is active. Samples stay on the workers, and sums travel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._core.checks import Array
from . import size as _size
from .feed import BlockFunction, Sums
from .memory import MemoryFeed, block_length, held_share, thinned
from .rows import RowFunction, Rows, fold, total

_FAN_IN = 16
"""Sums that one task adds, so that the client receives few however many chunks there are."""
_FETCHED = 4
_WORTH_A_TASK = 2**21


class DaskRows(Rows):
    """Each chunk of whole rows is one task."""

    def __init__(self, data: Any) -> None:
        super().__init__(data.rechunk({1: -1}))
        starts = np.cumsum([0, *self.data.chunks[0]])[:-1].tolist()
        self._chunks = list(zip(self.data.to_delayed().ravel(), starts, strict=True))

    def sum(self, function: RowFunction, length: int | None = None) -> Sums:
        """Return the total of `function` over blocks of about `length` rows, in order."""
        return _compute(self._tasks(function, length or block_length(self.n_channels)))

    def _tasks(self, function: RowFunction, length: int) -> list[Any]:
        task = _delayed(partial(_fold_chunk, function, length))
        return [task(chunk, start) for chunk, start in self._chunks]

    def feed(
        self, whiten: Callable[[Any, int], Any], n_components: int, n_samples: int, length: int
    ) -> "DaskFeed":
        """Return the blocks that `whiten` makes of the rows."""
        return DaskFeed(self._tasks(partial(_whitened, whiten), length), n_components, n_samples)

    def mapped(self, function: Callable[[Any, int], Any], width: int, dtype: Any) -> Any:
        """Return the lazy array of `function` of each block."""
        import dask.array

        task = _delayed(partial(_map_chunk, function, width, dtype))
        parts = [
            dask.array.from_delayed(task(chunk, start), (length, width), dtype)
            for (chunk, start), length in zip(self._chunks, self.data.chunks[0], strict=True)
        ]
        return dask.array.concatenate(parts)

    def fetch(self, out: Any) -> None:
        """Compute a few chunks at a time, and write them into `out` from this process."""
        import dask

        for i in range(0, len(self._chunks), _FETCHED):
            chunks, starts = zip(*self._chunks[i : i + _FETCHED], strict=True)
            for values, start in zip(dask.compute(*chunks), starts, strict=True):
                self._write(values, start, out)


class DaskFeed:
    """Whitened chunks that the workers keep. Those of a worker that dies are made again."""

    def __init__(self, chunks: list[Any], n_components: int, n_samples: int) -> None:
        import dask

        self.n_components, self.n_samples = n_components, n_samples
        # A cluster spills to disk what it cannot hold, but a local scheduler keeps it all.
        on_cluster = hasattr(dask.base.get_scheduler(), "__self__")
        keep = on_cluster or 4 * n_components * n_samples <= _size.SMALL
        self._chunks = list(dask.persist(*chunks)) if keep else chunks

    def sum(self, function: BlockFunction) -> Sums:
        """Return the sum of `function` over all blocks."""
        return _compute(list(map(_delayed(partial(_sum_chunk, function)), self._chunks)))

    def subsample(self, n_samples: int) -> "DaskFeed":
        """Return scattered samples, which stay on the workers in chunks that repay a task."""
        share = n_samples / self.n_samples
        chunks = list(map(_delayed(partial(_thinned, share)), self._chunks))
        group = _WORTH_A_TASK * len(chunks) // (n_samples * self.n_components)
        chunks = _added(chunks, group) if group > 1 else chunks
        feed = DaskFeed(chunks, self.n_components, n_samples)
        feed.n_samples = feed.sum(_count)["count"]
        return feed

    def batches(self, length: int, most: int) -> list[MemoryFeed]:
        """Fetch scattered samples, since a step on a batch is quicker than a message."""
        blocks = self.sum(partial(_fetched, held_share(self, length * most)))["blocks"]
        return MemoryFeed(blocks).batches(length, most)


def _delayed(function: Callable[..., Any]) -> Any:
    """Return a maker of tasks that all share one copy of `function` and of its matrices."""
    import dask

    return partial(dask.delayed(_call), dask.delayed([function], traverse=False))


def _call(boxed: list[Callable[..., Any]], *arguments: Any) -> Any:
    return boxed[0](*arguments)


def _added(tasks: list[Any], group: int) -> list[Any]:
    import dask

    return [dask.delayed(total)(tasks[i : i + group]) for i in range(0, len(tasks), group)]


def _compute(tasks: list[Any]) -> Sums:
    import dask

    while len(tasks) > _FAN_IN:
        tasks = _added(tasks, _FAN_IN)
    return total(dask.compute(*tasks, optimize_graph=False))


def _fold_chunk(function: RowFunction, length: int, chunk: Array, start: int) -> Sums:
    return fold(function, np.asarray(chunk), start, length)


def _map_chunk(
    function: Callable[[Any, int], Any], width: int, dtype: Any, chunk: Array, start: int
) -> Array:
    out = np.empty((len(chunk), width), dtype)

    def write(block: Array, first: int) -> Sums:
        out[first : first + len(block)] = function(block, start + first)
        return {}

    fold(write, np.asarray(chunk), 0, block_length(chunk.shape[1]))
    return out


def _whitened(whiten: Callable[[Any, int], Any], rows: Array, start: int) -> Sums:
    block = whiten(rows, start)
    return {"blocks": [block]} if block.size else {}


def _sum_chunk(function: BlockFunction, chunk: Sums) -> Sums:
    return total(map(function, chunk.get("blocks", [])))


def _thinned(share: float, chunk: Sums) -> Sums:
    if not chunk:
        return chunk
    feed = MemoryFeed(chunk["blocks"])
    return {"blocks": feed.subsample(int(np.ceil(share * feed.n_samples))).blocks}


def _fetched(share: float, block: Array) -> Sums:
    return {"blocks": [thinned(block, share)]}


def _count(block: Array) -> Sums:
    return {"count": block.shape[1]}

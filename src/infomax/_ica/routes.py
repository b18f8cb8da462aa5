"""From each kind of input to the feed that suits it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import array_api_compat as compat
import numpy as np

from .._core.devices import to_device
from .._core.errors import InputError
from . import size as _size
from . import stretches as _stretches
from .cluster import DaskRows
from .device import DeviceFeed
from .feed import BlockFunction, Feed, Sums
from .memory import MemoryFeed, block_length, held_share
from .rows import Rows, as_array
from .threads import crowding
from .whitening import Whitening

_LARGEST_UPLOAD = 2**30
_LARGEST_BLOCK = 2**21


def as_rows(x: Any, name: str = "x") -> Rows:
    """Return a checked matrix, ready to be read in blocks."""
    array = as_array(x, name)
    return DaskRows(array) if compat.is_dask_array(array) else Rows(array)


def moved(rows: Rows, device: Any) -> Rows:
    """Send a recording to `device` whole, unless only its whitened float32 copy should go there."""
    if device is None:
        return rows
    if isinstance(rows, DaskRows):
        raise InputError("A Dask array is fitted on its workers; drop device=, or compute x first.")
    to_device(np.zeros(1), device)  # A wrong device fails now, and not after the screening.
    data = rows.data
    if rows.is_tensor:
        return Rows(to_device(data, device))
    # PyTorch has few operations on unsigned integers, and none on foreign byte orders.
    plain = (
        rows.in_memory and data.dtype.kind in "if" and data.dtype.isnative and data.itemsize <= 8
    )
    if not plain or data.nbytes > _LARGEST_UPLOAD:
        return rows
    return Rows(to_device(data.T, device).T if data.flags.f_contiguous else to_device(data, device))


def feed_for(rows: Rows, whitening: Whitening, device: Any) -> Feed:
    """Return the whitened samples: as one float32 copy if there is room, or else as a stream."""
    stream = StreamFeed(rows, whitening)
    if isinstance(rows, DaskRows):
        return rows.feed(whitening.block, stream.n_components, stream.n_samples, stream.length)
    n_bytes = 4 * stream.n_components * stream.n_samples
    if device is not None or rows.is_tensor:
        if not rows.is_tensor:
            _size.check_fits(n_bytes, "The device's copy of x", "Drop device= to read x in blocks.")
        return DeviceFeed(stream.blocks(), device)
    if _size.fits(n_bytes) if rows.in_memory else n_bytes <= _size.SMALL:
        return MemoryFeed(stream.blocks())
    return stream


@dataclass(frozen=True, eq=False)
class StreamFeed:
    """Reads and whitens a `share` of the recording anew on each pass, and so holds no copy."""

    rows: Rows
    whitening: Whitening
    share: float = 1
    counted: int = 0

    @property
    def n_components(self) -> int:
        return len(self.whitening.matrix)

    @property
    def n_samples(self) -> int:
        return self.counted or self.rows.n_samples - _stretches.count(self.whitening.skip)

    @property
    def length(self) -> int:
        """Rows that make a block of the solver's size, unless they take too much room before."""
        wanted = block_length(self.n_components) * crowding() / self.share
        n_channels = self.rows.n_channels
        return max(int(min(wanted, _LARGEST_BLOCK / n_channels)), block_length(n_channels))

    def sum(self, function: BlockFunction) -> Sums:
        """Return the sum of `function` over all blocks."""
        return self.rows.sum(partial(self._visit, function), self.length)

    def _visit(self, function: BlockFunction, rows: Any, start: int) -> Sums:
        block = self.whitening.block(rows, start, self.share)
        return function(block) if block.shape[1] else {}

    def blocks(self) -> list[Any]:
        """Return the blocks themselves."""
        return self.sum(lambda block: {"blocks": [block]})["blocks"]

    def subsample(self, n_samples: int) -> Feed:
        """Return scattered samples, held in memory if they are few."""
        share = self.share * n_samples / self.n_samples
        if 4 * n_samples * self.n_components <= _size.SMALL:
            return MemoryFeed(StreamFeed(self.rows, self.whitening, share).blocks())
        counted = self.rows.count(self.whitening.skip, share)
        return StreamFeed(self.rows, self.whitening, share, counted)

    def batches(self, length: int, most: int) -> list[MemoryFeed]:
        """Return scattered samples, held in memory and dealt into feeds of about `length`."""
        share = self.share * held_share(self, length * most)
        return MemoryFeed(StreamFeed(self.rows, self.whitening, share).blocks()).batches(
            length, most
        )

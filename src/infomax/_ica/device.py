"""The feed of whitened blocks that are held on a GPU, or in any PyTorch or CuPy array."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.devices import to_device, to_numpy
from .arrays import like, namespace
from .feed import Block, BlockFunction, Sums
from .memory import dealt, scattered


class DeviceFeed:
    """All samples as one block, so that a pass is a few large kernels and one synchronisation."""

    def __init__(self, blocks: Iterable[Block], device: Any = None) -> None:
        moved = [to_device(block, device) for block in blocks]
        self._xp = namespace(moved[0])
        self._block = moved[0] if len(moved) == 1 else self._xp.concat(moved, axis=1)
        self.n_components, self.n_samples = self._block.shape

    def sum(self, function: BlockFunction) -> Sums:
        """Return `function` of the block, fetched in one transfer."""
        sums = function(self._block)
        flat = [self._xp.reshape(value, (-1,)) for value in sums.values()]
        ends = np.cumsum([len(value) for value in flat])
        parts = np.split(to_numpy(self._xp.concat(flat)), ends[:-1])
        return {
            name: part.reshape(sums[name].shape) for name, part in zip(sums, parts, strict=True)
        }

    def subsample(self, n_samples: int) -> "DeviceFeed":
        """Return a copy of scattered samples."""
        return self._taken(scattered(self.n_samples, n_samples))

    def batches(self, length: int, most: int) -> list["DeviceFeed"]:
        """Return copies of samples, dealt at random into feeds of about `length`."""
        chosen = scattered(self.n_samples, min(length * most, self.n_samples))
        return [self._taken(chosen[hand]) for hand in dealt(len(chosen), length)]

    def _taken(self, numbers: Array) -> "DeviceFeed":
        model = self._xp.astype(self._block[0, :1], self._xp.int64)
        return DeviceFeed([self._block[:, like(numbers, model)]])

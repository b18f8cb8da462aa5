"""Cut samples into tiles, and group the tiles into tasks. Neither depends on the threads."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..._core.checks import Array
from .tiles import STRIP, TILE, RowLayout

_FEWEST_TASKS, _SHORTEST_TILE = 8, 256
"""Short feeds get shorter tiles, to keep more threads busy. At the second, a product spends an
eighth of its time on adding up its registers."""
_USUAL_TASKS, _MOST_TASKS, _TILES_PER_TASK = 64, 256, 8
"""Only long feeds get more than the first."""
_VALUES_PER_SUM = 8
"""Each task's sums must be cleared and added. With so many values of y to each, that costs 3%."""
_MOST_SUMS = 2**22
"""Of all tasks together, which is 16 MB. Jobs with many components get fewer tasks."""


class Tiling:
    """Blocks of float32, cut into tiles. With a `run`, each run of so many samples is one task."""

    stored = 0
    """For the rows of a recording, the bytes of each number."""

    def __init__(self, blocks: Sequence[Array], run: int = 0) -> None:
        self._arrays = [_in_rows(block) for block in blocks]  # They must outlive their addresses.
        assert len({len(block) for block in blocks}) == 1
        lines = [(each.ctypes.data, each.strides[0] // 4, each.shape[1]) for each in self._arrays]
        self._cut(len(blocks[0]), lines, 4, run)

    def _cut(self, n_components: int, lines: Sequence[Sequence[int]], size: int, run: int) -> None:
        """Each line is an address, a word that its tiles share, and a count of `size` bytes."""
        self.n_components, self.n_samples = n_components, sum(line[2] for line in lines)
        longest = max(self.n_samples / _FEWEST_TASKS, _SHORTEST_TILE)
        tables = [
            _cuts(min(run or length, length - first), longest, size)
            + np.array([address + size * first, shared, 0, first])
            for address, shared, length in lines
            for first in range(0, length, run or max(length, 1))
        ]
        self._runs = np.cumsum([0, *map(len, tables)]) if run else None
        self._table, self._tasks = np.concatenate(tables), dict[object, tuple[Array, int]]()
        self.address = self._table.ctypes.data

    def tasks(self, n_rows: int, n_sums: int) -> tuple[int, int]:
        """Return the number of a job's tasks, and the address of their bounds among the tiles."""
        if (key := (n_rows, n_sums)) not in self._tasks:
            n_tiles, bounds = len(self._table), self._runs
            if bounds is None:
                room = min(self.n_samples * n_rows // _VALUES_PER_SUM, _MOST_SUMS) // max(n_sums, 1)
                count = min(max(n_tiles // _TILES_PER_TASK, _USUAL_TASKS), _MOST_TASKS, room)
                # A power of two is shared evenly on most machines.
                count = min(1 << max(count, _FEWEST_TASKS).bit_length() - 1, n_tiles)
                bounds = np.arange(count + 1) * n_tiles // count
            self._tasks[key] = bounds, bounds.ctypes.data
        bounds, address = self._tasks[key]
        return len(bounds) - 1, address


class RowTiling(Tiling):
    """The `chosen` rows of a recording as it lies in memory, less `centre` and times `factors`."""

    def __init__(self, rows: Array, chosen: Array, centre: Array, factors: Array) -> None:
        rows = rows if self.reads_in_place(rows) else rows.astype(float)
        assert len(centre) == len(factors) == rows.shape[1] and 0 <= chosen[0] <= chosen[-1]
        assert chosen[-1] < len(rows)
        numbers, shifts = np.ascontiguousarray(chosen, np.int64), np.array([centre, factors], float)
        down, across = (stride // rows.itemsize for stride in rows.strides)
        layout = np.array(RowLayout(rows.ctypes.data, down, across, shifts.ctypes.data), np.int64)
        self._arrays, self.stored = [rows, numbers, shifts, layout], rows.itemsize
        self._cut(rows.shape[1], [(numbers.ctypes.data, layout.ctypes.data, len(numbers))], 8, 0)

    @staticmethod
    def reads_in_place(rows: Array) -> bool:
        """Say whether the numbers are of a kind that needs no copy."""
        whole = not any(stride % rows.itemsize for stride in rows.strides)
        return rows.dtype in (np.float32, np.float64) and rows.flags.aligned and whole


def _in_rows(block: Array) -> Array:
    plain = block.dtype == np.float32 and block.strides[1] == 4 and block.flags.aligned
    return block if plain else np.array(block, np.float32, order="C")


@lru_cache(maxsize=16)
def _cuts(length: int, longest: float, size: int) -> Array:
    """Return the rows of `JobLayout.tiles` for even tiles of whole strips, from the address 0."""
    count = max(math.ceil(length / TILE), round(length / longest))
    starts = np.arange(count) * math.ceil(length / STRIP) // count * STRIP
    return np.column_stack([size * starts, 0 * starts, np.diff(starts, append=length), starts])

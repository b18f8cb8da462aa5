"""What a file holds, whatever its format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from .._core.checks import Array

# Larger than the blocks of `numerics`, since each costs a read and a filter's margins. 16 MB.
_BLOCK_VALUES = 1 << 21


def spans(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    """Cut rows of `width` values into blocks."""
    step = max(_BLOCK_VALUES // max(width, 1), 1)
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


@dataclass(frozen=True)
class Rows:
    """A samples × channels array whose rows are read or computed when they are sliced."""

    fetch: Callable[[int, int], Array]
    shape: tuple[int, int]
    dtype: np.dtype[Any] = field(default=np.dtype(float))
    ndim = 2

    @classmethod
    def of(cls, values: Any) -> Self:
        """Wrap anything whose rows can be sliced."""
        return cls(lambda start, stop: values[start:stop], values.shape, values.dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: slice | tuple[slice, Any]) -> Array:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        start, stop, step = rows.indices(len(self))
        if step < 0:
            raise IndexError("Rows are read forwards only.")
        block = self.fetch(start, stop) if start < stop else np.empty((0, self.shape[1]))
        return block[::step, columns].astype(self.dtype, copy=False)

    def into(self, out: Array) -> Array:
        """Fill `out` block by block, and return it."""
        for start, stop in spans(0, *self.shape):
            out[start:stop] = self[start:stop]
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.into(np.empty(self.shape, dtype or self.dtype))


@dataclass(frozen=True)
class Column:
    """One column of a file.

    Attributes:
        name: Its name, which is unique in the file.
        type: "eeg", "mag", "ecg" and so on, where the file says.
        unit: The unit of its values as they are read.
        reason: Why it is not taken unless it is asked for.
        fault: Why it cannot be read as numbers, as a message.
    """

    name: str
    type: str = ""
    unit: str = ""
    reason: str = ""
    fault: str = ""


@dataclass(frozen=True)
class Source:
    """An open file, before columns are chosen.

    `take` gives the columns with the given numbers, `bad` holds the [start, stop) rows that the
    file marks as bad, and `locations` the positions in space that it gives for its channels.
    """

    kind: str
    columns: Sequence[Column]
    n_rows: int
    take: Callable[[Sequence[int]], Any]
    sfreq: float | None = None
    bad: Array = field(default_factory=lambda: np.empty((0, 2), int))
    locations: Mapping[str, Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return [column.name for column in self.columns]

    @classmethod
    def of(cls, kind: str, values: Any, sfreq: float | None = None) -> Self:
        """Describe an array whose columns have no names."""
        columns = [Column(str(number)) for number in range(values.shape[1])]
        return cls(kind, columns, len(values), lambda numbers: values[:, numbers], sfreq)


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """The numbers in a file, and what is known about them.

    Attributes:
        values: Samples × columns. An image is grey rows × columns, from 0 to 1.
        names: The columns' names, or their numbers from 0 where the file has none.
        kind: "table", "array", "audio", "recording" or "image".
        types: "eeg", "mag", "grad" and so on for each column, or "" if that is unknown.
        units: Each column's unit, or "". Recordings are read in µV, fT and fT/cm.
        sfreq: The sampling rate in Hz, if the file or the caller gave it.
        time: The time column as it was written, if there is one.
        skipped: The columns that were left out, each with the reason.
        notes: What was left out, and any other decision that reading took, as sentences.
        path: The file.
        options: The keywords of `read` that open it again in the same way.
        source: The open file with all its columns, from which `write` carries over the rest.
    """

    values: Any
    names: tuple[str, ...]
    kind: str
    types: tuple[str, ...]
    units: tuple[str, ...]
    sfreq: float | None
    time: Array | None
    skipped: Mapping[str, str]
    notes: tuple[str, ...]
    path: Path
    options: Mapping[str, Any]
    source: Source

    def __repr__(self) -> str:
        rate = f" at {self.sfreq:g} Hz" if self.sfreq else ""
        size = f"{len(self.values):,} × {len(self.names)}"
        return "\n  ".join([f"{self.path.name}: {size} ({self.kind}){rate}", *self.notes])


def unique(names: Sequence[str]) -> list[str]:
    """Name blank columns by their number, and number repeated names as MNE does: A-0, A-1."""
    taken = set(names)
    names = [
        name or (f"column {index}" if str(index) in taken else str(index))
        for index, name in enumerate(names)
    ]
    if len(set(names)) == len(names):
        return names
    return [
        f"{name}-{names[:index].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]

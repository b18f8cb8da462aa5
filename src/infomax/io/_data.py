"""What a file holds, whatever its format."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError

Annotation: TypeAlias = tuple[int, int, str]
"""The [start, stop) rows, and the text."""

# Larger than the blocks of `numerics`, since each costs a read and a filter's margins. 16 MB.
_BLOCK_VALUES = 1 << 21
_MOST_COLUMNS = 100_000  # What is wider than this, and than it is long, lies on its side.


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

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """Yield the rows in blocks, each with its place."""
        return ((slice(*span), self[slice(*span)]) for span in spans(0, *self.shape))

    def in_whole_blocks(self) -> Self:
        """Return the same rows, always computed in the same `blocks`, of which the last is kept.

        Small reads then cost no more than large ones, and give the same numbers to the last bit.
        """
        step = next(spans(0, len(self), self.shape[1]))[1]
        block = lru_cache(2)(lambda first: self[first : first + step])

        def fetch(start: int, stop: int) -> Array:
            firsts = range(start // step * step, stop, step)
            return np.vstack([block(at)[max(start - at, 0) : stop - at] for at in firsts])

        return replace(self, fetch=fetch)

    def into(self, out: Array) -> Array:
        """Fill `out` block by block, and return it."""
        for rows, block in self.blocks():
            out[rows] = block
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.into(np.empty(self.shape, dtype or self.dtype))


@dataclass(frozen=True)
class Column:
    """One column of a file."""

    name: str
    type: str = ""  # "eeg", "mag", "ecg" and so on, where the file says.
    unit: str = ""  # That of its values as they are read.
    reason: str = ""  # Why it is not taken unless it is asked for.
    fault: str = ""  # Why it cannot be read as numbers, as a message.
    has_gaps: bool = False  # Whether that is only a missing value.
    step: float = 0.0  # What a recording's stored numbers are multiplied by.


@dataclass(frozen=True)
class Change:
    """What a copy of a file gets: new values in the columns `numbers`, and more annotations."""

    numbers: Sequence[int]
    values: Rows
    low: Array  # The least of each column's new values,
    high: Array  # the greatest,
    whole: Array  # and whether all are whole numbers.
    annotations: Sequence[Annotation]

    @classmethod
    def of(cls, numbers: Iterable[int], values: Rows, annotations: Sequence[Annotation]) -> Self:
        """Go through the values once, for what a format must know before it writes any."""
        parts = [(b.min(0), b.max(0), (b == b.round()).all(0)) for _, b in values.blocks()]
        low, high, whole = map(np.array, zip(*parts, strict=True))
        return cls(list(numbers), values, low.min(0), high.max(0), whole.min(0), annotations)

    @classmethod
    def between(
        cls, source: "Source", numbers: Sequence[int], values: Rows, marks: Sequence[Annotation]
    ) -> Self:
        """Take only the columns that differ from the file's, so that the rest keep every bit."""
        old, differs = source.take(numbers), np.zeros(len(numbers), bool)
        for rows, new in values.blocks():
            differs |= ~np.isclose(new, old[rows], 0, 0, equal_nan=True).all(axis=0)
            if differs.all():
                return cls.of(numbers, values, marks)
        shape = (len(values), int(differs.sum()))
        changed = Rows(lambda start, stop: values[start:stop, differs], shape, values.dtype)
        return cls.of(np.compress(differs, numbers).tolist(), changed, marks)

    def clips(self, source: "Source", dtype: Any) -> bool:
        """Say whether a file that stores this type, in its columns' steps, cannot hold them."""
        steps = [source.columns[number].step for number in self.numbers]
        peak = np.abs(np.array([self.low, self.high]) / steps).max(initial=0)
        return np.dtype(dtype).kind == "i" and not peak < np.iinfo(dtype).max + 0.5


@dataclass(frozen=True)
class Source:
    """An open file, before columns are chosen."""

    kind: str
    columns: Sequence[Column]
    n_rows: int
    take: Callable[[Sequence[int]], Any]  # Gives the columns with these numbers.
    sfreq: float | None = None
    notes: tuple[str, ...] = ()
    # Writes a changed copy in the file's own format, or for a table in that of any table.
    patch: Callable[[Path, Change], None] | None = None
    own: tuple[str, ...] = ()  # Names what only such a copy holds.
    annotatable: bool = False  # Whether such a copy takes more annotations.
    companions: tuple[Path, ...] = ()  # The other files that belong to it.
    # The [start, stop) rows that it marks as bad. An empty stretch is a cut between two pieces.
    bad: Array = field(default_factory=lambda: np.empty((0, 2), int))
    mne: Any = None  # A recording's Raw or Epochs, for all but its values.

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return [column.name for column in self.columns]

    @property
    def readable(self) -> list[int]:
        """The numbers of the columns that can be read."""
        return [number for number, column in enumerate(self.columns) if not column.fault]

    @property
    def epoched(self) -> bool:
        """Whether the rows are epochs, end to end."""
        return hasattr(self.mne, "events")

    @classmethod
    def of(cls, kind: str, values: Any, sfreq: float | None = None) -> Self:
        """Describe an array whose columns have no names."""
        columns = [Column(str(number)) for number in range(values.shape[1])]
        return cls(kind, columns, len(values), lambda numbers: values[:, numbers], sfreq)

    def merged(self, numbers: Sequence[int], values: Any) -> Rows:
        """Return all readable columns, with `values` in place of the columns `numbers`."""
        kept = self.readable
        if kept == list(numbers):
            return Rows.of(values)
        others = sorted(set(kept) - set(numbers))
        old = self.take(others) if others else np.empty((self.n_rows, 0), values.dtype)
        order = np.argsort([*others, *numbers])

        def fetch(start: int, stop: int) -> Array:
            return np.hstack([old[start:stop], values[start:stop]])[:, order]

        return Rows(fetch, (self.n_rows, len(kept)), np.result_type(old.dtype, values.dtype))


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
        time_unit: "s", "ms" or "us" if the time column's name says so, and otherwise "".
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
    time_unit: str = ""

    @property
    def numbers(self) -> list[int]:
        """Where the columns are among all of the file's."""
        places = {name: number for number, name in enumerate(self.source.names)}
        return [places[name] for name in self.names]

    def narrowed(self, names: Sequence[str]) -> Self:
        """Return only the named columns."""
        if tuple(names) == self.names:
            return self
        numbers, values = [self.names.index(name) for name in names], self.values
        if isinstance(values, Rows):
            shape = (len(values), len(numbers))
            values = Rows(partial(_columns_of, values, numbers), shape, values.dtype)
        else:
            values = values[:, numbers]
        types, units = (tuple(each[n] for n in numbers) for each in (self.types, self.units))
        return replace(self, values=values, names=tuple(names), types=types, units=units)

    @property
    def needed_sfreq(self) -> float:
        """The sampling rate, for work that cannot do without it."""
        if not self.sfreq:
            raise InputError(
                f"The sampling rate of {self.path.name} is needed; pass --sfreq, or sfreq= to read."
            )
        return self.sfreq

    def __repr__(self) -> str:
        rate = f" at {self.sfreq:g} Hz" if self.sfreq else ""
        size = f"{len(self.values):,} × {len(self.names)}"
        return "\n  ".join([f"{self.path.name}: {size} ({self.kind}){rate}", *self.notes])


def _columns_of(values: Rows, numbers: list[int], start: int, stop: int) -> Array:
    return values[start:stop, numbers]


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


def suffix_of(path: Path) -> str:
    """Return the suffix that names the format."""
    return ".fif.gz" if path.name.lower().endswith(".fif.gz") else path.suffix.lower()


def check_upright(n_rows: int, width: int, file: str) -> None:
    """Refuse a table or an array that is far too wide to have samples as its rows."""
    if width > max(n_rows, _MOST_COLUMNS):
        raise InputError(
            f"{file} has {n_rows} rows and {width:,} columns, but rows are samples; "
            "transpose it, or pass --transpose."
        )

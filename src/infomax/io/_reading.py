"""`read`: choose a format by the suffix, and the columns by their names and roles."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.errors import InputError
from ._arrays import open_array
from ._columns import (
    listed,
    may_be_time,
    pick,
    plain_name,
    reasons,
    stimulus_columns,
    time_unit,
    typed,
)
from ._data import Data, Rows, Source, suffix_of
from ._media import open_audio, open_image
from ._sheets import SPREADSHEETS
from ._tables import NotATableError, open_table

KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "table"),
    **dict.fromkeys((".npy", ".npz", ".mat"), "array"),
    **dict.fromkeys((".wav", ".flac", ".ogg"), "audio"),
    **dict.fromkeys((".fif", ".fif.gz", ".edf", ".bdf", ".vhdr", ".set"), "recording"),
}
WRITABLE = tuple(KINDS)
_FOLDERS = (".ds", ".mff", ".mefd")
KINDS |= {
    **dict.fromkeys(SPREADSHEETS, "table"),
    **dict.fromkeys((".h5", ".hdf5", ".zarr"), "array"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".pgm"), "image"),
    # These start with text, or are folders. Other bytes that are no text go to MNE too.
    **dict.fromkeys((".ahdr", ".cef", ".dap", ".dpa", ".hdr", ".lay", ".rs3"), "recording"),
    **dict.fromkeys(_FOLDERS, "recording"),
}
_PARTS = {".vhdr": (".eeg", ".vmrk", ".dat"), ".set": (".fdt",), ".lay": (".dat",)}
_RATE_TOLERANCE = 1e-3  # So that a rate may be typed with four digits.


def _open_kind(path: Path, variable: str | None, decimal: str | None, transpose: bool) -> Source:
    kind = KINDS.get(suffix_of(path), "table")
    if kind == "array":
        return open_array(path, variable, transpose)
    if kind == "table":
        with nullcontext() if suffix_of(path) in KINDS else suppress(NotATableError):
            return open_table(path, variable, decimal, transpose)
    if transpose:
        raise InputError(f"Only tables and arrays can be transposed, not {path.name}.")
    if kind in ("audio", "image"):
        return open_audio(path) if kind == "audio" else open_image(path)
    from ._eeg.formats import open_recording

    return open_recording(path)


def open_source(path: Path, bids: bool = False, **options: Any) -> Source:
    """Open a file by its suffix. One that names no other format is a table, if it is text."""
    suffix = suffix_of(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir() and suffix not in (".zarr", *_FOLDERS):
        raise InputError(f"{path} is a folder; give a file.")
    for header in (path.with_suffix(main) for main, parts in _PARTS.items() if suffix in parts):
        if header.exists():
            raise InputError(f"{path.name} is a part of {header.name}; give that file.")
    try:
        source = _open_kind(path, **options)
        if bids:
            from ._eeg.bids import with_sidecars

            return with_sidecars(path, source)
    except (InputError, ModuleNotFoundError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Each format's library has its own errors.
        raise InputError(f"Cannot read {path.name} as a {suffix} file: {error}") from error
    return replace(source, columns=typed(source.columns))


@dataclass
class _Reopening:
    """Reads rows of a file. Its pickle holds only the path, so each worker reads for itself."""

    path: Path
    options: Mapping[str, Any]
    numbers: Sequence[int]
    values: Any = field(default=None, repr=False)

    def __call__(self, start: int, stop: int) -> checks.Array:
        if self.values is None:
            self.values = open_source(self.path, **self.options).take(self.numbers)
        return np.asarray(self.values[start:stop])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.options, self.numbers)


def _sampling_rate(source: Source, sfreq: float | None, file: str) -> float | None:
    if sfreq is None:
        return source.sfreq
    sfreq = checks.positive(sfreq, "sfreq")
    if source.kind == "table":  # Its title may be wrong.
        return sfreq
    if source.sfreq and abs(sfreq / source.sfreq - 1) > _RATE_TOLERANCE:
        raise InputError(f"{file} is sampled at {source.sfreq:g} Hz, not {sfreq:g}; drop --sfreq.")
    return source.sfreq or sfreq


def read(
    path: str | os.PathLike[str],
    columns: str | int | Iterable[str | int] | None = None,
    *,
    signals_only: bool = True,
    variable: str | None = None,
    decimal: str | None = None,
    transpose: bool = False,
    sfreq: float | None = None,
    lazy: bool = False,
    missing: bool = False,
    bids: bool = False,
) -> Data:
    """Read a table, array, sound, picture or recording as samples × columns.

    Args:
        path: Text (CSV, TSV, spaces), .xlsx, .npy, .npz, .mat, HDF5, Zarr, WAV, FLAC, Ogg, a
            picture, or any recording that MNE reads. Epochs are read end to end.
        columns: Names, numbers from 0 or ranges such as "2-5", as a list or separated by commas.
            These are returned in this order, whatever they look like.
        signals_only: Without `columns`, leave out time, index, label and trigger columns, and
            channels that are marked bad or are not from the brain. If False, only text is left
            out. The result lists what was left out in `skipped`.
        variable: The array or the sheet to read, from a file that holds several.
        decimal: A table's decimal mark, "." or ",". It is needed only where that is ambiguous.
        transpose: Whether a table or an array is stored as channels × samples.
        sfreq: The sampling rate in Hz, for a file that does not give it.
        lazy: Leave recordings and arrays on disk. `values[a:b]` then reads those rows.
        missing: Read a table's empty and NaN cells as NaN, and do not refuse them. After one
            of them, any other cell of its column that is no number is NaN too.
        bids: Whether the recording is in a BIDS data set, whose tables then give the channels'
            types, the bad channels, the positions and the events.

    Raises:
        InputError: If the file is damaged or ambiguous, or a cell that is wanted is no number.
    """
    path = Path(path)
    if decimal is not None:
        checks.choice(decimal, "decimal mark", (".", ","))
    options: dict[str, Any] = {"variable": variable, "decimal": decimal, "transpose": transpose}
    options |= {"bids": True} if bids else {}
    source = open_source(path, **options)
    names = source.names
    why = reasons(source)
    clocks = [n for n, column in enumerate(source.columns) if why[n] == "time" and not column.fault]
    if columns is not None:
        numbers = pick(columns, names, path.name)
    elif signals_only:
        numbers = [n for n, reason in enumerate(why) if not reason]
    else:
        numbers = [n for n, c in enumerate(source.columns) if not (c.fault and c.reason)]
    skipped = {names[n]: why[n] for n in sorted(set(range(len(names))) - set(numbers)) if why[n]}
    left = "; ".join(
        f"{listed([name for name in skipped if skipped[name] == reason])} ({reason})"
        for reason in dict.fromkeys(skipped.values())
    )
    if not numbers:
        raise InputError(f"{path.name} has no signals, only {left}; pick some with --columns.")
    chosen = [source.columns[n] for n in numbers]
    for column in chosen:
        if column.fault and not (missing and column.has_gaps):
            raise InputError(column.fault)
    values = source.take(numbers)
    if not lazy:
        values = np.array(values) if isinstance(values, np.memmap) else np.asarray(values)
    elif isinstance(values, Rows | np.memmap):
        values = Rows(
            _Reopening(path.resolve(), options, numbers, values), values.shape, values.dtype
        )
    notes = source.notes
    if left and columns is None:
        notes += (f"Columns left out: {left}.",)
    return Data(
        values=values,
        names=tuple(column.name for column in chosen),
        kind=source.kind,
        types=tuple(column.type for column in chosen),
        units=tuple(column.unit for column in chosen),
        sfreq=_sampling_rate(source, sfreq, path.name),
        time=np.asarray(source.take(clocks[:1]))[:, 0] if clocks else None,
        skipped=skipped,
        notes=notes,
        path=path,
        options=options,
        source=source,
        time_unit=time_unit(names[clocks[0]]) if clocks else "",
    )


def read_matching(path: str | os.PathLike[str], names: Sequence[str], **options: Any) -> Data:
    """Read the channels that another file had: by name, or in order if they had only numbers."""
    if all(name.isdigit() for name in names):
        data = read(path, **options)
        if len(data.names) == len(names) and set(data.names) != set(names):
            return data
    data = read(path, list(names), **options)
    for wanted, found in zip(names, data.names, strict=True):
        if plain_name(wanted) != plain_name(found):  # A number was taken as a position.
            raise InputError(f"{data.path.name} has no channel named {wanted!r}.")
    return data


def read_stimulus(
    path: str | os.PathLike[str],
    columns: str | int | Iterable[str | int] | None = None,
    *,
    response: str | None = None,
    timed: bool = False,
    **options: Any,
) -> Data:
    """Read the stimulus in a file, as the commands do. The result's `notes` name its columns.

    Unlike `read`, this keeps columns of few or evenly stepped values. It leaves out only a
    count of the rows, and times, indices and trial numbers that are named as such.

    Args:
        path: Any file that `read` opens.
        columns: The stimulus's columns, as for `read`.
        response: The name of a column that is not the stimulus.
        timed: Whether the file's time column, whatever its name, is not the stimulus either.
        **options: Keywords of `read`, such as `variable` or `decimal`.

    Raises:
        InputError: If `columns` is not given, and a column may be a response or a time.
    """
    data = read(path, columns, signals_only=False, **options)
    if data.kind == "recording" and columns is None:
        data = read(path, **options)
    if data.time is not None and not may_be_time(data.time):
        data = replace(data, time=None, time_unit="")
    if columns is not None and response in data.names:
        raise InputError(f"{response!r} is the response, so leave it out of --columns.")
    table = dict(zip(data.names, data.values.T, strict=True))
    if response is not None:
        table.pop(response, None)
    lone = len(data.names) == len(table) == 1 and not data.skipped
    if columns is not None or lone or data.kind not in ("table", "array"):
        return data.narrowed(list(table))

    if timed and data.time is not None:
        clock = next((name for name in table if np.array_equal(table[name], data.time)), "")
        table.pop(clock, None)
    kept = stimulus_columns(table, data.names, data.path.name)
    label = "Stimulus columns" if len(kept) > 1 else "Stimulus column"
    if all(name.isdigit() for name in kept):
        label += ", numbered from 0"
    if others := [name for name in data.names if name not in kept]:
        note = f"{label}: {listed(kept)}. Columns left out: {listed(others)}."
    elif all(name.isdigit() for name in kept):
        return data
    else:
        note = f"{label}: {listed(kept)}"
    return replace(data.narrowed(kept), notes=(*data.notes, note))

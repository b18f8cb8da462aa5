"""The one reader behind every command."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.errors import InputError
from ._arrays import open_array
from ._columns import reasons
from ._data import Data, Rows, Source
from ._media import open_audio, open_image
from ._names import pick, plain_name
from ._recordings import open_edf, open_raw
from ._tables import open_table

_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".zarr")
_OPENERS = {
    ".edf": open_edf,
    **dict.fromkeys((".bdf", ".fif", ".fif.gz", ".vhdr", ".set"), open_raw),
    **dict.fromkeys((".wav", ".flac", ".ogg"), open_audio),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".pgm"), open_image),
}
_INSTEAD = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "save the sheet as CSV"),
    **dict.fromkeys((".eeg", ".vmrk"), "give the .vhdr file beside it"),
    ".fdt": "give the .set file beside it",
}


def suffix_of(path: Path) -> str:
    """Return the suffix that names the format."""
    return ".fif.gz" if path.name.lower().endswith(".fif.gz") else path.suffix.lower()


def open_source(path: Path, variable: str | None, decimal: str | None, transpose: bool) -> Source:
    """Open a file by its suffix. Any suffix that names no other format is read as text."""
    suffix = suffix_of(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir() and suffix != ".zarr":
        raise InputError(f"{path} is a folder; give a file.")
    if suffix in _INSTEAD:
        raise InputError(f"Cannot read {path.name}; {_INSTEAD[suffix]}.")
    if transpose and suffix not in _ARRAYS:
        raise InputError(f"Only arrays ({', '.join(_ARRAYS)}) can be transposed, not {path.name}.")
    try:
        if suffix in _ARRAYS:
            return open_array(path, variable, transpose)
        return _OPENERS[suffix](path) if suffix in _OPENERS else open_table(path, decimal)
    except (InputError, ModuleNotFoundError, MemoryError, PermissionError):
        raise
    except Exception as error:  # Each format's library has its own errors for a damaged file.
        raise InputError(
            f"Cannot read {path.name}, which is damaged or not a {suffix} file: {error}"
        ) from error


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
    if source.sfreq and abs(sfreq / source.sfreq - 1) > 1e-3:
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
) -> Data:
    """Read a table, array, sound, picture or recording as samples × columns.

    Args:
        path: Text (CSV, TSV, spaces), .npy, .npz, .mat, HDF5, Zarr, WAV, FLAC, Ogg, a picture,
            EDF, BDF, FIF, BrainVision (.vhdr) or EEGLAB (.set).
        columns: Names, numbers from 0 or ranges such as "2-5", as a list or separated by commas.
            These are returned in this order, whatever they look like.
        signals_only: Without `columns`, leave out time, index, label and trigger columns, and
            channels that are marked bad or are not from the brain. If False, only text is left
            out. The result lists what was left out in `skipped`.
        variable: The array to read from a file that holds several.
        decimal: A table's decimal mark, "." or ",". It is needed only where that is ambiguous.
        transpose: Whether an array is stored as channels × samples.
        sfreq: The sampling rate in Hz, for a file that does not give it.
        lazy: Leave recordings and arrays on disk. `values[a:b]` then reads those rows.

    Raises:
        InputError: If the file is damaged or ambiguous, or a cell that is wanted is no number.
    """
    path = Path(path)
    if decimal is not None:
        checks.choice(decimal, "decimal mark", (".", ","))
    options: dict[str, Any] = {"variable": variable, "decimal": decimal, "transpose": transpose}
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
    left = ", ".join(f"{name} ({reason})" for name, reason in skipped.items())
    if not numbers:
        raise InputError(f"{path.name} has no signals, only {left}; pick some with --columns.")
    chosen = [source.columns[n] for n in numbers]
    for column in chosen:
        if column.fault:
            raise InputError(column.fault)
    values = source.take(numbers)
    if not lazy:
        values = np.array(values) if isinstance(values, np.memmap) else np.asarray(values)
    elif isinstance(values, Rows | np.memmap):
        values = Rows(
            _Reopening(path.resolve(), options, numbers, values), values.shape, values.dtype
        )
    return Data(
        values=values,
        names=tuple(column.name for column in chosen),
        kind=source.kind,
        types=tuple(column.type for column in chosen),
        units=tuple(column.unit for column in chosen),
        sfreq=_sampling_rate(source, sfreq, path.name),
        time=np.asarray(source.take(clocks[:1]))[:, 0] if clocks else None,
        skipped=skipped,
        notes=source.notes + (f"Columns left out: {left}.",) * bool(left and columns is None),
        path=path,
        options=options,
        source=source,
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

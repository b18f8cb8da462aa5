"""`read` and `write`: choose a format by the suffix, and the columns by their names and roles."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.errors import DataWarning, InputError, warn
from .._core.files import atomic
from ._arrays import open_array, write_array
from ._columns import listed, may_be_time, pick, plain_name, reasons, stimulus_columns
from ._data import Data, Rows, Source
from ._eeg import Annotation, open_edf, open_raw, rewrite_edf, write_recording
from ._media import open_audio, open_image, write_audio
from ._tables import open_table, rewrite_table, write_table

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
_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "table"),
    **dict.fromkeys((".npy", ".npz", ".mat"), "array"),
    **dict.fromkeys((".wav", ".flac", ".ogg"), "audio"),
    **dict.fromkeys((".fif", ".edf", ".bdf", ".vhdr", ".set"), "recording"),
}
_RATE_TOLERANCE = 1e-3  # So that a rate may be typed with four digits.
WRITABLE = tuple(_KINDS)
ANNOTATED = tuple(suffix for suffix, kind in _KINDS.items() if kind == "recording")


def _suffix_of(path: Path) -> str:
    """Return the suffix that names the format."""
    return ".fif.gz" if path.name.lower().endswith(".fif.gz") else path.suffix.lower()


def _open_source(path: Path, variable: str | None, decimal: str | None, transpose: bool) -> Source:
    """Open a file by its suffix. Any suffix that names no other format is read as text."""
    suffix = _suffix_of(path)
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
            self.values = _open_source(self.path, **self.options).take(self.numbers)
        return np.asarray(self.values[start:stop])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.options, self.numbers)


def _sampling_rate(source: Source, sfreq: float | None, file: str) -> float | None:
    if sfreq is None:
        return source.sfreq
    sfreq = checks.positive(sfreq, "sfreq")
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
    source = _open_source(path, **options)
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
        data = replace(data, time=None)
    if columns is not None and response in data.names:
        raise InputError(f"{response!r} is the response, so leave it out of --columns.")
    table = dict(zip(data.names, data.values.T, strict=True))
    if response is not None:
        table.pop(response, None)
    lone = len(data.names) == len(table) == 1 and not data.skipped
    if columns is not None or lone or data.kind not in ("table", "array"):
        return _narrowed(data, list(table))

    if timed and data.time is not None:
        clock = next((name for name in table if np.array_equal(table[name], data.time)), "")
        table.pop(clock, None)
    kept = stimulus_columns(table, data.names, data.path.name)
    if others := [name for name in data.names if name not in kept]:
        note = f"Stimulus columns: {listed(kept)} (not {listed(others)})"
    elif all(name.isdigit() for name in kept):
        return data
    else:
        note = f"Stimulus columns: {listed(kept)}"
    return replace(_narrowed(data, kept), notes=(*data.notes, note))


def _narrowed(data: Data, names: Sequence[str]) -> Data:
    """Return only the named columns of what was read."""
    if len(names) == len(data.names):
        return data
    numbers = [data.names.index(name) for name in names]
    return replace(
        data,
        values=data.values[:, numbers],
        names=tuple(names),
        types=tuple(data.types[n] for n in numbers),
        units=tuple(data.units[n] for n in numbers),
    )


def _merged(source: Source, numbers: Sequence[int], values: Any) -> tuple[list[int], Rows]:
    """Return the numbers of all numeric columns, and their rows with the new values in place."""
    kept = [n for n, column in enumerate(source.columns) if not column.fault]
    if kept == list(numbers):
        return kept, Rows.of(values)
    old, places = source.take(kept), [kept.index(number) for number in numbers]
    dtype = np.result_type(old.dtype, values.dtype)

    def fetch(start: int, stop: int) -> checks.Array:
        block = np.array(old[start:stop], dtype)
        block[:, places] = values[start:stop]
        return block

    return kept, Rows(fetch, (source.n_rows, len(kept)), dtype)


def write(
    path: str | os.PathLike[str],
    values: Any,
    *,
    like: Data | None = None,
    sfreq: float | None = None,
    annotations: Sequence[Annotation] = (),
) -> None:
    """Write samples × columns, whole or not at all, in the format that the suffix names.

    Args:
        path: A .csv, .tsv, .txt, .npy, .npz, .mat, .wav, .flac, .ogg, .fif, .edf, .bdf, .vhdr or
            .set file. It is replaced if it exists.
        values: The numbers. Nothing is clipped: a range that is too narrow for them is widened.
        like: What was read, if `values` replace `like.values`. The file's other columns,
            annotations and layout are carried over, as far as the new format can hold them.
        sfreq: The sampling rate in Hz, which sound and recordings need unless `like` has it.
        annotations: The start, stop and text of stretches of rows to annotate, if the format is
            one of `ANNOTATED`.
    """
    path = Path(path)
    suffix = _suffix_of(path)
    if not (like and like.kind == "table" and suffix == _suffix_of(like.path)):
        checks.choice(suffix, "format", WRITABLE)
    kind = _KINDS.get(suffix, "table")
    if not isinstance(values, Rows):
        values = checks.numeric(values, "values")
        checks.check_finite(values, "values")
        values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or 0 in values.shape or (like and values.shape != like.values.shape):
        wanted = like.values.shape if like else "samples × columns"
        raise InputError(f"values must have the shape {wanted}, not {values.shape}.")
    sfreq = sfreq or (like.sfreq if like else None)
    if kind in ("audio", "recording") and not sfreq:
        raise InputError(f"A {suffix} file needs a sampling rate; pass --sfreq.")

    source = like.source if like else Source.of("array", values)
    names = source.names
    numbers = [names.index(name) for name in (like.names if like else names)]
    kept, merged = _merged(source, numbers, values)
    original = like if like and like.kind == kind else None
    old_file = original.path if original else None
    lost = [column.name for column in source.columns if column.fault]
    if lost and not original:
        warn(f"A {suffix} file cannot hold these columns: {', '.join(lost)}.", DataWarning)
    with atomic(path) as scratch:
        if kind == "table" and original:
            decimal = original.options["decimal"]
            rewrite_table(scratch, original.path, decimal, numbers, np.asarray(values))
        elif kind == "table":
            columns = zip(kept, np.asarray(merged).T, strict=True)
            write_table(scratch, {names[number]: column for number, column in columns})
        elif kind == "array" and original:
            variable, transpose = original.options["variable"], original.options["transpose"]
            write_array(scratch, merged, original.path, variable, transpose)
        elif kind == "array":
            write_array(scratch, merged, None, None, False)
        elif kind == "audio":
            write_audio(scratch, np.asarray(merged), sfreq or 0, old_file)
        elif original and suffix == _suffix_of(original.path) == ".edf":
            rewrite_edf(scratch, original.path, numbers, Rows.of(values), annotations)
        else:
            write_recording(
                scratch, source, kept, numbers, merged, sfreq or 0, old_file, annotations
            )

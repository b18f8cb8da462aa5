"""Write new values for some columns of a file, and carry over all the rest."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.errors import DataWarning, InputError, warn
from .._core.files import atomic
from ._arrays import write_array
from ._data import Data, Rows, Source
from ._export import Annotation, rewrite_edf, write_recording
from ._media import write_audio
from ._reading import suffix_of
from ._table_writing import rewrite_table, write_table

_KINDS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), "table"),
    **dict.fromkeys((".npy", ".npz", ".mat"), "array"),
    **dict.fromkeys((".wav", ".flac", ".ogg"), "audio"),
    **dict.fromkeys((".fif", ".edf", ".bdf", ".vhdr", ".set"), "recording"),
}
WRITABLE = tuple(_KINDS)
ANNOTATED = tuple(suffix for suffix, kind in _KINDS.items() if kind == "recording")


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
    suffix = suffix_of(path)
    if not (like and like.kind == "table" and suffix == suffix_of(like.path)):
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
        elif original and suffix == suffix_of(original.path) == ".edf":
            rewrite_edf(scratch, original.path, numbers, Rows.of(values), annotations)
        else:
            write_recording(
                scratch, source, kept, numbers, merged, sfreq or 0, old_file, annotations
            )

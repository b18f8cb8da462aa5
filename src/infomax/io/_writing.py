"""`write` and `to_mne`: put new values into a copy of what was read, or into another format."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.errors import DataWarning, InputError, warn
from .._core.files import replacing
from ._arrays import write_array
from ._columns import (
    listed,
)
from ._data import Annotation, Change, Data, Rows, Source, suffix_of
from ._media import write_audio
from ._reading import KINDS, WRITABLE, open_source
from ._table_writing import write_table

_HELD_VALUES = 1 << 24  # 134 MB. Writing goes through the values thrice, so these are held.


def to_mne(data: Data, values: Any = None) -> Any:
    """Return all of a file's channels as MNE's Raw or Epochs, with units and types put right.

    Args:
        data: What was read. The signals of a table or an array become EEG, taken to be in µV.
        values: Samples × columns, to take the place of `data.values`.
    """
    from ._eeg.reading import content_of

    rows = _checked_values(data.values if values is None else values, data)
    return content_of(data.source, data.numbers, rows, data.needed_sfreq).mne


def _checked_values(values: Any, like: Data | None) -> Rows:
    if not isinstance(values, Rows):
        values = checks.numeric(values, "values")
        values = values[:, None] if values.ndim == 1 else values
        if not (like and like.kind == "recording"):  # Those may hold NaN under BAD annotations.
            checks.check_finite(values, "values")
    if values.ndim != 2 or 0 in values.shape or (like and values.shape != like.values.shape):
        wanted = like.values.shape if like else "samples × columns"
        raise InputError(f"values must have the shape {wanted}, not {values.shape}.")
    if np.prod(values.shape) <= _HELD_VALUES:
        return Rows.of(np.asarray(values))
    return Rows.of(values).in_whole_blocks()


def write(
    path: str | os.PathLike[str],
    values: Any,
    *,
    like: Data | None = None,
    sfreq: float | None = None,
    annotations: Sequence[Annotation] = (),
    header: Callable[[Any], None] | None = None,
) -> bool:
    """Write samples × columns, whole or not at all, in the format that the suffix names.

    Args:
        path: A .csv, .tsv, .txt, .npy, .npz, .mat, .wav, .flac, .ogg, .fif, .edf, .bdf, .vhdr or
            .set file, or one of the format of `like`. It is replaced if it exists.
        values: The numbers. Nothing is clipped: a range that is too narrow for them is widened.
        like: What was read, if `values` replace `like.values`. In its own format, that file is
            copied with only those changed. To another, all that it can hold is carried over.
        sfreq: The sampling rate in Hz, which sound and recordings need unless `like` has it.
        annotations: The start, stop and text of stretches of rows to annotate.
        header: Changes MNE's Raw or Epochs before a recording is written, which is then no copy.

    Returns:
        Whether the file can hold `annotations`, as continuous recordings do.

    Raises:
        InputError: If a recording would read back with other values, triggers or events.

    Warns:
        DataWarning: To name whatever the new format leaves behind.
    """
    path, rows = Path(path), _checked_values(values, like)
    suffix, sfreq = suffix_of(path), sfreq or (like.sfreq if like else None)
    source = _reopened(like) if like else Source.of("array", rows)
    numbers, kind = like.numbers if like else source.readable, KINDS.get(suffix, "table")
    same = like and suffix == suffix_of(like.path) and (kind != "recording" or sfreq == like.sfreq)
    patch = source.patch if same or kind == source.kind == "table" else None
    patch = None if header else patch
    if not (same and patch) and suffix not in WRITABLE:
        raise InputError(f"Cannot write a {suffix} file; choose from {', '.join(WRITABLE)}.")
    if kind in ("audio", "recording") and not sfreq:
        raise InputError(f"A {suffix} file needs a sampling rate; pass --sfreq.")
    annotated = kind == "recording" and (source.annotatable if patch else not source.epoched)
    marks = annotations if annotated else ()
    lost = [] if same and not header else list(source.own)
    with replacing(path) as scratch:
        if like and patch:
            change = Change.between(source, numbers, rows, marks)
            if same and like.path.is_file() and not (change.numbers or marks or source.companions):
                shutil.copyfile(like.path, scratch)
            else:
                patch(scratch, change)
        else:
            lost += _unconvertible(source, kind)
        if kind == "recording":
            from ._eeg import formats, reading

            content = reading.content_of(source, numbers, rows, sfreq or 0, marks)
            if header:
                header(content.mne)
            if not patch:
                formats.write_recording(scratch, content)
            lacking = formats.checked(scratch, content)
            lost += [] if patch else lacking
        elif not patch:
            _write_numbers(scratch, source, source.merged(numbers, rows), like, sfreq)
        if like:
            _check_companions(scratch.parent, path, like)
    if lost:
        warn(f"{path.name} leaves behind {'; '.join(lost)}.", DataWarning)
    return annotated


def _reopened(like: Data) -> Source:
    """Return the file as it is now. The caller may have changed `like.values` in place."""
    source = open_source(like.path, **like.options)
    if (source.names, source.n_rows) != (like.source.names, like.source.n_rows):
        raise InputError(f"{like.path} has changed since it was read; read it again.")
    return source


def _check_companions(written: Path, path: Path, like: Data) -> None:
    """Refuse to replace a part of the original, unless all of it is being replaced."""
    olds = [old for new in written.iterdir() if (old := path.with_name(new.name)).exists()]
    parts = [old for old in olds if any(map(old.samefile, like.source.companions))]
    if parts and not any(map(like.path.samefile, olds)):
        raise InputError(f"{parts[0]} is a part of {like.path.name}; choose another name.")


def _unconvertible(source: Source, kind: str) -> list[str]:
    """Name what a new file of this kind cannot take from `source`, or refuse to lose triggers."""
    unread = [column for column in source.columns if column.fault]
    if kind == source.kind == "recording" and any(column.type == "stim" for column in unread):
        raise InputError(
            "The triggers are sampled faster than the EEG; write the file's own format."
        )
    lost = [f"the columns {listed([column.name for column in unread])}"] * bool(unread)
    return lost + ["the events and the header"] * (source.kind == "recording" != kind)


def _write_numbers(
    out: Path, source: Source, rows: Rows, like: Data | None, sfreq: float | None
) -> None:
    """Write a new sound, array or table."""
    kind = KINDS[suffix_of(out)]
    if kind == "audio":
        original = like.path if like and like.kind == kind else None
        write_audio(out, np.asarray(rows), sfreq or 0, original)
    elif kind == "array":
        write_array(out, rows, bool(like and like.options["transpose"]))
    else:
        names = [source.columns[number].name for number in source.readable]
        write_table(out, dict(zip(names, np.asarray(rows).T, strict=True)))

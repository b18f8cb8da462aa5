"""Apply a saved fit to any run."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import DataWarning, warn
from .._ica import Removal, Screening, Unmixing
from ..io._data import Data, Rows
from ..io._reading import read_matching
from ..io._table_writing import write_table
from ..io._writing import write
from . import mains
from .filtering import pieces_of
from .mismatch import mismatch
from .preparation import mean_of, screened
from .sample import Sample, sample_of

Components = Sequence[int | str]
"""Numbers from 0, and perhaps "mains"."""


def clean(
    fit: Unmixing,
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    components: Components,
    **options: Any,
) -> Screening:
    """Copy a file to `out` without the given components, matching its channels by name.

    The data are not filtered, each channel keeps its mean, and whatever was not fitted stays as
    it is. Where a channel is stuck, clipped or jumps, the others are cleaned without it. Faults
    themselves cannot be cleaned. They are only shifted, so that their edges make no step, and are
    annotated `BAD_uncleaned`, or else listed in a table beside the file, `OUT.uncleaned.csv`.

    Args:
        fit: The result of `ica`. If it has no channel names, the file's signals count in order.
        path: Any file that `read` opens.
        out: The file to write, in the format that its suffix names.
        components: The numbers of the components to remove, from 0. With "mains" among them, the
            mains that the others leave is subtracted too.
        **options: Keywords of `read`, such as `variable`, `decimal` or `sfreq`.

    Returns:
        The screening of the file, whose `faults` stay uncleaned.

    Warns:
        DataWarning: If the fit seems to be that of another person or session.
    """
    fit.remove(np.zeros((1, fit.n_channels)), numbers_of(components))  # Refuses bad ones at once.
    data = read_for(fit, path, **options)
    screening = screened(data, only_missing=True)
    sound = len(numbers_of(components)) and not len(screening.flat)
    if sound and mismatch(fit, data.values, screening.kept, data.sfreq) > 1:
        warn(
            f"{data.path.name} looks like another person or session than the one that was fitted: "
            "its components are far from independent. Fit it on its own.",
            DataWarning,
        )
    return write_cleaned(fit, data, screening, Path(out), components)


def numbers_of(components: Components) -> Any:
    """Return the components without "mains"."""
    return [each for each in components if each != mains.MAINS]


def read_for(fit: Unmixing, path: str | os.PathLike[str], **options: Any) -> Data:
    """Open a file, with the channels of a fit in its order. `options` are those of `read`."""
    names = fit.channels or [str(number) for number in range(fit.n_channels)]
    return read_matching(path, names, lazy=True, **options)


def best_match(fits: Sequence[Unmixing], path: str | os.PathLike[str], **options: Any) -> int:
    """Return the place of the fit that suits a file best. `options` are those of `read`."""
    runs = [read_for(fit, path, **options) for fit in fits]
    scores = [
        mismatch(fit, run.values, screened(run).kept, run.sfreq)
        for fit, run in zip(fits, runs, strict=True)
    ]
    return int(np.argmin(scores))


def write_cleaned(
    fit: Unmixing,
    data: Data,
    screening: Screening,
    out: Path,
    components: Components,
    header: Callable[[Any], None] | None = None,
) -> Screening:
    """Do the work of `clean`, given the fit's channels and their screening with `only_missing`."""
    values, faults = Rows.of(data.values), screening.faults[:0]
    dtype = values.dtype if values.dtype == np.float32 else np.dtype(float)
    if len(numbers := numbers_of(components)):
        removal = _removal(fit, numbers, data, screening)
        values, screening = Rows(removal, values.shape, dtype), removal.screening
        faults = screening.faults
    if len(numbers) < len(components):
        pieces = pieces_of(data, screening.kept)
        sample = sample_of([(data.values, pieces)], data.needed_sfreq, values.shape[1])
        if lines := _mains_left(fit, data, sample, numbers)[1]:
            without = mains.WithoutMains(values, pieces, data.needed_sfreq, tuple(lines))
            values = Rows(without, values.shape, dtype)
    marks = [(start, stop, "BAD_uncleaned") for start, stop in faults.tolist()]
    listing = Path(f"{out}.uncleaned.csv")
    if write(out, values, like=data, annotations=marks, header=header) or not marks:
        listing.unlink(missing_ok=True)
    else:
        write_table(listing, {"start": faults[:, 0], "stop": faults[:, 1]})
    return screening


def _mains_left(
    fit: Unmixing, run: Data, sample: Sample, numbers: Sequence[int]
) -> tuple[Sample, dict[float, float]]:
    """Return a sample without some components, and the lines of mains that are left in it."""
    left = sample.without(fit.mixing[:, numbers], fit.unmixing[numbers])
    return left, mains.peaks(left, mains.grid_of(sample, run))


def cleaned_sample(fit: Unmixing, run: Data, sample: Sample, components: Components) -> Sample:
    """Return what cleaning leaves of a sample of a run."""
    numbers = numbers_of(components)
    if len(numbers) == len(components):
        return sample.without(fit.mixing[:, numbers], fit.unmixing[numbers])
    left, lines = _mains_left(fit, run, sample, numbers)
    if lines:
        without = mains.WithoutMains(left.values.T, left.pieces, left.sfreq, tuple(lines))
        Rows(without, left.values.T.shape).into(values := np.empty_like(left.values).T)
        return dataclasses.replace(left, values=values.T)
    return left


def _removal(fit: Unmixing, components: Sequence[int], data: Data, screening: Screening) -> Removal:
    marked = [
        data.names.index(c.name)
        for c in data.source.columns
        if c.reason == "marked bad" and c.name in data.names
    ]
    unusable = np.union1d(screening.flat, marked).astype(int)
    if lost := [data.names[n] for n in unusable if fit.unmixing[:, n].any()]:
        warn(
            f"{data.path.name} has flat or bad channels that took part in the fit: "
            f"{', '.join(lost)}. They stay as they are, and the others are cleaned without them.",
            DataWarning,
        )
    centred = dataclasses.replace(fit, mean=mean_of(data.values, screening.kept))
    return Removal(centred, components, data.values, screening, unusable)

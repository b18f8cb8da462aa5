"""Apply a saved fit to any run."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import DataWarning, warn
from .._ica import Removal, Screening, Unmixing
from ..io._api import read_matching, write
from ..io._data import Data, Rows
from ..io._tables import write_table
from .preparation import mean_of, screened


def clean(
    fit: Unmixing,
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    components: Sequence[int],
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
        components: The numbers of the components to remove, from 0.
        **options: Keywords of `read`, such as `variable`, `decimal` or `sfreq`.

    Returns:
        The screening of the file, whose `faults` stay uncleaned.
    """
    fit.remove(np.zeros((1, fit.n_channels)), components)  # Refuses bad numbers before any work.
    names = fit.channels or [str(number) for number in range(fit.n_channels)]
    data = read_matching(path, names, lazy=True, **options)
    screening = screened(data, only_missing=True)
    values, faults = data.values, screening.faults[:0]
    if len(components):
        removal = _removal(fit, components, data, screening)
        dtype = values.dtype if values.dtype == np.float32 else np.dtype(float)
        values, screening = Rows(removal, values.shape, dtype), removal.screening
        faults = screening.faults
    marks = [(start, stop, "BAD_uncleaned") for start, stop in faults.tolist()]
    listing = Path(f"{out}.uncleaned.csv")
    if write(out, Rows.of(values), like=data, annotations=marks) or not marks:
        listing.unlink(missing_ok=True)
    else:
        write_table(listing, {"start": faults[:, 0], "stop": faults[:, 1]})
    return screening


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

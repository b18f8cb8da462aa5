"""Apply a saved fit to any run."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._ground.checks import Array
from .._ground.errors import DataWarning, warn
from .._maximise.ica import Screening, Unmixing
from ._data import Rows
from ._reading import read_matching
from ._writing import write
from .preparation import mean_of, screened


def clean(
    fit: Unmixing,
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    components: Sequence[int],
    **options: Any,
) -> Screening:
    """Copy a file to `out` without the given components, matching its channels by name.

    The data are not filtered, and each channel keeps its mean. Glitches and padding are not
    mixtures of the sources, so they stay as they are, as does everything that was not fitted.

    Args:
        fit: The result of `ica`. If it has no channel names, the file's signals count in order.
        path: Any file that `read` opens.
        out: The file to write, in the format that its suffix names.
        components: The numbers of the components to remove, from 0.
        **options: Keywords of `read`, such as `variable`, `decimal` or `sfreq`.

    Returns:
        The glitches and padding that were found.
    """
    fit.remove(np.zeros((1, fit.n_channels)), components)  # Refuses bad numbers before any work.
    names = fit.channels or [str(number) for number in range(fit.n_channels)]
    data = read_matching(path, names, lazy=True, **options)
    screening = screened(data, only_missing=True)
    faulty = {
        data.names[n] for n in [*screening.flat, *screening.stuck] if fit.unmixing[:, n].any()
    }
    faulty |= {c.name for c in data.source.columns if c.reason and c.name in data.names}
    if len(components) and faulty:
        warn(
            f"{data.path.name} has flat, stuck or bad channels that took part in the fit, so it "
            f"is not cleaned well: {', '.join(sorted(faulty))}. Fit this run without them.",
            DataWarning,
        )
    centred = dataclasses.replace(fit, mean=mean_of(data.values, screening.kept))
    untouched = screening.left_out
    dtype = data.values.dtype if data.values.dtype == np.float32 else np.dtype(float)

    def cleaned(start: int, stop: int) -> Array:
        block, same = np.asarray(data.values[start:stop], float), untouched[start:stop, None]
        return np.where(same, block, centred.remove(np.where(same, 0, block), components))

    write(out, Rows(cleaned, data.values.shape, dtype), like=data)
    return screening

"""Recordings as people hold them: arrays, tables of named cells, pynapple objects and NWB files."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError, require


def is_pynapple(value: object, *kinds: str) -> bool:
    """Return whether `value` is of one of these classes, without importing pynapple to ask."""
    module = sys.modules.get("pynapple")
    return module is not None and isinstance(value, tuple(getattr(module, kind) for kind in kinds))


def is_series(value: object) -> bool:
    return is_pynapple(value, "Tsd", "TsdFrame", "TsdTensor")


def opened(spikes: Any, stimulus: Any) -> tuple[Any, Any]:
    """Return an NWB file's units in place of the file, and a series in place of its name."""
    if isinstance(spikes, str | os.PathLike):
        path, pynapple = Path(spikes), require("pynapple", "Reading NWB files")
        if not path.is_file() or path.suffix.lower() != ".nwb":
            raise InputError(f"There is no NWB file {path}.")
        try:
            spikes = pynapple.NWBFile(path)
        except (OSError, TypeError, KeyError, ValueError) as error:
            raise InputError(f"{path.name} is damaged or not an NWB file: {error}") from error
    if not is_pynapple(spikes, "NWBFile"):
        return spikes, stimulus
    names = ", ".join(spikes.keys())
    if "units" not in spikes:
        raise InputError(f"The NWB file has no sorted units, only: {names}.")
    if isinstance(stimulus, str):
        if stimulus not in spikes or not is_series(spikes[stimulus]):
            raise InputError(f"The NWB file has no time series {stimulus!r}; it has: {names}.")
        stimulus = spikes[stimulus]
    return spikes["units"], stimulus


def spike_trains(spikes: Any) -> tuple[list[Any], list[Any] | None, bool]:
    """Return each cell's spike times, their names if they have any, and whether it is a group."""
    if isinstance(spikes, Mapping):
        if not len(spikes):
            raise InputError("There are no cells; give at least one.")
        return [_times(spikes[name]) for name in spikes], list(spikes), True
    if isinstance(spikes, list | tuple) or getattr(spikes, "dtype", None) == np.dtype(object):
        trains = [_times(each) for each in spikes]
        if any(np.size(train) != 1 for train in trains):
            return trains, None, True
    return [_times(spikes)], None, False


def _times(train: Any) -> Any:
    return train.t if is_pynapple(train, "Ts", "Tsd") else train


def recorded(source: Any) -> Array | None:
    """Return the start and end of each stretch to which a pynapple object was restricted.

    Its default, from its first time to its last, says nothing of when the recording ran.
    """
    if not is_pynapple(source, "Ts", "Tsd", "TsdFrame", "TsdTensor", "TsGroup"):
        return None
    stretches = np.array(source.time_support.values, dtype=float)
    times = np.concatenate(
        [[], *spike_trains(source)[0]] if isinstance(source, Mapping) else [source.t]
    )
    if not len(times) or np.array_equal(stretches, [[times.min(), times.max()]]):
        return None
    return stretches


def response_columns(responses: Any) -> tuple[list[Array], list[str] | None]:
    """Return each cell's responses, and their names if there are several or they are named."""
    if isinstance(responses, Mapping):
        names, columns = list(responses), list(responses.values())
    else:
        table = checks.numeric(responses, "responses")
        if table.ndim < 2 or (table.shape[1:] == (1,) and not is_series(responses)):
            return [checks.finite(table, "responses", [1, 2]).ravel()], None
        if table.ndim > 2:
            raise InputError(f"responses has shape {table.shape}; give trials × cells.")
        names, columns = list(getattr(responses, "columns", range(table.shape[1]))), list(table.T)
    if not columns:
        raise InputError("There are no cells; give at least one.")
    pairs = zip(names, columns, strict=True)
    return [checks.finite(each, f"Cell {name}", [1]) for name, each in pairs], list(map(str, names))

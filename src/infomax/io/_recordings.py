"""Read EEG and MEG recordings: EDF with edfio, which needs no MNE, and the rest through MNE."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError, require
from ._columns import type_from_name
from ._data import Column, Rows, Source, unique

_MICROVOLTS = {"uV": 1.0, "µV": 1.0, "mV": 1e3, "V": 1e6}
# By FIF's codes for volt, tesla and tesla per metre.
_FIF_UNITS = {107: ("µV", 1e6), 112: ("fT", 1e15), 201: ("fT/cm", 1e13)}


def _bad_stretches(marks: Iterable[tuple[float, float, str]], sfreq: float, length: int) -> Array:
    """Return the rows under annotations that mark bad data, or a cut between two pieces."""
    found = [
        (round(onset * sfreq), round((onset + duration) * sfreq), text)
        for onset, duration, text in marks
        if re.match(r"(\w+/)?(bad|edge\b|boundary)|new segment", text, re.I)
    ]
    # EEGLAB's boundaries last as long as the data that was cut out, not as any that is there.
    rows = [
        (start, start + 1 if text == "boundary" else max(stop, start + 1))
        for start, stop, text in found
        if start > 0 or stop > 1
    ]
    return np.clip(np.array(rows, int).reshape(-1, 2), 0, length)


def read_edf(path: Path) -> Any:
    """Open an EDF file without reading its signals."""
    import edfio

    return edfio.read_edf(path, header_encoding="latin-1")


def edf_scale(signal: Any) -> float:
    """Return the factor from the signal's own unit to the one in which it is read."""
    return _MICROVOLTS.get(signal.physical_dimension, 1.0)


def _fetch_edf(signals: Sequence[Any], start: int, stop: int) -> Array:
    block = np.empty((len(signals), stop - start))
    for row, signal in zip(block, signals, strict=True):
        rate = signal.sampling_frequency
        np.multiply(signal.get_data_slice(start / rate, stop / rate), edf_scale(signal), out=row)
    return block.T


def open_edf(path: Path) -> Source:
    """Open an EDF file at the sampling rate that most of its EEG channels have."""
    edf = read_edf(path)
    signals = edf.signals
    if not signals or not edf.num_data_records:
        raise InputError(f"{path.name} holds no signals.")
    names = unique([signal.label for signal in signals])
    types = [type_from_name(name, "eeg") for name in names]
    rates = [signal.sampling_frequency for signal in signals]
    eeg_rates = [rate for rate, kind in zip(rates, types, strict=True) if kind == "eeg"]
    sfreq = Counter(eeg_rates or rates).most_common(1)[0][0]
    length = round(sfreq * edf.duration)
    columns = []
    for name, kind, rate, signal in zip(names, types, rates, signals, strict=True):
        unit = "µV" if signal.physical_dimension in _MICROVOLTS else signal.physical_dimension
        if kind == "eeg" and not re.fullmatch(r".{0,5}v(olts?)?|", unit, re.I):
            kind = "auxiliary"
        reason = f"sampled at {rate:g} Hz" if rate != sfreq else ""
        fault = (
            reason and f"{path.name}: {name!r} is {reason}, the rest at {sfreq:g}; leave it out."
        )
        columns.append(Column(name, kind, unit, reason, fault))

    def take(numbers: Sequence[int]) -> Rows:
        return Rows(partial(_fetch_edf, [signals[n] for n in numbers]), (length, len(numbers)))

    marks = ((mark.onset, mark.duration or 0, mark.text) for mark in edf.annotations)
    gaps = edf.reserved == "EDF+D" and not edf.is_continuous
    notes = ("The recording has gaps in time; its pieces are read end to end.",) if gaps else ()
    bad = _bad_stretches(() if gaps else marks, sfreq, length)
    return Source("recording", columns, length, take, sfreq, bad, notes=notes)


def read_raw(path: Path, preload: bool | Path = False) -> Any:
    """Open a recording with MNE."""
    mne = require("mne", f"Reading {path.suffix} files")
    return mne.io.read_raw(path, preload=preload, verbose="error")


def raw_unit(channel: dict[str, Any], kind: str) -> tuple[str, float]:
    """Return the unit in which one of MNE's channels is read, and the factor from SI."""
    return ("", 1.0) if kind == "stim" else _FIF_UNITS.get(channel["unit"], ("", 1.0))


def _fetch_raw(raw: Any, numbers: list[int], scales: Array, start: int, stop: int) -> Array:
    return raw.get_data(numbers, start, stop, verbose="error").T * scales


def open_raw(path: Path) -> Source:
    """Open a BDF, FIF, BrainVision or EEGLAB file."""
    raw = read_raw(path)
    sfreq, length = float(raw.info["sfreq"]), int(raw.n_times)
    columns, scales, locations = [], [], {}
    for channel, kind in zip(raw.info["chs"], raw.get_channel_types(), strict=True):
        name, (unit, scale) = channel["ch_name"], raw_unit(channel, kind)
        # MNE calls every channel EEG whose format has no types.
        kind = type_from_name(name, kind) if kind == "eeg" else kind
        columns.append(Column(name, kind, unit, "marked bad" if name in raw.info["bads"] else ""))
        scales.append(scale)
        if np.isfinite(place := channel["loc"][:3]).all() and place.any():
            locations[name] = place

    def take(numbers: Sequence[int]) -> Rows:
        fetch = partial(_fetch_raw, raw, list(numbers), np.take(scales, numbers))
        return Rows(fetch, (length, len(numbers)))

    marks = raw.annotations
    onsets = marks.onset - raw.first_time
    bad = _bad_stretches(zip(onsets, marks.duration, marks.description, strict=True), sfreq, length)
    return Source("recording", columns, length, take, sfreq, bad, locations)

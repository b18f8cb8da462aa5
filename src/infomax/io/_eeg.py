"""Read and write EEG and MEG recordings: FIF, EDF, BDF, BrainVision and EEGLAB.

EDF goes through edfio, so that it needs no MNE. The rest go through MNE.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from .._core.checks import Array
from .._core.errors import DataWarning, InputError, require, warn
from ._columns import type_from_name
from ._data import Column, Rows, Source, spans, unique

_MICROVOLTS = {"uV": 1.0, "µV": 1.0, "mV": 1e3, "V": 1e6}
# By FIF's codes for volt, tesla and tesla per metre.
_FIF_UNITS = {107: ("µV", 1e6), 112: ("fT", 1e15), 201: ("fT/cm", 1e13)}
Annotation: TypeAlias = tuple[int, int, str]
"""The [start, stop) rows, and the text."""

_MNE_TYPES = {"eog", "ecg", "emg", "stim"}
# The characters that an EDF header gives to free text, to a channel's name, and to a number.
_TEXT_FIELD, _NAME_FIELD, _NUMBER_FIELD = 80, 16, 8
_WIDEST = 10.0 ** (_NUMBER_FIELD - 1)  # The sign takes one.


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


def _read_edf(path: Path) -> Any:
    """Open an EDF file without reading its signals."""
    import edfio

    return edfio.read_edf(path, header_encoding="latin-1")


def _edf_scale(signal: Any) -> float:
    """Return the factor from the signal's own unit to the one in which it is read."""
    return _MICROVOLTS.get(signal.physical_dimension, 1.0)


def _fetch_edf(signals: Sequence[Any], start: int, stop: int) -> Array:
    block = np.empty((len(signals), stop - start))
    for row, signal in zip(block, signals, strict=True):
        rate = signal.sampling_frequency
        np.multiply(signal.get_data_slice(start / rate, stop / rate), _edf_scale(signal), out=row)
    return block.T


def open_edf(path: Path) -> Source:
    """Open an EDF file at the sampling rate that most of its EEG channels have."""
    edf = _read_edf(path)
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


def _read_raw(path: Path, preload: bool | Path = False) -> Any:
    """Open a recording with MNE."""
    mne = require("mne", f"Reading {path.suffix} files")
    return mne.io.read_raw(path, preload=preload, verbose="error")


def _raw_unit(channel: dict[str, Any], kind: str) -> tuple[str, float]:
    """Return the unit in which one of MNE's channels is read, and the factor from SI."""
    return ("", 1.0) if kind == "stim" else _FIF_UNITS.get(channel["unit"], ("", 1.0))


def _fetch_raw(raw: Any, numbers: list[int], scales: Array, start: int, stop: int) -> Array:
    return raw.get_data(numbers, start, stop, verbose="error").T * scales


def open_raw(path: Path) -> Source:
    """Open a BDF, FIF, BrainVision or EEGLAB file."""
    raw = _read_raw(path)
    sfreq, length = float(raw.info["sfreq"]), int(raw.n_times)
    columns, scales, locations = [], [], {}
    for channel, kind in zip(raw.info["chs"], raw.get_channel_types(), strict=True):
        name, (unit, scale) = channel["ch_name"], _raw_unit(channel, kind)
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


def rewrite_edf(
    path: Path,
    original: Path,
    numbers: Sequence[int],
    values: Rows,
    annotations: Sequence[Annotation],
) -> None:
    """Copy an EDF file with new values in some signals. All else stays the same to the bit."""
    edf = _read_edf(original)
    with tempfile.TemporaryFile(dir=path.parent) as spool:
        columns = values.into(np.memmap(spool, float, "w+", shape=values.shape, order="F")).T
        for number, column in zip(numbers, columns, strict=True):
            signal = edf.signals[number]
            data = column / _edf_scale(signal)
            low, high = signal.physical_range
            half_step = (high - low) / (signal.digital_max - signal.digital_min) / 2
            fits = low - half_step < data.min() and data.max() < high + half_step
            if not np.array_equal(column, signal.data * _edf_scale(signal)):
                signal.update_data(data.clip(low, high) if fits else data, keep_physical_range=fits)
    if annotations:
        edf = _annotated_edf(edf, annotations, edf.signals[numbers[0]].sampling_frequency)
    edf.write(path)


def _annotated_edf(edf: Any, annotations: Sequence[Annotation], sfreq: float) -> Any:
    """Return the file with more annotations, as EDF+ if it was plain EDF."""
    import edfio

    if not edf.is_continuous:  # New annotations would replace the times of its records.
        listed = ", ".join(f"{text} at rows {a}–{b - 1}" for a, b, text in annotations)
        warn(f"An EDF+D file with gaps takes no more annotations: {listed}.", DataWarning)
        return edf
    marks = [edfio.EdfAnnotation(a / sfreq, (b - a) / sfreq, text) for a, b, text in annotations]
    if edf.reserved.startswith("EDF+"):
        edf.add_annotations(marks)
        return edf
    plus = edfio.Edf(
        edf.signals,
        starttime=edf.starttime,
        data_record_duration=edf.data_record_duration,
        annotations=[*edf.annotations, *marks],
    )
    with suppress(edfio.AnonymizedDateError):
        plus.startdate = edf.startdate
    # EDF+ begins these two fields with subfields of its own, and takes free text after them.
    for name in ("local_patient_identification", "local_recording_identification"):
        old, blank = getattr(edf, name), getattr(plus, name)
        if edf.local_recording_identification.startswith("Startdate "):
            setattr(plus, name, old)
        else:
            text = old.encode("ascii", "replace").decode()
            setattr(plus, name, f"{blank} {text}"[:_TEXT_FIELD])
    return plus


def _record_duration(length: int, sfreq: float, suffix: str) -> float:
    """Find records that divide the recording exactly, so that it need not be padded."""
    for samples in sorted(range(1, round(60 * sfreq) + 1), key=lambda n: abs(np.log(n / sfreq))):
        if length % samples == 0 and len(repr(samples / sfreq)) <= _NUMBER_FIELD:
            return samples / sfreq
    raise InputError(
        f"A {suffix} file cannot hold exactly {length:,} samples at {sfreq:g} Hz; write FIF."
    )


def _write_edf(path: Path, raw: Any) -> None:
    """Write EDF or BDF. MNE's own export pads to whole seconds and shares one range."""
    import edfio

    wide = path.suffix.lower() == ".bdf"
    file_type, signal_type = (edfio.Bdf, edfio.BdfSignal) if wide else (edfio.Edf, edfio.EdfSignal)
    sfreq, limit = raw.info["sfreq"], 2**23 if wide else 2**15
    signals: list[Any] = []
    for number, kind in enumerate(raw.get_channel_types()):
        name, (unit, scale) = raw.ch_names[number], _raw_unit(raw.info["chs"][number], kind)
        if len(name) > _NAME_FIELD or not name.isascii():
            raise InputError(
                f"{path.suffix} names have 16 ASCII characters, unlike {name!r}; write FIF."
            )
        data = raw.get_data([number])[0] * scale
        if not np.isfinite(data).all():
            raise InputError(f"{path.suffix} cannot hold the NaN that {name!r} has; write FIF.")
        if unit == "µV" and np.abs(data).max() >= _WIDEST:
            data, unit = data / scale, "V"
        if np.abs(data).max() >= _WIDEST:
            raise InputError(
                f"{path.suffix} cannot hold values as large as {name!r} has; write FIF."
            )
        whole = np.all(data == np.round(data)) and np.abs(data).max() < limit
        span = (-limit, limit - 1) if whole else None
        unit = unit.replace("µ", "u")
        signals.append(
            signal_type(data, sfreq, label=name, physical_dimension=unit, physical_range=span)
        )
    marks = [
        edfio.EdfAnnotation(mark["onset"] - raw.first_time, mark["duration"], mark["description"])
        for mark in raw.annotations
    ]
    start = raw.info["meas_date"]
    dated = start is not None and 1985 <= start.year <= 2084  # The years that EDF can hold.
    file_type(
        signals,
        annotations=marks,
        recording=edfio.Recording(startdate=start.date()) if dated else None,
        starttime=start.time() if dated else None,
        data_record_duration=_record_duration(raw.n_times, sfreq, path.suffix),
    ).write(path)


def _new_raw(
    source: Source, kept: Sequence[int], changed: Sequence[int], merged: Rows, sfreq: float
) -> Any:
    """Make a recording of a table or an array, whose signals are taken as EEG in µV."""
    import mne

    columns = [source.columns[number] for number in kept]
    types = [
        column.type if column.type in _MNE_TYPES else "eeg" if number in changed else "misc"
        for number, column in zip(kept, columns, strict=True)
    ]
    info = mne.create_info([column.name for column in columns], sfreq, types)
    scales = [_raw_unit(channel, kind)[1] for channel, kind in zip(info["chs"], types, strict=True)]
    return mne.io.RawArray((np.asarray(merged) / scales).T, info, verbose="error")


def _changed_raw(
    original: Path, source: Source, kept: list[int], changed: list[int], merged: Rows, spool: Path
) -> Any:
    """Load a recording into the file `spool`, and put the new values in."""
    raw = _read_raw(original, preload=spool)
    if raw.n_times != len(merged):
        raise InputError(
            f"{original.name} has channels that are sampled faster than those that were read, "
            "which only EDF can hold side by side; write an .edf file."
        )
    if original.suffix.lower() == ".edf":  # MNE scales µV and mV, and takes any other unit as V.
        scales = [1e6 if source.columns[number].unit == "µV" else 1 for number in changed]
    else:
        types = raw.get_channel_types()
        scales = [_raw_unit(raw.info["chs"][number], types[number])[1] for number in changed]
    places = [kept.index(number) for number in changed]
    for start, stop in spans(0, *merged.shape):
        raw[changed, start:stop] = (merged[start:stop, places] / scales).T
    return raw


def write_recording(
    path: Path,
    source: Source,
    kept: list[int],
    changed: list[int],
    merged: Rows,
    sfreq: float,
    original: Path | None,
    annotations: Sequence[Annotation],
) -> None:
    """Write `merged`, the `kept` columns of a file in which those numbered `changed` are new."""
    suffix = path.suffix.lower()
    require("mne", f"Writing {suffix} files")
    if helper := {".vhdr": "pybv", ".set": "eeglabio"}.get(suffix):
        require(helper, f"Writing {suffix} files")
    # Beside the output, because the system's own scratch folder may be held in memory.
    with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as folder:
        if original:
            raw = _changed_raw(original, source, kept, changed, merged, Path(folder) / "spool")
        else:
            raw = _new_raw(source, kept, changed, merged, sfreq)
        if annotations:
            starts, stops, texts = map(np.array, zip(*annotations, strict=True))
            # MNE's BrainVision writer rounds times down, so they must not fall short of a sample.
            margin = 1e-3 if suffix == ".vhdr" else 0
            onsets, durations = (np.array([starts, stops - starts]) + margin) / sfreq
            raw.annotations.append(onsets + raw.first_time, durations, texts)
        if suffix == ".fif":
            precision = "single" if raw.orig_format in ("single", "short") else "double"
            raw.save(path, fmt=precision, verbose="error")
        elif suffix in (".edf", ".bdf"):
            _write_edf(path, raw)
        else:
            raw.export(path, verbose="error")

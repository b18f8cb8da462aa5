"""EDF and BDF, with their + forms (edfplus.info/specs). MNE reads the signals.

It does not tell their units or rates, nor where the records lie in time, so the header and the
annotations are read here too.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from .._columns import microvolts, typed
from .._data import Annotation, Change, Column, Source, spans, unique
from .reading import Content, describe, events, named

# The sizes of the header's fields, and of each signal's.
_PARTS = {"version": 8, "patient": 80, "recording": 80, "date": 8, "time": 8, "bytes": 8}
_PARTS |= {"form": 44, "records": 8, "seconds": 8, "signals": 4}
_FIELDS = {"label": 16, "transducer": 80, "unit": 8, "low": 8, "high": 8, "least": 8, "most": 8}
_FIELDS |= {"filter": 80, "samples": 8, "reserved": 32}
_ANNOTATIONS = re.compile("[EB]DF Annotations")
_TIMED_LIST = re.compile(rb"([+-][\d.]+)(?:\x15([\d.]+))?\x14([^\0]*)")


def _number(field: str) -> float:
    return float(field.partition("\0")[0].replace(",", "."))


def _calibration(signal: dict[str, str]) -> tuple[float, float]:
    """Return the gain and the offset from digital to physical values, by MNE's rules."""
    low, high, least, most = (_number(signal[name]) for name in ("low", "high", "least", "most"))
    gain = (high - low or 1) / (most - least or 1)
    return gain, low - gain * least


def _limit(value: float, outwards: Callable[[float], int], label: str) -> str:
    """Spell a physical limit as closely as its field allows."""
    for digits in range(6, -1, -1) if math.isfinite(value) else ():
        text = f"{outwards(value * 10**digits) / 10**digits:.{digits}f}"
        if len(text) <= _FIELDS["low"]:
            return text
    found = "NaN" if math.isnan(value) else f"{value:g}"
    raise InputError(f"EDF and BDF cannot hold the {found} of {label.strip()!r}; write FIF.")


def _ascii(names: Sequence[str], values: Sequence[object]) -> dict[str, str]:
    texts = (str(value).replace("µ", "u").encode("ascii", "replace").decode() for value in values)
    return dict(zip(names, texts, strict=True))


class _Edf:
    """The header's fields as text, and the records of the file at `path`, or else blank ones."""

    def __init__(self, name: str, parts: dict[str, str], path: Path | None = None) -> None:
        self.name, self.parts, self.path = name, parts, path
        self.signals: list[dict[str, str]] = []
        self.width = 3 if name == "BDF" else 2  # The bytes in a sample.
        self.top = 2 ** (8 * self.width - 1)
        self.seconds = _number(parts["seconds"]) or 1

    @classmethod
    def read(cls, path: Path) -> "_Edf":
        with path.open("rb") as file:
            parts = {name: file.read(size).decode("latin-1") for name, size in _PARTS.items()}
            edf = cls(path.suffix[1:].upper(), parts, path)
            edf.signals = [{} for _ in range(int(_number(parts["signals"])))]
            for name, size in _FIELDS.items():
                for signal in edf.signals:
                    signal[name] = file.read(size).decode("latin-1")
        return edf

    def places(self) -> list[slice]:
        """Return each signal's bytes in a record."""
        ends = np.cumsum([self.width * int(_number(s["samples"])) for s in self.signals]).tolist()
        return list(map(slice, [0, *ends], ends))

    def records(self) -> Array:
        """Return the records as rows of bytes."""
        start, size = 256 * (len(self.signals) + 1), self.places()[-1].stop
        if self.path is None:
            return np.broadcast_to(np.uint8(0), (int(self.parts["records"]), size))
        count = (self.path.stat().st_size - start) // size
        return np.memmap(self.path, np.uint8, "r", start, (count, size))

    @cached_property
    def lists(self) -> list[list[tuple[bytes, bytes, bytes]]]:
        """Each record's onsets, durations and texts. The first tells when the record starts."""
        pairs = zip(self.signals, self.places(), strict=True)
        parts = [self.records()[:, at] for s, at in pairs if _ANNOTATIONS.match(s["label"])]
        return [_TIMED_LIST.findall(row.tobytes()) for row in np.hstack(parts)] if parts else []

    def pieces(self, sfreq: float) -> tuple[Array, Array]:
        """Return where each unbroken piece starts in the file's time, and in the joined data."""
        firsts = {number: found[0] for number, found in enumerate(self.lists) if found}
        stamps = {n: float(onset) for n, (onset, _, text) in firsts.items() if text[:1] == b"\x14"}
        if not self.parts["form"].startswith(f"{self.name}+D") or not stamps:
            stamps = {0: stamps.get(0, 0.0)}
        clock, joined = np.array(list(stamps.values())), self.seconds * np.array(list(stamps))
        starts = np.abs(np.diff(clock - joined, prepend=np.inf)) > 0.5 / sfreq
        return clock[starts], joined[starts]

    def annotations(self, sfreq: float, channels: Sequence[str]) -> Any:
        """Move annotations to the joined data, those in a gap to its cut, and mark each cut."""
        clock, joined = self.pieces(sfreq)
        ends = [*joined[1:], math.inf]

        def moved(time: float) -> float:
            piece = max(int(np.searchsorted(clock, time, "right")) - 1, 0)
            return min(joined[piece] + time - clock[piece], ends[piece])

        marks: list[Any] = [(t, 0, f"{w} boundary", ()) for t in ends[:-1] for w in ("BAD", "EDGE")]
        for onset, duration, data in (each for found in self.lists for each in found):
            texts = data.decode(errors="replace")  # Many recorders write Latin-1, not UTF-8.
            texts = data.decode("latin-1") if "\ufffd" in texts else texts
            for text in filter(None, texts.split("\x14")):
                start, stop = moved(float(onset)), moved(float(onset) + float(duration or 0))
                label, _, channel = text.partition("@@")  # As MNE writes those of one channel.
                about = (label, (channel,)) if channel in channels else (text, ())
                marks.append((start, round(stop - start, 9), *about))
        onsets, durations, labels, names = zip(*marks, strict=True) if marks else [()] * 4
        return mne.Annotations(onsets, durations, labels, ch_names=names)

    def add(self, label: str, unit: str, limits: Sequence[object], samples: int, band: str) -> None:
        """Add a signal to the header."""
        values = label, "", unit, *limits, -self.top, self.top - 1, band, samples, ""
        self.signals.append(_ascii(list(_FIELDS), values))
        count = len(self.signals)
        self.parts |= {"signals": str(count), "bytes": str(256 * (count + 1))}

    def _annotate(self, annotations: Sequence[Annotation], sfreq: float, count: int) -> Array:
        """Add one more signal of annotations to the header, and return its bytes by record."""
        rows, (clock, joined) = [""] * count, self.pieces(sfreq)
        self.parts["records"] = str(count)  # It may be -1, which EDF+ does not allow.

        def spelled(time: float) -> str:
            return np.format_float_positional(time, 9, trim="-")

        if not self.lists:  # The file becomes EDF+, which starts two fields in a fixed way.
            rows = [f"+{spelled(record * self.seconds)}\x14\x14\0" for record in range(count)]
            self.parts["form"], date = f"{self.name}+C", "X"
            with suppress(ValueError):
                date = f"{datetime.strptime(self.parts['date'], '%d.%m.%y'):%d-%b-%Y}".upper()
            if not self.parts["recording"].startswith("Startdate "):
                self.parts["patient"] = f"X X X X {self.parts['patient']}"
                self.parts["recording"] = f"Startdate {date} X X X {self.parts['recording']}"
        for start, stop, text in annotations:
            piece = np.searchsorted(joined, (start + 0.5) / sfreq) - 1
            onset = spelled(clock[piece] + start / sfreq - joined[piece])
            duration = f"\x15{spelled((stop - start) / sfreq)}" if stop > start else ""
            record = min(int(start / sfreq / self.seconds), count - 1)
            rows[record] += f"+{onset}{duration}\x14{text}\x14\0"
        data = [row.encode() for row in rows]
        samples = -(-max(map(len, data)) // self.width)
        self.add(f"{self.name} Annotations", "", (-1, 1), samples, "")
        return np.array(data, f"S{samples * self.width}")[:, None].view(np.uint8)

    def write(self, out: Path, change: Change, units: Array | float, sfreq: float) -> None:
        """Write the records with a change, whose values are `units` times the physical ones."""
        places, records = self.places(), self.records()
        signals = [self.signals[number] for number in change.numbers]
        for signal, low, high in zip(signals, change.low / units, change.high / units, strict=True):
            slack = abs(_calibration(signal)[0]) / 2
            bottom, top = sorted(["low", "high"], key=lambda name: _number(signal[name]))
            if not low >= _number(signal[bottom]) - slack:
                signal[bottom] = _limit(low, math.floor, signal["label"])
            if high > _number(signal[top]) + slack:
                signal[top] = _limit(high, math.ceil, signal["label"])
        marks, length = change.annotations, len(change.values) // len(records)
        more = self._annotate(marks, sfreq, len(records)) if marks else records[:, :0]
        fields = [(self.parts[name], size) for name, size in _PARTS.items()]
        fields += [(each[name], size) for name, size in _FIELDS.items() for each in self.signals]
        with out.open("wb") as file:
            file.write("".join(text.ljust(size)[:size] for text, size in fields).encode("latin-1"))
            for start, stop in spans(0, len(records), records.shape[1]):
                block = np.hstack([records[start:stop], more[start:stop]])
                values = change.values[start * length : stop * length] / units
                for number, column in zip(change.numbers, values.T, strict=True):
                    gain, offset = _calibration(self.signals[number])
                    digital = np.rint((column - offset) / gain).clip(-self.top, self.top - 1)
                    data = digital.astype("<i4")[:, None].view(np.uint8)[:, : self.width]
                    block[:, places[number]] = data.reshape(stop - start, -1)
                file.write(block.tobytes())


def _read_raw(path: Path, exclude: Sequence[str]) -> Any:
    options = {"encoding": "latin1", "exclude_after_unique": True, "verbose": "error"}
    return mne.io.read_raw(path, exclude=exclude, **options)


def open_edf(path: Path) -> Source:
    """Open EDF or BDF at the sampling rate that most of its EEG channels have."""
    edf = _Edf.read(path)
    slots = [n for n, signal in enumerate(edf.signals) if not _ANNOTATIONS.match(signal["label"])]
    if not slots or not len(edf.records()):
        raise InputError(f"{path.name} holds no signals.")
    # MNE does not strip the NUL that some recorders pad their labels with.
    others = [signal["label"].strip() for n, signal in enumerate(edf.signals) if n not in slots]
    raw = _read_raw(path, others)
    names = dict(zip(raw.ch_names, unique([n.strip(" \0") for n in raw.ch_names]), strict=True))
    signals = dict(zip(names.values(), (edf.signals[slot] for slot in slots), strict=True))
    units = {name: signal["unit"].strip(" \0") for name, signal in signals.items()}
    rates = {name: _number(signal["samples"]) / edf.seconds for name, signal in signals.items()}
    eeg = [c.name for c in typed([Column(name, unit=units[name]) for name in units]) if not c.type]
    sfreq = Counter(rates[name] for name in eeg or rates).most_common(1)[0][0]
    if faster := [label for label, name in names.items() if rates[name] > sfreq]:
        raw = _read_raw(path, [*others, *faster])
    raw.rename_channels(names.get, verbose="error")
    raw.set_annotations(marks := edf.annotations(sfreq, raw.ch_names), verbose="error")
    transducers = {signal["transducer"].strip(" \0") for signal in signals.values()} - {""}
    raw.info["description"] = "; ".join(f"Transducer: {t}" for t in sorted(transducers)) or None
    factors = dict(zip(raw.ch_names, raw._raw_extras[0]["units"], strict=True))
    triggers = [raw.ch_names[number] for number in mne.pick_types(raw.info, stim=True)]
    slow = [name for name in raw.ch_names if rates[name] < sfreq]
    stated = {name: (units[name], factors[name]) for name in factors if name not in triggers}
    source = describe(path, raw, stated, slow)

    known, columns, scales = {column.name: column for column in source.columns}, [], []
    for name, signal in signals.items():
        column = known.get(name, Column(name, "eeg", units[name]))
        scales.append(column.step * factors.get(name, 1))  # The file's unit, in the column's.
        reason = f"sampled at {rates[name]:g} Hz" if rates[name] != sfreq else ""
        fault = f"{path.name}: {name!r} is {reason}, the rest at {sfreq:g}; leave it out."
        step = abs(scales[-1] * _calibration(signal)[0])
        columns.append(replace(column, reason=reason, fault=fault * (name not in known), step=step))

    def take(numbers: Sequence[int]) -> Any:
        return source.take([raw.ch_names.index(columns[number].name) for number in numbers])

    def patch(out: Path, change: Change) -> None:
        if other := next((columns[n] for n in change.numbers if columns[n].reason), None):
            raise InputError(f"{other.name!r} is {other.reason}, so it cannot change; write FIF.")
        placed = replace(change, numbers=[slots[number] for number in change.numbers])
        _Edf.read(path).write(out, placed, np.take(scales, change.numbers), sfreq)

    gaps, count = len(edf.pieces(sfreq)[0]) - 1, len(edf.records())
    first = edf.records()[0].copy()  # BioSemi's status bits are set throughout.
    starts = dict(zip(signals, np.array([at.start for at in edf.places()])[slots], strict=True))
    status = edf.width == 3 and any(first[starts[name] + 2] > 1 for name in triggers)
    analogue = ", ".join(name for name in triggers if microvolts(units[name]))
    notes = {
        f"Gaps in time, which are closed and marked as cuts: {gaps:,}.": gaps,
        f"The file is cut short, after {count:,} records.": _number(edf.parts["records"]) > count,
    }
    own = {
        f"the rates of {', '.join(slow)}, which are resampled": slow,
        "the lengths of the gaps": gaps,
        "the annotations that lie outside the data": len(marks) > len(raw.annotations),
        "the amplifier's status bits above the triggers": status,
        f"the unit of {analogue}, which MNE reads as codes": analogue,
    }
    return replace(
        source, columns=columns, take=take, notes=named(notes), patch=patch, own=named(own)
    )


def _record_size(length: int, sfreq: float, name: str) -> tuple[int, str]:
    """Find records that divide the recording, and last a time that eight characters can hold."""
    sizes = [size for size in range(1, round(60 * sfreq) + 1) if length % size == 0]
    for size in sorted(sizes, key=lambda size: abs(math.log(size / sfreq))):
        seconds = f"{size / sfreq:.6f}"[: _PARTS["seconds"]].rstrip("0").rstrip(".")
        if math.isclose(float(seconds), size / sfreq, rel_tol=1e-7):
            return size, seconds
    raise InputError(f"{name} cannot hold exactly {length:,} samples at {sfreq:g} Hz; write FIF.")


def write_edf(out: Path, content: Content) -> None:
    """Write a new file. MNE's own export pads to whole seconds, and shares one range."""
    info, name = content.mne.info, out.suffix[1:].upper()
    size, seconds = _record_size(len(content.values), info["sfreq"], name)
    start, who = info["meas_date"], info["subject_info"] or {}
    start = start if start and 1985 <= start.year <= 2084 else None  # The years that EDF holds.
    born, day = (f"{d:%d-%b-%Y}".upper() if d else "X" for d in (who.get("birthday"), start))
    person = "_".join(filter(None, map(who.get, ("first_name", "middle_name", "last_name"))))
    patient = who.get("his_id"), "XMF"[who.get("sex") or 0], born, person
    values = (
        *("0", " ".join((part or "X").replace(" ", "_") for part in patient)),
        f"Startdate {day} X X X",
        *(f"{start:%d.%m.%y %H.%M.%S}" if start else "01.01.85 00.00.00").split(),
        *(256, "", len(content.values) // size, seconds, 0),
    )
    edf = _Edf(name, _ascii(list(_PARTS), values))
    edf.parts |= {"version": "\xffBIOSEMI", "form": "24BIT"} if name == "BDF" else {}
    band = f"HP:{info['highpass']:g}Hz LP:{info['lowpass']:g}Hz"
    change = Change.of(range(len(content.columns)), content.values, events(content.mne))
    for number, column in enumerate(content.columns):
        low, high = change.low[number], change.high[number]
        if change.whole[number] and high - low < 2 * edf.top:  # Codes and counts stay exact.
            low = -edf.top if -edf.top <= low <= high < edf.top else low
            high = low + 2 * edf.top - 1
        bottom = _limit(low, math.floor, column.name)
        top = _limit(high + (high == low), math.ceil, column.name)
        edf.add(column.name, column.unit, (bottom, top), size, band)
    edf.write(out, change, 1.0, info["sfreq"])

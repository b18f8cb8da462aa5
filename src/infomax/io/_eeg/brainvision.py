"""BrainVision's three files: the header (.vhdr), the markers (.vmrk) and the data."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import mne
import numpy as np

from .._data import Annotation, Change, Rows, Source
from .reading import CUT, Content, describe, with_triggers

_TYPES = {"INT_16": "<i2", "INT_32": "<i4", "IEEE_FLOAT_32": "<f4"}
_START = (
    "Brain Vision Data Exchange {} File, Version 1.0\n\n[Common Infos]\nCodepage=UTF-8\nDataFile=\n"
)
_NO_MARKERS = _START.format("Marker") + "\n[Marker Infos]\nMk1=New Segment,,1,1,0{}\n"


def _read(path: Path) -> str:
    """Return text that is written back to the byte, whatever its code page."""
    return path.read_bytes().decode(errors="surrogateescape")


def _entry(text: str, key: str) -> str:
    found = re.search(rf"^{key}\s*=(.*)", text, re.M | re.I)
    return found[1].strip() if found else ""


def _with(text: str, **entries: str) -> str:
    for key, value in entries.items():
        found = re.search(rf"^{key}\s*=[^\r\n]*", text, re.M | re.I)
        text = text.replace(found[0], f"{key}={value}", 1) if found else text
    return text


def _escaped(text: str) -> str:
    return text.replace(",", r"\1")


def open_brainvision(path: Path) -> Source:
    """Open a .vhdr file. MNE knows few spellings of its units, so those are read here too."""
    raw, header = mne.io.read_raw(path, verbose="error"), _read(path)
    stated = {}
    for number, channel in enumerate(raw.info["chs"], 1):
        unit = [*_entry(header, f"Ch{number}").split(","), "", ""][3] or "µV"
        unit = re.sub("[\udc80-\udcff]+(?=C)", "°", unit).replace("\udcb5", "µ")  # From Latin-1.
        stated[channel["ch_name"]] = unit.replace("n/a", ""), channel["range"]
    comment = header.partition("[Comment]")[2].strip().replace("\udcb5", "µ")
    raw.info["description"] = comment.encode(errors="replace").decode() or None
    source = describe(path, raw, stated)
    # MNE calls a channel miscellaneous for want of a unit that it knows, or of coordinates.
    kinds = {"": "", "µV": "eeg"}
    columns = [
        replace(c, type=kinds.get(c.unit, "misc")) if c.type == "misc" else c
        for c in source.columns
    ]
    places = path.parent / _entry(header, "MarkerFile"), path.with_suffix(".vmrk")
    markers = [place for place in places if place.is_file()][:1]

    def patch(out: Path, change: Change) -> None:
        text, dtype = header, _TYPES.get(_entry(header, "BinaryFormat"))
        if not change.numbers:
            shutil.copyfile(raw.filenames[0], out.with_suffix(".eeg"))
        else:
            if not dtype:  # The data were text.
                text = _with(text, DataFormat="BINARY")
                text = re.sub(
                    r"(?i)(?=\[Channel Infos\])", "[Binary Infos]\nBinaryFormat=\n\n", text
                )
            if not dtype or change.clips(source, dtype):
                text, dtype = _with(text, BinaryFormat="IEEE_FLOAT_32"), "<f4"
            values = source.merged(change.numbers, change.values)
            by_channel = _entry(header, "DataOrientation") == "VECTORIZED"
            write_samples(
                out.with_suffix(".eeg"), values, [c.step for c in columns], dtype, by_channel
            )
        _write_texts(
            out, text, _read(markers[0]) if markers else _NO_MARKERS.format(""), change.annotations
        )

    return replace(source, columns=columns, patch=patch, companions=(*source.companions, *markers))


def write_samples(
    path: Path, values: Rows, steps: Sequence[float], dtype: str, by_channel: bool = False
) -> None:
    """Write bare numbers, in multiples of each channel's step, sample after sample by default."""
    with path.open("wb") as file:
        for rows, block in values.blocks():
            stored = (np.rint(block / steps) if "i" in dtype else block / steps).astype(dtype)
            for number, part in enumerate(stored.T if by_channel else [stored]):
                file.seek((number * len(values) + rows.start) * (part.nbytes // len(part)))
                file.write(part.tobytes())


def _write_texts(out: Path, header: str, markers: str, annotations: Sequence[Annotation]) -> None:
    """Write the header and the markers, naming the files beside them, with more markers."""
    ending = "\r\n" if "\r\n" in markers else "\n"
    last = max(map(int, re.findall(r"^Mk(\d+)=", markers, re.M)), default=0)
    lines = []
    for number, (start, stop, text) in enumerate(annotations, last + 1):
        # With this type, MNE and Analyzer both reject the stretch.
        kind = "New Segment" if CUT.match(text) else "Comment"
        kind = "Bad Interval" if text.lower().startswith("bad") else kind
        fields = map(_escaped, text.split("/", 1) if "/" in text else (kind, text))
        lines.append(f"{ending}Mk{number}={','.join(fields)},{start + 1},{stop - start},0")
    end = re.search(r"(?ims).*^(Mk\d+=|\[Marker Infos\])[^\r\n]*", markers)
    markers = markers.replace(end[0], end[0] + "".join(lines), 1) if end else markers
    if not _entry(header, "MarkerFile"):
        header = re.sub(
            r"(?im)^(DataFile.*\n)", r"\1MarkerFile=\n", re.sub(r"(?im)^MarkerFile.*\n", "", header)
        )
    for path, text in ((out, header), (out.with_suffix(".vmrk"), markers)):
        text = _with(text, DataFile=f"{out.stem}.eeg", MarkerFile=f"{out.stem}.vmrk")
        path.write_bytes(text.encode(errors="surrogateescape"))


def write_brainvision(out: Path, content: Content) -> None:
    """Write a new recording. MNE's own export renames markers, and moves some by a sample."""
    info, columns = content.mne.info, content.columns
    header = _START.format("Header") + (
        f"DataFormat=BINARY\nDataOrientation=MULTIPLEXED\nNumberOfChannels={len(columns)}\n"
        f"SamplingInterval={1e6 / info['sfreq']}\n\n"
        "[Binary Infos]\nBinaryFormat=IEEE_FLOAT_32\n\n[Channel Infos]\n"
    )
    for number, column in enumerate(columns, 1):
        header += f"Ch{number}={_escaped(column.name)},,1,{_escaped(column.unit) or 'n/a'}\n"
    places = np.nan_to_num([channel["loc"][:3] for channel in info["chs"]])
    # MNE takes a channel without coordinates for no EEG, so they are written for all or for none.
    if (
        "eeg" in content.mne
        and places[mne.pick_types(info, eeg=True, exclude=())].any(axis=1).all()
    ):
        header += "\n[Coordinates]\n"
        for number, (x, y, z) in enumerate(1000 * places, 1):
            theta, phi = np.degrees(np.arctan2([np.hypot(x, y), y], [z, x]))
            header += f"Ch{number}={np.linalg.norm([x, y, z]):.8g},{theta:.8g},{phi:.8g}\n"
    write_samples(out.with_suffix(".eeg"), content.values, [1] * len(columns), "<f4")
    markers = _NO_MARKERS.format(
        f",{info['meas_date']:%Y%m%d%H%M%S%f}" if info["meas_date"] else ""
    )
    _write_texts(
        out,
        header.replace(", Version", " Version"),
        markers,
        with_triggers(content, "Stimulus/S{:3}"),
    )

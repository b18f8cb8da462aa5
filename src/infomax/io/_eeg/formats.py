"""Open a recording of any format, write one, and check that it reads back the same."""

import math
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ..._core.errors import InputError
from .._columns import listed, typed
from .._data import Source, suffix_of
from .brainvision import open_brainvision, write_brainvision
from .edf import open_edf, write_edf
from .eeglab import open_eeglab, write_eeglab_set
from .fif import open_fif, write_fif
from .reading import MARKER_TYPE, Content, describe, events

_OWN = {
    **dict.fromkeys((".edf", ".bdf"), (open_edf, write_edf)),
    **dict.fromkeys((".fif", ".fif.gz"), (open_fif, write_fif)),
    ".vhdr": (open_brainvision, write_brainvision),
    ".set": (open_eeglab, write_eeglab_set),
}
# By the file's name, those of MNE's readers that `read_raw` does not find or cannot call.
_READERS: dict[str, Callable[..., Any]] = {
    r"\.(raw|egi)$": lambda path: mne.io.read_raw_egi(path),
    r"\.ns[1-6]$": lambda path: mne.io.read_raw_nsx(path),
    r"\.data$": lambda path: mne.io.read_raw_nicolet(path, "eeg"),
    r"\.ncs$": lambda path: mne.io.read_raw_neuralynx(path.parent),
    r"^[ce],rf": lambda path: mne.io.read_raw_bti(path),
}
_FLOAT32 = 2.0**-22  # Two roundings to float32, of the value and of FIF's calibration.
_FACETS: dict[str, Callable[[Any], Any]] = {
    "the date": lambda inst: str(inst.info["meas_date"])[:10] not in ("None", "1985-01-01"),
    "the header's notes": lambda inst: inst.info["description"],
    "the subject's details": lambda inst: any(
        value and value != "X" for value in (inst.info["subject_info"] or {}).values()
    ),
    "the filters' settings": lambda inst: (
        (inst.info["highpass"], inst.info["lowpass"]) != (0, inst.info["sfreq"] / 2)
    ),
    "the marks of bad channels": lambda inst: inst.info["bads"],
    "the projectors": lambda inst: inst.info["projs"],
    "the sensors' positions": lambda inst: any(
        np.nan_to_num(c["loc"][:3]).any() for c in inst.info["chs"]
    ),
    "the annotations' channels": lambda inst: (
        inst.annotations and any(map(len, inst.annotations.ch_names))
    ),
}


def open_recording(path: Path) -> Source:
    """Open a file or a folder that MNE reads."""
    suffix = suffix_of(path)
    if suffix in _OWN:
        source = _OWN[suffix][0](path)
    else:
        readers = (_READERS[name] for name in _READERS if re.search(name, path.name, re.I))
        try:
            with mne.use_log_level("error"):
                raw = next(readers, mne.io.read_raw)(path)
        except ValueError as error:
            if "Unsupported file type" not in str(error):
                raise
            raise InputError(
                f"{path.name} is in a format that infomax does not read; save a recording as "
                "EDF or FIF, and other numbers as CSV or .npy."
            ) from error
        source = describe(path, raw)
    source.take(source.readable[:1])[source.n_rows - 1 :]  # A file that is cut short fails here.
    return source


def _instead(out: Path, content: Content) -> str:
    """Name a format to write where this one fails. FIF holds the most, but not all text."""
    names = content.mne.ch_names
    if not suffix_of(out).startswith(".fif") and all(map(str.isascii, names)):
        return "FIF"
    if isinstance(content.mne, mne.BaseEpochs):
        return "the recording's own format"
    return ".set" if suffix_of(out) == ".vhdr" else ".vhdr"


def write_recording(out: Path, content: Content) -> None:
    """Write a new file, in the format that the suffix names."""
    suffix, advice = suffix_of(out), f"write {_instead(out, content)}."
    if not out.name.endswith(suffix) and suffix not in (".edf", ".bdf"):
        raise InputError(f"MNE would not open {out.name}; spell {suffix} in lower case.")
    if isinstance(content.mne, mne.BaseEpochs) and not suffix.startswith(".fif"):
        raise InputError(f"A new {suffix} file would lose the epochs' events; {advice}")
    foreign = [name for name in content.mne.ch_names if not name.isascii()]
    if foreign and suffix not in (".vhdr", ".set"):
        raise InputError(f"{out.name} can hold only ASCII names, unlike {foreign[0]!r}; {advice}")
    _OWN[suffix][1](out, content)


def _difference(new: Source, content: Content) -> str:
    """Say how a file differs from what it should hold, by more than its format's precision."""
    columns = [new.columns[number] for number in new.readable]
    rate = math.isclose(new.sfreq or 0, content.mne.info["sfreq"], rel_tol=_FLOAT32)
    if not rate or (new.n_rows, len(columns)) != content.values.shape:
        return "change the number of channels or samples, or their rate"
    for column, old in zip(columns, content.columns, strict=True):
        if column.name != old.name:
            return f"rename {old.name!r}"
    rounded = getattr(new.mne, "orig_format", "") in ("short", "int")
    steps = np.array([0.501 * column.step * rounded for column in columns])
    codes = np.array([column.type == "stim" for column in content.columns])
    found, skipped = new.take(new.readable), np.zeros((new.n_rows, 1), bool)
    for start, stop, text in [] if new.epoched else events(new.mne):
        skipped[start:stop] |= text == "BAD_ACQ_SKIP"  # FIF stores no samples there.
    for rows, wanted in content.values.blocks():
        slack = np.nan_to_num(np.where(codes, 1e-6, steps + _FLOAT32 * np.abs(wanted)))
        right = np.isclose(found[rows], wanted, 0, slack, equal_nan=True) | skipped[rows]
        wrong = ~right.all(axis=0)
        if wrong.any():
            return f"change the values of {columns[wrong.argmax()].name!r}"
    if new.epoched:
        return "" if np.array_equal(new.mne.events, content.mne.events) else "change the events"
    there, due = (
        Counter((row, MARKER_TYPE.sub("", text)) for row, _, text in events(inst))
        for inst in (new.mne, content.mne)
    )
    return next(
        (f"lose or move the event {text!r} at sample {row}" for row, text in due - there), ""
    )


def checked(out: Path, content: Content) -> list[str]:
    """Read a file back, refuse it if values or events have changed, and name what it lacks."""
    other = _instead(out, content)
    try:
        new = open_recording(out)
    except Exception as error:  # Each of MNE's readers has its own errors.
        raise InputError(f"{out.name} would not read back ({error}); write {other}.") from error
    if difference := _difference(new, content):
        raise InputError(f"Writing {out.name} would {difference}; write {other}.")
    lacking = [name for name, facet in _FACETS.items() if facet(content.mne) and not facet(new.mne)]
    found = {column.name: column for column in typed(new.columns)}
    lost = {
        "units": [(c, c.unit) for c in content.columns if c.unit not in ("", found[c.name].unit)],
        "types": [
            (c, c.type)
            for c in content.columns
            if c.type != found[c.name].type.replace("auxiliary", "misc") and c.type != "eeg"
        ],
    }
    return lacking + [
        f"the {what} of {listed([f'{column.name} ({value})' for column, value in pairs])}"
        for what, pairs in lost.items()
        if pairs
    ]

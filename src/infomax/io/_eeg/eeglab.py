"""EEGLAB's data sets: a MATLAB file (.set), whose samples may lie in a second file (.fdt)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np
from eeglabio.raw import export_set
from pymatreader import read_mat
from scipy.io import loadmat

from .._data import Annotation, Change, Source
from .._matlab import is_hdf5, patch_mat
from .brainvision import write_samples
from .reading import Content, describe, with_triggers

_TYPES = ("eeg", "eog", "ecg", "emg", "stim", "seeg", "ecog", "dbs")  # Those in µV, and codes.
_OWN = {"urevent": "urevent", "history": "the history", "icaweights": "EEGLAB's ICA"}


def _fields(path: Path) -> dict[str, Any]:
    """Return the data set's fields, each array of structs as a mapping to lists."""
    content = read_mat(path)
    return dict(content.get("EEG", content))


def open_eeglab(path: Path) -> Source:
    """Open a continuous or an epoched data set."""
    fields = _fields(path)
    epoched, data = fields.get("trials", 1) > 1, fields["data"]
    inst = (mne.read_epochs_eeglab if epoched else mne.io.read_raw_eeglab)(path, verbose="error")
    if epoched and isinstance(fields.get("epoch"), dict):  # MNE keeps one event of each epoch.
        import pandas as pd

        table = {
            k: [np.array(v, object).tolist() for v in each] for k, each in fields["epoch"].items()
        }
        with mne.use_log_level("error"):
            inst.metadata = pd.DataFrame(table)
    kinds = zip(inst.ch_names, inst.get_channel_types(), strict=True)
    source = describe(path, inst, {name: ("µV" * (kind != "stim"), 1e-6) for name, kind in kinds})
    places = [path.parent / data, path.with_suffix(".fdt")] if isinstance(data, str) else []
    samples = [place for place in places if place.is_file()][:1]
    event = fields.get("event")
    extra = (
        [n for n in event if n not in ("type", "latency", "duration")]
        if isinstance(event, dict)
        else []
    )
    own = [text for name, text in _OWN.items() if np.size(np.array(fields.get(name, []), object))]
    own += [f"the events' fields {', '.join(extra)}"] * bool(extra and not epoched)

    def patch(out: Path, change: Change) -> None:
        new: dict[str, Any] = {"filename": out.name}
        if samples:
            values = source.merged(change.numbers, change.values)
            write_samples(out.with_suffix(".fdt"), values, [1] * values.shape[1], "<f4")
            new["data"] = new["datfile"] = f"{out.stem}.fdt"
        else:  # Channels × times × epochs.
            new["data"] = np.array(data, np.result_type(data, "f4"), order="F", ndmin=2)
            new["data"].T.reshape(source.n_rows, -1)[:, change.numbers] = np.asarray(change.values)
        if change.numbers:
            new["icaact"] = np.empty((0, 0))  # EEGLAB would rebuild the data from stale sources.
        if change.annotations:
            new["event"] = _more_events(path, change.annotations)
        patch_mat(out, path, new | {f"EEG/{name}": value for name, value in new.items()})

    # Events are added only where there is a list of them that SciPy can write.
    closed = epoched or "event" not in fields or is_hdf5(path)
    return replace(
        source, patch=patch, own=tuple(own), companions=tuple(samples), annotatable=not closed
    )


def _more_events(path: Path, annotations: Sequence[Annotation]) -> Any:
    """Return the events with new ones among them, whose other fields are empty."""
    content = loadmat(path, mat_dtype=True, variable_names=["EEG", "event"])
    old = (content["EEG"][0, 0] if "EEG" in content else content)["event"].ravel()
    rows = [dict(zip(old.dtype.names, event, strict=True)) for event in old]
    rows += [
        {"type": text, "latency": a + 1.0, "duration": float(b - a)} for a, b, text in annotations
    ]
    names = list(dict.fromkeys(name for row in rows for name in row))
    events = np.empty((1, len(rows)), [(name, object) for name in names])
    rows.sort(key=lambda row: np.sum(row["latency"]))
    for name in names:
        for number, row in enumerate(rows):
            events[name][0, number] = row.get(name, 0.0 if name == "duration" else np.empty((0, 0)))
    return events


def write_eeglab_set(out: Path, content: Content) -> None:
    """Write a new data set. MNE's own export drops the types of channels, and triggers."""
    info, marks = content.mne.info, with_triggers(content, "{}")
    starts, stops, texts = zip(*marks, strict=True) if marks else [()] * 3
    onsets, ends = np.array([starts, stops]) / info["sfreq"]
    # EEGLAB's x points to the nose and its y to the left.
    places = np.array([channel["loc"][[1, 0, 2]] for channel in info["chs"]]) * [1, -1, 1]
    export_set(
        str(out),
        np.asarray(content.values).T / 1e6,  # It takes volts.
        info["sfreq"],
        info.ch_names,
        places if np.nan_to_num(places).any() else None,
        [texts, onsets, ends - onsets] if marks else None,
        ch_types=[(c.type if c.type in _TYPES else "misc").upper() for c in content.columns],
    )

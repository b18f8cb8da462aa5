"""Real problems for ICA: every person, single runs, other references, fewer channels, patches.

The solver's schedule was chosen on `TUNED` alone, so `HELD_OUT` shows what new data may expect.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from mne import read_epochs_eeglab
from mne.filter import filter_data

import infomax as im
from tests.mixtures import mir

from . import data


@dataclass(frozen=True)
class Problem:
    """A recording, and the same with one rounding step of noise added before any filter."""

    x: np.ndarray
    dithered: np.ndarray
    rank: int | None = None

    def white(self, x):
        mean, matrix = data.whitener(self.x, self.rank)
        return (x - mean) @ matrix.T

    def from_white(self, unmixing):
        """Return the unmixing of the channels, given that of the whitened data."""
        return unmixing @ data.whitener(self.x, self.rank)[1]

    def mir(self, unmixing):
        """Score an unmixing of the channels on dithered data, so that rounding earns nothing."""
        back = np.linalg.pinv(data.whitener(self.x, self.rank)[1])
        return mir(unmixing @ back, self.white(self.dithered))


def _filtered(runs, steps, sfreq, change=lambda x: x, rank=None):
    rng = np.random.default_rng(0)
    dithered = [x + steps * rng.uniform(-0.5, 0.5, x.shape) for x in runs]

    def joined(parts):
        parts = [filter_data(x.T, sfreq, 1, None, verbose="error").T for x in parts]
        return change(np.vstack(parts))

    return Problem(joined(runs), joined(dithered), rank)


def motor(person, runs=(1, 2, 3, 4), change=lambda x: x, rank=None):
    read = [data.read_edf(data.DATA / "eeg-motor" / f"{person}R0{run}.edf") for run in runs]
    parts = [x[: np.flatnonzero(x.any(axis=1))[-1] + 1] for x, _ in read]
    return _filtered(parts, read[0][1], 160, change, rank)


def average_reference(x):
    return x - x.mean(axis=1, keepdims=True)


def ear_reference(x):
    """Refer to the mean of T9 and T10, and drop those two."""
    return np.delete(x - x[:, 42:44].mean(axis=1, keepdims=True), [42, 43], axis=1)


def arithmetic():
    return Problem(data.recording("arithmetic"), data.recording("arithmetic", dither=True), 18)


def eye_state():
    x = np.loadtxt(data.DATA / "eeg-eye-state" / "eeg-eye-state.csv", delimiter=",", skiprows=1)
    return _filtered([np.delete(x[:, :14], [898, 10386, 11509, 13179], axis=0)], 0.5128, 128)


def eeglab():
    epochs = read_epochs_eeglab(data.DATA / "formats/eeglab_data_epochs_ica.set", verbose="error")
    values = 1e6 * epochs.get_data()
    x = np.hstack(values - values.mean(axis=2, keepdims=True)).T
    return Problem(x, x)


def bdf(name, columns=None):
    recording = im.io.read(data.DATA / "formats" / name, columns)
    # The first sample of the DC-coupled file is a glitch, which a filter would smear.
    x = np.asarray(recording.values)
    return _filtered([x[~im.screen(x).left_out]], 0, recording.sfreq)


def patches(size, count, seed):
    x = data.patches(size, count, seed)
    return Problem(x, x + np.random.default_rng(0).uniform(-0.5, 0.5, x.shape) / 255)


TUNED = {
    "S001": partial(motor, "S001"),
    "S002": partial(motor, "S002"),
    "S004": partial(motor, "S004"),
    "S004, run 3": partial(motor, "S004", [3]),
    "S002, run 4": partial(motor, "S002", [4]),
    "S001, average reference": partial(motor, "S001", change=average_reference, rank=63),
    "S004, 32 channels": partial(motor, "S004", change=lambda x: x[:, ::2]),
    "S002, 22 channels": partial(motor, "S002", change=lambda x: x[:, ::3]),
    "arithmetic": arithmetic,
    "8 × 8 patches": partial(patches, 8, 30_000, 0),
}
HELD_OUT = {
    "S001, run 4": partial(motor, "S001", [4]),
    "S002, ear reference": partial(motor, "S002", change=ear_reference),
    "S001, 32 channels": partial(motor, "S001", change=lambda x: x[:, 1::2]),
    "S004, 16 channels": partial(motor, "S004", change=lambda x: x[:, 2::4]),
    "EEGLAB tutorial": eeglab,
    "eye state": eye_state,
    "DC-coupled": partial(bdf, "dc-coupled.bdf", "A1,A2,C3,C4,F3,Fz,F4,P3,Pz,P4,O1,O2"),
    "BioSemi": partial(bdf, "biosemi-triggers.bdf"),
    "6 × 6 patches": partial(patches, 6, 50_000, 1),
}

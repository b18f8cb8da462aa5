"""`infomax ica` and `infomax clean` as whole processes: start-up, reading, fit and pictures.

`--tables` times only the reading of CSV.
`--long [MINUTES]` times a long EDF and FIF file instead, and measures the memory allocated.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress

import numpy as np
import psutil

from . import data
from .harness import show, timed

EDF = str(data.DATA / "eeg-motor" / "S001R03.edf")
CSV = str(data.DATA / "eeg-eye-state" / "eeg-eye-state.csv")
PYTHON = [sys.executable, "-c"]
INFOMAX = [*PYTHON, "import sys, infomax.cli; sys.exit(infomax.cli.main())"]

MNE_READ = f"""
import mne
raw = mne.io.read_raw({EDF!r}, preload=True)
mne.datasets.eegbci.standardize(raw)
"""
# Picard is several times faster on one thread than on two here, so it is timed on one.
MNE_FIT = """
import picard, threadpoolctl
threadpoolctl.threadpool_limits(1)
raw.set_montage("easycap-M1", on_missing="ignore")
ica = mne.preprocessing.ICA(method="picard", random_state=0).fit(raw.copy().filter(1, None))
ica.save("mne-ica.fif", overwrite=True)
"""
MNE_CLEAN = """
mne.preprocessing.read_ica("mne-ica.fif").apply(raw, exclude=[0]).save("a_raw.fif", overwrite=True)
"""


def run(command):
    """Return the seconds that a process takes, and its most megabytes that are not file cache."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, round(peak / 1e6)


def infomax(*words):
    return run([*INFOMAX, *words, "--force"])


def commands():
    import soundfile

    voices = [soundfile.read(file, 220_000)[0] for file in sorted(data.DATA.glob("speech/*"))]
    soundfile.write("voices.wav", np.column_stack(voices) @ (np.eye(3) + 0.5) / 3, 16_000)
    rows = [
        ("import infomax", *min(run([*PYTHON, "import infomax"]) for _ in range(3))),
        ("infomax --help", *min(run([*INFOMAX, "--help"]) for _ in range(3))),
        ("ica, EDF of 64 channels, no report", *infomax("ica", EDF)),
        ("ica, with the report of 64 components", *infomax("ica", EDF, "--out", "edf")),
        ("MNE with Picard on one thread, no report", *run([*PYTHON, MNE_READ + MNE_FIT])),
        ("clean, EDF to FIF", *infomax("clean", "edf", EDF, "--remove", "0", "--out", "new")),
        ("MNE: read, apply, save", *run([*PYTHON, MNE_READ + MNE_CLEAN])),
        ("clean, EDF to EDF", *infomax("clean", "edf", EDF, "--remove", "0", "--out", "a.edf")),
        ("ica, CSV of 14 channels", *infomax("ica", CSV, "--sfreq", "128", "--out", "csv")),
        ("clean, CSV", *infomax("clean", "csv", CSV, "--remove", "0", "--out", "new")),
        ("ica, three voices", *infomax("ica", "voices.wav", "--out", "wav")),
        ("clean, WAV", *infomax("clean", "wav", "voices.wav", "--remove", "0", "--out", "new")),
    ]
    show("Commands, with start-up", ["job", "seconds", "MB"], rows)


def tables():
    import pandas as pd

    import infomax as im

    rows = []
    for shape in (500, 2), (200_000, 2), (2_000_000, 2), (30_000, 64), (200_000, 32):
        values = np.random.default_rng(0).laplace(size=shape).round(4)
        im.io.write_table("x.csv", {f"E{n}": column for n, column in enumerate(values.T)})
        ours, _ = timed(lambda: im.io.read("x.csv"), 7)
        theirs, _ = timed(lambda: pd.read_csv("x.csv"), 7)
        rows.append((f"{shape[0]:,} × {shape[1]}", ours, theirs, ours / theirs))
    show("Reading CSV, in seconds", ["table", "infomax", "pandas", "×"], rows)


def long_files(minutes):
    """Make 64 channels at 1 kHz from the sources of a real recording, each shifted in time."""
    import edfio

    import infomax as im

    x = data.recording("S001")
    fit, length = im.ica(x, tuning="extended"), minutes * 60_000
    sources, shifts = fit.transform(x), np.random.default_rng(0)
    digital = np.empty((64, length), np.int16)
    for start in range(0, length, len(x)):
        piece = np.column_stack([np.roll(s, shifts.integers(len(x))) for s in sources.T])
        digital[:, start : start + len(x)] = 10 * fit.mixing @ piece[: length - start].T
    signals = [
        edfio.EdfSignal(row / 10, 1000, label=f"E{number}", physical_dimension="uV")
        for number, row in enumerate(digital)
    ]
    edfio.Edf(signals).write("a.edf")
    rows = [
        ("ica, EDF", *infomax("ica", "a.edf", "--out", "fit")),
        ("clean to FIF", *infomax("clean", "fit", "a.edf", "--remove", "0", "--out", "b_raw.fif")),
        ("ica, FIF", *infomax("ica", "b_raw.fif", "--out", "fit")),
    ]
    title = f"64 × {length:,} samples, {8 * digital.size / 1e9:.1f} GB as float64"
    show(title, ["job", "seconds", "MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=int, nargs="?", const=60, metavar="MINUTES")
    parser.add_argument("--tables", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if arguments.long:
            long_files(arguments.long)
        elif arguments.tables:
            tables()
        else:
            commands()
            tables()

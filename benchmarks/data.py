"""The real inputs of the benchmarks, each as samples × channels."""

import os
from pathlib import Path

import numpy as np

import infomax as im

DATA = Path(os.environ.get("INFOMAX_DATA", Path(__file__).parents[2] / "shared" / "data"))
SAMPLING_RATE = {"S001": 160, "S004": 160, "arithmetic": 500}


def read_edf(path):
    """Return the signals and each channel's rounding step, in microvolts."""
    import edfio

    signals = edfio.read_edf(path).signals
    steps = [(s.physical_max - s.physical_min) / (s.digital_max - s.digital_min) for s in signals]
    return np.column_stack([s.data for s in signals]), np.array(steps)


def recording(name, dither=False):
    """Return "S001", "S004" or "arithmetic" without padding.

    The motor runs are high-passed at 1 Hz and joined. `dither` adds uniform noise of one
    rounding step before filtering, so that a score cannot profit from the rounding.
    """
    from mne.filter import filter_data

    rng = np.random.default_rng(0)

    def read(path):
        x, steps = read_edf(path)
        x = x[:90_000] if name == "arithmetic" else x[: np.flatnonzero(x.any(axis=1))[-1] + 1]
        return x + steps * rng.uniform(-0.5, 0.5, x.shape) if dither else x

    if name == "arithmetic":
        return read(DATA / "eeg-arithmetic" / "Subject00_1.edf")
    runs = [read(DATA / "eeg-motor" / f"{name}R0{run}.edf") for run in range(1, 5)]
    return np.vstack([filter_data(x.T, 160, 1, None, verbose="error").T for x in runs])


def whitener(x, rank=None):
    """Return the mean and K for which `(x - mean) @ K.T` is white: symmetric at full rank."""
    variances, axes = np.linalg.eigh(np.cov(x.T, bias=True))
    if rank is None:
        return x.mean(axis=0), (axes / np.sqrt(variances)) @ axes.T
    return x.mean(axis=0), (axes[:, -rank:] / np.sqrt(variances[-rank:])).T


def whitened(name, dither=False):
    """Return the whitened recording that every solver is given."""
    x = recording(name)
    mean, matrix = whitener(x, 18 if name == "arithmetic" else None)
    return ((recording(name, dither=True) if dither else x) - mean) @ matrix.T


def held_out(name, n_samples):
    """Mark every fifth block of 10 s."""
    return np.arange(n_samples) // (10 * SAMPLING_RATE[name]) % 5 == 4


def patches(size, count, seed=0):
    """Return random square patches of scikit-image's photographs, one to a row."""
    return im.io.patches(im.io.sample_photographs(), size, count, seed)

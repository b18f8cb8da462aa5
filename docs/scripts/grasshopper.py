"""The efficiency of a grasshopper's auditory receptor, from its files to a picture.

Run `python docs/scripts/grasshopper.py [FOLDER]`. The recordings are by Rokem et al. (2006), as
shipped with nitime. They are read from the folder `grasshopper` under `$INFOMAX_DATA`.
"""

import os
import sys
from pathlib import Path

import numpy as np

import infomax as im

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("INFOMAX_DATA", ROOT.parent / "shared" / "data")) / "grasshopper"
HISTORY, RESOLUTION = 15, 0.5  # In milliseconds, like every time here.


def read(number):
    """Return the spike times, and the stimulus's times and level in decibels."""
    times, amplitude = np.loadtxt(DATA / f"grasshopper_stimulus{number}.txt").T
    spikes = np.loadtxt(DATA / f"grasshopper_spike_times{number}.txt")
    return spikes / 1000, times / 1000, 20 * np.log10(amplitude)


def score(spikes, times, level, width):
    windows, counts = im.bin_recording(
        spikes, level, times=times, width=width, history=HISTORY, resolution=RESOLUTION
    )
    return im.efficiency(windows, counts, width=width / 1000)


def picture(result, width):
    figure = im.plot.figure(8.5, 3.4)
    weights, curve = figure.subplots(1, 2, width_ratios=[2, 3])
    times = np.arange(-HISTORY, width, RESOLUTION) + RESOLUTION / 2
    for own, errors in zip(result.filters, result.filter_errors, strict=True):
        weights.plot(times, own)
        weights.fill_between(times, own - 2 * errors, own + 2 * errors, alpha=0.25)
    weights.axhline(0, color="grey", linewidth=0.5)
    weights.set(xlabel="Time from the start of the bin (ms)", ylabel="Weight (per dB)")
    weights.spines[["top", "right"]].set_visible(False)
    im.plot.efficiency(result, ax=curve)
    return figure


def main(folder):
    if not DATA.is_dir():
        print(f"The grasshopper recordings are not in {DATA}; set INFOMAX_DATA. Nothing was drawn.")
        return
    for number in (1, 2):
        recording = read(number)
        for width in (1, 2, 5, 10):
            result = score(*recording, width)
            print(f"Recording {number}, bins of {width} ms", result, result.noise_scores, sep="\n")
            if (number, width) == (1, 2):
                picture(result, width).savefig(folder / "grasshopper.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "docs" / "images")

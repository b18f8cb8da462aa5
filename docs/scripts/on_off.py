"""Two binary Poisson neurons: ON–OFF against ON–ON, and their thresholds under noise."""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

import infomax as im

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images"
PAIRS = {"ON–OFF": ["on", "off"], "ON–ON": ["on", "on"]}


def pair(polarity, max_rate=5, **noises):
    """Return the information, the mean total count, and the thresholds on the stimulus's axis."""
    settings = {"noise": "poisson", "family": "binary", "polarity": polarity, **noises}
    best = im.optimal_population(stats.norm(), 2, max_rate=max_rate, **settings)
    neurons = zip(best.encoder.curves, best.encoder.matrix[:, 0], strict=True)
    thresholds = sorted(curve.thresholds[0] * weight for curve, weight in neurons)
    bits = best.information.bits
    return bits, bits / best.information.bits_per_spike, *thresholds


figure = im.plot.figure(8, 3.2)
left, right = figure.subplots(1, 2)
rates = [0.1, 0.2, 0.5, 1, 2, 3, 5, 10, 30]
for (name, polarity), style in zip(PAIRS.items(), ("o-", "x--"), strict=True):
    bits, spikes, *_ = np.transpose([pair(polarity, rate) for rate in rates])
    left.semilogx(rates, bits, style, label=name)
    right.semilogx(rates, spikes / rates, style)
    for row in zip(rates, bits, spikes, strict=True):
        print(name, "max_rate {:g}: {:.6f} bits, {:.3f} spikes".format(*row))
left.axhline(np.log2(3), color="grey", linewidth=0.8, label="log₂3")
left.set(xlabel="Maximum count", ylabel="Information (bits)")
right.set(xlabel="Maximum count", ylabel="Mean spikes / maximum count", ylim=(0, 1.1))
left.legend(frameon=False)
figure.savefig(folder / "on-off-spikes.png")

figure = im.plot.figure(8, 3.2)
levels = np.linspace(0, 1.2, 25)
titles = {"drive_noise": "Each cell's own drive noise", "input_noise": "Shared input noise"}
for ax, (kind, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
    found = np.array([pair("on", **{kind: level}) for level in levels])
    ax.plot(levels, found[:, 2:], ".-", color="C0")
    ax.set(xlabel=f"{title} (stimulus deviations)", ylabel="Thresholds of two ON cells")
    ax.label_outer()
    for level, row in zip(levels, found, strict=True):
        print(f"{kind} {level:.2f}: {row[0]:.3f} bits, thresholds {row[3] - row[2]:.3f} apart")
figure.savefig(folder / "on-off-thresholds.png")

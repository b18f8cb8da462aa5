"""Four published results on efficient coding, found again by `optimal_population`."""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

import infomax as im

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images"
NORMAL = stats.norm()
np.set_printoptions(precision=3, suppress=True)


def binary(size, starts=3, **options):
    """Return the best binary cells, and their thresholds on the stimulus's axis."""
    best = im.optimal_population(NORMAL, size, family="binary", starts=starts, **options)
    steps = np.array([curve.thresholds[0] for curve in best.encoder.curves])
    return best, np.sort(steps * best.encoder.matrix[:, 0])


def covariance(deviation, correlation):
    return deviation**2 * np.array([[1, correlation], [correlation, 1]])


def mixes(ax, size=6):
    silent = np.exp(-1)
    ratio = silent ** (silent / (1 - silent))
    edge = ratio / (1 + size * (1 - silent) * ratio)
    for off in range(size + 1):
        polarity = ["off"] * off + ["on"] * (size - off)
        best, places = binary(size, 1, noise="poisson", max_rate=1, polarity=polarity)
        active = edge * (1 + (1 - silent) * np.arange(size))
        formula = np.r_[active[:off], 1 - active[: size - off]]
        ax.plot(formula, [off] * size, "|", color="grey", markersize=14)
        ax.scatter(NORMAL.cdf(places), [off] * size, c=["C1"] * off + ["C0"] * (size - off), s=16)
        info = best.information
        print(f"{off} OFF: {info.bits:.5f} bits, {info.bits_per_spike:.3f} per spike")
    ax.set(xlabel="Threshold (quantile of the stimulus)", ylabel="OFF cells of six", xlim=(0, 1))
    ax.set_title("ON (blue), OFF (orange) and the formula")


def splitting(ax):
    levels = [0.1, 0.3, 0.42, 0.5, 0.55, 0.58, 0.8]
    options = {"noise": im.noise.Binomial(1), "max_rate": 1, "total_rate": 0.4, "polarity": "on"}
    places = [binary(2, None, drive_noise=level, **options)[1] for level in levels]
    for level, pair in zip(levels, places, strict=True):
        print(f"Drive noise {level}: thresholds {pair}")
    ax.plot(levels, places, ".-", color="C0")
    ax.set(xlabel="Each cell's own noise (stimulus deviations)", ylabel="Thresholds")
    ax.set_title("Two cells that share 0.4 spikes")


def places_of_noise(ax):
    x = np.linspace(-3, 3, 200)
    cases = {
        "Little noise": {"noise": 0.05, "max_rate": 1},
        "Upstream": {"noise": 0.05, "max_rate": 1, "input_noise": 1},
        "Downstream": {"noise": 0.2, "max_rate": 1},
        "Poisson": {"noise": "poisson", "max_rate": 5},
    }
    for name, options in cases.items():
        cell = im.optimal_tuning(NORMAL, family="logistic", polarity="on", **options).encoder
        gain = cell.matrix.item()
        print(f"{name}: gain {gain:.2f}, midpoint {-cell.bias.item() / gain:.2f}")
        ax.plot(x, cell.rate(x) / options["max_rate"], label=name)
    ax.set(xlabel="Stimulus", ylabel="Rate / maximum rate", title="The best logistic curve")
    ax.legend(frameon=False)


def correlated_noise():
    for correlation in (0, 0.5, 0.9):
        upstream = covariance(0.6, correlation)
        _, places = binary(2, noise=0.3, drive_noise=upstream, max_rate=1, polarity="on")
        print(f"Upstream correlation {correlation}: thresholds {np.ptp(places):.2f} apart")
    for correlation in (-0.8, 0.8):
        noise = im.noise.Gaussian(covariance=covariance(0.3, correlation))
        for polarity in (["on", "on"], ["on", "off"]):
            info = binary(2, noise=noise, max_rate=1, polarity=polarity)[0].information
            print(f"Downstream correlation {correlation}, {polarity}:", end=" ")
            print(f"{info.bits:.3f} ± {info.error:.3f} bits")


def bumps(ax, size=12):
    options = {"noise": "poisson", "total_rate": 5, "family": "bump", "starts": 1}
    cells = im.optimal_population(NORMAL, size, **options).encoder
    centres, widths = -cells.bias / cells.matrix[:, 0], 1 / np.abs(cells.matrix[:, 0])
    gains = np.array([curve.amplitude for curve in cells.curves])
    bulk = NORMAL.ppf(np.linspace(0.05, 0.95, 1000))
    print("Quantiles of the centres, times the size:", size * NORMAL.cdf(np.sort(centres)))
    print(f"Gains: {gains.mean():.2f}, with a deviation of {gains.std():.2f}")
    laws = {"Width": (centres, widths), "Fisher": (bulk, im.fisher_information(cells, bulk))}
    for name, (x, values) in laws.items():
        power = np.polyfit(NORMAL.logpdf(x), np.log(values), 1)[0]
        print(f"{name} goes as the prior to the power {power:.2f}")
    x = np.linspace(-3, 3, 600)
    ax.fill_between(x, 28 * NORMAL.pdf(x), color="0.9", label="Prior, scaled")
    ax.plot(x, cells.rate(x[:, None]), color="C0", linewidth=1)
    ax.set(xlabel="Stimulus", ylabel="Mean count", title="Twelve bumps that share 5 spikes")
    ax.legend(frameon=False, loc="upper left")


figure = im.plot.figure(9, 6.4)
panels = figure.subplots(2, 2).flat
for draw, ax in zip((mixes, splitting, places_of_noise, bumps), panels, strict=True):
    draw(ax)
figure.savefig(folder / "published.png")
correlated_noise()

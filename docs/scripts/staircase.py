"""The best curve for contrasts of photographs, turning into their distribution function."""

import sys
from pathlib import Path

import numpy as np

import infomax as im

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images"
contrasts = im.io.contrasts(im.io.sample_photographs(), 200_000)
x = np.linspace(*np.quantile(contrasts, [0.01, 0.99]), 2000)
below = np.searchsorted(np.sort(contrasts), x) / len(contrasts)

figure = im.plot.figure(10, 5.2)
gaussian, poisson = figure.subplots(2, 4, sharex=True, sharey=True)
panels = [(sd, 1, f"Gaussian, B = {sd}", below) for sd in (0.4, 0.2, 0.08, 0.01)]
panels += [("poisson", top, f"Poisson, up to {top:,}", below**2) for top in (3, 10, 50, 3000)]
for ax, (noise, top, title, limit) in zip([*gaussian, *poisson], panels, strict=True):
    best = im.optimal_tuning(contrasts, noise, max_rate=top, polarity="on")
    equalizer = im.optimal_tuning(contrasts, noise, max_rate=top, family="equalizer")
    summary = f"{best.information.bits:.2f} bits; equalizer {equalizer.information.bits:.2f}"
    print(f"{title}: {len(best.encoder.tuning.levels)} levels, {summary}, gap {best.gap:.1g}")
    ax.plot(x, best.encoder.rate(x) / top, label="Best curve")
    ax.plot(x, limit, "k--", linewidth=1, label="F" if limit is below else "F²")
    ax.set_title(f"{title}\n{summary}", fontsize=10)
for ax in poisson:
    ax.set_xlabel("Contrast")
for ax in gaussian[0], poisson[0]:
    ax.set_ylabel("Rate / max_rate")
    ax.legend(loc="upper left")
figure.savefig(folder / "staircase.png", dpi=100)

"""Do ON and OFF mosaics carry as much as free filters? Give a file's name to draw both there."""

import sys
import warnings

import numpy as np

import infomax as im
from tests.populations import image_like

from .harness import show

SHAPE, NEURONS = (6, 6), 18
STIMULUS = image_like(SHAPE[0])
NOISES, SEEDS, KINDS = (0.5, 1, 2, 4, 8), (0, 1), ("free", "centre-surround")
PRECISION = 0.015  # Of the value. High noise misses it, and the table gives the error reached.
OPPOSITE = -0.95  # Two cells whose drives are this correlated count as an ON–OFF pair.


def best(noise, filters, seed):
    """Return the best encoder found, and a closer measurement of it on fresh draws."""
    model = {"noise": noise, "input_noise": noise / 5, "mean_rate": 1, "family": "softplus"}
    found = im.optimal_population(STIMULUS, NEURONS, filters=filters, rng=seed, **model)
    precision = PRECISION * found.information.bits
    with warnings.catch_warnings(action="ignore", category=im.ConvergenceWarning):
        closer = im.information(found.encoder, STIMULUS, precision=precision, rng=100 + seed)
    return found.encoder, closer


def paired_cells(encoder):
    correlations = np.corrcoef(encoder.drive(STIMULUS.sample(20_000, 0)).T)
    return int((correlations.min(axis=1) < OPPOSITE).sum())


def pixels(encoder):
    """Return how many pixels the median filter covers, as a participation ratio."""
    power = encoder.matrix**2
    return np.median(power.sum(axis=1) ** 2 / (power**2).sum(axis=1))


def row(noise, runs):
    encoders, measured = ([[run[i] for run in runs[noise, kind]] for kind in KINDS] for i in (0, 1))
    bits = np.array([[info.bits for info in each] for each in measured])
    errors = [np.linalg.norm([info.error for info in each]) / len(each) for each in measured]
    leads = 100 * (bits[1] - bits[0]) / bits[0].mean()
    return (
        noise,
        *(f"{mean:.2f} ± {error:.2f}" for mean, error in zip(bits.mean(1), errors, strict=True)),
        f"{leads.mean():+.1f} ± {100 * np.hypot(*errors) / bits[0].mean():.1f}",
        ", ".join(f"{lead:+.1f}" for lead in leads),
        *(", ".join(str(paired_cells(encoder)) for encoder in each) for each in encoders),
        *(f"{np.mean([*map(pixels, each)]):.0f}" for each in encoders),
    )


def draw(runs, path):
    figure = im.plot.figure(11, 6)
    for column, noise in zip(figure.subplots(3, len(NOISES)).T, NOISES, strict=True):
        free, imposed = (runs[noise, kind][0][0] for kind in KINDS)
        for ax, encoder, name in zip(column, (free, imposed), ("Free", "Imposed"), strict=False):
            im.plot.filters(encoder, SHAPE, ax=ax)
            ax.images[0].colorbar.remove()
            ax.set_title(f"{name}, B = {noise}")
        im.plot.mosaic(imposed, SHAPE, ax=column[2])
        column[2].get_legend().remove()
        column[2].set_axis_off()
    figure.savefig(path)


def report(runs, path=None):
    header = "Noise", "Free, bits", "Mosaics, bits", "Mosaics' lead, %", "By seed"
    header += "Paired, free", "Paired, mosaics", "Pixels, free", "Pixels, mosaics"
    show("Mosaics against free filters", header, [row(noise, runs) for noise in NOISES])
    if path:
        draw(runs, path)


if __name__ == "__main__":
    cases = [(noise, kind) for noise in NOISES for kind in KINDS]
    report({case: [best(*case, seed) for seed in SEEDS] for case in cases}, *sys.argv[1:])

"""The best filters for photographs, from low noise to high, and centre–surround mosaics."""

import sys
from pathlib import Path

import numpy as np

import infomax as im

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images"
SHAPE = (10, 10)
x = im.io.patches(im.io.sample_photographs(), SHAPE[0], 100_000)
x = (x - x.mean()) / x.std()


def best(noise, input_noise, **options):
    found = im.optimal_population(
        x, 36, noise=noise, input_noise=input_noise, mean_rate=1, **options
    )
    weights = found.encoder.matrix**2
    pixels = np.median(weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1))
    print(
        f"noise {noise}, input noise {input_noise}, {options}: {found.information.bits:.1f} ± "
        f"{found.information.error:.1f} bits, "
        f"bounds {found.information.lower:.1f} to {found.information.upper:.1f}, "
        f"median filter of {pixels:.0f} pixels"
    )
    return found


figure = im.plot.figure(10, 3.2)
for ax, levels in zip(figure.subplots(1, 3), [(0.1, 0.02), (2, 0.4), (6, 1.2)], strict=True):
    im.plot.filters(best(*levels), SHAPE, ax=ax)
    ax.images[0].colorbar.remove()
    ax.set_title("Output noise {}, input noise {}".format(*levels))
figure.savefig(folder / "retina-filters.png")

figure = im.plot.figure(9, 3.8)
left, right = figure.subplots(1, 2)
mosaic = best(2, 0.4, filters="centre-surround")
im.plot.filters(mosaic, SHAPE, ax=left)
im.plot.mosaic(mosaic, SHAPE, ax=right)
figure.savefig(folder / "retina-mosaic.png")

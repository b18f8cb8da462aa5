"""One neuron's information against its noise, and the density of its response."""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

import infomax as im

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images"
figure = im.plot.figure(9, 3.4)
left, right = figure.subplots(1, 2)

levels = np.geomspace(1e-4, 3, 60)
samples = stats.norm().rvs(200, random_state=0)
for label, weight, stimulus in (
    ("A = 1", 1, stats.norm()),
    ("A = 10", 10, stats.norm()),
    ("A = 10, from 200 samples", 10, samples),
):
    results = [im.information(im.Encoder(weight, noise=level), stimulus) for level in levels]
    im.plot.information_against_noise(levels, results, label=label, ax=left)
left.set_title("A logistic neuron and a standard normal stimulus")

im.plot.density(im.response_density(im.Encoder(10, noise=0.02), stats.norm()), ax=right)
right.set_title("Its response at A = 10, B = 0.02")
figure.savefig(folder / "information.png", dpi=110)

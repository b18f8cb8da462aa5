"""One small example of every kind of result."""

from functools import cache

import numpy as np
from scipy import stats

import infomax as im
from infomax import noise, tuning


@cache
def examples():
    rng = np.random.default_rng(0)
    neuron = im.Encoder(2.0, tuning.Logistic(amplitude=8), noise=noise.Poisson(0.5), bias=-1)
    curves = [
        tuning.Spline([0, 1, 3], [0, 2, 3], [1, 1, 0]),
        tuning.Staircase([0.5], [1, 4]),
        tuning.Clipped(tuning.Polynomial([1, 2]), 0),
        tuning.NakaRushton(1.5, amplitude=3, baseline=1),
    ]
    x = rng.normal(size=600)
    recording = rng.laplace(size=(800, 3)) @ rng.normal(size=(3, 3))
    recording[100] = 1e4
    fit = im.ica(recording, channels=["Fz", "µ <b>", "$x$"])
    return {
        "neuron": neuron,
        "layer": im.Encoder(
            np.arange(8).reshape(4, 2),
            curves,
            noise=noise.Gaussian(covariance=np.eye(4) + 0.5),
            input_noise=[0.1, 0.2],
            drive_noise=0.3,
        ),
        "binomial": im.Encoder([1, 2], "bump", noise=noise.Binomial(3)),
        "negative_binomial": im.Encoder(1, "softplus", noise=noise.NegativeBinomial(2.5)),
        "information": im.information(neuron, stats.norm()),
        "approximation": im.information(
            im.Encoder(1, noise=1e-4), stats.norm(1, 0.1), method="peaked"
        ),
        "density": im.response_density(im.Encoder(1, "rectifier", noise=0.1), stats.norm()),
        "specific": im.stimulus_specific_information(neuron, stats.norm(), at=[-1, 0, 1]),
        "capacity": im.capacity(1.0, max_rate=4),
        "optimum": im.optimal_tuning(stats.norm(), noise.Poisson(), max_rate=5),
        "population": im.optimal_population(
            im.stimuli.Gaussian([0, 0], [[2, 1], [1, 2]]), 2, noise=1, max_variance=3
        ),
        "efficiency": im.efficiency(x, neuron.respond(x, rng)),
        "efficiencies": im.efficiency(x, np.c_[neuron.respond(x, 1), neuron.respond(-x, 2), 0 * x]),
        "unmixing": fit,
        "reliability": fit.reliability,
        "screening": fit.screening,
    }

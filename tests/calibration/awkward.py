"""Neurons whose stimuli are hard to read from samples: heavy tails, poles, clusters and atoms."""

import numpy as np
from scipy import stats

import infomax as im
from infomax import Encoder, stimuli

NORMAL = stats.norm()
SHARP = Encoder(1, "linear", noise=1e-5)
AWKWARD = [
    (SHARP, stats.cauchy()),
    (SHARP, stats.gamma(0.3)),
    (SHARP, stimuli.Mixture([stats.norm(0, 1e-3), stats.norm(10)])),
    (SHARP, stimuli.Mixture([stimuli.Discrete([0]), stats.halfnorm()])),
    (SHARP, stimuli.Mixture([stimuli.Discrete([0]), stats.halfnorm()], [19, 1])),
    (SHARP, stats.geom(0.1)),
    (
        Encoder(1, "linear", noise=0.1),
        stimuli.Mixture([stats.norm(k, 0.01) for k in range(30)]),
    ),
    (Encoder(1, "linear", noise=5), stats.binom(255, 0.4)),
    (Encoder(1000, noise=1e-3), NORMAL),
    (Encoder(1, noise=0.05, input_noise=0.2), NORMAL),
    (Encoder(2, noise=im.noise.Binomial(1)), NORMAL),
    (Encoder(1, "linear", noise="poisson"), stats.expon(scale=5)),
    (Encoder([1, -2, 0.5], noise=1e-4), stats.multivariate_normal(np.zeros(3))),
]

"""A quick estimate from plain draws, for ranking encoders that carry a few bits."""

import numpy as np

from ..._core.numerics import normalise
from ..._encoder import Encoder
from ...stimuli import Stimulus
from .trials import Experiment, plain_evidence

_TRIALS = 16_000  # They leave a standard error of about 0.01 nats.
_STIMULI, _NOISES = 2048, 24  # Each shows up to its logarithm: 7.6 nats, and 3.2.


def plain_information(encoder: Encoder, stimulus: Stimulus) -> float:
    """Return nats. The draws are the same for every encoder, so differences are the more exact."""
    rng = np.random.default_rng(0)
    bank, drive = np.split(encoder.drive(stimulus.sample(_STIMULI + _TRIALS, rng)), [_STIMULI])
    experiment = Experiment(encoder, bank, rng)
    trials = experiment.present(drive)
    given = [trials.log_likelihood]
    for _ in range(_NOISES if experiment.noise.size else 0):
        rate = encoder.clipped_rate(experiment.blur(drive))
        given.append(encoder.noise.joint_log_likelihood(trials.response, rate))
    marginal = plain_evidence(encoder, experiment.blur(bank), trials)[1]
    return float(np.mean(normalise(np.transpose(given))[1] - np.log(len(given)) - marginal))

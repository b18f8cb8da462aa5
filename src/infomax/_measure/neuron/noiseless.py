"""The limit in which Gaussian output noise vanishes."""

import math

import numpy as np

from ..._encoder import Encoder
from ...stimuli import Stimulus
from ...tuning import Curve, Linear
from ..curves import is_invertible
from .drive import drive_noise
from .exact import Neuron

_VANISHING = 1e-140  # Any two rates that differ are then told apart.


def noiseless(encoder: Encoder, drive: Stimulus, tol: float) -> tuple[Neuron, float, float]:
    """Return a neuron that stands in for one with B = 0, its information, and the error."""
    curve, sd = encoder.curves[0], drive_noise(encoder)

    def stand_in(tuning: Curve, noise: float, before: float) -> tuple[Neuron, float, float]:
        neuron = Neuron(Encoder(1, tuning, noise=noise, drive_noise=before), drive, tol)
        return neuron, *neuron.information()

    sharp = Neuron(Encoder(1, curve, noise=_VANISHING, drive_noise=sd), drive, max(tol, 1e-8))
    slabs = sharp.response.rates.slabs
    if not len(slabs.low):
        return stand_in(curve, _VANISHING, sd)
    if not sd:
        return sharp, math.inf, 0.0
    # The response tells at most what the noisy drive does, and all of it if the curve inverts.
    _, most, _ = whole = stand_in(Linear(), sd, 0)
    if is_invertible(curve):
        return whole
    size = _VANISHING * np.median(np.maximum(-slabs.low, slabs.high))
    _, coarse, _ = stand_in(curve, 1e-7 * size, sd)
    neuron, fine, error = stand_in(curve, 1e-9 * size, sd)
    settled = abs(fine - coarse) < 1e-5
    return neuron, fine, error + (abs(fine - coarse) / 4 if settled else most - fine)

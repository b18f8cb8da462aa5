"""One neuron's information as a result: with its special cases, its errors and its limits."""

import math

import numpy as np

from ..._core.results import LN2, Information
from ..._encoder import Encoder
from ...noise import Counts
from ...stimuli import Stimulus
from ...tuning import Staircase
from ..laws import ceiling, readings
from ..noises import is_noiseless
from ..uncertainty import MORE_SAMPLES, falling_short
from .average import expectation
from .drive import drive_of
from .exact import Neuron
from .noiseless import noiseless
from .sampled import neuron_sampling_error

# The error to accept in one panel, and in all, in nats.
_TOL, _GOAL = 3e-11, 1e-5
_SAMPLES_TOL, _SAMPLES_GOAL = 1e-8, 1e-3


def neuron_information(
    encoder: Encoder, stimulus: Stimulus, precision: float | None
) -> Information | None:
    """Return the information of one neuron, or None if its drive's distribution is out of reach."""
    found = drive_of(encoder, stimulus)
    if found is None:
        return None
    drive, drive_error = found
    sampled = drive.sampled()
    tol, goal = (_SAMPLES_TOL, _SAMPLES_GOAL) if sampled else (_TOL, _GOAL)
    if precision:
        tol = max(min(tol, precision / 1000), 1e-13)
    notes = readings(drive)
    noise, most = encoder.noise.neuron(0), ceiling(drive)
    if is_noiseless(noise):
        neuron, nats, numerical = noiseless(encoder, drive, tol)
    else:
        neuron = Neuron(encoder, drive, tol)
        nats, numerical = neuron.information()
    if nats == math.inf:
        return Information(nats, 0.0, nats, nats, "quadrature", notes=notes)

    atoms, slabs, *_ = neuron.response.rates
    if not most or (len(atoms.mass) == 1 and not len(slabs.low)):
        nats, numerical = 0.0, numerical * bool(most)
    error = numerical = numerical + drive_error
    for share, samples in sampled if most else ():
        bias, spread = neuron_sampling_error(neuron, samples)
        if isinstance(neuron.curve, Staircase):  # It may be at capacity, which nothing can pass.
            bias, spread = 0.0, spread + bias
        nats, error = nats + share * bias, error + share * spread

    lower, bits, upper = (np.clip([nats - error, nats, nats + error], 0, most) / LN2).tolist()
    spikes = _mean_count(neuron) if isinstance(noise, Counts) else 0
    per_spike = bits / spikes if spikes else None
    result = Information(bits, error / LN2, lower, upper, "quadrature", {}, notes, True, per_spike)
    if result.error <= precision if precision else numerical <= goal:
        return result
    if numerical < error / 2:
        return falling_short(result, precision, MORE_SAMPLES)
    cause = "Rounding, or a curve or density too rough to resolve, allows no better."
    return falling_short(result, precision, cause)


def _mean_count(neuron: Neuron) -> float:
    atoms, slabs, *_ = neuron.response.rates
    top = neuron.channel.rate(np.r_[atoms.position, slabs.high].max())
    typical = min(float(top), float(np.abs(neuron.curve(neuron.noisy_drive.landmarks)).mean()))
    tol = 1e-10 * (typical or float(top))
    breaks = np.r_[neuron.curve.breaks, neuron.features]
    rate, _ = expectation(neuron.noisy_drive, neuron.curve, breaks, tol)
    return float(neuron.channel.noise.mean(np.array(rate)))

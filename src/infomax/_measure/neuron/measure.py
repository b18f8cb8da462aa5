"""One neuron's information as a result: with its special cases, its errors and its limits."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import entr

from ..._encoder import Encoder
from ..._ground.errors import ConvergenceWarning, warn
from ..._ground.results import LN2, Information
from ...noise import Counts, Gaussian
from ...stimuli import Discrete, Samples, Stimulus
from .average import expectation
from .drive import drive_of
from .exact import Neuron
from .noiseless import noiseless
from .sampled import neuron_sampling_error

# The error to accept in one panel, and in all, in nats.
_TOL, _GOAL = 3e-11, 1e-6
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
    result, numerical = _measure(encoder, drive, tol, drive_error)
    if isinstance(drive, Samples) and drive.is_too_few:
        # They may as well have come from a density, so the bounds allow for that reading too.
        other, _ = _measure(encoder, replace(drive, discrete=False), tol, drive_error)
        upper = max(result.upper, other.upper)
        note = "So few samples cannot show whether other values occur, so the bounds are wide."
        error = max(result.error, upper - result.bits)
        result = replace(result, upper=upper, error=error, notes=(*result.notes, note))

    if result.error <= precision if precision else numerical <= goal:
        return result
    cause = (
        "More samples would narrow it."
        if numerical < result.error * LN2 / 2
        else "Rounding, or a curve or density too rough to resolve, allows no better."
    )
    asked = f", not the {precision:.2g} that was asked for" if precision else ""
    warn(f"The information is known to {result.error:.2g} bits{asked}. {cause}", ConvergenceWarning)
    return replace(result, converged=False, notes=(*result.notes, cause))


def _measure(
    encoder: Encoder, drive: Stimulus, tol: float, drive_error: float
) -> tuple[Information, float]:
    """Return the result, and the part of its error in nats that is not sampling error."""
    notes = tuple(samples.reading for _, samples in drive.sampled())
    noise, ceiling = encoder.noise.neuron(0), _ceiling(drive)
    if isinstance(noise, Gaussian) and not noise.sd:
        neuron, nats, numerical = noiseless(encoder, drive, tol)
    else:
        neuron = Neuron(encoder, drive, tol)
        nats, numerical = neuron.information()
    if nats == math.inf:
        note = "Without noise, a response that varies continuously carries unlimited information."
        return Information(nats, 0.0, nats, nats, "quadrature", notes=(*notes, note)), 0.0

    rates = neuron.response.rates
    if not ceiling or (len(rates.atoms.mass) == 1 and not len(rates.slabs.low)):
        nats, numerical = 0.0, numerical * bool(ceiling)
    error = numerical = numerical + drive_error
    for share, samples in drive.sampled() if nats else ():
        bias, spread = neuron_sampling_error(neuron, samples)
        nats, error = nats + share * bias, error + share * spread

    bits, error, ceiling = nats / LN2, error / LN2, ceiling / LN2
    lower, bits, upper = np.clip([bits - error, bits, bits + error], 0, ceiling).tolist()
    spikes = _mean_count(neuron) if isinstance(noise, Counts) else 0
    per_spike = bits / spikes if spikes else None
    result = Information(bits, error, lower, upper, "quadrature", {}, notes, True, per_spike)
    return result, numerical


def _ceiling(drive: Stimulus) -> float:
    """Return the most that any response could tell of the drive."""
    shares, parts = zip(*drive.parts(), strict=True)
    if not all(isinstance(part, Discrete) for part in parts):
        return math.inf
    values = np.concatenate([part.landmarks for part in parts])
    mass = np.concatenate([s * part.probabilities for s, part in zip(shares, parts, strict=True)])
    mass = np.bincount(np.unique(values, return_inverse=True)[1], mass)
    most = math.log(len(mass))
    return most if drive.sampled() else min(float(entr(mass).sum()), most)


def _mean_count(neuron: Neuron) -> float:
    atoms, slabs, *_ = neuron.response.rates
    top = neuron.channel.rate(np.r_[atoms.position, slabs.high].max())
    typical = min(float(top), float(np.abs(neuron.curve(neuron.noisy_drive.landmarks)).mean()))
    tol = 1e-10 * (typical or float(top))
    rate, _ = expectation(neuron.noisy_drive, neuron.curve, neuron.curve.breaks, tol)
    return float(neuron.channel.noise.mean(np.array(rate)))

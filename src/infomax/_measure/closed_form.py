"""The closed form: a Gaussian stimulus, linear neurons and Gaussian noise."""

import numpy as np

from .._channel.drives import DEPENDENT, Drives, upstream_noise
from .._channel.features import curve_points
from .._core.checks import Array
from .._core.numerics import EPS
from .._encoder import Encoder
from .driver import Estimate

_REACH = 9  # Deviations of the drive, beyond which the curve's shape cannot matter.
_LEAK = 1e-9  # A share of the signal outside the noise's directions that is more than rounding.
_STRAIGHT = 1e-10  # A bend of this share of the noise, or of the range, changes no printed digit.


def closed_form(encoder: Encoder, parts: list[Drives] | None) -> Estimate | None:
    """Return the information, or None if the model is not linear and Gaussian."""
    if not parts or len(parts) > 1 or parts[0].sources or not encoder.noise.is_additive:
        return None
    part, noise, upstream = parts[0], encoder.noise, upstream_noise(encoder)
    reach = _REACH * np.linalg.norm(np.hstack([part.factor, upstream]), axis=1)
    output = noise.additive_factor(encoder.n_neurons)
    sd = np.linalg.norm(output, axis=1)
    gains = np.zeros((encoder.n_neurons, 1))
    for index in np.flatnonzero(reach).tolist():
        centre, curve = part.centre[index], encoder.curves[index]
        drive = curve_points(curve, centre - reach[index], centre + reach[index])
        rate = curve(drive)
        if not np.isfinite(rate).all() or len(drive) < 2:
            return None
        gains[index] = gain = (rate[-1] - rate[0]) / (drive[-1] - drive[0])
        bend = np.abs(rate - rate[0] - gain * (drive - drive[0])).max()
        if bend > max(_STRAIGHT * min(sd[index], np.ptp(rate)), 50 * EPS * np.abs(rate).max()):
            return None
    nats = gaussian_channel(gains * part.factor, np.hstack([gains * upstream, output]))
    return Estimate.exactly(nats, "closed-form")


def gaussian_channel(signal: Array, noise: Array) -> float:
    """Return I[z; `signal` @ z + `noise` @ η] for standard normal z and η. It may be infinite."""
    size = np.linalg.norm(noise, axis=1, keepdims=True)
    if signal[size[:, 0] == 0].any():
        return np.inf
    size[size == 0] = 1
    signal = signal / size
    axes, lengths, _ = np.linalg.svd(noise / size, full_matrices=False)
    noisy = lengths > DEPENDENT / 10 * lengths.max(initial=0)
    along = axes[:, noisy].T @ signal
    if np.linalg.norm(signal - axes[:, noisy] @ along) > _LEAK * np.linalg.norm(signal):
        return np.inf
    ratios = np.linalg.svd(along / lengths[noisy, None], compute_uv=False)
    return float(np.log1p(ratios**2).sum() / 2)

"""The closed form: a Gaussian stimulus, linear neurons and Gaussian noise."""

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from ...noise import Gaussian
from ..curves import curve_points
from ._drives import Drives, upstream_noise

_REACH = 9  # Deviations of the drive, beyond which the curve's shape cannot matter.


def closed_form(encoder: Encoder, parts: list[Drives]) -> float | None:
    """Return the information in nats, or None if the model is not linear and Gaussian."""
    part, noise = parts[0], encoder.noise
    if len(parts) > 1 or part.sources or not isinstance(noise, Gaussian):
        return None
    upstream = upstream_noise(encoder)
    reach = _REACH * np.linalg.norm(np.hstack([part.factor, upstream]), axis=1)
    sd = np.broadcast_to(noise.sd, encoder.n_neurons)
    gains = np.zeros((encoder.n_neurons, 1))
    for index in np.flatnonzero(reach).tolist():
        centre, curve = part.centre[index], encoder.curves[index]
        drive = curve_points(curve, centre - reach[index], centre + reach[index])
        rate = curve(drive)
        if not np.isfinite(rate).all() or len(drive) < 2:
            return None
        gains[index] = gain = (rate[-1] - rate[0]) / (drive[-1] - drive[0])
        bend = np.abs(rate - rate[0] - gain * (drive - drive[0])).max()
        if bend > max(1e-10 * min(sd[index], np.ptp(rate)), 1e-14 * np.abs(rate).max()):
            return None
    output = np.diag(sd) if noise.covariance is None else np.linalg.cholesky(noise.covariance)
    return gaussian_channel(gains * part.factor, np.hstack([gains * upstream, output]))


def gaussian_channel(signal: Array, noise: Array) -> float:
    """Return I[z; `signal` @ z + `noise` @ η] for standard normal z and η. It may be infinite."""
    size = np.linalg.norm(noise, axis=1, keepdims=True)
    if signal[size[:, 0] == 0].any():
        return np.inf
    size[size == 0] = 1
    signal = signal / size
    axes, lengths, _ = np.linalg.svd(noise / size, full_matrices=False)
    noisy = lengths > 1e-13 * lengths.max(initial=0)
    along = axes[:, noisy].T @ signal
    if np.linalg.norm(signal - axes[:, noisy] @ along) > 1e-9 * np.linalg.norm(signal):
        return np.inf
    ratios = np.linalg.svd(along / lengths[noisy, None], compute_uv=False)
    return float(np.log1p(ratios**2).sum() / 2)

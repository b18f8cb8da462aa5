"""What samples show of their source: its white coordinates, memory and rounding."""

from typing import NamedTuple

import numpy as np

from .checks import Array

_PROBES = 24


class WhiteAxes(NamedTuple):
    """Centred rows x are white as x @ `matrix`, and come back as white @ `factor`ᵀ.

    `variances` are those of the standardised inputs along each white axis, least first.
    """

    matrix: Array
    factor: Array
    variances: Array


def whiten(covariance: Array, floor: float) -> WhiteAxes:
    """Return the principal axes that hold over `floor` × the largest variance.

    Inputs are standardised first, so that their units cannot decide the rank.
    """
    scale = np.sqrt(np.diag(covariance))
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    variances, axes = np.linalg.eigh(inverse[:, None] * covariance * inverse)
    kept = variances > floor * variances[-1]
    axes, sd = axes[:, kept], np.sqrt(variances[kept])
    return WhiteAxes(inverse[:, None] * axes / sd, scale[:, None] * axes * sd, variances[kept])


def principal_axes(covariance: Array, tol: float) -> tuple[Array, Array]:
    """Return the variances over `tol` × the largest, least first, and their axes as columns."""
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > tol * variances[-1]
    return variances[kept], axes[:, kept]


def block_length(series: Array) -> int:
    """Return a block length for this series, by the rule of Politis and White (2004)."""
    count = len(series)
    if not np.ptp(series):
        return 1
    centred = (series - series.mean()) / np.ptp(series)
    size = 1 << (2 * count).bit_length()
    covariance = np.fft.irfft(np.abs(np.fft.rfft(centred, size)) ** 2)[: count // 4]
    correlation = covariance[1:] / covariance[0]
    quiet = np.abs(correlation) < 2 * np.sqrt(np.log10(count) / count)
    lasting = np.append(np.convolve(quiet, np.ones(5), "valid") == 5, True)
    lags = np.arange(1, min(2 * int(np.argmax(lasting)), len(correlation)) + 1)
    tapered = np.minimum(2 - 2 * lags / (len(lags) + 1), 1) * correlation[lags - 1]
    reach = 2 * np.abs(lags @ tapered) / max(1 + 2 * tapered.sum(), 0.1)
    # Their length minimises the variance's squared error; twice that suits an interval better.
    return int(np.clip(2 * (1.5 * reach**2 * count) ** (1 / 3), 1, count // 10))


def lattice_step(gaps: Array, counts: Array) -> Array:
    """Return the step of which each row's sorted gaps are multiples, or 0 if there is none."""
    last = counts[:, None] - 1
    smallest = np.minimum(np.arange(_PROBES), last)
    spread = (np.linspace(0, 0.9, _PROBES) * last).astype(int)
    unit = gaps[:, :1]
    probes = np.take_along_axis(gaps, np.hstack([smallest, spread]), axis=1) / unit

    # The smallest gap may come from a stray value, or span several steps where values are sparse.
    trials = np.hstack([probes[:, 4:5], np.ones_like(unit) / [1, 2, 3, 4]])[..., None]
    probes = probes[:, None]
    for reach in (4, 32):  # Values printed or stored in float32 lie only near their lattice.
        multiples = np.round(probes / trials)
        multiples[multiples > reach] = 0
        trials = np.sum(multiples * probes, -1, keepdims=True) / np.sum(
            multiples**2, -1, keepdims=True
        )
    multiples = probes / trials
    on_lattice = np.abs(multiples - np.maximum(np.round(multiples), 1)) < 0.1
    best = np.max(trials[..., 0] * (on_lattice.mean(axis=-1) > 0.9), axis=1)
    return best * unit[:, 0]

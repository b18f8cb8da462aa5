"""Small numerical tools that several methods share."""

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from .checks import Array

LOG_ROOT_2PI = np.log(2 * np.pi) / 2
Z95 = 1.96
"""The half-width of a 95% interval, in standard errors."""

_BLOCK = 2**18  # Numbers to an array, so that the work stays in cache.


def blocks(count: int, width: float) -> list[slice]:
    """Cut `count` rows of `width` numbers each into blocks."""
    step = max(int(_BLOCK / width), 8)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def normalise(logs: Array) -> tuple[Array, Array]:
    """Return exp(`logs`) scaled to sum to 1 on the last axis, and the log of what it summed to."""
    top = np.maximum(logs.max(axis=-1, keepdims=True), np.finfo(logs.dtype).min / 2)
    shares = logs - top
    np.exp(np.maximum(shares, -75, out=shares), out=shares)  # Underflow is slow.
    total = shares.sum(axis=-1, keepdims=True)
    shares *= 1 / total
    return shares, (top + np.log(total))[..., 0]


def principal_axes(covariance: Array, tol: float) -> tuple[Array, Array]:
    """Return the variances over `tol` × the largest, least first, and their axes as columns."""
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > tol * variances[-1]
    return variances[kept], axes[:, kept]


def hermite_rule(count: int) -> tuple[Array, Array]:
    """Return points and probabilities that average a smooth function of a standard normal."""
    points, weights = hermegauss(count)
    return points, weights / weights.sum()


def normal_grid(reach: float, count: int) -> tuple[Array, Array]:
    """Return the same on an even grid out to ±`reach`, which copes better with kinks and jumps."""
    points = np.linspace(-reach, reach, count)
    weights = np.exp(-(points**2) / 2)
    return points, weights / weights.sum()


def sobol(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Return scrambled Sobol points strictly inside the unit cube. `count` is a power of 2."""
    from scipy.stats.qmc import Sobol

    # SciPy's points are multiples of 2⁻³⁰, and half a step keeps the quantile of 0 finite.
    return Sobol(dimension, rng=rng).random(count) + 2.0**-31

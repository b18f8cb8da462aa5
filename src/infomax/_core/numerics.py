"""Small numerical tools that several methods share."""

import numpy as np

from .checks import Array

EPS = float(np.finfo(float).eps)
TINY = 1e-300
"""Stands in for 0 under a logarithm or in a divisor. It is far from where floats turn subnormal."""
HUGE = 1e100
"""Stands in for infinity. Its cube is still finite."""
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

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
PRODUCTS_PER_EVALUATION = 100
"""Work is counted in evaluations of one likelihood at one point, so that answers do not depend on
the machine. A multiplication within a matrix product counts for this much less."""

_BLOCK = 2**18  # Numbers to an array, so that the work stays in cache.


def blocks(count: int, width: float) -> list[slice]:
    """Cut `count` rows of `width` numbers each into blocks."""
    step = max(int(_BLOCK / width), 8)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def exp_floored(logs: Array, floor: float = -300) -> Array:
    """Return exp(`logs`), in place. The floor keeps products from underflowing, which is slow."""
    return np.exp(np.maximum(logs, floor, out=logs), out=logs)


def normalise(logs: Array) -> tuple[Array, Array]:
    """Return exp(`logs`) scaled to sum to 1 on the last axis, and the log of what it summed to."""
    top = np.maximum(logs.max(axis=-1, keepdims=True), np.finfo(logs.dtype).min / 2)
    shares = exp_floored(logs - top, -75)  # Single precision underflows at −87.
    total = shares.sum(axis=-1, keepdims=True)
    shares *= 1 / total
    return shares, (top + np.log(total))[..., 0]

"""One grid for tables and histograms of sources: fine in the core, and reaching every outlier."""

from functools import cache

import numpy as np

from .._core.checks import Array
from .arrays import like
from .feed import Block

_KNEE = 2.5
"""Half of the cells lie within this distance of zero."""
_SPAN = 0.4995
"""Just under a half, so that no value can round into the next row."""


def position(z: Block, cells: int, shift: float = 0.0) -> Block:
    """Return where each value lies among the `cells` of its row, with the rows laid end to end.

    The map is z / (knee + |z|): bounded, so nothing needs clipping, and fast on any processor.
    """
    place = abs(z)
    place += _KNEE
    place = z / place
    place *= _SPAN * cells
    place += like((np.arange(len(z))[:, None] + 0.5) * cells + shift, z)
    return place


def share_at(z: Array) -> Array:
    """Return how far along the grid `z` lies, from 0 to 1."""
    return 0.5 + _SPAN * z / (_KNEE + np.abs(z))


def value_at(share: Array) -> Array:
    """Invert `share_at`."""
    u = np.clip((share - 0.5) / _SPAN, -0.9999, 0.9999)
    return _KNEE * u / (1 - np.abs(u))


def centres(cells: int) -> Array:
    """Return the value in the middle of each cell."""
    return value_at((np.arange(cells) + 0.5) / cells)


def widths(cells: int) -> Array:
    """Return the width of each cell, to first order about its middle."""
    return (_KNEE + np.abs(centres(cells))) ** 2 / (_KNEE * _SPAN * cells)


def rescaled(shares: Array, factors: Array) -> Array:
    """Return the histogram, one to a row, of each source times its factor."""
    cells = shares.shape[1]
    below = np.cumulative_sum(shares, axis=1, include_initial=True)
    place = cells * share_at(value_at(np.arange(1, cells) / cells) / factors[:, None])
    index, rows = place.astype(np.intp), np.arange(len(shares))[:, None]
    inner = below[rows, index] + (place - index) * shares[rows, index]
    return np.diff(inner, axis=1, prepend=0, append=below[:, -1:])


def blurred(shares: Array, deviations: Array) -> Array:
    """Return the histogram of each source plus Gaussian noise of its deviation."""
    rates, modes, roots = _diffusion(shares.shape[1])
    damping = np.exp(-np.minimum(np.outer(deviations**2 / 2, rates), 50))
    return np.maximum((shares / roots @ modes * damping) @ modes.T * roots, 0)


@cache
def _diffusion(cells: int) -> tuple[Array, Array, Array]:
    """Return the modes of the heat equation on the cells, made symmetric by their widths' roots."""
    roots = np.sqrt(widths(cells))
    flow = np.diff(np.diag(1 / roots), axis=0) / np.sqrt(np.diff(centres(cells)))[:, None]
    rates, modes = np.linalg.eigh(flow.T @ flow)
    return np.maximum(rates, 0), modes, roots

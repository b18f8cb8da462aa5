"""Unmix an excerpt of the recording anew, once its samples have been chosen or reweighted."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.checks import Array
from .._core.statistics import whiten
from .backend import SMALL, Block, Sums, like, namespace
from .descent import Descent
from .feeds import MemoryFeed
from .passes import Feed, mean_loss
from .solver import Separation, solve

RANK_FLOOR = 1e-6
"""A variance that is safely above the errors of float32."""
_FITTED, _FITTED_PER_WEIGHT = 2**17, 100
"""The larger leaves flat sources under 0.1% of cross-talk."""
_RUN = 256
"""Consecutive samples: many windows of loudness, yet a short excerpt still has dozens of runs."""


class Refit(NamedTuple):
    """An optimum for the samples of `feed`, which `basis` made from the recording's white ones."""

    found: Separation
    feed: MemoryFeed
    basis: Array


def excerpt(feed: Feed, rows: Array, n_samples: int | None = None) -> Array:
    """Return the sources of `rows` in runs from all over the recording: by default, for a fit."""
    n = len(rows)
    wanted = n_samples or min(max(_FITTED, _FITTED_PER_WEIGHT * n * n), SMALL // (16 * n))
    runs = feed.sum(partial(_runs_of_sources, rows, wanted / feed.n_samples))["runs"]
    return np.hstack(runs) if isinstance(runs, list) else runs.astype(np.float32)


def _runs_of_sources(rows: Array, share: float, block: Block) -> Sums:
    if share < 1:
        xp, wanted = namespace(block), math.ceil(share * block.shape[1])
        count = math.ceil(wanted / _RUN)
        pieces = xp.reshape(block[:, : block.shape[1] // count * count], (len(block), count, -1))
        block = xp.reshape(pieces[:, :, : math.ceil(wanted / count)], (len(block), -1))
    y = like(rows, block) @ block
    return {"runs": [y] if isinstance(y, np.ndarray) else y}  # A device has only one block.


def unmixed_anew(y: Array, rows: Array, rounding: Array, compiled: bool) -> Refit:
    """Fit the samples `y` of the sources of `rows`, in as many dimensions as they fill."""
    y = y - y.mean(axis=1, keepdims=True)
    white = whiten(np.atleast_2d(np.cov(y, bias=True)), RANK_FLOOR).matrix.T
    feed, basis = MemoryFeed([white.astype(np.float32) @ y], compiled), white @ rows
    return Refit(solve(feed, rounding=basis @ rounding @ basis.T, progress=False), feed, basis)


def adopted(feed: Feed, fit: Separation, unmixing: Array) -> Separation:
    """Return `fit` with other weights, and the densities and loss that they have in `feed`."""
    descent, weights, density = Descent(feed, fit.rounding), unmixing, fit.density
    for _ in range(2):  # The first histograms are at the wrong scale.
        point = descent.start(weights, density, 0).point
        weights, density = point.unmixing, point.density
    gains, loss = np.linalg.norm(weights, axis=1), mean_loss(feed, weights, density)
    return replace(fit, unmixing=unmixing, gains=gains, density=density, loss=loss)

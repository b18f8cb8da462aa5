"""Nodes that stand for whole cells of a stimulus, for searches that try many encoders.

They are rougher than those of `nodes`, but do not depend on the encoder's curves, and their
weights are true probabilities. *Cuts* are the last values of all cells but the last.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from .._core.checks import Array
from ..stimuli import Stimulus
from .nodes import Nodes

EMPTY = 1e-13
"""A cell with less probability is left out: rounding would leave it under three digits."""

_NEGLIGIBLE = 1e-30  # Smaller entries of a kernel become 0, or their products underflow slowly.
_DENSE = 0.05  # A kernel with more of its entries filled is quicker as a dense matrix.


def cell_nodes(law: Stimulus, cuts: Array) -> Nodes:
    """Return the median and probability of each cell that is not empty, or atoms as few."""
    if law.is_discrete and len(law.atoms[1]) <= len(cuts) + 1:
        return Nodes(law.atoms[1], law.atoms[0])
    below = np.concatenate([[0], law.cdf(cuts), [1]])
    mass = np.diff(below)
    used = mass > EMPTY
    return Nodes(mass[used], law.ppf((below[:-1] + mass / 2)[used])[:, None])


def through_noise(clean: Nodes, sd: float, cuts: Array, points: Array) -> Nodes:
    """Return the stimuli of `clean`, which Gaussian noise takes to the cells of `points`."""
    chances = np.diff(ndtr((cuts - clean.points) / sd), prepend=0, append=1)
    return Nodes(clean.weights, points, np.where(chances > _NEGLIGIBLE, chances, 0))


def quantile_cuts(law: Stimulus, count: int, also: ArrayLike = ()) -> Array:
    """Return the cuts of about `count` cells.

    Cells are equally likely, but finer in the tails, and any heavier atom has one to itself.
    `also` lists further cumulative probabilities at which to cut.
    """
    values, mass = law.atoms[0][:, 0], law.atoms[1]
    if law.is_discrete and len(values) <= 2 * count:
        return values[:-1]
    tails = np.geomspace(1e-7, 2 / count, count // 12)
    levels = np.r_[tails, np.arange(3, count - 2) / count, 1 - tails, also]
    heavy = values[mass > 1 / count]
    cuts = np.unique(np.r_[law.ppf(levels), heavy, np.nextafter(heavy, -np.inf)])
    below = law.cdf(cuts)
    return cuts[(np.diff(below, prepend=0) > 10 * EMPTY) & (below < 1 - 10 * EMPTY)]


def even_cuts(law: Stimulus, count: int) -> Array:
    """Return `count` evenly spaced values across what ±3 deviations hold of a Gaussian."""
    low, high = law.ppf(np.array([0.0013, 0.9987]))
    return np.linspace(low, high, count)


def graded_cuts(base: Array, steep: Array, width: float) -> Array:
    """Return cuts as dense as `base` everywhere, and under `width` apart near `steep` points."""
    graded = 4 * width * np.sinh(np.arange(-40, 41) / 4)
    x = np.sort(np.append(base, np.clip(steep[:, None] + graded, base[0], base[-1])))
    anchors = np.concatenate([[-np.inf], np.sort(steep), [np.inf]])
    middle = (x[1:] + x[:-1]) / 2
    after = np.searchsorted(anchors, middle)
    distance = np.minimum(anchors[after] - middle, middle - anchors[after - 1])
    coarse = np.diff(np.interp(x, base, np.arange(len(base))))
    # Uneven cells under a step would ripple the gradient, so they are all alike for 11 widths:
    # as far as a search moves a step, and its blur then reaches.
    fine = np.diff(x) / np.maximum(0.7 * width, (distance - 11 * width) / 3)
    cells = np.cumsum(np.maximum(coarse, fine))
    return np.interp(np.linspace(0, cells[-1], int(cells[-1]) + 2), np.append(0, cells), x)


def plane_nodes(
    noisy: Array, width: float, clean: Array | None = None, clean_widths: ArrayLike = 0
) -> Nodes:
    """Return the centroids of white draws in two dimensions, in square cells of this `width`.

    Under input noise, the `clean` draws behind the `noisy` ones are the stimuli, in cells too.
    """
    from scipy import sparse

    point = _square_cells(noisy, width)
    sums = np.column_stack([np.bincount(point, column) for column in noisy.T])
    centroids = sums / np.bincount(point)[:, None]
    if clean is None:
        return Nodes(np.bincount(point) / len(point), centroids)
    cell = _square_cells(clean, clean_widths)
    counts = np.bincount(cell)
    kernel = sparse.csr_array((1 / counts[cell], (cell, point)))
    dense = kernel.nnz > _DENSE * np.prod(kernel.shape)
    return Nodes(counts / len(cell), centroids, kernel.toarray() if dense else kernel)


def _square_cells(points: Array, widths: ArrayLike) -> Array:
    """Return the cell of each point. Cells widen beyond two deviations, and end at twenty."""
    index = np.round(2 * np.arcsinh(np.clip(points, -20, 20) / 2) / widths)
    return np.unique(index @ [1e8, 1], return_inverse=True)[1]

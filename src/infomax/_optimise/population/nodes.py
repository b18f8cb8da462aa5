"""Finite sets of points that stand for the stimulus when the true information is maximised."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from ..._core.checks import Array
from ...stimuli import Discrete, Samples, Stimulus
from .space import Space

_MOST_ATOMS = 512
_DRAWS = 400_000


class Nodes(NamedTuple):
    """Stimuli with probabilities `weights`, and the white `points` that input noise takes them to.

    `kernel` holds P(point | stimulus), or is None if the points are the stimuli themselves.
    """

    weights: Array
    points: Array
    kernel: Any = None

    @property
    def point_weights(self) -> Array:
        return self.weights if self.kernel is None else self.kernel.T @ self.weights


class Quadrature:
    """Makes nodes for one stimulus: cells in one or two dimensions, and draws in any number."""

    def __init__(self, stimulus: Stimulus, space: Space, resolution: int) -> None:
        if isinstance(stimulus, Samples) and (stimulus.dimension == 1 or stimulus.is_discrete):
            stimulus = stimulus.estimate if stimulus.dimension == 1 else stimulus.empirical
        self._stimulus, self._space = stimulus, space
        self._scores = np.linspace(-4.5, 4.5, resolution)
        self._deviation = np.sqrt(space.noise)
        self._planes: dict[float, Nodes] = {}
        self.atoms = None
        if isinstance(stimulus, Discrete) and len(stimulus.values) <= _MOST_ATOMS:
            self.atoms = Nodes(stimulus.probabilities, space.whiten(stimulus.values))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._space.whiten(self._stimulus.sample(count, rng))

    def pool(self) -> Array:
        """Return white samples to draw batches from, none so far out as to swamp a gradient."""
        if isinstance(self._stimulus, Samples):
            white = self._space.whiten(self._stimulus.values)
        else:
            white = self.draw(min(_DRAWS, 20_000_000 // self._space.rank), np.random.default_rng(0))
        return np.clip(white, -100, 100, out=white)

    def random(self, rng: np.random.Generator) -> Nodes:
        """Return fresh draws, which can show no more than the logarithm of their number."""
        noisy, copies = self._deviation.any(), 16
        count = 96 if noisy else 512
        nodes = self.atoms or Nodes(np.full(count, 1 / count), self.draw(count, rng))
        if not noisy:
            return nodes
        count, rank = nodes.points.shape
        noise = self._deviation * rng.standard_normal((copies // 2, count, rank))
        points = (nodes.points + np.vstack([noise, -noise])).reshape(-1, rank)
        kernel = sparse.hstack([sparse.eye_array(count) / copies] * copies, format="csr")
        return Nodes(nodes.weights, points, kernel)

    def line(self, steep: Array, width: float) -> Nodes:
        """Return cells along one dimension, which shrink below `width` near the `steep` points."""
        deviation = self._deviation[0]
        nodes = self.atoms
        if nodes is None:
            edges = _mesh(self._quantiles, steep, max(width, deviation))
            below = np.concatenate([[0], self._law.cdf(edges), [1]])
            middle = np.clip((below[1:] + below[:-1]) / 2, 1e-12, 1 - 1e-12)
            used = np.diff(below) > 1e-12
            nodes = Nodes(np.diff(below)[used], self._law.ppf(middle[used])[:, None])
        if not deviation:
            return nodes
        edges = _mesh(self._quantiles + deviation * self._scores, steep, width)
        points = np.concatenate([edges[:1], (edges[1:] + edges[:-1]) / 2, edges[-1:]])
        kernel = np.diff(ndtr((edges - nodes.points) / deviation), prepend=0, append=1)
        return Nodes(nodes.weights, points[:, None], np.where(kernel > 1e-30, kernel, 0))

    @cached_property
    def _law(self) -> Stimulus:
        axis = self._space.basis[:, 0]
        law = self._stimulus.project(axis, -float(self._space.centre @ axis))
        return law or Samples(self.draw(_DRAWS, np.random.default_rng(0)))

    @cached_property
    def _quantiles(self) -> Array:
        return self._law.ppf(ndtr(self._scores))

    def plane(self, width: float) -> Nodes:
        """Return the centroids of square cells, which widen in the tails."""
        if self.atoms and not self._deviation.any():
            return self.atoms
        if width not in self._planes:
            clean, noisy = self._pairs
            point, points = _cells(noisy, np.full(2, width))
            nodes = Nodes(np.bincount(point) / len(point), points)
            if self._deviation.any():
                widths = np.full(2, 1e-6) if self.atoms else np.maximum(self._deviation / 2, width)
                cell = _cells(clean, widths)[0]
                counts = np.bincount(cell)
                kernel = sparse.csr_array((1 / counts[cell], (cell, point)))
                dense = kernel.nnz > 0.05 * np.prod(kernel.shape)
                nodes = Nodes(counts / len(cell), points, kernel.toarray() if dense else kernel)
            self._planes[width] = nodes
        return self._planes[width]

    @cached_property
    def _pairs(self) -> tuple[Array, Array]:
        rng = np.random.default_rng(0)
        clean = self.draw(_DRAWS, rng)
        return clean, clean + self._deviation * rng.standard_normal(clean.shape)


def _mesh(base: Array, steep: Array, width: float) -> Array:
    """Return edges as dense as `base` everywhere, and denser towards the `steep` points."""
    graded = 4 * width * np.sinh(np.arange(-40, 41) / 4)
    x = np.sort(np.append(base, np.clip(steep[:, None] + graded, base[0], base[-1])))
    anchors = np.concatenate([[-np.inf], np.sort(steep), [np.inf]])
    middle = (x[1:] + x[:-1]) / 2
    after = np.searchsorted(anchors, middle)
    distance = np.minimum(anchors[after] - middle, middle - anchors[after - 1])
    coarse = np.diff(np.interp(x, base, np.arange(len(base))))
    # Uneven cells under a step would ripple the gradient, so the nearest are all alike.
    fine = np.diff(x) / np.maximum(0.7 * width, (distance - 11 * width) / 3)
    cells = np.cumsum(np.maximum(coarse, fine))
    return np.interp(np.linspace(0, cells[-1], int(cells[-1]) + 2), np.append(0, cells), x)


def _cells(points: Array, widths: Array) -> tuple[Array, Array]:
    """Return the cell of each point in a plane, and the cells' centroids."""
    index = np.round(2 * np.arcsinh(np.clip(points, -20, 20) / 2) / widths)
    which = np.unique(index @ [1e8, 1], return_inverse=True)[1]
    sums = np.column_stack([np.bincount(which, column) for column in points.T])
    return which, sums / np.bincount(which)[:, None]

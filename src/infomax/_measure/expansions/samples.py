"""What the formulas need from samples: their entropy, and a smooth density."""

import numpy as np

from ..._core.checks import Array
from ..._core.mixture import fit_mixture
from ...stimuli import Gaussian, Mixture

_NEIGHBOURS = [3, 12]


def _whiten(values: Array) -> tuple[Array, Array]:
    """Return white values, and L for which the values are their mean + L × the white ones."""
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(values.T)))
    return np.linalg.solve(factor, (values - values.mean(axis=0)).T).T, factor


def sample_entropy(values: Array, rng: np.random.Generator) -> tuple[float, float]:
    """Return the entropy behind samples of several dimensions, and its error; −∞ if they repeat.

    Distances to near neighbours are compared with those of as many Gaussian draws, which cancels
    most of the bias. What is left grows with the distance, so two distances show its size.
    """
    from scipy.spatial import KDTree

    dimension = values.shape[1]
    count = min(len(values), 40_000 if dimension <= 4 else 4000)
    white, factor = _whiten(rng.choice(values, count, replace=False))
    twin = _whiten(rng.standard_normal(white.shape))[0]
    distances = [
        KDTree(points).query(points, np.add(_NEIGHBOURS, 1))[0] for points in (white, twin)
    ]
    if not distances[0].all():
        return -np.inf, 0.0
    logs = dimension * np.log(distances[0] / distances[1])
    near, far = logs.mean(axis=0)
    gaussian = np.linalg.slogdet(factor * np.sqrt(2 * np.pi * np.e))[1]
    gaussian += dimension * (dimension + 1) / (4 * count)  # A sample's determinant runs low.
    bias = abs(far - near) / ((_NEIGHBOURS[1] / _NEIGHBOURS[0]) ** (1 / dimension) - 1)
    scatter = np.sqrt((logs[:, 0].var() + dimension / 2) / count)
    return float(gaussian + near), float(bias + 2 * scatter)


def smooth_density(values: Array, rng: np.random.Generator) -> Mixture:
    """Return a mixture of Gaussians that is fitted to samples of full rank."""
    white, back = _whiten(values)
    fitted = fit_mixture(rng.permutation(white), rng)
    means, factors = values.mean(axis=0) + fitted.means @ back.T, back @ fitted.factors
    return Mixture(tuple(map(Gaussian, means, factors @ factors.mT)), fitted.shares)

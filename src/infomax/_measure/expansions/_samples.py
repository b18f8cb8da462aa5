"""What the formulas need from samples: their entropy, and a smooth density."""

import numpy as np
from scipy.special import logsumexp

from ..._ground.checks import Array
from ...stimuli import Gaussian, Mixture

_NEIGHBOURS = [3, 12]
_MOST_FITTED = 10_000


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
    """Fit a mixture of Gaussians, adding components for as long as Schwarz's criterion falls."""
    if len(values) > _MOST_FITTED:
        values = rng.choice(values, _MOST_FITTED, replace=False)
    white, factor = _whiten(values)
    count, dimension = white.shape
    price = (dimension + 1) * (dimension + 2) / 4 * np.log(count)
    best, best_score = _mixture(white, np.ones((count, 1))), -np.inf
    for size in (1, 2, 4, 8):
        seeds = rng.choice(white, size, replace=False)
        shares = np.eye(size)[np.argmax(white @ seeds.T - (seeds**2).sum(axis=1) / 2, axis=1)]
        for _ in range(1 if size == 1 else 25):
            mixture = _mixture(white, shares)
            logs = np.column_stack([part.logpdf(white) for part in mixture.components])
            logs += np.log(mixture.weights)
            total = logsumexp(logs, axis=1, keepdims=True)
            shares = np.exp(logs - total)
        score = total.sum() - size * price
        if score > best_score:
            best, best_score = mixture, score
        elif size > 2:
            break
    parts = [
        Gaussian(values.mean(axis=0) + factor @ part.mean, factor @ part.covariance @ factor.T)
        for part in best.components
    ]
    return Mixture(tuple(parts), best.weights)


def _mixture(white: Array, shares: Array) -> Mixture:
    """Return the mixture that these shares imply, each part widened by a hundredth of a point."""
    parts, sizes = [], shares.sum(axis=0) + 0.01
    for share, size in zip(shares.T, sizes, strict=True):
        mean = share @ white / size
        centred = white - mean
        parts.append(Gaussian(mean, (centred.T * share @ centred + np.eye(len(mean)) / 100) / size))
    return Mixture(tuple(parts), sizes)

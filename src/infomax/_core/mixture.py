"""A mixture of Gaussians fitted to samples."""

from dataclasses import dataclass

import numpy as np

from .checks import Array
from .numerics import normalise

_SCALES = 8
_MOST_COMPONENTS = 24
_MOST_WORK = 4e9  # Multiplications in one round of fitting.


@dataclass(frozen=True, eq=False)
class Fitted:
    """Component i has probability `shares[i]`, and is `means[i]` + `factors[i]` @ a normal."""

    shares: Array
    means: Array
    factors: Array

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """Return each component's probability given each row of `x`, and the log-density."""
        logs = np.empty((len(self.shares), len(x)))
        for row, mean, factor in zip(logs, self.means, self.factors, strict=True):
            white = np.linalg.inv(factor) @ (x - mean).T
            volume = np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum()
            row[:] = -np.einsum("ij,ij->j", white, white) / 2 - volume
        return normalise(logs.T + np.log(self.shares))


def fit_mixture(x: Array, rng: np.random.Generator) -> Fitted:
    """Return whichever predicts unseen rows best: one Gaussian, several sizes of one, or clusters.

    The rows of `x` are in random order and roughly white.
    """
    size = x.shape[1]
    x = x[: int(min(20_000, _MOST_WORK / (_SCALES * size**2)))]
    check, train = x[: len(x) // 5], x[len(x) // 5 :]
    starts = [(np.zeros(len(x), dtype=int), False)]
    if len(check) >= 20:
        radius = np.linalg.norm(x - np.median(x, axis=0), axis=1)
        edges = np.quantile(radius, [0.03, 0.12, 0.3, 0.55, 0.8, 0.94, 0.99])
        starts.append((np.searchsorted(edges, radius), True))
        most = min(len(train) // (40 + 8 * size + size**2), _MOST_COMPONENTS)
        starts += [(_clusters(x, count, rng), False) for count in {most // 4, most} if count > 1]
    best, best_score = None, -np.inf
    for labels, one_shape in starts:
        rounds = 40 if size <= 4 and not one_shape else 6
        model = _refine(train, labels[-len(train) :], one_shape, rounds)
        # Every component costs time later, so it must earn its place.
        score = (
            model.posterior(check)[1].mean() - 2e-3 * np.log(len(model.shares)) if len(check) else 0
        )
        if score > best_score:
            best, best_score = model, score
    assert best is not None
    return _maximise(x, np.ones((len(x), 1)), False) if len(best.shares) == 1 else best


def _clusters(x: Array, count: int, rng: np.random.Generator) -> Array:
    """Label each row by the nearest of `count` rows, each chosen far from those before."""
    nearest, labels = np.full(len(x), np.inf), np.zeros(len(x), dtype=int)
    for label in range(count):
        chance = np.minimum(nearest, 4 * x.shape[1]) + 1e-12
        distance = np.sum((x - x[rng.choice(len(x), p=chance / chance.sum())]) ** 2, axis=1)
        labels[distance < nearest] = label
        nearest = np.minimum(nearest, distance)
    return labels


def _refine(x: Array, labels: Array, one_shape: bool, rounds: int) -> Fitted:
    """Run expectation–maximisation from these labels."""
    model = _maximise(x, 1.0 * (labels[:, None] == np.unique(labels)), one_shape)
    for _ in range(rounds if len(model.shares) > 1 else 0):
        model = _maximise(x, model.posterior(x)[0], one_shape)
    return model


def _maximise(x: Array, belonging: Array, one_shape: bool) -> Fitted:
    size, counts = x.shape[1], belonging.sum(axis=0)
    belonging, counts = belonging[:, counts >= 1], counts[counts >= 1]
    means = belonging.T @ x / counts[:, None]
    scatters = np.array([(x - m).T * w @ (x - m) for m, w in zip(means, belonging.T, strict=True)])
    variances = np.trace(scatters, axis1=1, axis2=2) / (size * counts) + 1e-8
    # A few imagined round samples keep a covariance safe when the real ones are few.
    imagined = np.eye(size) * (1 + size / 4)
    if one_shape:
        shape = (np.tensordot(1 / variances, scatters, 1) + imagined) / len(x)
        variances = np.tensordot(scatters, np.linalg.inv(shape), 2) / (size * counts) + 1e-8
        covariances = variances[:, None, None] * shape
    else:
        covariances = (scatters + variances[:, None, None] * imagined) / counts[:, None, None]
    return Fitted(counts / counts.sum(), means, np.linalg.cholesky(covariances))

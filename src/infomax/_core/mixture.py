"""A mixture of Gaussians fitted to samples."""

# Not scikit-learn's GaussianMixture, which has no components of one shape and several sizes. On
# heavy tails in 12 to 32 dimensions it ends 5 to 12 times as far from the truth, and takes longer.

from dataclasses import dataclass

import numpy as np

from .checks import Array
from .numerics import normalise

# These were tuned: each trades closeness to the samples' density against time.
_SHELLS = [0.03, 0.12, 0.3, 0.55, 0.8, 0.94, 0.99]  # Quantiles of the radius that part the sizes.
_MOST_COMPONENTS = 24
_MOST_ROWS = 20_000
_COMPONENT_PRICE = 2e-3  # In nats a row, for each e-fold of components, which cost time later.
_MOST_WORK = 4e9  # Multiplications in one round of fitting.
_FEWEST_CHECKS = 20  # Unseen rows. With fewer, chance would choose the model.


@dataclass(frozen=True, eq=False)
class FittedMixture:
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


def fit_mixture(x: Array, rng: np.random.Generator) -> FittedMixture:
    """Return whichever predicts unseen rows best: one Gaussian, several sizes of one, or clusters.

    The rows of `x` are in random order and roughly white.
    """
    size = x.shape[1]
    x = x[: int(min(_MOST_ROWS, _MOST_WORK / ((len(_SHELLS) + 1) * size**2)))]
    check, train = x[: len(x) // 5], x[len(x) // 5 :]
    starts = [(np.zeros(len(x), dtype=int), False)]
    if len(check) >= _FEWEST_CHECKS:
        radius = np.linalg.norm(x - np.median(x, axis=0), axis=1)
        edges = np.quantile(radius, _SHELLS)
        starts.append((np.searchsorted(edges, radius), True))
        most = min(len(train) // (40 + 8 * size + size**2), _MOST_COMPONENTS)
        starts += [(_clusters(x, count, rng), False) for count in {most // 4, most} if count > 1]
    best, best_score = None, -np.inf
    for labels, one_shape in starts:
        rounds = 40 if size <= 4 and not one_shape else 6
        model = _refine(train, labels[-len(train) :], one_shape, rounds)
        price = _COMPONENT_PRICE * np.log(len(model.shares))
        score = model.posterior(check)[1].mean() - price if len(check) else 0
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


def _refine(x: Array, labels: Array, one_shape: bool, rounds: int) -> FittedMixture:
    """Run expectation–maximisation from these labels."""
    model = _maximise(x, 1.0 * (labels[:, None] == np.unique(labels)), one_shape)
    for _ in range(rounds if len(model.shares) > 1 else 0):
        model = _maximise(x, model.posterior(x)[0], one_shape)
    return model


def _maximise(x: Array, belonging: Array, one_shape: bool) -> FittedMixture:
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
    return FittedMixture(counts / counts.sum(), means, np.linalg.cholesky(covariances))

"""Mixtures of Gaussians fitted to samples, whose rows are in random order and roughly white."""

# Not scikit-learn's GaussianMixture, which has no components of one shape and several sizes. On
# heavy tails in 12 to 32 dimensions it ends 5 to 12 times as far from the truth, and takes longer.

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from .checks import Array
from .numerics import TINY, blocks, normalise

FEWEST_CHECKS = 20
"""Unseen rows by which to choose a model. With fewer, chance would choose."""

# These were tuned: each trades closeness to the samples' density against time.
_SIZES, _SIZE_SCORES = (
    8,
    (-2.6, 3.2),
)  # Sizes start evenly spaced in the normal score of the radius.
_COMPONENTS = (3, 8, 24)
_COMPONENT_PRICE = 2e-3  # In nats a row, for each e-fold of components, which cost time later.
_MOST_ROWS = 20_000
_MOST_WORK = 4e9  # Multiplications in one round of fitting.
_USUAL_WORK = 1e9  # In all the rounds of a fit, unless that leaves too few or too many.
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 40
_MOST_CELLS, _SEEDINGS, _MOVES = 96, 3, 4  # Of k-means.
_CLUSTERED_ROWS = 8000
_VALLEY = 0.25  # Of the lower peak: the density midway between two Gaussians 4.1 deviations apart.


@dataclass(frozen=True, eq=False)
class FittedMixture:
    """Component i has probability `shares[i]`, and is `means[i]` + `factors[i]` @ a normal.

    `parameters` counts the numbers that were fitted.
    """

    shares: Array
    means: Array
    factors: Array
    parameters: float

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """Return each component's probability given each row of `x`, and the log-density."""
        logs = np.empty((len(self.shares), len(x)))
        for row, mean, factor in zip(logs, self.means, self.factors, strict=True):
            white = np.linalg.inv(factor) @ (x - mean).T
            volume = np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum()
            row[:] = -np.einsum("ij,ij->j", white, white) / 2 - volume
        return normalise(logs.T + np.log(self.shares))


def priced(log_density: Array, components: int) -> float:
    """Return the score of a model that gives unseen rows this `log_density`."""
    return float(log_density.mean() - _COMPONENT_PRICE * np.log(components))


def fit_mixture(x: Array, rng: np.random.Generator) -> FittedMixture:
    """Return the `best_mixture` for rows of which none have been set aside."""
    x = x[:_MOST_ROWS]
    best = best_mixture(x[len(x) // 5 :], x[: len(x) // 5], max(_COMPONENTS), rng)
    return gaussians(x, np.zeros(len(x))) if len(best.shares) == 1 else best


def best_mixture(
    x: Array, check: Array, most: float, rng: np.random.Generator, rival: float = -np.inf
) -> FittedMixture:
    """Return whichever predicts `check` best: one Gaussian, several sizes of one, or of any shape.

    It has at `most` so many components. More are tried only while fewer beat the `rival` score.
    """
    size, single = x.shape[1], gaussians(x, np.zeros(len(x)))
    if len(check) < FEWEST_CHECKS:
        return single
    x = x[: int(min(_MOST_ROWS, _MOST_WORK / (_SIZES * size**2)))]
    models, scores = [single], [priced(single.posterior(check)[1], 1)]

    def add(labels: Array, one_shape: bool) -> None:
        model = gaussians(x, labels, one_shape)
        rounds = 0 if one_shape else _USUAL_WORK / (x.size * (size + 16) * len(model.shares))
        for _ in range(int(np.clip(rounds, _FEWEST_ROUNDS, _MOST_ROUNDS))):
            model = _maximise(x, model.posterior(x)[0], one_shape)
        models.append(model)
        scores.append(priced(model.posterior(check)[1], len(model.shares)))

    if most >= 2:
        radius = np.linalg.norm(x - np.median(x, axis=0), axis=1)
        shares = ndtr(np.linspace(*_SIZE_SCORES, int(min(most, _SIZES)) + 1)[1:-1])
        shells = np.searchsorted(np.quantile(radius, shares), radius)
        add(shells, True)
        if scores[-1] > max(scores[0], rival):
            add(shells, False)
    most = min(most, len(x) // (40 + 8 * size + size**2 // 4))
    fewest = max(len(models[int(np.argmax(scores))].shares), 2)
    for count in sorted({int(min(count, most)) for count in _COMPONENTS}):
        if count >= fewest:
            add(_cells(x, count, rng)[0], False)
            if scores[-1] < max(*scores, rival):
                break
    return models[int(np.argmax(scores))]


def separate_clusters(x: Array, rng: np.random.Generator) -> Array:
    """Label the groups of rows that have a valley between them.

    The rows are cut into many cells, and cells that touch are joined.
    """
    from scipy.sparse.csgraph import connected_components

    fewest = FEWEST_CHECKS + x.shape[1]  # Rows that show where a cell lies.
    labels, white = _cells(x, int(np.clip(len(x) // (3 * fewest), 1, _MOST_CELLS)), rng)
    groups = [white[labels == label] for label in range(labels.max() + 1)]
    means = np.array([group.mean(axis=0) for group in groups])
    lines = means[:, None] - means
    apart = np.vecdot(lines, lines)
    # Count each cell's rows that lie at its own mean, and midway to each other's.
    at_mean, midway = np.empty((2, *apart.shape))
    for cell, group in enumerate(groups):
        place = (means[cell] - group) @ lines[cell].T / (apart[cell] + TINY)
        at_mean[cell], midway[cell] = (np.sum(np.abs(place - at) < 0.1, axis=0) for at in (0, 0.5))
    touching = midway + midway.T > _VALLEY * np.minimum(at_mean, at_mean.T)
    # Outliers make cells that are small and wide. They join the nearest, and link no others.
    small = np.bincount(labels) < min(fewest, len(x) / len(means)) / 2
    touching[small], touching[:, small] = False, False
    touching[small, np.where(small, np.inf, apart)[small].argmin(axis=1)] = True
    return np.asarray(connected_components(touching, directed=False)[1][labels])


def _cells(x: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Label the rows by k-means, in the coordinates that whiten the cells; return those too."""
    from scipy.sparse import csr_array

    size, centred = x.shape[1], x - x.mean(axis=0)
    some = centred[:_CLUSTERED_ROWS]
    white, total = some, some.T @ some / len(some)
    for _ in range(_SEEDINGS):
        centres = _seeds(white, count, rng)
        for _ in range(_MOVES):
            _, labels, counts = np.unique(_nearest(white, centres), False, True, True)
            means = csr_array((1 / counts[labels], labels, np.arange(len(some) + 1))).T @ some
            within = total - means.T * counts @ means / len(some) + 1e-6 * np.eye(size)
            forward = np.linalg.inv(np.linalg.cholesky(within)).T
            white, centres = some @ forward, means @ forward
    white = centred @ forward
    return np.unique(_nearest(white, centres), return_inverse=True)[1], white


def _nearest(x: Array, centres: Array) -> Array:
    halves = np.vecdot(centres, centres) / 2
    cuts = blocks(len(x), 8 * len(centres))
    return np.concatenate([(x[rows] @ centres.T - halves).argmax(axis=1) for rows in cuts])


def _seeds(x: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` rows, each chosen far from those before, though not for being an outlier."""
    x = x[: 50 * count]
    squares, nearest, rows = np.vecdot(x, x), np.full(len(x), np.inf), []
    for _ in range(count):
        chance = np.cumsum(np.clip(nearest, 1e-6, 10 * x.shape[1]) ** 2)
        rows.append(row := np.searchsorted(chance, rng.random() * chance[-1]))
        nearest = np.minimum(nearest, squares - 2 * x @ x[row] + squares[row])
    return x[rows]


def gaussians(x: Array, labels: Array, one_shape: bool = False) -> FittedMixture:
    """Fit a Gaussian to the rows of each label."""
    return _maximise(x, 1.0 * (labels[:, None] == np.unique(labels)), one_shape)


def _maximise(x: Array, belonging: Array, one_shape: bool) -> FittedMixture:
    """Fit the components, each drawn towards their common shape so far as its rows allow."""
    size, counts = x.shape[1], belonging.sum(axis=0)
    belonging, counts = belonging[:, counts >= 1], counts[counts >= 1]
    means = belonging.T @ x / counts[:, None]
    scatters = np.empty((len(means), size, size))
    for scatter, mean, weights in zip(scatters, means, belonging.T, strict=True):
        rows = np.flatnonzero(weights > 1e-4)
        weighted = (x[rows] - mean) * np.sqrt(weights[rows, None])
        scatter[:] = weighted.T @ weighted
    variances = np.trace(scatters, axis1=1, axis2=2) / (size * counts) + 1e-8
    # A few imagined round samples keep the shape safe when the real ones are few.
    shape = (np.tensordot(1 / variances, scatters, 1) + np.eye(size) * (1 + size / 4)) / len(x)
    relative = np.linalg.inv(shape) @ scatters / counts[:, None, None]
    variances = np.trace(relative, axis1=1, axis2=2) / size + 1e-8
    # Ledoit and Wolf's rule: keep the share of the difference in shape that is not chance.
    unlike = np.einsum("kij,kji->k", relative, relative) / variances**2 - size
    chance = size * (size + 1) / counts
    own = np.zeros(len(counts)) if one_shape else 1 - chance / np.maximum(unlike, chance)
    covariances = (own / counts)[:, None, None] * scatters
    covariances += ((1 - own) * variances)[:, None, None] * shape
    parameters = len(counts) * (size + 2) + max(own.sum(), 1) * size * (size + 1) / 2
    return FittedMixture(counts / counts.sum(), means, np.linalg.cholesky(covariances), parameters)

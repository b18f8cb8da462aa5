"""A density for samples in many dimensions, in the form that Monte Carlo can use.

The samples are parted into clusters. Each is a mixture of Gaussians or a sum of independent
sources, whichever predicts unseen samples better.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._channel.drives import Draws, Drives
from ..._core.checks import Array
from ..._core.mixture import FEWEST_CHECKS, best_mixture, gaussians, priced, separate_clusters
from ..._core.numerics import LOG_ROOT_2PI, TINY, normalise
from .sources import source_density, unmixing

_MOST_COMPONENTS = 32  # Of all clusters together, unless the clusters are more. Each costs time.
_MOST_NUMBERS = 2e6  # Rows × dimensions to fit.
_MOST_CHECKS = 3000  # They tell models apart to a few hundredths of a nat.
_RIDGE = 1e-9  # Keeps the unmixing square where a cluster is flat.
_ROWS_PER_SOURCE = 25  # With fewer, sources are not found.


@dataclass(frozen=True, eq=False)
class Model:
    """A mixture of `parts`, each with a square `mixing` or `factor`, and a count of parameters."""

    parts: list[Drives]
    parameters: float

    @classmethod
    def of(cls, models: list[Self], shares: Array) -> Self:
        pairs = zip(shares, models, strict=True)
        parts = [replace(part, share=s * part.share) for s, each in pairs for part in each.parts]
        return cls(parts, sum(model.parameters for model in models))

    def moved(self, centre: Array, matrix: Array) -> Self:
        """Return the model of `centre` + `matrix` @ x."""
        parts = [
            Drives(
                p.share, centre + matrix @ p.centre, matrix @ p.factor, matrix @ p.mixing, p.sources
            )
            for p in self.parts
        ]
        return replace(self, parts=parts)

    @property
    def has_sources(self) -> bool:
        return any(part.sources for part in self.parts)

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """Return each part's probability given each row of `x`, and the log-density."""
        logs = np.empty((len(self.parts), len(x)))
        for row, part in zip(logs, self.parts, strict=True):
            values, log_volume = _variables(part, x)
            if part.sources:
                pairs = zip(part.sources, values[..., None], strict=True)
                row[:] = sum(np.maximum(s.logpdf(v), np.log(TINY)) for s, v in pairs)
            else:
                row[:] = -np.einsum("ij,ij->j", values, values) / 2 - len(values) * LOG_ROOT_2PI
            row += np.log(part.share) - log_volume
        return normalise(logs.T)

    def score(self, unseen: Array) -> float:
        return priced(self.posterior(unseen)[1], len(self.parts))

    def causes(self, x: Array, drive: Array, rng: np.random.Generator) -> Draws:
        """Draw the part behind each row of `x`, and work out its sources."""
        belonging, log_density = self.posterior(x)
        origin = (belonging.cumsum(axis=1)[:, :-1] < rng.random((len(x), 1))).sum(axis=1)
        sources = np.empty(x.shape)
        for index, part in enumerate(self.parts):
            sources[origin == index] = _variables(part, x[origin == index])[0].T
        return Draws(drive, origin, sources, log_density)


def _variables(part: Drives, x: Array) -> tuple[Array, float]:
    """Return the independent variables, with a column for each row of `x`, and the log-volume."""
    matrix = np.hstack([part.mixing, part.factor])
    return np.linalg.inv(matrix) @ (x - part.centre).T, float(np.linalg.slogdet(matrix)[1])


def fit_model(x: Array, rng: np.random.Generator) -> tuple[Model, int]:
    """Return a model of rows that are in random order and roughly white, and how many it fits."""
    checks = min(len(x) // 5, _MOST_CHECKS) if len(x) >= 5 * FEWEST_CHECKS else 0
    check, x = x[:checks], x[checks:][: int(_MOST_NUMBERS / x.shape[1])]
    whole = _fit_cluster(x, check, _MOST_COMPONENTS, rng)
    if not checks or not (labels := separate_clusters(x, rng)).any():
        return whole, len(x)
    found = gaussians(x, labels)
    nearest, none = found.posterior(check)[0].argmax(axis=1), np.empty((x.shape[1], 0))
    models = []
    for label, (mean, factor) in enumerate(zip(found.means, found.factors, strict=True)):
        rows, unseen = (
            (each - mean) @ np.linalg.inv(factor).T
            for each in (x[labels == label], check[nearest == label])
        )
        # This Gaussian has drawn on the other clusters' shapes.
        normal = Drives(1, np.zeros(len(mean)), np.eye(len(mean)), none)
        model = Model([normal], found.parameters / len(found.means))
        if len(unseen) >= FEWEST_CHECKS:
            own = _fit_cluster(rows, unseen, _MOST_COMPONENTS * found.shares[label], rng)
            model = max(model, own, key=lambda model: model.score(unseen))
        models.append(model.moved(mean, factor))
    parted = Model.of(models, found.shares)
    return max(whole, parted, key=lambda model: model.score(check)), len(x)


def _fit_cluster(x: Array, check: Array, most: float, rng: np.random.Generator) -> Model:
    """Return at `most` so many Gaussians, or sources if they predict `check` better."""
    models = [_fit_sources(x)] if len(check) and len(x) >= _ROWS_PER_SOURCE * x.shape[1] else []
    mixture = best_mixture(x, check, most, rng, *(model.score(check) for model in models))
    components = zip(mixture.shares, mixture.means, mixture.factors, strict=True)
    models.append(Model([Drives(*each, x[:0].T) for each in components], mixture.parameters))
    return max(models, key=lambda model: model.score(check)) if len(check) else models[0]


def _fit_sources(x: Array) -> Model:
    matrix = unmixing(x, _RIDGE, exactly=True)
    sources = tuple(map(source_density, matrix.T @ x.T))
    bins = sum(np.count_nonzero(source.coefficients * len(x) > 1) for source in sources)
    part = Drives(1, np.zeros(len(matrix)), x[:0].T, np.linalg.inv(matrix).T, sources)
    return Model([part], float(matrix.size + bins))

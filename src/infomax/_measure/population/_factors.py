"""The posterior of the drives as a product of factors of one variable, and tables of each."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ..._core.checks import Array
from ..._core.numerics import normalise
from ..._encoder import Encoder
from ...noise import Gaussian, Noise
from ...stimuli import Stimulus
from ..noises import is_correlated
from ._drives import Drives
from ._inverse import OFFSETS
from ._likelihood import paired, rates

_WIDE_OFFSETS = np.array([-7, -4, -2, 2, 4, 7])
_GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
STEEPEST = 8.0  # The most that a table's logarithm rises across one cell.
FIXED_EDGES = len(OFFSETS) + len(_WIDE_OFFSETS)  # Of each table, beside its landmarks.


def _log_density(source: Stimulus, values: Array) -> Array:
    """Return a finite value everywhere. Only rounding lands on a pole, which has no mass."""
    logs = source.logpdf(values[..., None])
    return np.where(np.isfinite(logs), logs, -1e200)


@dataclass(frozen=True, eq=False)
class Table:
    """Densities, one per response and factor, whose logarithm is linear between `edges`."""

    edges: Array
    mass: Array
    rise: Array


class Posterior:
    """p(v) p(response | v) for independent variables v: standardised sources, then normals.

    Each neuron and each source gives one factor, which sees only its entry of
    `offset` + `matrix` @ v. The normals' own density is the `base_precision`.
    """

    def __init__(self, encoder: Encoder, drives: Drives) -> None:
        self.encoder, self.drives = encoder, drives
        count, size = len(drives.sources), drives.dimension
        marks = np.reshape([s.ppf(ndtr(OFFSETS)) for s in drives.sources], (count, len(OFFSETS)))
        self._source_marks = marks
        middle = len(OFFSETS) // 2
        self._median = marks[:, middle]
        self._spread = (marks[:, middle + 1] - marks[:, middle - 1]) / (2 * OFFSETS[middle + 1])
        on_drives = np.hstack([drives.mixing * self._spread, drives.factor])
        self.matrix = np.vstack([on_drives, np.eye(count, size) * self._spread[:, None]])
        self.base_precision = np.diag(1.0 * (np.arange(size) >= count))
        self.noise: Noise = encoder.noise
        if is_correlated(self.noise):
            # The factors take as much independent precision as leaves the rest positive.
            correlation = self.noise.covariance / np.outer(self.noise.sd, self.noise.sd)
            self.noise = Gaussian(self.noise.sd * np.sqrt(np.linalg.eigvalsh(correlation)[-1]))

    def offset(self, centre: Array) -> Array:
        """Return the factors' variables at v = 0, for a centre of the drives per response."""
        medians = np.broadcast_to(self._median, (len(centre), len(self._median)))
        return np.hstack([centre + self.drives.mixing @ self._median, medians])

    def variables(self, centre: Array, drive: Array, sources: Array) -> Array:
        """Return the v that gave these drives."""
        sources = sources[:, : len(self._median)]
        size = np.linalg.norm(self.drives.factor, axis=1)
        size[size == 0] = np.inf
        rest = (drive - centre - sources @ self.drives.mixing.T) / size
        normal = rest @ np.linalg.pinv(self.drives.factor / size[:, None]).T
        return np.hstack([(sources - self._median) / self._spread, normal])

    def with_sources(self, landmarks: Array) -> Array:
        """Append the sources' landmarks to those of the neurons."""
        marks = np.tile(self._source_marks, (len(landmarks), 1, landmarks.shape[2] // len(OFFSETS)))
        return np.concatenate([landmarks, marks], axis=1)

    def log_joint(self, response: Array, offset: Array, v: Array) -> Array:
        """Return the exact log-density at responses × particles × variables."""
        neurons, count = self.encoder.n_neurons, len(self._median)
        t = offset[:, None] + (v.reshape(-1, v.shape[2]) @ self.matrix.T).reshape(*v.shape[:2], -1)
        total = paired(self.encoder.noise, response[:, None], rates(self.encoder, t[..., :neurons]))
        for index, source in enumerate(self.drives.sources):
            total += _log_density(source, t[..., neurons + index]) + np.log(self._spread[index])
        normal = v[..., count:]
        squares = np.einsum("...i,...i", normal, normal)
        return total - (squares + normal.shape[2] * np.log(2 * np.pi)) / 2

    def tilt(
        self, response: Array, landmarks: Array, mean: Array, sd: Array, pull: Array, rest: Array
    ) -> tuple[Table, Array, Array]:
        """Tabulate each factor times exp(`pull` τ − `rest` τ² / 2), where t = `mean` + `sd` τ.

        Returns the tables in τ, and the points and weights of a quadrature over each.
        """
        neurons = self.encoder.n_neurons
        reach = (pull / rest)[..., None] + _WIDE_OFFSETS / np.sqrt(rest)[..., None]
        near = np.broadcast_to(OFFSETS, (*mean.shape, len(OFFSETS)))
        marks = (landmarks - mean[..., None]) / sd[..., None]
        edges = np.sort(np.concatenate([near, reach, marks], axis=-1), axis=-1)
        width = np.diff(edges)
        tau = np.concatenate([edges[..., :-1] + point * width for point in _GAUSS_POINTS], axis=-1)
        t = mean[..., None] + sd[..., None] * tau
        logs = (pull[..., None] - rest[..., None] / 2 * tau) * tau
        rate = rates(self.encoder, t[:, :neurons].swapaxes(1, 2))
        logs[:, :neurons] += self.noise.log_likelihood(response[:, None], rate).swapaxes(1, 2)
        for index, source in enumerate(self.drives.sources, neurons):
            logs[:, index] += _log_density(source, t[:, index])
        cells = width.shape[-1]
        rise = np.sqrt(3) * (logs[..., cells:] - logs[..., :cells])
        logs += np.tile(np.log(width + 1e-300), 2)
        weights, _ = normalise(logs)
        mass = weights[..., :cells] + weights[..., cells:]
        return Table(edges, mass, np.clip(rise, -STEEPEST, STEEPEST)), tau, weights

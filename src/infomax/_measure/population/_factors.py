"""The posterior of the drives as a product of factors of one variable, and tables of each."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ..._encoder import Encoder
from ..._ground.checks import Array
from ..._ground.numerics import normalise
from ...noise import Gaussian, Noise
from ...stimuli import Stimulus
from ..curves import curve_points
from ..noises import as_rate, is_correlated
from ._drives import Drives
from ._likelihood import own_position, paired, rates

_OFFSETS = np.array([-5.5, -3.8, -2.6, -1.65, -0.8, 0, 0.8, 1.65, 2.6, 3.8, 5.5])
_WIDE_OFFSETS = np.array([-7, -4, -2, 2, 4, 7])
_GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
_MOST_BRANCHES = 8
STEEPEST = 8.0


def _log_density(source: Stimulus, values: Array) -> Array:
    """Return a finite value everywhere. Only rounding lands on a pole, which has no mass."""
    logs = source.logpdf(values[..., None])
    return np.where(np.isfinite(logs), logs, -1e200)


class Inverse:
    """Finds the drives at which each neuron's likelihood changes, on every branch of its curve."""

    def __init__(self, encoder: Encoder, drives: Array) -> None:
        """`drives` are draws that show the range which matters."""
        self._encoder = encoder
        low, middle, high = drives.min(axis=0), np.median(drives, axis=0), drives.max(axis=0)
        # The range is stretched more where it is long beside the bulk, since the tails are heavy.
        bulk = np.subtract(*np.percentile(drives, [90, 10], axis=0))
        stretch = np.clip((high - low) / (bulk + 1e-100) / 3, 1, 100) ** 2 * (high - low) / 2
        ends = zip(low - stretch, middle, high + stretch, strict=True)
        self._branches = [self._split(i, *end) for i, end in enumerate(ends)]
        self.width = len(_OFFSETS) * max(map(len, self._branches))

    def _split(self, neuron: int, low: float, middle: float, high: float) -> list[Array]:
        """Return tables of position and drive, each in order of position, the likeliest first."""
        drive = curve_points(self._encoder.curves[neuron], low, high)
        position = np.clip(own_position(self._encoder, neuron, drive), -1e100, 1e100)
        steps = np.diff(position)
        moving = np.flatnonzero(np.abs(steps) > 1e-7)
        runs = np.split(moving, np.flatnonzero(np.diff(np.sign(steps[moving]))) + 1)
        table = np.stack([position, drive])
        if not len(moving):
            return [table[:, :1]]
        runs.sort(key=lambda run: np.abs(drive[run] - middle).min())
        pieces = [table[:, run[0] : run[-1] + 2] for run in runs[:_MOST_BRANCHES]]
        return [piece if piece[0, 0] < piece[0, -1] else piece[:, ::-1] for piece in pieces]

    def landmarks(self, response: Array) -> Array:
        """Return responses × neurons × `width` drives, about one noise deviation apart."""
        noise = self._encoder.noise
        observed = noise.stabilise(np.clip(as_rate(noise, response), *noise.rate_range))
        found = np.empty((*response.shape, self.width // len(_OFFSETS), len(_OFFSETS)))
        for neuron, branches in enumerate(self._branches):
            for index, (position, drive) in enumerate(branches):
                ends = position[0], position[-1]
                wanted = np.clip(np.clip(observed[:, neuron, None], *ends) + _OFFSETS, *ends)
                aim = wanted
                for _ in range(2 if np.diff(position).max(initial=0) > 5 else 0):
                    reached = own_position(self._encoder, neuron, np.interp(aim, position, drive))
                    aim = aim + wanted - reached
                found[:, neuron, index:] = np.interp(aim, position, drive)[:, None]
        return found.reshape(*response.shape, -1)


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
        marks = np.reshape([s.ppf(ndtr(_OFFSETS)) for s in drives.sources], (count, len(_OFFSETS)))
        self._source_marks = marks
        self._median, self._spread = marks[:, 5], (marks[:, 6] - marks[:, 4]) / 1.6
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
        marks = np.tile(
            self._source_marks, (len(landmarks), 1, landmarks.shape[2] // len(_OFFSETS))
        )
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
        near = np.broadcast_to(_OFFSETS, (*mean.shape, len(_OFFSETS)))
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

"""A Gaussian approximation of each response's posterior, by expectation propagation (Minka 2001).

The posterior of the drives is a product of factors of one variable. Each factor is tabulated around
the drives that the curves' inverses point to, and replaced by the Gaussian with the same moments.
That needs no derivative, so it copes with curves that saturate, jump or turn back. Every choice
here affects only how tight the bounds are, never whether they hold.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ..._channel.drives import Drives
from ..._channel.features import FLAT, curve_points, own_position
from ..._core.checks import Array
from ..._core.numerics import HUGE, LOG_ROOT_2PI, TINY, blocks, normalise
from ..._encoder import Encoder
from ...noise import Gaussian, Noise
from ...stimuli import Stimulus

# In deviations: where a table has edges around the peak of a Gaussian.
OFFSETS = np.array([-5.5, -3.8, -2.6, -1.65, -0.8, 0, 0.8, 1.65, 2.6, 3.8, 5.5])
_WIDE_OFFSETS = np.array([-7, -4, -2, 2, 4, 7])  # The same around the Gaussian without the factor.
FIXED_EDGES = len(OFFSETS) + len(_WIDE_OFFSETS)  # Of each table, beside its landmarks.
ARRAYS = 4  # Of one size, that evaluating the curves holds at once. Blocks keep them all in cache.
_GAUSS_POINTS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
_STEEPEST = 8.0  # The most that a table's logarithm rises across one cell.
_MOST_BRANCHES = 8  # Of a curve's inverse. Each lengthens every table.
_MOST_ROUNDS = 20
_DAMPING = 0.6  # Factors are updated all at once, which overshoots where they are correlated.
_SETTLED = 0.05  # The summed squared mismatch of the moments, which is about twice the nats lost.
_SHARPEST = 1e13  # Precision, relative to the prior's, beyond which rounding takes over.
_FLATTEST = 0.01  # The same for a source. With less, a mean can run away along a flat tail.
_LEAST_VARIANCE = HUGE**-2


class CurveInverse:
    """Finds the drives at which each neuron's likelihood changes, on every branch of its curve."""

    def __init__(self, encoder: Encoder, drives: Array) -> None:
        """`drives` are draws that show the range which matters."""
        self._encoder = encoder
        low, middle, high = drives.min(axis=0), np.median(drives, axis=0), drives.max(axis=0)
        # The range is stretched more where it is long beside the bulk, since the tails are heavy.
        bulk = np.subtract(*np.percentile(drives, [90, 10], axis=0))
        stretch = np.clip((high - low) / (bulk + 1 / HUGE) / 3, 1, 100) ** 2 * (high - low) / 2
        ends = zip(low - stretch, middle, high + stretch, strict=True)
        self._branches = [self._split(i, *end) for i, end in enumerate(ends)]
        self.width = len(OFFSETS) * max(map(len, self._branches))

    def _split(self, neuron: int, low: float, middle: float, high: float) -> list[Array]:
        """Return tables of position and drive, each in order of position, the likeliest first."""
        drive = curve_points(self._encoder.curves[neuron], low, high)
        position = np.clip(own_position(self._encoder, neuron, drive), -HUGE, HUGE)
        steps = np.diff(position)
        moving = np.flatnonzero(np.abs(steps) > FLAT)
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
        observed = noise.stabilise(noise.clip_rates(noise.rate_for(response)))
        found = np.empty((*response.shape, self.width // len(OFFSETS), len(OFFSETS)))
        for neuron, branches in enumerate(self._branches):
            for index, (position, drive) in enumerate(branches):
                ends = position[0], position[-1]
                wanted = np.clip(np.clip(observed[:, neuron, None], *ends) + OFFSETS, *ends)
                aim = wanted
                for _ in range(2 if np.diff(position).max(initial=0) > 5 else 0):
                    reached = own_position(self._encoder, neuron, np.interp(aim, position, drive))
                    aim = aim + wanted - reached
                found[:, neuron, index:] = np.interp(aim, position, drive)[:, None]
        return found.reshape(*response.shape, -1)


def _log_density(source: Stimulus, values: Array) -> Array:
    """Return a finite value everywhere. Only rounding lands on a pole, which has no mass."""
    logs = source.logpdf(values[..., None])
    return np.where(np.isfinite(logs), logs, -HUGE)


@dataclass(frozen=True, eq=False)
class FactorTable:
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
        if self.noise.is_correlated:
            # The factors take as much independent precision as leaves the rest positive.
            factor = self.noise.additive_factor(encoder.n_neurons)
            sd = np.linalg.norm(factor, axis=1)
            self.noise = Gaussian(sd * np.linalg.norm(factor / sd[:, None], 2))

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
        t = (v.reshape(-1, v.shape[2]) @ self.matrix.T).reshape(*v.shape[:2], -1)
        t += offset[:, None]
        total = self.encoder.noise.joint_log_likelihood(
            response[:, None], self.encoder.clipped_rate(t[..., :neurons])
        )
        for index, source in enumerate(self.drives.sources):
            total += _log_density(source, t[..., neurons + index]) + np.log(self._spread[index])
        normal = v[..., count:]
        squares = np.einsum("...i,...i", normal, normal)
        return total - (squares + normal.shape[2] * np.log(2 * np.pi)) / 2

    def tilt(
        self, response: Array, landmarks: Array, mean: Array, sd: Array, pull: Array, rest: Array
    ) -> tuple[FactorTable, Array, Array]:
        """Tabulate each factor times exp(`pull` τ − `rest` τ² / 2), where t = `mean` + `sd` τ.

        Returns the tables in τ, and the points and weights of a quadrature over each.
        """
        neurons = self.encoder.n_neurons
        reach = (pull / rest)[..., None] + _WIDE_OFFSETS / np.sqrt(rest)[..., None]
        near = np.broadcast_to(OFFSETS, (*mean.shape, len(OFFSETS)))
        marks = (landmarks - mean[..., None]) / sd[..., None]
        edges = np.concatenate([near, reach, marks], axis=-1)
        edges.sort(axis=-1)
        width = np.diff(edges)
        # These are the largest arrays of the method, so they are worked on in place.
        tau = _GAUSS_POINTS[:, None] * width[..., None, :]
        tau += edges[..., None, :-1]
        tau = tau.reshape(*mean.shape, -1)
        t, logs = sd[..., None] * tau, -rest[..., None] / 2 * tau
        t += mean[..., None]
        logs += pull[..., None]
        logs *= tau
        rate = self.encoder.clipped_rate(t[:, :neurons].swapaxes(1, 2))
        own = self.noise.log_likelihood(response[:, None], rate)
        logs[:, :neurons] += np.fmax(own, -1 / TINY, out=own).swapaxes(1, 2)
        for index, source in enumerate(self.drives.sources, neurons):
            logs[:, index] += _log_density(source, t[:, index])
        cells = width.shape[-1]
        rise = np.sqrt(3) * (logs[..., cells:] - logs[..., :cells])
        width += TINY
        logs.reshape(*mean.shape, 2, cells)[...] += np.log(width, out=width)[..., None, :]
        weights, _ = normalise(logs)
        mass = weights[..., :cells] + weights[..., cells:]
        return FactorTable(edges, mass, np.clip(rise, -_STEEPEST, _STEEPEST)), tau, weights


@dataclass(frozen=True, eq=False)
class GaussianPosterior:
    """v ≈ `mean` + z @ `root` for standard normal z, with a row for each response.

    `table` holds the posterior of each factor's variable, in units of the Gaussian's marginal,
    and `misfit` says how far from Gaussian that is.
    """

    mean: Array
    root: Array
    table: FactorTable
    misfit: Array


def _inverse_roots(precision: Array) -> Array:
    """Return the inverse of each Cholesky factor."""
    from scipy.linalg import lapack

    size = precision.shape[1]
    precision[:, range(size), range(size)] *= 1 + 1e-14 * size
    factors = np.linalg.cholesky(precision)
    if size < 12:
        return np.linalg.inv(factors)
    return np.array([lapack.dtrtri(factor.T)[0].T for factor in factors])


def propagate(
    posterior: Posterior, response: Array, offset: Array, landmarks: Array
) -> GaussianPosterior:
    """Replace each factor by the Gaussian that gives its variable the right mean and variance."""
    numbers = ARRAYS * landmarks.shape[1] * (landmarks.shape[2] + FIXED_EDGES)
    fits = [
        _propagated(posterior, response[rows], offset[rows], landmarks[rows])
        for rows in blocks(len(response), numbers)
    ]
    mean, root, *table, misfit = map(np.concatenate, zip(*fits, strict=True))
    return GaussianPosterior(mean, root, FactorTable(*table), misfit)


def _propagated(
    posterior: Posterior, response: Array, offset: Array, landmarks: Array
) -> list[Array]:
    """Return the fields of the fit and of its table, for a few responses."""
    matrix, neurons = posterior.matrix, posterior.encoder.n_neurons
    count, size = len(response), matrix.shape[1]
    prior_variance = np.maximum(np.einsum("ij,ij->i", matrix, matrix), _LEAST_VARIANCE)
    is_source = np.arange(len(matrix)) >= neurons
    least, most = _FLATTEST * is_source / prior_variance, _SHARPEST / prior_variance
    precision, shift = np.tile(is_source / prior_variance, (count, 1)), np.zeros(offset.shape)
    base, base_shift = np.tile(posterior.base_precision, (count, 1, 1)), np.zeros((count, size))
    kept: list[Array] = []
    rows = np.arange(count)
    for round_ in range(_MOST_ROUNDS):
        root = _inverse_roots(base + (matrix.T * precision[:, None]) @ matrix)
        mean = (root.mT @ (root @ (base_shift + shift @ matrix)[..., None]))[..., 0]
        loadings = (root.reshape(-1, size) @ matrix.T).reshape(len(rows), size, -1)
        variance = np.maximum(np.einsum("nis,nis->ns", loadings, loadings), _LEAST_VARIANCE)
        centre, sd = mean @ matrix.T, np.sqrt(variance)
        # What all the other factors say about each variable, in units of its marginal.
        rest = np.maximum(1 - precision * variance, 1e-4 * np.minimum(variance / prior_variance, 1))
        pull = (precision * centre - shift) * sd
        table, tau, weights = posterior.tilt(
            response[rows], landmarks[rows], offset[rows] + centre, sd, pull, rest
        )
        first = np.vecdot(weights, tau)
        # Mass in a cell too steep for its two points is known only to within that cell.
        unresolved = np.vecdot(
            table.mass * (np.abs(table.rise) == _STEEPEST), np.diff(table.edges) ** 2
        )
        second = np.maximum(
            np.vecdot(weights, (tau - first[..., None]) ** 2), unresolved / 16 + 1e-14
        )
        wanted = np.clip((1 / second - rest) / variance, least, most)
        sharpness = rest + wanted * variance
        wanted_shift = wanted * centre + (sharpness * first - pull) / sd

        # The table's divergence from a standard normal.
        cell_density = table.mass / (np.diff(table.edges) + TINY) + TINY
        misfit = (
            np.vecdot(table.mass, np.log(cell_density)) + (second + first**2) / 2 + LOG_ROOT_2PI
        )
        state = [mean, root, table.edges, table.mass, table.rise, misfit]
        for whole, part in zip(kept, state, strict=False):
            whole[rows] = part
        kept = kept or state

        step = _DAMPING if round_ > 1 else 1
        if posterior.encoder.noise.is_correlated:
            drive = ((offset[rows] + centre)[..., None] + sd[..., None] * tau)[:, :neurons]
            base, base_shift = _correlations(
                posterior, response[rows], drive, weights[:, :neurons], offset[rows, :neurons]
            )
        precision += step * (wanted - precision)
        shift += step * (wanted_shift - shift)
        going = (first**2 + np.log(sharpness) ** 2 / 2).sum(axis=1) > (_SETTLED if round_ else -1)
        rows, precision, shift = rows[going], precision[going], shift[going]
        base, base_shift = base[going], base_shift[going]
        if not len(rows):
            break
    return kept


def _correlations(
    posterior: Posterior, response: Array, drive: Array, weights: Array, offset: Array
) -> tuple[Array, Array]:
    """Return the Gaussian base with the correlated part of the noise, by regressing f on u."""
    encoder, alone = posterior.encoder, posterior.noise
    white = encoder.noise.whiten(np.eye(encoder.n_neurons))
    remainder = white @ white.T - np.diag(alone.fisher(np.zeros(encoder.n_neurons)))
    rate = encoder.clipped_rate(drive.swapaxes(1, 2)).swapaxes(1, 2)
    centre, level = np.vecdot(weights, drive), np.vecdot(weights, rate)
    away = drive - centre[..., None]
    slope = np.vecdot(weights * away, rate - level[..., None])
    slope /= np.vecdot(weights * away, away) + TINY
    jacobian = slope[..., None] * posterior.matrix[: encoder.n_neurons]
    residual = response - level + slope * (centre - offset)
    base = posterior.base_precision + jacobian.swapaxes(1, 2) @ remainder @ jacobian
    return base, np.einsum("nmv,nm->nv", jacobian, residual @ remainder)

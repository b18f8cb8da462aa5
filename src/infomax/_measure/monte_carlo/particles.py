"""Estimates of log p(response) by sequential importance sampling, one factor at a time.

Particles are resampled along the way, so errors add over neurons where those of plain importance
sampling multiply. The estimate is unbiased, so its logarithm is too low on average. With the
variables that really caused the response as one of the particles, it is too high on average.
"""

import numpy as np

from ..._channel.drives import Drives
from ..._core.checks import Array
from ..._core.numerics import (
    HUGE,
    LOG_ROOT_2PI,
    PRODUCTS_PER_EVALUATION,
    blocks,
    exp_floored,
    normalise,
)
from ..._encoder import Encoder
from .posterior import (
    ARRAYS,
    FIXED_EDGES,
    CurveInverse,
    FactorTable,
    GaussianPosterior,
    Posterior,
    propagate,
)

_LARGEST_LOG_RATIO = 30  # Of a table to its Gaussian, which falls as far at 7.7 deviations.
_CRUDE_TAILS = -12  # The log-density below which a table is too coarse to rely on.
_CAUCHY_WIDTH = 4.0  # In deviations: about where the Gaussian's density falls below the Cauchy's.
_USUAL_ROUNDS = 6  # Of expectation propagation.
_EVALUATIONS_PER_EDGE = 8  # Two points, each with the curve, the likelihood, a log and an exp.
_EVALUATIONS_PER_STEP = 25  # Of one particle: two searches of a table, and a dozen logs and exps.


def evidence_cost(drives: Drives, inverse: CurveInverse, particles: int) -> float:
    """Return the evaluations that `evidence` takes for each response."""
    size, factors = drives.dimension, drives.centre.shape[-1] + len(drives.sources)
    tables = _EVALUATIONS_PER_EDGE * (inverse.width + FIXED_EDGES)
    fit = _USUAL_ROUNDS * factors * (tables + 4 * size**2 / PRODUCTS_PER_EVALUATION) if size else 0
    path = _EVALUATIONS_PER_STEP * size + factors * (3 + 8 * size / PRODUCTS_PER_EVALUATION)
    return fit + 2 * particles * path


def evidence(
    encoder: Encoder,
    drives: Drives,
    response: Array,
    landmarks: Array,
    cause: tuple[Array, Array, Array],
    particles: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return a low and a high estimate of each log p(response) under `drives`.

    `cause` holds whether each response came from `drives`, and the drives and sources behind
    it. Where it did not, the two estimates are the same.
    """
    centre = np.broadcast_to(drives.centre, response.shape)
    if not drives.dimension:
        exact = encoder.noise.joint_log_likelihood(response, encoder.clipped_rate(centre))
        return exact, exact
    posterior = Posterior(encoder, drives)
    offset, landmarks = posterior.offset(centre), posterior.with_sources(landmarks)
    caused, truth = cause[0], posterior.variables(centre, *cause[1:])
    low, high = np.empty((2, len(response)))
    for rows in blocks(
        len(response), offset.shape[1] * max(landmarks.shape[2] + FIXED_EDGES, particles / 2)
    ):
        fit = propagate(posterior, response[rows], offset[rows], landmarks[rows])
        path = _Path(posterior, fit, response[rows], offset[rows])
        known = np.flatnonzero(caused[rows])
        estimates = path.run(known, truth[rows][known], particles, rng)
        low[rows] = high[rows] = estimates[: len(fit.mean)]
        high[rows][known] = estimates[len(fit.mean) :]
    return low, high


def _cells(edges: Array, values: Array) -> Array:
    """Return the cell of each row's `values`, between its inner `edges`, as an index for `take`."""
    below = np.ascontiguousarray(edges.T)[:, None] < np.ascontiguousarray(values.T)
    cell = below.view(np.uint8).sum(axis=0, dtype=np.uint8).T.astype(np.intp, order="C")
    cell += (edges.shape[1] + 1) * np.arange(len(edges))[:, None]
    return cell


class _Path:
    """Fixes the least Gaussian factors' variables in turn, each given those before it."""

    def __init__(
        self, posterior: Posterior, fit: GaussianPosterior, response: Array, offset: Array
    ) -> None:
        self._posterior, self._fit, self._response, self._offset = posterior, fit, response, offset
        loadings = posterior.matrix @ fit.root.swapaxes(1, 2)
        loadings /= np.maximum(np.linalg.norm(loadings, axis=2, keepdims=True), 1 / HUGE)
        least = np.linspace(1e-3, 1.1e-3, loadings.shape[1])  # Unequal, so rounding breaks no tie.
        self._order = _pivots(loadings, np.maximum(fit.misfit, 0) + least)
        chosen = np.take_along_axis(loadings, self._order[..., None], axis=1)
        turn, triangle = np.linalg.qr(chosen.swapaxes(1, 2))
        signs = np.where(np.diagonal(triangle, axis1=1, axis2=2) < 0, -1.0, 1.0)
        self._triangle = (triangle * signs[..., None]).swapaxes(1, 2)  # τ = triangle @ z
        self._root = (turn * signs[:, None]).swapaxes(1, 2) @ fit.root  # v = mean + z @ root

    def run(self, known: Array, truth: Array, particles: int, rng: np.random.Generator) -> Array:
        """Return an estimate for every response, then one for each `known` one with its `truth`."""
        fit, (count, size) = self._fit, self._order.shape
        rows = np.append(np.arange(count), known)
        away = (truth - fit.mean[known])[..., None]
        true_z = np.linalg.solve(self._root[known].swapaxes(1, 2), away)[..., 0]
        z = np.empty((len(rows), size, particles))
        log_weight, log_target = np.zeros((2, len(rows), particles))
        trusted = np.ones(log_weight.shape, dtype=bool)
        total = np.log(np.diagonal(fit.root, axis1=1, axis2=2)).sum(axis=1)[rows]
        cauchy = min(0.1 / size, 0.02)  # So that nine particles in ten never take such a draw.
        for step in range(size):
            factor = self._order[rows, step]
            table = FactorTable(*(part[rows, factor] for part in vars(fit.table).values()))
            mean = (self._triangle[rows, step, None, :step] @ z[:, :step])[:, 0]
            sd = np.maximum(self._triangle[rows, step, step, None], 1e-12)
            proposal = _Proposal(table, mean, sd, cauchy)
            z[:, step] = proposal.draw(rng)
            z[count:, step, 0] = true_z[:, step]
            gain, log_proposal, trusted = proposal.weigh(z[:, step], trusted)
            log_target += gain
            log_weight += gain - log_proposal
            if step < size - 1:
                shares, log_sum = normalise(log_weight)
                degenerate = np.flatnonzero(np.vecdot(shares, shares) > 2 / particles)
                parents = _parents(shares[degenerate], rng)
                parents[degenerate >= count, 0] = 0
                z[degenerate, : step + 1] = np.take_along_axis(
                    z[degenerate, : step + 1], parents[:, None], 2
                )
                for state in (log_target, trusted):
                    state[degenerate] = np.take_along_axis(state[degenerate], parents, 1)
                total[degenerate] += log_sum[degenerate] - np.log(particles)
                log_weight[degenerate] = 0
        # The last weight is exact, which undoes every approximation on the way.
        v = fit.mean[rows, None] + z.swapaxes(1, 2) @ self._root[rows]
        response, offset = self._response[rows], self._offset[rows]
        exact = np.vstack(
            [
                self._posterior.log_joint(response[some], offset[some], v[some])
                for some in blocks(len(rows), ARRAYS * particles * offset.shape[1])
            ]
        )
        return total + normalise(log_weight + exact - log_target)[1] - np.log(particles)


class _Proposal:
    """Proposes z for one factor, whose variable is τ = `mean` + `sd` × z given those before it.

    The table suits a variable that is still free, and the Gaussian one that is nearly fixed.
    A `cauchy` share of Cauchy draws reaches any tails that both lack.
    """

    def __init__(self, table: FactorTable, mean: Array, sd: Array, cauchy: float) -> None:
        self._table, self._mean, self._sd, self._cauchy = table, mean, sd, cauchy
        self._share = np.minimum(sd**2, 0.98)

    def draw(self, rng: np.random.Generator) -> Array:
        kind, uniform = rng.random((2, *self._mean.shape))
        tabled = (_draw(self._table, uniform) - self._mean) / self._sd
        z = np.where(
            kind < (1 - self._cauchy) * self._share, tabled, rng.standard_normal(kind.shape)
        )
        far = kind >= 1 - self._cauchy
        z[far] = _CAUCHY_WIDTH * np.tan(np.pi * (uniform[far] - 0.5))
        return z

    def weigh(self, z: Array, trusted: Array) -> tuple[Array, Array, Array]:
        """Return the log-densities of the target and the proposal, and who has not yet strayed."""
        tau, share, rest = self._mean + self._sd * z, self._share, 1 - self._cauchy
        log_table, log_normal = _log_density(self._table, tau), -(z**2) / 2 - LOG_ROOT_2PI
        # A ratio above 1 refunds part of the Gaussian's penalty, which a stray has not paid.
        largest = np.where(trusted & (log_table > _CRUDE_TAILS), _LARGEST_LOG_RATIO, 0)
        ratio = np.minimum(log_table + tau**2 / 2 + LOG_ROOT_2PI, largest)
        fitted = rest * exp_floored(log_normal + ratio)
        tails = self._cauchy * _CAUCHY_WIDTH / np.pi / (_CAUCHY_WIDTH**2 + z**2)
        tabled, normal = exp_floored(log_table), exp_floored(log_normal)
        proposal = rest * (share * self._sd * tabled + (1 - share) * normal)
        return np.log(fitted + tails), np.log(proposal + tails), trusted & (fitted > tails)


def _pivots(loadings: Array, priority: Array) -> Array:
    """Choose as many factors as variables: each time, the one with most left to say."""
    count, _, size = loadings.shape
    rows, order = np.arange(count), np.empty((count, size), dtype=int)
    basis, left = np.zeros((count, size, size)), np.vecdot(loadings, loadings)
    for step in range(size):
        order[:, step] = chosen = np.argmax(left * priority, axis=1)
        new = loadings[rows, chosen, None]
        new -= new @ basis[:, :step].swapaxes(1, 2) @ basis[:, :step]
        new /= np.maximum(np.linalg.norm(new, axis=2, keepdims=True), 1e-12)
        basis[:, step] = new[:, 0]
        left -= (loadings @ new.swapaxes(1, 2))[..., 0] ** 2
        left[rows, chosen] = -np.inf
    return order


def _parents(shares: Array, rng: np.random.Generator) -> Array:
    """Draw each particle's parent independently."""
    lift = np.arange(len(shares))[:, None]
    cumulative = np.minimum(np.cumsum(shares, axis=1), 1) + lift
    found = np.searchsorted(cumulative.ravel(), rng.random(shares.shape) + lift)
    return np.clip(found - lift * shares.shape[1], 0, shares.shape[1] - 1)


def _draw(table: FactorTable, uniform: Array) -> Array:
    """Invert each row's distribution function."""
    above = np.cumsum(table.mass, axis=1)
    cell = _cells(above[:, :-1], uniform)
    within = np.clip(1 - (above.take(cell) - uniform) / table.mass.take(cell), 0, 1)
    rise = table.rise.take(cell) + 1 / HUGE
    within = np.log1p(within * np.expm1(rise)) / rise
    return table.edges[:, :-1].take(cell) + within * np.diff(table.edges).take(cell)


def _log_density(table: FactorTable, tau: Array) -> Array:
    cell = _cells(table.edges[:, 1:-1], tau)
    width, rise = np.diff(table.edges) + 1 / HUGE, table.rise + 1 / HUGE
    start = np.log(table.mass / width * (rise / np.expm1(rise)))
    inside = start.take(cell) + (rise / width).take(cell) * (tau - table.edges[:, :-1].take(cell))
    return np.where((table.edges[:, :1] < tau) & (tau < table.edges[:, -1:]), inside, -HUGE)

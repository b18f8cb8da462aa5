"""A Gaussian approximation of each response's posterior, by expectation propagation.

Matching moments needs no derivative, so it copes with curves that saturate, jump or turn back.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from ..._core.checks import Array
from ...noise import Gaussian
from ._factors import STEEPEST, Posterior, Table
from ._likelihood import rates

_MOST_ROUNDS = 20
_DAMPING = 0.6
_SETTLED = 0.05  # The summed squared mismatch of the moments, which is about twice the nats lost.
_SHARPEST = 1e13  # Precision, relative to the prior's, beyond which rounding takes over.


@dataclass(frozen=True, eq=False)
class Approximation:
    """v ≈ `mean` + z @ `root` for standard normal z, with a row for each response.

    `table` holds the posterior of each factor's variable, in units of the Gaussian's marginal,
    and `misfit` says how far from Gaussian that is.
    """

    mean: Array
    root: Array
    table: Table
    misfit: Array


def _inverse_roots(precision: Array) -> Array:
    """Return the inverse of each Cholesky factor."""
    size = precision.shape[1]
    precision[:, range(size), range(size)] *= 1 + 1e-14 * size
    factors = np.linalg.cholesky(precision)
    if size < 12:
        return np.linalg.inv(factors)
    return np.array([lapack.dtrtri(factor.T)[0].T for factor in factors])


def propagate(
    posterior: Posterior, response: Array, offset: Array, landmarks: Array
) -> Approximation:
    """Replace each factor by the Gaussian that gives its variable the right mean and variance."""
    matrix, neurons = posterior.matrix, posterior.encoder.n_neurons
    count, size = len(response), matrix.shape[1]
    prior_variance = np.maximum(np.einsum("ij,ij->i", matrix, matrix), 1e-200)
    is_source = np.arange(len(matrix)) >= neurons
    least, most = 1e-8 * is_source / prior_variance, _SHARPEST / prior_variance
    precision, shift = np.tile(is_source / prior_variance, (count, 1)), np.zeros(offset.shape)
    base, base_shift = np.tile(posterior.base_precision, (count, 1, 1)), np.zeros((count, size))
    kept: list[Array] = []
    rows = np.arange(count)
    for round_ in range(_MOST_ROUNDS):
        root = _inverse_roots(base + (matrix.T * precision[:, None]) @ matrix)
        mean = (root.mT @ (root @ (base_shift + shift @ matrix)[..., None]))[..., 0]
        loadings = (root.reshape(-1, size) @ matrix.T).reshape(len(rows), size, -1)
        variance = np.maximum(np.einsum("nis,nis->ns", loadings, loadings), 1e-200)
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
            table.mass * (np.abs(table.rise) == STEEPEST), np.diff(table.edges) ** 2
        )
        second = np.maximum(
            np.vecdot(weights, (tau - first[..., None]) ** 2), unresolved / 16 + 1e-14
        )
        wanted = np.clip((1 / second - rest) / variance, least, most)
        sharpness = rest + wanted * variance
        wanted_shift = wanted * centre + (sharpness * first - pull) / sd

        # The table's divergence from a standard normal, in which 0.92 is log √2π.
        cell_density = table.mass / (np.diff(table.edges) + 1e-300) + 1e-300
        misfit = np.vecdot(table.mass, np.log(cell_density)) + (second + first**2) / 2 + 0.92
        state = [mean, root, table.edges, table.mass, table.rise, misfit]
        for whole, part in zip(kept, state, strict=False):
            whole[rows] = part
        kept = kept or state

        step = _DAMPING if round_ > 1 else 1
        if posterior.noise is not posterior.encoder.noise:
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
    return Approximation(kept[0], kept[1], Table(*kept[2:5]), kept[5])


def _correlations(
    posterior: Posterior, response: Array, drive: Array, weights: Array, offset: Array
) -> tuple[Array, Array]:
    """Return the Gaussian base with the correlated part of the noise, by regressing f on u."""
    encoder, alone = posterior.encoder, posterior.noise
    assert isinstance(encoder.noise, Gaussian) and isinstance(alone, Gaussian)
    white = encoder.noise.whiten(np.eye(encoder.n_neurons))
    remainder = white @ white.T - np.diag(alone.sd**-2.0)
    rate = rates(encoder, drive.swapaxes(1, 2)).swapaxes(1, 2)
    centre, level = np.vecdot(weights, drive), np.vecdot(weights, rate)
    away = drive - centre[..., None]
    slope = np.vecdot(weights * away, rate - level[..., None])
    slope /= np.vecdot(weights * away, away) + 1e-300
    jacobian = slope[..., None] * posterior.matrix[: encoder.n_neurons]
    residual = response - level + slope * (centre - offset)
    base = posterior.base_precision + jacobian.swapaxes(1, 2) @ remainder @ jacobian
    return base, np.einsum("nmv,nm->nv", jacobian, residual @ remainder)

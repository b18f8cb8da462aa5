"""Linear neurons under a limit on the variance of their rates: water-filling."""

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._encoder import Encoder
from .problem import PopulationProblem, white_space


def water_fill(problem: PopulationProblem, max_variance: float) -> Encoder:
    """Return the linear population that is best for a Gaussian stimulus of the same covariance.

    Each rate has mean 0 and variance `max_variance`, which includes input and drive noise.
    """
    stimulus, noise, drive_noise = problem.stimulus, problem.noise, problem.drive_noise
    count = problem.n_neurons
    if not noise.is_additive or np.ptp(noise.variance(np.zeros(count))) or np.ptp(drive_noise):
        raise InputError(
            "max_variance needs Gaussian noise and drive noise that are the same for every neuron; "
            "otherwise limit max_rate or mean_rate."
        )
    if not np.isfinite(stimulus.covariance).all():
        raise InputError(
            "The stimulus has no finite variance, so no linear neuron meets max_variance; "
            "limit max_rate instead."
        )
    budget = max_variance - drive_noise[0] ** 2
    if budget <= 0:
        raise InputError(
            f"drive_noise alone gives a variance of {drive_noise[0] ** 2:g}, so max_variance "
            f"({max_variance:g}) cannot be met; raise it."
        )
    space = white_space(stimulus.mean, stimulus.covariance, problem.input_noise)
    floor = noise.variance(np.zeros(count))[0] + drive_noise[0] ** 2
    powers = floor * _allocate(space.signal[:count], space.noise[:count], count * budget / floor)
    rows = np.zeros((count, space.rank))
    rows[np.diag_indices(len(powers))] = np.sqrt(powers)
    weights = _equalise(rows) @ space.basis.T
    signs = np.where(problem.polarity < 0, -1, 1) * np.where(weights.sum(axis=1) < 0, -1, 1)
    weights *= signs[:, None]
    return problem.encoder(weights, "linear", -weights @ space.centre)


def _allocate(signal: Array, noise: Array, total: float) -> Array:
    """Share `total` so as to maximise Σ log((1 + p) / (1 + `noise` × p))."""
    from scipy.optimize import brentq

    def powers(log_depth: float) -> Array:
        # The slopes are equal where (1 + p) (1 + noise × p) / signal is at one level.
        share = signal / signal.max()
        excess = np.maximum(share * np.exp(log_depth) + (share - 1), 0)
        return 2 * excess / (1 + noise + np.sqrt((1 + noise) ** 2 + 4 * noise * excess))

    low, high = np.log(total / (2 * len(signal))), np.log(4 * total) + np.log1p(total)
    found = powers(brentq(lambda depth: powers(depth).sum() / total - 1, low, high, xtol=1e-14))
    return found * total / found.sum()


def _equalise(rows: Array) -> Array:
    """Rotate orthogonal rows in pairs until all are equally long, which keeps the information."""
    squares = (rows**2).sum(axis=1)
    target = squares.mean()
    waiting = list(np.argsort(squares))
    carried = waiting.pop()
    while waiting:
        # The carried row mixes only finished rows, so it is orthogonal to every waiting one.
        other = waiting.pop(0 if squares[carried] > target else -1)
        difference = squares[carried] - squares[other]
        share = np.clip((target - squares[other]) / difference, 0, 1) if difference else 1.0
        cos, sin = np.sqrt(share), np.sqrt(1 - share)
        rows[[carried, other]] = [[cos, sin], [-sin, cos]] @ rows[[carried, other]]
        squares[other] += squares[carried] - target
        carried = other
    return rows

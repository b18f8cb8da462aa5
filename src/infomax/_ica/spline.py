"""Penalised splines for log-densities, fitted to many histograms at once.

The energy −log p(z) is a fixed, nearly Gaussian one plus a spline in asinh z. The spline is
straight beyond its last knots, so far tails are power laws, which no outlier can dominate.
"""

from functools import cache

import numpy as np

from .._core.checks import Array
from . import grid as _grid

BINS = 128
_HALF = np.array([0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.8, 2.2, 2.8, 3.6, 4.8])
_KNOTS = np.concatenate([-_HALF[::-1], [0], _HALF])
_SPACING = np.gradient(_KNOTS)
_SOFTNESS = 0.8
_DEGREES = 20
SIZE = len(_KNOTS) + 2
_BEND, _TWIST = 0.2, 0.02
"""The cost of the squared second and third derivatives, in nats for the whole sample."""
_MOST_SAMPLES = 30_000
"""More do not weaken the penalty: in a long recording, finer detail only adds local optima."""
_SHARP, _LOOSE = 0.03, 0.01
"""Beyond this `sharpness`, the penalty falls towards this share."""


@cache
def basis(cells: int) -> Array:
    """Return the functions and two derivatives at the cells' centres: 3 × `SIZE` × cells.

    They are Student's energy, asinh z, and a rounded hinge at each knot.
    """
    z = _grid.centres(cells)
    v, rate = np.arcsinh(z), 1 / np.sqrt(1 + z * z)
    width = _SOFTNESS * _SPACING[:, None]
    t = (v - _KNOTS[:, None]) / width
    value = np.vstack([v, width * np.logaddexp(t, -t)]) / 2
    first = np.vstack([np.ones(cells), np.tanh(t)]) / 2
    second = np.vstack([np.zeros(cells), (1 - np.tanh(t) ** 2) / width]) / 2
    spline = [value, first * rate, second * rate**2 - first * z * rate**3]
    spread, power = 1.45 * _DEGREES + z * z, _DEGREES + 1
    student = power * np.array([np.log(spread) / 2, z / spread, (spread - 2 * z * z) / spread**2])
    functions = np.concatenate([student[:, None], spline], axis=1)
    functions[0] -= functions[0, :, cells // 2, None]
    # No histogram says what lies past its outermost bins, so Cauchy's tails go on from there.
    beyond = np.abs(z) > _grid.centres(BINS)[-1] * 1.001
    last = np.clip(np.arange(cells), *np.flatnonzero(~beyond)[[0, -1]])
    functions[0], functions[1:, :, beyond] = functions[0][:, last], 0
    functions[:, 0] += beyond * np.array([2 * np.log(z / z[last]), 2 / z, -2 / z**2])
    return functions


@cache
def _constants() -> tuple[Array, Array, Array]:
    """Return the products of the free functions, the penalty, and the bins' log widths."""
    free = basis(BINS)[0, 1:]
    products = (free[:, None] * free).reshape(-1, BINS).T.copy()
    bends = np.eye(SIZE - 1)[1:] / _SPACING[:, None]
    twists = np.diff(bends, axis=0) / np.sqrt(np.diff(_KNOTS))[:, None]
    prior = _BEND * bends.T @ (bends * _SPACING[:, None]) + _TWIST * twists.T @ twists
    prior[0, 0] = 1e-3  # The straight part is all but free.
    return products, prior, np.log(_grid.widths(BINS))


def fitted(start: Array, shares: Array, n_samples: int) -> Array:
    """Return the coefficients of greatest penalised likelihood, by Newton's method from `start`.

    Each row of `shares` is a histogram that sums to 1.
    """
    products, prior, log_widths = _constants()
    fixed, free = basis(BINS)[0, 0], basis(BINS)[0, 1:]
    weight = _LOOSE + 1 / (1 + (sharpness(shares, n_samples) / _SHARP) ** 2)
    weight /= min(n_samples, _MOST_SAMPLES)
    penalty = weight[:, None, None] * prior
    observed = shares @ free.T

    def evaluate(rows: Array, theta: Array) -> tuple[Array, Array, Array]:
        logits = log_widths - fixed - theta @ free
        top = logits.max(axis=1, keepdims=True)
        mass = np.exp(np.maximum(logits - top, -200))
        total = mass.sum(axis=1, keepdims=True)
        pull = (penalty[rows] @ theta[:, :, None])[:, :, 0]
        loss = np.vecdot(observed[rows] + pull / 2, theta) + (top + np.log(total))[:, 0]
        return loss, mass / total, pull

    theta, rows = start.copy(), np.arange(len(start))
    loss, mass, pull = evaluate(rows, theta)
    for _ in range(40):
        expected = mass @ free.T
        gradient = observed[rows] - expected + pull
        hessian = (mass @ products).reshape(-1, SIZE - 1, SIZE - 1) + penalty[rows]
        hessian -= expected[:, :, None] * expected[:, None]
        step = np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        decrement = np.vecdot(step, gradient)
        for _ in range(30):
            trial = evaluate(rows, theta[rows] - step)
            worse = trial[0] > loss + 1e-13
            if not worse.any():
                break
            step[worse] /= 3
        theta[rows] -= step
        going = decrement > 1e-4
        if not going.any():
            break
        rows, (loss, mass, pull) = rows[going], (part[going] for part in trial)
    return theta


def sharpness(shares: Array, n_samples: int) -> Array:
    """Return how far each histogram's entropy is below that of a Gaussian with a mean |z| of 1.

    Edges, gaps and spikes raise it. Heavy tails and chance do not.
    """
    entropy = np.vecdot(shares, _constants()[2] - np.log(np.maximum(shares, 1e-30)))
    chance = (shares * n_samples > 0.5).sum(axis=1) / (2 * n_samples)
    return np.maximum(np.log(np.pi) + 0.5 - entropy - chance, 0)


def mirrored(theta: Array) -> Array:
    """Return the coefficients for −z."""
    return np.hstack([-theta[:, :1], theta[:, :0:-1]])

"""The best rising spline of limited slope.

Its slope is linear between knots, so the rates are linear in the slopes at the knots, and bounds
on those hold everywhere.
"""

import numpy as np

from ..._core.checks import Array
from ...tuning import Spline
from .cells import Cells, Score, evenly
from .equalizer import equalizer, equalizing
from .task import Found, Task

_PIECES = 32
_STEEPER = 2  # By default the slope may be this many times the equalizer's greatest.


def smooth(task: Task, max_slope: float | None) -> Found:
    """Return the best spline found whose slope lies between 0 and `max_slope`."""
    from scipy.optimize import minimize

    low, rate = task.limits.min_rate, equalizing(task)
    knots = _knots(task, even=24 if max_slope else 0)
    cells = Cells.of(task, task.noisy_law, task.blur())
    score = Score(task, cells)
    reach = task.top - low
    secants = np.diff(rate(knots)) / np.diff(knots)
    limit = max_slope or _STEEPER * secants.max()

    # Each variable is the share of the range that one knot's slope adds.
    room = np.convolve(np.diff(knots), [0.5, 0.5])
    most = np.minimum(limit * room / reach, 1)
    basis = _rises(knots, cells.values) * (reach / room)
    usage = np.array([np.ones(len(knots)), cells.mass @ basis / (task.limits.mean_rate - low)])

    def fitted(shares: Array) -> Array:
        return shares / max((usage @ shares).max(), 1)

    def spline(shares: Array, converged: bool = True) -> Found:
        slopes = fitted(shares.clip(0, most)) * reach / room
        values = np.minimum(low + _rises(knots, knots) @ slopes, task.top)
        return Found(Spline(knots, np.maximum.accumulate(values), slopes), converged=converged)

    # Where the slope limit binds, the rest of the curve takes over the range left unused.
    start = np.convolve(secants * np.diff(knots), [0.5, 0.5]) / reach
    for _ in range(50):
        start = np.minimum(start / max((usage @ start).max(), 1e-9), most)
    scale = min(max(score(cells, low + basis @ start)[0], 1e-12), 1)

    def loss(shares: Array) -> tuple[float, Array]:
        nats, gradient = score(cells, low + basis @ shares.clip(0))
        return -nats / scale, -(gradient @ basis) / scale

    result = minimize(
        loss,
        start,
        jac=True,
        method="SLSQP",
        bounds=np.column_stack([0 * most, most]),
        constraints={"type": "ineq", "fun": lambda x: 1 - usage @ x, "jac": lambda _: -usage},
        options={"ftol": 1e-9, "maxiter": 500},
    )
    options = [spline(result.x, result.nit < 500), spline(start)]
    # At low noise the search sees more noise than there is, and the equalizer has finer knots.
    if _steepest(finer := equalizer(task)) <= limit:
        options.append(finer)
    return max(map(task.within_budget, options), key=task.nats)


def _steepest(found: Found) -> float:
    knots = found.curve.breaks
    within = knots[:-1] + np.linspace(0, 1, 33)[:, None] * np.diff(knots)
    return 1.01 * float(found.curve.derivative(within).max())


def _knots(task: Task, even: int) -> Array:
    """Return knots at quantiles, in the tails and any wide gap, and `even` evenly spaced ones."""
    law = task.noisy_law
    if law.is_discrete and len(knots := law.atoms[0][:, 0]) <= _PIECES:
        return np.unique(np.r_[knots, knots[:-1] / 2 + knots[1:] / 2])
    tails = np.array([1e-6, 1e-4, 1e-3, 4e-3, 0.012])
    knots = np.unique(law.ppf(np.r_[tails, np.arange(1, _PIECES) / _PIECES, 1 - tails]))
    knots = np.union1d(knots, evenly(law, even))
    gaps = np.diff(knots)
    wide = gaps > 3 * np.minimum(np.r_[np.inf, gaps[:-1]], np.r_[gaps[1:], np.inf])
    return np.unique(
        np.r_[knots, (knots[:-1] + gaps * np.array([[0.15], [0.5], [0.85]]))[:, wide].ravel()]
    )


def _rises(knots: Array, x: Array) -> Array:
    """Return the rise up to each `x` that a unit slope at each knot adds."""
    gaps = np.diff(knots)
    along = ((x[:, None] - knots[:-1]) / gaps).clip(0, 1)
    rises = np.zeros((len(x), len(knots)))
    rises[:, 1:] = gaps * along**2 / 2
    rises[:, :-1] += gaps * (along - along**2 / 2)
    return rises

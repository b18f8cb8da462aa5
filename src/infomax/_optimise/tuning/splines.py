"""Smooth curves: the equalizer, and the best rising spline of limited slope.

The equalizer is best as noise vanishes: it uses every noise deviation of the range equally. Every
search for a curve of free shape starts from it.
"""

from collections.abc import Callable

import numpy as np

from ..._channel.cells import even_cuts, quantile_cuts
from ..._core.checks import Array
from ...stimuli import Stimulus
from ...tuning import Spline
from ..capacity import useful_top
from ..families import Splines
from ..limits import Limits
from .task import Cells, Found, Score, Task

_MISFIT = 1e-3  # The share of a piece's rise by which the equalizer's spline may miss its middle,
_LEAST_MISFIT = 1e-6  # or this share of the range, so that flat tails are not halved without end.
_MOST_KNOTS = 2000  # Each is a break that every later integral must resolve.
_PIECES = 32  # Of a smooth curve. SLSQP's work grows with their cube.
_STEEPER = 2  # By default its slope may be this many times the equalizer's greatest.
_MOST_ITERATIONS = 500  # A guard against a search that never settles.


def equalizer(task: Task) -> Found:
    """Return the distribution function of the stimulus, in units of the noise and within limits."""
    from scipy.interpolate import PchipInterpolator

    law, rate = task.noisy_law, equalizing(task)
    values = law.atoms[0][:, 0]
    if law.is_discrete:
        return Found(Spline(values, rate(values)))
    ends = np.r_[law.ppf(np.array([0, 1e-10])), law.isf(np.array([1e-10, 0]))]
    beside = 1e-9 * (np.abs(values) + ends[2] - ends[1])
    knots = np.r_[quantile_cuts(law, 64), ends[np.isfinite(ends)], values]
    knots = np.unique(np.r_[knots, values - beside, values + beside])
    for _ in range(12):  # Halve each piece whose rise the spline divides wrongly.
        heights, middles = rate(knots), knots[:-1] / 2 + knots[1:] / 2
        with np.errstate(over="ignore"):
            error = np.abs(PchipInterpolator(knots, heights)(middles) - rate(middles))
        rough = error > _MISFIT * np.diff(heights) + _LEAST_MISFIT * task.useful_limits.room
        rough &= np.diff(knots) > 4 * beside.max(initial=0)
        if not rough.any() or len(knots) > _MOST_KNOTS:
            break
        knots = np.unique(np.r_[knots, middles[rough]])
    return Found(Spline(knots, np.maximum.accumulate(rate(knots))))


def equalizing(task: Task) -> Callable[[Array], Array]:
    """Return the equalizer as a function of what reaches the curve."""
    from scipy.optimize import brentq

    noise, limits, law = task.noise, task.limits, task.noisy_law
    rank = _ranks(law, task.width, open_ended=limits.mean_rate < np.inf)
    top = useful_top(noise, limits, 1e-7)
    low, high = noise.stabilise(np.array([limits.min_rate, top]))
    edges = np.linspace(low, high, 4001)
    costs = limits.costs(noise.unstabilise((edges[1:] + edges[:-1]) / 2))

    def curve(budget: float) -> Callable[[Array], Array]:
        # Under a mean limit, higher rates are used exponentially less.
        use = Limits(0.0, np.inf, budget).tilt(np.ones(len(costs)), costs)
        below = np.append(0, use.cumsum())

        def rate(x: Array) -> Array:
            position = np.interp(rank(x), below / below[-1], edges)
            return noise.unstabilise(position).clip(limits.min_rate, top)

        return rate

    values, mass = law.atoms[0][:, 0], law.atoms[1]
    if limits.budget == np.inf or not len(values):
        return curve(max(limits.budget, 2 * costs[0]))
    # Atoms have less of the range than of the probability, so the tilt is found by trial.
    if not law.is_discrete:
        values, mass = law.ppf((np.arange(2000) + 0.5) / 2000), np.full(2000, 1 / 2000)

    def overspent(log_budget: float) -> float:
        return float(mass @ curve(np.exp(log_budget))(values)) - limits.mean_rate

    least, most = np.log(2 * costs[0]), np.log(costs[-1])
    if overspent(least) * overspent(most) >= 0:
        return curve(np.exp(most if overspent(most) <= 0 else least))
    return curve(np.exp(brentq(overspent, least, most, xtol=1e-6)))


def _ranks(law: Stimulus, width: float, open_ended: bool) -> Callable[[Array], Array]:
    """Return the distribution function, with each atom at the middle of no more than it can use."""
    values, mass = law.atoms[0][:, 0], law.atoms[1]
    continuous = 0.0 if law.is_discrete else 1 - mass.sum()
    room, stretch = mass, width
    for _ in range(50):
        # Confusion with a neighbour d deviations away falls as exp(−d² / 8), so d need grow little.
        room = np.minimum(mass, np.sqrt(8 * np.log(np.maximum(stretch * mass, 3))) / stretch)
        stretch = min(width / (continuous + room.sum()), 1e12 * width)
    had, given = np.append(0, mass.cumsum()), np.append(0, room.cumsum())

    def raw(x: Array) -> Array:
        before, through = np.searchsorted(values, x), np.searchsorted(values, x, side="right")
        smooth = law.cdf(x) - had[through] if continuous else 0
        return smooth + (given[before] + given[through]) / 2

    # An atom at either end of the stimulus goes to that end of the range, unless it is costly.
    first, last = 0.0, continuous + given[-1]
    if len(values) and law.cdf(values[:1])[0] < mass[0] + 1e-9:
        first += room[0] / 2
    if len(values) and law.sf(values[-1:])[0] < 1e-9 and not open_ended:
        last -= room[-1] / 2
    highest = 1 - 1e-10 if continuous > 0 else 1  # The equalizer's last knot is at this quantile.
    return lambda x: np.clip((raw(x) - first) / (last - first), 0, highest)


def smooth(task: Task, max_slope: float | None) -> Found:
    """Return the best spline found whose slope lies between 0 and `max_slope`."""
    from scipy.optimize import minimize

    low, rate = task.limits.min_rate, equalizing(task)
    knots = _knots(task, even=24 if max_slope else 0)
    cells = Cells.of(task, task.noisy_law, task.blur())
    score = Score(task, cells)
    family, reach = Splines(knots), task.useful_limits.room
    secants = np.diff(rate(knots)) / np.diff(knots)
    limit = max_slope or _STEEPER * secants.max()

    # Each variable is the share of the range that one knot's slope adds. Rates are linear in them.
    room = np.convolve(np.diff(knots), [0.5, 0.5])
    most = np.minimum(limit * room / reach, 1)
    basis = family.basis(cells.values) * (reach / room)
    usage = np.array([np.ones(len(knots)), cells.mass @ basis / task.limits.budget])

    def filling(shares: Array) -> float:
        """Return the factor on `shares` with which the curve just meets the limits."""
        rise = max(shares.sum(), 1e-9) * reach
        return task.useful_limits.rescale(cells.mass @ basis @ shares, rise)

    def spline(shares: Array, converged: bool = True) -> Found:
        shares = shares.clip(0, most)
        slopes = min(filling(shares), 1) * shares * reach / room
        values = np.minimum(low + family.rises(slopes[None])[0], task.top)
        return Found(Spline(knots, np.maximum.accumulate(values), slopes), converged=converged)

    # Where the slope limit binds, the rest of the curve takes over the range left unused.
    start = np.convolve(secants * np.diff(knots), [0.5, 0.5]) / reach
    for _ in range(50):
        start = np.minimum(filling(start) * start, most)
    scale = min(max(score(cells, low + basis @ start)[0], 1e-12), 1)

    def loss(shares: Array) -> tuple[float, Array]:
        nats, gradient = score(cells, low + basis @ shares.clip(0))
        return -nats / scale, -(gradient @ basis) / scale

    result = minimize(
        loss,
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, share) for share in most],
        constraints={"type": "ineq", "fun": lambda x: 1 - usage @ x, "jac": lambda _: -usage},
        options={"ftol": 1e-9, "maxiter": _MOST_ITERATIONS},
    )
    options = [spline(result.x, result.nit < _MOST_ITERATIONS), spline(start)]
    # At low noise the search sees more noise than there is, and the equalizer has finer knots.
    if _steepest(finer := equalizer(task)) <= limit:
        options.append(finer)
    return max(map(task.within_budget, options), key=task.nats)


def _steepest(found: Found) -> float:
    knots = found.curve.breaks
    within = knots[:-1] + np.linspace(0, 1, 33)[:, None] * np.diff(knots)
    return 1.01 * float(found.curve.derivative(within).max())  # A peak may lie between them.


def _knots(task: Task, even: int) -> Array:
    """Return knots at quantiles, in the tails and any wide gap, and `even` evenly spaced ones."""
    law = task.noisy_law
    if law.is_discrete and len(knots := law.atoms[0][:, 0]) <= _PIECES:
        return np.unique(np.r_[knots, knots[:-1] / 2 + knots[1:] / 2])
    tails = np.array([1e-6, 1e-4, 1e-3, 4e-3, 0.012])
    knots = np.unique(law.ppf(np.r_[tails, np.arange(1, _PIECES) / _PIECES, 1 - tails]))
    knots = np.union1d(knots, even_cuts(law, even))
    gaps = np.diff(knots)
    wide = gaps > 3 * np.minimum(np.r_[np.inf, gaps[:-1]], np.r_[gaps[1:], np.inf])
    return np.unique(
        np.r_[knots, (knots[:-1] + gaps * np.array([[0.15], [0.5], [0.85]]))[:, wide].ravel()]
    )

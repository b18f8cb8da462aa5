"""The curve that is best as noise vanishes: it uses every noise deviation of the range equally."""

from collections.abc import Callable

import numpy as np

from ..._core.checks import Array
from ...stimuli import Stimulus
from ...tuning import Spline
from ..capacity.budget import tilt
from ..capacity.reach import useful_top
from .cells import cuts_of
from .task import Found, Task


def equalizer(task: Task) -> Found:
    """Return the distribution function of the stimulus, in units of the noise and within limits."""
    from scipy.interpolate import PchipInterpolator

    law, rate = task.noisy_law, equalizing(task)
    values = law.atoms[0][:, 0]
    if law.is_discrete:
        return Found(Spline(values, rate(values)))
    ends = np.r_[law.ppf(np.array([0, 1e-10])), law.isf(np.array([1e-10, 0]))]
    beside = 1e-9 * (np.abs(values) + ends[2] - ends[1])
    knots = np.r_[cuts_of(law, 64), ends[np.isfinite(ends)], values]
    knots = np.unique(np.r_[knots, values - beside, values + beside])
    for _ in range(12):  # Halve each piece whose rise the spline divides wrongly.
        heights, middles = rate(knots), knots[:-1] / 2 + knots[1:] / 2
        with np.errstate(over="ignore"):
            error = np.abs(PchipInterpolator(knots, heights)(middles) - rate(middles))
        rough = error > 1e-3 * np.diff(heights) + 1e-6 * (task.top - task.limits.min_rate)
        rough &= np.diff(knots) > 4 * beside.max(initial=0)
        if not rough.any() or len(knots) > 2000:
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
    costs = noise.unstabilise((edges[1:] + edges[:-1]) / 2) - limits.min_rate
    budget = limits.mean_rate - limits.min_rate

    def curve(allowance: float) -> Callable[[Array], Array]:
        # Under a mean limit, higher rates are used exponentially less.
        below = np.append(0, tilt(np.ones(len(costs)), costs, allowance).cumsum())

        def rate(x: Array) -> Array:
            position = np.interp(rank(x), below / below[-1], edges)
            return noise.unstabilise(position).clip(limits.min_rate, top)

        return rate

    values, mass = (law.atoms[0][:, 0], law.atoms[1])
    if budget == np.inf or not len(values):
        return curve(max(budget, 2 * costs[0]))
    # Atoms have less of the range than of the probability, so the tilt is found by trial.
    if not law.is_discrete:
        values, mass = law.ppf((np.arange(2000) + 0.5) / 2000), np.full(2000, 1 / 2000)

    def overspent(log_allowance: float) -> float:
        return float(mass @ curve(np.exp(log_allowance))(values)) - limits.mean_rate

    least, most = np.log(2 * costs[0]), np.log(costs[-1])
    if overspent(least) * overspent(most) >= 0:
        return curve(np.exp(most if overspent(most) <= 0 else least))
    return curve(np.exp(brentq(overspent, least, most, xtol=1e-6)))


def _ranks(law: Stimulus, width: float, open_ended: bool) -> Callable[[Array], Array]:
    """Return the distribution function, with each atom at the middle of no more than it can use."""
    values, mass = (law.atoms[0][:, 0], law.atoms[1])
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
    if len(values):
        first += room[0] / 2 * (law.cdf(values[:1])[0] < mass[0] + 1e-9)
        last -= room[-1] / 2 * (law.sf(values[-1:])[0] < 1e-9 and not open_ended)
    return lambda x: np.clip((raw(x) - first) / (last - first), 0, 1 - 1e-10 * (continuous > 0))

"""The search on a wide range, at a cost that hardly grows with it.

Away from the ends the levels form an even lattice, on which everything varies smoothly and can be
interpolated between probes. Only the levels near each end are moved.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._core.checks import Array
from ..._core.progress import Progress
from ..._core.results import LN2
from ...noise import Noise
from ..limits import Limits
from .bound import scan, shortfall
from .budget import multiplier, tilt
from .candidate import Candidate, Problem
from .channel import Channel
from .narrow import refine

WIDE = 150  # Ranges with more levels than this are wide.
_MOVED = 45  # This many levels at each end are moved.
_MEASURED = 20  # This many more are measured one by one.
_REACH = 20  # Levels more noise deviations apart than this share no responses.


class Solution(NamedTuple):
    """Levels, their information and its shortfall in nats, and the prices that bound it."""

    positions: Array
    probabilities: Array
    nats: float
    shortfall: float
    base: float
    price: float


def search_wide(
    noise: Noise, limits: Limits, positions: Array, probabilities: Array, tol: float, bar: Progress
) -> Solution:
    """Improve a lattice until its shortfall is within `tol` or stops falling."""
    lattice = _Lattice(noise, limits, positions, probabilities)
    solutions: list[Solution] = []
    for attempt in range(8):
        # New probes each time, since the last correction is exact at the last ones.
        solution, excess = lattice.survey(ratio=1.3 - 0.02 * attempt)
        solutions.append(solution)
        bar.update(attempt, f"gap {solution.shortfall / LN2:.1e} bits")
        stalled = attempt > 2 and solution.shortfall > 0.7 * solutions[-2].shortfall
        if solution.shortfall <= tol or stalled:
            break
        lattice.improve(solution, excess, tol / 4)
    return min(solutions, key=lambda solution: solution.shortfall)


class _Lattice:
    """Levels that are evenly spaced but for the first `head` and the last `tail`."""

    def __init__(
        self, noise: Noise, limits: Limits, positions: Array, probabilities: Array
    ) -> None:
        self.noise, self.min_rate = noise, limits.min_rate
        self.budget = limits.mean_rate - limits.min_rate
        self.positions, self.probabilities = positions, probabilities
        self.head = self.tail = _MOVED

    def costs(self) -> Array:
        return np.maximum(self.noise.unstabilise(self.positions) - self.min_rate, 0)

    def stretch(self, start: int, stop: int) -> Candidate:
        """Return the levels from `start` to `stop`, with their neighbours as the background."""
        positions, probabilities = self.positions, self.probabilities
        channel = Channel(self.noise, positions[start], positions[stop - 1])
        first, last = np.searchsorted(positions, [channel.low - _REACH, channel.high + _REACH])
        around = np.r_[first:start, stop:last]
        background = probabilities[around] @ channel.rows(positions[around]).mass
        problem = Problem(channel, self.min_rate, self.budget, background, (0, 0))
        return Candidate(problem, positions[start:stop], probabilities[start:stop])

    def survey(self, ratio: float) -> tuple[Solution, Array]:
        """Return the solution and each level's excess, from probes that spread by `ratio`."""
        from scipy.interpolate import CubicSpline

        p, count = self.probabilities, len(self.positions)
        first, last = self.head + _MEASURED, count - 1 - self.tail - _MEASURED
        middle = (last - first) / 2 + 50
        depths = np.geomspace(50, middle, max(int(np.log(middle / 50) / np.log(ratio)), 4) + 1) - 50
        sites = np.concatenate([first + depths, last - depths[-2::-1]]).round().astype(int)
        probes = [self.stretch(site, site + 2) for site in sites]
        ends = self.stretch(0, first + 1), self.stretch(last, count)

        # Splines follow a cost that is linear or quadratic in the position exactly.
        measured = np.array([probe.divergences[0] for probe in probes])
        between = CubicSpline(sites, measured)(np.arange(first + 1, last))
        divergences = np.concatenate([ends[0].divergences, between, ends[1].divergences])
        doubt = np.abs(CubicSpline(sites[::2], measured[::2])(sites) - measured)
        costs, nats = self.costs(), float(p @ divergences)
        price = multiplier(p, costs, divergences, self.budget)
        base = nats - price * float(p @ costs)

        total = sum(shortfall(_priced(end, base, price), 0).nats for end in ends)
        peaks = [scan(_priced(probe, base, price))[1].max() for probe in probes]
        lacking = np.expm1(np.clip(peaks, 0, 300)) + doubt / 4
        total += np.add.reduceat(p, sites)[:-1] @ np.maximum(lacking[:-1], lacking[1:])
        solution = Solution(self.positions, p, nats, float(total), base, price)
        return solution, divergences - base - price * costs

    def improve(self, solution: Solution, excess: Array, tol: float) -> None:
        """Take a Blahut–Arimoto step, then solve for the levels near each end."""
        self.probabilities = self.probabilities * np.exp(excess.clip(-3, 3))
        count, middle = len(self.positions), slice(self.head, -self.tail)
        head, tail = (
            refine(_priced(end, solution.base, solution.price), tol, rounds=6)[0]
            for end in (self.stretch(0, self.head), self.stretch(count - self.tail, count))
        )
        self.head, self.tail = len(head.positions), len(tail.positions)
        self.positions = np.concatenate([head.positions, self.positions[middle], tail.positions])
        mass = np.concatenate([head.probabilities, self.probabilities[middle], tail.probabilities])
        self.probabilities = tilt(mass, self.costs(), self.budget, solution.price > 0)


def _priced(stretch: Candidate, base: float, price: float) -> Candidate:
    problem = replace(stretch.problem, prices=(base, price))
    return Candidate(problem, stretch.positions, stretch.probabilities, stretch.rows)

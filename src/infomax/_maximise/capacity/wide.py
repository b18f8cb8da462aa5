"""The search on a wide range, at a cost that hardly grows with it.

Away from the ends the levels form an even lattice, on which everything varies smoothly and can be
interpolated between probes. Only the levels near each end are moved.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._ground.checks import Array
from ..._ground.progress import Progress
from ..._ground.results import LN2
from ...noise import Noise
from ..limits import Limits
from .bound import shortfall
from .budget import multiplier, tilt
from .candidate import Candidate, Problem
from .channel import Channel
from .narrow import refine

WIDE = 150  # Ranges with more levels than this are wide.
_MOVED, _MEASURED = 36, 56  # How many levels at each end are moved, and measured one by one.
_NEIGHBOURS = 24  # Levels further off than this share no responses.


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
    solutions: list[Solution] = []
    for attempt in range(8):
        lattice = _Lattice(noise, limits, positions, probabilities)
        # New probes each time, since the last correction is exact at the last ones.
        solution, excess = lattice.survey(ratio=1.3 - 0.02 * attempt)
        solutions.append(solution)
        bar.update(attempt, f"gap {solution.shortfall / LN2:.1e} bits")
        stalled = attempt > 2 and solution.shortfall > 0.7 * solutions[-2].shortfall
        if solution.shortfall <= tol or stalled:
            break
        lattice.probabilities = probabilities * np.exp(excess.clip(-3, 3))  # Blahut–Arimoto
        positions, probabilities = lattice.with_better_ends(solution, tol / 8)
    return min(solutions, key=lambda solution: solution.shortfall)


class _Lattice:
    def __init__(
        self, noise: Noise, limits: Limits, positions: Array, probabilities: Array
    ) -> None:
        self.noise, self.min_rate, self.budget = (
            noise,
            limits.min_rate,
            limits.mean_rate - limits.min_rate,
        )
        self.positions, self.probabilities = positions, probabilities

    def costs(self, positions: Array) -> Array:
        return np.maximum(self.noise.unstabilise(positions) - self.min_rate, 0)

    def stretch(self, start: int, stop: int) -> Candidate:
        """Return the levels from `start` to `stop`, with their neighbours as the background."""
        positions, probabilities = self.positions, self.probabilities
        channel = Channel(self.noise, positions[start], positions[stop - 1])
        around = np.r_[
            max(start - _NEIGHBOURS, 0) : start, stop : min(stop + _NEIGHBOURS, len(positions))
        ]
        background = probabilities[around] @ channel.rows(positions[around]).mass
        problem = Problem(channel, self.min_rate, self.budget, background, (0, 0))
        return Candidate(problem, positions[start:stop], probabilities[start:stop])

    def survey(self, ratio: float) -> tuple[Solution, Array]:
        """Measure the lattice from probes whose distances from an end grow by `ratio`."""
        from scipy.interpolate import CubicSpline

        p, count = self.probabilities, len(self.positions)
        n_probes = max(int(np.log(count / 2 / _MEASURED) / np.log(ratio)), 4)
        half = np.geomspace(_MEASURED - 1, count / 2, n_probes + 1)[:-1].round().astype(int)
        sites = np.concatenate([half, [count // 2], count - 1 - half[::-1]])
        probes = [self.stretch(site, site + 2) for site in sites]
        ends = self.stretch(0, _MEASURED), self.stretch(count - _MEASURED, count)

        # Splines follow a cost that is linear or quadratic in the position exactly.
        measured = np.array([probe.divergences[0] for probe in probes])
        divergences = CubicSpline(sites, measured)(np.arange(count))
        divergences[:_MEASURED], divergences[-_MEASURED:] = (end.divergences for end in ends)
        doubt = np.abs(CubicSpline(sites[::2], measured[::2])(sites) - measured)
        costs, nats = self.costs(self.positions), float(p @ divergences)
        price = multiplier(p, costs, divergences, self.budget)
        base = nats - price * float(p @ costs)

        total = sum(shortfall(_priced(end, base, price)).nats for end in ends)
        peaks = np.array([shortfall(_priced(probe, base, price)).excess.max() for probe in probes])
        lacking = np.expm1(np.clip(peaks, 0, 300)) + doubt / 4
        total += np.add.reduceat(p, sites)[:-1] @ np.maximum(lacking[:-1], lacking[1:])
        solution = Solution(self.positions, p, nats, float(total), base, price)
        return solution, divergences - base - price * costs

    def with_better_ends(self, solution: Solution, tol: float) -> tuple[Array, Array]:
        """Return the positions and probabilities after solving for the levels near each end."""
        count = len(self.positions)
        first, last = (
            refine(_priced(end, solution.base, solution.price), tol, rounds=4)[0]
            for end in (self.stretch(0, _MOVED), self.stretch(count - _MOVED, count))
        )
        middle = slice(_MOVED, -_MOVED)
        positions = np.concatenate([first.positions, self.positions[middle], last.positions])
        mass = np.concatenate([first.probabilities, self.probabilities[middle], last.probabilities])
        return positions, tilt(mass, self.costs(positions), self.budget, solution.price > 0)


def _priced(stretch: Candidate, base: float, price: float) -> Candidate:
    problem = replace(stretch.problem, prices=(base, price))
    return Candidate(problem, stretch.positions, stretch.probabilities, stretch.rows)

"""The best rate for each cell, where atoms or input noise put the capacity out of reach.

The problem has many local optima, so the best of many starts is improved by projected gradient
steps, and by moving single cells from one level to another.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..._ground.checks import Array
from ..._ground.progress import Progress
from ...tuning import Staircase
from ..capacity import Capacity
from .cells import Cells, Score, cuts_of
from .equalizer import equalizing
from .staircase import staircase
from .task import Found, Task, atoms, is_discrete

_WORK = 1e6  # The effort is this many cells × responses in each part of the search.


def best_rates(
    task: Task, best: Capacity, monotone: bool, rng: np.random.Generator, bar: Progress
) -> Found:
    """Return the best staircase found, which rises if `monotone`."""
    law, rate = task.noisy_law, equalizing(task)
    shares = best.probabilities.cumsum()[:-1] if len(best.levels) < 200 else None
    cells = Cells.of(task, law, task.blur(), shares)
    score = Score(task, cells)
    options = []
    if score.squeeze < 1:  # The search cannot resolve noise so low, and equalizing nearly suffices.
        options.append(Found(_fine_steps(task, best)))
    search = _Search(cells, score, monotone=True)
    nats, rates, converged = search.run([rate(cells.values), *_rounded(cells, best, rng)], bar)
    if not monotone:
        starts = [rates, *islice(_dealt(cells, best, rng), 0 if cells.blur else search.effort)]
        other = _Search(cells, score, monotone=False).run(starts, bar)
        if other[0] > nats + 1e-9:
            nats, rates, converged = other
    options.append(Found(staircase(law, cells.cuts, _tidied(task, rates)), converged=converged))
    return max(map(task.within_budget, options), key=task.nats) if options[1:] else options[0]


def _fine_steps(task: Task, best: Capacity) -> Staircase:
    """Return the equalizer, rounded to the levels of `best` unless the stimulus is discrete."""
    law, rate = task.noisy_law, equalizing(task)
    if is_discrete(law):
        values = atoms(law)[0]
        return staircase(law, values[:-1], rate(values))
    cuts = cuts_of(law, int(min(max(len(best.levels), 600), 1e6)))
    inner = np.r_[law.ppf(np.array([1e-9])), cuts[1:], law.isf(np.array([1e-9]))]
    return staircase(law, cuts, rate(inner))


def _tidied(task: Task, rates: Array) -> Array:
    """Give one rate to cells whose rates the noise could never tell apart."""
    order = rates.argsort()
    gaps = np.diff(task.noise.stabilise(rates[order]), prepend=-np.inf)
    starts = np.flatnonzero(gaps > 1e-5 * min(task.width, 1))
    tidy = np.empty_like(rates)
    tidy[order] = np.repeat(rates[order][starts], np.diff(starts, append=len(rates)))
    return tidy


def _rounded(cells: Cells, best: Capacity, rng: np.random.Generator) -> Iterator[Array]:
    """Yield rising rates whose distribution is roughly that of `best`."""
    below, edges = cells.mass.cumsum(), best.probabilities.cumsum()[:-1]
    for spread in np.r_[0, np.linspace(0.2, 2, min(int(2000 / len(below)), 100))]:
        place = (0.5 + min(spread, 1) * rng.uniform(-0.5, 0.5, len(below))) * cells.mass
        shifted = np.sort(
            edges + spread / 2 * best.probabilities[:-1] * rng.normal(size=len(edges))
        )
        yield best.levels[np.searchsorted(shifted, below - place)]
    for step in range(1, len(below) if len(below) <= 16 else 0):
        yield np.where(np.arange(len(below)) < step, best.levels[0], best.levels[-1])


def _dealt(cells: Cells, best: Capacity, rng: np.random.Generator) -> Iterator[Array]:
    """Yield rates in any order: each cell, largest first, goes to the level that lacks most."""
    disorder = 0.0
    while True:
        lacking, rates = best.probabilities.copy(), np.empty(len(cells.mass))
        for cell in np.argsort(-cells.mass * np.exp(disorder * rng.normal(size=len(rates)))):
            level = np.argmax(lacking + disorder * cells.mass[cell] * rng.normal(size=len(lacking)))
            rates[cell] = best.levels[level]
            lacking[level] -= cells.mass[cell]
        yield rates
        disorder = rng.uniform(0, 1.5)


class _Search:
    def __init__(self, cells: Cells, score: Score, monotone: bool) -> None:
        self.cells, self.score, self.monotone = cells, score, monotone
        size = len(cells.mass) * len(score.channel.responses) * (3 if cells.blur else 1)
        self.effort = int(np.clip(_WORK / size, 4, 150))

    def run(self, starts: list[Array], bar: Progress) -> tuple[float, Array, bool]:
        """Return the most information reached from `starts`, its rates, and whether it settled."""
        first, *others = (self.feasible(start) for start in starts)
        others = sorted(np.unique([first, *others], axis=0), key=lambda rates: -self.value(rates))
        tried = [self.climb(start, 30) for start in [first, *others[: self.effort // 4]]]
        tried.sort(key=lambda found: -found[0])
        settled = []
        for _, rates, _ in tried[: 1 + self.effort // 50]:
            for _ in range(30):
                found = self.climb(rates, 1000)
                bar.update(0, f"{found[0] / np.log(2):.6f} bits")
                if (rates := self.regroup(*found[:2])) is found[1]:
                    break
            settled.append(found)
        return max(settled, key=lambda found: found[0])

    def value(self, rates: Array) -> float:
        return self.score(self.cells, rates)[0]

    def stiffness(self, rates: Array) -> Array:
        """Return the metric in which the information curves about equally in every direction."""
        low, high = self.score.ends
        inset = 0.15 * min(high - low, 1)
        positions = self.score.noise.stabilise(rates).clip(low + inset, high - inset)
        return self.cells.mass * (self.score.squeeze * self.score.stretch(positions)) ** 2

    def feasible(self, rates: Array, stiffness: Array | None = None) -> Array:
        """Return the nearest rates that meet the limits, and rise if they must."""
        from scipy.optimize import brentq, isotonic_regression

        cells, low = self.cells, self.cells.task.limits.min_rate
        weights = self.stiffness(rates) if stiffness is None else stiffness
        push = cells.mass / weights
        push *= ((rates - low) / push).max()

        def at(pressure: float) -> Array:
            moved = rates - pressure * push
            moved = isotonic_regression(moved, weights=weights).x if self.monotone else moved
            return moved.clip(low, self.score.top)

        if cells.spending(free := at(0)) <= 1:
            return free
        return at(brentq(lambda t: cells.spending(at(t)) - 1, 0, 1, xtol=1e-16, disp=False))

    def climb(self, rates: Array, steps: int) -> tuple[float, Array, bool]:
        """Take spectral projected gradient steps (Birgin, Martínez and Raydan 2000)."""
        nats, gradient = self.score(self.cells, rates)
        best, recent, length = (nats, rates), deque([nats], maxlen=10), 1.0
        for _ in range(steps):
            stiffness = self.stiffness(rates)
            change = self.feasible(rates + length * gradient / stiffness, stiffness) - rates
            flat = len(recent) == 10 and max(recent) - min(recent) < 1e-7 * nats
            if flat or gradient @ change <= 1e-11 * nats * min(length, 1):
                return *best, True
            for _ in range(20):
                nats, new_gradient = self.score(self.cells, rates + change)
                if nats >= min(recent) + 1e-4 * (gradient @ change):
                    break
                change /= 4
            else:
                return *best, True
            bend = change @ (gradient - new_gradient)
            length = min(stiffness @ change**2 / bend if bend > 0 else np.inf, 10 * length, 1e6)
            rates, gradient = rates + change, new_gradient
            best = max(best, (nats, rates), key=lambda found: found[0])
            recent.append(nats)
        return *best, False

    def regroup(self, nats: float, rates: Array) -> Array:
        """Move single cells to a neighbour's level while that gains; `rates` itself if none does."""
        steps = np.flatnonzero(np.diff(rates))
        if len(steps) > 2 * self.effort:
            return rates
        for cell, source in [
            *zip(steps, steps + 1, strict=True),
            *zip(steps + 1, steps, strict=True),
        ]:
            # Halfway, too, since cells that share a level have equal gradients and never part.
            for share in (1, 0.5):
                trial = rates.copy()
                trial[cell] += share * (rates[source] - rates[cell])
                value, trial, _ = self.climb(self.feasible(trial), self.effort // 20)
                if value > nats + 1e-8:
                    nats, rates = value, trial
        return rates

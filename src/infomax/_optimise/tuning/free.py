"""The best rate for each cell, where atoms or input noise put the capacity out of reach.

The problem has many local optima, so the best of many starts is improved by projected gradient
steps, and by moving single cells from one level to another.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..._core.checks import Array
from ..._core.progress import Progress
from ..._core.results import LN2
from ..capacity import Capacity
from .cells import Cells, Score
from .equalizer import equalizer, equalizing
from .staircase import staircase
from .task import Found, Task

_FEW_STEPS = 30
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
        options.append(_equalized(task))
        if score.squeeze < 0.25 and not cells.blur:
            return options[0]
    search = _Search(cells, score, monotone=True)
    nats, rates, converged = search.run([rate(cells.values), *_rounded(cells, best, rng)], bar)
    if not monotone:
        starts = [rates, *islice(_dealt(cells, best, rng), 0 if cells.blur else search.effort)]
        other = _Search(cells, score, monotone=False).run(starts, bar)
        if other[0] > nats + 1e-9:
            nats, rates, converged = other
    options.append(
        Found(staircase(law, cells.cuts, _joined(cells, rates, 1e-5)), converged=converged)
    )
    return max(map(task.within_budget, options), key=task.nats) if options[1:] else options[0]


def _equalized(task: Task) -> Found:
    """Return the equalizer, as a staircase unless that would need a step for every deviation."""
    if not task.noisy_law.is_discrete:
        return equalizer(task)
    values = task.noisy_law.atoms[0][:, 0]
    return Found(staircase(task.noisy_law, values[:-1], equalizing(task)(values)))


def _joined(cells: Cells, rates: Array, closest: float) -> Array:
    """Give their mean rate to runs of cells whose rates are under `closest` deviations apart."""
    order, task = rates.argsort(), cells.task
    gaps = np.diff(task.noise.stabilise(rates[order]), prepend=-np.inf)
    starts = gaps > closest * min(task.width, 1)
    group = np.empty(len(rates), dtype=int)
    group[order] = starts.cumsum() - 1
    # Counting from the least leaves equal rates exactly as they are.
    least = rates[order][starts][group]
    above = np.bincount(group, cells.mass * (rates - least)) / np.bincount(group, cells.mass)
    return least + above[group]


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
        self.tol = 1e-7 if score.channel else 1e-5
        self.effort = int(np.clip(_WORK / score.work / (3 if cells.blur else 1), 4, 150))

    def run(self, starts: list[Array], bar: Progress) -> tuple[float, Array, bool]:
        """Return the most information reached from `starts`, its rates, and whether it settled."""
        first, *others = (self.feasible(start) for start in starts)
        others = sorted(np.unique([first, *others], axis=0), key=lambda rates: -self.value(rates))
        tried = [self.climb(start, 30) for start in [first, *others[: self.effort // 4]]]
        tried.sort(key=lambda found: -found[0])
        settled = []
        for _, rates, _ in tried[: 1 + self.effort // 75]:
            for _ in range(6):
                found = self.climb(rates, 1000)
                bar.update(0, f"{found[0] / LN2:.6f} bits")
                if (rates := self.regroup(*found[:2])) is found[1]:
                    break
            settled.append(found)
        best = max(settled, key=lambda found: found[0])
        for closest in (0.05, 0.3, 0.6):  # Levels that are drawing together do so very slowly.
            joined = _joined(self.cells, best[1], closest)
            found = self.climb(self.feasible(joined), 5 * self.effort)
            best = (found[0], found[1], best[2]) if found[0] > best[0] - 1e-9 else best
        return best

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
            return moved.clip(low, cells.task.top)

        if cells.spending(free := at(0)) <= 1:
            return free
        return at(brentq(lambda t: cells.spending(at(t)) - 1, 0, 1, xtol=1e-16, disp=False))

    def climb(self, rates: Array, steps: int) -> tuple[float, Array, bool]:
        """Take spectral projected gradient steps (Birgin, Martínez and Raydan 2000)."""
        nats, gradient = self.score(self.cells, rates)
        best, recent, length = (nats, rates), deque([nats], maxlen=10), 1.0
        records = deque([-np.inf], maxlen=25)
        for _ in range(steps):
            stiffness = self.stiffness(rates)
            change = self.feasible(rates + length * gradient / stiffness, stiffness) - rates
            flat = records[-1] < records[0] + self.tol * nats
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
            records.append(best[0])
        return *best, False

    def regroup(self, nats: float, rates: Array) -> Array:
        """Move single cells to a neighbour's level while that gains, or return `rates`."""
        steps = np.flatnonzero(np.diff(rates))
        if len(steps) > _FEW_STEPS:  # Cells that mostly have their own levels move freely already.
            return rates
        for cell, source in [
            *zip(steps, steps + 1, strict=True),
            *zip(steps + 1, steps, strict=True),
        ]:
            # Halfway, too, since cells that share a level have equal gradients and never part.
            for share in (1, 0.5):
                trial = rates.copy()
                trial[cell] += share * (rates[source] - rates[cell])
                value, trial, _ = self.climb(self.feasible(trial), self.effort // 3 // len(steps))
                if value > nats + self.tol:
                    nats, rates = value, trial
        return rates

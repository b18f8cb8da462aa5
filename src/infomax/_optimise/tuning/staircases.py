"""Staircases: the best curve of all, the best with two levels, and the best that a search finds.

Atoms or input noise put the capacity out of reach, and leave many local optima. The best of many
starts is then improved by projected gradient steps, and by moving single cells between levels.
"""

from collections import deque
from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..._channel.cells import quantile_cuts
from ..._core.checks import Array
from ..._core.progress import Progress
from ..._core.results import LN2
from ...stimuli import Stimulus
from ...tuning import Staircase
from ..capacity import Capacity
from .splines import equalizer, equalizing
from .task import Cells, Found, Score, Task

_SAME_PROBABILITY = 1e-9  # A level's probability may be missed by this, at a loss of its square.
_SAME_NATS = 1e-9  # Of two results this close, the simpler is kept.

# The rest were tuned, and trade time against the chance of a better local optimum.
_WORK = 1e6  # The effort is this many cells × responses in each part of the search.
_MOST_CUT_LEVELS = 200  # With fewer levels, cells are also cut where the capacity's steps lie.
_LEAST_SQUEEZE = 0.25  # Under a score that sees less of the signal, the search is not tried.
_FEW_STEPS = 30  # With more, cells mostly have their own levels, and move freely already.
_SAME_LEVEL = 1e-5  # In noise deviations.


def exact_staircase(task: Task, best: Capacity) -> Found | None:
    """Return the curve whose rates have the distribution of `best`, if the stimulus allows one."""
    mass = task.law.atoms[1]
    if task.blur() or mass.max(initial=0) > best.probabilities.max() + _SAME_PROBABILITY:
        return None
    below = best.probabilities.cumsum()[:-1].clip(0, 1 - 1e-15)
    cuts = task.law.ppf(below)
    if len(mass) and np.abs(task.law.cdf(cuts) - below).max() > _SAME_PROBABILITY:
        return None
    return Found(staircase(task.law, cuts, best.levels), converged=best.converged)


def staircase(law: Stimulus, cuts: Array, levels: Array) -> Staircase:
    """Return the curve with `levels` on the cells that end at `cuts`, without needless steps."""
    used = np.append(np.diff(cuts, prepend=-np.inf) > 0, True)
    cuts, levels = cuts[used[:-1]], levels[used]
    steps = np.diff(levels) != 0
    return Staircase(_thresholds_after(law, cuts[steps]), levels[np.append(True, steps)])


def _thresholds_after(law: Stimulus, cuts: Array) -> Array:
    """Return thresholds that part `cuts` from all higher values: midway, if the law is discrete."""
    after = np.nextafter(cuts, np.inf)
    if not law.is_discrete:
        return after
    values = law.atoms[0][:, 0]
    above = np.searchsorted(values, cuts, side="right").clip(1, len(values) - 1)
    return np.maximum(values[above - 1] / 2 + values[above] / 2, after)


def binary(task: Task) -> Found:
    """Return the best step from `min_rate` to the highest rate that the limits then allow."""
    from scipy.optimize import minimize_scalar

    law, limits = task.noisy_law, task.limits
    tried: dict[float, tuple[float, Found]] = {}

    def loss(cut: float) -> float:
        if cut not in tried:
            cuts = np.array([cut])
            rise = limits.rescale(mean_cost=max(law.sf(cuts)[0], 1e-12))
            levels = np.array([limits.min_rate, min(limits.max_rate, limits.min_rate + rise)])
            found = Found(staircase(law, cuts, levels))
            tried[cut] = -task.nats(found), found
        return tried[cut][0]

    cuts = law.atoms[0][:, 0][:-1] if law.is_discrete else quantile_cuts(law, 48)
    for count in (16, *[7] * 20):  # Scan, then scan again around the best.
        picks = np.unique(np.linspace(0, len(cuts) - 1, count).round().astype(int))
        best = int(np.argmin([loss(float(cuts[i])) for i in picks]))
        finest = len(picks) == len(cuts)
        cuts = cuts[picks[max(best - 1, 0)] : picks[min(best + 1, len(picks) - 1)] + 1]
        if finest:
            break
    if not law.is_discrete:
        low, high = law.cdf(cuts[[0, -1]])
        minimize_scalar(
            lambda t: loss(float(law.ppf(np.array([low + t * (high - low)]))[0])),
            bounds=(0, 1),
            options={"xatol": 1e-5},
        )
    return min(tried.values(), key=lambda entry: entry[0])[1]


def best_rates(
    task: Task, best: Capacity, monotone: bool, rng: np.random.Generator, bar: Progress
) -> Found:
    """Return the best staircase found, which rises if `monotone`."""
    law, rate = task.noisy_law, equalizing(task)
    shares = best.probabilities.cumsum()[:-1] if len(best.levels) < _MOST_CUT_LEVELS else ()
    cells = Cells.of(task, law, task.blur(), shares)
    score = Score(task, cells)
    options = []
    if score.squeeze < 1:  # The search cannot resolve noise so low, and equalizing nearly suffices.
        options.append(_equalized(task))
        if score.squeeze < _LEAST_SQUEEZE and not cells.blur:
            return options[0]
    search = _RateSearch(cells, score, monotone=True)
    nats, rates, converged = search.run([rate(cells.values), *_rounded(cells, best, rng)], bar)
    if not monotone:
        starts = [rates, *islice(_dealt(cells, best, rng), 0 if cells.blur else search.effort)]
        other = _RateSearch(cells, score, monotone=False).run(starts, bar)
        if other[0] > nats + _SAME_NATS:
            nats, rates, converged = other
    options.append(
        Found(staircase(law, cells.cuts, _joined(cells, rates, _SAME_LEVEL)), converged=converged)
    )
    return max(map(task.within_budget, options), key=task.nats) if len(options) > 1 else options[0]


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


class _RateSearch:
    """The search for the best rate of each cell."""

    def __init__(self, cells: Cells, score: Score, monotone: bool) -> None:
        self.cells, self.score, self.monotone = cells, score, monotone
        self.tol = 1e-5 if score.is_banded else 1e-7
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
            best = (found[0], found[1], best[2]) if found[0] > best[0] - _SAME_NATS else best
        return best

    def value(self, rates: Array) -> float:
        return self.score(self.cells, rates)[0]

    def metric(self, rates: Array) -> Array:
        """Return the weights under which the information curves about equally every way."""
        low, high = self.score.ends
        inset = 0.15 * min(high - low, 1)
        positions = self.score.noise.stabilise(rates).clip(low + inset, high - inset)
        return self.cells.mass * (self.score.squeeze * self.score.stretch(positions)) ** 2

    def feasible(self, rates: Array, metric: Array | None = None) -> Array:
        """Return the nearest rates that meet the limits, and rise if they must."""
        metric = self.metric(rates) if metric is None else metric
        return self.cells.task.useful_limits.project(rates, self.cells.mass, metric, self.monotone)

    def climb(self, rates: Array, steps: int) -> tuple[float, Array, bool]:
        """Take spectral projected gradient steps (Birgin, Martínez and Raydan 2000)."""
        nats, gradient = self.score(self.cells, rates)
        best, recent, step_size = (nats, rates), deque([nats], maxlen=10), 1.0
        records = deque([-np.inf], maxlen=25)
        for _ in range(steps):
            metric = self.metric(rates)
            change = self.feasible(rates + step_size * gradient / metric, metric) - rates
            flat = records[-1] < records[0] + self.tol * nats
            if flat or gradient @ change <= 1e-11 * nats * min(step_size, 1):
                return *best, True
            for _ in range(20):
                nats, new_gradient = self.score(self.cells, rates + change)
                if nats >= min(recent) + 1e-4 * (gradient @ change):  # Their sufficient rise.
                    break
                change /= 4
            else:
                return *best, True
            curvature = change @ (gradient - new_gradient)
            step_size = min(
                metric @ change**2 / curvature if curvature > 0 else np.inf, 10 * step_size, 1e6
            )
            rates, gradient = rates + change, new_gradient
            best = max(best, (nats, rates), key=lambda found: found[0])
            recent.append(nats)
            records.append(best[0])
        return *best, False

    def regroup(self, nats: float, rates: Array) -> Array:
        """Move single cells to a neighbour's level while that gains, or return `rates`."""
        steps = np.flatnonzero(np.diff(rates))
        if len(steps) > _FEW_STEPS:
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

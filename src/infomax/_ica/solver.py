"""Maximise the likelihood of whitened data, which is the information as the noise vanishes.

Learned densities, which have many optima, are first annealed on small batches. Every fit then
descends to the nearest optimum, on a subsample that grows to all the data.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import islice
from typing import TypeAlias

import numpy as np

from .._core.checks import Array
from .._core.progress import Progress
from .anneal import anneal
from .densities import Density, Extended, Logistic
from .descent import Descent, Goal
from .escape import off_saddles, to_lower_entropy
from .feed import Feed
from .learned import Learned
from .passes import mean_energy
from .solution import Solution
from .threads import threads

State: TypeAlias = Mapping[str, Array]
DENSITIES: dict[str, type[Density]] = {kind.name: kind for kind in (Learned, Extended, Logistic)}

_TOL = 0.05
"""In sampling errors. Stopping this far from the optimum adds 0.25% to the weights' variance."""
_STAGE_TOL = 0.4
"""A subsample's optimum is itself most of a sampling error away from that of the next."""
_MAX_ITER = 2000
_PER_WEIGHT, _FEWEST, _RATIO = 20, 4000, 4
"""The first subsample holds at least this many samples, and each is this many times the last."""
_JUDGED_SAMPLES = 10_000
_MOST_JUMPS = 6
_ANNEALING = -1
"""The number of the stage before the descent."""


def solve(
    feed: Feed,
    tuning: str = "learned",
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    start: Array | None = None,
    rounding: Array | None = None,
    progress: bool | None = None,
    resume: State | None = None,
    on_step: Callable[[Callable[[], dict[str, Array]]], None] | None = None,
) -> Solution:
    """Return the optimum that is reached from `start`, by default the identity.

    `rounding` is the covariance of the rounding noise. After each step, `on_step` gets a function
    that returns the state, from which another call can `resume`.
    """
    n, kind = feed.n_components, DENSITIES[tuning]
    goal, max_iter = _goal(tol), max_iter or _MAX_ITER
    rounding = np.zeros((n, n)) if rounding is None else rounding
    unmixing = np.eye(n) if start is None else start / np.linalg.norm(start, axis=1)[:, None]
    descent, sizes = Descent(unmixing, kind.initial(n), rounding), _sizes(feed, kind)

    @cache
    def sample(size: int) -> Feed:
        return feed if size >= feed.n_samples else feed.subsample(size)

    def escape(size: int) -> Array | None:
        if not kind.learned:
            return off_saddles(descent.unmixing, descent.curvature, size)
        return to_lower_entropy(sample(size), sample(_JUDGED_SAMPLES), descent.unmixing, rounding)

    def report(stage: int, status: str) -> None:
        bar.update(descent.n_iter, status)
        if on_step:
            on_step(partial(_state, descent, stage))

    with threads(), Progress("ICA", progress) as bar:
        first = _ANNEALING if kind.learned else 0
        if resume is not None:
            first = min(_restore(descent, resume), len(sizes) - 1)
        elif start is not None and first < len(sizes) - 1:
            first = len(sizes) - 1 if _is_near_optimum(descent, sample(sizes[0]), feed) else first
        if first == _ANNEALING:
            rounds = anneal(feed, descent.unmixing, descent.density, rounding, descent.n_iter)
            for state in islice(rounds, max(max_iter - descent.n_iter, 0)):
                descent.unmixing, descent.density = state
                descent.n_iter += 1
                report(_ANNEALING, "annealing")
        for stage in range(max(first, 0), len(sizes)):
            size = sizes[stage]
            aim = goal if size == feed.n_samples else Goal(goal.gradient, _STAGE_TOL)
            descent.begin(sample(size))
            descent.fit_scales()
            for jumps in range(_MOST_JUMPS + 1):
                while not descent.is_done(aim) and descent.n_iter < max_iter:
                    descent.step(aim)
                    report(stage, f"gradient {descent.largest:.1e} on {size:,} samples")
                stop = jumps == _MOST_JUMPS or descent.n_iter >= max_iter
                if stop or (better := escape(size)) is None:
                    break
                descent.jump(better)
        return _solution(descent, feed, goal)


def solve_pinned(
    feed: Feed, fit: Solution, start: Array, pinned: Array, tol: float | None, max_iter: int | None
) -> Solution:
    """Go on from `fit` at `start`, and descend with the maps of the `pinned` components fixed."""
    goal, unit = _goal(tol), start / np.linalg.norm(start, axis=1)[:, None]
    descent = Descent(unit, Learned.initial(len(unit)), fit.rounding)
    descent.pinned, descent.n_iter = pinned, fit.n_iter
    descent.begin(feed)
    while not descent.is_done(goal) and descent.n_iter < (max_iter or _MAX_ITER):
        descent.step(goal)
    return _solution(descent, feed, goal)


def _goal(tol: float | None) -> Goal:
    return Goal(tol, 0) if tol else Goal(0, _TOL)


def _sizes(feed: Feed, kind: type[Density]) -> list[int]:
    """Return the number of samples in each stage of the descent."""
    sizes, fewest = [feed.n_samples], max(_PER_WEIGHT * feed.n_components**2, _FEWEST)
    while (size := sizes[0] // _RATIO) >= fewest:
        sizes.insert(0, size)
    return sizes[kind.learned :] or sizes  # Annealing takes the place of the smallest.


def _is_near_optimum(descent: Descent, sample: Feed, feed: Feed) -> bool:
    """Say whether a start is within sampling error already, so that early stages would spoil it."""
    for part, errors in ((sample, 4), (feed, 1)):  # The sample turns most starts down cheaply.
        descent.begin(part)
        descent.fit_scales()
        if descent.distance > errors:
            return False
    return True


def _state(descent: Descent, stage: int) -> dict[str, Array]:
    counts = np.array([stage, descent.n_iter])
    return {"unmixing": descent.unmixing, "counts": counts, **descent.density._fields()}


def _restore(descent: Descent, state: State) -> int:
    """Put `descent` where `state` was taken, and return its stage."""
    stage, descent.n_iter = map(int, state["counts"])
    descent.unmixing = state["unmixing"]
    descent.density = type(descent.density)(*(state[name] for name in descent.density._fields()))
    return stage


def _solution(descent: Descent, feed: Feed, goal: Goal) -> Solution:
    unmixing, density = descent.unmixing, descent.density
    loss = mean_energy(feed, unmixing, density)
    gains = np.linalg.norm(unmixing, axis=1)
    return Solution(
        unmixing=unmixing / gains[:, None],
        gains=gains,
        density=density,
        rounding=descent.rounding,
        loss=float(loss - np.linalg.slogdet(unmixing)[1]),
        gradient=descent.largest,
        converged=descent.meets(goal),
        n_iter=descent.n_iter,
    )

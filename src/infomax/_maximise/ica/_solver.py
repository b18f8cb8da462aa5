"""Maximise the likelihood of whitened data, which is the information as the noise vanishes.

A fit runs through stages: on a subsample that grows to all the data and, for learned densities,
from broad ones, which have few local optima, to sharp ones.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from ..._ground.checks import Array
from ..._ground.progress import Progress
from ._densities import Density, Extended, Logistic
from ._descent import Descent, Goal
from ._escape import off_saddles, to_lower_entropy
from ._feed import Feed
from ._learned import Learned
from ._pass import Energy
from ._solution import Solution
from ._threads import threads

State: TypeAlias = Mapping[str, Array]
DENSITIES: dict[str, type[Density]] = {kind.name: kind for kind in (Learned, Extended, Logistic)}

_TOL, _STAGE_TOL = 0.05, 1.0
"""In sampling errors of the gradient's entries: at the end, and in the stages before it."""
_MAX_ITER = 2000
_PER_WEIGHT, _FEWEST, _RATIO = 20, 4000, 4
"""The first subsample holds at least this many samples, and each is this many times the last."""
_JUDGED_SAMPLES = 10_000
_MOST_JUMPS = 6


class _Stage(NamedTuple):
    n_samples: int
    goal: Goal
    broad: bool = False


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
    # The largest of many entries is further from the typical one.
    goal, max_iter = (
        Goal(tol, 0) if tol else Goal(0, _TOL * (1 + np.log(n)) ** 0.5),
        max_iter or _MAX_ITER,
    )
    rounding = np.zeros((n, n)) if rounding is None else rounding
    unmixing = np.eye(n) if start is None else start / np.linalg.norm(start, axis=1)[:, None]
    descent, stages = Descent(unmixing, kind.initial(n), rounding), _stages(feed, kind, goal)

    @cache
    def sample(size: int) -> Feed:
        return feed if size >= feed.n_samples else feed.subsample(size)

    def escape(stage: _Stage) -> Array | None:
        if not kind.learned:
            return off_saddles(descent.unmixing, descent.curvature, stage.n_samples)
        judge = sample(_JUDGED_SAMPLES)
        return to_lower_entropy(sample(stage.n_samples), judge, descent.unmixing, rounding)

    with threads(), Progress("ICA", progress) as bar:
        first = 0 if resume is None else min(_restore(descent, resume), len(stages) - 1)
        if resume is None and start is not None and len(stages) > 1:
            first = (len(stages) - 1) * _is_near_optimum(descent, sample(stages[0].n_samples), feed)
        for index, stage in enumerate(stages[first:], first):
            descent.begin(sample(stage.n_samples), stage.broad)
            descent.fit_scales()
            for jumps in range(_MOST_JUMPS + 1):
                while not descent.is_done(stage.goal) and descent.n_iter < max_iter:
                    descent.step(stage.goal)
                    status = f"gradient {descent.largest:.1e} on {stage.n_samples:,} samples"
                    bar.update(descent.n_iter, status)
                    if on_step:
                        on_step(partial(_state, descent, index))
                stop = jumps == _MOST_JUMPS or descent.n_iter >= max_iter
                if stop or (better := escape(stage)) is None:
                    break
                descent.jump(better)
        return _solution(descent, feed, goal)


def _stages(feed: Feed, kind: type[Density], goal: Goal) -> list[_Stage]:
    stages = [_Stage(feed.n_samples, goal)]
    fewest = max(_PER_WEIGHT * feed.n_components**2, _FEWEST)
    while (size := stages[0].n_samples // _RATIO) >= fewest:
        stages.insert(0, _Stage(size, Goal(goal.gradient, _STAGE_TOL)))
    if kind.learned:
        broad = _Stage(stages[0].n_samples, Goal(goal.gradient, _STAGE_TOL), broad=True)
        stages = [broad, *(stages[1:] or stages)]
    return stages


def _is_near_optimum(descent: Descent, sample: Feed, feed: Feed) -> bool:
    """Say whether a start is within sampling error already, so that early stages would spoil it."""
    for part, errors in ((sample, 8), (feed, 2)):  # The sample turns most starts down cheaply.
        descent.begin(part)
        descent.fit_scales()
        near = np.abs(descent.gradient) <= descent.bounds(Goal(0, errors))
        np.fill_diagonal(near, True)
        if not near.all():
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
    energies = feed.sum(Energy(unmixing, density))["energy"] / feed.n_samples
    loss = (energies + density.log_normalisers(len(unmixing))).sum()
    gains = np.linalg.norm(unmixing, axis=1)
    return Solution(
        unmixing=unmixing / gains[:, None],
        gains=gains,
        density=density,
        rounding=descent.rounding,
        loss=float(loss - np.linalg.slogdet(unmixing)[1]),
        gradient=descent.largest,
        tol=float(descent.bounds(goal).max()),
        converged=descent.meets(goal),
        n_iter=descent.n_iter,
    )

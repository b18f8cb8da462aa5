"""Maximise the likelihood of whitened data, which is the information as noise vanishes."""

from collections.abc import Callable, Mapping

import numpy as np

from ..._ground.checks import Array
from ..._ground.progress import Progress
from ._densities import DENSITIES
from ._descent import Descent
from ._feed import Feed
from ._learned import Learned as Learned
from ._pass import Energy
from ._solution import Solution
from ._threads import threads

_TOL = 0.1
_STAGE_TOL = 1.0
_PER_WEIGHT = 20
_FEWEST = 4000
_RATIO = 4


def solve(
    feed: Feed,
    tuning: str = "learned",
    *,
    tol: float | None = None,
    max_iter: int | None = None,
    start: Array | None = None,
    rounding: Array | None = None,
    rng: np.random.Generator | None = None,
    progress: bool | None = None,
    resume: Mapping[str, Array] | None = None,
    on_step: Callable[[Callable[[], dict[str, Array]]], None] | None = None,
) -> Solution:
    """Return the optimum that is reached from `start`."""
    n = feed.n_components
    tol = tol or _TOL / np.sqrt(feed.n_samples)
    max_iter = max_iter or 2000
    rounding = np.zeros((n, n)) if rounding is None else rounding
    unmixing = np.eye(n) if start is None else start / np.linalg.norm(start, axis=1)[:, None]
    descent = Descent(unmixing, DENSITIES[tuning].initial(n), rounding)
    sizes = [feed.n_samples]
    while sizes[0] // _RATIO >= max(_PER_WEIGHT * n * n, _FEWEST):
        sizes.insert(0, sizes[0] // _RATIO)
    with threads(), Progress("ICA", progress) as bar:
        for size in sizes:
            last = size == feed.n_samples
            descent.begin(feed if last else feed.subsample(size))
            goal = tol if last else max(tol, _STAGE_TOL / np.sqrt(size))
            while not descent.settled(goal) and descent.n_iter < max_iter and descent.stalls < 3:
                descent.step(goal)
                bar.update(descent.n_iter, f"gradient {descent.largest:.1e}")
        unmixing, density = descent.unmixing, descent.density
        energy = feed.sum(Energy(unmixing, density))["energy"].sum() / feed.n_samples
    loss = energy + density.log_normalisers(n).sum() - np.linalg.slogdet(unmixing)[1]
    gains = np.linalg.norm(unmixing, axis=1)
    return Solution(
        unmixing / gains[:, None],
        gains,
        density,
        rounding,
        float(loss),
        descent.largest,
        float(tol),
        descent.n_iter,
        descent.samples_seen / feed.n_samples,
    )

"""Staircases: the best curve of all, and the best with two levels."""

import numpy as np

from ..._core.checks import Array
from ...stimuli import Stimulus
from ...tuning import Staircase
from ..capacity import Capacity
from .cells import cuts_of, thresholds_after
from .task import Found, Task


def exact_staircase(task: Task, best: Capacity) -> Found | None:
    """Return the curve whose rates have the distribution of `best`, if the stimulus allows one."""
    mass = task.law.atoms[1]
    if task.blur() or mass.max(initial=0) > best.probabilities.max() + 1e-9:
        return None
    below = best.probabilities.cumsum()[:-1].clip(0, 1 - 1e-15)
    cuts = task.law.ppf(below)
    if len(mass) and np.abs(task.law.cdf(cuts) - below).max() > 1e-9:
        return None
    return Found(staircase(task.law, cuts, best.levels), converged=best.converged)


def staircase(law: Stimulus, cuts: Array, levels: Array) -> Staircase:
    """Return the curve with `levels` on the cells that end at `cuts`, without needless steps."""
    used = np.append(np.diff(cuts, prepend=-np.inf) > 0, True)
    cuts, levels = cuts[used[:-1]], levels[used]
    steps = np.diff(levels) != 0
    return Staircase(thresholds_after(law, cuts[steps]), levels[np.append(True, steps)])


def binary(task: Task) -> Found:
    """Return the best step from `min_rate` to the highest rate that the limits then allow."""
    from scipy.optimize import minimize_scalar

    law, limits = task.noisy_law, task.limits
    tried: dict[float, tuple[float, Found]] = {}

    def loss(cut: float) -> float:
        if cut not in tried:
            cuts = np.array([cut])
            affordable = (limits.mean_rate - limits.min_rate) / max(law.sf(cuts)[0], 1e-12)
            levels = np.array([limits.min_rate, min(limits.max_rate, limits.min_rate + affordable)])
            found = Found(staircase(law, cuts, levels))
            tried[cut] = -task.nats(found), found
        return tried[cut][0]

    cuts = law.atoms[0][:, 0][:-1] if law.is_discrete else cuts_of(law, 48)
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

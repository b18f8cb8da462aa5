"""Choose the search that suits the range of rates, and extend its bound to all within limits."""

import numpy as np

from ..._core.errors import InputError
from ..._core.progress import Progress
from ...noise import Counts, Noise
from ..limits import Limits
from .bound import beyond
from .candidate import Candidate, Problem
from .channel import Channel
from .narrow import refine
from .reach import span, useful_top
from .start import lattice, spacing
from .wide import WIDE, Solution, search_wide

WIDEST = 3e7  # In noise deviations. The levels alone then fill a few hundred megabytes.
_MOST_SPIKES = 1e15  # Beyond this, a float cannot tell neighbouring counts apart.


def search(noise: Noise, limits: Limits, tol: float, bar: Progress) -> Solution:
    """Return the best levels found, with a shortfall that holds over all rates within `limits`."""
    low, top = limits.min_rate, useful_top(noise, limits, tol)
    for _ in range(12):
        found = _search_up_to(noise, limits, top, tol, bar)
        rest = beyond(noise, low, top, found.base, found.price) if top < limits.max_rate else 0
        if rest <= (tol / 4 if found.shortfall <= tol else found.shortfall):
            break
        top = min(low + (top - low) * (1.5 if rest < 0.1 else 3), limits.max_rate)
    return found._replace(shortfall=found.shortfall + rest + rounding(noise, low, top, found.nats))


def rounding(noise: Noise, low: float, top: float, nats: float) -> float:
    """Return an allowance for the error of the sums."""
    ends = np.array([low, top])
    size = np.abs(noise.stabilise(ends)).max()
    if isinstance(noise, Counts):
        size = 8 * size + min(2 * np.abs(noise.log_base(noise.mean(ends))).max(), 1e4)
    return float(2e-16 * (10 + size) * max(nats, 1) + 1e-12 * nats)


def _search_up_to(noise: Noise, limits: Limits, top: float, tol: float, bar: Progress) -> Solution:
    low = limits.min_rate
    if span(noise, low, top) > WIDEST:
        raise InputError(
            f"The rates span {span(noise, low, top):.3g} noise deviations, and the best levels can "
            f"be listed for at most {WIDEST:g}; narrow the limits or raise the noise."
        )
    if isinstance(noise, Counts) and top * noise.window > _MOST_SPIKES:
        raise InputError(
            f"Counts reach {top * noise.window:.3g}, but at most {_MOST_SPIKES:g} are supported; "
            "lower the limits or shorten the window."
        )
    tol = max(0.7 * tol - rounding(noise, low, top, 10), tol / 4, rounding(noise, low, top, 0))
    surely_wide = span(noise, low, top) > 10 * WIDE
    if surely_wide or len((first := lattice(noise, limits, top, spacing(tol)))[0]) > WIDE:
        return search_wide(noise, limits, *lattice(noise, limits, top, spacing(tol / 3)), tol, bar)
    positions, probabilities = first
    problem = Problem(Channel(noise, positions[0], positions[-1]), low, limits.mean_rate - low)
    start = Candidate(problem, positions, probabilities)
    # A small capacity is found to as many digits as a large one.
    best, nats = refine(start, max(tol * min(1, 10 * start.value), rounding(noise, low, top, 0)))
    return Solution(best.positions, best.probabilities, best.value, nats, best.base, best.price)

"""The search on a range narrow enough to move every level at once."""

import numpy as np

from .bound import Shortfall, shortfall
from .candidate import Candidate
from .newton import ascend, rebuild


def refine(candidate: Candidate, tol: float, rounds: int = 40) -> tuple[Candidate, float]:
    """Alternate Newton steps with new levels; return the best candidate and its shortfall."""
    best, least, stalled = candidate, np.inf, 0
    for _ in range(rounds):
        candidate = ascend(candidate, tol)
        found = shortfall(candidate, tol)
        stalled = 0 if found.nats < 0.9 * least else stalled + 1
        if found.nats < least:
            best, least = candidate, found.nats
        if least <= tol or stalled > 8:
            break
        candidate = _with_new_levels(candidate, found)
    return best, least


def _with_new_levels(candidate: Candidate, found: Shortfall) -> Candidate:
    """Add the levels that are lacking, except where there is one already."""
    distance = np.abs(found.positions[:, None] - candidate.positions).min(axis=1)
    new = distance > 0.2 * candidate.problem.channel.step
    # Each probability would suffice alone, so two close together would overshoot.
    new[new] = np.diff(found.positions[new], prepend=-np.inf) > 3 * candidate.problem.channel.step
    if not new.any():
        return candidate
    return rebuild(
        candidate,
        np.append(candidate.positions, found.positions[new]),
        np.append(candidate.probabilities, np.minimum(found.probabilities[new], 0.1)),
    )

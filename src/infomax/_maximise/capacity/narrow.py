"""The search on a range narrow enough to move every level at once."""

import numpy as np

from ..._ground.checks import Array
from .bound import Shortfall, importance, shortfall
from .candidate import Candidate
from .newton import ascend, rebuild


def refine(candidate: Candidate, tol: float, rounds: int = 40) -> tuple[Candidate, float]:
    """Alternate Newton steps with new levels; return the best candidate and its shortfall."""
    best, least, stalled = candidate, np.inf, 0
    for _ in range(rounds):
        candidate = ascend(candidate, tol, steps=12)
        found = shortfall(candidate)
        stalled = 0 if found.nats < 0.9 * least else stalled + 1
        if found.nats < least:
            best, least = candidate, found.nats
        if least <= tol or stalled > 8:
            break
        candidate = _with_new_levels(candidate, found, tol)
    return best, least


def _with_new_levels(candidate: Candidate, found: Shortfall, tol: float) -> Candidate:
    """Add a level at each peak of the excess that matters and is not at a level already."""
    channel = candidate.problem.channel
    rows = channel.rows(found.positions)
    weight = np.expm1(np.minimum(found.excess, 300)) * importance(candidate, rows.rates)
    distance = np.abs(found.positions[:, None] - candidate.positions).min(axis=1)
    new = (weight > max(tol / 10, 0.1 * min(weight.max(), 1e-3))) & (distance > 0.2 * channel.step)
    if not new.any():
        return candidate
    mass: Array = found.excess / np.vecdot(rows.mass, rows.mass / candidate.response)
    # That Newton step is far too short where no level is near, so give such a level its due.
    due = np.exp(-np.maximum(candidate.fair_divergence(rows.rates), 0) - 1)
    mass = np.where(found.excess > 1, np.maximum(mass, due), mass)
    return rebuild(
        candidate,
        np.append(candidate.positions, found.positions[new]),
        np.append(candidate.probabilities, mass[new]),
    )

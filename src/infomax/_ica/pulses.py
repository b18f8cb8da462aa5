"""Give a component to each pattern that screening saw repeat, however few its events.

A learned density's tails are so heavy that a few pulses cost little wherever they go, and the
likelihood may spread them over many components, none of which would then remove them.
"""

import numpy as np
from scipy import optimize

from .._core.checks import Array
from .densities import Logistic
from .feed import Feed
from .scatter import Scatter

_SPREAD = 0.02
"""The share of a pattern's power that may lie outside its own component."""
_BENEATH = 4
"""The samples beneath the events blur their mean by up to this many times the usual variance."""


def pinned_start(
    feed: Feed, unmixing: Array, patterns: Array, counts: Array
) -> tuple[Array, Array] | None:
    """Return an unmixing with a component for each pattern, and their numbers, if one is spread.

    `patterns` has the mean of `counts` events in each column, whitened, with the commonest first.
    """
    n, chosen = len(unmixing), list[int]()
    for number, pattern in enumerate(patterns.T):
        rest = pattern - patterns[:, chosen] @ np.linalg.lstsq(patterns[:, chosen], pattern)[0]
        if len(chosen) < n - 1 and _stands_out(rest @ rest, pattern @ pattern, n, counts[number]):
            chosen.append(number)
    powers = (unmixing @ patterns[:, chosen]) ** 2
    total = powers.sum(axis=0)
    if not _stands_out(total - powers.max(axis=0), total, n, counts[chosen]).any():
        return None
    columns, components = optimize.linear_sum_assignment((powers / total).T, maximize=True)
    mixing = np.linalg.inv(unmixing)
    mixing[:, components] = patterns[:, chosen][:, columns]
    # With the other maps at right angles to the patterns, the pulses' components are the quietest.
    others, span = np.setdiff1d(range(n), components), np.linalg.qr(patterns[:, chosen])[0]
    mixing[:, others] -= span @ (span.T @ mixing[:, others])
    start = np.linalg.inv(mixing)
    # A pattern may also be a blend of two sources, and pinning that would gather nothing.
    return (start, components) if _shared(feed, start) < _shared(feed, unmixing) / 2 else None


def _shared(feed: Feed, unmixing: Array) -> float:
    """Return the fourth cumulants between components, which shared events make large."""
    cumulants = np.abs(Scatter(feed, unmixing, Logistic()).cumulants)
    return float(cumulants.sum() - cumulants.trace())


def _stands_out(power: Array, total: Array, n_components: int, counts: Array) -> Array:
    return power > _SPREAD * total + _BENEATH * n_components / counts

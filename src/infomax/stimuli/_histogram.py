"""A density from samples: a histogram whose edges are samples, so it needs no scale."""

import numpy as np

from .._ground.checks import Array
from .._ground.panels import ranges
from ._scalar import Piecewise

_BIN = 3.0  # A bin holds about this many times the root of the count that lies beyond it.
_EVIDENCE = 9.0  # The log-likelihood ratio that splits a bin, rarely reached by chance.


def histogram(values: Array, counts: Array) -> Piecewise:
    """Return the density of sorted, distinct `values` that each occur `counts` times.

    It is zero beyond the samples, where a tuning curve need not be defined.
    """
    x = _untied(values, counts)
    ranks = _first_ranks(len(x))
    bins = np.stack([ranks[:-1], ranks[1:]])
    while bins.size:
        cuts = _changes(x, *bins)
        ranks = np.union1d(ranks, cuts)
        bins = np.stack([ranks[:-1], ranks[1:]])
        bins = bins[:, np.isin(bins, cuts).any(axis=0)]
    edges, first = np.unique(x[ranks], return_index=True)
    first[-1] = len(ranks) - 1
    return Piecewise(edges, np.diff(ranks[first])[:, None] / (len(x) - 1))


def _untied(values: Array, counts: Array) -> Array:
    """Spread the repeats of each value evenly over the interval that would round to it."""
    if counts.max() == 1:
        return values
    gaps = np.diff(values)
    half = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf]) / 2
    low, high = np.maximum(values - half, values[0]), np.minimum(values + half, values[-1])
    owner = np.repeat(np.arange(len(values)), counts)
    place = (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner] + 0.5) / counts[owner]
    return np.maximum.accumulate(low[owner] + (high - low)[owner] * place)


def _first_ranks(count: int) -> Array:
    """Return the ranks of the edges. Bins hold fewer samples in the tails, which fall fastest."""
    half = max(round(np.sqrt(2 * count) / _BIN), 1)
    lower = np.round(np.linspace(0, 1, half + 1) ** 2 * (count - 1) / 2).astype(int)
    return np.union1d(lower[:-1], count - 1 - lower)


def _changes(x: Array, start: Array, stop: Array) -> Array:
    """Return the best cut of each bin whose samples are clearly not uniform, as across a gap."""
    cuts = []
    for which, rank in ranges(start, stop, 1 << 15):
        first, last = start[which], stop[which]
        left, size = rank - first, last - first
        with np.errstate(divide="ignore", invalid="ignore"):
            place, share = (x[rank] - x[first]) / (x[last] - x[first]), left / size
            gain = left * np.log(share / place) + (size - left) * np.log((1 - share) / (1 - place))
        gain[~np.isfinite(gain)] = 0
        best = np.maximum.reduceat(gain, np.flatnonzero(left == 0))[which - which[0]]
        # Rounding must not choose between equal cuts, or a change of unit would change the answer.
        cuts.append(rank[(gain > _EVIDENCE) & (gain > best * (1 - 1e-6))])
    return np.concatenate(cuts)

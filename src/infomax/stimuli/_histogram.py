"""A density from samples: a histogram whose edges are samples, so it needs no scale."""

import numpy as np

from .._core.checks import Array
from .._core.quadrature import ranges
from ._densities import Piecewise

_BIN = 3.0  # A bin holds about this many times the root of the count that lies beyond it.
_EVIDENCE = 9.0  # The log-likelihood ratio that splits a bin, rarely reached by chance.
_GAP = 10.0  # So many times its neighbours' spacing, a lone spacing is a gap between clusters.
_MOST_BINS = 50_000  # Each is a panel of the quadrature, so this bounds its time.
_LEAST_SPACING = 1e-3  # Of the mean: one near tie must not count as a cluster.


def histogram(values: Array, counts: Array) -> Piecewise:
    """Return the density of sorted, distinct `values` that each occur `counts` times.

    It is zero beyond the samples, where a tuning curve need not be defined.
    """
    x = _untied(values, counts)
    cuts = ranks = _first_ranks(len(x))
    while len(cuts) and len(ranks) < _MOST_BINS:
        new = np.isin(ranks, cuts)
        fresh = new[:-1] | new[1:]
        cuts = np.setdiff1d(_cuts(x, ranks[:-1][fresh], ranks[1:][fresh]), ranks)
        ranks = np.union1d(ranks, cuts)
    edges, first = np.unique(x[ranks], return_index=True)
    first[-1] = len(ranks) - 1
    mass = np.diff(ranks[first]).astype(float)

    # Nothing falls in a gap, so its share goes to the clusters beside it.
    spacing = np.diff(edges) / mass
    apart = spacing[1:-1] > _GAP * np.maximum(spacing[:-2], spacing[2:])
    gaps = 1 + np.flatnonzero(apart & (mass[1:-1] == 1))
    np.add.at(mass, np.r_[gaps - 1, gaps + 1], 0.5)
    mass[gaps] = 0
    return Piecewise(edges, mass[:, None] / mass.sum())


def _untied(values: Array, counts: Array) -> Array:
    """Spread the repeats of each value evenly over the interval that would round to it."""
    if counts.max() == 1:
        return values
    gaps = np.diff(values)
    half = np.minimum(np.r_[np.inf, gaps], np.r_[gaps, np.inf]) / 2
    low, high = np.maximum(values - half, values[0]), np.minimum(values + half, values[-1])
    owner = np.repeat(np.arange(len(values)), counts)
    place = (np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner] + 0.5) / counts[owner]
    x = np.maximum.accumulate(low[owner] + (high - low)[owner] * place)
    x[[0, -1]] = values[[0, -1]]
    return x


def _first_ranks(count: int) -> Array:
    """Return the ranks of the edges. Bins hold fewer samples in the tails, which fall fastest."""
    half = max(round(np.sqrt(2 * count) / _BIN), 1)
    lower = np.round(np.linspace(0, 1, half + 1) ** 2 * (count - 1) / 2).astype(int)
    return np.union1d(lower[:-1], count - 1 - lower)


@np.errstate(divide="ignore", invalid="ignore")
def _cuts(x: Array, start: Array, stop: Array) -> Array:
    """Return the ranks at which to cut the bins whose samples are clearly not uniform."""
    cuts = []
    for which, rank in ranges(start, stop, 1 << 15):
        first, size = start[which], (stop - start)[which]
        left, width = rank - first, x[first + size] - x[first]
        begins, own = np.flatnonzero(left == 0), which - which[0]

        # A step in the density: cut where it is likeliest.
        place, share = (x[rank] - x[first]) / width, left / size
        gain = left * np.log(share / place) + (size - left) * np.log((1 - share) / (1 - place))
        gain[~np.isfinite(gain)] = 0
        # Rounding must not choose between equal cuts, or a change of unit would change the answer.
        best = gain > np.maximum.reduceat(gain, begins)[own] * (1 - 1e-6)
        cuts.append(rank[best & (gain > _EVIDENCE)])

        # Clusters, by Moran's test of the spacings: cut out the widest.
        spacing = (x[rank + 1] - x[rank]) * size / width
        logs = np.log(np.maximum(spacing, _LEAST_SPACING))
        excess = -np.add.reduceat(logs + np.euler_gamma, begins)
        # The excess has a deviation of 0.8 √size by chance, and a long tail in a small bin.
        clustered = excess > 3 * np.sqrt(size[begins]) + 3
        widest = spacing > np.maximum.reduceat(spacing, begins)[own] / np.e
        gaps = rank[clustered[own] & widest]
        cuts += [gaps, gaps + 1]
    return np.concatenate(cuts)

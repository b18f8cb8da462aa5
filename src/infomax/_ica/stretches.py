"""Sets of samples as sorted rows of [start, stop), which stay small however long a recording is."""

import numpy as np

from .._core.checks import Array

NONE = np.empty((0, 2), np.intp)


def from_mask(mask: Array) -> Array:
    """Return the stretches where `mask` is true."""
    padded = np.concatenate([[False], mask, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def from_indices(indices: Array) -> Array:
    """Return the stretches that hold just these samples."""
    return union(indices.astype(np.intp)[:, None] + [0, 1])


def union(*sets: Array) -> Array:
    """Return the samples that lie in any of `sets`, which may be unsorted and may overlap."""
    joined = np.concatenate(sets)
    if not len(joined):
        return joined
    starts, stops = np.sort(joined, axis=0).T
    apart = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.append(True, apart)], stops[np.append(apart, True)]])


def complement(stretches: Array, n_samples: int) -> Array:
    """Return the other samples."""
    others = np.concatenate([[0], stretches.ravel(), [n_samples]]).reshape(-1, 2)
    return others[others[:, 0] < others[:, 1]]


def overlap(stretches: Array, others: Array) -> Array:
    """Say which of `stretches` share a sample with any of `others`."""
    begun = np.searchsorted(others[:, 0], stretches[:, 1])
    return begun > np.searchsorted(others[:, 1], stretches[:, 0], "right")


def count(stretches: Array) -> int:
    """Return the number of samples."""
    return int((stretches[:, 1] - stretches[:, 0]).sum())


def to_mask(stretches: Array, start: int, stop: int) -> Array:
    """Mark which of the samples from `start` to `stop` belong."""
    edges = stretches.ravel()
    first, last = np.searchsorted(edges, [start, stop])
    lengths = np.diff(np.concatenate([[start], edges[first:last], [stop]]))
    return np.repeat(np.arange(first, last + 1) % 2 == 1, lengths)

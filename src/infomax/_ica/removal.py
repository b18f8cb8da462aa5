"""Remove components from a recording that has faults, without spreading them or making steps.

Across a fault, what is removed follows the changes that the sound channels show, and is tilted to
meet its exact values at both ends. With no sound channel, that is a straight line.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.linalg import null_space

from .._core.checks import Array
from . import stretches as _stretches
from .screening import Screening
from .unmixing import Unmixing

_LONGEST_BRIDGE = 2**14
"""A longer fault is bridged in parts, so that any rows can be cleaned from those near them."""
_EXPLAINED = 0.9
"""A glitch that loses this share of its power is an event of the removed components."""


class Removal:
    """Cleans any rows of `values`, which are samples × the fit's channels and can be sliced.

    Attributes:
        screening: What stays uncleaned, in one channel or in all.
    """

    def __init__(
        self, fit: Unmixing, components: Any, values: Any, screening: Screening, unusable: Array
    ) -> None:
        """`fit` has the mean of `values`. The channels numbered `unusable` fail throughout."""
        self._fit, self._chosen, self._values = fit, fit._numbers(components), values
        self._unusable = np.isin(np.arange(fit.n_channels), unusable)
        self._filters: dict[bytes, Array] = {}
        removed = np.array([self._is_removed(*glitch) for glitch in screening.glitches], bool)
        faults = screening.channel_faults
        faults = faults[~_stretches.overlap(faults[:, 1:], screening.glitches[removed])]
        self.screening = replace(
            screening, glitches=screening.glitches[~removed], channel_faults=faults
        )
        self._by_channel = [faults[faults[:, 0] == n, 1:] for n in range(fit.n_channels)]
        self._faulty, self._partial = self.screening._skipped, _stretches.union(faults[:, 1:])

    def _is_removed(self, start: int, stop: int) -> bool:
        """Say whether a glitch has the pattern of the components, as a lone pulse has."""
        rows = np.asarray(self._values[max(start - 1, 0) : min(stop, start + _LONGEST_BRIDGE) + 1])
        change = np.nan_to_num(np.diff(rows.astype(float), axis=0)) * ~self._unusable
        rest = change - self._removed(change, np.broadcast_to(self._unusable, change.shape))
        sizes = np.linalg.norm(self._fit.mixing, axis=1)
        before, after = (np.linalg.norm(a[:, sizes > 0] / sizes[sizes > 0]) for a in (change, rest))
        return bool(after**2 < (1 - _EXPLAINED) * before**2)

    def __call__(self, start: int, stop: int) -> Array:
        """Return these rows less the components."""
        if not _stretches.overlap(np.array([[start, stop]]), self._faulty)[0]:
            block = np.asarray(self._values[start:stop], float)
            missing = np.broadcast_to(self._unusable, block.shape)
            return block - self._removed(block - self._fit.mean, missing)
        first = start // _LONGEST_BRIDGE * _LONGEST_BRIDGE
        last = min(-(-stop // _LONGEST_BRIDGE) * _LONGEST_BRIDGE + 1, len(self._values))
        block = np.array(self._values[first:last], float)
        faulty, missing = self._faults(first, last)
        centred = np.where(missing, 0, block - self._fit.mean)
        removed = self._removed(centred, missing)

        numbers = np.arange(first, last)
        bridged = faulty & ((numbers % _LONGEST_BRIDGE > 0) | (numbers == 0))
        near = np.flatnonzero(np.convolve(bridged, [1, 1, 1])[1:-1])
        if len(ends := near[~bridged[near]]):
            either = missing[near[1:]] | missing[near[:-1]]
            changes = self._removed(np.diff(centred[near], axis=0), either)
            path = np.cumulative_sum(changes, axis=0, include_initial=True)
            misses = removed[ends] - path[~bridged[near]]
            removed[near] = path + np.transpose([np.interp(near, ends, miss) for miss in misses.T])
        return (block - removed)[start - first : stop - first]

    def _faults(self, start: int, stop: int) -> tuple[Array, Array]:
        """Mark the rows that have a fault, and the values that cannot be used."""
        faulty = _stretches.to_mask(self._faulty, start, stop)
        whole = faulty & ~_stretches.to_mask(self._partial, start, stop)
        own = np.transpose([_stretches.to_mask(each, start, stop) for each in self._by_channel])
        return faulty, own | whole[:, None] | self._unusable

    def _removed(self, centred: Array, missing: Array) -> Array:
        """Return the components' part in each sound value, estimated from the sound values."""
        removed = np.empty(centred.shape)
        edges = np.flatnonzero(np.r_[True, (missing[1:] != missing[:-1]).any(axis=1), True])
        for start, stop in pairwise(edges):
            sound = ~missing[start]
            patterns = self._fit.mixing[:, self._chosen] * sound[:, None]
            removed[start:stop] = centred[start:stop] @ self._filter(sound).T @ patterns.T
        return removed

    def _filter(self, sound: Array) -> Array:
        """Return the weights that give the components' expected values from these channels."""
        if (key := sound.tobytes()) not in self._filters:
            weights = self._fit.unmixing
            if weights[:, ~sound].any():
                sizes = np.linalg.norm(self._fit.mixing, axis=1)
                sizes[sizes == 0] = 1
                mixing = self._fit.mixing / sizes[:, None]
                # What the fit left out must not be amplified. It is no stronger than what it kept.
                outside = null_space(weights * sizes) * np.linalg.svdvals(mixing)[-1]
                model = np.hstack([mixing, outside]) * sound[:, None]
                weights = np.linalg.pinv(model, rtol=1e-6) * sound / sizes
            self._filters[key] = weights[self._chosen]
        return self._filters[key]

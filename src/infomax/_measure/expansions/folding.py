"""The information that is lost where several stimuli give the same rates."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from ...tuning import Curve
from .geometry import Surface

_MOST_COMBINATIONS = 64


def _roots(function: Callable[[Array], Array], low: Array, high: Array, target: Array) -> Array:
    """Return where `function` meets `target` within each bracket, or NaN where it does not."""
    from scipy.optimize.elementwise import find_root

    with np.errstate(all="ignore"):
        found = find_root(lambda u, z: function(u) - z, (low, high), args=(target,), maxiter=200)
    return np.where(found.status == -1, np.nan, found.x)


def monotone_pieces(curve: Curve, drives: Array) -> Array:
    """Return the ends of the stretches over which `curve` is monotone, across these drives."""
    low, high = drives.min(), drives.max()
    turns = curve.turns
    if turns is None:
        grid = np.union1d(np.quantile(drives, np.linspace(0, 1, 1000)), np.linspace(low, high, 500))
        rates = curve(grid)
        rises = np.diff(rates)
        moving = np.flatnonzero(np.abs(rises) > 1e-13 * np.abs(rates[1:]))
        flips = np.flatnonzero(np.diff(np.sign(rises[moving])))
        before, after = grid[moving[flips]], grid[moving[flips + 1] + 1]
        turns = _roots(curve.derivative, before, after, np.zeros(len(flips)))
        turns = np.sort(np.where(np.isnan(turns), (before + after) / 2, turns))
    return np.concatenate([[low], turns[(turns > low) & (turns < high)], [high]])


class Folding:
    """The entropy of the stimulus given the rates, point by point.

    The rates of `basis`, as many neurons as there are inputs, leave one candidate for each choice
    of their monotone `pieces`. Past 64 choices, each neuron is changed alone, which is exact only
    for independent drives.
    """

    def __init__(
        self, encoder: Encoder, logpdf: Callable[[Array], Array], pieces: list[Array], basis: Array
    ) -> None:
        self.encoder, self.logpdf, self.pieces, self.basis = encoder, logpdf, pieces, basis
        counts = [len(pieces[i]) - 1 for i in basis]
        if math.prod(counts) <= max(_MOST_COMBINATIONS, *counts):
            self.groups = [np.array(list(itertools.product(*map(range, counts))))]
        else:
            alone = np.eye(len(counts), dtype=int)
            self.groups = [np.outer(range(n), row) for n, row in zip(counts, alone, strict=True)]

    def _twins(self, neuron: int, drive: Array) -> Array:
        """Return the drive, then those of the same rate in each other piece, one piece to a row."""
        curve, ends = self.encoder.curves[neuron], self.pieces[neuron]
        own = np.searchsorted(ends[1:-1], drive)
        others = (own + np.arange(1, len(ends) - 1)[:, None]) % (len(ends) - 1)
        return np.vstack([drive, _roots(curve, ends[others], ends[others + 1], curve(drive))])

    def __call__(self, x: Array) -> Array:
        encoder = self.encoder
        drives = x @ encoder.matrix.T + encoder.bias
        rates, inverse = encoder.activate(drives), np.linalg.inv(encoder.matrix[self.basis])
        twins = [self._twins(neuron, drives[:, neuron]) for neuron in self.basis]
        with np.errstate(invalid="ignore"):
            own = self.logpdf(x) - Surface(encoder, drives).log_volume

        def relative_density(choice: Array) -> Array:
            """Return the log-density of the rates by way of this candidate, less that by x."""
            chosen = np.column_stack([twin[k] for twin, k in zip(twins, choice, strict=True)])
            real = np.isfinite(chosen).all(axis=1) & np.isfinite(own)
            other = (chosen[real] - encoder.bias[self.basis]) @ inverse.T
            logs = np.full(len(x), -np.inf)
            if real.any():
                moved = other @ encoder.matrix.T + encoder.bias
                with np.errstate(invalid="ignore"):
                    logs[real] = self.logpdf(other) - Surface(encoder, moved).log_volume - own[real]
                apart = ~np.isclose(encoder.activate(moved), rates[real], rtol=1e-9, atol=0)
                apart[:, self.basis] = False
                logs[np.flatnonzero(real)[apart.any(axis=1)]] = -np.inf
            return np.where(np.isfinite(logs), logs, -np.inf)

        total = np.zeros(len(x))
        for group in self.groups:
            total += np.logaddexp.reduce([np.zeros(len(x)), *map(relative_density, group[1:])])
        return total

"""The surface that the rates trace out as the stimulus varies, measured in noise deviations.

With F = diag f′(u) and the noise's precision Q, its metric is G = Aᵀ F Q F A. Every formula here
holds for any number of neurons, and for a square A reduces to a sum over single neurons. Where a
curve turns, the surface folds onto itself, and several stimuli give the same rates.
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..._core.checks import Array
from ..._core.numerics import TINY
from ..._encoder import Encoder
from ...tuning import Curve

_FLATTEST = 1e-50  # Keeps 1 / f′⁴ finite where a curve has saturated.
_ROUNDING = 1e-13  # A rate that moves by a smaller share of itself has no direction: 500 ulp.
_SAME_RATE = 1e-9  # Twins are found by a root search, whose error the other curves magnify.
_MOST_COMBINATIONS = 64  # Of monotone pieces. Each costs one more pass over all the points.


def whitener(encoder: Encoder) -> Array:
    """Return W for which W n has independent noise of unit size."""
    whiten, count = encoder.noise.whiten, encoder.n_neurons
    return (whiten(np.eye(count)) - whiten(np.zeros(count))).T


def log_slopes(encoder: Encoder, drives: Array) -> Array:
    """Return log|f′| for drives with neurons on the last axis."""
    return np.column_stack([f.log_slope(u) for f, u in zip(encoder.curves, drives.T, strict=True)])


class Surface:
    """The surface around some drives, one to a row. The weights have full column rank."""

    def __init__(self, encoder: Encoder, drives: Array) -> None:
        self.encoder, self.drives, self.weights = encoder, drives, encoder.matrix
        self.whitener = whitener(encoder)
        self.square = encoder.n_neurons == encoder.n_inputs

    @cached_property
    def slopes(self) -> Array:
        slopes = self.encoder.activate(self.drives, 1)
        least = _FLATTEST / np.abs(self.whitener).max(axis=0)
        return np.where(np.abs(slopes) > least, slopes, least)

    @cached_property
    def bends(self) -> Array:
        return self.encoder.activate(self.drives, 2)

    def _jacobian(self, slopes: Array) -> Array:
        return self.whitener @ (slopes[:, :, None] * self.weights)

    @cached_property
    def log_volume(self) -> Array:
        """½ log det G, which is −∞ where the curves are flat."""
        logs = log_slopes(self.encoder, self.drives)
        if self.square:
            return logs.sum(axis=1) + np.linalg.slogdet(self.whitener @ self.weights)[1]
        steepest = np.maximum(logs.max(axis=1, keepdims=True), -1 / TINY)
        slopes = np.copysign(np.exp(logs - steepest), self.slopes)
        sides = np.diagonal(np.linalg.qr(self._jacobian(slopes), mode="r"), axis1=1, axis2=2)
        with np.errstate(divide="ignore"):
            return (np.log(np.abs(sides)) + steepest).sum(axis=1)

    @cached_property
    def blur(self) -> Array:
        """L with L Lᵀ = G⁻¹: each column moves the stimulus by one noise deviation."""
        if self.square:
            spread = np.linalg.inv(self.whitener) / self.slopes[:, :, None]
            return np.linalg.inv(self.weights) @ spread
        triangle = np.linalg.qr(self._jacobian(self.slopes), mode="r")
        floor = 1e-15 * np.abs(triangle).max(axis=1, keepdims=True) * np.eye(self.encoder.n_inputs)
        return np.linalg.inv(np.where(np.abs(triangle) > floor, triangle, floor))

    @cached_property
    def _frames(self) -> tuple[Array, Array]:
        """Return A L and Q F A L, from which every product with G⁻¹ follows."""
        moves = self.weights @ self.blur
        return moves, self.whitener.T @ self.whitener @ (self.slopes[:, :, None] * moves)

    @cached_property
    def _leverage(self) -> Array:
        """The derivative of `log_volume` in each neuron's slope."""
        return 1 / self.slopes if self.square else np.einsum("nik,nik->ni", *self._frames)

    def _across(self) -> tuple[Array, Array]:
        """Return the drives' covariance A G⁻¹ Aᵀ, and the part of Q normal to the surface."""
        moves, pulls = self._frames
        return moves @ moves.mT, self.whitener.T @ self.whitener - pulls @ pulls.mT

    @property
    def volume_gradient(self) -> Array:
        """The gradient of `log_volume` in the stimulus."""
        return (self._leverage * self.bends) @ self.weights

    def second_order(self, score: Array) -> Array:
        """Return the information of order B² at each point.

        It is half the square of `score`, the gradient in the stimulus of the rates' log-density,
        per noise deviation. A surface with room to bend adds ½ |tr II|² − ¾ |II|², where II is
        its second fundamental form.
        """
        term = (np.einsum("ni,nik->nk", score, self.blur) ** 2).sum(axis=1) / 2
        if self.square:
            return term
        spread, normal = self._across()
        own = np.diagonal(spread, axis1=1, axis2=2)
        shape = own[:, :, None] * own[:, None, :] / 2 - 0.75 * spread**2
        return term + np.einsum("ni,nij,nj->n", self.bends, normal * shape, self.bends)

    def taylor(self, shift: Array, moments: Array) -> tuple[float, float, float]:
        """Return the first-order, f‴ and f″² terms of ⟨`log_volume`⟩ about the only point.

        `shift` and `moments` are the first and second moments of the drives about it.
        """
        leverage, bends = self._leverage[0], self.bends[0]
        if self.square:
            hessian = -np.diag(leverage**2)
        else:
            (moves, pulls), (spread, normal) = self._frames, self._across()
            crossed = pulls[0] @ moves[0].T
            hessian = normal[0] * spread[0] - crossed * crossed.T
        third = leverage * self.encoder.activate(self.drives, 3)[0] @ np.diag(moments) / 2
        return leverage * bends @ shift, third, bends @ (hessian * moments) @ bends / 2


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
        moving = np.flatnonzero(np.abs(rises) > _ROUNDING * np.abs(rates[1:]))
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
        drives = encoder.drive(x)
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
                moved = encoder.drive(other)
                with np.errstate(invalid="ignore"):
                    logs[real] = self.logpdf(other) - Surface(encoder, moved).log_volume - own[real]
                apart = ~np.isclose(encoder.activate(moved), rates[real], rtol=_SAME_RATE, atol=0)
                apart[:, self.basis] = False
                logs[np.flatnonzero(real)[apart.any(axis=1)]] = -np.inf
            return np.where(np.isfinite(logs), logs, -np.inf)

        total = np.zeros(len(x))
        for group in self.groups:
            total += np.logaddexp.reduce([np.zeros(len(x)), *map(relative_density, group[1:])])
        return total

"""What a fit leaves between its sources, and how that varies from one segment to the next.

By Stein's lemma, at the true unmixing and under Gaussian noise of any covariance,

    F_ij = ⟨ψ(y_i) y_j⟩ − ⟨ψ′(y_i)⟩⟨y_i y_j⟩ = 0   for i ≠ j,

and near it F_ij / F_ii is how much of source i has leaked into component j.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.checks import Array
from .arrays import like, namespace, row_sums
from .densities import Density
from .feed import Block, Feed, Sums, add_up
from .passes import head, product, run_products, sources, tile_length

_SEGMENTS, _LONGEST_SEGMENT = 32, 4096
_BELL_SLOPE = (2 / 3) ** 1.5
"""The mean slope of y exp(−y²/4) under a standard Gaussian."""
_TANGLED, _TANGLE_ERRORS = 0.2, 12
"""A half-and-half pair gives 0.5. The cumulant of independent ones varies by about 2 / √N."""
MOST_SAMPLES = 2**20
"""More would refine the variances far beyond their use."""


@dataclass(frozen=True, eq=False)
class _ScatterPass:
    """Sums over y, its score ψ, and y held within `fences`, which is called h.

    A `segment` adds the curvature and the fourth moments, and the squares of the sums over segments
    of that length. Segments that outlast the autocorrelation are independent, whatever is in them.
    """

    unmixing: Array
    density: Density
    fences: Array | None
    signs: Array
    segment: int
    share: float

    def __call__(self, block: Block) -> Sums:
        run = max(self.segment, 1)
        length = max(tile_length(block, len(block)) // run, 1) * run
        tiles = sources(self.unmixing, head(block, self.share), False, length)
        return add_up(map(self._tile, tiles))

    def _tile(self, y: Block) -> Sums:
        xp, held = namespace(y), y
        score, slope, sums = self.density.terms(y, slope=True, statistics=not self.segment)
        terms = {"slope": slope, "ψ": score, "y": y, "ψy": score * y, "ψ²": score * score}
        if self.fences is not None:
            low, high = like(self.fences[:, :, None], y)
            held = xp.minimum(xp.maximum(y, low), high)
            terms |= {"h": held, "inside": xp.astype(held == y, y.dtype)}
        sums |= {name: row_sums(term) for name, term in terms.items()}
        sums["count"] = row_sums(xp.ones_like(y[:1]))
        if not self.segment:
            return sums | {"ψh": product(score, held), "yh": product(y, held)}
        return sums | self._segments(y, held, score, slope)

    def _segments(self, y: Block, held: Block, score: Block, slope: Block) -> Sums:
        xp, ones = namespace(y), namespace(y).ones_like(y[:1])

        def summed(a: Block, b: Block = ones) -> Block:
            return run_products(a, b, self.segment)

        unit = y * like(1 / np.linalg.norm(self.unmixing, axis=1, keepdims=True), y)
        squares = unit * unit
        bell = xp.exp(squares * -0.25)
        ringed = squares * bell
        # How ⟨bell(y_i)⟩ + ⟨bell(y_j)⟩ falls as the pair is turned, or rises if they are flat. Each
        # segment counts in units of the pair's power, so that no burst drowns the others.
        turn = (summed(bell - ringed * 0.5, squares) - summed(ringed)) * like(
            self.signs[:, None], y
        )
        power = summed(squares)
        turn = (turn + _transposed(turn)) / (power + _transposed(power) + 1e-9)
        stein, plain = summed(score, held), summed(y, held)
        parts = {
            "ψh": stein,
            "yh": plain,
            "turn": turn * summed(ones),
            "skew": summed((bell - _BELL_SLOPE) * unit)[:, :, 0],
            "cubic": summed((squares - 3) * unit, unit),
        }
        parts |= {f"{name}²": part * part for name, part in parts.items()}
        parts |= {"ψh yh": stein * plain, "ψh ᵀ": stein * _transposed(stein)}
        sums = {name: xp.sum(part, axis=0) for name, part in parts.items()}
        return sums | {"curvature": product(slope, squares), "fourth": product(squares, squares)}


def _transposed(matrices: Block) -> Block:
    return namespace(matrices).matrix_transpose(matrices)


@dataclass(frozen=True, eq=False)
class _Peakedness:
    """Sums what is positive for a source that is more peaked than a Gaussian, at unit variance."""

    unmixing: Array
    share: float

    def __call__(self, block: Block) -> Sums:
        tiles = (y * y for y in sources(self.unmixing, head(block, self.share), False))
        exp = namespace(block).exp
        return add_up({"sum": row_sums((1 - 1.5 * y) * exp(y * -0.25))} for y in tiles)


class Scatter:
    """The means of one pass. What is derived from them is for sources of unit variance."""

    def __init__(
        self,
        feed: Feed,
        unmixing: Array,
        density: Density,
        fences: Array | None = None,
        errors: bool = True,
    ) -> None:
        """`unmixing` has the scales that `density` expects. `errors` asks for the variances."""
        self.n_samples, self.learned = feed.n_samples, density.learned
        self.segment = min(max(feed.n_samples // _SEGMENTS, 1), _LONGEST_SEGMENT) * errors
        share = min(MOST_SAMPLES / feed.n_samples, 1) if errors else 1
        self.gains = np.linalg.norm(unmixing, axis=1)
        unit = unmixing / self.gains[:, None]
        signs = np.sign(feed.sum(_Peakedness(unit, share))["sum"]) if errors else self.gains
        sums = feed.sum(_ScatterPass(unmixing, density, fences, signs, self.segment, share))
        self.count = float(sums["count"][0])
        self.means = {name: value / self.count for name, value in sums.items()}
        self.correlation, self._fenced = unit @ unit.T, fences is not None

    def variance(self, name: str) -> Array:
        """Return the sampling variance of one of the `means`."""
        return (self.means[f"{name}²"] - self.segment * self.means[name] ** 2) / self.count

    @cached_property
    def _stein(self) -> tuple[Array, Array]:
        """Return F, and what turns it into leaks."""
        mean, slope = self.means, self.means["slope"]
        offsets = np.outer(mean["ψ"] - slope * mean["y"], mean["h" if self._fenced else "y"])
        own = mean["ψy"] - slope * self.gains**2
        own = np.copysign(np.maximum(np.abs(own), 1e-9), own)
        inside = mean["inside"] if self._fenced else 1
        scale = np.outer(self.gains / own, 1 / (self.gains * inside))
        np.fill_diagonal(scale, 0)
        return mean["ψh"] - slope[:, None] * mean["yh"] - offsets, scale

    @property
    def leaks(self) -> Array:
        """The amplitude of source i in component j, at [j, i]."""
        stein, scale = self._stein
        return (stein * scale).T

    @property
    def leak_variances(self) -> Array:
        """The sampling variance of each of the `leaks`."""
        mean, slope, (stein, scale) = self.means, self.means["slope"][:, None], self._stein
        squares = mean["ψh²"] - 2 * slope * mean["ψh yh"] + slope**2 * mean["yh²"]
        return (np.maximum(squares - self.segment * stein**2, 0) * scale**2).T / self.n_samples

    @cached_property
    def identified(self) -> Array:
        """A weight from 0 to 1: whether each source is far enough from Gaussian to trace its leaks.

        A fit finds a chi-square of a few for each weight and each knot even in Gaussian noise.
        """
        mean = self.means
        own = mean["ψy"] - mean["slope"] * self.gains**2
        spread = np.maximum(mean["ψ²"] * self.gains**2 - mean["ψy"] ** 2, 1e-9)
        chi_square, chance = self.count * own**2 / spread, 8 * len(own) + 20
        return chi_square**2 / (chi_square**2 + chance**2)

    @property
    def cumulants(self) -> Array:
        """The cumulants of y_i, y_i, y_j and y_j, to which Gaussian noise adds nothing."""
        return self.means["fourth"] - 1 - 2 * self.correlation**2

    @property
    def tangles(self) -> Array:
        """The leaks within pairs of flat sources that are nearly half and half, or else 0.

        By symmetry, Stein's equations are met there. But the pair shares its negative kurtosis,
        which sources that are loud together never do.
        """
        cumulants = self.cumulants
        flat = np.minimum(cumulants.diagonal(), 0)
        leaks = cumulants / np.minimum(flat + flat[:, None], -1e-9) * (np.outer(flat, flat) > 0)
        real = (leaks > _TANGLED) & (cumulants < -_TANGLE_ERRORS / np.sqrt(self.count))
        np.fill_diagonal(real, False)
        return np.minimum(leaks, 1) * real

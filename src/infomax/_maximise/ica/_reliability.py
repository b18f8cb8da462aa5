"""How far to trust each component: the sampling error of the optimum, from its curvature."""

from dataclasses import dataclass

import numpy as np

from ..._ground.checks import Array
from ..._ground.results import Result
from ._arrays import double, like, namespace
from ._densities import Density
from ._entropy import information_reduction
from ._feed import Block, Feed, Sums, add_up
from ._pass import head, product, run_products, sources, tile_length
from ._solution import Solution
from ._threads import threads

_FLAG = 0.05
_CHI_SQUARE = 14
"""Exceeded by one Gaussian source in a thousand."""
_SEGMENTS = 32
_LONGEST_SEGMENT = 4096
_MOST_SAMPLES = 2**20
"""More would refine the estimates far beyond their use."""
_CHANCE_PRECISION = 3000
"""A density that is learned from two Gaussian sources does not pin them down more than this."""


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(Result):
    """How much of each component is expected to come from other sources, through sampling error.

    Attributes:
        crosstalk: For each component, the expected share of its power that is not its own.
        pairs: The power of source j in component i, relative to that of source i, at [i, j].
            It is 1 for two sources that the data cannot tell apart.
        flagged: True for each component whose `crosstalk` is over 5%.
    """

    crosstalk: Array
    pairs: Array
    flagged: Array

    def _summary(self) -> list[str]:
        typical, worst = np.median(self.crosstalk), self.crosstalk.max()
        lines = [f"Expected cross-talk: median {100 * typical:.2g}%, at most {100 * worst:.2g}%"]
        if self.flagged.any():
            listed = np.array2string(np.flatnonzero(self.flagged), threshold=20, separator=", ")
            lines.append(f"Not separated reliably (over {_FLAG:.0%}): components {listed}")
        return lines


@dataclass(frozen=True, eq=False)
class _Scatter:
    """Sums the curvature, and the products of the gradients of segments of consecutive samples.

    Segments that outlast the autocorrelation are independent, whatever the samples in them are.
    """

    unmixing: Array
    gains: Array
    density: Density
    segment: int
    share: float

    def __call__(self, block: Block) -> Sums:
        length = max(tile_length(block, len(block)) // self.segment, 1) * self.segment
        return add_up(
            map(self._tile, sources(self.unmixing, head(block, self.share), False, length))
        )

    def _tile(self, y: Block) -> Sums:
        xp = namespace(y)
        score, slope, _ = self.density.terms(y, slope=True, statistics=False)
        moments = run_products(score, y, self.segment)
        squares, ones = y * y, xp.ones_like(y[:1])
        swings = run_products(score * y - 1, ones, self.segment)[:, :, 0]
        bell = xp.exp(squares * like(-0.5 / self.gains[:, None] ** 2, y))
        terms = {"slope": slope, "y": y, "y²": squares, "bell": bell, "y bell": y * bell}
        return {
            **{name: double(term @ ones[0]) for name, term in terms.items()},
            "count": xp.sum(ones, dtype=xp.float64),
            "moments": xp.sum(moments, axis=0),
            "squares": xp.sum(moments * moments, axis=0),
            "crossed": xp.sum(moments * xp.matrix_transpose(moments), axis=0),
            "swings": xp.sum(swings * swings, axis=0),
            "curvature": product(slope, squares),
        }


def assess(
    feed: Feed, solution: Solution, reference: Array | None = None
) -> tuple[Reliability, float]:
    """Return the components' reliability, and the MIR in bits, from two passes.

    `reference` takes the feed's rows to the whitened channels from which the MIR is counted.
    """
    unmixing = solution.gains[:, None] * solution.unmixing
    reference = np.eye(len(unmixing)) if reference is None else reference
    share = min(_MOST_SAMPLES / feed.n_samples, 1)
    segment = min(max(feed.n_samples // _SEGMENTS, 1), _LONGEST_SEGMENT)
    with threads():
        sums = feed.sum(_Scatter(unmixing, solution.gains, solution.density, segment, share))
        mir = information_reduction(feed, unmixing, reference, solution.rounding, share)
    pairs = _leaks(sums, solution, feed.n_samples)
    crosstalk = pairs.sum(axis=1) / (1 + pairs.sum(axis=1))
    return Reliability(crosstalk, pairs, crosstalk > _FLAG), mir


def _leaks(sums: Sums, solution: Solution, n_samples: int) -> Array:
    """Return the variance of each entry of the error, by the sandwich formula on 2 × 2 blocks."""
    mean = {name: value / sums["count"] for name, value in sums.items()}
    power = solution.gains**2
    ratio = power / power[:, None]
    offset = (1 - mean["moments"].diagonal()) * solution.density.learned
    h = mean["curvature"] + offset[:, None] * ratio
    spread = h.T**2 * mean["squares"] - 2 * h.T * mean["crossed"] + mean["squares"].T
    variance = ratio * np.maximum(spread, 1e-30) / n_samples
    determinant = h * h.T - 1
    # A density that does not suit its sources has a sharp optimum at which they are still mixed.
    stability = mean["slope"] * power + offset
    separable = (determinant > 0) & (h > 0) & (np.outer(stability, stability) > 1)
    precision = np.where(separable, determinant**2 / variance, 0)
    gaussian = _may_be_gaussian(mean, solution.gains, sums["count"])
    precision[np.outer(gaussian, gaussian) & (precision < _CHANCE_PRECISION)] = 0
    pairs = 1 / np.maximum(precision, 1)
    np.fill_diagonal(pairs, 0)
    return pairs


def _may_be_gaussian(mean: Sums, gains: Array, count: float) -> Array:
    """Test each source's skew and peak. The curvature cannot: the fit has sought out its flukes."""
    skew = (mean["y bell"] - mean["y"] / 8**0.5) / gains
    peak = mean["bell"] - 0.5**0.5 + (mean["y²"] / gains**2 - 1) / 32**0.5
    negentropy = 36 / (8 * 3**0.5 - 9) * skew**2 + 24 / (16 * 3**0.5 - 27) * peak**2  # Hyvärinen's.
    chi_square = 2 * negentropy * count / np.maximum(mean["swings"] / 3, 1)
    # Each Gaussian source is one more direction in which to find a fluke.
    return chi_square < _CHI_SQUARE + 2 * np.sum(chi_square < _CHI_SQUARE)

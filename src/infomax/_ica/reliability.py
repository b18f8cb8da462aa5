"""How far to trust each component: its sampling error, chance optima, bias and dependence.

`Scatter` measures what a fit leaves between its sources, and how that varies from one segment to
the next. `assess` turns that into cross-talk. By Stein's lemma, at the true unmixing and under
Gaussian noise of any covariance,

    F_ij = ⟨ψ(y_i) y_j⟩ − ⟨ψ′(y_i)⟩⟨y_i y_j⟩ = 0   for i ≠ j,

and near it F_ij / F_ii is how much of source i has leaked into component j.

Constants called tuned were fitted to known mixtures and to split halves of EEG. They trade missed
flags against false ones, which `benchmarks/ica_reliability.py` counts on other data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.checks import Array
from .._core.results import Result
from .backend import Block, Sums, double, like, namespace, row_sums
from .densities import Density
from .passes import (
    MOST_SAMPLES,
    Feed,
    OverRuns,
    OverSources,
    averaged,
    pair_cumulants,
    product,
    run_products,
    run_sums,
)

FLAG = 0.05
"""The cross-talk beyond which a component is flagged: a convention, which the manual states."""
NEGLIGIBLE_VARIANCE = 1e-30
"""Stands in for 0 in a divisor. Unlike `TINY`, it leaves quotients that can still be squared."""
NEGLIGIBLE_MOMENT = 1e-9
"""Likewise for moments of sources at unit variance. It is below their errors in float32."""

_SEGMENTS, _LONGEST_SEGMENT = 32, 4096
"""So many give a variance to 25%. Segments of that length outlast most autocorrelations."""
_MOST_PERSISTENCE = 4
"""Sources that are slower still are mostly waves, which part better than noise of their speed."""
_BELL_SLOPE = (2 / 3) ** 1.5
"""The mean slope of y exp(−y²/4) under a standard Gaussian."""
_CHANCE_PER_SOURCE, _CHANCE_PER_DENSITY = 8, 20
"""The chi-square that a fit finds even in Gaussian noise, by its weights and its knots. Tuned."""
_HALF_MIXED, _HALF_MIXED_ERRORS = 0.2, 12
"""A half-and-half pair gives 0.5. The cumulant of independent ones varies by about 2 / √N."""
_SLOW_TOGETHER, _QUICK_TOGETHER = 0.7, 0.12
"""One loudness gives swells a correlation of 1, and chance 0 ± 0.2. If it is strong enough to mix
flat sources, it gives the samples' powers about the second."""

_CHANCE_PRECISION = 3000
"""A density that is learned from two Gaussian sources pins them down no more than this."""
_CHANCE_EVIDENCE, _EVIDENCE_PER_RIVAL = 6, 7
"""The chi-square that the fit finds for such a pair. Each rival is one more direction to search."""
_RIVAL_KURTOSIS, _RIVAL_EVIDENCE = 0.5, 100
"""Two sources are rivals if both kurtoses and their evidence are under these. Tuned."""
_STEEPNESS, _CERTAIN = 4, 1e9
"""Twice the evidence that chance gives leaves a chance of 1 / (1 + 2⁴). The cap stops overflow."""
_CHANCE_LEAK = 4 / np.pi - 1
"""The mean of tan² over all turns of a pair, up to 45°."""
_INDEPENDENT = 0.01
"""A pair that shares less than this part of a source's kurtosis counts as independent."""
BIAS_ERRORS, _DEPENDENCE_ERRORS = 2, 16
"""Sampling variances that are taken off a squared estimate: for a sum of many, and for one."""
_KURTOSIS_RIDGE = 0.1
"""Added to a squared kurtosis, since dividing by one of under about 0.3 only magnifies noise."""
_LEAST_SPLIT = 1e-3
"""A smaller leak is too rough to say what part of a source it comes from."""


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(Result):
    """How much of each component's time course is expected to come from other sources.

    Attributes:
        crosstalk: For each component, the expected share of its power that is not its own. Another
            recording of the same sources would give a component that differs by about as much.
        pairs: The power of source j in component i, relative to that of source i, at [i, j].
            It is about a quarter, or more, for two sources that the data cannot tell apart.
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
            lines.append(f"Not separated to {FLAG:.0%}, so apt to differ in a new fit: {listed}")
        return lines


class Scatter:
    """The means of one pass. What is derived from them is for sources of unit variance."""

    def __init__(
        self,
        feed: Feed,
        unmixing: Array,
        density: Density,
        fences: Array | None = None,
        errors: bool = True,
        cumulants: bool = False,
    ) -> None:
        """`unmixing` has the scales that `density` expects.

        `errors` asks for the variances, and brings the `cumulants` with them.
        """
        self.n_samples, self.learned = feed.n_samples, density.learned
        self.segment, share = 0, 1.0
        if errors:
            self.segment = min(max(feed.n_samples // _SEGMENTS, 1), _LONGEST_SEGMENT)
            share = min(MOST_SAMPLES / feed.n_samples, 1)
        self.gains = np.linalg.norm(unmixing, axis=1)
        terms = _ScatterTerms(self.gains, density, fences, self.segment, cumulants or errors)
        sums = feed.sum(
            OverRuns(unmixing, terms, _over_segments, _BY_SEGMENT, self.segment, share)
            if errors
            else OverSources(unmixing, terms)
        )
        self.count = float(sums["count"][0])
        self.means = averaged(sums, self.count)
        if errors:
            self.means |= _signed_turns(self.means)
        unit = unmixing / self.gains[:, None]
        self.correlation, self._fenced = unit @ unit.T, fences is not None

    def variance(self, name: str) -> Array:
        """Return the sampling variance of one of the `means`."""
        return (self.means[f"{name}²"] - self.segment * self.means[name] ** 2) / self.count

    @cached_property
    def persistence(self) -> Array:
        """By what factor the segments understate a pair's variances, since they are correlated.

        If shares a and b of two autoregressive sources' variances lie between segments, it is about
        1 / (1 − a b).
        """
        between = self.means["level"]
        return 1 / np.maximum(1 - np.outer(between, between), 1 / _MOST_PERSISTENCE)

    @cached_property
    def _own(self) -> Array:
        """F_ii, which is 0 for a Gaussian source."""
        return self.means["ψy"] - self.means["slope"] * self.gains**2

    @cached_property
    def _stein(self) -> tuple[Array, Array]:
        """F, and what turns it into leaks."""
        mean, slope = self.means, self.means["slope"]
        held, inside = (mean["h"], mean["inside"]) if self._fenced else (mean["y"], 1)
        offsets = (mean["ψ"] - slope * mean["y"])[:, None] * held
        own = np.copysign(np.maximum(np.abs(self._own), NEGLIGIBLE_MOMENT), self._own)
        scale = (self.gains / own)[:, None] / (self.gains * inside)
        np.fill_diagonal(scale, 0)
        return mean["ψh"] - slope[:, None] * mean["yh"] - offsets, scale

    @cached_property
    def leaks(self) -> Array:
        """The amplitude of source i in component j, at [j, i]."""
        stein, scale = self._stein
        return (stein * scale).T

    @cached_property
    def leak_variances(self) -> Array:
        """The sampling variance of each of the `leaks`."""
        mean, slope, (stein, scale) = self.means, self.means["slope"][:, None], self._stein
        squares = mean["ψh²"] - 2 * slope * mean["ψh yh"] + slope**2 * mean["yh²"]
        return (np.maximum(squares - self.segment * stein**2, 0) * scale**2).T / self.n_samples

    @cached_property
    def identified(self) -> Array:
        """From 0 to 1: whether each source is far enough from Gaussian to trace its leaks."""
        spread = self.means["ψ²"] * self.gains**2 - self.means["ψy"] ** 2
        chi_square = self.count * self._own**2 / np.maximum(spread, NEGLIGIBLE_MOMENT)
        chance = _CHANCE_PER_SOURCE * len(spread) + _CHANCE_PER_DENSITY
        return chi_square**2 / (chi_square**2 + chance**2)

    @cached_property
    def cumulants(self) -> Array:
        """The cumulants of y_i, y_i, y_j and y_j, to which Gaussian noise adds nothing."""
        return pair_cumulants(self.means["fourth"], self.correlation)

    @cached_property
    def loud_together(self) -> Array:
        """Whether the powers of two sources correlate, from sample to sample or in slow swells."""
        quick = self.means["fourth"] - 1
        slow, least = self.means["swell"] - quick, np.maximum(quick.diagonal(), NEGLIGIBLE_MOMENT)
        swells = np.where(slow.diagonal() > least / 2, slow.diagonal(), np.inf)
        together = slow > _SLOW_TOGETHER * np.sqrt(np.outer(swells, swells))
        return together | (np.abs(quick) > _QUICK_TOGETHER * np.sqrt(np.outer(least, least)))

    @cached_property
    def half_mixed(self) -> Array:
        """The leaks within pairs of flat sources that are nearly half and half, or else 0.

        By symmetry, Stein's equations are met there. But the pair shares its negative kurtosis,
        which sources that are loud together never do.
        """
        cumulants = self.cumulants
        kurtosis = cumulants.diagonal()
        leaks = cumulants / np.minimum(kurtosis + kurtosis[:, None], -NEGLIGIBLE_MOMENT)
        real = (kurtosis < 0) & (kurtosis[:, None] < 0) & (leaks > _HALF_MIXED)
        real &= cumulants < -_HALF_MIXED_ERRORS / np.sqrt(self.count)
        np.fill_diagonal(real, False)
        return np.where(real, np.minimum(leaks, 1), 0)


@dataclass(frozen=True, eq=False)
class _ScatterTerms:
    """Sums over y, its score ψ, and y winsorised at `fences`, which is called h.

    A `segment` adds the curvature, and gives some sums for each segment of that length.
    Segments that outlast the autocorrelation are independent, whatever is in them.
    """

    gains: Array
    density: Density
    fences: Array | None
    segment: int
    fourth: bool

    def __call__(self, y: Block) -> Sums:
        xp, held = namespace(y), y
        score, slope, sums = self.density.terms(y, slope=True, statistics=not self.segment)
        terms = {"slope": slope, "ψ": score, "y": y}
        if self.fences is not None:
            low, high = (like(fence[:, None], y) for fence in self.fences)
            held = xp.minimum(xp.maximum(y, low), high)
            terms |= {"h": held, "inside": xp.astype(xp.equal(held, y), y.dtype)}
        sums |= {name: row_sums(term) for name, term in terms.items()}
        sums |= {"ψy": double(xp.vecdot(score, y)), "ψ²": double(xp.vecdot(score, score))}
        run, ones = self.segment, xp.ones_like(y)
        if self.fourth:
            unit = y * like(1 / self.gains[:, None], y)
            squares = unit * unit
            sums["fourth"] = product(squares, squares)
        if not run:
            products = {"ψh": product(score, held), "yh": product(y, held)}
            return sums | products | {"count": row_sums(ones)}
        bell = xp.exp(squares * -0.25)
        ringed = squares * bell
        return sums | {
            "count": run_sums(ones, run),
            "level": run_sums(unit, run),
            "power": run_sums(squares, run),
            "ringed": run_sums(ringed, run),
            "skew": run_sums((bell - _BELL_SLOPE) * unit, run),
            "ψh": run_products(score, held, run),
            "yh": run_products(y, held, run),
            "turn": run_products(bell - ringed * 0.5, squares, run),
            "cubic": run_products((squares - 3) * unit, unit, run),
            "bell": row_sums(bell),
            "curvature": product(slope, squares),
        }


_BY_SEGMENT = ("count", "level", "power", "ringed", "skew", "ψh", "yh", "turn", "cubic")


def _over_segments(sums: Sums) -> Sums:
    """Add up the sums of the segments, and their squares."""
    lengths, power, rings = (sums[name][:, :, None] for name in ("count", "power", "ringed"))
    # How ⟨bell(y_i)⟩ falls as source i is turned towards j, or rises if it is flat. Each segment
    # counts in units of the pair's power, so that no burst drowns the others.
    turn = (sums["turn"] - rings) * lengths
    turn /= power + power.swapaxes(1, 2) + NEGLIGIBLE_MOMENT
    parts = {name: sums[name] for name in ("ψh", "yh", "skew", "cubic")} | {"turn": turn}
    parts |= {f"{name}²": part * part for name, part in parts.items()}
    parts |= {f"{name} ᵀ": parts[name] * parts[name].swapaxes(1, 2) for name in ("ψh", "turn")}
    parts["level"] = sums["level"] ** 2 / (sums["count"] + NEGLIGIBLE_MOMENT)
    parts["ψh yh"] = sums["ψh"] * sums["yh"]
    parts |= {name: sums[name] for name in ("count", "power", "ringed")}
    swell = sums["power"] - sums["count"]
    totals = {name: part.sum(axis=0) for name, part in parts.items()}
    return sums | totals | {"swell": swell.T @ swell}


def _signed_turns(means: Sums) -> Sums:
    """Add up the two halves of each pair's turn, each with the sign of its source's peakedness."""
    signs = np.sign(means["bell"] - 1.5 * means["ringed"])[:, None]  # A Gaussian gives 0.
    half, squares = signs * means["turn"], means["turn²"]
    crossed = 2 * signs * signs.T * means["turn ᵀ"]
    return {"turn": half + half.T, "turn²": squares + squares.T + crossed}


def assess(pairs: Array, order: Array) -> Reliability:
    """Return the reliability of the components, arranged in `order`."""
    pairs = pairs[order][:, order]
    crosstalk = crosstalk_of(pairs)
    return Reliability(crosstalk, pairs, crosstalk > FLAG)


def crosstalk_of(pairs: Array) -> Array:
    """Return the share of each component's power that is not its own."""
    return pairs.sum(axis=1) / (1 + pairs.sum(axis=1))


def expected_pairs(scatter: Scatter, noise_corrected: bool, truncated: bool) -> Array:
    """Return the `Reliability.pairs`.

    Sources that were `truncated`, by leaving out large samples, depend on each other by that.
    """
    precision = _likelihood_precision(scatter) / scatter.persistence
    if noise_corrected:
        traced = 1 / np.maximum(scatter.leak_variances, NEGLIGIBLE_VARIANCE)
        precision = np.where(scatter.identified > 0.5, traced, precision)
    pairs = 1 / np.maximum(precision, 1) + _CHANCE_LEAK * _chance_optima(scatter, precision)
    pairs += _bias(scatter) + scatter.half_mixed
    if not truncated:
        pairs += _odd_dependence(scatter, noise_corrected)
    np.fill_diagonal(pairs, 0)
    return np.minimum(pairs, 1)


def _likelihood_precision(scatter: Scatter) -> Array:
    """Return the inverse variance of each leak, by the sandwich formula on 2 × 2 blocks."""
    mean, power = scatter.means, scatter.gains**2
    ratio = power / power[:, None]
    # The Lagrange multipliers that hold a learned source's variance fixed.
    offset = 1 - mean["ψy"] if scatter.learned else np.zeros(len(power))
    h = mean["curvature"] * power + offset[:, None] * ratio
    # Beside a source with huge outliers, the curvature is that at a few samples, unless it is
    # taken as the product that it is for independent sources.
    sizes = np.abs(scatter.cumulants)
    apart = sizes < _INDEPENDENT * sizes.diagonal()
    h = np.where(apart & (h < ratio), mean["slope"][:, None] * power + offset[:, None] * ratio, h)
    spread = h.T**2 * mean["ψh²"] - 2 * h.T * mean["ψh ᵀ"] + mean["ψh²"].T
    variance = ratio * np.maximum(spread, NEGLIGIBLE_VARIANCE) / scatter.n_samples
    determinant = h * h.T - 1
    # A density that does not suit its sources has a sharp optimum at which they are still mixed.
    stability = mean["slope"] * power + offset
    separable = (determinant > 0) & (h > 0) & (stability[:, None] * stability > 1)
    return np.where(separable, determinant**2 / variance, 0)


def _chance_optima(scatter: Scatter, precision: Array) -> Array:
    """Return the chance that each pair is alike in all directions, as Gaussians are.

    A fit seeks out flukes of the sample, and is as sure of them as of real sources. So the evidence
    rests on fixed, smooth functions, which it cannot bend to the sample as it can a density.
    """
    turn, skew = (
        scatter.means[name] ** 2 / np.maximum(scatter.variance(name), NEGLIGIBLE_VARIANCE)
        for name in ("turn", "skew")
    )
    evidence = np.where(scatter.means["turn"] > 0, turn, 0) + skew + skew[:, None]
    np.fill_diagonal(evidence, np.inf)
    faint = np.abs(scatter.cumulants.diagonal()) < _RIVAL_KURTOSIS
    rivals = ((evidence < _RIVAL_EVIDENCE) & faint & faint[:, None]).sum(axis=1)
    chance = _CHANCE_EVIDENCE + _EVIDENCE_PER_RIVAL * np.minimum(rivals, rivals[:, None])
    ratios = np.minimum([evidence / chance, precision / _CHANCE_PRECISION], _CERTAIN)
    return 1 / (1 + ratios**_STEEPNESS).prod(axis=0)


def _bias(scatter: Scatter) -> Array:
    """Return the leaks that Stein's equations show beyond their error, such as those of noise."""
    powers, variances = (a * scatter.identified for a in (scatter.leaks**2, scatter.leak_variances))
    chance = variances.sum(axis=1) / np.maximum(powers.sum(axis=1), NEGLIGIBLE_VARIANCE)
    return powers * np.maximum(1 - BIAS_ERRORS * chance, 0)[:, None]


def _odd_dependence(scatter: Scatter, noise_corrected: bool) -> Array:
    """Return the leaks that fourth cumulants show, such as those of a source with no component.

    Sources that are merely loud together are apart all the same, so only odd dependence counts.
    """
    cumulants = scatter.cumulants
    kurtosis = cumulants.diagonal()[:, None]
    odd = scatter.means["cubic"] ** 2 - _DEPENDENCE_ERRORS * scatter.variance("cubic")
    leaks = (odd / (kurtosis**2 + _KURTOSIS_RIDGE)).clip(0, 1)  # Of i into j.
    np.fill_diagonal(leaks, 0)
    if not noise_corrected:
        return leaks.T
    # The correction takes an extra source for noise, and leaves no bias to show it. But if j holds
    # only a part of what makes i's kurtosis, then i has two sources as well.
    shared = np.abs(cumulants) / np.maximum(np.abs(kurtosis), NEGLIGIBLE_VARIANCE)
    part = leaks / np.maximum(shared, leaks + NEGLIGIBLE_VARIANCE)
    split = np.where(leaks > _LEAST_SPLIT, np.minimum(part, 1 - part), 0)
    return leaks.T + np.where(split == split.max(axis=1, keepdims=True), split, 0)

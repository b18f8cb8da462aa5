"""How far to trust each component: its sampling error, chance optima, bias and dependence.

The constants were fitted to known mixtures and to split halves of EEG, and are checked on other
ones by `benchmarks/ica_reliability.py`.
"""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from .._core.results import Result
from .scatter import Scatter

FLAG = 0.05
_CHANCE_PRECISION = 3000
"""A density that is learned from two Gaussian sources pins them down no more than this."""
_CHANCE_EVIDENCE, _EVIDENCE_PER_RIVAL = 6, 7
"""The chi-square that the fit finds for such a pair. Each rival is one more direction to search."""
_RIVAL_KURTOSIS, _RIVAL_EVIDENCE = 0.5, 100
"""Two sources are rivals if both kurtoses and their evidence are under these."""
_CHANCE_LEAK = 4 / np.pi - 1
"""The mean of tan² over all turns of a pair, up to 45°."""
_INDEPENDENT = 0.01
"""A pair that shares less than this part of a source's kurtosis counts as independent."""
_BIAS_ERRORS, _DEPENDENCE_ERRORS = 2, 16
"""Sampling variances that are taken off a squared estimate: for a sum of many, and for one."""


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


def assess(scatter: Scatter, order: Array, noise_corrected: bool, truncated: bool) -> Reliability:
    """Return the reliability of the components, arranged in `order`.

    Sources that were `truncated`, by leaving out clipped samples, depend on each other by that.
    """
    precision = _likelihood_precision(scatter)
    if noise_corrected:
        traced = 1 / np.maximum(scatter.leak_variances, 1e-30)
        precision = np.where(scatter.identified > 0.5, traced, precision)
    pairs = 1 / np.maximum(precision, 1) + _CHANCE_LEAK * _flukes(scatter, precision)
    pairs += (
        _bias(scatter)
        + scatter.tangles
        + (0 if truncated else _dependence(scatter, noise_corrected))
    )
    pairs = np.minimum(pairs, 1)[np.ix_(order, order)]
    np.fill_diagonal(pairs, 0)
    crosstalk = pairs.sum(axis=1) / (1 + pairs.sum(axis=1))
    return Reliability(crosstalk, pairs, crosstalk > FLAG)


def _likelihood_precision(scatter: Scatter) -> Array:
    """Return the inverse variance of each leak, by the sandwich formula on 2 × 2 blocks."""
    mean, power = scatter.means, scatter.gains**2
    ratio = power / power[:, None]
    offset = (1 - mean["ψy"]) * scatter.learned
    h = mean["curvature"] * power + offset[:, None] * ratio
    # Beside a source with huge outliers, the curvature is that at a few samples, unless it is
    # taken as the product that it is for independent sources.
    kurtosis = np.abs(scatter.cumulants.diagonal())
    apart = np.abs(scatter.cumulants) < _INDEPENDENT * kurtosis
    h = np.where(apart & (h < ratio), np.outer(mean["slope"], power) + offset[:, None] * ratio, h)
    spread = h.T**2 * mean["ψh²"] - 2 * h.T * mean["ψh ᵀ"] + mean["ψh²"].T
    variance = ratio * np.maximum(spread, 1e-30) / scatter.n_samples
    determinant = h * h.T - 1
    # A density that does not suit its sources has a sharp optimum at which they are still mixed.
    stability = mean["slope"] * power + offset
    separable = (determinant > 0) & (h > 0) & (np.outer(stability, stability) > 1)
    return np.where(separable, determinant**2 / variance, 0)


def _flukes(scatter: Scatter, precision: Array) -> Array:
    """Return the chance that each pair is alike in all directions, as Gaussians are.

    A fit seeks out flukes of the sample, and is as sure of them as of real sources. So the evidence
    rests on fixed, smooth functions, which it cannot bend to the sample as it can a density.
    """
    turn, skew = (
        scatter.means[name] ** 2 / np.maximum(scatter.variance(name), 1e-30)
        for name in ("turn", "skew")
    )
    evidence = turn * (scatter.means["turn"] > 0) + skew + skew[:, None]
    np.fill_diagonal(evidence, np.inf)
    faint = np.abs(scatter.cumulants.diagonal()) < _RIVAL_KURTOSIS
    rivals = np.sum((evidence < _RIVAL_EVIDENCE) & np.outer(faint, faint), axis=1)
    chance = _CHANCE_EVIDENCE + _EVIDENCE_PER_RIVAL * np.minimum(rivals, rivals[:, None])
    ratios = np.minimum([evidence / chance, precision / _CHANCE_PRECISION], 1e9)
    return np.prod(1 / (1 + ratios**4), axis=0)


def _bias(scatter: Scatter) -> Array:
    """Return the leaks that Stein's equations show beyond their error, such as those of noise."""
    powers, variances = (a * scatter.identified for a in (scatter.leaks**2, scatter.leak_variances))
    real = 1 - _BIAS_ERRORS * variances.sum(axis=1) / np.maximum(powers.sum(axis=1), 1e-30)
    return powers * np.maximum(real, 0)[:, None]


def _dependence(scatter: Scatter, noise_corrected: bool) -> Array:
    """Return the leaks that fourth cumulants show, such as those of a source with no component.

    Sources that are merely loud together are apart all the same, so only odd dependence counts.
    """
    cumulants = scatter.cumulants
    kurtosis = cumulants.diagonal()[:, None]
    odd = scatter.means["cubic"] ** 2 - _DEPENDENCE_ERRORS * scatter.variance("cubic")
    leaks = np.clip(odd / (kurtosis**2 + 0.1), 0, 1)  # Of i into j, unless i is nearly Gaussian.
    np.fill_diagonal(leaks, 0)
    if not noise_corrected:
        return leaks.T
    # The correction takes an extra source for noise, and leaves no bias to show it. But if j holds
    # only a part of what makes i's kurtosis, then i has two sources as well.
    shared = np.abs(cumulants) / np.maximum(np.abs(kurtosis), 1e-30)
    part = leaks / np.maximum(shared, leaks + 1e-30)
    split = np.minimum(part, 1 - part) * (leaks > 1e-3)
    return leaks.T + split * (split == split.max(axis=1, keepdims=True))

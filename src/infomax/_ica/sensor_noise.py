"""Allow for Gaussian sensor noise, of any covariance, where the data call for it.

The noiseless likelihood gains by decorrelating the noise, and mixes the sources to do so. Stein's
equations (see `reliability`) do not, but they are less precise and need independent sources. So
their solution is taken only if it differs by more than its own error, its sources are independent,
and the noise shows in them.

The thresholds for that were tuned on simulations and on EEG, so that noise is corrected and EEG is
not. `benchmarks/ica_reliability.py` counts the corrections on other simulations.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy  # Its modules load on first use, which most fits never make.
from scipy import special

from .._core.checks import Array
from .._core.numerics import TINY
from .backend import Block, Sums, like
from .densities import Density, SourceSummary
from .escapes import orthogonal
from .histograms import BINS, quantiles
from .passes import Feed, OverSources, averaged, mean_loss, product, unit_rows
from .reliability import BIAS_ERRORS, NEGLIGIBLE_MOMENT, NEGLIGIBLE_VARIANCE, Scatter
from .solver import Separation

_NEGLIGIBLE = 1e-3
"""Cross-talk that is not worth a correction."""
_CHANCE = 1e-3
"""The level of the tests. A needless correction costs precision, so it is strict."""
_LEAST_RATIO = 3
"""A correction pays from 2 on, and EEG comes to about that by its dependence alone."""
_DEPENDENT, _MOST_DEPENDENT, _DEPENDENCE_CUT = 0.15, 0.4, 3
"""Independent sources in noise stay below 0.11 in `_dependence`, and EEG mostly above. Sources
that often coincide may keep more, if the correction cuts it to a third."""
_BROAD_STEPS, _TRIAL_STEPS, _FEWEST_STEPS, _MOST_STEPS = 4, 4, 12, 25
"""A correction whose sources are still dependent after its trial steps is given up, for speed."""
_TRIAL_SHARE, _FEWEST_TRIED = 8, 2**17
"""That part is an eighth, but no shorter than the simulations on which the trial was tuned."""
_LARGEST_ERROR = 0.02
"""A correction that leaves the typical source with more cross-talk than this is no cure."""
_EXPLAINED, _LEAST_EXPLAINED, _PLAIN_BIAS = 0.9, 0.3, 15
"""Real noise pays for nearly all of a small loss, and EEG for less. Of a bias that is many times
its error, real noise pays for half or more, and clipping for under a fifth."""
_SPARSE, _VERY_SPARSE = 10, 50
"""Excess kurtosis: beyond that of most dense sources, and of the typical component of EEG."""
_FAINT = 0.3
"""An excess kurtosis within six standard errors of zero, in 10,000 samples."""
_SETTLED, _MOST_TURNS = 0.01, 10
"""A turn in radians that leaves the rest to Stein's equations. Independent sources settle in a few
steps, since FastICA converges cubically. Gaussian and dependent ones never do."""
_DAMPING, _LONGEST_STEP = 0.7, 0.4
"""The leaks are only linear while they are small, so a step undoes part of them."""
_STEP_TOL = 0.5
"""The steps end when none is over this many sampling errors."""
_FENCE, _WIDEST_FENCE, _NARROWING = 3, 3000, 0.4
"""Tukey's outer fences, in quartile ranges. They start so wide that they hold every event."""


def allow_for_noise(feed: Feed, fit: Separation, scatter: Scatter) -> tuple[Separation, Scatter]:
    """Return the corrected fit and its scatter, or else those that were given."""
    bias = scatter.identified * (scatter.leaks**2 - BIAS_ERRORS * scatter.leak_variances).sum(
        axis=0
    )
    if bias.max() < _NEGLIGIBLE and not scatter.half_mixed.any():
        return fit, scatter
    tolerated = np.clip(_dependence(scatter) / _DEPENDENCE_CUT, _DEPENDENT, _MOST_DEPENDENT)
    # Most trials are given up, so a long recording first makes one on a part of its samples.
    n_tried = max(feed.n_samples // _TRIAL_SHARE, _FEWEST_TRIED)
    if feed.n_samples > 2 * n_tried:
        steps = _corrections(feed.subsample(n_tried), fit, scatter, tolerated)
        if next(steps, None) is None:
            return fit, scatter
    if not (corrections := list(_corrections(feed, fit, scatter, tolerated))):
        return fit, scatter
    trial, fences = corrections[-1]
    found = Scatter(feed, trial.weights, trial.density, fences)
    ratio = _hausman_ratio(fit, trial, found)
    error = _typical(found, (found.leak_variances * found.identified).sum(axis=1))
    if not ratio or error > _LARGEST_ERROR or _dependence(found) > tolerated:
        return fit, scatter
    loss = mean_loss(feed, trial.weights, trial.density)
    trial = replace(trial, loss=loss, noise_corrected=True)
    return (trial, found) if _is_noise(feed, fit, trial, found, ratio) else (fit, scatter)


def _corrections(
    feed: Feed, fit: Separation, scatter: Scatter, tolerated: float
) -> Iterator[tuple[Separation, Array]]:
    """Yield the fit and its fences at each step after the trial, unless they are too dependent."""
    trial = replace(fit, unmixing=_start(feed, fit.unmixing, scatter))
    means = feed.sum(OverSources(trial.weights, partial(_statistics, fit.density)))
    means = averaged(means, feed.n_samples)
    for number in range(_MOST_STEPS):
        trial, fences = _refitted(feed, trial, means, number)
        judged = number == _TRIAL_STEPS
        found = Scatter(feed, trial.weights, trial.density, fences, errors=False, cumulants=judged)
        if judged:
            if _dependence(found) > tolerated:
                return
            errors = Scatter(feed, trial.weights, trial.density, fences).leak_variances
            errors += 1 / feed.n_samples
        step, means = _step(found), found.means
        unmixing = np.linalg.solve(np.eye(len(step)) + _DAMPING * step, trial.unmixing)
        trial = replace(trial, unmixing=unit_rows(unmixing))
        if number >= _TRIAL_STEPS:
            yield trial, fences
        if number >= _FEWEST_STEPS and np.max(step**2 * found.identified / errors) < _STEP_TOL**2:
            return


def _statistics(density: Density, y: Block) -> Sums:
    return density.terms(y, slope=False, statistics=True)[2]


def _is_noise(
    feed: Feed, fit: Separation, corrected: Separation, scatter: Scatter, ratio: float
) -> bool:
    """Say whether Gaussian noise is what sets the two fits apart, and not some other misfit.

    Noise correlates the sources' scores, beyond their linear parts. It adds −½ log det of that
    correlation to the likelihood, which then pays for what the correction has lost. For very sparse
    sources that is too rough to tell.
    """
    before, after = (_score_correlations(feed, each) for each in (fit, corrected))
    pairs = after[1][np.triu_indices(feed.n_components, 1)]
    if feed.n_samples * pairs @ pairs < special.chdtri(len(pairs), _CHANCE):
        return False
    gain = (np.linalg.slogdet(before[0])[1] - np.linalg.slogdet(after[0])[1]) / 2
    sparse = _typical(scatter, scatter.cumulants.diagonal()) > _VERY_SPARSE
    share = _EXPLAINED if ratio < _PLAIN_BIAS else _LEAST_EXPLAINED
    return bool(sparse or gain > share * (corrected.loss - fit.loss))


def _score_correlations(feed: Feed, fit: Separation) -> Array:
    """Return those of the scores, and those of what the scores add to a Gaussian's."""
    sums = np.array([*feed.sum(OverSources(fit.weights, partial(_score_products, fit))).values()])
    roots = np.sqrt(np.diagonal(sums, axis1=1, axis2=2)) + TINY
    return sums / roots[:, :, None] / roots[:, None]


def _score_products(fit: Separation, y: Block) -> Sums:
    score = fit.density.terms(y, slope=False, statistics=False)[0]
    rest = score - y * like(fit.gains[:, None] ** -2, y)
    return {"scores": product(score, score), "rests": product(rest, rest)}


def _start(feed: Feed, unmixing: Array, scatter: Scatter) -> Array:
    """Undo the worst of the mixing: the sources are uncorrelated, and only their noise is not.

    Sparse and flat ones may be wholly mixed, so they are turned to the most extreme kurtosis, to
    which noise adds nothing. If that frees some components of events, the dense ones follow.
    """
    start, sparse = orthogonal(unmixing), scatter.cumulants.diagonal() > _SPARSE
    if count := int(np.sum(mixed := scatter.half_mixed.any(axis=1))):
        turn = orthogonal(np.random.default_rng(0).normal(size=(count, count)))  # Off the saddle.
        start[mixed] = _most_kurtotic(feed, turn @ start[mixed])[0]
    if sparse.sum() > 1:
        start[sparse], left = _most_kurtotic(feed, start[sparse])
        sparse[sparse] = left > _SPARSE
        if (left <= _SPARSE).any():
            start[~sparse], left = _most_kurtotic(feed, start[~sparse])
            faint = np.flatnonzero(~sparse)[np.abs(left) < _FAINT]
            if len(faint) > 1:  # No kurtosis has guided these, so they return to the nearest rows.
                overlaps = unmixing @ start[faint].T
                nearest = np.argsort(np.vecdot(overlaps, overlaps))[-len(faint) :]
                start[faint] = orthogonal(overlaps[nearest]) @ start[faint]
    return start


def _most_kurtotic(feed: Feed, rows: Array) -> tuple[Array, Array]:
    """Turn orthonormal rows by FastICA's cubic steps, and return them with their kurtoses."""
    for _ in range(_MOST_TURNS):
        cubes = feed.sum(OverSources(rows, _cubes))["sum"] / feed.n_samples
        cumulants = cubes - 3 * np.eye(len(rows))
        turn = orthogonal(cumulants)
        rows = turn @ rows
        if np.abs(turn.diagonal()).min() > np.cos(_SETTLED):
            break
    return rows, cumulants.diagonal()


def _cubes(y: Block) -> Sums:
    return {"sum": product(y * y * y, y)}


def _dependence(scatter: Scatter) -> float:
    """Return how much of its kurtosis the typical source shares with all the others."""
    cumulants = scatter.cumulants
    kurtosis = np.maximum(np.abs(cumulants.diagonal()), NEGLIGIBLE_MOMENT)
    shared = (cumulants.sum(axis=1) - cumulants.diagonal()) / kurtosis
    return _typical(scatter, shared)


def _typical(scatter: Scatter, values: Array) -> float:
    """Return the median over the sources, without those that are nearly Gaussian."""
    weights = scatter.identified * np.minimum(np.abs(scatter.cumulants.diagonal()), 1) + TINY
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _refitted(feed: Feed, fit: Separation, means: Sums, number: int) -> tuple[Separation, Array]:
    """Return the fit with new densities, and fences that keep other sources' events from leaks.

    Both close in step by step, since neither can follow a large change.
    """
    broad = max(1 - number / _BROAD_STEPS, 0)
    change = fit.density.adapted(
        SourceSummary(means, feed.n_samples, fit.weights, fit.rounding, broad)
    )
    assert change
    quartiles = (
        quantiles(means["histogram"].reshape(-1, BINS), np.array([0.25, 0.75])).T * change[1]
    )
    reach = (_FENCE + _WIDEST_FENCE * _NARROWING**number) * (quartiles[1] - quartiles[0])
    fences = quartiles + np.array([[-1], [1]]) * reach
    return replace(fit, density=change[0], gains=fit.gains * change[1]), fences


def _step(scatter: Scatter) -> Array:
    """Return the change of the mixing matrix, in the sources' own coordinates.

    A Gaussian source has no leaks to trace. Its component is decorrelated from the others, which
    leaves them the least noise.
    """
    traced = scatter.identified
    step = traced * scatter.leaks + (1 - traced) * scatter.correlation * (1 + traced[:, None]) / 2
    np.fill_diagonal(step, 0)
    return step / np.maximum(np.linalg.norm(step, axis=0) / _LONGEST_STEP, 1)


def _hausman_ratio(fit: Separation, corrected: Separation, scatter: Scatter) -> float:
    """Return the fit's squared bias over the correction's variance, or 0 if it may be chance."""
    leaks = fit.unmixing @ np.linalg.inv(corrected.unmixing)
    leaks = leaks[scipy.optimize.linear_sum_assignment(leaks.T**2, maximize=True)[1]]
    powers = (leaks / leaks.diagonal()[:, None]) ** 2 * scatter.identified
    np.fill_diagonal(powers, 0)
    variances = scatter.leak_variances * scatter.identified + NEGLIGIBLE_VARIANCE
    degrees = variances.sum() ** 2 / np.sum(variances**2)  # Satterthwaite's.
    needed = max(special.chdtri(degrees, _CHANCE) / degrees, _LEAST_RATIO)
    ratio = powers.sum() / variances.sum()
    return float(ratio) if ratio > needed and powers.sum(axis=1).max() > _NEGLIGIBLE else 0.0

"""Check a fit against the recording's calm samples, and mend or flag what loud ones have mixed.

A burst of noise, a transient or a noisy electrode weighs on the likelihood by its power, and not by
its length. It takes components, and the steady sources must share the rest.

A sample is calm if no component is loud in it. Since each component is judged alone, independent
ones stay independent in the calm samples. If they are not, those samples are unmixed by themselves.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy  # Its modules load on first use, which most fits never make.
from scipy import special

from .._core.checks import Array
from .._core.numerics import TINY
from .._core.statistics import whiten
from .backend import Block, Sums, row_sums
from .escapes import orthogonal
from .excerpts import RANK_FLOOR, adopted, excerpt, unmixed_anew
from .feeds import MemoryFeed
from .passes import Feed, OverSources, averaged, pair_cumulants, product, unit_rows
from .refinement import Refined, Refinement
from .reliability import FLAG, crosstalk_of
from .thresholds import THRESHOLDS

_TRIED, _FEWEST_SAMPLES = 8192, 1024
"""The first shows a pair's cumulant from 0.1 on. Fewer than the second show only gross ones."""
_WINDOW = 16
"""Samples over which a modest burst stands out, though each of them alone would not."""
_FENCE, _LEAST_FENCE = 12, 2
"""In steps from the lower quartile of the sizes to their median, which a loud third hardly moves.
It is 5 deviations for a Gaussian. A two-valued source has no such step, and gets twice its size."""
_FEWEST_CALM = 1 / 3
"""With fewer, the loud samples are the recording. Heavy tails alone make many of them loud."""
_TRIAL_STEPS = 8
"""So many leave about none of the dependence in 16 mixed sources, unless they are noisy or slow."""
_MOST_LEFT = 0.25
"""The share of their dependence that may remain in sources that were mixed."""
_HARM = 0.01
"""Less cross-talk is not worth giving up the loud samples."""
_ALONE = 0.9
"""Nearly all of a power. One of two components seldom has so much of a burst of noise."""
_ONE_CHANNEL = 0.99
"""The share of a pattern's power, which puts a tenth of its amplitude in all other channels."""
_NOTE = "Loud disturbances had mixed the sources, so these were found in the calm samples."


def allow_for_disturbances(
    feed: Feed, whole: Refined, patterns: Array, refine: Refinement
) -> Refined:
    """Return the calm samples' fit, or else that of the `whole` with the cross-talk they show.

    `patterns` takes the feed's samples to the channels.
    """
    fit, n = whole.fit, feed.n_components
    if not (fit.density.learned and fit.converged) or n < 2 or feed.n_samples < _FEWEST_SAMPLES:
        return whole
    for n_samples in _TRIED, None:  # The short trial spares most fits the long one, but overfits.
        loud = _loud(y := _centred(excerpt(feed, fit.unmixing, n_samples)))
        samples = y.compress(~loud.any(axis=0), axis=1)
        if not (_FEWEST_CALM < samples.size / y.size < 1 and _is_mixture(samples, refine.compiled)):
            return whole

    found, calm_feed, basis = unmixed_anew(samples, fit.unmixing, fit.rounding, refine.compiled)
    calm = refine(calm_feed, found, truncated=True)
    before = _dependence(calm_feed, unit_rows(fit.unmixing @ np.linalg.pinv(basis)))
    if _dependence(calm_feed, calm.fit.unmixing) >= _MOST_LEFT * before:
        return whole
    unflagged = crosstalk_of(calm.pairs) < FLAG
    # A Gaussian source may be no more than the noise between the events of a sparse one.
    trusted = (calm.identified > 0.5) & unflagged
    mixing = np.linalg.pinv(unmixing := calm.fit.unmixing @ basis)
    recurring = _recurring(y, loud)
    measured = _measured_pairs((fit.unmixing @ mixing[:, trusted]) ** 2, recurring)
    if unflagged.all() and crosstalk_of(measured).max() > _HARM:
        sensors = patterns / (np.linalg.norm(patterns @ mixing, axis=1, keepdims=True) + TINY)
        is_sensor_noise = _in_one_channel(sensors @ mixing).mean() > 0.5
        of_events = np.linalg.solve(fit.unmixing, y @ (y * loud).T)
        is_source = recurring & ~_in_one_channel(sensors @ of_events)
        if not is_sensor_noise and not is_source.any():
            fit = replace(fit, noise_corrected=calm.fit.noise_corrected)
            fit = adopted(feed, fit, unit_rows(unmixing))
            return calm._replace(fit=fit, notes=(_NOTE, *calm.notes))
    return whole._replace(pairs=np.maximum(whole.pairs, measured))


def _centred(y: Array) -> Array:
    y = y[:, : y.shape[1] // _WINDOW * _WINDOW]
    return y - _quartiles(y)[1]


def _quartiles(y: Array) -> tuple[Array, Array]:
    """Return the lower quartile and the median of each row, in columns."""
    ordered = np.sort(y[:, :: y.shape[1] // THRESHOLDS.sample | 1])
    return ordered[:, ordered.shape[1] // 4, None], ordered[:, ordered.shape[1] // 2, None]


def _beyond_fence(sizes: Array) -> Array:
    low, usual = _quartiles(sizes)
    return sizes > np.maximum(usual + _FENCE * (usual - low), _LEAST_FENCE * usual)


def _window_powers(y: Array) -> Array:
    windows = y.reshape(len(y), -1, _WINDOW)
    return np.einsum("iwt,iwt->iw", windows, windows)


def _loud(y: Array) -> Array:
    """Mark where each row is far above its usual size, in one sample or over a window."""
    lasting = _beyond_fence(np.sqrt(_window_powers(y)))
    return _beyond_fence(np.abs(y)) | lasting.repeat(_WINDOW, axis=1)


def _is_mixture(y: Array, compiled: bool) -> bool:
    """Say whether the rows depend on each other, and a few steps of FastICA end that."""
    y = y - y.mean(axis=1, keepdims=True)
    axes = whiten((y @ y.T).astype(float) / y.shape[1], RANK_FLOOR)
    if len(axes.variances) < len(y):
        return False
    feed = MemoryFeed([axes.matrix.T.astype(np.float32) @ y], compiled)
    if not (before := _dependence(feed, rows := unit_rows(axes.factor))):
        return False
    work = OverSources(rows := orthogonal(rows), partial(_powers, False))
    for _ in range(_TRIAL_STEPS):
        means = averaged(feed.sum(work.at(rows)), feed.n_samples)
        third, fourth = means["y²y"], means["y³y"] - 3 * np.eye(len(rows))
        # The gradient of the negentropy, which is about skewness² / 12 + kurtosis² / 48.
        turn = 3 * third.diagonal()[:, None] * third + fourth.diagonal()[:, None] * fourth
        rows = orthogonal(turn) @ rows
    # More weights can hide more of a true dependence, such as that of EEG.
    return _dependence(feed, rows) < min(_MOST_LEFT, 1 / len(rows)) * before


def _dependence(feed: Feed, rows: Array) -> float:
    """Add up the pairs' squared cumulants, in sampling variances, beyond what chance gives."""
    means = averaged(feed.sum(OverSources(rows, partial(_powers, True))), feed.n_samples)
    correlation, fourth = rows @ rows.T, means["y²y²"].diagonal()
    # The variances of y² and y³ − 3y. A flat row's are too small once it is a little correlated.
    of_square, of_cube = np.maximum(fourth - 1, 2), np.maximum(means["y⁶"] - 6 * fourth + 9, 6)
    squares = [
        means["y²y"] ** 2 / of_square[:, None],
        (means["y³y"] - 3 * correlation) ** 2 / of_cube[:, None],
        pair_cumulants(means["y²y²"], correlation) ** 2 / np.outer(of_square, of_square),
    ]
    chance = special.chdtri(1, THRESHOLDS.chance / len(rows) ** 2)
    beyond = np.maximum(feed.n_samples * np.array(squares) - chance, 0)
    return float(beyond.sum(where=~np.eye(len(rows), dtype=bool)))


def _powers(even: bool, y: Block) -> Sums:
    squares = y * y
    cubes = squares * y
    sums = {"y²y": product(squares, y), "y³y": product(cubes, y)}
    if even:
        sums |= {"y²y²": product(squares, squares), "y⁶": row_sums(cubes * cubes)}
    return sums


def _recurring(y: Array, loud: Array) -> Array:
    """Say which rows have most of their power in events of their own, and in more than one."""
    whole, power = _window_powers(y), _window_powers(y * loud)
    # Among many heavy-tailed rows, some other is always loud. So it is their sum that counts.
    joined = _beyond_fence(np.sqrt(np.abs(whole.sum(axis=0) - whole)))
    own = np.vecdot(power, ~joined | (power > _ALONE * power.sum(axis=0)))
    # The quiet windows so far number the events.
    largest = [np.bincount(np.cumsum(row == 0), row).max() for row in power]
    return (own > whole.sum(axis=1) / 2) & (largest < _ALONE * power.sum(axis=1))


def _in_one_channel(patterns: Array) -> Array:
    power = patterns**2
    return power.max(axis=0) > _ONE_CHANNEL * power.sum(axis=0)


def _measured_pairs(power: Array, recurring: Array) -> Array:
    """Return `Reliability.pairs`, given each component's `power` from each steady source.

    A source counts as that of the component which it fills best. The rest of a component's unit
    power is its own if its events are `recurring`.
    """
    shares = power / (power.sum(axis=1, keepdims=True) + TINY)
    owners, sources = scipy.optimize.linear_sum_assignment(shares, maximize=True)
    own = np.maximum(power[owners, sources], (recurring * (1 - power.sum(axis=1)))[owners]) + TINY
    pairs = np.zeros((len(power), len(power)))
    pairs[np.ix_(owners, owners)] = power[np.ix_(owners, sources)] / own[:, None]
    np.fill_diagonal(pairs, 0)
    return np.minimum(pairs, 1)

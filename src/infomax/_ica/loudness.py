"""Unmix flat sources that grow loud together, on samples whose loudness has been levelled.

A shared loudness gives every direction heavy tails. The likelihood then prefers mixtures of flat
sources, which it takes for peaked ones. But loudness changes slowly, so it can be read from a few
neighbouring samples and divided out, after which the sources are independent again.
"""

import numpy as np

from .._core.checks import Array
from .._core.statistics import whiten
from .escapes import BLUR
from .excerpts import RANK_FLOOR, adopted, excerpt, unmixed_anew
from .passes import Feed, entropies, unit_rows
from .reliability import NEGLIGIBLE_MOMENT, Scatter
from .solver import Separation

_WINDOW_VALUES, _SHORTEST_WINDOW = 32, 4
"""So many values give a loudness to an eighth. Several must be of one source, to keep its shape."""
_STEADY = 3
"""The power of a window differs from the next one's by less, unless the loudness has jumped."""
_QUIETEST = 0.01
"""Below this share of the mean power a window may be noise, which levelling would amplify."""
_FEWEST_HEARD = 1 / 5
"""If a smaller share of the windows is steady and heard, the sources are sparse and not flat."""
_TRIED = 4096
"""Samples that give a kurtosis to about 0.05."""
_PEAKED, _FLAT = 0.3, -0.2
"""Levelled kurtoses that are four or more such errors from a Gaussian's."""
_FLAT_SOURCE = -0.6
"""Half the kurtosis of a uniform source. Levelling gives Gaussian noise −0.2."""
_LEAST_GAIN = 0.01
"""Nats for each source, beyond the sampling error. Mixed flat sources lose ten times as much."""


def allow_for_loudness(
    feed: Feed, fit: Separation, scatter: Scatter, compiled: bool
) -> tuple[Separation, list[tuple[Array, Scatter]]]:
    """Return the fit, and each group that was unmixed anew, with its levelled samples' scatter."""
    suspect = scatter.cumulants.diagonal() > _FLAT_SOURCE  # What looks flat was not misjudged.
    if not (groups := _groups(scatter.loud_together & suspect & suspect[:, None])):
        return fit, []
    unmixing, levelled, y = fit.unmixing.copy(), [], excerpt(feed, fit.unmixing, _TRIED)
    for group in groups:
        members = group[_flat(y[group])]
        if len(members) and (found := _unmixed(feed, unmixing[members], fit.rounding, compiled)):
            unmixing[members] = found[0]
            levelled.append((members, found[1]))
    return adopted(feed, fit, unmixing) if levelled else fit, levelled


def _groups(linked: Array) -> list[Array]:
    """Return the numbers in each group of two or more that a chain of links joins."""
    linked = linked | np.eye(len(linked), dtype=bool)
    while not np.array_equal(wider := linked.astype(float) @ linked > 0, linked):
        linked = wider
    firsts = np.unique(linked[linked.sum(axis=1) > 1].argmax(axis=1))
    return [np.flatnonzero(linked[first]) for first in firsts]


def _flat(y: Array) -> Array:
    """Return the numbers of rows of `y` that together hold flat sources, or none."""
    chosen = np.arange(len(y))
    while len(chosen) > 1 and (level := _levelled(y[chosen])) is not None:
        squares = level * level
        power = squares.mean(axis=1) + NEGLIGIBLE_MOMENT
        kurtosis = np.vecdot(squares, squares) / level.shape[1] / power**2 - 3
        if kurtosis.mean() < _PEAKED and _mean_kurtosis(level) < _FLAT:
            return chosen
        if kurtosis.max() < _PEAKED:
            break
        chosen = chosen[kurtosis < max(_PEAKED, np.median(kurtosis))]
    return chosen[:0]


def _mean_kurtosis(y: Array) -> float:
    """Return about that of the sources in the rows of `y`, whatever their mixture and loudness.

    For k Gaussian sources, the powers a and b of two neighbouring samples give ((a − b) / (a + b))²
    a mean of 1 / (k + 1). That is about f / (k + f) if only a share f of a sample's variance is
    fresh. A kurtosis κ multiplies it by about 1 + κ / 2.
    """
    white = whiten(y @ y.T / y.shape[1], RANK_FLOOR).matrix.T.astype(y.dtype) @ y
    if len(white) < len(y):
        return np.inf
    first, second = white[:, :-1:2], white[:, 1::2]
    a, b = (np.einsum("it,it->t", each, each) + NEGLIGIBLE_MOMENT for each in (first, second))
    fresh = max(1 - np.sum((first @ second.T / len(a)) ** 2) / len(y), NEGLIGIBLE_MOMENT)
    return 2 * float(np.mean(((a - b) / (a + b)) ** 2) * (len(y) + fresh) / fresh - 1)


def _unmixed(
    feed: Feed, rows: Array, rounding: Array, compiled: bool
) -> tuple[Array, Scatter] | None:
    """Return better combinations of `rows`, if their levelled samples show any."""
    n, basis = len(rows), np.linalg.qr(rows.T)[0].T
    if (y := _levelled(excerpt(feed, basis))) is None:
        return None
    found, level, basis = unmixed_anew(y, basis, rounding, compiled)
    if len(basis) < n:
        return None
    noise = found.rounding
    before, after = (
        entropies(level, each, noise + BLUR**2 * np.eye(n)).sum() - np.linalg.slogdet(each)[1]
        for each in (unit_rows(rows @ np.linalg.pinv(basis)), found.unmixing)
    )
    if before - after < n * (_LEAST_GAIN + level.n_samples**-0.5):
        return None
    scatter = Scatter(level, found.weights, found.density)
    # Between sparse events, levelling shows only sensor noise, which gains by being decorrelated.
    kurtosis = scatter.cumulants.diagonal()
    if kurtosis.min() > _FLAT_SOURCE or kurtosis.mean() > 0:
        return None
    return unit_rows(found.unmixing @ basis), scatter


def _levelled(y: Array) -> Array | None:
    """Return the steady windows of samples, each divided by its loudness, unless they are few."""
    length = max(-(-_WINDOW_VALUES // len(y)), _SHORTEST_WINDOW)
    if not (count := y.shape[1] // length):
        return None
    windows = y[:, : count * length].reshape(len(y), count, length)
    power = np.einsum("iwt,iwt->w", windows, windows) / (len(y) * length)
    around = np.array([np.roll(power, 1), np.roll(power, -1)])
    heard = ((around < _STEADY * power) & (power < _STEADY * around)).all(axis=0)
    heard &= power > _QUIETEST * power.mean()
    if heard.mean() < _FEWEST_HEARD:
        return None
    return (windows.compress(heard, axis=1) / np.sqrt(power[heard])[:, None]).reshape(len(y), -1)

"""Samples that could be discrete or not: the value follows the reading that they support.

A density is fitted first, which is right unless the response resolves the values' spacing. Ties, or
an even grid, show that the stimulus is discrete. The bounds hold both readings. Amounts are nats.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import entr, logsumexp

from .._channel.drives import upstream_noise
from .._core.checks import Array
from .._core.numerics import LOG_ROOT_2PI, TINY, Z95
from .._core.quadrature import normal_grid
from .._core.statistics import entropy_of_counts
from .._encoder import Encoder
from ..stimuli import Discrete, Samples, Stimulus
from .driver import Estimate, Measure
from .reduction import on_samples

_BOTH = "The samples could be discrete or not, so the bounds are wide enough for both readings."
_ON_GRID = "a discrete stimulus, since they lie on an even grid that the response resolves"
_NORMAL_ENTROPY = LOG_ROOT_2PI + 0.5
_VALUES_PER_RESPONSE = 30  # With more to each distinct response, values act as a density.
_AS_SURE = 1.1  # Times the density's error. A rounded density has the same, but for rounding.
_LEAST_LOSS = 1e-3  # To a grid. Steps of two noise deviations lose a twentieth of that.
_SHARP = 0.02  # Noise, in steps, that blurs an edge of the grid by under 0.04 nats.
_MOST_PROBES, _PROBE_WORK = 1000, 1e8  # Samples at which to look at the grid; multiplications.
_CERTAIN = 1e6  # Deviations. Any more tell two values apart no better.


def reread(
    encoder: Encoder,
    stimulus: Stimulus,
    found: Estimate,
    measure: Measure,
    rng: np.random.Generator,
) -> Estimate:
    """Return `found`, or a better estimate if the samples were read in a way that they belie."""
    if not stimulus.as_samples:
        return found
    reduced, samples = on_samples(encoder, stimulus.as_samples)
    if samples.discrete is not None:
        return found
    if samples.is_discrete:
        if not samples.too_few_to_tell:
            return found
        return _holding(found, measure(reduced, replace(samples, discrete=False)))
    tied = _by_ties(reduced, samples, found, measure, rng)
    # A series that holds each value for a while has ties too, so those only raise a doubt.
    other = tied if tied and samples.without_holds().is_often_tied else None
    if not other and stimulus.dimension > 1:
        other = _by_entropy(encoder, stimulus.as_samples, found, measure, rng)
    if samples.dimension == 1 and (rounded := _by_rounding(reduced, samples, found, measure)):
        # That is the surest reading, unless another shows that few of its points are used.
        other = other if other and other.upper < rounded.value else rounded
    if not other:
        return _holding(found, tied) if tied else found
    if other.value >= found.value - found.error and other.error > _AS_SURE * found.error:
        return found  # The response does not tell the readings apart, and this one is surer.
    both = _holding(replace(other, mean_count=found.mean_count), found)
    return replace(both, modelled=(other.lower, other.upper))


def _holding(estimate: Estimate, other: Estimate) -> Estimate:
    """Widen the bounds and the error to hold another reading too."""
    if estimate.allows(other):
        return estimate
    return estimate.holding(other.lower, other.upper).noting(_BOTH)


def _by_ties(
    encoder: Encoder, samples: Samples, found: Estimate, measure: Measure, rng: np.random.Generator
) -> Estimate | None:
    """Measure the values that were seen, and add the share of the unseen entropy that would show.

    That share is how much of the entropy that half of the samples lack the response lacks too.
    """
    if not samples.is_often_tied:
        return None
    rows = rng.permutation(samples.thinned)
    laws = [Discrete(each) for each in (rows, rows[::2], rows[1::2])]
    counts = np.round(laws[0].probabilities * len(rows))
    if found.upper < np.log(len(counts) / _VALUES_PER_RESPONSE):
        return None
    whole, *halves = (measure(encoder, law) for law in laws)
    seen, *fewer = (entr(law.probabilities).sum() for law in laws)
    lacking = whole.value - np.mean([half.value for half in halves])
    share = float(np.clip(lacking / max(seen - np.mean(fewer), TINY), 0, 1))
    entropy, deviation = entropy_of_counts(counts)
    unseen = share * (entropy - seen)
    # The share is exact only at 0 and 1, and a response that resolves little scatters by a nat.
    error = Z95 * np.hypot(share * deviation, (1 - share) / np.sqrt(len(rows)))
    estimate = whole.widened(float(error + (1 - share) * unseen), unseen).within(0, np.inf)
    kind = "a discrete stimulus with values that were not all seen, since many repeat"
    return replace(estimate, notes=(samples.read_as(kind, True),))


def _by_rounding(
    encoder: Encoder, samples: Samples, found: Estimate, measure: Measure
) -> Estimate | None:
    """Take a stimulus of one dimension to be its density, rounded to the samples' grid."""
    if (steps := samples.steps) is None or _grid_losses(encoder, samples, steps)[0] < _LEAST_LOSS:
        return None
    estimate = measure(encoder, samples.rounded(steps[0]))
    # The density that is rounded has the same bias and error as before.
    if found.value == np.inf:
        encoder = Encoder(1 / steps[0], "linear", noise=_SHARP)
        found = measure(encoder, samples)
    bias = found.value - measure(encoder, samples.estimate).value
    estimate = estimate.widened(found.error, bias).within(0, np.inf)
    return replace(estimate, notes=(samples.read_as(_ON_GRID, True),))


def _by_entropy(
    encoder: Encoder, samples: Samples, found: Estimate, measure: Measure, rng: np.random.Generator
) -> Estimate | None:
    """Take the entropy of samples on a grid, less what the response may confuse."""
    if (steps := samples.steps) is None:
        return None
    loss, confusion = _grid_losses(encoder, samples, steps)
    if loss < _LEAST_LOSS * len(steps):
        return None
    # Spread over their cells, the values have a density whose entropy is their own.
    spread = samples.values / steps + rng.random(samples.values.shape)
    sharp = measure(Encoder(np.eye(len(steps)), "linear", noise=_SHARP), Samples(spread))
    entropy = sharp.value + len(steps) * (np.log(_SHARP) + _NORMAL_ENTROPY)
    error = sharp.error + 2 * _SHARP * len(steps)
    floor = found.value - found.error - loss if found.value < np.inf else 0
    ends = max(entropy - error - confusion, floor), min(entropy + error, found.upper)
    value = (entropy - confusion + min(entropy, found.upper)) / 2
    estimate = Estimate(value, 0, np.inf, found.method, notes=(samples.read_as(_ON_GRID, True),))
    return estimate.within(*np.sort(ends).clip(0))


def _grid_losses(encoder: Encoder, samples: Samples, steps: Array) -> tuple[float, float]:
    """Return by how much the information is below a density's, and below the entropy, at most.

    Both take the response to be linear and Gaussian across a step, and decode one input at a time.
    """
    distances = _distances(encoder, samples, steps)
    confusion = _confusion(distances).sum(axis=1).mean()
    return confusion + np.sum(np.log(distances) - _NORMAL_ENTROPY, axis=1).mean(), confusion


def _distances(encoder: Encoder, samples: Samples, steps: Array) -> Array:
    """Return each input's step in posterior deviations, given the later inputs, at some samples."""
    noise, upstream = encoder.noise, upstream_noise(encoder)
    size = upstream.shape[1] + len(steps)
    probes = np.clip(_PROBE_WORK / (size**2 * (size + encoder.n_neurons)), 4, _MOST_PROBES)
    x = samples.values[:: 1 + len(samples.values) // int(probes)]
    inwards = np.where(x - steps / 2 > samples.values.min(axis=0), -steps, steps)
    along = inwards[..., None] * encoder.matrix.T
    moves = np.hstack([np.broadcast_to(upstream.T, (len(x), *upstream.T.shape)), along])
    drive = encoder.drive(x)[:, None]
    here, there = encoder.clipped_rate(drive), encoder.clipped_rate(drive + moves)
    sd = np.sqrt(np.maximum(noise.variance((here + there) / 2), TINY))
    slopes = np.clip((noise.mean(there) - noise.mean(here)) / sd, -_CERTAIN, _CERTAIN)
    slopes[:, -len(steps) :] *= np.sign(inwards)[..., None]
    prior = np.eye(size)
    spread = samples.covariance / np.outer(steps, steps) + np.eye(len(steps)) / 12
    prior[-len(steps) :, -len(steps) :] = np.linalg.inv(np.linalg.cholesky(spread))
    root = np.linalg.qr(np.hstack([slopes.mT, np.broadcast_to(prior, (len(x), size, size))]), "r")
    return np.abs(np.diagonal(root, axis1=1, axis2=2))[:, -len(steps) :]


def _confusion(distance: Array) -> Array:
    """Return the entropy that Gaussian noise leaves of points so many deviations apart."""
    return np.interp(np.log(distance), *_confusion_table()) - np.log(np.minimum(distance, 1))


@cache
def _confusion_table() -> tuple[Array, Array]:
    z, weights = normal_grid(8, 65)
    table = np.geomspace(1, 12, 150)  # Below, the points act as a density; above, none is confused.
    away = np.arange(-12, 13)[:, None, None] * table[:, None]
    return np.log(table), logsumexp(-away * (z + away / 2), axis=0) @ weights

"""What a finite sample leaves unknown about the information."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import hermite_e

from ..._ground.checks import Array
from ...noise import Counts
from ...stimuli import Discrete, Samples
from .exact import Neuron

_PROBES = 100
_NOISE, _NOISE_SHARES = hermite_e.hermegauss(7)
_RESOLVED = 2 * np.sqrt(np.pi)  # The range, in noise deviations, that counts as one more value.


def sampling_error(
    samples: Samples,
    influence: Callable[[Array], Array],
    separation: Callable[[Array, Array], Array],
    span: float = np.inf,
) -> tuple[float, float]:
    """Return what to add to the information of `samples.estimate`, and a 95% half-width.

    Args:
        samples: Of one dimension.
        influence: Gives KL(p(n | x) ‖ p(n)) at each x. The information is its mean.
        separation: Gives the distance between the responses to two x, in noise deviations.
        span: The greatest such distance, which limits what x beyond the samples could add.
    """
    x = np.sort(samples.values[:, 0])
    count = len(x)
    ranks = _telling_ranks(x, separation)
    probes, which = np.unique(x[ranks], return_inverse=True)
    shares = np.diff(np.r_[0, (ranks[1:] + ranks[:-1] + 1) / 2, count]) / count
    values = influence(probes)[which]
    variance = shares @ (values - shares @ values) ** 2

    # As in Miller's correction, each value or bin that the response tells apart costs 1 / 2N.
    freedom = ends = unseen = 0.0
    for _, part in samples.parts():
        marks = part.landmarks
        if len(marks) < 2:
            continue
        distance = separation(marks[:-1], marks[1:])
        resolved = distance / np.hypot(distance, _RESOLVED)
        if not isinstance(part, Discrete):
            # Each cluster of a histogram also lacks the tails beyond its samples.
            empty = np.diff(part.cdf(marks)) < 0.1 / count
            resolved[empty] = 0
            ends += np.minimum(np.bincount(np.cumsum(empty), resolved), 3).sum()
            unseen = min(np.log(count), span**2 / 2) / count
        freedom += resolved.sum()
    bias = (freedom + ends) / (2 * count)
    deviation = np.sqrt(variance / (count - 1) + freedom / (2 * count**2) + unseen**2)
    return float(bias), float(1.96 * deviation + bias / 2)


def _telling_ranks(x: Array, separation: Callable[[Array, Array], Array]) -> Array:
    """Return ranks that are spread over the samples, their tails, and the responses to them."""
    last = len(x) - 1
    fine = np.linspace(0, last, min(len(x), 30 * _PROBES)).round().astype(int)
    path = np.r_[0, np.cumsum(np.minimum(separation(x[fine[:-1]], x[fine[1:]]), 1))]
    # The offset keeps rounding from deciding where a step of the path falls.
    steps = (np.arange(_PROBES) + np.euler_gamma) / _PROBES
    tail = np.geomspace(1, max(last / _PROBES, 1), 12).astype(int) - 1
    along = fine[np.searchsorted(path, steps * path[-1])]
    return np.unique(np.r_[(steps * len(x)).astype(int), along, tail, last - tail])


def neuron_sampling_error(neuron: Neuron, samples: Samples) -> tuple[float, float]:
    """Return `sampling_error` for samples of a neuron's drive."""
    channel = neuron.channel
    offsets = neuron.sd * _NOISE if neuron.sd else np.zeros(1)
    shares = _NOISE_SHARES / _NOISE_SHARES.sum() if neuron.sd else np.ones(1)

    def positions(x: Array) -> Array:
        return channel.position(channel.noise.checked(neuron.curve(x[:, None] + offsets)))

    def influence(x: Array) -> Array:
        at = positions(x)
        surprise = _surprise(neuron, at.ravel()).reshape(at.shape) @ shares
        return surprise - neuron.wasted[0](x) if neuron.sd else surprise

    def separation(low: Array, high: Array) -> Array:
        ends = positions(low), positions(high)
        scatter = sum((end - (end @ shares)[:, None]) ** 2 @ shares for end in ends) / 2
        return np.abs((ends[1] - ends[0]) @ shares) / np.sqrt(1 + scatter)

    low, high = channel.position(np.clip(neuron.curve.rate_range, *channel.noise.rate_range))
    return sampling_error(samples, influence, separation, min(high - low, 1e3))


def _surprise(neuron: Neuron, position: Array) -> Array:
    """Return KL(p(n | rate) ‖ p(n)) to the few digits that an error needs."""
    channel = neuron.channel
    steps = np.linspace(-4.5, 4.5, 10) if channel.additive else np.linspace(-6, 6, 21)
    edges = position[:, None] + steps * (1 if channel.additive else channel.reach / 12)
    at, widths = (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges)
    if isinstance(channel.noise, Counts):
        counts = np.ceil(channel.response(edges)) + (edges >= channel.ends[1])
        middles = (counts[:, 1:] + counts[:, :-1] - 1) / 2
        at = channel.locate(np.clip(middles, 0, channel.response(edges[:, -1:])))
        widths = np.diff(counts) / channel.spacing(at)
    log = channel.log_kernel(at, position[:, None] - at)
    weights = np.exp(log) * widths + 1e-300
    ratio = log - np.log(np.maximum(neuron.response.density(at), 1e-300))
    return np.sum(weights * np.clip(ratio, -700, 700), axis=1) / weights.sum(axis=1)

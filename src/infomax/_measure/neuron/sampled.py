"""What a finite sample leaves unknown about one neuron's information."""

import numpy as np

from ..._core.checks import Array
from ..._core.quadrature import hermite_rule
from ...noise import Counts
from ...stimuli import Samples
from ..uncertainty import sampling_error
from .exact import Neuron

_NOISE, _NOISE_SHARES = hermite_rule(7)


def neuron_sampling_error(neuron: Neuron, samples: Samples) -> tuple[float, float]:
    """Return `sampling_error` for samples of a neuron's drive."""
    channel = neuron.channel
    offsets = neuron.sd * _NOISE if neuron.sd else np.zeros(1)
    shares = _NOISE_SHARES if neuron.sd else np.ones(1)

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

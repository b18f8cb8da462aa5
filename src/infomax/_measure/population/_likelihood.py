"""The likelihood of a population's response, given its rates."""

from collections.abc import Callable

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from ...noise import Counts, Gaussian, Noise


def rates(encoder: Encoder, drive: Array) -> Array:
    """Return the rates, held within the noise's range, at drives that may be all but impossible."""
    low, high = encoder.noise.rate_range
    return np.clip(encoder.activate(drive), max(low, -1e100), min(high, 1e100))


def positions(noise: Noise, rate: Array) -> Array:
    """Return coordinates of the rates in which the noise is white and of unit size."""
    return noise.whiten(rate) if isinstance(noise, Gaussian) else noise.stabilise(rate)


def own_position(encoder: Encoder, neuron: int, drive: Array) -> Array:
    """Return one neuron's rate at `drive`, in the coordinate where its own noise has unit size."""
    noise = encoder.noise.neuron(neuron)
    return noise.stabilise(np.clip(encoder.curves[neuron](drive), *noise.rate_range))


def paired(noise: Noise, response: Array, rate: Array) -> Array:
    """Return log p(response | rate) of whole populations, which lie along the last axis."""
    if not isinstance(noise, Gaussian):
        return noise.log_likelihood(response, rate).sum(axis=-1)
    white, neurons = noise.whiten(response - rate), rate.shape[-1]
    return (neurons - np.einsum("...i,...i", white, white)) / 2 - noise.entropy(neurons)


def pairwise(noise: Noise, rate: Array) -> Callable[[Array], Array]:
    """Return a function from responses to their log-likelihoods, a column per row of `rate`."""
    neurons = rate.shape[1]
    if isinstance(noise, Counts) and noise.mean(rate.max()) < 1e8:
        terms = np.vstack([noise.natural(rate).T, -noise.log_partition(rate).sum(axis=1)])
        terms = np.vstack([terms, np.ones(len(rate))])
        return lambda n: np.column_stack([n, np.ones(len(n)), noise.log_base(n).sum(1)]) @ terms
    if not isinstance(noise, Gaussian):
        return lambda n: np.array([paired(noise, one, rate) for one in n])
    centre = np.median(rate[:: len(rate) // 64 + 1], axis=0)
    white = noise.whiten(rate - centre)
    squares, peak = np.einsum("ij,ij->i", white, white), neurons / 2 - noise.entropy(neurons)
    if squares.max() > 1e9:  # Expanding the square would lose the digits that matter.
        from scipy.spatial.distance import cdist

        return lambda n: peak - cdist(noise.whiten(n - centre), white, "sqeuclidean") / 2
    terms = np.vstack([white.T, peak - squares / 2, np.ones(len(rate))])

    def log_likelihoods(response: Array) -> Array:
        n = noise.whiten(response - centre)
        return np.column_stack([n, np.ones(len(n)), -np.einsum("ij,ij->i", n, n) / 2]) @ terms

    return log_likelihoods

"""The Fisher information about the stimulus."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.checks import Array, Seed
from ..._core.errors import InputError
from ..._encoder import Encoder
from ..noises import is_correlated
from ..population import Channel, Nodes, TooFineError, blur, drives_at
from ._scope import ORDER, SECONDS, TOO_FINE, check_supported


def fisher_information(encoder: Encoder, x: ArrayLike, *, rng: Seed = 0) -> Array:
    """Return the Fisher information ⟨(∂ log p(n | x) / ∂x)²⟩ of all neurons together.

    Its inverse is the least variance of any unbiased estimate of x, so its unit is 1 / x², not
    bits. Input and drive noise are included.

    Args:
        encoder: One neuron or many, with one input.
        x: The values of the stimulus, in any shape.
        rng: A seed or generator. Only many neurons under input noise need simulation, which is
            accurate to about 1%.

    Returns:
        An array of the shape of `x`.
    """
    check_supported(encoder)
    values, generator = checks.finite(x, "x"), checks.generator(rng)
    distinct, which = np.unique(values, return_inverse=True)
    encoder.noise.checked(encoder.activate(drives_at(encoder, distinct)))
    try:
        return _fisher(encoder, distinct, generator)[which].reshape(values.shape)[()]
    except TooFineError:
        raise InputError(TOO_FINE) from None


def _fisher(encoder: Encoder, x: Array, rng: np.random.Generator) -> Array:
    noise, drive, weights = encoder.noise, drives_at(encoder, x), encoder.matrix[:, 0]
    if encoder.input_noise.any():
        groups = np.array_split(x, len(x) // 128 + 1)
        return np.concatenate([_fisher_of_blurred(encoder, group, rng) for group in groups])
    slope, noisy = encoder.activate(drive, 1) * weights, encoder.drive_noise > 0
    if is_correlated(noise):
        if noisy.any():
            raise TooFineError
        return np.sum(noise.whiten(slope) ** 2, axis=1)
    each = (slope * np.sqrt(noise.fisher(noise.checked(encoder.activate(drive))))) ** 2
    for i in np.flatnonzero(noisy).tolist():  # Drive noise is a neuron's own input noise.
        sd = encoder.drive_noise[i]
        alone = Encoder(1.0, encoder.curves[i], noise=noise.neuron(i), input_noise=sd)
        each[:, i] = weights[i] ** 2 * _fisher(alone, drive[:, i], rng)
    return each.sum(axis=1)


def _fisher_of_blurred(encoder: Encoder, x: Array, rng: np.random.Generator) -> Array:
    """The score of a response is the posterior mean of the input noise, over its variance."""
    sd, (noisy, kernel) = encoder.input_noise[0], blur(encoder, x, ORDER + 2)
    nodes = Nodes(np.full(len(x), 1 / len(x)), drives_at(encoder, noisy), kernel)
    channel, away = Channel(encoder, nodes, ORDER), (noisy - x[:, None]) / sd
    first, second = channel.pooled(kernel * away), channel.pooled(kernel * away**2)
    total = np.zeros(len(x))
    with suppress(TooFineError):
        for likelihood in channel.patterns(SECONDS):
            total += np.sum(
                (likelihood @ first.T) ** 2 / (channel.at_stimuli(likelihood) + 1e-300), 0
            )
        return total / sd**2
    # Each response serves every x that could have caused it, weighted by how likely it is there.
    sums = np.zeros((5, len(x)))
    count = int(np.clip(SECONDS / channel.seconds, 200 * len(x), 4000 * len(x)))
    for _, logs in channel.simulate(channel.stratified(count, rng), rng):
        ratio = channel.ratios(logs)
        weight = channel.at_stimuli(ratio) + 1e-300
        score, control = (ratio @ first.T / weight) ** 2, ratio @ second.T / weight - 1
        terms = np.ones_like(score), score, control, score * control, control**2
        sums += np.einsum("tnx,nx->tx", terms, weight)
    # The control has a mean of 0, and regressing on it cancels most of the scatter.
    score, control, product, square = sums[1:] / sums[0]
    slope = (product - score * control) / (square - control**2 + 1e-300)
    return np.maximum(score - slope * control, 0) / sd**2

"""What a finite sample leaves unknown about a population's information, as it was read."""

import numpy as np

from ..._core.checks import Array
from ..._core.numerics import Z95, blocks
from ..._encoder import Encoder
from ...stimuli import Discrete, Samples
from ..noises import is_noiseless
from ..uncertainty import sampling_error
from ._drives import upstream_noise
from ._estimate import Divergences
from ._likelihood import positions, rates
from ._nodes import drives_at


def error_on_line(
    encoder: Encoder, samples: Samples, each: Divergences, rng: np.random.Generator
) -> tuple[float, float]:
    """Return what to add to the information, and a half-width, for samples of one dimension."""
    neuron = np.argmax(np.abs(encoder.matrix[:, 0]))
    x = (each.drive[:, neuron] - encoder.bias[neuron]) / encoder.matrix[neuron, 0]
    order, noise = np.argsort(x), upstream_noise(encoder)
    jitter = rng.standard_normal((12 if noise.size else 1, 1, noise.shape[1])) @ noise.T
    sharp = is_noiseless(encoder.noise)

    def separation(low: Array, high: Array) -> Array:
        distance = np.full(len(low), 1e3)
        for rows in [] if sharp else blocks(len(low), jitter.size):
            first, second = (
                positions(encoder.noise, rates(encoder, drives_at(encoder, end[rows]) + jitter))
                for end in (low, high)
            )
            step = (second - first).mean(axis=0)
            length = np.linalg.norm(step, axis=1)
            scatter = np.vecdot(first, step / np.maximum(length, 1e-300)[:, None]).var(axis=0)
            distance[rows] = length / np.sqrt(1 + scatter)
        return distance

    return sampling_error(samples, lambda at: np.interp(at, x[order], each.nats[order]), separation)


def error_in_space(samples: Samples, each: Divergences) -> tuple[float, float]:
    """The same in more dimensions: for discrete samples, or samples of one independent source."""
    count, mean = len(samples.values), float(each.weights @ each.nats)
    listed = (p.values if isinstance(p, Discrete) else p.landmarks for _, p in samples.parts())
    # Miller's correction holds if the responses tell every value apart; otherwise it is less.
    bias = (sum(map(len, listed)) - 1) / (2 * count)
    scatter = samples.correlation_time * each.weights @ (each.nats - mean) ** 2
    variance = scatter / (count - 1) + bias / count
    return min(bias, np.expm1(min(mean, 50)) / (2 * count)), Z95 * float(variance) ** 0.5 + bias

"""The objective of Karklin and Simoncelli (2011), which stands in for the information.

With G = diag(f′(u)), stimulus covariance C, input noise s, drive noise σ and output noise B, it is

    ½ ⟨log det(G (A (C + s²) Aᵀ + σ²) G + B²) − log det(G (s² A Aᵀ + σ²) G + B²)⟩.

For counts, B² is the inverse of the Fisher information about the rate.
"""

from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.devices import to_device, to_numpy
from ..._encoder import Encoder
from ...stimuli import Samples, Stimulus
from .layer import Layer
from .logdet import mean_log_det
from .shapes import TINY
from .space import Space, bulk_moments, white_space

_ROUNDING = 0.02  # Of the corner at which both limits on the rate bind.
_MEMORY = 0.9  # The share of a running mean height that outlasts a batch.
_SCORED = 10_000  # The most samples on which the finished objective is worked out.
_SINGLE_PRECISION_RANGE = 1e-2, 3e4  # The signal-to-noise ratios that float32 can serve.


def objective(encoder: Encoder, stimulus: Stimulus, whole: Stimulus, device: Any) -> float:
    """Return the objective in nats on `stimulus`, with C taken from the `whole` of it."""
    x = stimulus.values if isinstance(stimulus, Samples) else stimulus.sample(_SCORED, rng=0)
    x = x[:: -(-len(x) // _SCORED)]
    space = white_space(*bulk_moments(whole), encoder.input_noise)
    roots, total = encoder.matrix @ space.dual * _scales(space), 0.0
    for block in np.array_split(x, len(x) * encoder.n_neurons**2 // 2**21 + 1):
        drive = block @ encoder.matrix.T + encoder.bias
        bare = encoder.activate(drive, 1) ** 2 * encoder.noise.fisher(encoder.activate(drive))
        precision = bare / (1 + bare * encoder.drive_noise**2)
        total += len(block) * _surrogate(roots, precision.T, device)[0]
    return total / len(x)


def _scales(space: Space) -> Array:
    """Return the deviations of the noisy stimulus and of any input noise, in white coordinates."""
    return np.sqrt([np.ones(space.rank), space.noise][: 1 + space.noise.any()])[:, None]


def _surrogate(roots: Array, precision: Array, device: Any) -> tuple[float, Array, Array]:
    """Return the objective in nats, and its gradients in `roots` and in log `precision`.

    `roots` holds A √(C + s²) and, if there is input noise, A s. `precision` is
    1 / (σ² + B² / f′²), as neurons × samples.
    """
    variances = (roots[0] ** 2).sum(axis=1, keepdims=True)
    ratio = precision * variances
    low, high = _SINGLE_PRECISION_RANGE
    single = low < ratio.mean() and ratio.sum(axis=0).max() < high
    dtype, least = (np.float32, 1e-7) if single else (np.float64, 1e-30)
    floored = precision + least / variances
    moved = (to_device(array.astype(dtype, order="C"), device) for array in (roots, floored.T))
    value, by_roots, by_log = map(to_numpy, mean_log_det(*moved))
    signs = np.array([0.5, -0.5])[: len(roots)]
    by_log = np.tensordot(signs / precision.shape[1], by_log, 1).T * (precision / floored)
    return float(signs @ value), signs[:, None, None] * by_roots, by_log


class Surrogate:
    """The objective on a batch of white samples, and its gradient in a layer's parameters."""

    def __init__(self, layer: Layer, device: Any) -> None:
        self._layer, self._device, self._scales = layer, device, _scales(layer.space)

    def __call__(
        self, parameters: Array, batch: Array, jitter: Array, memory: Array
    ) -> tuple[float, Array]:
        """`jitter` is standard normal, neurons × samples, and adds noise to the mean rate's drive.

        `memory` is the running mean of each neuron's height, or NaN at first, and is updated. One
        batch alone would reward neurons so sparse that it misses their spikes.
        """
        layer, problem = self._layer, self._layer.problem
        filters, curves, spread, back = layer.parts(parameters)
        drive = filters @ batch.T
        height, slope, back_to_drive = layer.shape.heights(curves, drive)
        amplitude, limited = problem.room, np.isfinite(problem.allowance).any()
        if limited:
            scatter = np.sqrt(filters**2 @ layer.space.noise + spread**2 + TINY)
            noisy = layer.shape.heights(curves, drive + scatter[:, None] * jitter)
            mean = noisy.height.mean(axis=1)
            memory[:] = np.where(np.isnan(memory), mean, _MEMORY * memory + (1 - _MEMORY) * mean)
            amplitude, amplitude_by_mean = layer.amplitude(memory, problem.room, _ROUNDING)

        excess = amplitude[:, None] * height
        fisher = self._fisher(excess)
        bare = (amplitude[:, None] * slope) ** 2 * fisher
        unmasked = 1 / (1 + bare * spread[:, None] ** 2)
        precision = bare * unmasked
        value, by_roots, by_log = _surrogate(filters * self._scales, precision, self._device)

        by_filters = (by_roots * self._scales).sum(axis=0)
        by_spread = -2 * spread * (by_log * precision).sum(axis=1)
        by_log_bare = by_log * unmasked
        by_log_height = by_log_bare * (1 - self._fisher(excess * (1 - 1e-7)) / fisher) * 1e7
        by_drive, by_curves = back_to_drive(
            by_log_height / (height + TINY), 2 * by_log_bare * slope / (slope**2 + TINY)
        )
        if limited:
            by_amplitude = (2 * by_log_bare + by_log_height).sum(axis=1) / amplitude
            by_mean = by_amplitude * amplitude_by_mean / len(batch)
            by_noisy, more = noisy.back(np.broadcast_to(by_mean[:, None], drive.shape), None)
            by_variance = (by_noisy * jitter).sum(axis=1) / scatter
            by_filters += by_variance[:, None] * filters * layer.space.noise
            by_spread += by_variance * spread
            by_drive, by_curves = by_drive + by_noisy, by_curves + more
        return value, back(by_filters + by_drive @ batch, by_curves, by_spread)

    def _fisher(self, excess: Array) -> Array:
        problem = self._layer.problem
        return problem.noise.fisher(problem.floor + excess.T).T

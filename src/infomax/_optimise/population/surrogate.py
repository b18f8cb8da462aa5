"""The objective of Karklin and Simoncelli (2011), which stands in for the information.

With G = diag(f′(u)), stimulus covariance C, input noise s, drive noise σ and output noise B, it is

    ½ ⟨log det(G (A (C + s²) Aᵀ + σ²) G + B²) − log det(G (s² A Aᵀ + σ²) G + B²)⟩.

For counts, B² is the inverse of the Fisher information about the rate.
The log-determinants are nearly all the work. They run on any array library, and so on a device.
"""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_numpy_array
from array_api_compat import device as device_of

from ..._core.checks import Array
from ..._core.devices import to_device, to_numpy
from ..._core.numerics import TINY
from ..._encoder import Encoder
from ...stimuli import Stimulus
from .layer import TunableLayer
from .problem import WhiteSpace, bulk_moments, white_space

_ROUNDING = 0.02  # Of the corner at which both limits on the rate bind.
_MEMORY = 0.9  # The share of a running mean height that outlasts a batch.
_SCORED = 10_000  # The most samples on which the finished objective is worked out.
_SINGLE_PRECISION_RANGE = 1e-2, 3e4  # The signal-to-noise ratios that float32 can serve.
_RELATIVE_STEP = 1e-7  # Truncation leaves this much; rounding 1e-9, or 1e-6 in a user's `fisher`.
_SMALL = TINY**0.5  # Keeps a divisor from 0, and its quotients from overflowing when multiplied.
_LEAF = 10  # Matrices up to this size are eliminated directly, and larger ones halved. Tuned.


def objective(encoder: Encoder, stimulus: Stimulus, whole: Stimulus, device: Any) -> float:
    """Return the objective in nats on `stimulus`, with C taken from the `whole` of it."""
    samples = stimulus.as_samples
    x = samples.values if samples else stimulus.sample(_SCORED, rng=0)
    x = x[:: -(-len(x) // _SCORED)]
    space = white_space(*bulk_moments(whole), encoder.input_noise)
    roots, total = encoder.matrix @ space.dual * _scales(space), 0.0
    for block in np.array_split(x, len(x) * encoder.n_neurons**2 // 2**21 + 1):
        drive = block @ encoder.matrix.T + encoder.bias
        bare = encoder.activate(drive, 1) ** 2 * encoder.noise.fisher(encoder.activate(drive))
        precision = bare / (1 + bare * encoder.drive_noise**2)
        total += len(block) * _surrogate(roots, precision.T, device)[0]
    return total / len(x)


def _scales(space: WhiteSpace) -> Array:
    """Return the deviations of the noisy stimulus and of any input noise, in white coordinates."""
    whole = np.ones(space.rank)
    return np.sqrt([whole, space.noise] if space.noise.any() else [whole])[:, None]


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

    def __init__(self, layer: TunableLayer, device: Any) -> None:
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
        height, slope, back_to_drive = layer.family.heights(curves, drive)
        amplitude, limited = problem.limits.room, np.isfinite(problem.limits.budget).any()
        if limited:
            scatter = np.sqrt(filters**2 @ layer.space.noise + spread**2 + _SMALL)
            noisy = layer.family.heights(curves, drive + scatter[:, None] * jitter)
            mean = noisy.height.mean(axis=1)
            memory[:] = np.where(np.isnan(memory), mean, _MEMORY * memory + (1 - _MEMORY) * mean)
            amplitude = problem.limits.rescale(memory, layer.family.highest, _ROUNDING)
            amplitude_by_mean = problem.limits.rescale_slope(memory, amplitude, _ROUNDING)

        excess = amplitude[:, None] * height
        fisher = self._fisher(excess)
        bare = (amplitude[:, None] * slope) ** 2 * fisher
        unmasked = 1 / (1 + bare * spread[:, None] ** 2)
        precision = bare * unmasked
        value, by_roots, by_log = _surrogate(filters * self._scales, precision, self._device)

        by_filters = (by_roots * self._scales).sum(axis=0)
        by_spread = -2 * spread * (by_log * precision).sum(axis=1)
        by_log_bare = by_log * unmasked
        by_log_height = by_log_bare * self._fisher_elasticity(excess, fisher)
        by_drive, by_curves = back_to_drive(
            by_log_height / (height + _SMALL), 2 * by_log_bare * slope / (slope**2 + _SMALL)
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
        return problem.noise.fisher(problem.limits.min_rate + excess.T).T

    def _fisher_elasticity(self, excess: Array, fisher: Array) -> Array | float:
        """Return d log `fisher` / d log `excess`: 0 for Gaussian noise, and −1 for Poisson.

        A noise does not give this derivative, so it is a finite difference. That is taken
        downwards, which stays within the rates that the noise allows.
        """
        if self._layer.problem.noise.is_additive:
            return 0.0
        return (1 - self._fisher(excess * (1 - _RELATIVE_STEP)) / fisher) / _RELATIVE_STEP


def mean_log_det(roots: Any, precision: Any) -> tuple[Any, Any, Any]:
    """Return ⟨log det(I + Rᵀ diag(λ) R)⟩ over the rows λ of `precision`, for each R of `roots`.

    `roots` is cases × neurons × inputs, and `precision` is samples × neurons. The gradients in R
    and in log λ follow, the second as cases × samples × neurons, and not divided by the samples.
    """
    # The smaller determinant is better conditioned, but forming it is costly if it is large too.
    _, neurons, inputs = roots.shape
    form = _over_inputs if inputs < min(neurons, max(neurons / 2, 64)) else _over_neurons
    return form(array_namespace(roots), roots, precision)


def _over_neurons(xp: Any, roots: Any, precision: Any) -> tuple[Any, Any, Any]:
    """The determinant is also det(R Rᵀ + diag(1 / λ)) × Π λ."""
    cases, (samples, size) = len(roots), precision.shape
    matrices = xp.empty((cases, samples, size * size), dtype=roots.dtype, device=device_of(roots))
    matrices[...] = xp.reshape(roots @ roots.mT, (cases, 1, -1))
    matrices[..., :: size + 1] += 1 / precision
    factors = inverse_factors(xp.reshape(matrices, (cases, samples, size, size)))
    value = xp.sum(xp.log(precision / xp.linalg.diagonal(factors) ** 2), axis=(1, 2))
    stacked = xp.reshape(factors, (cases, samples * size, size))
    by_roots = 2 * (stacked.mT @ stacked) @ roots
    inverse_diagonal = xp.einsum("csij,csij->csj", factors, factors)
    return value / samples, by_roots / samples, 1 - inverse_diagonal / precision


def _over_inputs(xp: Any, roots: Any, precision: Any) -> tuple[Any, Any, Any]:
    (cases, neurons, size), samples = roots.shape, len(precision)
    outer = xp.reshape(roots[..., None] * roots[..., None, :], (cases, neurons, -1))
    matrices = precision @ outer
    matrices[..., :: size + 1] += 1
    factors = inverse_factors(xp.reshape(matrices, (cases, samples, size, size)))
    value = -2 * xp.sum(xp.log(xp.linalg.diagonal(factors)), axis=(1, 2))
    inverses = xp.reshape(factors.mT @ factors, (cases, samples, -1))
    weighted = xp.reshape(precision.mT @ inverses, (cases, neurons, size, size))
    by_roots = 2 * (weighted @ roots[..., None])[..., 0]
    return value / samples, by_roots / samples, precision * (inverses @ outer.mT)


def inverse_factors(matrices: Any) -> Any:
    """Return L⁻¹ for each positive definite L Lᵀ of a stack, which may be overwritten."""
    xp = array_namespace(matrices)
    if not is_numpy_array(matrices):
        return xp.linalg.inv(xp.linalg.cholesky(matrices))
    # NumPy's own routines take one matrix at a time in float64, which is several times slower.
    _invert_halves(xp, xp.reshape(matrices, (-1, *matrices.shape[-2:])))
    return matrices


def _invert_halves(xp: Any, stack: Any) -> None:
    size = stack.shape[-1]
    if size <= _LEAF:
        return _eliminate(xp, stack)
    half = size // 2
    first, second = stack[:, :half, :half], stack[:, half:, half:]
    _invert_halves(xp, first)
    above = first @ stack[:, :half, half:]
    below = above.mT.copy()
    second -= below @ above
    _invert_halves(xp, second)
    stack[:, half:, :half] = second @ -(below @ first)
    stack[:, :half, half:] = 0


def _eliminate(xp: Any, stack: Any) -> None:
    """Gaussian elimination of all matrices at once, with the stack as the fastest axis."""
    size = stack.shape[-1]
    work = xp.moveaxis(stack, 0, -1).copy()
    least = xp.finfo(stack.dtype).eps * work[range(size), range(size)]
    for k in range(size):
        scale = 1 / xp.sqrt(xp.maximum(work[k, k], least[k]))
        work[k, k] = 1
        work[k] *= scale
        column = work[k, k + 1 :]
        work[k + 1 :, k] = 0
        work[k + 1 :] -= column[:, None] * work[k]
        column[...] = 0
    stack[...] = xp.moveaxis(work, -1, 0)

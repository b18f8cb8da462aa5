"""A layer of noisy neurons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._core import checks
from ._core.checks import Array, Seed
from ._core.errors import InputError
from ._core.numerics import EPS
from ._core.results import Frozen
from .noise import Noise, as_noise
from .tuning import Curve, as_curve


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Encoder(Frozen):
    """Neurons that respond with n = f(A x + b) + noise.

    Args:
        weights: A, as a number (one neuron, one input), a vector (one neuron) or neurons × inputs.
        tuning: f, as a name, a curve of `im.tuning` or a vectorised function; or one per neuron.
        noise: A model of `im.noise`. A bare number is the deviation B of Gaussian noise.
        bias: b, as a number or one per neuron.
        input_noise: The deviation of Gaussian noise added to x, which the neurons share.
            A number, or one per input.
        drive_noise: The deviation of Gaussian noise added to each neuron's own A x + b.
            A number, or one per neuron. Correlated noise is given by its covariance, as a matrix
            or as `im.noise.Gaussian(covariance=...)`, and is kept as deviations and correlations.
        drive_correlation: The correlations of the drive noise, or None if it is independent.
    """

    weights: Array
    tuning: Curve | tuple[Curve, ...]
    noise: Noise
    bias: Array
    input_noise: Array
    drive_noise: Array
    drive_correlation: Array | None

    def __init__(
        self,
        weights: ArrayLike,
        tuning: Any = "logistic",
        *,
        noise: Any,
        bias: ArrayLike = 0,
        input_noise: ArrayLike = 0,
        drive_noise: Any = 0,
        drive_correlation: ArrayLike | None = None,
    ) -> None:
        drive_noise, correlation = _deviations_and_correlation(drive_noise, drive_correlation)
        several = isinstance(tuning, Sequence | np.ndarray) and not isinstance(tuning, str)
        self._set(
            weights=checks.finite(weights, "weights", [0, 1, 2]),
            tuning=tuple(map(as_curve, tuning)) if several else as_curve(tuning),
            noise=as_noise(noise),
            drive_correlation=correlation,
        )
        neurons, inputs = self.matrix.shape
        if several and len(tuning) != neurons:
            raise InputError(f"tuning has {len(tuning)} curves, but {self._layout}.")
        if self.noise.n_neurons not in (None, neurons):
            raise InputError(f"noise is for {self.noise.n_neurons} neurons, but {self._layout}.")
        if correlation is not None and len(correlation) != neurons:
            raise InputError(f"drive noise is for {len(correlation)} neurons, but {self._layout}.")
        for name, value, check, size in (
            ("bias", bias, checks.finite, neurons),
            ("input_noise", input_noise, checks.non_negative, inputs),
            ("drive_noise", drive_noise, checks.non_negative, neurons),
        ):
            array = check(value, name, (0, 1))
            if array.size not in (1, size):
                raise InputError(f"{name} has {array.size} entries, but {self._layout}.")
            self._set(**{name: np.broadcast_to(array, size)})

    @property
    def matrix(self) -> Array:
        """The weights as neurons × inputs, however they were given."""
        return np.atleast_2d(self.weights)

    @property
    def n_neurons(self) -> int:
        """The number of neurons."""
        return self.matrix.shape[0]

    @property
    def n_inputs(self) -> int:
        """The dimension of the stimulus."""
        return self.matrix.shape[1]

    @property
    def curves(self) -> tuple[Curve, ...]:
        """One tuning curve per neuron."""
        return self.tuning if isinstance(self.tuning, tuple) else (self.tuning,) * self.n_neurons

    @cached_property
    def drive_noise_factor(self) -> Array:
        """F, for which the drive noise is F × a standard normal vector."""
        if self.drive_correlation is None:
            return np.diag(self.drive_noise)
        variances, axes = np.linalg.eigh(self.drive_correlation)
        kept = variances > len(variances) * EPS * variances[-1]
        return self.drive_noise[:, None] * axes * np.sqrt(variances * kept)

    @property
    def _layout(self) -> str:
        return f"weights is {self.n_neurons} × {self.n_inputs} (neurons × inputs)"

    def neuron(self, index: int) -> "Encoder":
        """Return one neuron as an encoder of its own."""
        return Encoder(
            self.matrix[index] if self.n_inputs > 1 else self.matrix[index, 0],
            self.curves[index],
            noise=self.noise.neuron(index),
            bias=self.bias[index],
            input_noise=self.input_noise,
            drive_noise=self.drive_noise[index],
        )

    @cached_property
    def _shared_shape(self) -> tuple[Curve, Array, Array] | None:
        """The one shape, amplitudes and baselines of curves that differ in nothing else."""
        first, *others = (replace(curve, amplitude=1, baseline=0) for curve in self.curves)
        if any(curve != first for curve in others):
            return None
        amplitudes, baselines = np.array([(c.amplitude, c.baseline) for c in self.curves]).T
        return first, amplitudes, baselines

    def activate(self, drive: Array, order: int = 0) -> Array:
        """Return each neuron's f or a derivative, for drives with neurons on the last axis."""
        if isinstance(self.tuning, Curve):
            return self.tuning.derivative(drive, order)
        if self._shared_shape:
            curve, amplitudes, baselines = self._shared_shape
            return amplitudes * curve.derivative(drive, order) + (0 if order else baselines)
        columns = [curve.derivative(drive[..., i], order) for i, curve in enumerate(self.tuning)]
        return np.stack(columns, axis=-1)

    def drive(self, x: Array) -> Array:
        """Return A x + b, for one sample to a row."""
        return x @ self.matrix.T + self.bias

    def clipped_rate(self, drive: Array) -> Array:
        """Return f, held within the noise's range, at drives that may be all but impossible."""
        return self.noise.clip_rates(self.activate(drive))

    def rate(self, x: ArrayLike) -> Array:
        """Return f(A x + b), without any noise, for one sample or one to a row.

        The result has a last axis of neurons only if `weights` is a matrix.
        """
        return self._as_given(self.activate(self.drive(self._inputs(x))))

    def respond(self, x: ArrayLike, rng: Seed = None) -> Array:
        """Draw a response to each sample, with input, drive and output noise."""
        inputs, generator = self._inputs(x), checks.generator(rng)
        if self.input_noise.any():
            inputs = inputs + self.input_noise * generator.standard_normal(inputs.shape)
        drive = self.drive(inputs)
        if self.drive_noise.any():
            drive += generator.standard_normal(drive.shape) @ self.drive_noise_factor.T
        rate = self.noise.checked(self.activate(drive))
        return self._as_given(self.noise.sample(rate, generator))

    def _inputs(self, x: ArrayLike) -> Array:
        inputs = checks.finite(x, "x")
        if self.n_inputs == 1 and (inputs.ndim < 2 or inputs.shape[-1] != 1):
            if inputs.ndim < 2 or self.weights.ndim == 0:
                return inputs[..., None]
        elif inputs.shape[-1:] == (self.n_inputs,):
            return inputs
        raise InputError(f"x has shape {inputs.shape}, but {self._layout}; give a sample to a row.")

    def _as_given(self, values: Array) -> Array:
        return values if self.weights.ndim == 2 else values[..., 0][()]

    def __repr__(self) -> str:
        if self.matrix.size == 1:
            parts = [f"weight {self.matrix[0, 0]:.6g}", f"bias {self.bias[0]:.6g}"]
        else:
            parts = [f"{self.n_neurons} × {self.n_inputs} weights"]
        kinds = ", ".join(sorted({type(curve).__name__ for curve in self.curves}))
        parts += [repr(self.tuning) if isinstance(self.tuning, Curve) else f"{kinds} curves"]
        parts += [repr(self.noise)]
        for name, level in (("input", self.input_noise), ("drive", self.drive_noise)):
            if level.any():
                parts.append(f"{name} noise {'up to ' * bool(np.ptp(level))}{level.max():.6g}")
        parts += ["correlated"] * (self.drive_correlation is not None)
        return f"Encoder({', '.join(parts)})"


def _deviations_and_correlation(noise: Any, correlation: Any) -> tuple[Any, Array | None]:
    """Split a covariance of drive noise. A correlation of 0 between all neurons becomes None."""
    if isinstance(noise, Noise) and noise.is_additive:
        factor = noise.additive_factor(noise.n_neurons or 1)
        noise = factor @ factor.T if noise.is_correlated else np.diag(factor)
    if checks.numeric(noise, "drive_noise").ndim == 2:
        covariance = checks.covariance_matrix(noise, "The covariance in drive_noise")
        noise = np.sqrt(np.diag(covariance).clip(0))
        scale = np.where(noise > 0, noise, np.inf)
        correlation = covariance / np.outer(scale, scale)
        np.fill_diagonal(correlation, 1)
    if correlation is None:
        return noise, None
    correlation = checks.covariance_matrix(correlation, "drive_correlation")
    if not np.allclose(np.diag(correlation), 1):
        raise InputError("drive_correlation must have ones on its diagonal.")
    return noise, correlation if np.any(noise) and np.triu(correlation, 1).any() else None

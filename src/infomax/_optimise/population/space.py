"""Coordinates in which the stimulus, with its input noise, is white."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.statistics import principal_axes
from ...stimuli import Gaussian, Samples, Stimulus


@dataclass(frozen=True)
class Space:
    """The coordinates (x − `centre`) @ `basis`, in order of falling signal-to-noise ratio.

    Along each, the stimulus has variance `signal` and the input noise `noise`, which sum to 1.
    Neither correlates across coordinates. Directions in which nothing varies are left out.
    """

    centre: Array
    basis: Array
    signal: Array
    noise: Array
    covariance: Array  # Of the stimulus with its input noise, in the user's units.

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def dual(self) -> Array:
        """The matrix that takes weights on x to weights on these coordinates."""
        return self.covariance @ self.basis

    def whiten(self, x: Array) -> Array:
        return (x - self.centre) @ self.basis


def white_space(centre: Array, covariance: Array, input_noise: Array) -> Space:
    """Return the space of a stimulus with these moments."""
    # A constant column has the variance of its mean's rounding error, not 0.
    varies = np.sqrt(np.diag(covariance)) > 1e-13 * np.abs(centre)
    if not varies.any():
        raise InputError("The stimulus is constant, so no population can carry anything about it.")
    covariance = covariance * np.outer(varies, varies)
    total = covariance + np.diag(input_noise**2)
    scale = np.sqrt(np.diag(total))
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    variances, axes = principal_axes(total * np.outer(inverse, inverse), 1e-12)
    basis = inverse[:, None] * axes[:, ::-1] / np.sqrt(variances[::-1])
    if input_noise.any():
        basis = basis @ np.linalg.eigh(basis.T * input_noise**2 @ basis)[1]
    basis = basis * np.where(basis.sum(axis=0) < 0, -1, 1)
    signal = np.maximum(((covariance @ basis) * basis).sum(axis=0), 0)
    return Space(centre, basis, signal, input_noise**2 @ basis**2, total)


def bulk_moments(stimulus: Stimulus) -> tuple[Array, Array]:
    """Return a centre and a covariance for the bulk of the stimulus, whatever its tails."""
    if stimulus.dimension == 1:
        low, middle, high = stimulus.ppf(ndtr(np.array([-1.0, 0, 1])))
        if low < middle < high and not isinstance(stimulus, Gaussian):
            return np.array([middle]), np.array([[((high - low) / 2) ** 2]])
    if isinstance(stimulus, Samples):
        x = stimulus.values
        low, high = np.quantile(x[:: len(x) // 2000 + 1], [0.005, 0.995], axis=0)
        reach = np.where(high > low, 10 * (high - low), np.inf)
        glitches = ((x < low - reach) | (x > high + reach)).any(axis=1)
        if 0 < glitches.mean() < 0.5:
            stimulus = Samples(x[~glitches])
    with np.errstate(invalid="ignore"):
        mean, covariance = stimulus.mean, stimulus.covariance
    if np.isfinite(covariance).all():
        return mean, covariance
    draws = stimulus.sample(100_000, rng=0)
    draws = np.clip(draws, *np.quantile(draws, [0.01, 0.99], axis=0))
    return draws.mean(axis=0), np.atleast_2d(np.cov(draws.T))

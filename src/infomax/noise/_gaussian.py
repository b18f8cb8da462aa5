"""Additive Gaussian noise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from ._noise import MODELS, Noise

_LARGEST_SQUARE = 1e9  # Expanding a larger one would leave over 1e-7 nats of rounding.


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Noise):
    """n = rate + Bη, with B given as `sd` (a number, or one per neuron) or by a `covariance`.

    With a covariance, `sd` is the root of its diagonal, and `whiten` undoes the correlations.
    """

    name = "gaussian"
    is_discrete = False
    is_additive = is_exponential_family = True
    deviation_growth = 0.0
    rate_range = position_range = mean_range = response_range = (-np.inf, np.inf)
    sd: Any = None
    covariance: Array | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if (self.sd is None) == (self.covariance is None):
            raise InputError("Give Gaussian noise either sd or covariance=, as in Gaussian(0.1).")
        if self.covariance is None:
            if checks.numeric(self.sd, "The noise level").ndim == 2:
                raise InputError("The noise level is a matrix; use Gaussian(covariance=...).")
            sd = checks.non_negative(self.sd, "The noise level")
            self._set(sd=sd if sd.ndim else float(sd))
            return
        covariance = checks.covariance_matrix(self.covariance, "The noise covariance")
        self._set(covariance=covariance, sd=np.sqrt(np.diag(covariance)))
        if (
            not self.sd.all()
            or np.linalg.eigvalsh(covariance / np.outer(*[self.sd] * 2))[0] < 1e-13
        ):
            raise InputError(
                "The noise covariance is singular, so some combination of the neurons has no "
                "noise and can carry infinite information; add a little to its diagonal."
            )

    def _fields(self) -> dict[str, Any]:
        return {"sd": self.sd} if self.covariance is None else {"covariance": self.covariance}

    @cached_property
    def _factor(self) -> Array:
        assert self.covariance is not None
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def _inverse_factor(self) -> Array:
        return np.linalg.inv(self._factor)

    @property
    def n_neurons(self) -> int | None:
        return len(self.sd) if np.ndim(self.sd) else None

    def neuron(self, index: int) -> "Gaussian":
        return Gaussian(self.sd[index]) if np.ndim(self.sd) else self

    @property
    def is_correlated(self) -> bool:
        return self.covariance is not None

    @property
    def is_noiseless(self) -> bool:
        return not np.all(self.sd)

    def additive_factor(self, n_neurons: int) -> Array:
        return self._factor if self.is_correlated else np.diag(self.sd * np.ones(n_neurons))

    def whiten(self, response: Array) -> Array:
        """Return B⁻¹ `response`, whose noise is independent and of unit size."""
        return response / self.sd if self.covariance is None else response @ self._inverse_factor.T

    def joint_log_likelihood(self, response: Array, rate: Array) -> Array:
        white, neurons = self.whiten(response - rate), rate.shape[-1]
        return (neurons - np.einsum("...i,...i", white, white)) / 2 - self.entropy(neurons)

    def pairwise_log_likelihood(self, rate: Array) -> Callable[[Array], Array]:
        centre, neurons = np.median(rate[:: len(rate) // 64 + 1], axis=0), rate.shape[1]
        white = self.whiten(rate - centre)
        squares, peak = np.einsum("ij,ij->i", white, white), neurons / 2 - self.entropy(neurons)
        if squares.max() > _LARGEST_SQUARE:
            from scipy.spatial.distance import cdist

            return lambda n: peak - cdist(self.whiten(n - centre), white, "sqeuclidean") / 2
        terms = np.vstack([white.T, peak - squares / 2, np.ones(len(rate))])

        def log_likelihoods(response: Array) -> Array:
            n = self.whiten(response - centre)
            return np.column_stack([n, np.ones(len(n)), -np.einsum("ij,ij->i", n, n) / 2]) @ terms

        return log_likelihoods

    def entropy(self, n_neurons: int) -> float:
        """Return H[Bη] in nats."""
        scales = self.sd if self.covariance is None else np.diag(self._factor)
        return float(np.log(np.broadcast_to(scales, n_neurons) * np.sqrt(2 * np.pi * np.e)).sum())

    def mean(self, rate: Array) -> Array:
        return rate

    def rate_for(self, response: Array) -> Array:
        return response

    def variance(self, rate: Array) -> Array:
        return np.ones_like(rate, dtype=float) * self.sd**2

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        return -0.5 * ((response - rate) / self.sd) ** 2 - np.log(np.sqrt(2 * np.pi) * self.sd)

    def score(self, response: Array, rate: Array) -> Array:
        return (response - rate) / self.sd**2

    def fisher(self, rate: Array) -> Array:
        return 1 / self.variance(rate)

    def stabilise(self, rate: Array) -> Array:
        return rate / self.sd

    def unstabilise(self, position: Array) -> Array:
        return position * self.sd

    def response_slope(self, position: Array) -> Array:
        return np.ones_like(position) * self.sd

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        eta = rng.standard_normal(np.shape(rate))
        return rate + (eta * self.sd if self.covariance is None else eta @ self._factor.T)

    def __repr__(self) -> str:
        sd = np.array2string(np.asarray(self.sd), threshold=8, formatter={"all": "{:.6g}".format})
        return f"Gaussian(sd={sd}{'' if self.covariance is None else ', correlated'})"


def as_noise(noise: object) -> Noise:
    """Return the model that a model, a name such as "poisson", or a Gaussian level stands for."""
    if isinstance(noise, Noise):
        return noise
    if isinstance(noise, str):
        noise = MODELS[checks.choice(checks.canonical(noise), "noise", MODELS)]
    if isinstance(noise, type) and issubclass(noise, Noise):
        try:
            return noise()
        except TypeError as error:
            raise InputError(
                f"This noise needs parameters: im.noise.{noise.__name__}(…)."
            ) from error
    return Gaussian(noise)

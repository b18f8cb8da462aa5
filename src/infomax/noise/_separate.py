"""A population whose neurons have noises of different kinds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from ._gaussian import as_noise
from ._noise import Noise


@dataclass(frozen=True, eq=False)
class Separate(Noise):
    """Independent noises, one for each neuron: `Separate([Poisson(), Renewal(4)])`."""

    name = "separate"
    noises: tuple[Noise, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.noises, list | tuple) or not self.noises:
            raise InputError("Give Separate a list of noises, one for each neuron.")
        noises = [as_noise(noise) for noise in self.noises]
        if any(noise.n_neurons not in (None, 1) for noise in noises):
            raise InputError("Each noise of Separate must be that of one neuron.")
        self._set(noises=tuple(noise.neuron(0) for noise in noises))

    def _each(self, method: str, *arrays: Array, **options: Any) -> Array:
        """Call a method of each neuron's noise on its own entries of the last axis."""
        columns = [np.broadcast_to(a, (*np.shape(a)[:-1], len(self.noises))) for a in arrays]
        found = [
            getattr(noise, method)(*(column[..., index] for column in columns), **options)
            for index, noise in enumerate(self.noises)
        ]
        return np.stack(found, axis=-1)

    @property
    def n_neurons(self) -> int:
        return len(self.noises)

    def neuron(self, index: int) -> Noise:
        return self.noises[index]

    @cached_property
    def _rate_ends(self) -> tuple[Any, Any]:
        low, high = np.transpose([noise.rate_range for noise in self.noises])
        return low, high

    @property
    def rate_range(self) -> tuple[float, float]:
        return float(self._rate_ends[0].min()), float(self._rate_ends[1].max())

    @cached_property
    def is_discrete(self) -> bool:
        return all(noise.is_discrete for noise in self.noises)

    @cached_property
    def is_additive(self) -> bool:
        return all(noise.is_additive for noise in self.noises)

    @cached_property
    def is_exponential_family(self) -> bool:
        return all(noise.is_exponential_family for noise in self.noises)

    @property
    def is_noiseless(self) -> bool:
        return any(noise.is_noiseless for noise in self.noises)

    @cached_property
    def deviation_growth(self) -> float:
        return max(noise.deviation_growth for noise in self.noises)

    def mean(self, rate: Array) -> Array:
        return self._each("mean", rate)

    def rate_for(self, response: Array) -> Array:
        return self._each("rate_for", response)

    def variance(self, rate: Array) -> Array:
        return self._each("variance", rate)

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        return self._each("log_likelihood", response, rate)

    def score(self, response: Array, rate: Array) -> Array:
        return self._each("score", response, rate)

    def fisher(self, rate: Array) -> Array:
        return self._each("fisher", rate)

    def mean_squared_score(self, rate: Array) -> Array:
        parts = [noise.mean_squared_score(rate[:, [i]]) for i, noise in enumerate(self.noises)]
        return np.hstack(parts)

    def stabilise(self, rate: Array) -> Array:
        return self._each("stabilise", rate)

    def unstabilise(self, position: Array) -> Array:
        return self._each("unstabilise", position)

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        return self._each("sample", rate, rng=rng)

    def pairwise_log_likelihood(self, rate: Array) -> Callable[[Array], Array]:
        parts = [noise.pairwise_log_likelihood(rate[:, [i]]) for i, noise in enumerate(self.noises)]
        return lambda response: reduce(
            np.add, (part(response[:, [i]]) for i, part in enumerate(parts))
        )

"""What every noise model provides."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from .._core.results import Frozen

MODELS: dict[str, type["Noise"]] = {}
"""Every noise model that has a name. Subclassing `Noise` with a `name` adds to it."""


@dataclass(frozen=True, eq=False)
class Noise(Frozen):
    """The distribution of a response given a rate: an exponential family in the response.

    Every method works element by element, with neurons on the last axis. Logarithms are natural.
    """

    name: ClassVar[str] = ""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__dict__.get("name"):
            MODELS[cls.name] = cls

    @property
    def rate_range(self) -> tuple[float, float]:
        """The rates for which the model is defined."""
        return -np.inf, np.inf

    @property
    def n_neurons(self) -> int | None:
        """How many neurons the parameters are for, or None if they serve any number."""
        return None

    def neuron(self, index: int) -> Self:
        """Return the noise of one neuron alone."""
        return self

    def mean(self, rate: Array) -> Array:
        """Return the mean response."""
        raise NotImplementedError

    def variance(self, rate: Array) -> Array:
        """Return the variance of the response."""
        raise NotImplementedError

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        """Return log p(response | rate) for each neuron alone."""
        raise NotImplementedError

    def score(self, response: Array, rate: Array) -> Array:
        """Return the derivative of `log_likelihood` in the rate."""
        raise NotImplementedError

    def fisher(self, rate: Array) -> Array:
        """Return the Fisher information about the rate."""
        raise NotImplementedError

    def stabilise(self, rate: Array) -> Array:
        """Return ∫ √fisher: the coordinate in which the noise has unit size at every rate."""
        raise NotImplementedError

    def unstabilise(self, position: Array) -> Array:
        """Return the rate at a coordinate of `stabilise`."""
        raise NotImplementedError

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        """Draw one response for each rate."""
        raise NotImplementedError

    def checked(self, rate: Array) -> Array:
        """Return `rate`, clipped where rounding left `rate_range`; refuse any further outside."""
        low, high = self.rate_range
        clipped = np.clip(rate, low, high)
        outside = np.abs(clipped - rate) > 1e-12 * np.abs(rate).max(initial=0)
        if outside.any():
            raise InputError(
                f"{type(self).__name__} noise needs rates from {low:g} to {high:g}, but the rate "
                f"reaches {np.asarray(rate)[outside][0]:g}; choose a curve within that range."
            )
        return clipped

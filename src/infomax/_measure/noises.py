"""Questions about a noise model that decide how it is treated."""

from typing import TypeGuard

import numpy as np

from .._core.checks import Array
from ..noise import Gaussian, Noise


def is_correlated(noise: Noise) -> TypeGuard[Gaussian]:
    """Return whether neurons share some of their output noise."""
    return isinstance(noise, Gaussian) and noise.covariance is not None


def is_noiseless(noise: Noise) -> bool:
    """Return whether any neuron has no output noise at all."""
    return isinstance(noise, Gaussian) and not np.all(noise.sd)


def as_rate(noise: Noise, response: Array) -> Array:
    """Return the rate whose mean response is `response`."""
    return response / noise.mean(np.ones(()))


def top_count(noise: Noise) -> float:
    """Return the greatest count, which may be infinite."""
    return float(np.round(noise.mean(np.array(noise.rate_range[1]))))

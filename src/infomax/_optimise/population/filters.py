"""How the rows of A are parametrised: freely, or as centre–surround receptive fields."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from .space import Space

Backward = Callable[[Array], Array]


class Filters(Protocol):
    """Maps parameters, one row per neuron, to filters of any length."""

    size: int
    pace: float  # A good first step for each parameter.

    def initial(self, signs: Array, rng: np.random.Generator) -> Array:
        """Return a start, with these signs wherever a sign cannot change during the search."""

    def white(self, parameters: Array) -> tuple[Array, Backward]:
        """Return the filters in white coordinates, and the map from their gradient back."""

    def weights(self, parameters: Array) -> Array:
        """Return the same filters as weights on x."""

    def project(self, parameters: Array) -> Array:
        """Return the nearest parameters that are allowed."""


class Free:
    """Any filter. Its polarity is the sign of its summed weights."""

    def __init__(self, space: Space, polarity: Array) -> None:
        self.size, self.pace = space.rank, min(0.2 / np.sqrt(space.rank), 0.05)
        self._space, self._polarity = space, polarity
        uniform = space.basis.sum(axis=0)
        length = np.linalg.norm(uniform)
        if polarity.any() and length < 1e-6 * np.linalg.norm(space.basis):
            raise InputError(
                "polarity is the sign of a filter's summed weights, but the inputs of every sample "
                "have the same sum; leave polarity out, or use filters='centre-surround'."
            )
        self._uniform = uniform / (length or 1)

    def initial(self, signs: Array, rng: np.random.Generator) -> Array:
        count, rank = len(signs), self.size
        # The best filters lie near the least noisy coordinates, and are nearly orthogonal.
        used = min(count, rank)
        left, _, right = np.linalg.svd(rng.standard_normal((count, used)), full_matrices=False)
        filters = 0.05 * rng.standard_normal((count, rank)) / np.sqrt(rank)
        filters[:, :used] += left @ right
        return self.project(filters * np.where(filters @ self._uniform < 0, -signs, signs)[:, None])

    def white(self, parameters: Array) -> tuple[Array, Backward]:
        # L-BFGS may step past the edge of a polarity, and sees the filter on that edge.
        wrong = self._polarity * (parameters @ self._uniform) < 0

        def flatten(rows: Array) -> Array:
            return rows - np.outer(wrong * (rows @ self._uniform), self._uniform)

        return flatten(parameters), flatten

    def weights(self, parameters: Array) -> Array:
        return parameters @ self._space.basis.T

    def project(self, parameters: Array) -> Array:
        unit = parameters / np.linalg.norm(parameters, axis=1, keepdims=True)
        shortfall = np.maximum(1e-6 - self._polarity * (unit @ self._uniform), 0)
        return unit + np.outer(self._polarity * shortfall, self._uniform)


class CentreSurround:
    """A Gaussian centre less a wider surround. Its polarity is the sign of the centre.

    The parameters are the row and column in units of the mosaic's spacing, the logarithms of the
    centre's width and of the ratio of the widths, the surround's volume over the centre's, and
    the sign.
    """

    size, pace = 6, 0.03

    def __init__(self, space: Space, image_shape: tuple[int, int], n_neurons: int) -> None:
        self._space, self._shape = space, np.array(image_shape)
        self._pixels = np.indices(image_shape).reshape(2, 1, -1)
        self._spacing = np.sqrt(2 * np.prod(image_shape) / n_neurons)
        self._low = np.array([0, 0, np.log(0.3), np.log(1.2), 0, -1])
        self._high = np.array(
            [*(self._shape - 1) / self._spacing, np.log(max(image_shape)), 2, 1, 1]
        )

    def initial(self, signs: Array, rng: np.random.Generator) -> Array:
        parameters = np.tile([0, 0, np.log(self._spacing / 3), np.log(2), 0.5, 0], (len(signs), 1))
        parameters[:, :2] = rng.random((len(signs), 2)) * self._high[:2]
        parameters[:, 5] = signs
        return self.project(parameters)

    def _fields(self, parameters: Array) -> tuple[Array, Array]:
        """Return the weights, and their derivative in each parameter along a first axis."""
        columns = parameters.T[:, :, None]
        log_width, log_ratio, volume, sign = columns[2:]
        offset = self._pixels - self._spacing * columns[:2]
        distance = (offset**2).sum(axis=0)
        inner, outer = np.exp(-2 * log_width), np.exp(-2 * (log_width + log_ratio))
        centre = sign * np.exp(-distance * inner / 2)
        wide = sign * np.exp(-distance * outer / 2 - 2 * log_ratio)
        pull = centre * inner - volume * wide * outer
        by_ratio = volume * wide * (2 - distance * outer)
        slopes = [*(self._spacing * offset * pull), distance * pull, by_ratio, -wide, 0 * wide]
        return centre - volume * wide, np.stack(slopes)

    def white(self, parameters: Array) -> tuple[Array, Backward]:
        weights, slopes = self._fields(parameters)
        dual = self._space.dual
        return weights @ dual, lambda gradient: np.einsum("pnd,nd->np", slopes, gradient @ dual.T)

    def weights(self, parameters: Array) -> Array:
        return self._fields(parameters)[0]

    def project(self, parameters: Array) -> Array:
        return np.clip(parameters, self._low, self._high)

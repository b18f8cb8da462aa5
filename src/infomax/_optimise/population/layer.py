"""A population as one matrix of parameters: each neuron's filter, then its curve.

Filters are free, or centre–surround receptive fields. A rate is `min_rate` + amplitude × height,
where the amplitude is no parameter, but the largest that the limits allow.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._encoder import Encoder
from ..families import CurveFamily
from ..limits import Limits
from .problem import PopulationProblem, WhiteSpace

Backward = Callable[[Array], Array]

_LEAST_SUM = 1e-6  # Of a unit filter's weights, for a polarity that rounding cannot reverse.


class Filters(Protocol):
    """Maps parameters, one row per neuron, to filters of any length."""

    size: int
    step_size: float  # A good first step for each parameter.

    def initial(self, signs: Array, rng: np.random.Generator) -> Array:
        """Return a start, with these signs wherever a sign cannot change during the search."""

    def white(self, parameters: Array) -> tuple[Array, Backward]:
        """Return the filters in white coordinates, and the map from their gradient back."""

    def weights(self, parameters: Array) -> Array:
        """Return the same filters as weights on x."""

    def project(self, parameters: Array) -> Array:
        """Return the nearest parameters that are allowed."""


class FreeFilters:
    """Any filter. Its polarity is the sign of its summed weights."""

    def __init__(self, space: WhiteSpace, polarity: Array) -> None:
        self.size, self.step_size = space.rank, min(0.2 / np.sqrt(space.rank), 0.05)
        self._space, self._polarity = space, polarity
        uniform = space.basis.sum(axis=0)
        length = np.linalg.norm(uniform)
        if polarity.any() and length < _LEAST_SUM * np.linalg.norm(space.basis):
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
            return rows - np.outer(np.where(wrong, rows @ self._uniform, 0), self._uniform)

        return flatten(parameters), flatten

    def weights(self, parameters: Array) -> Array:
        return parameters @ self._space.basis.T

    def project(self, parameters: Array) -> Array:
        unit = parameters / np.linalg.norm(parameters, axis=1, keepdims=True)
        shortfall = np.maximum(_LEAST_SUM - self._polarity * (unit @ self._uniform), 0)
        return unit + np.outer(self._polarity * shortfall, self._uniform)


class CentreSurround:
    """A Gaussian centre less a wider surround. Its polarity is the sign of the centre.

    The parameters are the row and column in units of the mosaic's spacing, the logarithms of the
    centre's width and of the ratio of the widths, the surround's volume over the centre's, and
    the sign.
    """

    size, step_size = 6, 0.03

    def __init__(self, space: WhiteSpace, image_shape: tuple[int, int], n_neurons: int) -> None:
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
        slopes = [*(self._spacing * offset * pull), distance * pull, by_ratio, -wide]
        return centre - volume * wide, np.stack([*slopes, np.zeros_like(wide)])

    def white(self, parameters: Array) -> tuple[Array, Backward]:
        weights, slopes = self._fields(parameters)
        dual = self._space.dual
        return weights @ dual, lambda gradient: np.einsum("pnd,nd->np", slopes, gradient @ dual.T)

    def weights(self, parameters: Array) -> Array:
        return self._fields(parameters)[0]

    def project(self, parameters: Array) -> Array:
        return np.clip(parameters, self._low, self._high)


class Parts(NamedTuple):
    """Unit filters in white coordinates, the curves' parameters, and the drive noise on that scale.

    `back` maps gradients in these three to the gradient in the parameters.
    """

    filters: Array
    curves: Array
    spread: Array
    back: Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class TunableLayer:
    """The populations that a search may choose from."""

    problem: PopulationProblem
    space: WhiteSpace
    filters: Filters
    family: CurveFamily

    @cached_property
    def step_sizes(self) -> Array:
        """A good first step for each column of the parameters."""
        return np.append(np.full(self.filters.size, self.filters.step_size), self.family.step_sizes)

    def parts(self, parameters: Array) -> Parts:
        raw, back_to_filters = self.filters.white(parameters[:, : self.filters.size])
        curves = parameters[:, self.filters.size :]
        length = np.linalg.norm(raw, axis=1, keepdims=True)
        unit = raw / length
        # Long weights would drown the drive noise, so they have unit length, unless the curve
        # has a width of its own to measure the noise against.
        own_width, noisy = self.family.has_gain, self.problem.drive_noise.any()
        spread = self.problem.drive_noise
        if own_width:
            spread = spread * np.exp(-curves[:, 0])
        elif noisy:
            weights = unit @ self.space.basis.T
            squares = (weights**2).sum(axis=1, keepdims=True)
            spread = spread * np.sqrt(squares[:, 0])

        def back(by_unit: Array, by_curves: Array, by_spread: Array) -> Array:
            by_log_spread = (by_spread * spread)[:, None]
            if own_width:
                by_curves = by_curves - by_log_spread * [1, 0]
            elif noisy:
                by_unit = by_unit + by_log_spread * weights / squares @ self.space.basis
            by_raw = (by_unit - unit * (by_unit * unit).sum(axis=1, keepdims=True)) / length
            return np.hstack([back_to_filters(by_raw), by_curves])

        return Parts(unit, curves, spread, back)

    def project(self, parameters: Array, blur: float) -> Array:
        """Return the nearest parameters that are allowed."""
        filters, curves = np.hsplit(parameters, [self.filters.size])
        return np.hstack(
            [self.filters.project(filters), np.clip(curves, *self.family.bounds(blur))]
        )

    def within_limits(self, parameters: Array) -> Encoder:
        """Return the encoder with the largest amplitudes that the whole stimulus allows."""
        problem, limits = self.problem, self.problem.limits
        mean_height = np.zeros(problem.n_neurons)
        if np.isfinite(limits.budget).any():
            heights = self._encoder(parameters, mean_height, np.ones(problem.n_neurons))
            unit_budget = Limits(0.0, np.inf, 1.0)
            neurons = map(heights.neuron, range(problem.n_neurons))
            mean_height = np.array([unit_budget.spending(one, problem.stimulus) for one in neurons])
        amplitude = limits.rescale(mean_height, self.family.highest)
        return self._encoder(parameters, limits.min_rate, amplitude)

    def _encoder(self, parameters: Array, floor: Array, amplitude: Array) -> Encoder:
        weights = self.filters.weights(parameters[:, : self.filters.size])
        weights = weights / np.linalg.norm(weights @ self.space.dual, axis=1, keepdims=True)
        units = 1 / np.linalg.norm(weights, axis=1)
        neurons = map(
            self.family.curve, parameters[:, self.filters.size :], units, floor, amplitude
        )
        curves, gains, biases = zip(*neurons, strict=True)
        weights = weights * np.array(gains)[:, None]
        return self.problem.encoder(weights, curves, biases - weights @ self.space.centre)

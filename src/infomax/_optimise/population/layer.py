"""A population as one matrix of parameters: each neuron's filter, then its curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from .filters import Filters
from .problem import Problem
from .shapes import TINY, Named, Shape
from .space import Space


class Parts(NamedTuple):
    """Unit filters in white coordinates, the curves' parameters, and the drive noise on that scale.

    `back` maps gradients in these three to the gradient in the parameters.
    """

    filters: Array
    curves: Array
    spread: Array
    back: Callable[[Array, Array, Array], Array]


@dataclass(frozen=True)
class Layer:
    """The populations that a search may choose from. A rate is floor + amplitude × height."""

    problem: Problem
    space: Space
    filters: Filters
    shape: Shape

    @cached_property
    def pace(self) -> Array:
        """A good first step for each column of the parameters."""
        return np.append(np.full(self.filters.size, self.filters.pace), self.shape.pace)

    def parts(self, parameters: Array) -> Parts:
        raw, back_to_filters = self.filters.white(parameters[:, : self.filters.size])
        curves = parameters[:, self.filters.size :]
        length = np.linalg.norm(raw, axis=1, keepdims=True)
        unit = raw / length
        # Long weights would drown the drive noise, so they have unit length, unless the curve
        # has a width of its own to measure the noise against.
        own_width, noisy = isinstance(self.shape, Named), self.problem.drive_noise.any()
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
        return np.hstack([self.filters.project(filters), np.clip(curves, *self.shape.bounds(blur))])

    def amplitude(self, mean_height: Array, room: Array, rounding: float) -> tuple[Array, Array]:
        """Return the largest amplitude within the limits, and its derivative in `mean_height`.

        The corner where both limits bind is rounded, from inside, over a share `rounding`.
        """
        mean_height = np.maximum(mean_height, TINY)
        by_mean = np.log(self.problem.allowance / mean_height) / rounding
        by_room = np.log(room) / rounding if self.shape.bounded else np.inf
        least = -np.logaddexp(-by_mean, -by_room)
        amplitude = np.exp(rounding * least)
        return amplitude, -np.exp(least - by_mean) * amplitude / mean_height

    def encoder(self, parameters: Array, floor: Array, amplitude: Array) -> Encoder:
        weights = self.filters.weights(parameters[:, : self.filters.size])
        weights = weights / np.linalg.norm(weights @ self.space.dual, axis=1, keepdims=True)
        units = 1 / np.linalg.norm(weights, axis=1)
        neurons = map(self.shape.curve, parameters[:, self.filters.size :], units, floor, amplitude)
        curves, gains, biases = zip(*neurons, strict=True)
        weights = weights * np.array(gains)[:, None]
        return self.problem.encoder(weights, curves, biases - weights @ self.space.centre)

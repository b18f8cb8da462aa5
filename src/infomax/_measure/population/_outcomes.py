"""Each neuron's response as one of a finite list, so that sums over responses are exact."""

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from ...noise import Counts, Gaussian, Noise
from ..curves import curve_points
from ..noises import is_correlated
from ._likelihood import own_position, rates
from ._nodes import TooFineError, blur

_MOST_NUMBERS = 3e7
_SPACING = 0.5  # In deviations. The trapezoid rule then integrates a Gaussian mixture to 1e-7.
_NEGLIGIBLE = 1e-12
_MOST_POOLED = 64  # Different rates. With more, hardly any two responses say the same.


class Outcomes:
    """One neuron's responses: its counts, or a lattice of values under Gaussian noise.

    Neighbours that say the same about the rates in `rate` are pooled, so a neuron that is either
    silent or firing has just two outcomes.
    """

    def __init__(self, noise: Noise, rate: Array, room: float = _MOST_NUMBERS) -> None:
        self._noise, levels = noise, np.unique(rate)
        self._few_levels = len(levels) < len(rate) / 4
        if isinstance(noise, Counts):
            low, high = noise.count_range(levels[[0, -1]], _NEGLIGIBLE)
            if (high[1] - low[0]) * len(levels) > room:
                raise TooFineError
            self._values = np.arange(low[0], high[1] + 1)
        elif isinstance(noise, Gaussian):
            cells = np.unique(np.round(levels / (_SPACING * noise.sd)))
            if len(cells) * len(levels) > room:
                raise TooFineError
            self._values = _SPACING * noise.sd * np.unique(cells[:, None] + np.arange(-14, 15))
        else:
            raise TooFineError
        if len(self._values) * len(levels) > room:
            raise TooFineError
        self._starts = np.arange(len(self._values))
        if len(levels) <= _MOST_POOLED:
            table = self._unpooled(levels)
            meaning = table / table.sum(axis=1, keepdims=True)
            differs = np.abs(np.diff(meaning, axis=0)).max(axis=1) > _NEGLIGIBLE
            self._starts = self._starts[np.append(True, differs)]

    def __len__(self) -> int:
        return len(self._starts)

    @property
    def seconds(self) -> float:
        """The rough cost of `probabilities` for one rate."""
        return len(self) * (3e-9 if self._few_levels else 2e-8) + 5e-8

    def _unpooled(self, rate: Array) -> Array:
        table = np.exp(np.maximum(self._noise.log_likelihood(self._values[:, None], rate), -70))
        return table / table.sum(axis=0)

    def probabilities(self, rate: Array) -> Array:
        """Return outcomes × rates."""
        levels, which = np.unique(rate, return_inverse=True) if self._few_levels else (rate, None)
        table = self._unpooled(levels)
        if len(self._starts) < len(table):
            table = np.add.reduceat(table, self._starts)
        return table if which is None else table[:, which]


def independent_rates(encoder: Encoder, drive: Array) -> tuple[Noise, Array]:
    """Return a noise that is independent between neurons, and the rates that go with it."""
    noise, rate = encoder.noise, rates(encoder, drive)
    if is_correlated(noise):
        return Gaussian(1.0), noise.whiten(rate)
    return noise, rate


def without_flat_ends(encoder: Encoder, drive: Array) -> Array:
    """Move drives that lie far along a flat end of a curve to one place, to save blurring each."""
    drive = drive.copy()
    for index in np.flatnonzero(encoder.drive_noise).tolist():
        column, reach = drive[:, index], 8 * encoder.drive_noise[index]
        points = curve_points(encoder.curves[index], column.min() - reach, column.max() + reach)
        position = own_position(encoder, index, points)
        first = int(np.argmax(np.abs(position - position[0]) > 1e-7))
        last = int(np.argmax(np.abs(position[::-1] - position[-1]) > 1e-7))
        np.clip(
            column, points[max(first - 1, 0)] - reach, points[-max(last, 1)] + reach, out=column
        )
    return drive


def tables(encoder: Encoder, drive: Array, order: int, most_patterns: float) -> list[Array]:
    """Return each neuron's outcomes × rows of `drive`, with its drive noise averaged out."""
    if is_correlated(encoder.noise) and encoder.drive_noise.any():
        raise TooFineError
    noise, rate = independent_rates(encoder, drive)
    found, room, patterns = [], _MOST_NUMBERS, 1.0
    for index, sd in enumerate(encoder.drive_noise):
        own = noise.neuron(index)
        if sd:
            alone = Encoder(1.0, encoder.curves[index], noise=own, input_noise=sd)
            distinct, which = np.unique(drive[:, index], return_inverse=True)
            noisy, kernel = blur(alone, distinct, order)
            levels = rates(alone, noisy)
            outcomes = Outcomes(own, levels, room)
        else:
            outcomes = Outcomes(own, rate[:, index], room)
        room, patterns = room - len(outcomes) * len(drive), patterns * len(outcomes)
        if room < 0 or patterns > most_patterns:
            raise TooFineError
        found.append(
            (outcomes.probabilities(levels) @ kernel.T)[:, which]
            if sd
            else outcomes.probabilities(rate[:, index])
        )
    return found


def product(factors: list[Array]) -> Array:
    """Return the probability of every pattern of outcomes (first axis) of these neurons."""
    joint = factors[0]
    for table in factors[1:]:
        joint = (joint[:, None] * table).reshape(-1, *table.shape[1:])
    return joint


def halves(factors: list[Array]) -> tuple[Array, Array]:
    """Return the `product` of each of two groups of neurons, with about as many patterns."""
    sizes = np.cumsum(np.log([1, *map(len, factors)]))
    cut = int(np.argmin(np.abs(sizes - sizes[-1] / 2)))
    if np.exp(max(sizes[cut], sizes[-1] - sizes[cut])) * factors[0][0].size > _MOST_NUMBERS:
        raise TooFineError
    ones = [np.ones_like(factors[0][:1])]
    return product(factors[:cut] or ones), product(factors[cut:] or ones)

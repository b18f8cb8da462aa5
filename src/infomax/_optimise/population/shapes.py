"""Families of tuning curves, with the derivatives that the searches need.

A shape maps a drive of unit variance to a height of at least 0, and at most 1 if it is bounded.
Arrays have neurons on the first axis. Each forward step returns a function that takes gradients
in its outputs back to gradients in its inputs.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..._core.checks import Array
from ..._core.quadrature import normal_grid
from ...tuning import Curve, Spline, Staircase
from ..family import Family
from ..limits import Limits

TINY = 1e-150
_CHORD = 0.2  # In deviations of the drive: the width over which the slope at a kink is taken.
_NOISY, _NOISELESS = normal_grid(3.6, 13), normal_grid(0, 1)


class Heights(NamedTuple):
    """`back` maps gradients in `height` and `slope` to those in the drive and the parameters."""

    height: Array
    slope: Array
    back: Callable[[Array, Array | None], tuple[Array, Array]]


class Mixture(NamedTuple):
    """The heights that drive noise can give, and their shares, as neurons × heights × points.

    `back` maps gradients in both to those in the drive, the parameters and the noise's deviation.
    """

    share: Array
    height: Array
    back: Callable[[Array, Array], tuple[Array, Array, Array]]


class Shape:
    """A family of curves, with a row of parameters for each neuron."""

    pace: Array  # A good first step for each parameter.
    bounded = True

    def initial(self, thresholds: Array) -> Array:
        """Return curves that rise near `thresholds`, which has a row per neuron."""
        raise NotImplementedError

    def bounds(self, blur: float) -> tuple[Array, Array]:
        """Return the range of each parameter when nothing finer than `blur` is resolved."""
        raise NotImplementedError

    def heights(self, parameters: Array, drive: Array) -> Heights:
        raise NotImplementedError

    def thresholds(self, parameters: Array) -> Array:
        """Return a view of the drives at which each curve may be steep."""
        return parameters[:, :0]

    def curve(
        self, parameters: Array, unit: float, floor: float, amplitude: float
    ) -> tuple[Curve, float, float]:
        """Return one neuron's f, gain and bias, for which the rate is f(gain × drive + bias).

        A family that can stretch its own curves takes `unit` as the gain.
        """
        raise NotImplementedError

    def mixture(self, parameters: Array, drive: Array, spread: Array, blur: float) -> Mixture:
        """Average over drive noise of deviation `spread`. Only steps need `blur`."""
        offsets, share = _NOISY if spread.any() else _NOISELESS
        noisy = drive[:, None] + np.outer(spread, offsets)[..., None]
        heights = self.heights(parameters, noisy.reshape(len(drive), -1))

        def back(_: Array, by_height: Array) -> tuple[Array, Array, Array]:
            by_noisy, by_parameters = heights.back(by_height.reshape(len(drive), -1), None)
            by_noisy = by_noisy.reshape(noisy.shape)
            return by_noisy.sum(axis=1), by_parameters, by_noisy.sum(axis=2) @ offsets

        return Mixture(share[None, :, None], heights.height.reshape(noisy.shape), back)


class Named(Shape):
    """A curve of `im.tuning`. The parameters are the logarithm of its gain, and its threshold.

    With `capped`, a curve that has no top of its own is cut off at 1.
    """

    pace = np.array([0.06, 0.03])

    def __init__(self, curve: Curve, capped: bool) -> None:
        family = Family(curve, Limits(0.0, 1.0 if capped else np.inf, 1.0))
        extent = family.top - family.bottom
        self.bounded = capped or extent < np.inf
        self._curve = family.curve(1 / extent if extent < np.inf else 0.25, offset=-2)
        self._centre, self._log_breadth = family.centre, np.log(family.breadth)

    def initial(self, thresholds: Array) -> Array:
        return np.column_stack([np.full(len(thresholds), self._log_breadth + 0.5), thresholds])

    def bounds(self, blur: float) -> tuple[Array, Array]:
        low, high = self._log_breadth + np.array([-8, -np.log(blur)])
        return np.array([low, -100]), np.array([high, 100])

    def heights(self, parameters: Array, drive: Array) -> Heights:
        gain, derivative = np.exp(parameters[:, :1]), self._curve.derivative
        offset = gain * (drive - parameters[:, 1:])
        u = offset + self._centre
        # At a kink f″ hides the gradient of the slope, so there the slope is that of a chord.
        kinked, reach = len(self._curve.breaks) > 0, _CHORD / 2 * gain
        exact = derivative(u)
        if kinked:
            slope = (self._curve(u + reach) - self._curve(u - reach)) / _CHORD
        else:
            slope = gain * exact

        def back(by_height: Array, by_slope: Array | None) -> tuple[Array, Array]:
            by_u, by_gain = by_height * exact, 0.0
            if by_slope is not None and kinked:
                right, left = derivative(u + reach), derivative(u - reach)
                by_u += by_slope * (right - left) / _CHORD
                by_gain = by_slope * gain * (right + left) / 2
            elif by_slope is not None:
                by_u += by_slope * gain * derivative(u, 2)
                by_gain = by_slope * slope
            by_drive = gain * by_u
            by_gain = (by_u * offset + by_gain).sum(axis=1)
            return by_drive, np.column_stack([by_gain, -by_drive.sum(axis=1)])

        return Heights(np.maximum(self._curve(u), 0), slope, back)

    def thresholds(self, parameters: Array) -> Array:
        return parameters[:, 1:]

    def curve(
        self, parameters: Array, unit: float, floor: float, amplitude: float
    ) -> tuple[Curve, float, float]:
        gain, curve = np.exp(parameters[0]), self._curve
        baseline = floor + amplitude * curve.baseline
        curve = replace(curve, amplitude=amplitude * curve.amplitude, baseline=baseline)
        return curve, gain, self._centre - gain * parameters[1]


class Smooth(Shape):
    """A rising spline. The parameters are the logarithms of its slopes at fixed knots."""

    size = 73
    pace = np.full(size, 0.06)
    _CORE, _STEP = 0.6, 0.125  # Knots are even in asinh(drive / _CORE), and reach 27 deviations.
    _KNOTS = _CORE * np.sinh(_STEP * (np.arange(size) - size // 2))
    _WIDTHS = np.diff(_KNOTS)

    def __init__(self, saturating: bool) -> None:
        self._saturating = saturating

    def initial(self, thresholds: Array) -> Array:
        u = 1.7 * (self._KNOTS - thresholds[:, :1])
        log_slope = -np.logaddexp(0, -u) - self._saturating * np.logaddexp(0, u)
        return np.maximum(log_slope, -12)

    def bounds(self, blur: float) -> tuple[Array, Array]:
        return np.full(self.size, -20), np.full(self.size, 10)

    def _table(self, parameters: Array) -> tuple[Array, Array]:
        """Return the heights and slopes at the knots. Between them the slope is linear."""
        slopes = np.exp(parameters)
        heights = np.zeros_like(slopes)
        heights[:, 1:] = np.cumsum((slopes[:, 1:] + slopes[:, :-1]) * self._WIDTHS / 2, axis=1)
        return heights / heights[:, -1:], slopes / heights[:, -1:]

    def heights(self, parameters: Array, drive: Array) -> Heights:
        heights, slopes = self._table(parameters)
        inside = np.clip(drive, self._KNOTS[0], self._KNOTS[-1])
        position = np.arcsinh(inside / self._CORE) / self._STEP + self.size // 2
        piece = np.minimum(position.astype(np.intp), self.size - 2)
        index = piece + self.size * np.arange(len(drive))[:, None]
        run, width = inside - self._KNOTS[piece], self._WIDTHS[piece]
        first, along, within = slopes.take(index), run / width, inside == drive
        change = slopes.take(index + 1) - first
        slope = (first + change * along) * within

        def gather(values: Array) -> Array:
            return np.bincount(index.ravel(), values.ravel(), slopes.size).reshape(slopes.shape)

        def back(by_height: Array, by_slope: Array | None) -> tuple[Array, Array]:
            by_slope = np.zeros(1) if by_slope is None else by_slope * within
            by_change = (by_height * run / 2 + by_slope) * along
            by_slopes = gather(by_height * run + by_slope - by_change)
            by_slopes[:, 1:] += gather(by_change)[:, :-1]
            by_heights = gather(by_height)
            by_heights[:, -1] -= (by_heights * heights + by_slopes * slopes).sum(axis=1)
            by_area = np.cumsum(by_heights[:, :0:-1], axis=1)[:, ::-1] * self._WIDTHS / 2
            by_slopes[:, 1:] += by_area
            by_slopes[:, :-1] += by_area
            return by_height * slope + by_slope * change / width, by_slopes * slopes

        return Heights(heights.take(index) + run * (first + change * along / 2), slope, back)

    def curve(
        self, parameters: Array, unit: float, floor: float, amplitude: float
    ) -> tuple[Curve, float, float]:
        heights, slopes = self._table(parameters[None])
        rates = floor + amplitude * heights[0]
        return Spline(self._KNOTS * unit, rates, amplitude * slopes[0] / unit), unit, 0.0


class Steps(Shape):
    """A rising staircase. The parameters are its thresholds, then its levels between 0 and 1."""

    def __init__(self, levels: Array) -> None:
        self._inner, self.count = levels[1:-1], len(levels) - 1
        self.pace = np.repeat([0.04, 0.02], [self.count, self.count - 1])

    def initial(self, thresholds: Array) -> Array:
        return np.hstack([thresholds, np.tile(self._inner, (len(thresholds), 1))])

    def bounds(self, blur: float) -> tuple[Array, Array]:
        counts = [self.count, self.count - 1]
        return np.repeat([-1e3, 1e-6], counts), np.repeat([1e3, 1], counts)

    def thresholds(self, parameters: Array) -> Array:
        return parameters[:, : self.count]

    def mixture(self, parameters: Array, drive: Array, spread: Array, blur: float) -> Mixture:
        # A hard step has no gradient, so it is blurred as if by a little more drive noise.
        count, rows = self.count, np.arange(len(drive))[:, None]
        order = np.hstack(
            [parameters[:, :count].argsort(axis=1), count + parameters[:, count:].argsort(axis=1)]
        )
        ordered, width = parameters[rows, order], np.hypot(spread, blur)
        score = (drive[:, None] - ordered[:, :count, None]) / width[:, None, None]
        share = -np.diff(ndtr(score), axis=1, prepend=1, append=0)
        height = np.hstack([0 * rows, ordered[:, count:], 0 * rows + 1])

        def back(by_share: Array, by_height: Array) -> tuple[Array, Array, Array]:
            density = np.exp(-np.minimum(score**2, 200) / 2) / np.sqrt(2 * np.pi)
            by_drive = np.diff(by_share, axis=1) * density / width[:, None, None]
            by_parameters = np.empty_like(parameters)
            by_parameters[rows, order] = np.hstack([-by_drive.sum(axis=2), by_height[:, 1:-1, 0]])
            by_spread = -(by_drive * score).sum(axis=(1, 2)) * spread / width
            return by_drive.sum(axis=1), by_parameters, by_spread

        return Mixture(np.maximum(share, 0), height[..., None], back)

    def curve(
        self, parameters: Array, unit: float, floor: float, amplitude: float
    ) -> tuple[Curve, float, float]:
        thresholds = np.sort(parameters[: self.count]) * unit
        levels = np.array([0, *np.sort(parameters[self.count :]), 1])
        last = np.append(np.diff(thresholds) > 0, True)  # Of several steps at one threshold.
        thresholds, levels = thresholds[last], np.append(0, levels[1:][last])
        rises = np.diff(levels) > 1e-5  # The search parks the levels that it has no use for.
        rates = floor + amplitude * np.concatenate([[0], levels[1:][rises][:-1], [1]])
        return Staircase(thresholds[rises], rates), unit, 0.0

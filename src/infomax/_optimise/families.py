"""The curves that a search may choose from: copies of a given shape, splines and staircases.

A family maps a row of parameters and a drive of unit variance to a height of at least 0, and at
most 1 if it is bounded. Arrays have neurons on the first axis. Each forward step returns a function
that takes gradients in its outputs back to gradients in its inputs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import HUGE
from .._core.quadrature import normal_grid
from ..tuning import FAMILIES, Clipped, Curve, Spline, Staircase, as_curve
from ..tuning._clipped import probe_drives
from .limits import Limits

_FREE_SHAPES = ("staircase", "smooth", "equalizer", "binary")
_SIGNS = {
    **dict.fromkeys(("on", "rising", "1", "+1", "1.0"), 1),
    **dict.fromkeys(("off", "falling", "-1", "-1.0"), -1),
    "none": 0,
}
_FAR = 1e6  # A function that grows by under `_SETTLED` of its range beyond this drive is bounded.
_SETTLED = 1e-4
_MOST_SWEEPS = 20  # A shape that crosses its range more often is periodic, and has no centre.
_CHORD = 0.2  # In deviations of the drive: the width over which the slope at a kink is taken.
_LEAST_RISE = 1e-5  # Of a staircase's range. A search parks levels it has no use for within this.
_NOISY, _NOISELESS = normal_grid(3.6, 13), normal_grid(0, 1)


def checked_family(family: object) -> str | Curve | None:
    """Return the name of a family whose shape is free, or else the one shape that is asked for."""
    if isinstance(family, str):
        known = dict.fromkeys([*_FREE_SHAPES, *FAMILIES])
        name = checks.choice(checks.canonical(family), "family", known)
        if name in (*_FREE_SHAPES, "spline"):
            return "smooth" if name == "spline" else name
    return None if family is None else as_curve(family)


def checked_polarity(polarity: object, n_neurons: int) -> Array:
    """Return for each neuron +1 if it is ON, −1 if it is OFF, and 0 if it may be either."""
    names = [str(entry).lower() for entry in np.asarray(polarity, dtype=object).ravel()]
    if len(names) not in (1, n_neurons) or not set(names) <= _SIGNS.keys():
        each = f", for all neurons or as a list of {n_neurons}" if n_neurons > 1 else ""
        raise InputError(
            f"Unknown polarity {polarity!r}; choose 'on' ('rising', +1), 'off' ('falling', −1) "
            f"or None{each}."
        )
    return np.broadcast_to([_SIGNS[name] for name in names], n_neurons)


class Heights(NamedTuple):
    """`back` maps gradients in `height` and `slope` to those in the drive and the parameters."""

    height: Array
    slope: Array
    back: Callable[[Array, Array | None], tuple[Array, Array]]


class NoisyHeights(NamedTuple):
    """The heights that drive noise can give, and their shares, as neurons × heights × points.

    `back` maps gradients in both to those in the drive, the parameters and the noise's deviation.
    """

    share: Array
    height: Array
    back: Callable[[Array, Array], tuple[Array, Array, Array]]


class CurveFamily:
    """A family of curves, with a row of parameters for each neuron.

    Attributes:
        step_sizes: A good first step for each parameter.
        highest: The greatest height: 1, or None if heights have no bound.
        has_gain: Whether the first parameter is the logarithm of a gain on the drive.
        n_steps: How many jumps each curve has; 0 if it is continuous.
    """

    step_sizes: Array
    highest: float | None = 1.0
    has_gain, n_steps = False, 0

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

    def noisy_heights(
        self, parameters: Array, drive: Array, spread: Array, blur: float
    ) -> NoisyHeights:
        """Average over drive noise of deviation `spread`. Only steps need `blur`."""
        offsets, share = _NOISY if spread.any() else _NOISELESS
        noisy = drive[:, None] + np.outer(spread, offsets)[..., None]
        heights = self.heights(parameters, noisy.reshape(len(drive), -1))

        def back(_: Array, by_height: Array) -> tuple[Array, Array, Array]:
            by_noisy, by_parameters = heights.back(by_height.reshape(len(drive), -1), None)
            by_noisy = by_noisy.reshape(noisy.shape)
            return by_noisy.sum(axis=1), by_parameters, by_noisy.sum(axis=2) @ offsets

        return NoisyHeights(share[None, :, None], heights.height.reshape(noisy.shape), back)


class ScaledCurves(CurveFamily):
    """Copies of a curve's shape, scaled up from `min_rate`, that saturate at any limit they reach.

    The parameters are the logarithm of the gain, and the threshold.

    Attributes:
        shape: The curve with no baseline, and an amplitude of ±1.
        bottom: The infimum of `shape`, found by probing if the curve does not declare it.
        top: Its supremum.
        centre: The drive about which `shape` changes.
        breadth: The scale of drives over which it does.
    """

    step_sizes, has_gain = np.array([0.06, 0.03]), True

    def __init__(self, curve: Curve, limits: Limits) -> None:
        self.shape = replace(curve, amplitude=np.sign(curve.amplitude), baseline=0)
        self._limits, self.centre, self.breadth = limits, 0.0, 1.0
        drives = probe_drives(self.shape)
        heights = self.shape(drives)
        if not heights.min() < heights.max():
            raise InputError("The family's curve is constant, so it can carry no information.")
        self.bottom, self.top = self.shape.rate_range
        if self.shape.turns is None:
            near = heights[np.abs(drives) < _FAR].clip(-HUGE, HUGE)
            slack = _SETTLED * np.ptp(near.clip(-_FAR, _FAR))
            if heights.min() >= near.min() - slack:
                self.bottom = float(heights.min())
            if heights.max() <= near.max() + slack:
                self.top = float(heights.max())
        self._extent = self.top - self.bottom
        self.highest = 1.0 if min(self._extent, limits.room) < np.inf else None
        travel = np.append(0, np.abs(np.diff(heights.clip(-HUGE, HUGE))).cumsum())
        if travel[-1] / _MOST_SWEEPS < self._extent < np.inf:
            first, last = drives[np.searchsorted(travel, travel[-1] * np.array([0.2, 0.8]))]
            self.centre, self.breadth = (first + last) / 2, max((last - first) / 2, 1e-5)

    @classmethod
    def of_heights(cls, curve: Curve, capped: bool) -> "ScaledCurves":
        """Return curves that start at 0. If `capped`, one with no top of its own ends at 1."""
        return cls(curve, Limits(0.0, 1.0 if capped else np.inf, 1.0))

    @property
    def max_amplitude(self) -> float:
        """The amplitude at which a bounded shape spans the limits; infinite for any other."""
        return self._limits.room / self._extent if self._extent < np.inf else np.inf

    def scaled(self, amplitude: float, offset: float) -> Curve:
        """Return `min_rate` + `amplitude` × (shape − bottom), with `offset` if it has none."""
        low, high = self._limits.min_rate, self._limits.max_rate
        baseline = low - amplitude * (self.bottom if self.bottom > -np.inf else offset)
        curve = replace(self.shape, amplitude=amplitude * self.shape.amplitude, baseline=baseline)
        bottom, top = curve.rate_range
        rounding = 1e-15 * (abs(baseline) + abs(low) + (abs(high) if high < np.inf else 0))
        inside = low - rounding <= bottom and top <= high + rounding
        return curve if inside else Clipped(curve, low, high)

    def bias(self, gain: float, threshold: float) -> float:
        """Return the bias that puts the shape's centre at `threshold`."""
        return self.centre - gain * threshold

    @cached_property
    def _height(self) -> Curve:
        """The shape from 0 to 1. Of a straight line, that is the part from −2 to 2."""
        return self.scaled(1 / self._extent if self._extent < np.inf else 1 / 4, offset=-2)

    def initial(self, thresholds: Array) -> Array:
        return np.column_stack([np.full(len(thresholds), np.log(self.breadth) + 0.5), thresholds])

    def bounds(self, blur: float) -> tuple[Array, Array]:
        low, high = np.log(self.breadth) + np.array([-8, -np.log(blur)])
        return np.array([low, -100]), np.array([high, 100])

    def heights(self, parameters: Array, drive: Array) -> Heights:
        gain, derivative = np.exp(parameters[:, :1]), self._height.derivative
        offset = gain * (drive - parameters[:, 1:])
        u = offset + self.centre
        # At a kink f″ hides the gradient of the slope, so there the slope is that of a chord.
        kinked, reach = len(self._height.breaks) > 0, _CHORD / 2 * gain
        exact = derivative(u)
        if kinked:
            slope = (self._height(u + reach) - self._height(u - reach)) / _CHORD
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

        return Heights(np.maximum(self._height(u), 0), slope, back)

    def thresholds(self, parameters: Array) -> Array:
        return parameters[:, 1:]

    def curve(
        self, parameters: Array, unit: float, floor: float, amplitude: float
    ) -> tuple[Curve, float, float]:
        gain, curve = np.exp(parameters[0]), self._height
        baseline = floor + amplitude * curve.baseline
        curve = replace(curve, amplitude=amplitude * curve.amplitude, baseline=baseline)
        return curve, gain, self.bias(gain, parameters[1])


class Splines(CurveFamily):
    """Rising splines whose slope is linear between `knots`, so that bounds there hold everywhere.

    The parameters are the logarithms of the slopes at the knots.
    """

    def __init__(self, knots: Array) -> None:
        self.knots, self._widths = knots, np.diff(knots)
        self.step_sizes = np.full(len(knots), 0.06)

    def rises(self, slopes: Array) -> Array:
        """Return the rise from the first knot to each, for rows of slopes at the knots."""
        rises = np.zeros_like(slopes)
        rises[:, 1:] = np.cumsum((slopes[:, 1:] + slopes[:, :-1]) * self._widths / 2, axis=1)
        return rises

    def basis(self, x: Array) -> Array:
        """Return the rise up to each `x`, a row, that a unit slope at each knot adds."""
        slopes = np.eye(len(self.knots))
        return self._between(self.rises(slopes), slopes, x[None]).height.T

    def _piece(self, inside: Array) -> Array:
        """Return the last knot at or below each drive."""
        return np.searchsorted(self.knots, inside, side="right") - 1

    def _table(self, parameters: Array) -> tuple[Array, Array]:
        """Return the heights, which end at 1, and the slopes at the knots."""
        slopes = np.exp(parameters)
        heights = self.rises(slopes)
        return heights / heights[:, -1:], slopes / heights[:, -1:]

    def bounds(self, blur: float) -> tuple[Array, Array]:
        return np.full(len(self.knots), -20), np.full(len(self.knots), 10)

    def heights(self, parameters: Array, drive: Array) -> Heights:
        return self._between(*self._table(parameters), drive)

    def _between(self, heights: Array, slopes: Array, drive: Array) -> Heights:
        size, inside = len(self.knots), np.clip(drive, self.knots[0], self.knots[-1])
        piece = np.minimum(self._piece(inside), size - 2)
        index = piece + size * np.arange(len(slopes))[:, None]
        run, width = inside - self.knots[piece], self._widths[piece]
        first, along, within = slopes.take(index), run / width, inside == drive
        change = slopes.take(index + 1) - first
        slope = np.where(within, first + change * along, 0)

        def gather(values: Array) -> Array:
            return np.bincount(index.ravel(), values.ravel(), slopes.size).reshape(slopes.shape)

        def back(by_height: Array, by_slope: Array | None) -> tuple[Array, Array]:
            by_slope = np.zeros(1) if by_slope is None else np.where(within, by_slope, 0)
            by_change = (by_height * run / 2 + by_slope) * along
            by_slopes = gather(by_height * run + by_slope - by_change)
            by_slopes[:, 1:] += gather(by_change)[:, :-1]
            by_heights = gather(by_height)
            by_heights[:, -1] -= (by_heights * heights + by_slopes * slopes).sum(axis=1)
            by_area = np.cumsum(by_heights[:, :0:-1], axis=1)[:, ::-1] * self._widths / 2
            by_slopes[:, 1:] += by_area
            by_slopes[:, :-1] += by_area
            return by_height * slope + by_slope * change / width, by_slopes * slopes

        return Heights(heights.take(index) + run * (first + change * along / 2), slope, back)

    def curve(
        self, parameters: Array, unit: float, floor: float, amplitude: float
    ) -> tuple[Curve, float, float]:
        heights, slopes = self._table(parameters[None])
        rates = floor + amplitude * heights[0]
        return Spline(self.knots * unit, rates, amplitude * slopes[0] / unit), unit, 0.0


class WhiteSplines(Splines):
    """Splines for any drive of unit variance, which start as a sigmoid if `saturating`.

    Their knots are even in asinh(drive / `_CORE`), and reach 27 deviations.
    """

    _CORE, _STEP, _PER_SIDE = 0.6, 0.125, 36

    def __init__(self, saturating: bool) -> None:
        side = self._PER_SIDE
        super().__init__(self._CORE * np.sinh(self._STEP * np.arange(-side, side + 1)))
        self._saturating = saturating

    def _piece(self, inside: Array) -> Array:
        return (np.arcsinh(inside / self._CORE) / self._STEP + self._PER_SIDE).astype(np.intp)

    def initial(self, thresholds: Array) -> Array:
        u = 1.7 * (self.knots - thresholds[:, :1])  # The logistic nearest to a normal's cdf.
        log_slope = -np.logaddexp(0, -u)
        if self._saturating:
            log_slope -= np.logaddexp(0, u)
        return np.maximum(log_slope, -12)


class Staircases(CurveFamily):
    """Rising staircases. The parameters are the thresholds, then the levels between 0 and 1."""

    def __init__(self, levels: Array) -> None:
        self._inner, self.n_steps = levels[1:-1], len(levels) - 1
        self.step_sizes = np.repeat([0.04, 0.02], [self.n_steps, self.n_steps - 1])

    def initial(self, thresholds: Array) -> Array:
        return np.hstack([thresholds, np.tile(self._inner, (len(thresholds), 1))])

    def bounds(self, blur: float) -> tuple[Array, Array]:
        counts = [self.n_steps, self.n_steps - 1]
        return np.repeat([-1e3, 1e-6], counts), np.repeat([1e3, 1], counts)

    def thresholds(self, parameters: Array) -> Array:
        return parameters[:, : self.n_steps]

    def noisy_heights(
        self, parameters: Array, drive: Array, spread: Array, blur: float
    ) -> NoisyHeights:
        # A hard step has no gradient, so it is blurred as if by a little more drive noise.
        count, rows = self.n_steps, np.arange(len(drive))[:, None]
        order = np.hstack(
            [parameters[:, :count].argsort(axis=1), count + parameters[:, count:].argsort(axis=1)]
        )
        ordered, width = parameters[rows, order], np.hypot(spread, blur)
        score = (drive[:, None] - ordered[:, :count, None]) / width[:, None, None]
        share = -np.diff(ndtr(score), axis=1, prepend=1, append=0)
        height = np.hstack([np.zeros_like(rows), ordered[:, count:], np.ones_like(rows)])

        def back(by_share: Array, by_height: Array) -> tuple[Array, Array, Array]:
            density = np.exp(-np.minimum(score**2, 200) / 2) / np.sqrt(2 * np.pi)
            by_drive = np.diff(by_share, axis=1) * density / width[:, None, None]
            by_parameters = np.empty_like(parameters)
            by_parameters[rows, order] = np.hstack([-by_drive.sum(axis=2), by_height[:, 1:-1, 0]])
            by_spread = -(by_drive * score).sum(axis=(1, 2)) * spread / width
            return by_drive.sum(axis=1), by_parameters, by_spread

        return NoisyHeights(np.maximum(share, 0), height[..., None], back)

    def curve(
        self, parameters: Array, unit: float, floor: float, amplitude: float
    ) -> tuple[Curve, float, float]:
        thresholds = np.sort(parameters[: self.n_steps]) * unit
        levels = np.array([0, *np.sort(parameters[self.n_steps :]), 1])
        last = np.append(np.diff(thresholds) > 0, True)  # Of several steps at one threshold.
        thresholds, levels = thresholds[last], np.append(0, levels[1:][last])
        rises = np.diff(levels) > _LEAST_RISE
        rates = floor + amplitude * np.concatenate([[0], levels[1:][rises][:-1], [1]])
        return Staircase(thresholds[rises], rates), unit, 0.0

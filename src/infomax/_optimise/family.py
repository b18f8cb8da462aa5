"""The families of curves that a search may choose from: of a free shape, or of a given one."""

from dataclasses import replace

import numpy as np

from .._core import checks
from .._core.errors import InputError
from ..tuning import FAMILIES, Clipped, Curve, as_curve
from ..tuning._clipped import probe_drives
from .limits import Limits

_FREE_SHAPES = ("staircase", "smooth", "equalizer", "binary")


def free_shape(family: object) -> str | None:
    """Return which of `_FREE_SHAPES` `family` names, or None if it stands for anything else."""
    if not isinstance(family, str):
        return None
    known = dict.fromkeys([*_FREE_SHAPES, *FAMILIES])
    name = checks.choice(checks.canonical(family), "family", known)
    return "smooth" if name == "spline" else name if name in _FREE_SHAPES else None


class Family:
    """Copies of a curve's shape, scaled up from `min_rate`, that saturate at any limit they reach.

    Attributes:
        shape: The curve with no baseline, and an amplitude of ±1.
        bottom: The infimum of `shape`, found by probing if the curve does not declare it.
        top: Its supremum.
        centre: The drive about which `shape` changes.
        breadth: The scale of drives over which it does.
    """

    def __init__(self, curve: object, limits: Limits) -> None:
        given = as_curve(curve)
        self.shape = replace(given, amplitude=np.sign(given.amplitude), baseline=0)
        self.limits, self.centre, self.breadth = limits, 0.0, 1.0
        drives = probe_drives(self.shape)
        heights = self.shape(drives)
        if not heights.min() < heights.max():
            raise InputError("The family's curve is constant, so it can carry no information.")
        self.bottom, self.top = self.shape.rate_range
        if self.shape.turns is None:  # Bounded, if its extremes stop growing with the drive.
            near = heights[np.abs(drives) < 1e6].clip(-1e100, 1e100)
            slack = 1e-4 * np.ptp(near.clip(-1e6, 1e6))
            if heights.min() >= near.min() - slack:
                self.bottom = float(heights.min())
            if heights.max() <= near.max() + slack:
                self.top = float(heights.max())
        travel = np.append(0, np.abs(np.diff(heights.clip(-1e100, 1e100))).cumsum())
        if travel[-1] / 20 < self.top - self.bottom < np.inf:  # A periodic shape has no centre.
            first, last = drives[np.searchsorted(travel, travel[-1] * np.array([0.2, 0.8]))]
            self.centre, self.breadth = (first + last) / 2, max((last - first) / 2, 1e-5)

    @property
    def max_amplitude(self) -> float:
        """The amplitude at which a bounded shape spans the limits; infinite for any other."""
        if self.top - self.bottom == np.inf:
            return np.inf
        return (self.limits.max_rate - self.limits.min_rate) / (self.top - self.bottom)

    def curve(self, amplitude: float, offset: float = 0.0) -> Curve:
        """Return `min_rate` + `amplitude` × (shape − bottom), with `offset` if it has none."""
        low, high = self.limits.min_rate, self.limits.max_rate
        baseline = low - amplitude * (self.bottom if self.bottom > -np.inf else offset)
        curve = replace(self.shape, amplitude=amplitude * self.shape.amplitude, baseline=baseline)
        bottom, top = curve.rate_range
        rounding = 1e-15 * (abs(baseline) + abs(low) + (abs(high) if high < np.inf else 0))
        inside = low - rounding <= bottom and top <= high + rounding
        return curve if inside else Clipped(curve, low, high)

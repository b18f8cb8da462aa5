"""A curve that saturates at limits on the rate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import HUGE
from ._curve import Curve
from ._function import as_curve

_MOST_CROSSINGS = 100  # Of each limit. A periodic curve crosses it without end.


def probe_drives(curve: Curve) -> Array:
    """Return drives on every scale from 1e-6 to 1e9, and those where `curve` turns or breaks."""
    turns = np.empty(0) if curve.turns is None else curve.turns
    return np.unique(np.r_[1e-5 * np.sinh(np.linspace(-33, 33, 1321)), turns, curve.breaks])


@dataclass(frozen=True, eq=False, repr=False)
class Clipped(Curve):
    """`curve`, held at `low` where it would fall below and at `high` where it would rise above."""

    is_clipped = True
    curve: Curve
    low: float = -np.inf
    high: float = np.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = (float(checks.numeric(end, "A clipping rate")) for end in (self.low, self.high))
        if not low < high:
            raise InputError(f"low ({low:g}) must be below high ({high:g}).")
        self._set(curve=as_curve(self.curve), low=low, high=high)

    @cached_property
    def breaks(self) -> Array:
        from scipy.optimize import brentq

        drives, found = probe_drives(self.curve), list(self.curve.breaks)
        rates = self.curve(drives)
        for limit, beyond in ((self.low, rates < self.low), (self.high, rates > self.high)):

            def distance(u: float, limit: float = limit) -> float:
                return float(np.arcsinh(np.clip(self.curve(u) - limit, -HUGE, HUGE)))

            for i in np.flatnonzero(np.diff(beyond))[:_MOST_CROSSINGS]:
                found.append(brentq(distance, drives[i], drives[i + 1], xtol=1e-18, disp=False))
        return np.unique(found)

    @property
    def turns(self) -> Array | None:
        return self.curve.turns

    @property
    def shape_range(self) -> tuple[float, float]:
        low, high = np.clip(self.curve.rate_range, self.low, self.high)
        return float(low), float(high)

    def shape(self, u: Array, order: int) -> Array:
        rates = self.curve(u)
        clipped = np.clip(rates, self.low, self.high)
        return np.where(rates == clipped, self.curve.derivative(u, order), 0) if order else clipped

"""Tuning curves given by a table of points."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from ._curve import Curve


def _increasing(value: object, name: str) -> Array:
    points = checks.finite(value, name, [1])
    if (np.diff(points) <= 0).any():
        index = int(np.argmax(np.diff(points) <= 0)) + 1
        raise InputError(f"{name} must increase strictly, but do not at index {index}; sort them.")
    return points


def _reversals(values: Array) -> Array:
    """Return the index of each step that goes the other way than the last step that moved."""
    steps = np.sign(np.diff(values))
    moving = np.flatnonzero(steps)
    return moving[1:][np.diff(steps[moving]) != 0]


@dataclass(frozen=True, eq=False, repr=False)
class Spline(Curve):
    """A cubic spline through (`knots`, `values`) that is monotone between knots and flat outside.

    Monotone values give a monotone curve. `slopes` at the knots are optional, and are limited
    to what keeps each piece monotone.
    """

    name = "spline"
    knots: Array
    values: Array
    slopes: Array | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(knots=_increasing(self.knots, "knots"))
        if len(self.knots) < 2:
            raise InputError("A spline needs at least two knots.")
        for name in ("values",) if self.slopes is None else ("values", "slopes"):
            column = checks.finite(getattr(self, name), name, [1])
            if len(column) != len(self.knots):
                raise InputError(f"There are {len(self.knots)} knots but {len(column)} {name}.")
            self._set(**{name: column})

    @cached_property
    def _pieces(self) -> Any:
        from scipy.interpolate import CubicHermiteSpline, PchipInterpolator

        if self.slopes is None:
            with np.errstate(over="ignore"):  # Its harmonic mean of tiny slopes is then just 0.
                return PchipInterpolator(self.knots, self.values)
        # A cubic is monotone if its end slopes lie between 0 and three times its secant.
        steepest = np.pad(3 * np.diff(self.values) / np.diff(self.knots), 1, mode="edge")
        low = np.minimum(np.maximum(steepest[:-1], steepest[1:]), 0)
        high = np.maximum(np.minimum(steepest[:-1], steepest[1:]), 0)
        return CubicHermiteSpline(self.knots, self.values, np.clip(self.slopes, low, high))

    @property
    def breaks(self) -> Array:
        return self.knots

    @property
    def turns(self) -> Array:
        return self.knots[_reversals(self.values)]

    @cached_property
    def shape_range(self) -> tuple[float, float]:
        return float(self.values.min()), float(self.values.max())

    def shape(self, u: Array, order: int) -> Array:
        inside = np.clip(u, self.knots[0], self.knots[-1])
        value = self._pieces(inside, order)
        return np.clip(value, *self.shape_range) if order == 0 else np.where(inside == u, value, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Staircase(Curve):
    """A curve that holds each of `levels` in turn, and takes the next at each of `thresholds`."""

    name = "staircase"
    thresholds: Array
    levels: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        steps = checks.numeric(self.thresholds, "thresholds")
        steps = _increasing(np.atleast_1d(steps), "thresholds") if steps.size else np.empty(0)
        self._set(thresholds=steps, levels=checks.finite(self.levels, "levels", [1]))
        if len(self.levels) != len(steps) + 1:
            raise InputError(
                f"{len(steps)} thresholds need {len(steps) + 1} levels, not {len(self.levels)}."
            )

    @property
    def is_stepped(self) -> bool:
        return True

    @property
    def breaks(self) -> Array:
        return self.thresholds

    @property
    def turns(self) -> Array:
        return self.thresholds[_reversals(self.levels)]

    @property
    def shape_range(self) -> tuple[float, float]:
        return float(self.levels.min()), float(self.levels.max())

    def shape(self, u: Array, order: int) -> Array:
        if order:
            return np.zeros_like(u)
        return self.levels[np.searchsorted(self.thresholds, u, side="right")]

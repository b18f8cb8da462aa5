"""Tuning curves given by a formula."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

from .._core import checks
from .._core.checks import Array
from ._curve import Curve


def _logistic(u: Array, order: int) -> Array:
    if order == 0:
        with np.errstate(over="ignore"):  # As exact as SciPy's expit, and several times faster.
            return 1 / (1 + np.exp(-u))
    tail = np.exp(-np.abs(u))  # s (1 − s) would lose every digit in the upper tail.
    slope = tail / (1 + tail) ** 2
    if order == 1:
        return slope
    return slope * (-np.tanh(u / 2) if order == 2 else 1 - 6 * slope)


def _log_logistic_slope(u: Array) -> Array:
    return -np.abs(u) - 2 * np.log1p(np.exp(-np.abs(u)))


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Curve):
    """f(u) = u."""

    name = "linear"
    is_linear = True

    def shape(self, u: Array, order: int) -> Array:
        return u if order == 0 else np.full_like(u, order == 1)


@dataclass(frozen=True, eq=False, repr=False)
class Logistic(Curve):
    """f(u) = 1 / (1 + exp(−u))."""

    name = "logistic"
    shape_range = (0.0, 1.0)

    def shape(self, u: Array, order: int) -> Array:
        return _logistic(u, order)

    def log_shape_slope(self, u: Array) -> Array:
        return _log_logistic_slope(u)


@dataclass(frozen=True, eq=False, repr=False)
class Tanh(Curve):
    """f(u) = tanh u."""

    name = "tanh"
    shape_range = (-1.0, 1.0)

    def shape(self, u: Array, order: int) -> Array:
        return np.tanh(u) if order == 0 else 2 ** (order + 1) * _logistic(2 * u, order)

    def log_shape_slope(self, u: Array) -> Array:
        return np.log(4) + _log_logistic_slope(2 * u)


@dataclass(frozen=True, eq=False, repr=False)
class Softplus(Curve):
    """f(u) = log(1 + exp u)."""

    name = "softplus"
    shape_range = (0.0, np.inf)

    def shape(self, u: Array, order: int) -> Array:
        if order == 0:
            return np.maximum(u, 0) + np.log1p(np.exp(-np.abs(u)))
        return _logistic(u, order - 1)

    def log_shape_slope(self, u: Array) -> Array:
        return -self.shape(-u, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Rectifier(Curve):
    """f(u) = max(u, 0)."""

    name = "rectifier"
    shape_range = (0.0, np.inf)

    @property
    def breaks(self) -> Array:
        return np.zeros(1)

    def shape(self, u: Array, order: int) -> Array:
        return np.maximum(u, 0) if order == 0 else (u > 0) * np.full_like(u, order == 1)


@dataclass(frozen=True, eq=False, repr=False)
class Bump(Curve):
    """f(u) = exp(−u² / 2). The weight sets its width, and the bias its centre."""

    name = "bump"
    shape_range = (0.0, 1.0)

    @property
    def turns(self) -> Array:
        return np.zeros(1)

    def shape(self, u: Array, order: int) -> Array:
        u = np.clip(u, -40, 40)  # Beyond this the value is 0, and u³ could overflow.
        value = np.exp(-u * u / 2)
        if order == 0:
            return value
        return value * (-u if order == 1 else u * u - 1 if order == 2 else u * (3 - u * u))

    def log_shape_slope(self, u: Array) -> Array:
        return np.log(np.abs(u)) - u * u / 2


@dataclass(frozen=True, eq=False, repr=False)
class NakaRushton(Curve):
    """f(u) = uᵖ / (1 + uᵖ) for u > 0 and 0 otherwise, where p is `exponent`."""

    name = "naka_rushton"
    shape_range = (0.0, 1.0)
    exponent: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(exponent=checks.positive(self.exponent, "exponent"))

    @property
    def breaks(self) -> Array:
        return np.zeros(1)

    def shape(self, u: Array, order: int) -> Array:
        # The curve is a logistic of p log u, so the chain rule gives its derivatives.
        p, safe = self.exponent, np.where(u > 0, u, 1)
        v = p * np.log(safe)
        chain = ({0: 1}, {1: 1}, {1: -1, 2: 1}, {1: 2, 2: -3, 3: 1})[order]
        value = sum(factor * p**k * _logistic(v, k) for k, factor in chain.items())
        for _ in range(order):
            value = value / safe
        return np.where(u > 0, value, 0)


@dataclass(frozen=True, eq=False, repr=False)
class Polynomial(Curve):
    """f(u) = c₀ + c₁u + c₂u² + …, with `coefficients` from the constant upwards."""

    name = "polynomial"
    coefficients: Array

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(coefficients=checks.finite(self.coefficients, "coefficients", [1]))

    @property
    def turns(self) -> Array:
        roots = polynomial.polyroots(polynomial.polyder(self.coefficients))
        return np.unique(roots.real[np.abs(roots.imag) <= 1e-9 * np.abs(roots)])

    @property
    def shape_range(self) -> tuple[float, float]:
        c = polynomial.polytrim(self.coefficients)
        if len(c) == 1:
            return float(c[0]), float(c[0])
        ends = np.copysign(np.inf, [c[-1], c[-1] * (-1) ** (len(c) - 1)])
        values = np.append(ends, self.shape(self.turns, 0))
        return float(values.min()), float(values.max())

    def shape(self, u: Array, order: int) -> Array:
        return polynomial.polyval(u, polynomial.polyder(self.coefficients, order))

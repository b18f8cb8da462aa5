"""Tuning curves: the function f in n = f(Ax + b) + Bη.

Every curve takes `amplitude=` and `baseline=`, and is `baseline + amplitude × shape(u)`.
"""

from ._clipped import Clipped
from ._curve import FAMILIES, Curve
from ._formulas import (
    Bump,
    Linear,
    Logistic,
    NakaRushton,
    Polynomial,
    Rectifier,
    Softplus,
    Tanh,
)
from ._function import Function, as_curve
from ._piecewise import Spline, Staircase

__all__ = [
    "FAMILIES",
    "Bump",
    "Clipped",
    "Curve",
    "Function",
    "Linear",
    "Logistic",
    "NakaRushton",
    "Polynomial",
    "Rectifier",
    "Softplus",
    "Spline",
    "Staircase",
    "Tanh",
    "as_curve",
]

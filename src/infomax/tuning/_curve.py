"""What every tuning curve provides."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.results import Frozen

FAMILIES: dict[str, type["Curve"]] = {}
"""Every curve that has a name. Subclassing `Curve` with a `name` adds to it."""


@dataclass(frozen=True, eq=False)
class Curve(Frozen):
    """A tuning curve, `baseline + amplitude × shape(u)`.

    A new curve is a frozen dataclass that sets `name` and defines `shape`. It overrides
    `shape_range`, `breaks` and `turns` unless it is unbounded, smooth and monotone.
    """

    name: ClassVar[str] = ""
    amplitude: float = field(default=1.0, kw_only=True)
    baseline: float = field(default=0.0, kw_only=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__dict__.get("name"):
            FAMILIES[cls.name] = cls

    def __post_init__(self) -> None:
        self._set(
            amplitude=checks.number(self.amplitude, "amplitude"),
            baseline=checks.number(self.baseline, "baseline"),
        )

    def shape(self, u: Array, order: int) -> Array:
        """Return the unscaled curve (`order` 0) or its derivative of order 1, 2 or 3."""
        raise NotImplementedError

    def log_shape_slope(self, u: Array) -> Array:
        """Return `log|shape′|`. Curves whose slope underflows in their tails override this."""
        return np.log(np.abs(self.shape(u, 1)))

    @property
    def shape_range(self) -> tuple[float, float]:
        """The infimum and supremum of `shape`, infinite where unbounded or unknown."""
        return -np.inf, np.inf

    @property
    def breaks(self) -> Array:
        """The drives at which the curve or one of its derivatives jumps."""
        return np.empty(0)

    @property
    def turns(self) -> Array | None:
        """The drives between which the curve is monotone, or None if they are unknown."""
        return np.empty(0)

    @property
    def corners(self) -> Array:
        """The drives at which the curve is known to break or turn."""
        return np.append(self.breaks, [] if self.turns is None else self.turns)

    @property
    def is_invertible(self) -> bool:
        """Whether the curve is known to be smooth and monotone, so that a rate tells its drive."""
        return self.turns is not None and not self.corners.size

    @property
    def is_stepped(self) -> bool:
        """Whether the curve is constant between its `breaks`."""
        return False

    @property
    def is_linear(self) -> bool:
        """Whether the curve is known to be a straight line."""
        return False

    @property
    def is_clipped(self) -> bool:
        """Whether the curve is another one that is cut off at limits on the rate."""
        return False

    def extended(self) -> "Curve":
        """Return a curve that can also be tried at drives for which this one is not defined."""
        return self

    def __call__(self, u: ArrayLike) -> Array:
        """Return the rate at drive `u`."""
        return self.derivative(u, 0)

    def derivative(self, u: ArrayLike, order: int = 1) -> Array:
        """Return f, f′, f″ or f‴ at `u`, for `order` 0 to 3."""
        if order not in (0, 1, 2, 3):
            raise InputError(f"order must be 0, 1, 2 or 3, not {order!r}.")
        value = self.amplitude * self.shape(np.asarray(u, dtype=float), order)
        return value + self.baseline if order == 0 and self.baseline else value

    def log_slope(self, u: ArrayLike) -> Array:
        """Return `log|f′(u)|`, which stays finite far into a saturating tail."""
        with np.errstate(divide="ignore"):
            return np.log(abs(self.amplitude)) + self.log_shape_slope(np.asarray(u, dtype=float))

    @property
    def rate_range(self) -> tuple[float, float]:
        """The infimum and supremum of the rate."""
        if self.amplitude == 0:
            return self.baseline, self.baseline
        low, high = sorted(self.baseline + self.amplitude * end for end in self.shape_range)
        return low, high

    def __repr__(self) -> str:
        def show(value: object) -> str:
            if isinstance(value, np.ndarray):
                return np.array2string(value, precision=4, threshold=8, separator=", ")
            return f"{value:.6g}" if isinstance(value, float) else repr(value)

        usual = {"amplitude": 1, "baseline": 0}
        shown = [
            f"{name}={show(value)}"
            for name, value in self._fields().items()
            if value is not None and not (name in usual and value == usual[name])
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

"""A user's own function as a tuning curve, and whatever else may stand for a curve."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import HUGE
from ._curve import FAMILIES, Curve

# Central differences of fourth order for the first three derivatives, at offsets −3 … 3.
_STENCILS = np.array(
    [
        np.array([0, 1, -8, 0, 8, -1, 0]) / 12,
        np.array([0, -1, 16, -30, 16, -1, 0]) / 12,
        np.array([1, -8, 13, 0, -13, 8, -1]) / 8,
    ]
)
_STEPS = 0.19 / 4.1 ** np.arange(14)  # Odd ratios, so that no period of the function matches two.


@dataclass(frozen=True, eq=False, repr=False)
class Function(Curve):
    """Any vectorised function of the drive.

    `derivatives` may hold f′, f″ and f‴, in that order. The others come from finite differences.
    """

    function: Callable[[Array], Array]
    derivatives: tuple[Callable[[Array], Array], ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.function, np.vectorize) and self.function.otypes is None:
            # NumPy would take the type from the first rate, so that a 0 there rounds all others.
            self._set(function=np.vectorize(self.function.pyfunc, otypes=[float]))
        drives = np.array([0.31, 0.73, 0.52, 0.97, 0.11])
        try:
            among, alone = self._evaluate(drives, 0)[1:3], self._evaluate(drives[1:3], 0)
        except Exception:  # It need not be defined here. Any fault shows where it is used.
            return
        if not np.allclose(among, alone, rtol=1e-5, atol=0, equal_nan=True):
            raise InputError(
                "The tuning function must give one rate for each drive, whatever the other drives "
                "are; do not normalise by their mean or maximum, or draw noise in it."
            )

    @property
    def turns(self) -> None:
        return None

    def extended(self) -> Curve:
        return dataclasses.replace(self, function=_Extended(self.function))

    def shape(self, u: Array, order: int) -> Array:
        if order > len(self.derivatives):
            return self._differentiate(u.ravel(), order).reshape(u.shape)
        value = self._evaluate(u, order).astype(float)
        if np.isnan(value).any():
            raise InputError(
                f"The tuning function gives NaN at drive {u[np.isnan(value)][0]:g}; "
                "define it for every drive that the stimulus can produce."
            )
        return value

    def _evaluate(self, u: Array, order: int) -> Array:
        function = (self.function, *self.derivatives)[order]
        try:
            with np.errstate(all="ignore"):  # 1 / (1 + exp(−u)) overflows to the right answer.
                value = function(u.flatten())  # A copy, in case the function writes to it.
            value = checks.numeric(value, "The result")
            return np.broadcast_to(value, u.size).reshape(u.shape)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The tuning function must map an array of drives to as many rates ({error}); "
                "write it with NumPy, or wrap it in numpy.vectorize."
            ) from error

    @np.errstate(all="ignore")
    def _differentiate(self, u: Array, order: int) -> Array:
        """Shrink the step at each point until rounding outweighs what a smaller one could gain."""
        stencil = _STENCILS[order - 1]
        offsets, weights = np.flatnonzero(stencil) - 3, stencil[stencil != 0]
        best, last = np.full_like(u, np.nan), np.full_like(u, np.nan)
        least = np.full_like(u, np.inf)
        active = np.arange(len(u))
        for relative_step in _STEPS:
            at = u[active]
            step = relative_step * np.maximum(np.abs(at), 1)
            values = self._evaluate(at + step * offsets[:, None], 0)
            estimate = weights @ values / step**order
            unit = 2e-7 if values.dtype == np.float32 else 4e-16
            rounding = unit * (np.abs(weights) @ np.abs(values)) / step**order
            error = np.abs(estimate - last[active]) + rounding
            better = error < least[active]
            best[active[better]], least[active[better]] = estimate[better], error[better]
            last[active] = estimate
            settled = least[active] <= np.maximum(4 * rounding, 1e-9 * np.abs(estimate))
            active = active[~settled]
            if not active.size:
                break
        # At the edge of the function's domain no central difference exists.
        return np.nan_to_num(best, nan=0.0)


@dataclass(frozen=True)
class _Extended:
    """A function that gives 0 where it is undefined, as a square root is below 0."""

    function: Callable[[Array], Array]

    def __call__(self, drive: Array) -> Array:
        return np.nan_to_num(self.function(drive), posinf=HUGE, neginf=-HUGE)


def as_curve(tuning: object) -> Curve:
    """Return the curve that a name, a curve or a vectorised function stands for."""
    if isinstance(tuning, Curve):
        return tuning
    if isinstance(tuning, str):
        tuning = FAMILIES[checks.choice(checks.canonical(tuning), "tuning", FAMILIES)]
    if isinstance(tuning, type) and issubclass(tuning, Curve):
        needed = [f.name for f in dataclasses.fields(tuning) if f.default is dataclasses.MISSING]
        if needed:
            raise InputError(
                f"This curve needs parameters: im.tuning.{tuning.__name__}({', '.join(needed)})."
            )
        return tuning()
    if callable(tuning):
        return Function(tuning)
    raise InputError(
        f"tuning must be a name, a curve of im.tuning or a vectorised function, not {tuning!r}."
    )

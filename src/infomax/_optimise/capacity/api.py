"""`capacity` and its result: check the request, search, and report in bits."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core import checks
from ..._core.checks import Array
from ..._core.errors import ConvergenceWarning, InputError, warn
from ..._core.progress import Progress
from ..._core.results import LN2, Result
from ...noise import Gaussian, Noise, as_noise
from ..limits import Limits, checked_limits
from .search import search, span, useful_top

# The default gaps in bits, as the manual gives them. On a wide range the finer takes far longer.
_NARROW_TOL, _WIDE_TOL, _WIDE_SPAN = 1e-6, 1e-4, 200
_FINEST_TOL = 1e-13  # In nats. The sums are no more exact than this.
_WIDEST_BOUNDED = 1e4  # Deviations. Beyond it, scaling the noise loosens a bound by under 1e-3.


@dataclass(frozen=True, eq=False, repr=False)
class Capacity(Result):
    """The capacity of a noise model under limits on the rate. Every amount is in bits.

    Attributes:
        bits: The information that `levels` carry when used with `probabilities`.
        gap: The true capacity, over all rates within the limits, is at most `bits` + `gap`.
        levels: The rates to use, in increasing order.
        probabilities: How often to use each.
        converged: False if `gap` is larger than was asked for.
    """

    bits: float
    gap: float
    levels: Array
    probabilities: Array
    converged: bool

    def __post_init__(self) -> None:
        self._set(levels=np.asarray(self.levels), probabilities=np.asarray(self.probabilities))

    @property
    def nats(self) -> float:
        """The capacity in nats."""
        return self.bits * LN2

    @property
    def upper(self) -> float:
        """What no distribution of rates within the limits can exceed."""
        return self.bits + self.gap

    def _summary(self) -> list[str]:
        def show(values: Array) -> str:
            return np.array2string(values, 200, threshold=12, formatter={"all": "{:.4g}".format})

        return [
            f"Capacity: {self.bits:.7g} bits (at most {self.gap:.2g} below the optimum)",
            f"{len(self.levels):,} levels: {show(self.levels)}",
            f"Probabilities: {show(self.probabilities)}",
            *([] if self.converged else ["Did not converge"]),
        ]


def capacity(
    noise: Any,
    *,
    min_rate: float = 0,
    max_rate: float | None = None,
    mean_rate: float | None = None,
    tol: float | None = None,
    progress: bool | None = None,
) -> Capacity:
    """Find the distribution of rates that carries the most information through `noise`.

    Args:
        noise: A model of `im.noise`. A bare number is the deviation of Gaussian noise.
        min_rate: The lowest rate.
        max_rate: The highest rate.
        mean_rate: The most that the rate may average. Give this, `max_rate` or both.
        tol: The largest gap to accept, in bits. By default 1e-6, or 1e-4 where the rates span
            more than 200 noise deviations.
        progress: Whether to show progress. By default, on a terminal or in a notebook.

    Returns:
        The capacity, a bound on its distance from the optimum, and the levels that reach it.

    Raises:
        InputError: If the limits are absent or cannot be met, or if information has no maximum
            within them, as without noise.
    """
    model = one_neuron_noise(noise)
    limits = checked_limits(model, min_rate, max_rate, mean_rate)
    result = solve_capacity(model, limits, tol, progress)
    if not result.converged:
        warn(
            f"The search for the capacity stopped at a gap of {result.gap:.2g} bits, which still "
            "bounds its error; ask for a larger tol.",
            ConvergenceWarning,
        )
    return result


def one_neuron_noise(noise: object) -> Noise:
    """Return the noise of a single neuron, or say why no optimum can be found for it."""
    model = as_noise(noise)
    if model.n_neurons not in (None, 1):
        raise InputError(
            f"noise is for {model.n_neurons} neurons; give that of one, such as noise.neuron(0)."
        )
    model = model.neuron(0)
    if model.is_noiseless:
        raise InputError("Without noise, information has no maximum; give a noise level above 0.")
    return model


def solve_capacity(
    noise: Noise, limits: Limits, tol: float | None = None, progress: bool | None = False
) -> Capacity:
    """Return the capacity for checked arguments, without warning if it misses `tol`."""
    if noise.is_additive and (shift := limits.min_rate):
        # The noise is the same at every rate, and a large offset would only cost digits.
        from_zero = Limits(0.0, limits.room, limits.budget)
        result = solve_capacity(noise, from_zero, tol, progress)
        return replace(result, levels=np.minimum(result.levels + shift, limits.max_rate))
    if tol is None:
        wide = span(noise, limits.min_rate, useful_top(noise, limits, _NARROW_TOL)) > _WIDE_SPAN
        tol = _WIDE_TOL if wide else _NARROW_TOL
    tol = checks.positive(tol, "tol")
    with Progress("Capacity", progress) as bar:
        found = search(noise, limits, max(tol * LN2, _FINEST_TOL), bar)
    levels = noise.unstabilise(found.positions)
    for limit in (limits.min_rate, limits.max_rate):
        levels[found.positions == noise.stabilise(np.array(limit))] = limit
    levels, gap = levels.clip(limits.min_rate, limits.max_rate), found.shortfall / LN2
    return Capacity(max(found.nats, 0) / LN2, gap, levels, found.probabilities, gap <= tol)


def capacity_bound(noise: Noise, limits: Limits) -> float:
    """Return an upper bound on the capacity in bits, for Gaussian noise however small."""
    width = span(noise, limits.min_rate, min(limits.max_rate, limits.mean_rate))
    if noise.is_additive and width > _WIDEST_BOUNDED:
        # Dividing Gaussian noise by k adds at most log k, whatever the input.
        coarser = width / _WIDEST_BOUNDED
        louder = Gaussian(noise.additive_factor(1).item() * coarser)
        return solve_capacity(louder, limits).upper + float(np.log2(coarser))
    return solve_capacity(noise, limits).upper

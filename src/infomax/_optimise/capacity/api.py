"""Check the request, search, and report the capacity in bits."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._core import checks
from ..._core.errors import ConvergenceWarning, InputError, warn
from ..._core.progress import Progress
from ..._core.results import LN2
from ...noise import Gaussian, Noise, as_noise
from ..limits import Limits, checked_limits
from .reach import span, useful_top
from .result import Capacity
from .search import search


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
        InputError: If the limits are absent or cannot be met, or there is no noise.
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
    if isinstance(noise, Gaussian) and (shift := limits.min_rate):
        # The noise is the same at every rate, and a large offset would only cost digits.
        from_zero = Limits(0.0, limits.max_rate - shift, limits.mean_rate - shift)
        result = solve_capacity(noise, from_zero, tol, progress)
        return replace(result, levels=np.minimum(result.levels + shift, limits.max_rate))
    if tol is None:
        wide = span(noise, limits.min_rate, useful_top(noise, limits, 1e-6)) > 200
        tol = 1e-4 if wide else 1e-6
    tol = checks.positive(tol, "tol")
    with Progress("Capacity", progress) as bar:
        found = search(noise, limits, max(tol * LN2, 1e-13), bar)
    levels = noise.unstabilise(found.positions)
    for limit in (limits.min_rate, limits.max_rate):
        levels[found.positions == noise.stabilise(np.array(limit))] = limit
    levels, gap = levels.clip(limits.min_rate, limits.max_rate), found.shortfall / LN2
    return Capacity(max(found.nats, 0) / LN2, gap, levels, found.probabilities, gap <= tol)


def capacity_bound(noise: Noise, limits: Limits) -> float:
    """Return an upper bound on the capacity in bits, for Gaussian noise however small."""
    width = span(noise, limits.min_rate, min(limits.max_rate, limits.mean_rate))
    if isinstance(noise, Gaussian) and width > 1e4:
        # Dividing Gaussian noise by k adds at most log k, whatever the input.
        coarser = width / 1e4
        return solve_capacity(Gaussian(noise.sd * coarser), limits).upper + float(np.log2(coarser))
    return solve_capacity(noise, limits).upper

"""Check the request, search each polarity, and report the best curve with its gap."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import entr

from ..._core import checks
from ..._core.checks import Seed
from ..._core.errors import ConvergenceWarning, InputError, warn
from ..._core.progress import Progress
from ..._core.results import LN2, Information
from ..._encoder import Encoder
from ..._measure.api import information
from ...stimuli import Stimulus, as_stimulus
from ...tuning import Clipped
from ..capacity import capacity_bound, one_neuron_noise, solve_capacity
from ..family import Family, free_shape
from ..limits import checked_limits
from ..optimum import Optimum
from .equalizer import equalizer
from .free import best_rates
from .parametric import parametric
from .smooth import smooth
from .staircase import binary, exact_staircase
from .task import Found, Task

_SIGNS: dict[object, tuple[int, ...]] = {
    None: (1, -1),
    **dict.fromkeys(("on", "rising", 1), (1,)),
    **dict.fromkeys(("off", "falling", -1), (-1,)),
}


def optimal_tuning(
    stimulus: Any,
    noise: Any,
    *,
    min_rate: float = 0,
    max_rate: float | None = None,
    mean_rate: float | None = None,
    family: Any = None,
    monotone: bool = True,
    polarity: str | int | None = None,
    max_slope: float | None = None,
    input_noise: float = 0,
    drive_noise: float = 0,
    tol: float | None = None,
    rng: Seed = 0,
    progress: bool | None = None,
) -> Optimum:
    """Find the tuning curve that carries the most information about a stimulus.

    Args:
        stimulus: Of one dimension: a SciPy distribution, an object of `im.stimuli`, or samples.
        noise: A model of `im.noise`. A bare number is the deviation of Gaussian noise.
        min_rate: The lowest rate.
        max_rate: The highest rate.
        mean_rate: The most that the rate may average. Give this, `max_rate` or both.
        family: By default any curve, and the best is a staircase. Otherwise "smooth" (a monotone
            spline of limited slope), "equalizer" (the best as noise vanishes), "binary", or a
            name, curve or function as for `Encoder`, whose gain, threshold and amplitude are
            optimised. A curve that would cross a limit saturates there.
        monotone: False lets a staircase rise and fall, which can help on a discrete stimulus.
        polarity: "on" (or "rising") for a positive weight, "off" (or "falling") for a negative
            one. By default the better, and "on" if they tie or for the equalizer.
        max_slope: For "smooth", in rate per unit of the stimulus. By default, twice the
            equalizer's steepest.
        input_noise: The deviation of Gaussian noise added to the stimulus.
        drive_noise: The deviation of Gaussian noise added to the drive. The weight is ±1 unless
            the family's gain is optimised.
        tol: The largest gap of the underlying `capacity` to accept, in bits.
        rng: A seed or generator, for the starts of the search on a discrete stimulus.
        progress: Whether to show progress. By default, on a terminal or in a notebook.

    Returns:
        The encoder, its true information, and a `gap` that bounds how much more any curve of any
        family could carry within the limits.

    Raises:
        InputError: If the limits are absent or cannot be met, or an argument does not apply.
    """
    law, model = _checked_stimulus(stimulus), one_neuron_noise(noise)
    limits = checked_limits(model, min_rate, max_rate, mean_rate)
    kind = _checked_kind(family, monotone, max_slope)
    shape = None if kind else Family(family, limits)
    signs = _checked_signs(polarity)[: 1 if kind == "equalizer" else 2]
    slope = None if max_slope is None else checks.positive(max_slope, "max_slope")
    tol = None if tol is None else checks.positive(tol, "tol")
    blurs = [
        float(checks.non_negative(value, name, [0]))
        for name, value in (("input_noise", input_noise), ("drive_noise", drive_noise))
    ]
    generator = checks.generator(rng)
    best = solve_capacity(model, limits, tol, progress) if kind == "staircase" else None

    def search(task: Task) -> Found:
        if shape:
            return parametric(task, shape, bar)
        if best:
            return exact_staircase(task, best) or best_rates(task, best, monotone, generator, bar)
        if kind == "smooth":
            return smooth(task, slope)
        return binary(task) if kind == "binary" else equalizer(task)

    results: list[tuple[Task, Found, int]] = []
    with Progress("Tuning curve", progress) as bar:
        for sign in signs:
            task = Task(law.project(sign) or law, model, limits, *blurs)
            results.append((task, task.within_budget(search(task)), sign))
            if (
                kind in ("staircase", "binary")
                and not task.blur()
                and not task.law.atoms[0][:, 0].size
            ):
                break  # Either polarity can give the rates any distribution.
    if len(results) > 1:
        rising, falling = (task.nats(found) for task, found, _ in results)
        results = results[bool(falling > rising + 1e-6 * min(rising, 1)) :]
    task, found, sign = results[0]

    encoder = task.encoder(found, sign)
    measured = information(encoder, law)
    if law.sampled():
        measured = _allowing_for_fit(measured, task.nats(found) / LN2)
    ceiling = min(best.upper if best else capacity_bound(model, limits), _available(task, measured))
    if not found.converged:
        warn("The search for the best curve stopped early; `gap` still holds.", ConvergenceWarning)
    notes = ("The curve saturates at the limits.",) * isinstance(found.curve, Clipped)
    gap, converged = max(ceiling - measured.lower, 0.0), found.converged and measured.converged
    return Optimum(encoder, measured, gap, bool(converged), notes=notes)


def _allowing_for_fit(measured: Information, on_samples: float) -> Information:
    """Widen the bounds: a curve fitted to samples suits them better than their distribution."""
    optimism = 2 * max(measured.bits - on_samples, 0)
    lower, error = max(measured.lower - optimism, 0), measured.error + optimism
    return replace(measured, lower=lower, error=error)


def _available(task: Task, measured: Information) -> float:
    """Return a bound in bits that the input noise or the stimulus's atoms set on any curve."""
    if task.input_noise:
        return information(Encoder(1.0, "linear", noise=task.input_noise), task.stimulus).upper
    mass = task.law.atoms[1]
    if not len(mass):
        return np.inf
    # Samples understate the entropy, by about half a nat for each value over their number.
    unseen = sum(len(mass) / (2 * len(samples.values)) for _, samples in task.stimulus.sampled())
    bits = float(entr(mass).sum() + unseen) / LN2 + measured.error
    if task.law.is_discrete:
        return bits
    # The rest of the stimulus carries at most the capacity, with the whole mean limit to itself.
    rest, low = max(1 - mass.sum(), 1e-6), task.limits.min_rate
    mean = low + (task.limits.mean_rate - low) / rest
    limits = checked_limits(task.noise, low, task.limits.max_rate, mean)
    return bits + float(entr(rest) / LN2 + rest * capacity_bound(task.noise, limits))


def _checked_stimulus(stimulus: object) -> Stimulus:
    law = as_stimulus(stimulus)
    if law.dimension != 1:
        raise InputError(
            f"The stimulus has dimension {law.dimension}, but a tuning curve takes one number; "
            "project it first, or let optimal_population find the weights too."
        )
    if law.is_discrete and len(law.atoms[0][:, 0]) < 2:
        raise InputError("The stimulus takes only one value, so no curve can carry information.")
    return law


def _checked_kind(family: object, monotone: object, max_slope: object) -> str | None:
    """Return the free shape that is asked for, or None for a curve of a given shape."""
    kind = "staircase" if family is None else free_shape(family)
    if not isinstance(monotone, bool | np.bool_):
        raise InputError(
            f"monotone must be True or False, not {monotone!r}; polarity= sets the direction."
        )
    if not monotone and kind not in ("staircase", None):
        raise InputError(f"A {kind} curve is always monotone; leave out family= or monotone=.")
    if max_slope is not None and kind != "smooth":
        raise InputError('max_slope is only for family="smooth".')
    return kind


def _checked_signs(polarity: object) -> tuple[int, ...]:
    if not isinstance(polarity, str | int | None) or polarity not in _SIGNS:
        raise InputError(f"Unknown polarity {polarity!r}; choose 'on', 'off' or None.")
    return _SIGNS[polarity]

"""A population's information as a result: with its special cases, its errors and its limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._core.checks import Array
from ..._core.progress import Progress
from ..._core.results import LN2, Information
from ..._encoder import Encoder
from ...noise import Counts
from ...stimuli import Stimulus
from ...tuning import Function
from ..laws import ceiling, readings
from ..noises import is_noiseless
from ..uncertainty import MORE_SAMPLES, falling_short
from ._choice import along_one_filter, distinct_draws, estimate
from ._drives import jittered, upstream_noise
from ._estimate import Estimate, Goal
from ._likelihood import rates
from ._noiseless import without_noise
from ._sampling_error import error_in_space, error_on_line

_TOO_LONG = "More would take too long; average runs with other rng=."
_PROBES = 2000
_COUNTED = 4e6  # Rates to average for the mean count, where no quadrature gives it.


def population_information(
    encoder: Encoder,
    stimulus: Stimulus,
    *,
    method: str,
    precision: float | None,
    rng: np.random.Generator,
    progress: bool | None,
) -> Information:
    """Return the true information of any number of neurons. `precision` is in bits."""
    encoder, stimulus = along_one_filter(encoder, stimulus)
    with Progress("Information", progress) as bar:
        goal = Goal(precision and precision * LN2, rng, bar)
        found = _within_limits(encoder, stimulus, method, goal)
    bits, spikes = found.value / LN2, _mean_count(encoder, stimulus, found, rng)
    result = Information(
        bits,
        found.error / LN2,
        found.lower / LN2,
        found.upper / LN2,
        found.method,
        notes=readings(stimulus) + found.notes,
        bits_per_spike=bits / spikes if spikes else None,
    )
    if precision is None or result.error <= precision:
        return result
    return falling_short(result, precision, MORE_SAMPLES if stimulus.sampled() else _TOO_LONG)


def _noisy_drives(encoder: Encoder, x: Array, rng: np.random.Generator) -> Array:
    return jittered(x @ encoder.matrix.T + encoder.bias, upstream_noise(encoder), rng)


@dataclass(frozen=True)
class _Extended:
    function: Callable[[Array], Array]

    def __call__(self, drive: Array) -> Array:
        return np.nan_to_num(self.function(drive), posinf=1e100, neginf=-1e100)


def _defined_everywhere(encoder: Encoder) -> Encoder:
    """Let a function such as a square root be tried at drives that the stimulus never gives."""
    curves = [
        replace(curve, function=_Extended(curve.function)) if isinstance(curve, Function) else curve
        for curve in encoder.curves
    ]
    return replace(
        encoder, tuning=tuple(curves) if isinstance(encoder.tuning, tuple) else curves[0]
    )


def _within_limits(encoder: Encoder, stimulus: Stimulus, method: str, goal: Goal) -> Estimate:
    noise, most = encoder.noise, ceiling(stimulus)
    x = distinct_draws(stimulus, _PROBES, goal.rng)
    noise.checked(encoder.activate(_noisy_drives(encoder, x, goal.rng)))
    encoder, drive = _defined_everywhere(encoder), x @ encoder.matrix.T + encoder.bias
    constant = not np.ptp(x, axis=0).any() and not stimulus.covariance.any()
    if constant or not most or not encoder.matrix.any():
        return Estimate.exactly(0.0, "closed-form")
    if is_noiseless(noise):
        found = without_noise(encoder, stimulus, drive, method, goal)
    else:
        found = estimate(encoder, stimulus, method, goal)
    if each := found.divergences:
        for share, samples in stimulus.sampled():
            if stimulus.dimension == 1:
                bias, spread = error_on_line(encoder, samples, each, goal.rng)
            else:
                bias, spread = error_in_space(samples, each)
            found = found.widened(share * spread, share * bias)
    return found.within(0, most)


def _mean_count(
    encoder: Encoder, stimulus: Stimulus, found: Estimate, rng: np.random.Generator
) -> float:
    """Return the mean number of spikes of all neurons together, or 0 if they do not count any."""
    if not isinstance(encoder.noise, Counts):
        return 0.0
    rate = found.mean_rate
    if rate is None:
        x = distinct_draws(
            stimulus, int(_COUNTED / (encoder.matrix.shape[0] + stimulus.dimension + 8)), rng
        )
        rate = rates(encoder, _noisy_drives(encoder, x, rng)).sum(axis=1).mean()
    return float(encoder.noise.mean(np.array(rate)))

"""A population's information as a result: with its special cases, its errors and its limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._encoder import Encoder
from ..._ground.checks import Array
from ..._ground.numerics import Z95, blocks
from ..._ground.progress import Progress
from ..._ground.results import LN2, Information
from ...noise import Counts
from ...stimuli import Discrete, Samples, Stimulus
from ...tuning import Function
from ..laws import ceiling, readings
from ..neuron.measure import falling_short
from ..neuron.sampled import sampling_error
from ..noises import is_noiseless
from ._choice import along_one_filter, distinct_draws, estimate
from ._drives import jittered, upstream_noise
from ._estimate import Divergences, Estimate, Goal
from ._likelihood import positions, rates
from ._nodes import drives_at
from ._noiseless import without_noise

_PROBES = 2000
_COUNTED = 4e6  # Rates to average for the mean count, where no quadrature gives it.


def population_information(
    encoder: Encoder,
    stimulus: Stimulus,
    *,
    method: str = "auto",
    precision: float | None = None,
    rng: np.random.Generator,
    progress: bool | None = None,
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
    if stimulus.sampled():
        return falling_short(result, precision, "More samples would narrow it.")
    return falling_short(
        result, precision, "More would take too long; average runs with other rng=."
    )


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
    for share, samples in stimulus.sampled() if found.divergences else ():
        assert found.divergences
        if stimulus.dimension == 1:
            bias, spread = _scalar_sampling_error(encoder, samples, found.divergences, goal.rng)
        else:
            bias, spread = _sampling_error(samples, found.divergences)
        found = found.widened(share * spread, share * bias)
    return found.within(0, most)


def _scalar_sampling_error(
    encoder: Encoder, samples: Samples, each: Divergences, rng: np.random.Generator
) -> tuple[float, float]:
    """Return what to add to the information, and a half-width, for samples of one dimension."""
    neuron = np.argmax(np.abs(encoder.matrix[:, 0]))
    x = (each.drive[:, neuron] - encoder.bias[neuron]) / encoder.matrix[neuron, 0]
    order, noise = np.argsort(x), upstream_noise(encoder)
    jitter = rng.standard_normal((12 if noise.size else 1, 1, noise.shape[1])) @ noise.T
    sharp = is_noiseless(encoder.noise)

    def separation(low: Array, high: Array) -> Array:
        distance = np.full(len(low), 1e3)
        for rows in [] if sharp else blocks(len(low), jitter.size):
            first, second = (
                positions(encoder.noise, rates(encoder, drives_at(encoder, end[rows]) + jitter))
                for end in (low, high)
            )
            step = (second - first).mean(axis=0)
            length = np.linalg.norm(step, axis=1)
            scatter = np.vecdot(first, step / np.maximum(length, 1e-300)[:, None]).var(axis=0)
            distance[rows] = length / np.sqrt(1 + scatter)
        return distance

    return sampling_error(samples, lambda at: np.interp(at, x[order], each.nats[order]), separation)


def _sampling_error(samples: Samples, each: Divergences) -> tuple[float, float]:
    """The same in more dimensions: for discrete samples, or samples of one independent source."""
    count, mean = len(samples.values), float(each.weights @ each.nats)
    listed = (p.values if isinstance(p, Discrete) else p.landmarks for _, p in samples.parts())
    # Miller's correction holds if the responses tell every value apart; otherwise it is less.
    bias = (sum(map(len, listed)) - 1) / (2 * count)
    scatter = samples.correlation_time * each.weights @ (each.nats - mean) ** 2
    variance = scatter / (count - 1) + bias / count
    return min(bias, np.expm1(min(mean, 50)) / (2 * count)), Z95 * float(variance) ** 0.5 + bias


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

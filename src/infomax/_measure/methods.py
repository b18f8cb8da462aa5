"""The true information of any encoder: which methods apply, and in what order. In nats."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from .._channel.drives import Drives, add_upstream_noise, decompose, upstream_noise
from .._channel.features import curve_points
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import EPS
from .._encoder import Encoder
from ..noise import Gaussian
from ..stimuli import Stimulus
from ..tuning import Curve, Linear
from .closed_form import closed_form, gaussian_channel
from .driver import Estimate, Goal, Method, best_estimate
from .monte_carlo.bounds import MonteCarlo
from .monte_carlo.samples import MOST_SAMPLES, Bound, SampleBounds
from .neuron.information import neuron_estimate
from .quadrature import (
    Simulation,
    SobolSummation,
    Summation,
    line_rules,
    listed_rule,
    plane_simulation,
)
from .reduction import Reduction, reduce
from .sampling_error import error_in_space, error_on_line

_CLOSED = ("auto", "closed-form")
_PROBES = 2000  # Draws on which the rates are checked against the noise's range.
_AVERAGED = 4e6  # Numbers drawn for the mean rate, which is then known to about 0.1%.
_NEGLIGIBLE = 1e-5  # Of a curve's range: the noise that stands in for none.
_MOST_DEVIATIONS = 0.1 / EPS  # From a rate of 0. Rounding then moves a rate by a tenth of one.
_LEVELS_APART = 30  # Deviations between a noiseless neuron's levels. No two are then confused.


def true_estimate(encoder: Encoder, stimulus: Stimulus, method: str, goal: Goal) -> Estimate:
    """Return the information, with what any samples leave unknown."""
    alone = encoder.n_neurons == 1 and method in ("auto", "quadrature")
    if alone and (found := neuron_estimate(encoder, stimulus, goal.precision)):
        return found
    encoder, stimulus, error = reduce(encoder, stimulus) or Reduction(encoder, stimulus)
    found = _population_estimate(encoder, stimulus, method, goal)
    for share, samples in stimulus.sampled():
        if each := found.divergences:
            if stimulus.dimension == 1:
                bias, spread = error_on_line(encoder, samples, each, goal.rng)
            else:
                bias, spread = error_in_space(samples, each)
            found = found.widened(share * spread, share * bias)
    if encoder.noise.is_discrete and found.mean_count is None:
        count = _AVERAGED / (encoder.n_neurons + stimulus.dimension + 8)
        drives = _noisy_drives(encoder, stimulus.independent_draws(int(count), goal.rng), goal)
        counts = encoder.noise.mean(encoder.clipped_rate(drives))
        found = replace(found, mean_count=float(counts.sum(axis=1).mean()))
    found = replace(found, notes=stimulus.readings + found.notes)
    return found.widened(error).within(0, stimulus.most_information)


def _noisy_drives(encoder: Encoder, x: Array, goal: Goal) -> Array:
    return add_upstream_noise(encoder.drive(x), upstream_noise(encoder), goal.rng)


def _population_estimate(encoder: Encoder, stimulus: Stimulus, method: str, goal: Goal) -> Estimate:
    x = stimulus.independent_draws(_PROBES, goal.rng)
    rates = encoder.noise.checked(encoder.activate(_noisy_drives(encoder, x, goal)))
    constant = not np.ptp(x, axis=0).any() and not stimulus.covariance.any()
    if constant or not stimulus.most_information or not encoder.matrix.any():
        return Estimate.exactly(0.0, "closed-form")
    # The methods try drives that the stimulus never gives, where a user's function may fail.
    curves = tuple(curve.extended() for curve in encoder.curves)
    encoder = replace(encoder, tuning=curves if isinstance(encoder.tuning, tuple) else curves[0])
    if encoder.noise.is_noiseless:
        return _without_noise(encoder, stimulus, encoder.drive(x), method, goal)
    if np.abs(encoder.noise.whiten(rates)).max() > _MOST_DEVIATIONS:
        if method in _CLOSED and (found := closed_form(encoder, decompose(encoder, stimulus))):
            return found
        raise InputError(
            "The noise is so small that it is lost in the rounding of the rates; "
            "raise it, or set it to 0."
        )
    return _with_noise(encoder, stimulus, method, goal)


def _with_noise(encoder: Encoder, stimulus: Stimulus, method: str, goal: Goal) -> Estimate:
    parts = decompose(encoder, stimulus)
    if method in _CLOSED and (found := closed_form(encoder, parts)):
        return found
    if method == "closed-form":
        raise InputError(
            "There is a closed form only for a Gaussian stimulus, linear curves and Gaussian "
            'noise; use method="auto".'
        )
    quadratures = _quadratures(encoder, stimulus, parts, goal)
    last_resort = _monte_carlo(encoder, stimulus, parts, goal)
    chosen = {"quadrature": quadratures, "monte-carlo": last_resort}
    if found := best_estimate(chosen.get(method, chain(quadratures, last_resort)), goal):
        return found
    raise InputError(
        "Quadrature needs a stimulus of one or two dimensions, or few patterns of responses, "
        'and noise that is not too small; use method="auto".'
    )


def _quadratures(
    encoder: Encoder, stimulus: Stimulus, parts: list[Drives] | None, goal: Goal
) -> Iterator[Method]:
    """Yield the methods that lay nodes over the stimulus. Each is set up only once it is needed."""
    # Tables average each neuron's drive noise apart, which no correlation may then tie together.
    tied = encoder.noise.is_correlated and encoder.drive_noise.any()
    own = encoder.drive_correlation is None and not tied
    if own and stimulus.dimension == 1:
        rules = line_rules(encoder, stimulus)
        if first := next(rules, None):
            yield Summation(chain([first], rules))
            yield Simulation(first, goal.rng)
    elif own and stimulus.is_discrete and not encoder.input_noise.any():
        rule = listed_rule(encoder, stimulus)
        yield Summation(iter([rule]))
        yield Simulation(rule, goal.rng)
    elif parts and not stimulus.sampled():
        yield SobolSummation(encoder, parts, goal.rng)
        upstream = encoder.input_noise.any() or encoder.drive_noise.any()
        flat = not upstream and max(part.dimension for part in parts) <= 2
        if flat and (simulation := plane_simulation(encoder, parts, goal)):
            yield simulation


def _monte_carlo(
    encoder: Encoder, stimulus: Stimulus, parts: list[Drives] | None, goal: Goal
) -> Iterator[Method]:
    """Yield the method of last resort, which always gives bounds."""
    if parts:
        yield MonteCarlo(encoder, parts, goal)
        return
    samples = stimulus.independent_draws(MOST_SAMPLES, goal.rng)
    log_density = stimulus.logpdf if stimulus.has_density else None
    ceiling = partial(_summed_informations, encoder, stimulus)
    yield SampleBounds(encoder, samples, goal, ceiling, log_density)


def _summed_informations(encoder: Encoder, stimulus: Stimulus) -> Bound:
    """Return an upper bound, which is finite where the neurons share no noise."""
    correlated = encoder.noise.is_correlated or encoder.drive_correlation is not None
    if encoder.input_noise.any() or correlated:
        return Bound(math.inf, 0)
    value = upper = 0.0
    for index in range(encoder.n_neurons):
        if not (own := neuron_estimate(encoder.neuron(index), stimulus, None)):
            return Bound(math.inf, 0)
        value, upper = value + own.value, upper + own.upper
    return Bound(value, upper - value)


def _without_noise(
    encoder: Encoder, stimulus: Stimulus, drive: Array, method: str, goal: Goal
) -> Estimate:
    """Measure neurons of which some lack output noise, through stand-ins that have a little.

    `drive` holds noiseless draws.
    """
    if found := closed_form(encoder, decompose(encoder, stimulus)):
        return found
    upstream, sd = upstream_noise(encoder), np.sqrt(encoder.noise.variance(drive[0]))
    blur, graded = np.linalg.norm(upstream, axis=1), []
    listed = stimulus.most_information < math.inf and len(stimulus.atoms[1])
    for index in np.flatnonzero(sd == 0).tolist():
        curve, reach = encoder.curves[index], 8 * blur[index]
        if listed and not reach:
            drives = encoder.drive(stimulus.atoms[0])[:, index]
        else:
            ends = drive[:, index].min() - reach, drive[:, index].max() + reach
            drives = curve_points(curve, *ends)
            if len(drives) > 1 and curve.derivative(drives).any():
                graded.append(index)
                sd[index] = _NEGLIGIBLE * np.ptp(curve(drives))
                continue
        levels = np.unique(curve(drives))
        steps = np.diff(levels)
        steps = steps[steps > 50 * EPS * np.abs(levels).max()]
        sd[index] = steps.min(initial=np.ptp(levels) or 1) / _LEVELS_APART

    signal = (drive - drive[0])[:256, graded].T
    if graded and not listed and gaussian_channel(signal, upstream[graded]) == math.inf:
        return Estimate.exactly(math.inf, "closed-form")

    def stand_in(curves: tuple[Curve, ...], noise: Array) -> Estimate:
        changed = replace(encoder, tuning=curves, noise=Gaussian(noise))
        return _with_noise(changed, stimulus, method, goal).widened(_NEGLIGIBLE**1.5)

    # Graded responses tell at most what their noisy drives do, and all of it if the curves invert.
    curves = tuple(Linear() if i in graded else c for i, c in enumerate(encoder.curves))
    most = stand_in(curves, np.where(np.isin(range(len(sd)), graded), _NEGLIGIBLE * blur, sd))
    if all(encoder.curves[index].is_invertible for index in graded):
        return most
    least = stand_in(encoder.curves, sd)
    return replace(least, upper=max(most.upper, least.upper))

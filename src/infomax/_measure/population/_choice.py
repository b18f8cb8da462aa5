"""Choose the best method that applies."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.results import LN2
from ..._encoder import Encoder
from ...stimuli import Discrete, Samples, Stimulus
from ..neuron.measure import neuron_information
from ..noises import is_correlated
from ._bounds import monte_carlo
from ._drives import Drives, decompose, fewest_columns
from ._estimate import Estimate, Goal, tighter
from ._linear import closed_form
from ._nodes import TooFineError
from ._quadrature import on_line, on_points
from ._samples import MOST_SAMPLES, Bound, from_samples
from ._sobol import on_plane, over_patterns

_BEYOND_SIMULATION = 0.003  # An error, in nats, on which Monte Carlo will not improve.


def along_one_filter(encoder: Encoder, stimulus: Stimulus) -> tuple[Encoder, Stimulus]:
    """Return the same model in one dimension if every neuron has the same filter, up to a gain."""
    matrix = encoder.matrix
    used = matrix[:, matrix.any(axis=0)]
    if encoder.n_inputs == 1 or fewest_columns(used / np.abs(used).max(axis=0)).shape[1] != 1:
        return encoder, stimulus
    row, column = np.unravel_index(np.argmax(np.abs(matrix)), matrix.shape)
    projected = stimulus.project(matrix[row])
    if projected is None:
        return encoder, stimulus
    return Encoder(
        matrix[:, [column]] / matrix[row, column],
        encoder.tuning,
        noise=encoder.noise,
        bias=encoder.bias,
        input_noise=np.linalg.norm(matrix[row] * encoder.input_noise),
        drive_noise=encoder.drive_noise,
    ), projected


def distinct_draws(stimulus: Stimulus, most: int, rng: np.random.Generator) -> Array:
    """Draw up to `most` independent values: fewer, if the stimulus rests on too few samples."""
    parts = [(1.0, stimulus)] if isinstance(stimulus, Samples) else stimulus.parts()
    rows = [_thinned(part) if isinstance(part, Samples) else None for _, part in parts]
    given = [len(x) / share for x, (share, _) in zip(rows, parts, strict=True) if x is not None]
    counts = rng.multinomial(int(min([most, *given])), [share for share, _ in parts])
    drawn = [
        part.sample(int(count), rng)
        if x is None
        else rng.choice(x, min(count, len(x)), replace=False)
        for (_, part), x, count in zip(parts, rows, counts, strict=True)
    ]
    return np.vstack(drawn)


def _thinned(samples: Samples) -> Array:
    """Return rows so far apart that no sample has a near twin merely by following it."""
    step = min(int(samples.correlation_time), len(samples.values) // 20)
    return samples.values[:: max(step, 1)]


def estimate(encoder: Encoder, stimulus: Stimulus, method: str, goal: Goal) -> Estimate:
    """Return the information of `stimulus` as it is read, for output noise above zero."""
    parts = decompose(encoder, stimulus)
    if parts and method in ("auto", "closed-form"):
        nats = closed_form(encoder, parts)
        if nats is not None:
            return Estimate.exactly(nats, "closed-form")
    if method == "closed-form":
        raise InputError(
            "There is a closed form only for a Gaussian stimulus, linear curves and Gaussian "
            'noise; use method="auto".'
        )
    best = None
    for rule in _rules(encoder, stimulus, parts, goal) if method != "monte-carlo" else []:
        with suppress(TooFineError):
            best = tighter(best, rule())
        if best and best.error <= goal.error(0.02):
            return best
    if best and (method == "quadrature" or best.error < _BEYOND_SIMULATION):
        return best
    if method == "quadrature":
        raise InputError(
            "Quadrature needs a stimulus of one or two dimensions, or few patterns of responses, "
            'and noise that is not too small; use method="auto".'
        )
    if parts:
        return tighter(best, monte_carlo(encoder, parts, goal))
    samples = distinct_draws(stimulus, MOST_SAMPLES, goal.rng)
    ceiling = partial(_summed_informations, encoder, stimulus)
    log_density = stimulus.logpdf if stimulus.has_density else None
    return tighter(best, from_samples(encoder, samples, goal, ceiling, log_density))


def _rules(
    encoder: Encoder, stimulus: Stimulus, parts: list[Drives] | None, goal: Goal
) -> list[Callable[[], Estimate]]:
    if stimulus.dimension == 1:
        return [partial(on_line, encoder, stimulus, goal)]
    (_, first), *others = stimulus.parts()
    if isinstance(first, Discrete) and not others and not encoder.input_noise.any():
        return [partial(on_points, encoder, first, goal)]
    if parts is None or stimulus.sampled():
        return []
    upstream = encoder.input_noise.any() or encoder.drive_noise.any()
    flat = not upstream and max(part.dimension for part in parts) <= 2
    return [partial(rule, encoder, parts, goal) for rule in (over_patterns, on_plane)[: 1 + flat]]


def _summed_informations(encoder: Encoder, stimulus: Stimulus) -> Bound:
    """Return an upper bound, which is finite where the neurons share no noise."""
    if encoder.input_noise.any() or is_correlated(encoder.noise):
        return Bound(np.inf, 0)
    bits = upper = 0.0
    for index in range(encoder.n_neurons):
        if not (own := neuron_information(encoder.neuron(index), stimulus, None)):
            return Bound(np.inf, 0)
        bits, upper = bits + own.bits, upper + own.upper
    return Bound(LN2 * bits, LN2 * (upper - bits))

"""The information by quadrature over the stimulus. Each function may raise `TooFineError`."""

from contextlib import suppress

import numpy as np

from ..._core.checks import Array
from ..._core.results import LN2
from ..._encoder import Encoder
from ...stimuli import Discrete, Stimulus
from ._channel import Channel
from ._estimate import Divergences, Estimate, Goal, margin
from ._nodes import Nodes, TooFineError, drives_at, line_nodes, stimulus_rule

_ORDER, _LOWER_ORDER = 8, 6
_SUMMING_ERROR = 2e-7
_PANEL_ERROR = 2e-5  # Generous for panels of the lower order.


def on_line(encoder: Encoder, stimulus: Stimulus, goal: Goal) -> Estimate:
    """Integrate over a stimulus of one dimension, with input and drive noise."""

    def channel(order: int, fineness: float) -> tuple[Channel, Array]:
        x, prior = stimulus_rule(encoder, stimulus, order, fineness)
        nodes = line_nodes(encoder, x, prior, order, fineness)
        return Channel(encoder, nodes, order), drives_at(encoder, x)

    coarse, best = channel(_LOWER_ORDER, 1), None
    with suppress(TooFineError):
        last = summed(*coarse, goal)
        best = last.widened(_PANEL_ERROR)
        for fineness in (1, 2, 4):
            finer = summed(*channel(_ORDER, fineness), goal)
            best, last = finer.widened(2 * abs(finer.value - last.value)), finer
            if best.error <= goal.error(1e-5):
                break
    return best or simulated(*coarse, goal, _PANEL_ERROR)


def on_points(encoder: Encoder, stimulus: Discrete, goal: Goal) -> Estimate:
    """Sum over a discrete stimulus of any dimension, without input noise."""
    drive = stimulus.values @ encoder.matrix.T + encoder.bias
    channel = Channel(encoder, Nodes(stimulus.probabilities, drive), _ORDER)
    with suppress(TooFineError):
        return summed(channel, drive, goal)
    return simulated(channel, drive, goal, _SUMMING_ERROR)


def summed(channel: Channel, drive: Array, goal: Goal) -> Estimate:
    """Sum over every pattern of responses."""
    each = Divergences(drive, channel.prior, channel.divergences(goal.seconds / 12))
    return _estimate(float(each.weights @ each.nats), _SUMMING_ERROR, channel, each)


def simulated(
    channel: Channel, drive: Array, goal: Goal, rule_error: float, bits: float = 0.005
) -> Estimate:
    """Average KL(p(x | n) ‖ p(x)), which varies little, over simulated responses.

    `rule_error` is that of the nodes, and `bits` the error to aim for by default.
    """
    affordable = int(goal.seconds / channel.seconds)
    if affordable < 1000:
        raise TooFineError
    target = max(goal.error(bits) - rule_error, rule_error)
    count, done, total, squares = min(4000, affordable), 0, 0.0, 0.0
    weights = channel.mass if channel.kernel is None else channel.prior
    visits, gains = np.zeros((2, len(weights)))
    while True:
        values = np.empty(count)
        for rows, logs in channel.simulate(channel.stratified(count, goal.rng), goal.rng):
            ratio = channel.ratios(logs)
            ratio = ratio if channel.kernel is None else channel.at_stimuli(ratio)
            gain = np.log(ratio)
            gain *= ratio
            values[rows] = gain @ weights
            visits, gains = visits + ratio.sum(axis=0), gains + gain.sum(axis=0)
        # Neighbours come from neighbouring strata, so their differences show the variance.
        done, total = done + count, total + values.sum()
        squares += np.sum(np.diff(values) ** 2) / 2
        # An outcome too rare to have been drawn yet can still hold a few nats / done.
        error = margin(squares / done**2, done) + 10 / done
        goal.bar.update(0, f"{done:,} trials, ± {error / LN2:.2g} bits")
        if (
            goal.is_done(error + rule_error, bits, done * channel.seconds)
            or done > 0.9 * affordable
        ):
            break
        needed = done * (1.15 * (error / target) ** 2 - 1)
        count = int(min(max(needed, done / 8), 8 * done, affordable - done, 1e6))
    # The mean ratio is 1 at a stimulus whose responses were simulated often enough to judge it.
    visits, gains = (v[channel.column] if channel.kernel is None else v for v in (visits, gains))
    seen = visits >= min(0.5 * done, visits.max())
    prior = channel.prior[seen] / channel.prior[seen].sum()
    divergences = Divergences(drive[seen], prior, gains[seen] / visits[seen])
    return _estimate(total / done, error + rule_error, channel, divergences)


def _estimate(value: float, error: float, channel: Channel, each: Divergences) -> Estimate:
    ends, rate = (value - error, value + error), channel.mean_rate()
    return Estimate(value, *ends, "quadrature", divergences=each, mean_rate=rate)

"""The stimulus-specific information."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..._core import checks
from ..._core.checks import Array, Seed
from ..._core.errors import InputError
from ..._core.results import LN2, Result
from ..._encoder import Encoder
from ...stimuli import Discrete, Stimulus
from ..api import checked_stimulus
from ..laws import atoms, is_discrete
from ..population import Channel, TooFineError, drives_at, line_nodes, stimulus_rule
from ._scope import ORDER, SECONDS, TOO_FINE, check_supported

_POINTS = 101
_TRIALS = (200, 20_000)  # The fewest and the most responses to simulate for each value.


@dataclass(frozen=True, eq=False, repr=False)
class SpecificInformation(Result):
    """The stimulus-specific information, whose mean over the stimulus is the information.

    Attributes:
        at: Values of the stimulus.
        bits: By how much the response to each value lowers the stimulus's entropy, on average.
        error: The Monte Carlo error of each, at 95% confidence; 0 where none was needed.
    """

    at: Array
    bits: Array
    error: Array

    def _summary(self) -> list[str]:
        top = np.argmax(self.bits)
        return [
            f"Stimulus-specific information at {self.at.size} values: "
            f"{self.bits.min():.4g} to {self.bits.max():.4g} bits",
            f"Highest at {self.at.flat[top]:.4g}; errors up to {self.error.max():.2g} bits",
        ]


def stimulus_specific_information(
    encoder: Encoder, stimulus: object, at: ArrayLike | None = None, *, rng: Seed = 0
) -> SpecificInformation:
    """Return the mean of H[x] − H[x | n] over the responses n to each value of the stimulus.

    Args:
        encoder: One neuron or many, with one input. Input and drive noise are included.
        stimulus: As for `information`, of one dimension.
        at: The values to present. By default, those of a discrete stimulus, or else 101 evenly
            spaced over the central 99.8% of the distribution.
        rng: A seed or generator, used where there are too many responses to sum over.
    """
    law, generator = checked_stimulus(encoder, stimulus), checks.generator(rng)
    check_supported(encoder)
    values = _usual_values(law) if at is None else checks.finite(at, "at").copy()
    try:
        x, prior = stimulus_rule(encoder, law, ORDER)
        shown = np.append(x, values)
        encoder.noise.checked(encoder.activate(drives_at(encoder, shown)))
        nodes = line_nodes(encoder, shown, np.append(prior, np.zeros(values.size)), ORDER)
        nats, error = _specific(Channel(encoder, nodes, ORDER), _log_density(law, x), generator)
    except TooFineError:
        raise InputError(TOO_FINE) from None
    return SpecificInformation(values, *(v.reshape(values.shape) / LN2 for v in (nats, error)))


def _usual_values(law: Stimulus) -> Array:
    if is_discrete(law):
        return atoms(law)[0]
    return np.linspace(law.ppf(np.array(0.001)), law.isf(np.array(0.001)), _POINTS)


def _log_density(law: Stimulus, x: Array) -> Array:
    """Return the log of the probability of each x that has one, and of the density elsewhere."""
    mass, density = np.zeros((2, len(x)))
    for share, part in law.parts():
        if isinstance(part, Discrete):
            index = np.minimum(np.searchsorted(part.landmarks, x), len(part.values) - 1)
            mass += share * part.probabilities[index] * (part.landmarks[index] == x)
        else:
            density += share * np.exp(np.minimum(part.logpdf(x[:, None]), 700))
    return np.log(np.where(mass > 0, mass, density + 1e-300))


def _specific(
    channel: Channel, log_density: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the value and its error at the nodes that follow those of `log_density`."""
    size = len(log_density)
    prior, count = channel.prior[:size], len(channel.prior) - size
    excess = log_density - prior @ log_density

    def lowered(likelihood: Array) -> Array:
        ratio = likelihood[:, :size] + 1e-300
        ratio /= (ratio @ prior)[:, None]
        return (ratio * (np.log(ratio) + excess)) @ prior

    with suppress(TooFineError):
        blocks = map(channel.at_stimuli, channel.patterns(SECONDS))
        return np.sum([lowered(p) @ p[:, size:] for p in blocks], axis=0), np.zeros(count)
    trials = int(np.clip(SECONDS / (channel.seconds * count), *_TRIALS))
    columns = np.concatenate([channel.stratified(trials, rng, size + i) for i in range(count)])
    values = np.empty(len(columns))
    for rows, logs in channel.simulate(columns, rng):
        values[rows] = lowered(channel.at_stimuli(channel.ratios(logs)))
    each = values.reshape(count, trials)
    return each.mean(axis=1), 2 * each.std(axis=1, ddof=1) / np.sqrt(trials)

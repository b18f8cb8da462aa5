"""What physiologists report beside the information, for a stimulus of one dimension."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._encoder import Encoder
from .._ground import checks
from .._ground.checks import Array, Seed
from .._ground.errors import InputError
from .._ground.results import LN2, Result
from ..stimuli import Discrete, Stimulus
from .information import check_encoder, checked_stimulus
from .laws import atoms, is_discrete
from .noises import is_correlated, is_noiseless
from .population import Channel, Nodes, TooFineError, blur, drives_at, line_nodes, stimulus_rule

_ORDER = 6
_POINTS = 101
_SECONDS = 1.0  # The work allowed, in predicted time.
_TRIALS = (200, 20_000)  # The fewest and the most responses to simulate for each value.
_TOO_FINE = (
    "The noise is too small beside the range of the responses to integrate over, or it is both "
    "correlated and joined by drive noise. Raise the noise, or leave one kind of it out."
)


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


def fisher_information(encoder: Encoder, x: ArrayLike, *, rng: Seed = 0) -> Array:
    """Return the Fisher information ⟨(∂ log p(n | x) / ∂x)²⟩ of all neurons together.

    Its inverse is the least variance of any unbiased estimate of x, so its unit is 1 / x², not
    bits. Input and drive noise are included.

    Args:
        encoder: One neuron or many, with one input.
        x: The values of the stimulus, in any shape.
        rng: A seed or generator. Only many neurons under input noise need simulation, which is
            accurate to about 1%.

    Returns:
        An array of the shape of `x`.
    """
    _check(encoder)
    values, generator = checks.finite(x, "x"), checks.generator(rng)
    distinct, which = np.unique(values, return_inverse=True)
    encoder.noise.checked(encoder.activate(drives_at(encoder, distinct)))
    try:
        return _fisher(encoder, distinct, generator)[which].reshape(values.shape)[()]
    except TooFineError:
        raise InputError(_TOO_FINE) from None


def _check(encoder: Encoder) -> None:
    check_encoder(encoder)
    if encoder.n_inputs != 1:
        raise InputError(
            f"This needs a stimulus of one dimension, but the encoder takes {encoder.n_inputs}. "
            "Give a population's weights as a column, neurons × 1."
        )
    if is_noiseless(encoder.noise):
        raise InputError("This needs output noise, but the noise level is 0; give a small one.")


def _fisher(encoder: Encoder, x: Array, rng: np.random.Generator) -> Array:
    noise, drive, weights = encoder.noise, drives_at(encoder, x), encoder.matrix[:, 0]
    if encoder.input_noise.any():
        groups = np.array_split(x, len(x) // 128 + 1)
        return np.concatenate([_fisher_of_blurred(encoder, group, rng) for group in groups])
    slope, noisy = encoder.activate(drive, 1) * weights, encoder.drive_noise > 0
    if is_correlated(noise):
        if noisy.any():
            raise TooFineError
        return np.sum(noise.whiten(slope) ** 2, axis=1)
    each = (slope * np.sqrt(noise.fisher(noise.checked(encoder.activate(drive))))) ** 2
    for i in np.flatnonzero(noisy).tolist():  # Drive noise is a neuron's own input noise.
        sd = encoder.drive_noise[i]
        alone = Encoder(1.0, encoder.curves[i], noise=noise.neuron(i), input_noise=sd)
        each[:, i] = weights[i] ** 2 * _fisher(alone, drive[:, i], rng)
    return each.sum(axis=1)


def _fisher_of_blurred(encoder: Encoder, x: Array, rng: np.random.Generator) -> Array:
    """The score of a response is the posterior mean of the input noise, over its variance."""
    sd, (noisy, kernel) = encoder.input_noise[0], blur(encoder, x, _ORDER + 2)
    nodes = Nodes(np.full(len(x), 1 / len(x)), drives_at(encoder, noisy), kernel)
    channel, away = Channel(encoder, nodes, _ORDER), (noisy - x[:, None]) / sd
    first, second = channel.pooled(kernel * away), channel.pooled(kernel * away**2)
    total = np.zeros(len(x))
    with suppress(TooFineError):
        for likelihood in channel.patterns(_SECONDS):
            total += np.sum(
                (likelihood @ first.T) ** 2 / (channel.at_stimuli(likelihood) + 1e-300), 0
            )
        return total / sd**2
    # Each response serves every x that could have caused it, weighted by how likely it is there.
    sums = np.zeros((5, len(x)))
    count = int(np.clip(_SECONDS / channel.seconds, 200 * len(x), 4000 * len(x)))
    for _, logs in channel.simulate(channel.stratified(count, rng), rng):
        ratio = channel.ratios(logs)
        weight = channel.at_stimuli(ratio) + 1e-300
        score, control = (ratio @ first.T / weight) ** 2, ratio @ second.T / weight - 1
        terms = np.ones_like(score), score, control, score * control, control**2
        sums += np.einsum("tnx,nx->tx", terms, weight)
    # The control has a mean of 0, and regressing on it cancels most of the scatter.
    score, control, product, square = sums[1:] / sums[0]
    slope = (product - score * control) / (square - control**2 + 1e-300)
    return np.maximum(score - slope * control, 0) / sd**2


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
    _check(encoder)
    values = _usual_values(law) if at is None else checks.finite(at, "at").copy()
    try:
        x, prior = stimulus_rule(encoder, law, _ORDER)
        shown = np.append(x, values)
        encoder.noise.checked(encoder.activate(drives_at(encoder, shown)))
        nodes = line_nodes(encoder, shown, np.append(prior, np.zeros(values.size)), _ORDER)
        nats, error = _specific(Channel(encoder, nodes, _ORDER), _log_density(law, x), generator)
    except TooFineError:
        raise InputError(_TOO_FINE) from None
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
        blocks = map(channel.at_stimuli, channel.patterns(_SECONDS))
        return np.sum([lowered(p) @ p[:, size:] for p in blocks], axis=0), np.zeros(count)
    trials = int(np.clip(_SECONDS / (channel.seconds * count), *_TRIALS))
    columns = np.concatenate([channel.stratified(trials, rng, size + i) for i in range(count)])
    values = np.empty(len(columns))
    for rows, logs in channel.simulate(columns, rng):
        values[rows] = lowered(channel.at_stimuli(channel.ratios(logs)))
    each = values.reshape(count, trials)
    return each.mean(axis=1), 2 * each.std(axis=1, ddof=1) / np.sqrt(trials)

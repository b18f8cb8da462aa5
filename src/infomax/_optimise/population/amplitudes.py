"""Scale the finished curves to the limits, by their true mean rates."""

import numpy as np

from ..._channel.averages import expectation
from ..._core.checks import Array
from ..._encoder import Encoder
from ..._measure.neuron.drive import blurred, drive_noise, drive_of
from ...stimuli import Discrete, Samples, Stimulus
from .layer import Layer
from .shapes import TINY

_DRAWS = 400_000


def within_limits(layer: Layer, parameters: Array) -> Encoder:
    """Return the encoder with the largest amplitudes that the whole stimulus allows."""
    problem = layer.problem
    amplitude = problem.room if layer.shape.bounded else np.full_like(problem.room, np.inf)
    if np.isfinite(problem.allowance).any():
        heights = layer.encoder(parameters, 0 * problem.floor, np.ones(problem.n_neurons))
        amplitude = np.minimum(
            amplitude, problem.allowance / _mean_rates(heights, problem.stimulus)
        )
    return layer.encoder(parameters, problem.floor, amplitude)


def _mean_rates(encoder: Encoder, stimulus: Stimulus) -> Array:
    """Return each neuron's mean rate with input and drive noise, erring upwards if at all."""
    neurons = [encoder.neuron(i) for i in range(encoder.n_neurons)]
    if isinstance(stimulus, Samples):
        return np.array([_sample_mean(neuron, stimulus.values) for neuron in neurons]) + TINY
    means, draws = [], None
    for neuron in neurons:
        curve = neuron.curves[0]
        if found := drive_of(neuron, stimulus):
            law = blurred(found[0], drive_noise(neuron), 1e-10)[0]
            means.append(sum(expectation(law, curve, curve.breaks)))
            continue
        draws = stimulus.sample(_DRAWS, rng=0) if draws is None else draws
        means.append(_sample_mean(neuron, draws) + 3 * neuron.rate(draws).std() / np.sqrt(_DRAWS))
    return np.array(means) + TINY


def _sample_mean(neuron: Encoder, x: Array) -> float:
    curve, deviation = neuron.curves[0], drive_noise(neuron)
    drive = x @ neuron.matrix[0] + neuron.bias[0]
    if not deviation:
        return float(curve(drive).mean())
    # Drives far closer than the noise are merged, and their scatter joins the noise.
    cell = np.unique(np.round(8 * drive / deviation), return_inverse=True)[1]
    counts = np.bincount(cell)
    centres = np.bincount(cell, drive) / counts
    deviation = np.hypot(deviation, (drive - centres[cell]).std())
    law = blurred(Discrete(centres, counts), deviation, 1e-8)[0]
    return sum(expectation(law, curve, curve.breaks, 1e-8))

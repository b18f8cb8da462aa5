"""What is worked out for the finished population: its mean rates, and how much it could gain."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import entr

from ..._encoder import Encoder
from ..._ground.checks import Array
from ..._ground.results import LN2
from ..._measure.neuron.average import expectation
from ..._measure.neuron.drive import blurred, drive_noise, drive_of
from ...stimuli import Discrete, Samples, Stimulus
from ..capacity import capacity_bound
from ._layer import Layer
from ._problem import Problem
from ._shapes import TINY
from ._space import white_space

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


def summed_capacities(problem: Problem) -> float:
    """Return an upper bound in bits on what the neurons could carry about anything."""
    bound = cache(capacity_bound)  # Most neurons are alike.
    return sum(bound(problem.noise.neuron(i), limits) for i, limits in enumerate(problem.limits))


def stimulus_ceiling(problem: Problem) -> float:
    """Return an upper bound in bits on what this many noisy drives could tell of the stimulus."""
    stimulus, bounds = problem.stimulus, [np.inf]
    if isinstance(stimulus, Discrete):
        bounds.append(entr(stimulus.probabilities).sum())
    elif isinstance(stimulus, Samples) and stimulus.is_discrete:
        bounds.append(np.log(len(stimulus.empirical.values)))
    if problem.input_noise.any() and np.isfinite(stimulus.covariance).all():
        # No stimulus of this covariance passes more through Gaussian noise than a Gaussian one.
        space = white_space(stimulus.mean, stimulus.covariance, problem.input_noise)
        with np.errstate(divide="ignore"):
            bounds.append(np.log1p(space.signal / space.noise)[: problem.n_neurons].sum() / 2)
    return float(min(bounds) / LN2)


def hold_out(problem: Problem) -> tuple[Problem, Stimulus]:
    """Return the problem to train on, and the stimulus on which to measure the result."""
    stimulus = problem.stimulus
    if not isinstance(stimulus, Samples) or stimulus.is_discrete or len(stimulus.values) < 200:
        return problem, stimulus
    order = np.random.default_rng(0).permutation(len(stimulus.values))
    unseen, seen = np.split(order, [min(max(len(order) // 10, 100), 10_000)])
    parts = [Samples(stimulus.values[np.sort(rows)], discrete=False) for rows in (seen, unseen)]
    return replace(problem, stimulus=parts[0]), parts[1]

"""What the user asked for, once it has been checked."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..._core.checks import Array
from ..._encoder import Encoder
from ...noise import Noise
from ...stimuli import Samples, Stimulus
from ..limits import Limits


@dataclass(frozen=True)
class Problem:
    """A stimulus and the neurons that must encode it. Arrays have one entry per neuron or input.

    `polarity` is +1 for ON, −1 for OFF and 0 where it is free.
    """

    stimulus: Stimulus
    noise: Noise
    limits: tuple[Limits, ...]
    input_noise: Array
    drive_noise: Array
    polarity: Array

    @property
    def n_neurons(self) -> int:
        return len(self.polarity)

    @cached_property
    def floor(self) -> Array:
        """The least rate."""
        return np.array([limits.min_rate for limits in self.limits])

    @cached_property
    def room(self) -> Array:
        """How far above `floor` the rate may reach."""
        return np.array([limits.max_rate for limits in self.limits]) - self.floor

    @cached_property
    def allowance(self) -> Array:
        """How far above `floor` the mean rate may lie."""
        return np.array([limits.mean_rate for limits in self.limits]) - self.floor

    @cached_property
    def useful_room(self) -> Array:
        """The part of `room` that is worth using: a limited mean leaves few rates far above it."""
        usual = self.floor + np.minimum(self.room, 8 * self.allowance)
        rare = self.noise.unstabilise(self.noise.stabilise(usual) + 6)
        return np.minimum(self.room, np.maximum(usual, rare) - self.floor)

    @cached_property
    def span(self) -> Array:
        """`useful_room` in deviations of the noise."""
        stabilise = self.noise.stabilise
        return stabilise(self.floor + self.useful_room) - stabilise(self.floor)

    def encoder(self, weights: Array, tuning: object, bias: Array) -> Encoder:
        return Encoder(
            weights,
            tuning,
            noise=self.noise,
            bias=bias,
            input_noise=self.input_noise,
            drive_noise=self.drive_noise,
        )


def hold_out(problem: Problem) -> tuple[Problem, Stimulus]:
    """Return the problem to train on, and the stimulus on which to measure the result."""
    stimulus = problem.stimulus
    if not isinstance(stimulus, Samples) or stimulus.is_discrete or len(stimulus.values) < 200:
        return problem, stimulus
    order = np.random.default_rng(0).permutation(len(stimulus.values))
    unseen, seen = np.split(order, [min(max(len(order) // 10, 100), 10_000)])
    parts = [Samples(stimulus.values[np.sort(rows)], discrete=False) for rows in (seen, unseen)]
    return replace(problem, stimulus=parts[0]), parts[1]

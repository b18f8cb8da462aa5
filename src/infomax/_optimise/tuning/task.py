"""What a search for one rising curve is given, and how any curve is judged."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._channel.averages import expectation
from ..._core.checks import Array
from ..._encoder import Encoder
from ..._measure.neuron.drive import blurred
from ..._measure.neuron.information import Neuron
from ...noise import Noise
from ...stimuli import Mixture, Stimulus
from ...tuning import Curve
from ..capacity.reach import span, useful_top
from ..limits import Limits


class Found(NamedTuple):
    """The rate is `curve`(`gain` × x + `bias`)."""

    curve: Curve
    gain: float = 1.0
    bias: float = 0.0
    converged: bool = True


@dataclass(frozen=True)
class Task:
    """A stimulus of one dimension, already reflected if the curve is to fall, and its neuron."""

    stimulus: Stimulus
    noise: Noise
    limits: Limits
    input_noise: float
    drive_noise: float

    @cached_property
    def law(self) -> Stimulus:
        """The stimulus as `information` reads it, with any samples replaced by their estimate."""
        return Mixture.of(self.stimulus.parts())

    def blur(self, gain: float = 1.0) -> float:
        """Return the deviation of the noise ahead of the curve, in the stimulus's units."""
        return float(np.hypot(self.input_noise, self.drive_noise / gain))

    @cached_property
    def noisy_law(self) -> Stimulus:
        """What a curve with a gain of 1 receives."""
        return blurred(self.law, self.blur(), 1e-10)[0]

    @cached_property
    def top(self) -> float:
        """The highest rate that is of any real use."""
        return useful_top(self.noise, self.limits, 1e-3)

    @cached_property
    def width(self) -> float:
        """The useful range of rates, in noise deviations."""
        return span(self.noise, self.limits.min_rate, self.top)

    def encoder(self, found: Found, sign: int = 1) -> Encoder:
        """Return the neuron, for the stimulus before it was multiplied by `sign`."""
        return Encoder(
            sign * found.gain,
            found.curve,
            noise=self.noise,
            bias=found.bias,
            input_noise=self.input_noise,
            drive_noise=self.drive_noise,
        )

    def nats(self, found: Found) -> float:
        """Return the true information."""
        drive = self.law.project(found.gain, found.bias)
        assert drive is not None
        return Neuron(self.encoder(found), drive, 1e-7 if self.blur() else 1e-9).information()[0]

    def spending(self, found: Found) -> float:
        """Return the share of the mean limit, counted from `min_rate`, that `found` uses."""
        low, budget = self.limits.min_rate, self.limits.mean_rate - self.limits.min_rate
        if budget == np.inf:
            return 0.0

        def share(x: Array) -> Array:
            return (found.curve(found.gain * x + found.bias) - low) / budget

        blur = self.blur(found.gain)
        law = self.noisy_law if blur == self.blur() else blurred(self.law, blur, 1e-10)[0]
        return expectation(law, share, (found.curve.breaks - found.bias) / found.gain, 1e-11)[0]

    def within_budget(self, found: Found) -> Found:
        """Scale the rates towards `min_rate` until their mean is within its limit."""
        low, curve = self.limits.min_rate, found.curve
        used = self.spending(found)
        if used and not self.blur():  # The limit holds on the samples themselves, too.
            for share, samples in self.stimulus.sampled():
                mean = curve(found.gain * samples.values + found.bias).mean()
                used = max(used, share * (mean - low) / (self.limits.mean_rate - low))
        if used <= 1:
            return found
        factor = (1 - 1e-12) / used
        baseline = low + factor * (curve.baseline - low)
        scaled = replace(curve, amplitude=factor * curve.amplitude, baseline=baseline)
        return found._replace(curve=scaled)

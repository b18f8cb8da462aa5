"""Monte Carlo bounds on the information, for a stimulus with a known density."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..._encoder import Encoder
from ..._ground.checks import Array
from ._drives import Draws, Drives, draw
from ._estimate import Divergences, Estimate, Goal, mean_and_margin, tighter
from ._likelihood import blocks
from ._trials import Controls, Experiment, Sketch, Trials, against, controlled, safeguarded

_PARTICLES = (16, 64, 256, 1024, 4096)
_LARGEST_BANK = 2**16
_FEWEST_TRIALS = 64

Marginal = Callable[[Trials, Draws], tuple[Array, Array]]


def monte_carlo(encoder: Encoder, parts: list[Drives], goal: Goal) -> Estimate:
    """Bound the information, with more particles for as long as they narrow the bounds."""
    runner = _Runner(encoder, parts, goal)
    best = None
    for particles in _PARTICLES:
        cost = runner.cost(particles)
        if best and cost * _FEWEST_TRIALS > runner.seconds_left:
            break
        marginal = partial(
            runner.experiment.under, runner.noisy, runner.sketches, particles=particles
        )
        estimate, stalled = runner.run(marginal, particles, cost, particles < _PARTICLES[-1])
        best = tighter(best, estimate)
        if not stalled:
            break
    assert best is not None
    if best.gap > runner.target(best) and best.lower < np.log(_LARGEST_BANK):
        best = tighter(best, runner.run_with_bank())
    if best.gap > 2 * runner.target(best):
        return best.noting(
            "The bounds are wide because the stimuli that could have caused a response are hard "
            "to sample; precision= allows more work."
        )
    return best


class _Runner:
    def __init__(self, encoder: Encoder, parts: list[Drives], goal: Goal) -> None:
        self._parts, self._goal, self.seconds_left = parts, goal, goal.seconds
        typical = draw(parts, 2048 + 8 * encoder.n_neurons, goal.rng).drive
        self.experiment = Experiment(encoder, typical, goal.rng)
        self.noisy = [part.blurred(self.experiment.noise) for part in parts]
        self.sketches = [
            Sketch(self.experiment, draw([part], 256 + 8 * encoder.n_neurons, goal.rng).drive)
            for part in parts
        ]
        self._controls = Controls(self.experiment, typical)
        self._reference = np.empty((0, 5))
        self._cheap_cost = 1e-7 * encoder.n_neurons + 3e-7

    def cost(self, particles: int) -> float:
        return self.experiment.seconds(self.noisy, particles)

    def target(self, estimate: Estimate) -> float:
        return self._goal.error(0.01, 0.0042, estimate.value)

    def run_with_bank(self) -> Estimate:
        """Use draws of the stimulus as the proposal, which no number of posterior modes defeats."""
        experiment = self.experiment
        bank = experiment.blur(draw(self._parts, _LARGEST_BANK, self._goal.rng).drive)
        cost = experiment.seconds([], 64) + len(bank) * (4e-9 + 1e-10 * bank.shape[1])
        self.seconds_left = self._goal.seconds / 2
        return self.run(lambda trials, _: against(experiment.encoder, bank, trials), 64, cost)[0]

    def run(
        self, marginal: Marginal, particles: int, cost: float, may_stall: bool = False
    ) -> tuple[Estimate, bool]:
        """Add trials until the goal or the budget is met, or the gap calls for more particles."""
        count = int(np.clip(0.05 / cost, _FEWEST_TRIALS, 2048))
        batches = []
        while True:
            for rows in blocks(count, self.experiment.encoder.n_neurons):
                batches.append(self._batch(marginal, particles, len(range(count)[rows])))
            lower, upper, controls, drive = map(np.concatenate, zip(*batches, strict=True))
            self._extend_reference(len(lower) * np.clip(0.3 * cost / self._cheap_cost, 4, 100))
            self.seconds_left -= 1.3 * cost * count

            low, below = controlled(lower, controls, self._reference)
            high, above = controlled(upper, controls, self._reference)
            gap, doubt = mean_and_margin(upper - lower)
            value, noise = (low + high) / 2, max(below, above)
            ends = min(low, value) - below, max(high, value) + above
            estimate = Estimate(value, *ends, "monte-carlo", max(gap, 0))
            target = self.target(estimate)
            self._goal.bar.update(
                0, f"{len(lower):,} trials, ± {estimate.error / np.log(2):.2g} bits"
            )

            affordable = int(self.seconds_left / (1.3 * cost))
            # With four times the particles there is time for about a third of the trials.
            reachable = min(below, above) * np.sqrt(3 * len(lower) / max(affordable, 1))
            stalled = (
                may_stall
                and gap - doubt / 3 > max(0.7 * target, reachable)
                and self.cost(4 * particles) * _FEWEST_TRIALS < self.seconds_left
            )
            if (
                stalled
                or estimate.error <= target
                or affordable < len(lower) / 8
                or gap > 20 * noise
            ):
                weights = np.full(len(drive), 1 / len(drive))
                pointwise = Divergences(drive, weights, (lower + upper) / 2)
                return replace(estimate, divergences=pointwise), stalled
            needed = len(lower) * (
                1.1 * (noise / max(target - estimate.gap / 2, target / 4)) ** 2 - 1
            )
            count = min(int(np.clip(needed, len(lower) / 4, 3 * len(lower))), affordable)

    def _batch(self, marginal: Marginal, particles: int, count: int) -> tuple[Array, ...]:
        cause = draw(self._parts, count, self._goal.rng)
        trials = self.experiment.present(cause.drive)
        given_low, given_high = self.experiment.given_stimulus(trials, particles)
        low, high = marginal(trials, cause)
        controls = self._controls.of(trials, cause.log_density)
        return safeguarded(given_low - high, 0), given_high - low, controls, cause.drive

    def _extend_reference(self, count: float) -> None:
        missing, more = max(int(count) - len(self._reference), 0), [self._reference]
        for rows in blocks(missing, 4 * self.experiment.encoder.n_neurons):
            cause = draw(self._parts, len(range(missing)[rows]), self._goal.rng)
            more.append(self._controls.of(self.experiment.present(cause.drive), cause.log_density))
        self._reference = np.vstack(more)

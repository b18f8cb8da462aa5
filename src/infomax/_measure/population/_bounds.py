"""Monte Carlo bounds on the information, for a stimulus with a known density."""

from functools import partial

import numpy as np

from ..._core.checks import Array
from ..._core.numerics import blocks
from ..._core.results import LN2
from ..._encoder import Encoder
from ._controls import Controls, controlled, tamed
from ._drives import Draws, Drives, draw
from ._estimate import Divergences, Estimate, Goal, mean_and_margin, tighter
from ._trials import Experiment, Trials, against, blend, sketches_of

_PARTICLES = (16, 64, 256, 1024, 4096)
_FEWEST_TRIALS = 64


def monte_carlo(encoder: Encoder, parts: list[Drives], goal: Goal) -> Estimate:
    """Bound the information, with more particles for as long as they narrow the bounds."""
    runner = _Runner(encoder, parts, goal)
    best = None
    # Where fitting the posterior is most of the work, few particles save little.
    skipped = runner.cost(_PARTICLES[1]) < 1.6 * runner.cost(_PARTICLES[0])
    for particles in _PARTICLES[skipped:]:
        estimate, stalled = runner.run(particles)
        best = tighter(best, estimate)
        if not stalled:
            break
    assert best is not None
    if best.gap > 2 * goal.error(_usual_error(best)):
        return best.noting(
            "The bounds are wide because the stimuli that could have caused a response are hard "
            "to sample; precision= allows more work."
        )
    return best


def _usual_error(estimate: Estimate) -> float:
    """Return the error to aim for by default, in bits."""
    return max(0.01, 0.0042 * estimate.value / LN2)


class _Runner:
    def __init__(self, encoder: Encoder, parts: list[Drives], goal: Goal) -> None:
        self._parts, self._goal, self._seconds_left = parts, goal, goal.seconds
        typical = draw(parts, 2048 + 8 * encoder.n_neurons, goal.rng).drive
        self.experiment = Experiment(encoder, typical, goal.rng)
        self.noisy = [part.blurred(self.experiment.noise) for part in parts]
        self.sketches = sketches_of(self.experiment, parts)
        self._controls = Controls(self.experiment, typical)
        self._reference: list[Array] = []
        self._cheap_cost = 1e-7 * encoder.n_neurons + 3e-7

    def _bank_size(self, particles: int) -> int:
        """Return how many plain draws to use: more, where the particles cost much anyway."""
        seconds = partial(self.experiment.seconds, self.noisy, particles)
        cheap = 0.15 * seconds(0) / (seconds(1) - seconds(0))
        return int(min(max(96 * particles, min(cheap, 2**13)), 2**16))

    def cost(self, particles: int) -> float:
        """Return the rough seconds per trial."""
        return self.experiment.seconds(self.noisy, particles, 2 * self._bank_size(particles))

    def run(self, particles: int) -> tuple[Estimate, bool]:
        """Add trials until the goal or the budget is met, or the gap calls for more particles."""
        goal, cost = self._goal, 1.3 * self.cost(particles)
        count, batches = int(np.clip(0.25 / cost, _FEWEST_TRIALS, 2048)), []
        may_grow = particles < _PARTICLES[-1]
        while True:
            for rows in blocks(count, self.experiment.encoder.n_neurons / 2):
                batches.append(self._batch(particles, rows.stop - rows.start))
            lower, upper, controls, drive = map(np.concatenate, zip(*batches, strict=True))
            done = len(lower)
            self._extend_reference(done * np.clip(0.25 * cost / self._cheap_cost, 4, 100))
            self._seconds_left -= cost * count
            affordable = int(self._seconds_left / cost)

            both = tamed(controls, np.vstack(self._reference))
            (low, below), (high, above) = controlled(lower, *both), controlled(upper, *both)
            gap, doubt = mean_and_margin(upper - lower)
            value, noise = (low + high) / 2, max(below, above)
            ends = min(low, value) - below, max(high, value) + above
            each = Divergences(drive, np.full(done, 1 / done), (lower + upper) / 2)
            estimate = Estimate(value, *ends, "monte-carlo", max(gap, 0), divergences=each)
            goal.bar.update(0, f"{done:,} trials, ± {estimate.error / LN2:.2g} bits")
            if goal.is_done(estimate.error, _usual_error(estimate), done * cost):
                return estimate, False

            # More particles leave time for a third of the trials, but cure failed estimates.
            bulk = 2 * np.subtract(*np.percentile(upper, [75, 25])) / np.sqrt(done)
            reachable = min(below, above, bulk) * np.sqrt(3 * done / max(affordable, 1))
            target = goal.error(_usual_error(estimate))
            in_time = self.cost(4 * particles) * 2 * _FEWEST_TRIALS < self._seconds_left
            if may_grow and in_time and gap - doubt / 4 > max(0.7 * target, reachable):
                return estimate, True
            if affordable < done / 8 or gap > 20 * noise:
                return estimate, False
            needed = 1.1 * (noise / max(target - estimate.gap / 2, target / 4)) ** 2 - 1
            count = min(int(done * np.clip(needed, 0.25, 3)), affordable)

    def _batch(self, particles: int, count: int) -> tuple[Array, ...]:
        cause = draw(self._parts, count, self._goal.rng)
        trials = self.experiment.present(cause.drive)
        given_low, given_high = self.experiment.given_stimulus(trials, particles)
        low, high = self._marginal(trials, cause, particles)
        controls = self._controls.of(trials, cause.log_density)
        return blend(given_low - high, 0), given_high - low, controls, cause.drive

    def _marginal(self, trials: Trials, cause: Draws, particles: int) -> tuple[Array, Array]:
        """Blend the particles' estimates with those from plain draws of the stimulus.

        No number of posterior modes defeats plain draws, but they serve only for responses that
        many stimuli could cause. Separate draws judge that, so that the choice brings no bias.
        """
        experiment = self.experiment
        low, high = experiment.under(self.noisy, self.sketches, trials, cause, particles)
        banks = (
            draw(self._parts, self._bank_size(particles), self._goal.rng).drive for _ in range(2)
        )
        (*_, support), (plain_low, plain_high, _) = (
            against(experiment.encoder, experiment.blur(bank), trials) for bank in banks
        )
        # The larger of these least weights pay if the particles often fail.
        least = np.array([[1e-4], [0.02], [0.5]])
        weight = np.maximum((support - 2) / (support + 5 * particles), least)
        low, high = blend(low, plain_low, weight), -blend(-high, -plain_high, weight)
        best = np.argmin(np.mean(high - low, axis=1))
        return low[best], high[best]

    def _extend_reference(self, count: float) -> None:
        missing = max(int(count) - sum(map(len, self._reference)), 0)
        for rows in blocks(missing, 4 * self.experiment.encoder.n_neurons):
            cause = draw(self._parts, rows.stop - rows.start, self._goal.rng)
            trials = self.experiment.present(cause.drive)
            self._reference.append(self._controls.of(trials, cause.log_density))

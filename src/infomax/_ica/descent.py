"""Steps downhill on one feed, with the densities adapted every few steps."""

import math
from typing import NamedTuple

import numpy as np

from .._core.checks import Array
from .densities import Density, Survey
from .feed import Feed, Sums
from .lbfgs import Memory, block_inverse
from .passes import Pass
from .solution import deviations

_FLOAT32_GRADIENT = 1e-6
_TABLE_ERRORS = 0.007
"""The noise that a table adds to the gradient, in sampling errors, at unit curvature."""
_LONGEST_STEP = 0.7
_PERIOD = 8
"""Steps between surveys of curvature and densities, once the first rapid changes are over."""
_MOST_REFITS = 8
"""The densities are then final. By that time they only creep after the noise in the sample."""
_LEAST_BEND = 0.2
_LEAST_CURVATURE = 0.1
"""As a share of that between independent sources."""
_MOST_STALLS = 2
_WORST_ENTRY = 10
"""How many times the mean distance one entry of the gradient may be."""


class Goal(NamedTuple):
    """No entry of the gradient may exceed `gradient`, or else the distance to go `errors`."""

    gradient: float
    errors: float


class Descent:
    """The state of a fit, and the moves that change it."""

    def __init__(self, unmixing: Array, density: Density, rounding: Array) -> None:
        self.pinned = np.empty(0, np.intp)
        """The components whose maps stay as they are."""
        self.unmixing, self.density, self.rounding = unmixing, density, rounding
        self.n_iter = 0
        self._memory = Memory(len(unmixing))
        self._identity = np.eye(len(unmixing))
        self._stiffness = np.ones(len(unmixing))

    def begin(self, feed: Feed) -> None:
        """Take stock on a new feed."""
        self._feed = feed
        self._precise, self._overshot, self._stalls, self._refits = False, False, 0, 0
        self._age = 0
        self._survey()

    def jump(self, unmixing: Array) -> None:
        """Go somewhere else, where the remembered steps do not apply."""
        self.unmixing = unmixing
        self._memory.forget()
        self.begin(self._feed)

    def fit_scales(self) -> None:
        """Bring each source to about its best scale, and turn nothing."""
        for _ in range(8):
            change = -self.gradient.diagonal() * self._blocks[0].diagonal()
            if np.abs(change).max() < 0.03:
                break
            self.unmixing = np.exp(change.clip(-1, 1))[:, None] * self.unmixing
            self._survey()

    @property
    def distance(self) -> float:
        """How far the weights are from the optimum, as a root mean square of sampling errors.

        It is the Newton decrement: twice the log-likelihood that is left to gain, for each weight.
        """
        gain = float(np.vdot(self._direction, self.gradient)) * self._feed.n_samples
        return math.sqrt(abs(gain) / self.gradient.size)

    def meets(self, goal: Goal) -> bool:
        """Say whether the optimum is near enough. A mean must not hide one weight that is far."""
        return self.largest <= goal.gradient or (
            bool((np.abs(self.gradient) <= _WORST_ENTRY * goal.errors * self._errors).all())
            and self.distance <= goal.errors
        )

    def is_done(self, goal: Goal) -> bool:
        """Say whether `goal` is met, also with the densities refitted, or is out of reach."""
        if not self._precise and self._needs_float64(goal):
            self._precise, self._stalls = True, 0
            self._take(*self._measure(self.unmixing))
        if self._learning and self._age and self.meets(goal):
            self._survey()
        return self.meets(goal) or self._stalls > _MOST_STALLS

    def step(self, goal: Goal) -> None:
        """Take one quasi-Newton step, shortened until it does not overshoot."""
        self.n_iter += 1
        self._age += 1
        survey = self._age >= min(1 + self.n_iter // 4, _PERIOD)
        # A step that is about to meet the goal would only be followed by a survey.
        survey |= self._learning and self.meets(Goal(2 * goal.gradient, 2 * goal.errors))
        direction = self._direction
        slope = float(np.vdot(direction, self.gradient))
        size = _LONGEST_STEP / max(np.vecdot(direction, direction).max() ** 0.5, _LONGEST_STEP)
        # The fixed densities' losses are convex enough to judge a step by its final slope alone.
        highest = self._loss + 0.05 * math.sqrt(len(direction) / self._feed.n_samples)
        for attempt in range(6 if slope < 0 else 0):
            unmixing = self._moved(size * direction)
            gradient, means = self._measure(unmixing, survey and not self._learning, survey)
            end_slope, self._overshot = float(np.vdot(direction, gradient)), attempt > 0
            if means["loss"] > highest:
                size /= 4
            elif end_slope > -0.9 * slope:
                size *= max(slope / (slope - end_slope), 0.1)
            else:
                self._remember(direction, size, gradient, (slope - end_slope) / (size * slope))
                self.unmixing = unmixing
                self._take(gradient, means)
                if survey:
                    self._adapt(means)
                return
        self._stalls += 1
        self._memory.forget()

    @property
    def _direction(self) -> Array:
        return self._memory.direction(self.gradient, self._blocks)

    @property
    def _learning(self) -> bool:
        return self.density.learned and self._refits < _MOST_REFITS

    def _needs_float64(self, goal: Goal) -> bool:
        """Say whether the gradient is down to the noise of float32 and of tables."""
        table = self.density.learned and _TABLE_ERRORS * min(self._stiffness.max(), 1e3) ** 0.5
        noise = Goal(_FLOAT32_GRADIENT * (10 if self._overshot else 1), table)
        unproven = 0 < goal.gradient < _FLOAT32_GRADIENT
        return self._stalls > 0 or (self.meets(noise) and (unproven or not self.meets(goal)))

    def _remember(self, direction: Array, size: float, gradient: Array, bend: float) -> None:
        """Store a step, along which the loss curved `bend` times as much as the model expected."""
        change = gradient - self.gradient
        if bend < _LEAST_BEND:  # Powell's damping: near a saddle, the next step is 5 times as long.
            weight = (1 - _LEAST_BEND) / (1 - bend)
            change = weight * change - (1 - weight) * size * self.gradient
        self._memory.add(size * direction, change)

    def _moved(self, step: Array) -> Array:
        """Return exp(step) W, by scaling and squaring: SciPy's would wake a second BLAS."""
        halvings = max(math.frexp(3 * math.sqrt(np.vdot(step, step)))[1], 0)
        step = step / 2**halvings
        factor = self._identity + step + step @ step / 2
        unmixing = np.linalg.matrix_power(factor, 2**halvings) if halvings else factor
        unmixing = unmixing @ self.unmixing
        if self.density.learned:
            lengths = np.vecdot(self.unmixing, self.unmixing) / np.vecdot(unmixing, unmixing)
            unmixing *= np.sqrt(lengths)[:, None]
        return unmixing

    def _measure(
        self, unmixing: Array, curvature: bool = False, statistics: bool = False
    ) -> tuple[Array, Sums]:
        """Make one pass, and return the relative gradient and the means of all its sums."""
        wanted = curvature, statistics, self.density.learned
        sums = self._feed.sum(Pass(unmixing, self.density, self._precise, *wanted))
        means = {name: value / self._feed.n_samples for name, value in sums.items()}
        gradient, means["loss"] = means["moments"] - self._identity, 0.0
        if self.density.learned:
            # Each variance is held fixed, or a source with repeated values would grow for ever.
            covariance = unmixing @ unmixing.T
            multipliers = (gradient.diagonal() / covariance.diagonal())[:, None]
            gradient -= multipliers * covariance
            means["loss"] = means["energy"].sum() - np.linalg.slogdet(unmixing)[1]
            if curvature:
                # One outlier of source j, where ψ′ happens to be low, must not lengthen a step.
                least = _LEAST_CURVATURE * np.outer(means["slope"], means["power"])
                means["curvature"] = np.maximum(means["curvature"], least)
                means["curvature"] -= multipliers * covariance.diagonal()
        gradient[:, self.pinned] = 0
        return gradient, means

    def _take(self, gradient: Array, means: Sums) -> None:
        """Make this the current point."""
        self.gradient, self._loss = gradient, means["loss"]
        self.largest = float(np.abs(gradient).max())
        if "curvature" in means:
            self.curvature = means["curvature"]
            self._blocks = block_inverse(self.curvature)
            if len(self.pinned):
                self._blocks[:, self.pinned] = 0
                self._blocks[0, self.pinned] = 1 / np.maximum(self.curvature[self.pinned], 1)
                self._blocks[:, :, self.pinned] = 0
            variances = np.maximum(self.curvature, 1)
            self._errors = np.sqrt(variances / self._feed.n_samples)
            before, self._stiffness = self._stiffness, variances.sum(axis=1) / len(variances)
            if np.abs(np.log(self._stiffness / before)).max() > math.log(2):
                self._memory.forget()

    def _survey(self) -> None:
        gradient, means = self._measure(self.unmixing, not self._learning, statistics=True)
        self._take(gradient, means)
        self._adapt(means)

    def _adapt(self, means: Sums) -> None:
        if self._refits < _MOST_REFITS:
            scales = [deviations(self.unmixing, c) for c in (self._identity, self.rounding)]
            survey = Survey(means, self._feed.n_samples, scales[0], scales[1])
            if change := self.density.adapted(survey):
                self._refits += 1
                self.density, factors = change
                self.unmixing = factors[:, None] * self.unmixing
                # Within sampling error of the optimum, the curvature hardly changes any more.
                slight = self._age and self.meets(Goal(0, 1)) and self._refits % 4
                self._take(*self._measure(self.unmixing, curvature=not slight))
        self._age = 0

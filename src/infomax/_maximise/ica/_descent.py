"""Steps downhill on one feed. They are accepted by their slope, so a pass needs no logarithm."""


import numpy as np

from ..._ground.checks import Array
from ._densities import Density
from ._feed import Feed, Sums
from ._lbfgs import Memory, block_inverse
from ._pass import Pass
from ._solution import deviations

_FLOAT32_GRADIENT = 1e-6
_LONGEST_STEP = 0.7
_PERIOD = 8
_GROW = 4
_DAMP = 0.2
_TABLE = 0.02


class Descent:
    """The state of a fit, and the moves that change it."""

    def __init__(self, unmixing: Array, density: Density, rounding: Array) -> None:
        self.unmixing, self.density, self.rounding = unmixing, density, rounding
        self.memory = Memory(len(unmixing))
        self.identity = np.eye(len(unmixing))
        self.n_iter, self.samples_seen = 0, 0

    def begin(self, feed: Feed) -> None:
        """Take stock on a new feed, or after a jump."""
        self.feed, self.precise, self.age, self.stalls = feed, False, 0, 0
        self._survey()

    @property
    def largest(self) -> float:
        return float(np.abs(self.gradient).max())

    def _measure(self, unmixing: Array, curvature: bool, statistics: bool) -> tuple[Array, Sums]:
        sums = self.feed.sum(Pass(unmixing, self.density, self.precise, curvature, statistics))
        self.samples_seen += self.feed.n_samples
        means = {name: value / self.feed.n_samples for name, value in sums.items()}
        gradient = means["moments"] - self.identity
        if self.density.learned:
            covariance = unmixing @ unmixing.T
            pull = (gradient.diagonal() / covariance.diagonal())[:, None]
            gradient -= pull * covariance
            if curvature:
                means["curvature"] -= pull * covariance.diagonal()
        if curvature:
            self.curvature = means["curvature"]
            self.blocks = block_inverse(self.curvature)
        return gradient, means

    def _survey(self) -> None:
        self.gradient, means = self._measure(self.unmixing, not self.density.learned, True)
        self._adapt(means)

    def _adapt(self, means: Sums) -> None:
        noise = deviations(self.unmixing, self.rounding)
        density, factors = self.density.adapted(means, self.feed.n_samples, noise)
        if density is not self.density:
            if not density.learned:
                self.memory.forget()
            self.density, self.unmixing = density, factors[:, None] * self.unmixing
            self.gradient, _ = self._measure(self.unmixing, True, False)
        self.age = 0

    def settled(self, tol: float) -> bool:
        floor = _FLOAT32_GRADIENT
        if self.density.learned:
            floor = max(floor, _TABLE / np.sqrt(self.feed.n_samples))
        if not self.precise and ((tol < floor and self.largest < floor) or self.stalls > 1):
            self.precise, self.stalls = True, 0
            self._survey()
        if self.largest <= tol and self.age:
            self._survey()
        return self.largest <= tol

    def step(self, tol: float) -> None:
        self.n_iter += 1
        self.age += 1
        direction = self.memory.direction(self.gradient, self.blocks)
        slope = np.vdot(direction, self.gradient)
        reach = np.sqrt(np.vecdot(direction, direction).max())
        size = min(1, _LONGEST_STEP / reach)
        survey = self.age >= min(1 + self.n_iter // _GROW, _PERIOD)
        for _ in range(6):
            move = size * direction
            unmixing = self.unmixing + (move + move @ move / 2) @ self.unmixing
            if self.density.learned:
                lengths = np.vecdot(self.unmixing, self.unmixing) / np.vecdot(unmixing, unmixing)
                unmixing *= np.sqrt(lengths)[:, None]
            gradient, means = self._measure(unmixing, survey and not self.density.learned, survey)
            end_slope = np.vdot(direction, gradient)
            if end_slope <= -0.9 * slope:
                break
            size *= max(slope / (slope - end_slope), 0.1)
        else:
            self.stalls += 1
            self.memory.forget()
            return
        change, bend = gradient - self.gradient, (slope - end_slope) / (size * slope)
        if bend < _DAMP:
            weight = (1 - _DAMP) / (1 - bend)
            change = weight * change - (1 - weight) * size * self.gradient
        self.memory.add(move, change)
        self.unmixing, self.gradient = unmixing, gradient
        if survey:
            self._adapt(means)

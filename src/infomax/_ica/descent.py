"""The descent to the nearest optimum: L-BFGS, preconditioned by the Hessian's 2 × 2 blocks.

The steps are those of Picard, W ← exp(E) W, and the densities are refitted every few of them.
`Descent` is the problem. Its methods take a `DescentState` and return the next; nothing mutates.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, Self

import numpy as np

from .._core.checks import Array
from .backend import Sums
from .densities import Density, SourceSummary
from .passes import Feed, Pass, averaged

_LEAST_EIGENVALUE = 0.01
"""Of a block of the Hessian. Gaussian pairs have 0, and would otherwise take endless steps."""
_LEAST_CURVATURE = 0.1
"""As a share of that between independent sources. One outlier of source j, where ψ′ happens to be
low, must not lengthen a step."""
_N_PAIRS = 7
"""What L-BFGS remembers. Older pairs are stale: with 12, fits of EEG took a tenth more passes."""
_STALE = 2
"""The pairs are dropped when a source's mean curvature changes by this factor."""
_POWELL = 0.2
"""Powell's usual damping: a step is taken to have met at least this share of the curvature that
was expected, so that near a saddle the next is at most 5 times as long."""

_LONGEST_STEP = 0.7
"""Just under 45°, beyond which turning a pair only swaps its sources."""
_MOST_TRIALS, _BACKTRACK = 6, 4
"""A step that raises the loss is divided by the second, so the last trial is a thousandth of it."""
_WOLFE = 0.9
"""A step has overshot if its final slope is this share of the first, upwards: the usual value."""
_LEAST_SECANT = 0.1
"""Such a step is cut to where the slope would vanish, but to no less than this share."""
_LOSS_NOISE = 0.05
"""A rise of the loss by this times √(sources / samples) is put down to the tables' coarseness."""
_MOST_STALLS = 2
"""Failed line searches in float64, after which the tolerance is taken to be out of reach."""

_LONGEST_PERIOD, _PERIOD_GROWTH = 8, 4
"""Curvature and densities change fast at first. So they are refreshed at each step, then after one
step more for every 4 taken, up to 8. A refresh costs about two more passes."""
_MOST_REFITS = 8
"""The densities are then final. By that time they only creep after the noise in the sample."""
_REFITS_PER_HESSIAN = 4
"""Within sampling error of the optimum the curvature hardly changes, so few refits measure it."""
_SCALE_TOL, _MOST_RESCALINGS = 0.1, 8
"""Scales are first brought to within 10%, by at most a factor e a time. The steps do the rest."""

_FLOAT32_GRADIENT, _OVERSHOT_GRADIENT = 2e-7, 1e-5
"""About twice float32's precision. A step that overshoots shows its noise sooner."""
_PROVEN_GRADIENT = 1e-6
"""A tighter tolerance counts as met only if float64 confirms it."""
_TABLE_ERRORS, _MOST_TABLE_CURVATURE = 0.007, 1e3
"""The noise that a table adds to the gradient, in sampling errors, at unit curvature. It grows as
the root of the curvature, up to the second."""
_WORST_ENTRY = 10
"""How many times the mean distance one entry of the gradient may be."""


class Tolerance(NamedTuple):
    """No entry of the gradient may exceed `gradient`, or else the distance to go `errors`."""

    gradient: float
    errors: float


def lowest_eigenvalues(curvature: Array) -> Array:
    """Return that of each block [[h_ij, 1], [1, h_ji]], which couples sources i and j."""
    return (curvature + curvature.T - np.sqrt((curvature - curvature.T) ** 2 + 4)) / 2


def block_inverse(curvature: Array, floor: float = _LEAST_EIGENVALUE) -> Array:
    """Return a and b for which the blocks, made positive, have the inverse G ↦ a G − b Gᵀ."""
    lowest = lowest_eigenvalues(curvature)
    lifted = curvature + np.maximum(np.maximum(floor, -lowest) - lowest, 0)
    scale = 1 / (lifted * lifted.T - 1)
    inverse = np.array([lifted.T * scale, scale])
    diagonals = inverse.reshape(2, -1)[:, :: len(curvature) + 1]
    diagonals[0], diagonals[1] = 1 / (np.maximum(curvature.diagonal(), 0) + 1), 0
    return inverse


class BlockHessian(NamedTuple):
    """The Hessian as it would be for independent sources."""

    curvature: Array
    """h_ij = ⟨ψ′(y_i) y_j²⟩."""
    inverse: Array
    """As `block_inverse` gives it."""
    errors: Array
    """The sampling error of each entry of the gradient."""
    mean_curvature: Array
    """That of each source."""

    @classmethod
    def of(cls, curvature: Array, n_samples: int, pinned: Array) -> Self:
        """Invert the blocks, so that no step changes the maps of the components `pinned`."""
        inverse = block_inverse(curvature)
        if len(pinned):
            inverse[:, pinned] = 0
            inverse[0, pinned] = 1 / np.maximum(curvature[pinned], 1)
            inverse[:, :, pinned] = 0
        variances = np.maximum(curvature, 1)
        errors = np.sqrt(variances / n_samples)
        return cls(curvature, inverse, errors, variances.sum(axis=1) / len(variances))


class Lbfgs(NamedTuple):
    """Recent steps s and changes y of the gradient, in rows, scaled to s · y = 1.

    With the `inverse` of the upper triangle of S Yᵀ, the two loops of L-BFGS are matrix products.
    """

    steps: Array
    changes: Array
    inverse: Array

    @classmethod
    def empty(cls, n_weights: int) -> Self:
        """Return one that remembers nothing."""
        return cls(np.empty((0, n_weights)), np.empty((0, n_weights)), np.empty((0, 0)))

    def added(self, step: Array, change: Array) -> Self:
        """Return this with one more pair, whose product is positive, in place of the oldest."""
        norm = math.sqrt(np.vdot(step, change))
        first = max(len(self.steps) + 1 - min(_N_PAIRS, 2 * step.size), 0)
        steps = np.concatenate([self.steps[first:], step.reshape(1, -1) / norm])
        changes = np.concatenate([self.changes[first:], change.reshape(1, -1) / norm])
        inverse, kept = np.zeros((len(steps), len(steps))), self.inverse[first:, first:]
        inverse[:-1, :-1], inverse[-1, -1] = kept, 1
        inverse[:-1, -1] = -kept @ (steps[:-1] @ changes[-1])
        return type(self)(steps, changes, inverse)

    def direction(self, gradient: Array, blocks: Array) -> Array:
        """Return the step to the minimum of the quadratic model."""
        alpha = self.inverse @ (self.steps @ gradient.ravel())
        rest = gradient - (alpha @ self.changes).reshape(gradient.shape)
        step = blocks[0] * rest - blocks[1] * rest.T
        beta = (alpha - self.changes @ step.ravel()) @ self.inverse
        return -step - (beta @ self.steps).reshape(gradient.shape)


@dataclass(frozen=True, eq=False)
class Iterate:
    """Weights and densities, and the quadratic model of the loss about them."""

    unmixing: Array
    density: Density
    loss: float
    """Up to a constant, and for learned densities only."""
    gradient: Array
    hessian: BlockHessian
    memory: Lbfgs
    n_samples: int

    @cached_property
    def direction(self) -> Array:
        """The quasi-Newton step."""
        return self.memory.direction(self.gradient, self.hessian.inverse)

    @cached_property
    def largest(self) -> float:
        """The largest entry of the gradient."""
        return float(np.abs(self.gradient).max())

    @cached_property
    def _most_errors(self) -> float:
        return float(np.abs(self.gradient / self.hessian.errors).max())

    @property
    def distance(self) -> float:
        """How far the weights are from the optimum, as a root mean square of sampling errors.

        It is the Newton decrement: twice the log-likelihood that is left to gain, for each weight.
        """
        gain = float(np.vdot(self.direction, self.gradient)) * self.n_samples
        return math.sqrt(abs(gain) / self.gradient.size)

    def meets(self, tol: Tolerance) -> bool:
        """Say whether the optimum is near enough. A mean must not hide one weight that is far."""
        return self.largest <= tol.gradient or (
            self._most_errors <= _WORST_ENTRY * tol.errors and self.distance <= tol.errors
        )


class DescentState(NamedTuple):
    """An iterate, and what decides how the next is found. All but `n_iter` count on one feed."""

    point: Iterate
    n_iter: int
    age: int = 0
    """Steps since the curvature and the densities were refreshed."""
    refits: int = 0
    stalls: int = 0
    overshot: bool = False
    precise: bool = False
    """Whether passes are in float64."""

    @property
    def learning(self) -> bool:
        """Whether a refresh would bring new densities."""
        return self.point.density.learned and self.refits < _MOST_REFITS


@dataclass(frozen=True, eq=False)
class Descent:
    """The loss on one feed. `rounding` is the covariance of the rounding noise."""

    feed: Feed
    rounding: Array
    pinned: Array = field(default_factory=lambda: np.empty(0, np.intp))
    """The components whose maps stay as they are."""

    @cached_property
    def _pass(self) -> Callable[..., Pass]:
        """Keeps the two kinds of pass that take turns, with their compiled jobs."""
        return lru_cache(2)(partial(Pass, np.empty(0)))

    def start(
        self, unmixing: Array, density: Density, n_iter: int, earlier: Iterate | None = None
    ) -> DescentState:
        """Measure the loss here. An `earlier` iterate nearby lends its remembered steps."""
        if earlier:
            hessian, memory = earlier.hessian, earlier.memory
        else:
            ones = np.ones_like(unmixing)  # Stands in until the curvature is measured.
            hessian, memory = BlockHessian(ones, ones, ones, ones[0]), Lbfgs.empty(ones.size)
        point = Iterate(unmixing, density, 0, 0 * unmixing, hessian, memory, self.feed.n_samples)
        return self._refreshed(DescentState(point, n_iter), unmixing)

    def rescaled(self, state: DescentState) -> DescentState:
        """Bring each source to about its best scale, and turn nothing."""
        for _ in range(_MOST_RESCALINGS):
            point = state.point
            change = -point.gradient.diagonal() * point.hessian.inverse[0].diagonal()
            if np.abs(change).max() < _SCALE_TOL:
                break
            state = self._refreshed(state, np.exp(change.clip(-1, 1))[:, None] * point.unmixing)
        return state

    def run(self, state: DescentState, tol: Tolerance, max_iter: int) -> Iterator[DescentState]:
        """Yield the state before each step, and last the one that meets `tol` or cannot."""
        while True:
            state = self._confirmed(state, tol)
            yield state
            if state.point.meets(tol) or state.stalls > _MOST_STALLS or state.n_iter >= max_iter:
                return
            state = self._step(state, tol)

    def _confirmed(self, state: DescentState, tol: Tolerance) -> DescentState:
        """Measure again if float32 or stale densities could decide whether `tol` is met."""
        if not state.precise and _needs_float64(state, tol):
            point = state.point
            measured = self._measure(point.unmixing, point.density, precise=True)
            point = self._iterate(point, point.unmixing, point.density, measured)
            state = state._replace(point=point, precise=True, stalls=0)
        if state.learning and state.age and state.point.meets(tol):
            state = self._refreshed(state, state.point.unmixing)
        return state

    def _step(self, state: DescentState, tol: Tolerance) -> DescentState:
        """Take one quasi-Newton step, shortened until it does not overshoot."""
        point, n_iter, age = state.point, state.n_iter + 1, state.age + 1
        refresh = age >= min(1 + n_iter // _PERIOD_GROWTH, _LONGEST_PERIOD)
        # A step that is about to meet the tolerance would only be followed by a refresh.
        refresh |= state.learning and point.meets(Tolerance(2 * tol.gradient, 2 * tol.errors))
        curvature = refresh and not state.learning  # New densities would make it stale.

        direction = point.direction
        slope = float(np.vdot(direction, point.gradient))
        size = _LONGEST_STEP / max(np.vecdot(direction, direction).max() ** 0.5, _LONGEST_STEP)
        # The fixed densities' losses are convex enough to judge a step by its final slope alone.
        highest = point.loss + _LOSS_NOISE * math.sqrt(len(direction) / point.n_samples)
        for trial in range(_MOST_TRIALS if slope < 0 else 0):
            unmixing = _moved(point, size * direction)
            means = self._measure(unmixing, point.density, state.precise, curvature, refresh)
            end_slope = float(np.vdot(direction, means["gradient"]))
            if means["loss"] > highest:
                size /= _BACKTRACK
            elif end_slope > -_WOLFE * slope:
                size *= max(slope / (slope - end_slope), _LEAST_SECANT)
            else:
                change = _damped(point.gradient, means["gradient"], size, slope, end_slope)
                memory = point.memory.added(size * direction, change)
                point = self._iterate(point, unmixing, point.density, means, memory)
                state = state._replace(point=point, n_iter=n_iter, age=age, overshot=trial > 0)
                return self._refitted(state, means) if refresh else state
        point = replace(point, memory=Lbfgs.empty(direction.size))
        return state._replace(point=point, n_iter=n_iter, age=age, stalls=state.stalls + 1)

    def _refreshed(self, state: DescentState, unmixing: Array) -> DescentState:
        """Measure the curvature at `unmixing`, and refit the densities there."""
        density = state.point.density
        means = self._measure(unmixing, density, state.precise, not state.learning, True)
        point = self._iterate(state.point, unmixing, density, means)
        return self._refitted(state._replace(point=point), means)

    def _refitted(self, state: DescentState, means: Sums) -> DescentState:
        """Fit the densities to the `means` of the latest pass, and measure the loss under them."""
        point, refit = state.point, None
        if state.refits < _MOST_REFITS:
            summary = SourceSummary(means, point.n_samples, point.unmixing, self.rounding)
            refit = point.density.adapted(summary)
        if refit is None:
            return state._replace(age=0)
        (density, factors), refits = refit, state.refits + 1
        unmixing = factors[:, None] * point.unmixing
        settled = state.age > 0 and point.meets(Tolerance(0, 1))
        curvature = not settled or refits % _REFITS_PER_HESSIAN == 0
        means = self._measure(unmixing, density, state.precise, curvature)
        point = self._iterate(point, unmixing, density, means)
        return state._replace(point=point, age=0, refits=refits)

    def _measure(
        self,
        unmixing: Array,
        density: Density,
        precise: bool,
        curvature: bool = False,
        statistics: bool = False,
    ) -> Sums:
        """Make one pass, and return its means with the "loss" and the relative "gradient"."""
        work = self._pass(density, precise, curvature, statistics, density.learned).at(unmixing)
        means = averaged(self.feed.sum(work), self.feed.n_samples)
        gradient, loss = means["moments"], 0.0
        gradient.flat[:: len(gradient) + 1] -= 1
        if density.learned:
            # Each variance is held fixed, or a source with repeated values would grow for ever.
            covariance = unmixing @ unmixing.T
            multipliers = (gradient.diagonal() / covariance.diagonal())[:, None]
            gradient -= multipliers * covariance
            loss = means["energy"].sum() - np.linalg.slogdet(unmixing)[1]
            if curvature:
                least = _LEAST_CURVATURE * np.outer(means["slope"], means["power"])
                means["curvature"] = np.maximum(means["curvature"], least)
                means["curvature"] -= multipliers * covariance.diagonal()
        if len(self.pinned):
            gradient[:, self.pinned] = 0
        return means | {"gradient": gradient, "loss": loss}

    def _iterate(
        self,
        last: Iterate,
        unmixing: Array,
        density: Density,
        means: Sums,
        memory: Lbfgs | None = None,
    ) -> Iterate:
        """Return the iterate at which `means` were measured. What they lack comes from the last."""
        hessian, memory, n_samples = last.hessian, memory or last.memory, self.feed.n_samples
        if "curvature" in means:
            hessian = BlockHessian.of(means["curvature"], n_samples, self.pinned)
            ratios = hessian.mean_curvature / last.hessian.mean_curvature
            if ratios.max() > _STALE or ratios.min() < 1 / _STALE:
                memory = Lbfgs.empty(unmixing.size)
        loss, gradient = means["loss"], means["gradient"]
        return Iterate(unmixing, density, loss, gradient, hessian, memory, n_samples)


def _needs_float64(state: DescentState, tol: Tolerance) -> bool:
    """Say whether the gradient is down to the noise of float32 and of tables."""
    point, table = state.point, 0.0
    if point.density.learned:
        curvature = min(point.hessian.mean_curvature.max(), _MOST_TABLE_CURVATURE)
        table = _TABLE_ERRORS * math.sqrt(curvature)
    noise = Tolerance(_OVERSHOT_GRADIENT if state.overshot else _FLOAT32_GRADIENT, table)
    unproven = 0 < tol.gradient < _PROVEN_GRADIENT
    return state.stalls > 0 or (unproven if point.meets(tol) else point.meets(noise))


def _damped(before: Array, after: Array, size: float, slope: float, end_slope: float) -> Array:
    """Return the change of the gradient over a step, with Powell's damping."""
    met = (slope - end_slope) / (size * slope)  # The curvature, over what the model expected.
    if met >= _POWELL:
        return after - before
    weight = (1 - _POWELL) / (1 - met)
    return weight * (after - before) - (1 - weight) * size * before


def _moved(point: Iterate, step: Array) -> Array:
    """Return exp(step) W, by scaling and squaring: SciPy's would wake a second BLAS."""
    halvings = max(math.frexp(3 * math.sqrt(np.vdot(step, step)))[1], 0)  # To a norm under 1/3.
    step = step / 2**halvings
    factor = step + step @ step / 2
    factor.flat[:: len(factor) + 1] += 1
    for _ in range(halvings):
        factor = factor @ factor
    unmixing = factor @ point.unmixing
    if point.density.learned:
        lengths = np.vecdot(point.unmixing, point.unmixing) / np.vecdot(unmixing, unmixing)
        unmixing *= np.sqrt(lengths)[:, None]
    return unmixing

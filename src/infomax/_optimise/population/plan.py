"""Choose the objective, the curves and the starts that suit a problem."""

from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.results import LN2
from ...stimuli import Discrete, Samples
from ...tuning import Curve, Logistic, Softplus
from ..capacity import solve_capacity
from .ceilings import summed_capacities
from .channel import WIDEST_SPAN, Channel
from .climbers import Adam, Exact, cells
from .filters import Free
from .layer import Layer
from .nodes import Quadrature
from .problem import Problem
from .shapes import Named, Shape, Smooth, Steps
from .space import Space
from .surrogate import Surrogate

_MOST_STEPS = 12


def is_tractable(problem: Problem, space: Space, stepped: bool) -> bool:
    """Tell whether a few hundred stimuli can resolve all that these neurons could tell apart."""
    stimulus = problem.stimulus
    if isinstance(stimulus, Samples) and stimulus.is_discrete:
        stimulus = stimulus.empirical
    if isinstance(stimulus, Discrete) and len(stimulus.values) <= 64:
        return True
    if space.rank <= 2:
        if not stepped and problem.drive_noise.any() and problem.n_neurons > 32:
            return False  # Averaging so many smooth curves over their noise would take hours.
        return stepped or problem.span.max() <= WIDEST_SPAN / space.rank
    bits = min(summed_capacities(problem), problem.n_neurons if stepped else np.inf)
    return bits * LN2 <= (3 if space.noise.any() else 4.2)


def choose_shape(problem: Problem, family: str | Curve | None, exact: bool) -> Shape:
    """Return the curves to search. Steps have no slope, so the stand-in takes smooth ones."""
    capped = bool(np.isfinite(problem.room).any())
    with np.errstate(invalid="ignore"):
        has_mean = np.isfinite(problem.stimulus.mean).all()
    if isinstance(family, Curve):
        shape = Named(family, capped)
        if not (shape.bounded or has_mean):
            raise InputError(
                "The stimulus has no finite mean, so an unbounded curve cannot meet mean_rate; "
                "give max_rate too, or choose a bounded family."
            )
        return shape
    if family == "binary":
        return Steps(np.array([0.0, 1])) if exact else Named(Logistic(), capped)
    if exact and family in (None, "staircase"):
        levels = _useful_levels(problem)
        if family or len(levels) <= _MOST_STEPS:
            return Steps(levels)
    if family is None and not exact and not capped and has_mean:
        # Splines would raise the stand-in with steep steps that carry no more information.
        return Named(Softplus(), capped)
    return Smooth(saturating=capped)


def _useful_levels(problem: Problem) -> Array:
    """Return heights that are as many as the best lone neuron uses, and evenly distinguishable."""
    index = int(np.argmax(problem.span))
    noise, limits = problem.noise.neuron(index), problem.limits[index]
    count = WIDEST_SPAN // 2
    if problem.span[index] <= WIDEST_SPAN:
        count = max(int((solve_capacity(noise, limits).probabilities > 1e-3).sum()), 2)
    if count <= _MOST_STEPS and (problem.input_noise.any() or problem.drive_noise.any()):
        count = min(2 * count - 1, _MOST_STEPS)  # Noise in the drive rewards softer steps.
    low, room = problem.floor[index], problem.useful_room[index]
    positions = noise.stabilise(np.array(low)) + np.linspace(0, problem.span[index], count)
    return (noise.unstabilise(positions) - low) / room


class Plan:
    """How one layer is searched: its climber, and where each start begins."""

    def __init__(self, layer: Layer, exact: bool, steps: int | None, device: Any) -> None:
        problem, rank = layer.problem, layer.space.rank
        count, stepped = problem.n_neurons, isinstance(layer.shape, Steps)
        resolution = 64 if stepped else int(np.clip(1.5 * problem.span.sum(), 64, 256))
        self._layer = layer
        self._quadrature = Quadrature(problem.stimulus, layer.space, resolution)
        self.climber: Adam | Exact
        if not exact:
            self._surrogate = Surrogate(layer, device)
            self._batch = int(np.clip(4096 // min(count, rank), 128, 1024))
            self._pool = self._quadrature.pool()
            self.starts = 1 if count > 12 else 3
            self.climber = Adam(layer, self._stand_in, steps or 1500, 0.015)
            return
        self._channel = Channel(layer)
        few = rank <= 2 or (self._quadrature.atoms and not layer.space.noise.any())
        if few and self._channel.enumerated and isinstance(layer.filters, Free):
            self.starts = 12 if rank == 1 else 8
            self.climber = Exact(layer, self._channel, self._quadrature)
        else:
            self.starts = 4 if count <= 16 else 1
            blur = min(0.01, 0.3 / count) if stepped else 0.01
            self.climber = Adam(layer, self._drawn, steps or 600, blur)

    def _stand_in(
        self, parameters: Array, _: float, rng: np.random.Generator, memory: Array
    ) -> tuple[float, Array]:
        batch = self._pool[rng.integers(len(self._pool), size=self._batch)]
        jitter = rng.standard_normal((len(parameters), self._batch))
        return self._surrogate(parameters, batch, jitter, memory)

    def _drawn(
        self, parameters: Array, blur: float, rng: np.random.Generator, _: Array
    ) -> tuple[float, Array]:
        if self._layer.space.rank == 1:
            nodes = cells(self._layer, self._quadrature, parameters, blur)
        else:
            nodes = self._quadrature.random(rng)
        return self._channel(parameters, nodes, blur, rng)

    def initial(self, seed: int, start: int) -> Array:
        """Return a start. The first ones share out the stimulus evenly, and the rest at random."""
        layer, polarity = self._layer, self._layer.problem.polarity
        rng, count = np.random.default_rng([seed, start]), len(polarity)
        on = (0.5, 1, 0)[start] if start < 3 else rng.random()
        free = np.cumsum(polarity == 0) - 0.5 < on * (polarity == 0).sum() + 1e-9
        signs = np.where(polarity == 0, np.where(free, 1, -1), polarity)
        filters = layer.filters.initial(signs, rng)

        steps = layer.shape.count if isinstance(layer.shape, Steps) else 1
        within = (np.arange(steps) + 1) / (steps + 1)
        if start >= 3:
            shares = rng.uniform(0.1, 0.9, (count, steps))
        elif layer.space.rank == 1:  # OFF cells take the low end, where they spike least.
            place = np.argsort(np.argsort(signs, kind="stable"))[:, None]
            shares = (place * steps + np.arange(steps) + 1) / (count * steps + 1)
            shares = np.where(signs[:, None] > 0, shares, 1 - shares)
        else:
            shares = within + 0.3 * (rng.random((count, 1)) - 0.5) / steps
        white = layer.filters.white(filters)[0]
        drives = (
            white
            / np.linalg.norm(white, axis=1, keepdims=True)
            @ self._quadrature.draw(2000, rng).T
        )
        thresholds = np.array([*map(np.quantile, drives, shares)])
        return np.hstack([filters, layer.shape.initial(thresholds)])

"""Choose the objective, the curves and the starts that suit a problem.

The bounds between the regimes were tuned. They trade time against the better optimum that the true
information gives.
"""

from typing import Any

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.results import LN2
from ...tuning import Curve, Logistic, Softplus
from ..capacity import solve_capacity
from ..families import CurveFamily, ScaledCurves, Staircases, WhiteSplines
from .exact import WIDEST_SPAN, StimulusNodes, TrueInformation
from .layer import FreeFilters, TunableLayer
from .optimisers import Adam, QuasiNewton
from .problem import PopulationProblem, WhiteSpace, summed_capacities
from .surrogate import Surrogate

_FEW_ATOMS = 64  # So many stimuli are summed over quickly, whatever the neurons.
_MOST_NOISY_CURVES = 32  # Averaging more smooth curves over their drive noise would take hours.
# A batch shows at most the logarithm of its size, so these are 1.5 to 2 nats below that.
_MOST_NATS, _MOST_NOISY_NATS = 4.2, 3
_MOST_LEVELS = 12  # By default, a spline takes the place of a staircase with more.
_RARELY = 1e-3  # A level that a lone neuron uses less often is not worth a parameter.
_EVEN_STARTS = (0.5, 1, 0)  # The share of ON cells in the starts that are not random.


def is_tractable(problem: PopulationProblem, space: WhiteSpace, stepped: bool) -> bool:
    """Tell whether a few hundred stimuli can resolve all that these neurons could tell apart."""
    if problem.stimulus.is_discrete and len(problem.stimulus.atoms[1]) <= _FEW_ATOMS:
        return True
    if space.rank <= 2:
        if not stepped and problem.drive_noise.any() and problem.n_neurons > _MOST_NOISY_CURVES:
            return False
        return stepped or problem.span.max() <= WIDEST_SPAN / space.rank
    bits = min(summed_capacities(problem), problem.n_neurons if stepped else np.inf)
    return bits * LN2 <= (_MOST_NOISY_NATS if space.noise.any() else _MOST_NATS)


def choose_family(
    problem: PopulationProblem, family: str | Curve | None, exact: bool
) -> CurveFamily:
    """Return the curves to search. Steps have no slope, so the stand-in takes smooth ones."""
    capped = bool(np.isfinite(problem.limits.room).any())
    with np.errstate(invalid="ignore"):
        has_mean = np.isfinite(problem.stimulus.mean).all()
    if isinstance(family, Curve):
        shape = ScaledCurves.of_heights(family, capped)
        if not (shape.highest or has_mean):
            raise InputError(
                "The stimulus has no finite mean, so an unbounded curve cannot meet mean_rate; "
                "give max_rate too, or choose a bounded family."
            )
        return shape
    if family == "binary":
        return (
            Staircases(np.array([0.0, 1])) if exact else ScaledCurves.of_heights(Logistic(), capped)
        )
    if exact and family in (None, "staircase"):
        levels = _useful_levels(problem)
        if family or len(levels) <= _MOST_LEVELS:
            return Staircases(levels)
    if family is None and not exact and not capped and has_mean:
        # Splines would raise the stand-in with steep steps that carry no more information.
        return ScaledCurves.of_heights(Softplus(), capped)
    return WhiteSplines(saturating=capped)


def _useful_levels(problem: PopulationProblem) -> Array:
    """Return heights that are as many as the best lone neuron uses, and evenly distinguishable."""
    index = int(np.argmax(problem.span))
    noise, limits = problem.noise.neuron(index), problem.limits.neuron(index)
    count = WIDEST_SPAN // 2
    if problem.span[index] <= WIDEST_SPAN:
        count = max(int((solve_capacity(noise, limits).probabilities > _RARELY).sum()), 2)
    if count <= _MOST_LEVELS and (problem.input_noise.any() or problem.drive_noise.any()):
        count = min(2 * count - 1, _MOST_LEVELS)  # Noise in the drive rewards softer steps.
    low, room = limits.min_rate, problem.useful_limits.room[index]
    positions = noise.stabilise(np.array(low)) + np.linspace(0, problem.span[index], count)
    return (noise.unstabilise(positions) - low) / room


class Plan:
    """How one layer is searched: its optimiser, and where each start begins."""

    def __init__(self, layer: TunableLayer, exact: bool, steps: int | None, device: Any) -> None:
        problem, rank = layer.problem, layer.space.rank
        count, stepped = problem.n_neurons, layer.family.n_steps > 0
        resolution = 64 if stepped else int(np.clip(1.5 * problem.span.sum(), 64, 256))
        self._layer = layer
        self._nodes = StimulusNodes(problem.stimulus, layer.space, resolution)
        self.optimiser: Adam | QuasiNewton
        if not exact:
            self._surrogate = Surrogate(layer, device)
            self._batch = int(np.clip(4096 // min(count, rank), 128, 1024))
            self._pool = self._nodes.pool()
            self.starts = 1 if count > 12 else 3
            self.optimiser = Adam(layer, self._stand_in, steps or 1500, 0.015)
            return
        self._information = TrueInformation(layer)
        few = rank <= 2 or (self._nodes.atoms and not layer.space.noise.any())
        if few and self._information.enumerated and isinstance(layer.filters, FreeFilters):
            self.starts = 12 if rank == 1 else 8
            self.optimiser = QuasiNewton(layer, self._information, self._nodes)
        else:
            self.starts = 4 if count <= 16 else 1
            blur = min(0.01, 0.3 / count) if stepped else 0.01
            self.optimiser = Adam(layer, self._drawn, steps or 600, blur)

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
            nodes = self._nodes.cells(self._layer, parameters, blur)
        else:
            nodes = self._nodes.random(rng)
        return self._information(parameters, nodes, blur, rng)

    def initial(self, seed: int, start: int) -> Array:
        """Return a start. The first ones share out the stimulus evenly, and the rest at random."""
        layer, polarity = self._layer, self._layer.problem.polarity
        rng, count = np.random.default_rng([seed, start]), len(polarity)
        even = start < len(_EVEN_STARTS)
        on = _EVEN_STARTS[start] if even else rng.random()
        free = np.cumsum(polarity == 0) - 0.5 < on * (polarity == 0).sum() + 1e-9
        signs = np.where(polarity == 0, np.where(free, 1, -1), polarity)
        filters = layer.filters.initial(signs, rng)

        steps = layer.family.n_steps or 1
        within = (np.arange(steps) + 1) / (steps + 1)
        if not even:
            shares = rng.uniform(0.1, 0.9, (count, steps))
        elif layer.space.rank == 1:  # OFF cells take the low end, where they spike least.
            place = np.argsort(np.argsort(signs, kind="stable"))[:, None]
            shares = (place * steps + np.arange(steps) + 1) / (count * steps + 1)
            shares = np.where(signs[:, None] > 0, shares, 1 - shares)
        else:
            shares = within + 0.3 * (rng.random((count, 1)) - 0.5) / steps
        white = layer.filters.white(filters)[0]
        unit = white / np.linalg.norm(white, axis=1, keepdims=True)
        drives = unit @ self._nodes.draw(2000, rng).T
        thresholds = np.array([*map(np.quantile, drives, shares)])
        return np.hstack([filters, layer.family.initial(thresholds)])

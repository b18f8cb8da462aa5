"""Choose the objective, the curves and the starts that suit a problem."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from autograd import value_and_grad

from ..._channel.nodes import Nodes
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.numerics import blocks
from ..._measure.api import information
from ..._measure.monte_carlo.plain import plain_information
from ...stimuli import Samples
from ...tuning import Curve, Logistic, Softplus
from ..capacity import solve_capacity
from ..families import CurveFamily, ScaledCurves, Staircases, WhiteSplines
from .conditional import WIDEST_STEPPED, ConditionalInformation
from .contrast import ContrastedInformation, PairCorrection
from .exact import StimulusNodes, TrueInformation, is_tractable
from .layer import FreeFilters, TunableLayer
from .optimisers import Adam, QuasiNewton
from .problem import PopulationProblem, WhiteSpace
from .responses import WIDEST_SPAN
from .surrogate import Surrogate

# By default a spline takes the place of a staircase with more levels, since it then loses under 2%.
# Noise in the drive rewards softer steps: five levels can lose 1%, and a spline serves sooner.
_MOST_LEVELS, _FEWEST_SOFT_LEVELS, _MOST_SOFT_LEVELS = 26, 8, 12
_STEEPEST_SPLINE = 0.15  # The width of its rise, in deviations of the drive: two knots.
_RARELY = 1e-3  # A level that a lone neuron uses less often is not worth a parameter.
_EVEN_STARTS = (0.5, 1, 0)  # The share of ON cells in the starts that are not random.
_MOST_DRAWS, _MOST_POOLED = 400_000, 20_000_000  # Samples, and numbers in them: 80 MB.
_FARTHEST = 100  # In deviations. A sample further out would swamp the gradient of its batch.
# Local optima differ by several per cent in a population this small, and plain sums can rank them.
_FEW_NEURONS, _FEW_BITS = 12, 12
_LEAST_EMPHASIS = 0.1  # A weight on pure noise can still cancel what other neurons share of it.
_JUDGED_DRAWS = 30_000  # They give a mean rate to 1%, and the information to a fifth of that.
_PLANE_DRAWS = 512  # They resolve up to 9 bits.
_QUICK_PATTERNS = 2**14  # A sum over more takes longer than the rest of a step.
_RIVALS = 1024  # They resolve up to 10 bits.
# With more, the conditional search has ended up to 5% higher. But with more neurons than
# dimensions it has ended 8% lower, as far as the second.
_MOST_SHORTAGE, _MOST_CROWDED_SHORTAGE = 0.2, 0.75


def choose_family(
    problem: PopulationProblem, space: WhiteSpace, family: str | Curve | None, stand_in: bool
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
            ScaledCurves.of_heights(Logistic(), capped)
            if stand_in
            else Staircases(np.array([0.0, 1]))
        )
    if not stand_in and (family == "staircase" or not (family or _blurs_steps(problem, space))):
        stairs, has_enough = _useful_staircases(problem)
        if family or has_enough:
            return stairs
    if family is None and stand_in and not capped and has_mean:
        # Splines would raise the stand-in with steep steps that carry no more information.
        return ScaledCurves.of_heights(Softplus(), capped)
    return WhiteSplines(saturating=capped)


def _blurs_steps(problem: PopulationProblem, space: WhiteSpace) -> bool:
    """Tell whether a spline can be as steep as noise in the drives lets any curve be.

    Above two dimensions it then ends about 1% above a staircase, whose steps are less exact.
    """
    used = slice(problem.n_neurons)
    own = problem.drive_noise.min() ** 2 * (space.basis[:, used] ** 2).sum(axis=0)
    return bool(space.rank > 2 and np.median(space.noise[used] + own) > _STEEPEST_SPLINE**2)


def _useful_staircases(problem: PopulationProblem) -> tuple[Staircases, bool]:
    """Return staircases that start as the best lone neuron's, and whether levels suffice."""
    index = int(np.argmax(problem.span))
    noise, limits = problem.output_split[0].neuron(index), problem.fair_limits(index)
    count, low = WIDEST_SPAN // 2, noise.stabilise(np.array(limits.min_rate))
    positions, below = low + np.linspace(0, problem.span[index], count), None
    if is_solved := problem.span[index] <= WIDEST_STEPPED:
        best = solve_capacity(noise, limits)
        count = max(int((best.probabilities > _RARELY).sum()), 2)
        used = np.sort(best.probabilities.argsort()[-count:])
        positions, below = (
            noise.stabilise(best.levels[used]),
            best.probabilities[used].cumsum()[:-1],
        )
    soft = problem.input_noise.any() or problem.drive_noise.any()
    has_enough = is_solved and count <= (_MOST_SOFT_LEVELS if soft else _MOST_LEVELS)
    if soft and has_enough:
        more = int(np.clip(2 * count - 1, _FEWEST_SOFT_LEVELS, _MOST_SOFT_LEVELS))
        places = np.linspace(0, count - 1, more)
        positions = np.interp(places, range(count), positions)
        assert below is not None
        ends = np.r_[below[0] / 2, below, (1 + below[-1]) / 2]
        cuts = (places[1:] + places[:-1]) / 2
        below = np.interp(cuts, np.r_[0, np.arange(count - 1) + 0.5, count - 1], ends)
    heights = noise.unstabilise(positions) - limits.min_rate
    return Staircases(heights / heights[-1], below), has_enough


class Plan:
    """How one layer is searched: its optimiser, and where each start begins.

    The numbers of starts, steps and samples were tuned, and trade time against the last percent.
    """

    optimiser: Adam | QuasiNewton
    starts: int

    def __init__(self, layer: TunableLayer) -> None:
        self.layer = layer

    @cached_property
    def _pool(self) -> Array:
        """White samples to draw batches from, in single precision."""
        layer, rng = self.layer, np.random.default_rng(0)
        samples, rank = layer.problem.stimulus.as_samples, layer.space.rank
        count = len(samples.values) if samples else min(_MOST_DRAWS, _MOST_POOLED // rank)
        pool = np.empty((count, rank), np.float32)
        for rows in blocks(count, rank / 4):
            size = rows.stop - rows.start
            white = layer.space.whiten(samples.values[rows]) if samples else layer.draw(size, rng)
            pool[rows] = white.clip(-_FARTHEST, _FARTHEST)
        return pool

    def _batch(self, count: int, rng: np.random.Generator) -> Array:
        return self._pool[rng.integers(len(self._pool), size=count)]

    def _first_filters(self, signs: Array, rng: np.random.Generator) -> Array:
        return self.layer.filters.initial(signs, rng)

    def initial(self, seed: int, start: int) -> Array:
        """Return a start. The first ones share out the stimulus evenly, and the rest at random."""
        layer, polarity = self.layer, self.layer.problem.polarity
        rng, count = np.random.default_rng([seed, start]), len(polarity)
        even = start < len(_EVEN_STARTS)
        on = _EVEN_STARTS[start] if even else rng.random()
        free = np.cumsum(polarity == 0) - 0.5 < on * (polarity == 0).sum() + 1e-9
        signs = np.where(polarity == 0, np.where(free, 1, -1), polarity)
        signs = _opposed(signs, polarity == 0, layer.problem.noise_correlations)
        filters = self._first_filters(signs, rng)

        steps = layer.family.n_steps or 1
        if not even:
            shares = rng.uniform(0.1, 0.9, (count, steps))
        elif layer.space.rank == 1:  # OFF cells take the low end, where they spike least.
            place = np.argsort(np.argsort(signs, kind="stable"))[:, None]
            shares = (place * steps + np.arange(steps) + 1) / (count * steps + 1)
            shares = np.where(signs[:, None] > 0, shares, 1 - shares)
        else:
            within = layer.family.quantiles
            shares = within + 1.2 * within * (1 - within) * (rng.random((count, 1)) - 0.5) / steps
        white = layer.filters.white(filters)
        unit = white / np.linalg.norm(white, axis=1, keepdims=True)
        drives = unit @ self.layer.draw(2000, rng).T
        return layer.start(filters, np.array([*map(np.quantile, drives, shares)]))


def _opposed(signs: Array, free: Array, correlations: Array) -> Array:
    """Swap `free` ON and OFF cells until the noise that they share cancels as far as it can.

    On a line, no gradient turns the one into the other.
    """
    signs, coupling = signs.copy(), correlations - np.diag(correlations.diagonal())
    while True:
        agreement = np.where(free, signs * (coupling @ signs), -np.inf)
        gains = np.where(signs[:, None] > signs, agreement[:, None] + agreement + 2 * coupling, 0)
        if gains.max() < 1e-9:
            return signs
        signs[list(np.unravel_index(gains.argmax(), gains.shape))] *= -1


def choose_plan(
    layer: TunableLayer, stand_in: bool, stepped: bool, steps: int | None, device: Any
) -> Plan:
    """Return the stand-in's if it is asked for, or else the most exact that serves."""
    if stand_in:
        return StandInPlan(layer, steps, device)
    problem, tractable = layer.problem, is_tractable(layer.problem, layer.space, stepped)
    # A plane's cells times the nodes of shared noise take longer than draws, and end lower.
    is_quick = tractable and (layer.space.rank == 1 or problem.stimulus.is_discrete)
    if (
        problem.noise.is_correlated
        and not is_quick
        and (own := ContrastPlan(layer, steps)).resolves
    ):
        return own
    if tractable:
        nodes = StimulusNodes(layer)
        exact = TrueInformation(layer, nodes)
        summed = exact.enumerated and isinstance(layer.filters, FreeFilters)
        # Draws from a plane leave out input noise.
        if summed or layer.space.rank == 1 or nodes.atoms or not layer.space.noise.any():
            return QuadraturePlan(layer, nodes, exact, summed, steps)
    return ConditionalPlan(layer, steps, device)


class QuadraturePlan(Plan):
    """The true information on nodes: summed over all responses if they are few, or else drawn."""

    def __init__(
        self,
        layer: TunableLayer,
        nodes: StimulusNodes,
        exact: TrueInformation,
        summed: bool,
        steps: int | None,
    ) -> None:
        super().__init__(layer)
        count, rank = layer.problem.n_neurons, layer.space.rank
        self._nodes, self._information = nodes, exact
        if summed:
            quick = self._information.patterns <= _QUICK_PATTERNS
            self.starts = (12 if rank == 1 else 8) if quick else len(_EVEN_STARTS)
            self.optimiser = QuasiNewton(layer, self._information, self._nodes)
        else:
            self.starts = 4 if count <= 16 else 1
            blur = min(0.01, 0.3 / count) if layer.family.n_steps else 0.01
            self.optimiser = Adam(layer, self._drawn, steps or 600, (0.25, blur), layer.step_sizes)

    def _drawn(
        self, parameters: Array, blur: float, rng: np.random.Generator, _: Array
    ) -> tuple[float, Array]:
        if self.layer.space.rank == 1 or self._nodes.atoms:
            cells = self._nodes.cells(parameters, blur)
        else:  # A plane has too many cells to visit at every step.
            cells = Nodes(
                np.full(_PLANE_DRAWS, 1 / _PLANE_DRAWS), self.layer.draw(_PLANE_DRAWS, rng)
            )
        return value_and_grad(self._information.nats)(parameters, cells, blur, rng)


class ContrastPlan(Plan):
    """The true information from draws alone, which takes correlated noise exactly."""

    def __init__(self, layer: TunableLayer, steps: int | None) -> None:
        super().__init__(layer)
        count = layer.problem.n_neurons
        everyone, covariance = np.arange(count)[None], layer.problem.output_covariance[None]
        self._information = ContrastedInformation(layer, everyone, covariance, _RIVALS)
        self.starts = 4 if count <= _FEW_NEURONS else 1
        self.optimiser = Adam(layer, self._contrasted, steps or 800, (0.15, 0.02), layer.step_sizes)

    @property
    def resolves(self) -> bool:
        """Whether the draws are enough for what the first start carries."""
        rng = np.random.default_rng(0)
        batch = self._batch(self._information.size, rng)
        is_crowded = self.layer.problem.n_neurons > self.layer.space.rank
        most = _MOST_CROWDED_SHORTAGE if is_crowded else _MOST_SHORTAGE
        return self._information.shortage(self.initial(0, 0), batch, rng) < most

    def _contrasted(
        self, parameters: Array, blur: float, rng: np.random.Generator, memory: Array
    ) -> tuple[float, Array]:
        batch = self._batch(self._information.size, rng)
        return value_and_grad(self._information.nats)(parameters, batch, blur, rng, memory)


class StandInPlan(Plan):
    """The objective of Karklin and Simoncelli."""

    def __init__(self, layer: TunableLayer, steps: int | None, device: Any) -> None:
        super().__init__(layer)
        count, self._surrogate = layer.problem.n_neurons, Surrogate(layer, device)
        self._size = int(np.clip(4096 // min(count, layer.space.rank), 128, 1024))
        self.starts = 1 if count > 12 else 3
        self.optimiser = Adam(layer, self._stand_in, steps or 1500, (0.25, 0.015), layer.step_sizes)

    def _stand_in(
        self, parameters: Array, _: float, rng: np.random.Generator, memory: Array
    ) -> tuple[float, Array]:
        batch = self._batch(self._size, rng)
        jitter = rng.standard_normal((len(parameters), self._size))
        return value_and_grad(self._surrogate.nats)(parameters, batch, jitter, memory)


class ConditionalPlan(Plan):
    """The true information, through what each neuron adds to the others."""

    def __init__(self, layer: TunableLayer, steps: int | None, device: Any) -> None:
        super().__init__(layer)
        count = layer.problem.n_neurons
        self._information = ConditionalInformation(layer, device)
        self._pairs = PairCorrection.of(layer)
        self._size = int(np.clip(4096 // count, 256, 1024))
        self._is_small = count <= _FEW_NEURONS and layer.problem.summed_capacities <= _FEW_BITS
        self.starts = 4 if self._is_small else 1
        # A good filter has little weight where there is little signal. There, steps of the usual
        # size would only add noise to it, until its gradient vanished.
        self._emphasis = np.ones(layer.filters.size)
        if isinstance(layer.filters, FreeFilters):
            self._emphasis = np.sqrt(
                layer.space.signal / layer.space.signal.max() + _LEAST_EMPHASIS**2
            )
        sizes = np.append(layer.step_sizes, self._information.cavity_steps)
        sizes[: layer.filters.size] *= self._emphasis
        length = steps or (600 if self._is_small else 1000)
        self.optimiser = Adam(
            layer, self._conditional, length, (0.25, 0.003), sizes, self._measured
        )

    def _first_filters(self, signs: Array, rng: np.random.Generator) -> Array:
        return self.layer.filters.project(super()._first_filters(signs, rng) * self._emphasis)

    def initial(self, seed: int, start: int) -> Array:
        extra = len(self._information.cavity_steps)
        return np.pad(super().initial(seed, start), ((0, 0), (0, extra)))

    @cached_property
    def _on_draws(self) -> TunableLayer:
        """The same layer on samples, where mean rates need no convolution of its sources."""
        problem = self.layer.problem
        draws = Samples(problem.stimulus.representatives(_JUDGED_DRAWS, 0))
        return replace(self.layer, problem=replace(problem, stimulus=draws))

    def _measured(self, parameters: Array) -> float:
        encoder, stimulus = self._on_draws.within_limits(parameters), self.layer.problem.stimulus
        if self._is_small:
            return plain_information(encoder, stimulus)
        return information(encoder, stimulus, progress=False).nats

    def _conditional(
        self, parameters: Array, _: float, rng: np.random.Generator, memory: Array
    ) -> tuple[float, Array]:
        batch = self._batch(self._size, rng)
        before, gradient = memory.copy(), self._information.gradient(parameters, batch, rng, memory)
        if self._pairs:
            own, batch = len(self.layer.step_sizes), self._batch(self._pairs.size, rng)
            gradient[:, :own] += self._pairs.gradient(parameters[:, :own], batch, rng, before)
        return np.nan, gradient

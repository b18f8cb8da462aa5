"""Several starts and a final climb: by L-BFGS where the objective is exact, and otherwise by Adam.

Both begin with blurred curves and sharpen them, which passes over many local optima. Their
schedules and tolerances were tuned, and trade time against the last fraction of a percent.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from autograd import value_and_grad

from ..._core.checks import Array
from ..._core.files import Checkpoint
from ..._core.numerics import TINY
from ..._core.progress import Progress
from ..._core.results import LN2
from .exact import StimulusNodes, TrueInformation
from .layer import TunableLayer

Sampled = Callable[[Array, float, np.random.Generator, Array], tuple[float, Array]]
"""Maps parameters, blur, a generator and the running mean heights to a value and a gradient."""

# The blurs of each start and of the final climb, in deviations of the drive.
_FINE_START, _FINE_FINAL = (0.15, 0.04), (0.04, 0.01, 2.5e-3, 6e-4, 1.5e-4)
_COARSE_START, _COARSE_FINAL = (0.22,), (0.14, 0.08)  # Cells in a plane resolve no more.
# In one solution. A longer leap, or any at the first blur before the thresholds have settled, can
# silence a neuron, whose gradient then vanishes.
_CLAIM_REACH = 1
_SETTLED_SHARE = 1e-3  # L-BFGS has converged if its last solution gained a smaller share.

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.98  # Adam's moments average about 10 steps and 50.
# It has converged if its last fifth gained less than this for each neuron and each nat of their
# capacity. A few more are counted, since few neurons measure the gain roughly.
_SETTLED_NATS, _SETTLED_ANYWAY = 0.005, 4
_FEWEST_JUDGED = 10  # Steps: as many as the momentum needs to build up.


class SearchState(NamedTuple):
    """All that a search needs to go on. Runs count the starts, and then the final climb.

    The fields' names are those in checkpoints, so they must stay.
    """

    seed: int
    run: int
    best: Array
    best_value: float
    parameters: Array
    step: int = 0
    value: float = -np.inf
    settled: bool = False
    gain: float = 0.0  # Of the last steps, to tell if the objective is still rising.
    moments: Array = np.empty(0)
    memory: Array = np.empty(0)


class Optimiser(Protocol):
    def length(self, final: bool) -> int:
        """Return the number of steps of a run."""

    def climb(self, state: SearchState, final: bool) -> Iterator[SearchState]:
        """Yield the state after each remaining step of a run."""

    def score(self, parameters: Array) -> float:
        """Return a value by which runs can be compared."""


def search(
    optimiser: Optimiser,
    initial: Callable[[int, int], Array],
    starts: int,
    state: SearchState,
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> tuple[Array, str | None]:
    """Go on from `state`. Return the best parameters, and why they fall short, if so.

    Each further start is `initial(seed, start)`.
    """
    trials = starts if starts > 1 else 0
    short = optimiser.length(False)
    total = trials * short + optimiser.length(True)
    try:
        with checkpoint or nullcontext(), Progress("Population", progress, total) as bar:
            while True:
                if checkpoint:  # The first is written at once, so that a bad path fails early.
                    checkpoint.step(state._asdict())
                final = state.run == trials
                stage = "final climb" if final else f"start {state.run + 1} of {trials}"
                for state in optimiser.climb(state, final):  # noqa: B020
                    amount = f", {state.value / LN2:.3f} bits" if np.isfinite(state.value) else ""
                    bar.update(state.run * short + state.step, stage + amount)
                    if checkpoint:
                        checkpoint.step(state._asdict())
                if final:
                    return state.parameters, None if state.settled else "was still improving"
                best, value = _leader(optimiser, state)
                run = state.run + 1
                start = best if run == trials else initial(state.seed, run)
                state = SearchState(state.seed, run, best, value, start)
    except KeyboardInterrupt:
        alone = state.best_value == -np.inf
        return state.parameters if alone else _leader(optimiser, state)[0], "was interrupted"


def _leader(optimiser: Optimiser, state: SearchState) -> tuple[Array, float]:
    value = optimiser.score(state.parameters)
    return (state.parameters, value) if value > state.best_value else (state.best, state.best_value)


class QuasiNewton:
    """L-BFGS on the true information. A step is one whole solution at one blur."""

    def __init__(
        self, layer: TunableLayer, information: TrueInformation, nodes: StimulusNodes
    ) -> None:
        self._layer, self._information, self._nodes = layer, information, nodes
        fine = layer.space.rank == 1 or (nodes.atoms and not layer.space.noise.any())
        self._start_blurs = _FINE_START if fine else _COARSE_START
        self._final_blurs: tuple[float, ...] = _FINE_FINAL if fine else _COARSE_FINAL
        if nodes.is_smooth and not layer.problem.limits_mean:  # Nothing is blurred or rounded.
            self._start_blurs, self._final_blurs = _FINE_START[-1:], _FINE_FINAL[-2:]

    def _blurs(self, final: bool) -> tuple[float, ...]:
        return self._final_blurs if final else self._start_blurs

    def length(self, final: bool) -> int:
        return len(self._blurs(final))

    def score(self, parameters: Array) -> float:
        blur = self._start_blurs[-1] / 3
        return self._information.nats(parameters, self._nodes.cells(parameters, blur), blur)

    def climb(self, state: SearchState, final: bool) -> Iterator[SearchState]:
        for blur in self._blurs(final)[state.step :]:
            parameters = state.parameters
            for _ in range(6):
                parameters, value, gain, held = self._solve(parameters, blur, final)
                if not held or gain < (1e-4 * blur if final else _SETTLED_SHARE):
                    break
            state = state._replace(
                parameters=parameters,
                step=state.step + 1,
                value=value,
                settled=not held or gain < _SETTLED_SHARE,
            )
            yield state

    def _solve(self, start: Array, blur: float, final: bool) -> tuple[Array, float, float, bool]:
        """Return parameters, their value, its relative gain, and whether something held it back."""
        from scipy.optimize import Bounds, minimize

        layer = self._layer
        start = layer.project(start, blur)
        nodes = self._nodes.cells(start, blur)
        scale = max(self._information.nats(start, nodes, blur), 1e-12)
        differentiated = value_and_grad(self._information.nats)
        unit = 20 * layer.step_sizes  # This makes the curvature about 1, as L-BFGS first assumes.

        def loss(flat: Array) -> tuple[float, Array]:
            value, gradient = differentiated(flat.reshape(start.shape) * unit, nodes, blur)
            return -value / scale, -(gradient * unit).ravel() / scale

        reach = np.full_like(start, np.inf)
        layer.family.thresholds(layer.split(reach)[1])[:] = self._nodes.reach(blur)
        layer.split(reach)[2][:] = _CLAIM_REACH if blur < self._start_blurs[0] else 0
        low, high = layer.bounds(blur)
        low, high = np.maximum(low, start - reach), np.minimum(high, start + reach)
        result = minimize(
            loss,
            (start / unit).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds((low / unit).ravel(), (high / unit).ravel()),
            options={
                "maxiter": 60 if final else 40,
                "ftol": 1e-10 if final else 1e-6,
                "gtol": 1e-9,
            },
        )
        end = result.x.reshape(start.shape) * unit
        held = (final and result.status == 1) or bool((np.abs(end - start) > 0.99 * reach).any())
        return layer.project(end, blur), -result.fun * scale, -result.fun - 1, held


@dataclass(frozen=True)
class Adam:
    """Adam with a step that falls to zero. Each step's draws depend on its number alone.

    Attributes:
        layer: Gives the allowed values of the first columns. Any others are the objective's own.
        objective: What is climbed.
        steps: Of the final climb.
        blurs: The first and the last, between which the blur falls geometrically.
        step_sizes: For each column.
        judge: Scores a layer's parameters, for an objective that has a gradient but no value.
    """

    layer: TunableLayer
    objective: Sampled
    steps: int
    blurs: tuple[float, float]
    step_sizes: Array
    judge: Callable[[Array], float] | None = None

    def length(self, final: bool) -> int:
        return self.steps if final else self.steps // 4 + 1

    def score(self, parameters: Array) -> float:
        if self.judge:
            return self.judge(parameters[:, : len(self.layer.step_sizes)])
        rng, memory = np.random.default_rng(0), np.full(len(parameters), np.nan)
        values = [self.objective(parameters, self.blurs[1], rng, memory)[0] for _ in range(24)]
        return float(np.mean(values[8:]))  # The running means need some batches to settle.

    def climb(self, state: SearchState, final: bool) -> Iterator[SearchState]:
        length, (first, last), own = self.length(final), self.blurs, len(self.layer.step_sizes)

        capacity = self.layer.problem.summed_capacities * LN2
        allowed = _SETTLED_NATS * (len(state.parameters) + capacity + _SETTLED_ANYWAY)

        def move(moments: Array, step: int) -> Array:
            mean, square = moments
            # The second term keeps still what the data hardly touch, such as a spline's far knots.
            size = np.sqrt(square + 1e-4 * square[:, :own].mean(axis=1, keepdims=True) + TINY)
            decay = np.cos(np.pi / 2 * step / (length + 1)) ** 2
            return self.step_sizes * (decay * np.sqrt(1 - _SQUARE_DECAY**step)) * mean / size

        def moved(parameters: Array, change: Array, blur: float) -> Array:
            parameters = parameters + change
            parameters[:, :own] = self.layer.project(parameters[:, :own], blur)
            return parameters

        if not state.step:
            shape = state.parameters.shape
            state = state._replace(moments=np.zeros((2, *shape)), memory=np.full(shape[0], np.nan))
        for step in range(state.step + 1, length + 1):
            blur = first * (last / first) ** (step / length)
            rng, memory = np.random.default_rng([state.seed, state.run, step]), state.memory.copy()
            value, gradient = self.objective(state.parameters, blur, rng, memory)
            gain = state.gain
            if final and step > length - max(length // 5, _FEWEST_JUDGED):
                # This batch had no part in the last move, so it judges that without bias.
                again = moved(state.parameters, move(state.moments, step - 1), blur)
                gain += np.vdot(gradient[:, :own], (again - state.parameters)[:, :own])
            mean, square = moments = state.moments * [[[_MEAN_DECAY]], [[_SQUARE_DECAY]]]
            mean += (1 - _MEAN_DECAY) * gradient
            square += (1 - _SQUARE_DECAY) * gradient**2
            state = state._replace(
                parameters=moved(state.parameters, move(moments, step), blur),
                step=step,
                value=value if step == 1 else 0.95 * state.value + 0.05 * value,
                settled=step > _FEWEST_JUDGED and gain < allowed,
                gain=gain,
                moments=moments,
                memory=memory,
            )
            yield state

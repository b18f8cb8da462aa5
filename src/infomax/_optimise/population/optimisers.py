"""Several starts and a final climb: by L-BFGS where the objective is exact, and otherwise by Adam.

Both begin with blurred curves and sharpen them, which passes over many local optima. Their
schedules and tolerances were tuned, and trade time against the last fraction of a percent.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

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
_REACH = 6  # In blurs: how far a step may move before the cells are laid again.
_SETTLED_SHARE = 1e-3  # L-BFGS has converged if its last solution gained a smaller share.

_FIRST_BLUR = 0.25  # Adam's, from which it falls geometrically.
_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.98  # Its moments average about 10 steps and 50.
_SETTLED_NATS = 0.005  # It has converged if its last fifth gained less, per neuron and per nat.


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
    mark: float = np.nan  # The score some way before the end, to tell if it is still rising.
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
    seed: int,
    checkpoint: Checkpoint | None,
    saved: dict[str, Array] | None,
    progress: bool | None,
) -> tuple[Array, str | None]:
    """Return the best parameters from `initial(seed, start)`, and why they fall short, if so.

    The search goes on from any `saved` state.
    """
    trials = starts if starts > 1 else 0
    first = initial(seed, 0)
    state = SearchState(seed, 0, first, -np.inf, first)
    if saved:
        state = SearchState._make(saved[name][()] for name in SearchState._fields)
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
                    bar.update(
                        state.run * short + state.step, f"{stage}, {state.value / LN2:.3f} bits"
                    )
                    if checkpoint:
                        checkpoint.step(state._asdict())
                if final:
                    return state.parameters, None if state.settled else "was still improving"
                best, value = _leader(optimiser, state)
                run = state.run + 1
                start = best if run == trials else initial(state.seed, run)
                state = SearchState(state.seed, run, best, value, start)
    except KeyboardInterrupt:
        return _leader(optimiser, state)[0], "was interrupted"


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
        self._final_blurs = _FINE_FINAL if fine else _COARSE_FINAL

    def _blurs(self, final: bool) -> tuple[float, ...]:
        return self._final_blurs if final else self._start_blurs

    def length(self, final: bool) -> int:
        return len(self._blurs(final))

    def score(self, parameters: Array) -> float:
        blur = self._start_blurs[-1] / 3
        nodes = self._nodes.cells(self._layer, parameters, blur)
        return self._information(parameters, nodes, blur)[0]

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
        nodes = self._nodes.cells(layer, start, blur)
        scale = max(self._information(start, nodes, blur)[0], 1e-12)
        unit = 20 * layer.step_sizes  # This makes the curvature about 1, as L-BFGS first assumes.

        def loss(flat: Array) -> tuple[float, Array]:
            value, gradient = self._information(flat.reshape(start.shape) * unit, nodes, blur)
            return -value / scale, -(gradient * unit).ravel() / scale

        # A step that left the fine cells around it could escape its blur between the wide ones.
        reach = np.full_like(start, np.inf)
        if layer.space.rank == 1:
            layer.family.thresholds(reach[:, layer.filters.size :])[:] = _REACH * blur
        free = np.full(layer.filters.size, np.inf)
        low, high = layer.family.bounds(blur)
        low = np.maximum(np.append(-free, low), start - reach)
        high = np.minimum(np.append(free, high), start + reach)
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
    """Adam with a step that falls to zero. Each step's draws depend on its number alone."""

    layer: TunableLayer
    objective: Sampled
    steps: int
    least_blur: float

    def length(self, final: bool) -> int:
        return self.steps if final else self.steps // 4 + 1

    def score(self, parameters: Array) -> float:
        rng, memory = np.random.default_rng(0), np.full(len(parameters), np.nan)
        values = [self.objective(parameters, self.least_blur, rng, memory)[0] for _ in range(24)]
        return float(np.mean(values[8:]))  # The running means need some batches to settle.

    def climb(self, state: SearchState, final: bool) -> Iterator[SearchState]:
        length = self.length(final)
        if not state.step:
            shape = state.parameters.shape
            state = state._replace(moments=np.zeros((2, *shape)), memory=np.full(shape[0], np.nan))
        for step in range(state.step + 1, length + 1):
            done = step / length
            blur = _FIRST_BLUR * (self.least_blur / _FIRST_BLUR) ** done
            rng, memory = np.random.default_rng([state.seed, state.run, step]), state.memory.copy()
            value, gradient = self.objective(state.parameters, blur, rng, memory)
            mean, square = moments = state.moments * [[[_MEAN_DECAY]], [[_SQUARE_DECAY]]]
            mean += (1 - _MEAN_DECAY) * gradient
            square += (1 - _SQUARE_DECAY) * gradient**2
            # The second term keeps still what the data hardly touch, such as a spline's far knots.
            size = np.sqrt(square + 1e-4 * square.mean(axis=1, keepdims=True) + TINY)
            decay = np.cos(np.pi / 2 * step / (length + 1)) ** 2
            move = self.layer.step_sizes * decay * np.sqrt(1 - _SQUARE_DECAY**step) * mean / size
            state = state._replace(
                parameters=self.layer.project(state.parameters + move, blur),
                step=step,
                value=value if step == 1 else 0.95 * state.value + 0.05 * value,
                moments=moments,
                memory=memory,
            )
            if final and step == length - max(length // 5, 10):
                state = state._replace(mark=self.score(state.parameters))
            if final and step == length:
                gain = self.score(state.parameters) - state.mark
                allowed = _SETTLED_NATS * (len(memory) + 4 + state.mark)
                state = state._replace(settled=gain < allowed)
            yield state

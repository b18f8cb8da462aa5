"""The two ways uphill: L-BFGS where the objective is exact, and Adam where it is sampled.

Both begin with blurred curves and sharpen them, which passes over many local optima.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..._core.checks import Array
from .channel import Channel
from .layer import Layer
from .nodes import Nodes, Quadrature
from .state import State

Sampled = Callable[[Array, float, np.random.Generator, Array], tuple[float, Array]]
"""Maps parameters, blur, a generator and the running mean heights to a value and a gradient."""


def cells(layer: Layer, quadrature: Quadrature, parameters: Array, blur: float) -> Nodes:
    """Return nodes that resolve these neurons on a stimulus of one or two dimensions."""
    if layer.space.rank == 2:
        return quadrature.plane(max(1.25 * blur, 0.1))
    filters, curves, _, _ = layer.parts(parameters)
    return quadrature.line((filters * layer.shape.thresholds(curves)).ravel(), blur)


class Exact:
    """L-BFGS on the true information. A step is one whole solution at one blur."""

    def __init__(self, layer: Layer, channel: Channel, quadrature: Quadrature) -> None:
        self._layer, self._channel, self._quadrature = layer, channel, quadrature
        fine = layer.space.rank == 1 or (quadrature.atoms and not layer.space.noise.any())
        self._blurs = (
            {False: (0.15, 0.04), True: (0.04, 0.01, 2.5e-3, 6e-4, 1.5e-4)}
            if fine
            else {False: (0.22,), True: (0.14, 0.08)}
        )

    def length(self, final: bool) -> int:
        return len(self._blurs[final])

    def score(self, parameters: Array) -> float:
        blur = self._blurs[False][-1] / 3
        nodes = cells(self._layer, self._quadrature, parameters, blur)
        return self._channel(parameters, nodes, blur)[0]

    def climb(self, state: State, final: bool) -> Iterator[State]:
        for blur in self._blurs[final][state.step :]:
            parameters = state.parameters
            for _ in range(6):
                parameters, value, gain, held = self._solve(parameters, blur, final)
                if not held or gain < (1e-4 * blur if final else 1e-3):
                    break
            state = state._replace(
                parameters=parameters,
                step=state.step + 1,
                value=value,
                settled=not held or gain < 1e-3,
            )
            yield state

    def _solve(self, start: Array, blur: float, final: bool) -> tuple[Array, float, float, bool]:
        """Return parameters, their value, its relative gain, and whether something held it back."""
        from scipy.optimize import Bounds, minimize

        layer = self._layer
        start = layer.project(start, blur)
        nodes = cells(layer, self._quadrature, start, blur)
        scale = max(self._channel(start, nodes, blur)[0], 1e-12)
        pace = 20 * layer.pace  # This makes the curvature about 1, as L-BFGS first assumes.

        def loss(flat: Array) -> tuple[float, Array]:
            value, gradient = self._channel(flat.reshape(start.shape) * pace, nodes, blur)
            return -value / scale, -(gradient * pace).ravel() / scale

        # A step that left the fine cells around it could escape its blur between the wide ones.
        reach = np.full_like(start, np.inf)
        if layer.space.rank == 1:
            layer.shape.thresholds(reach[:, layer.filters.size :])[:] = 6 * blur
        free = np.full(layer.filters.size, np.inf)
        low, high = layer.shape.bounds(blur)
        low = np.maximum(np.append(-free, low), start - reach)
        high = np.minimum(np.append(free, high), start + reach)
        result = minimize(
            loss,
            (start / pace).ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=Bounds((low / pace).ravel(), (high / pace).ravel()),
            options={
                "maxiter": 60 if final else 40,
                "ftol": 1e-10 if final else 1e-6,
                "gtol": 1e-9,
            },
        )
        end = result.x.reshape(start.shape) * pace
        held = (final and result.status == 1) or bool((np.abs(end - start) > 0.99 * reach).any())
        return layer.project(end, blur), -result.fun * scale, -result.fun - 1, held


@dataclass(frozen=True)
class Adam:
    """Adam with a step that falls to zero. Each step's draws depend on its number alone."""

    layer: Layer
    objective: Sampled
    steps: int
    least_blur: float

    def length(self, final: bool) -> int:
        return self.steps if final else self.steps // 4 + 1

    def score(self, parameters: Array) -> float:
        rng, memory = np.random.default_rng(0), np.full(len(parameters), np.nan)
        values = [self.objective(parameters, self.least_blur, rng, memory)[0] for _ in range(24)]
        return float(np.mean(values[8:]))  # The running means need some batches to settle.

    def climb(self, state: State, final: bool) -> Iterator[State]:
        length, pace = self.length(final), self.layer.pace
        if not state.step:
            shape = state.parameters.shape
            state = state._replace(moments=np.zeros((2, *shape)), memory=np.full(shape[0], np.nan))
        for step in range(state.step + 1, length + 1):
            done = step / length
            blur = 0.25 * (self.least_blur / 0.25) ** done
            rng, memory = np.random.default_rng([state.seed, state.run, step]), state.memory.copy()
            value, gradient = self.objective(state.parameters, blur, rng, memory)
            # Running means over about 10 steps for the gradient, and 50 for its square.
            mean, square = moments = state.moments * [[[0.9]], [[0.98]]]
            mean += 0.1 * gradient
            square += 0.02 * gradient**2
            # The second term keeps still what the data hardly touch, such as a spline's far knots.
            size = np.sqrt(square + 1e-4 * square.mean(axis=1, keepdims=True) + 1e-300)
            decay = np.cos(np.pi / 2 * step / (length + 1)) ** 2
            move = pace * decay * np.sqrt(1 - 0.98**step) * mean / size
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
                state = state._replace(settled=gain < 0.005 * (len(memory) + 4 + state.mark))
            yield state

"""The best gain, threshold and amplitude for a curve of a given shape."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ..._core.checks import Array
from ..._core.progress import Progress
from ..._core.results import LN2
from ..._measure.neuron.drive import blurred
from ..family import Family
from .cells import Cells, Score
from .task import Found, Task

_GAINS = np.log([0.5, 1.5, 5, 20])  # Breadths of the shape per spread of the stimulus.
_PLACES = np.array([0.02, 0.15, 0.33, 0.5, 0.67, 0.85, 0.95, 0.99, 0.999])
_STEEPEST = np.log(1e6)


def parametric(task: Task, family: Family, bar: Progress) -> Found:
    """Search a grid and climb on cells, which is quick, then finish on the true information."""
    space = _Space(task, family)
    grid = [[space.start(gain, place) for place in _PLACES] for gain in _GAINS]
    starts = [max(row, key=lambda point: space.on_cells(point)[0]) for row in grid]
    rough = [space.climb(space.on_cells, start, np.log(100), 1e-5) for start in starts]
    nats, point = max(((space.worth(point), point) for point in rough), key=lambda pair: pair[0])
    for _ in range(8):  # Starting afresh gets past kinks, and shows when no gain is left.
        bar.update(0, f"{nats / LN2:.6f} bits")
        moved = space.climb(space.exactly, point, _STEEPEST, 1e-8)
        if (gain := space.worth(moved) - nats) > 0:
            nats, point = nats + gain, moved
        if gain < 1e-5 * nats:
            return space.found(point)
    return space.found(point)._replace(converged=False)


class _Space:
    """A point is the log gain, the threshold, the log amplitude and the offset."""

    def __init__(self, task: Task, family: Family) -> None:
        self.task, self.family = task, family
        low, self.middle, high = task.law.ppf(np.array([0.16, 0.5, 0.84]))
        self.spread = np.hypot((high - low) / 2 or np.ptp(task.law.landmarks) / 2, task.input_noise)
        blur = task.blur(family.breadth / self.spread)
        self.cells = Cells.of(task, blurred(task.law, blur, 1e-8)[0], blur)
        self.score = Score(task, self.cells)

    def drive(self, point: Array) -> tuple[float, float]:
        """Return the gain and the bias."""
        gain = float(np.exp(point[0]) * self.family.breadth / self.spread)
        return gain, self.family.centre - gain * (self.middle + self.spread * point[1])

    def found(self, point: Array) -> Found:
        amplitude = min(np.exp(point[2]), self.family.max_amplitude)
        return Found(self.family.curve(amplitude, point[3]), *self.drive(point))

    def rates(self, point: Array) -> tuple[Cells, Array]:
        curve, gain, bias, _ = self.found(point)
        cells = (
            replace(self.cells, blur=self.task.blur(gain)) if self.task.drive_noise else self.cells
        )
        return cells, curve(gain * cells.values + bias)

    def on_cells(self, point: Array) -> tuple[float, float]:
        """Return the information and the share of the mean limit that is used, roughly."""
        cells, rates = self.rates(point)
        return self.score(cells, rates)[0], cells.spending(rates)

    def exactly(self, point: Array) -> tuple[float, float]:
        found = self.found(point)
        return self.task.nats(found), self.task.spending(found)

    def worth(self, point: Array) -> float:
        """Return the true information once the mean limit is truly met."""
        return self.task.nats(self.task.within_budget(self.found(point)))

    def start(self, log_gain: float, place: float) -> Array:
        """Return a point whose threshold is at the quantile `place`, and that fills the limits."""
        cells, family = self.cells, self.family
        threshold = np.interp(place, cells.mass.cumsum(), np.append(cells.cuts, cells.values[-1]))
        point = np.array([log_gain, (threshold - self.middle) / self.spread, 0, 0])
        gain, bias = self.drive(point)
        heights = family.shape(gain * cells.values + bias).clip(-1e100, 1e100)
        low, high = np.quantile(heights, [0.1, 0.97], weights=cells.mass, method="inverted_cdf")
        if family.bottom > -np.inf:
            low = family.bottom
        else:
            point[3] = low = max(low, family.shape(family.centre))
        rise = family.top - low if family.max_amplitude < np.inf else high - low
        point[2] = np.log((self.task.top - self.task.limits.min_rate) / max(rise, 1e-3))
        return self.affordable(point)

    def affordable(self, point: Array) -> Array:
        """Lower the amplitude until the mean rate is about within its limit."""
        point = point.copy()
        for _ in range(4):
            if (used := Cells.spending(*self.rates(point))) <= 1:
                break
            point[2] -= np.log(used)
        return point

    def climb(
        self,
        judge: Callable[[Array], tuple[float, float]],
        start: Array,
        steepest: float,
        tol: float,
    ) -> Array:
        """Maximise the first of `judge`'s results while the second is at most 1."""
        from scipy.optimize import minimize

        family, limited = self.family, self.task.limits.mean_rate < np.inf
        most = np.log(family.max_amplitude)
        free = np.array([True, True, limited or most == np.inf, family.bottom == -np.inf])
        # A steep curve, or one far out in a tail, is sensitive to its threshold on its own scale.
        unit = np.array([1, max(np.exp(-start[0]), 0.3), 1, max(abs(start[3]), 1)])
        low = np.array([-12, -np.inf, start[2] - 15, -np.inf])
        high = np.array([steepest, np.inf, min(most, start[2] + 15), np.inf])

        def point(step: Array) -> Array:
            moved = start.copy()
            moved[free] += unit[free] * step
            return moved

        judged = cache(lambda *step: judge(point(np.array(step))))
        origin = np.zeros(free.sum())
        scale = min(max(judged(*origin)[0], 1e-12), 1)
        spare = {"type": "ineq", "fun": lambda step: -np.log(max(judged(*step)[1], 1e-30))}
        result = minimize(
            lambda step: -judged(*step)[0] / scale,
            origin,
            method="SLSQP",
            bounds=np.column_stack([(low - start) / unit, (high - start) / unit])[free],
            constraints=[spare] * limited,
            options={"ftol": tol, "maxiter": 25, "eps": 1e-5},
        )
        return point(result.x)

"""The best gain, threshold and amplitude for a curve of a given shape."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from ..._core.checks import Array
from ..._core.numerics import HUGE
from ..._core.progress import Progress
from ..._core.results import LN2
from ..._measure.neuron.drive import blurred
from ..families import ScaledCurves
from .task import Cells, Found, Score, Task

_GAINS = np.log([0.5, 1.5, 5, 20])  # Breadths of the shape per spread of the stimulus.
# The quantiles of the stimulus at which thresholds start. A mean limit favours the high ones.
_PLACES = np.array([0.02, 0.15, 0.33, 0.5, 0.67, 0.85, 0.95, 0.99, 0.999])
# Log gains: the steepest that cells resolve, and one at which any shape is as good as a step.
_STEEPEST_ON_CELLS, _STEEPEST = np.log(100), np.log(1e6)
_SETTLED = 1e-5  # A fresh climb that adds a smaller share of the information ends the search.


def parametric(task: Task, family: ScaledCurves, bar: Progress) -> Found:
    """Search a grid and climb on cells, which is quick, then finish on the true information."""
    search = _ShapeSearch(task, family)
    grid = [[search.start(gain, place) for place in _PLACES] for gain in _GAINS]
    starts = [max(row, key=lambda point: search.on_cells(point)[0]) for row in grid]
    rough = [search.climb(search.on_cells, start, _STEEPEST_ON_CELLS, 1e-5) for start in starts]
    nats, point = max(((search.worth(point), point) for point in rough), key=lambda pair: pair[0])
    for _ in range(8):  # Starting afresh gets past kinks, and shows when no gain is left.
        bar.update(0, f"{nats / LN2:.6f} bits")
        moved = search.climb(search.exactly, point, _STEEPEST, 1e-8)
        if (gain := search.worth(moved) - nats) > 0:
            nats, point = nats + gain, moved
        if gain < _SETTLED * nats:
            return search.found(point)
    return search.found(point)._replace(converged=False)


class _ShapeSearch:
    """A point is the log gain, the threshold, the log amplitude and the offset."""

    def __init__(self, task: Task, family: ScaledCurves) -> None:
        self.task, self.family = task, family
        low, self.middle, high = task.law.ppf(np.array([0.16, 0.5, 0.84]))
        self.spread = np.hypot((high - low) / 2 or np.ptp(task.law.landmarks) / 2, task.input_noise)
        blur = task.blur(family.breadth / self.spread)
        self.cells = Cells.of(task, blurred(task.law, blur, 1e-8)[0], blur)
        self.score = Score(task, self.cells)

    def drive(self, point: Array) -> tuple[float, float]:
        """Return the gain and the bias."""
        gain = float(np.exp(point[0]) * self.family.breadth / self.spread)
        return gain, self.family.bias(gain, self.middle + self.spread * point[1])

    def found(self, point: Array) -> Found:
        amplitude = min(np.exp(point[2]), self.family.max_amplitude)
        return Found(self.family.scaled(amplitude, point[3]), *self.drive(point))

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
        heights = family.shape(gain * cells.values + bias).clip(-HUGE, HUGE)
        low, high = np.quantile(heights, [0.1, 0.97], weights=cells.mass, method="inverted_cdf")
        if family.bottom > -np.inf:
            low = family.bottom
        else:
            point[3] = low = max(low, family.shape(family.centre))
        rise = family.top - low if family.max_amplitude < np.inf else high - low
        point[2] = np.log(self.task.useful_limits.room / max(rise, 1e-3))
        return self.affordable(point)

    def affordable(self, point: Array) -> Array:
        """Lower the amplitude until the mean rate is about within its limit."""
        point, limits = point.copy(), self.task.limits
        for _ in range(4):  # A curve that saturates falls less than its amplitude does.
            cells, rates = self.rates(point)
            if (used := cells.spending(rates)) <= 1:
                break
            point[2] += np.log(limits.rescale(used * limits.budget))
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
            constraints=[spare] if limited else [],
            options={"ftol": tol, "maxiter": 25, "eps": 1e-5},
        )
        return point(result.x)

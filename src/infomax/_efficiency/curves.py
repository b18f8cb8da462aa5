"""Fit a tuning curve of any shape to rates observed at known drives.

Two kinds compete. A penalised spline suits most neurons, but it blurs the steps of an optimal one,
which a staircase places to the nearest trial. The steps also show the spline where to put knots.
"""

import heapq
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit, ndtri

from .._core.checks import Array
from .._core.numerics import TINY
from ..noise import Noise
from ..tuning import Curve, Spline, Staircase

# The numbers here were tuned on simulated neurons, like those of benchmarks/efficiency.py.
_BINS = 400  # Of pooled trials. More place the spline's detail better, and cost time.
_SCALE_GROUPS = 20  # Of trials, whose mean rates give the variance that the noise expects.

_STEP_COST = 6.0  # Fitting a step's place to noise gains far more than an ordinary parameter does.
_MOST_STEPS = 40  # A curve that needs more is left to the spline.
_SHORTEST = 3  # Trials in a run, so that one odd response makes no step.

_MOST_KNOTS = 120  # Each solution takes time as their cube.
_KNOTS_PER_STEP, _MOST_KNOTS_FOR_STEPS = 1.5, 24  # At first, besides two per normal score.
_REFINEMENTS = 4  # Each halves the spans that the spline misses.
_MISS = 12  # The excess of χ² that shows a misfit. One bin in 3,000 reaches it by chance.
_STRENGTHS = np.logspace(-7, 7, 57)[:, None]  # Of the penalty: from none to a straight line.
_ANCHOR = 0.03  # A faint penalty on slope keeps the coordinate finite where no spike ever falls.
_INWARDS = 0.02  # Starting rates move this share towards the mean, off the ends of their range.
_LONGEST_MOVE = 3  # Of the coordinate in one round. Fisher scoring overshoots near a rate of 0.
_MOST_ROUNDS = 20
_SETTLED = 0.2  # A change in log-likelihood, well under what one parameter gains by chance.


@dataclass(frozen=True)
class CurveFit:
    """A curve, and what it costs.

    Attributes:
        curve: The rate at each drive.
        loss: Minus the log-likelihood.
        parameters: The effective number of parameters.
        levels: Fitted rates along the recorded drives.
        errors: Their standard errors.
        knots: The drives between which the curve has one free parameter.
    """

    curve: Curve
    loss: float
    parameters: float
    levels: Array
    errors: Array
    knots: Array

    def cost(self, scale: float) -> float:
        """Return the loss to expect on new trials, if the noise is `scale` times the model's."""
        return self.loss / scale + self.parameters

    def clipped(self, low: float, high: float) -> Curve:
        """Return the curve with its levels kept between these rates."""
        kind = Staircase if self.curve.is_stepped else Spline
        return kind(self.curve.breaks, np.clip(self.levels, low, high))


class SortedTrials:
    """Observed rates, sorted by their drive."""

    def __init__(self, drive: Array, observed: Array, noise: Noise) -> None:
        self.order = np.argsort(drive)
        self.drive, self.observed, self.noise = drive[self.order], observed[self.order], noise

    @cached_property
    def responses(self) -> Array:
        """The responses that the observed rates stand for."""
        responses = self.noise.mean(self.observed)
        return np.round(responses) if self.noise.is_discrete else responses

    def _starts(self, shares: Array) -> Array:
        """Return the edges of groups that start near these shares and never part equal drives."""
        count = len(self.drive)
        starts = np.searchsorted(self.drive, self.drive[(shares * (count - 1)).astype(int)])
        ends = np.searchsorted(self.drive, self.drive[starts], side="right")
        return np.unique(np.concatenate([[0, count], starts, ends[ends - starts > 1]]))

    def _pool(self, edges: Array) -> tuple[Array, Array, Array]:
        """Return the size, middle drive and mean rate of each group."""
        sizes, first = np.diff(edges), self.drive[edges[:-1]]
        drives = first + np.add.reduceat(self.drive - np.repeat(first, sizes), edges[:-1]) / sizes
        rates = np.add.reduceat(self.observed, edges[:-1]) / sizes
        drives = np.minimum(drives, self.drive[edges[1:] - 1])
        return sizes, drives, np.clip(rates, *self.noise.rate_range)

    @cached_property
    def scale(self) -> float:
        """The variance between neighbouring trials, over the model's."""
        sizes, _, rates = self._pool(self._starts(np.linspace(0, 1, _SCALE_GROUPS)[:-1]))
        rates += (self.observed.mean() - rates) / sizes  # No count is ever quite certain.
        expected = np.average(1 / self.noise.fisher(rates), weights=sizes)
        found = np.mean(np.diff(self.observed) ** 2) / 2
        return float(np.clip(found / expected, 1e-14, 1e14))

    @cached_property
    def steps(self) -> Array:
        """The edges of the runs of one rate."""
        return _find_steps(self.drive, self.observed, self.noise, self.scale)

    def _loss(self, curve: Curve) -> float:
        return -float(self.noise.log_likelihood(self.responses, curve(self.drive)).sum())

    @cached_property
    def staircase(self) -> CurveFit:
        """The best curve that is flat between steps."""
        sizes, _, levels = self._pool(self.steps)
        below, above = self.drive[self.steps[1:-1] - 1], self.drive[self.steps[1:-1]]
        thresholds = np.maximum((below + above) / 2, np.nextafter(below, np.inf))
        errors = np.sqrt(self.scale / (sizes * self.noise.fisher(levels)))
        parameters = 1 + _STEP_COST * len(thresholds)
        curve = Staircase(thresholds, levels)
        return CurveFit(curve, self._loss(curve), parameters, levels, errors, thresholds)

    @cached_property
    def _bins(self) -> tuple[Array, Array, Array]:
        """Pooled trials: finely in the tails, where drives are far apart, and around steps."""
        shares = (1 - np.cos(np.linspace(0, np.pi, _BINS))) / 2
        offsets = np.array([-32, -16, -8, -4, 0, 4, 8, 16, 32])
        near_steps = (self.steps[1:-1, None] + offsets).ravel() / len(self.drive)
        return self._pool(self._starts(np.clip(np.append(shares, near_steps), 0, 1)))

    def _first_knots(self) -> Array:
        """Return bins spread over the drive's normal scores, and more where steps are dense."""
        sizes = self._bins[0]
        ranks = np.cumsum(sizes) - sizes / 2
        spread = 2 * ndtri(0.002 + 0.996 * ranks / len(self.drive))
        steps = np.interp(ranks, self.steps, np.arange(len(self.steps)))
        position = spread + steps * min(_KNOTS_PER_STEP, _MOST_KNOTS_FOR_STEPS / len(self.steps))
        marks = np.linspace(position[0], position[-1], int(np.ptp(position)) + 2)
        return np.unique(np.rint(np.interp(marks, position, np.arange(len(sizes))))).astype(int)

    @cached_property
    def spline(self) -> CurveFit:
        """The best smooth curve. Knots are added wherever it misses the trials."""
        sizes, drives, rates = self._bins
        if len(drives) < 3 or not np.ptp(rates):
            return self.staircase
        smoother = _Smoother(self.noise, drives, sizes / self.scale, rates)
        knots, levels = self._first_knots(), self.staircase.curve(drives)
        for _ in range(_REFINEMENTS):
            levels, errors, parameters = smoother.solve(drives[knots], levels)
            misses = 2 * smoother.weights * self.noise.divergence(rates, levels) - 1
            spans = np.diff(knots)
            missed = np.add.reduceat(misses, knots[:-1]) > _MISS + 3 * np.sqrt(2 * spans)
            missed |= np.maximum.reduceat(misses, knots[:-1]) > _MISS
            added = (knots[:-1] + spans // 2)[missed & (spans > 1)]
            if not 0 < len(added) <= _MOST_KNOTS - len(knots):
                break
            knots = np.union1d(knots, added)
        # Where the spline still overshoots its own trials, it is unsure by at least that much.
        errors = np.maximum(errors, np.where(misses > _MISS, np.abs(rates - levels), 0))
        curve = Spline(drives, levels)
        return CurveFit(curve, self._loss(curve), parameters, levels, errors, drives[knots[1:-1]])

    @property
    def best(self) -> CurveFit:
        """The curve that should predict new trials best."""
        return min(self.spline, self.staircase, key=lambda fit: fit.cost(self.scale))


# The staircase.


def _find_steps(drive: Array, observed: Array, noise: Noise, scale: float) -> Array:
    """Return the indices at which runs of one rate start, followed by the number of trials.

    A step must gain log(trials) in log-likelihood, for noise of `scale` times the model's variance.
    """
    search = _StepSearch(drive, observed, noise, scale * np.log(len(drive)))
    return search.prune(search.settle(search.prune(search.settle(search.split()))))


class _StepSearch:
    def __init__(self, drive: Array, observed: Array, noise: Noise, price: float) -> None:
        self.noise, self.price, self.count = noise, price, len(drive)
        self.centre = observed.mean()
        self.sums = np.append(0, np.cumsum(observed - self.centre))
        self.may_cut = np.append(False, np.diff(drive) > 0)

    def level(self, start: Array | int, stop: Array | int) -> Array:
        mean = self.centre + (self.sums[stop] - self.sums[start]) / (stop - start)
        return np.clip(mean, *self.noise.rate_range)

    def gain(self, start: Array | int, cut: Array | int, stop: Array | int) -> Array:
        starts, stops = np.array([start, cut]), np.array([cut, stop])
        lost = self.noise.divergence(self.level(starts, stops), self.level(start, stop))
        return ((stops - starts) * lost).sum(axis=0)

    def excess(self, start: int, stop: int) -> tuple[Array, Array]:
        """Return where a run may be cut, and how far the sum before each cut exceeds its share."""
        first = start + _SHORTEST
        cuts = first + np.flatnonzero(self.may_cut[first : max(stop - _SHORTEST + 1, first)])
        slope = (self.sums[stop] - self.sums[start]) / (stop - start)
        return cuts, self.sums[cuts] - self.sums[start] - slope * (cuts - start)

    def split(self) -> Array:
        """Cut by least squares, the most rewarding run first."""
        bounds, fresh = [0, self.count], [(0, self.count)]
        queue: list[tuple[float, int, int, int]] = []
        while len(bounds) < _MOST_STEPS + 2:
            for start, stop in fresh:
                cuts, excess = self.excess(start, stop)
                if cuts.size:
                    cut = cuts[np.argmax(excess**2 / ((cuts - start) * (stop - cuts)))]
                    heapq.heappush(queue, (-float(self.gain(start, cut, stop)), start, cut, stop))
            if not queue or -queue[0][0] < self.price:
                break
            _, start, cut, stop = heapq.heappop(queue)
            bounds.append(cut)
            fresh = [(start, cut), (cut, stop)]
        return np.sort(bounds)

    def settle(self, bounds: Array) -> Array:
        """Move each step to its likeliest place, given the levels on either side."""
        levels = self.level(bounds[:-1], bounds[1:])
        # The log-likelihood is linear in the response: two points show where two levels tie.
        forth = self.noise.divergence(levels[:-1], levels[1:])
        back = self.noise.divergence(levels[1:], levels[:-1])
        ties = levels[:-1] + np.diff(levels) * forth / np.maximum(forth + back, TINY)
        for i, (left, right) in enumerate(pairwise(levels)):
            cuts = self.excess(bounds[i], bounds[i + 2])[0]
            evidence = self.sums[cuts] - (ties[i] - self.centre) * cuts
            bounds[i + 1] = cuts[np.argmax(np.sign(left - right) * evidence)]
        return bounds

    def prune(self, bounds: Array) -> Array:
        """Drop the steps that do not pay their price."""
        while len(bounds) > 2:
            gains = self.gain(bounds[:-2], bounds[1:-1], bounds[2:])
            if gains.min() >= self.price:
                break
            bounds = np.delete(bounds, np.argmin(gains) + 1)
        return bounds


# The spline.


class _Smoother:
    """Penalised Fisher scoring, in a coordinate that keeps the rate within the noise's range."""

    def __init__(self, noise: Noise, drives: Array, weights: Array, observed: Array) -> None:
        self.noise, self.drives, self.weights, self.observed = noise, drives, weights, observed
        self.low, self.high = noise.rate_range
        self.centre, self.unit = np.average(observed, weights=weights), np.ptp(observed)

    def _coordinate(self, rate: Array) -> Array:
        if np.isinf(self.low):
            return (rate - self.centre) / self.unit
        rate = rate + _INWARDS * (self.centre - rate)
        if np.isinf(self.high):
            return np.log(rate - self.low)
        return logit((rate - self.low) / (self.high - self.low))

    def _rate(self, coordinate: Array) -> tuple[Array, Array]:
        """Return the rate and its derivative."""
        if np.isinf(self.low):
            return self.centre + self.unit * coordinate, np.full_like(coordinate, self.unit)
        if np.isinf(self.high):
            rise = np.exp(np.clip(coordinate, -30, 50))
            return self.low + rise, rise
        share, span = expit(np.clip(coordinate, -25, 25)), self.high - self.low
        return self.low + span * share, span * share * (1 - share)

    def solve(self, knots: Array, start: Array) -> tuple[Array, Array, float]:
        """Return the rates, their standard errors and the effective number of parameters."""
        from scipy.interpolate import BSpline

        knots = np.pad(knots, 3, mode="edge")
        basis, roughness = BSpline(knots, np.eye(len(knots) - 4), 3)(self.drives), _roughness(knots)
        steps = np.diff(np.eye(basis.shape[1]), axis=0)
        anchor = _ANCHOR * steps.T @ steps
        coordinate, previous = self._coordinate(start), np.inf
        for _ in range(1 if np.isinf(self.low) else _MOST_ROUNDS):
            rate, slope = self._rate(coordinate)
            weights = self.weights * self.noise.fisher(rate) * slope**2
            target = coordinate + (self.observed - rate) / slope
            curvature = basis.T * weights @ basis
            pull = basis.T @ (weights * target)
            root = _posterior_root(curvature + anchor, roughness, pull)
            move = basis @ (root @ (pull @ root)) - coordinate
            coordinate = coordinate + np.clip(move, -_LONGEST_MOVE, _LONGEST_MOVE)
            loss = self.weights @ self.noise.divergence(self.observed, self._rate(coordinate)[0])
            if abs(previous - loss) < _SETTLED:
                break
            previous = float(loss)
        rate, slope = self._rate(coordinate)
        variances = ((basis @ root) ** 2).sum(axis=1)
        return rate, slope * np.sqrt(variances), float(weights @ variances)


def _roughness(knots: Array) -> Array:
    """Return a penalty on changes of slope, each measured over the local spacing of the knots."""
    gaps = knots[4:-1] - knots[1:-4]
    slopes = np.diff(np.eye(len(gaps) + 1), axis=0) / gaps[:, None]
    bends = np.diff(slopes, axis=0) / (1 / gaps[:-1] + 1 / gaps[1:])[:, None]
    return bends.T @ bends


def _posterior_root(curvature: Array, penalty: Array, pull: Array) -> Array:
    """Return R with R Rᵀ = (curvature + λ penalty)⁻¹, for the λ of greatest marginal likelihood."""
    from scipy.linalg import eigh

    penalty = penalty * np.trace(curvature) / np.trace(penalty)
    shares, axes = eigh(penalty, curvature + penalty, check_finite=False)
    shares = np.clip(shares, 0, 1 - 1e-15)
    shares[:2] = 0  # Straight lines are free.
    precisions = 1 - shares + _STRENGTHS * shares
    explained = ((pull @ axes)[2:] ** 2 / precisions[:, 2:]).sum(axis=1)
    evidence = explained - np.log(precisions[:, 2:] / _STRENGTHS).sum(axis=1)
    return axes / np.sqrt(precisions[np.argmax(evidence)])

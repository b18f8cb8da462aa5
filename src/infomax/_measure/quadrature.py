"""The information by quadrature over the stimulus: methods for the `driver`.

`Summation` and `Simulation` take nodes on a line or a list of values, and sum over every pattern
of responses or draw some. `SobolSummation` and `plane_simulation` do the same in more dimensions.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import entr, ndtri

from .._channel.drives import Drives, upstream_noise
from .._channel.likelihood import NodeLikelihood, independent_rates
from .._channel.nodes import Nodes, line_nodes, sobol_nodes, stimulus_rule
from .._channel.tables import Outcomes, Patterns
from .._core.checks import Array
from .._core.numerics import PRODUCTS_PER_EVALUATION, TINY, blocks
from .._core.quadrature import sobol
from .._core.results import LN2
from .._encoder import Encoder
from ..stimuli import Stimulus
from .driver import ROUGH, Divergences, Estimate, Goal, Method, margin

GAUSS_ORDER = 6
"""Nodes to a panel, on a first try."""

_FINER_ORDER = 8  # For the next tries, so that their nodes are not those of the first.
_SUMMING_ERROR = 2e-7  # Twice that of the rule for responses.
_PANEL_ERROR = 2e-5  # Allowed for a first try, before a second shows its error.
_SIMULATION_ERROR = 0.005 * LN2  # By default. A few thousand trials reach it.
_FEWEST_TRIALS, _FIRST_TRIALS, _MOST_AT_ONCE = 1000, 4000, 1e6  # The last bounds the memory.
_UNSEEN_NATS = 10  # An outcome that N trials miss has a chance under 3 / N, and tells a few nats.
_REPEATS = 8  # Of a set of Sobol points. Student's t for 7 degrees is within 40% of the normal's.
_MOST_SOBOL_NEURONS, _MOST_SOBOL_NUMBERS = 16, 4e6  # Beyond these, not even one step is affordable.
_PLANE_POWERS, _PLANE_TRIALS = range(10, 15), 500  # Sobol points are 2 to such a power.


class Rule(NamedTuple):
    """A likelihood on nodes, each stimulus's noiseless drive, and the nodes' own error."""

    likelihood: NodeLikelihood
    drive: Array
    error: float

    def estimate(
        self, value: float, error: float, table_error: float, each: Divergences
    ) -> Estimate:
        """Return the estimate for a sum or a simulation that has this `error` of its own."""
        bias, count = self.error + table_error, self.likelihood.mean_count
        ends = value - error - bias, value + error + bias
        return Estimate(value, *ends, "quadrature", 2 * bias, divergences=each, mean_count=count)


def line_rules(encoder: Encoder, stimulus: Stimulus) -> Iterator[Rule]:
    """Yield ever finer rules for a stimulus of one dimension, for as long as memory allows."""
    for order, fineness in (
        (GAUSS_ORDER, 1),
        (_FINER_ORDER, 1),
        (_FINER_ORDER, 2),
        (_FINER_ORDER, 4),
    ):
        values = stimulus_rule(encoder, stimulus, order, fineness)
        nodes = values and line_nodes(encoder, *values, order, fineness)
        if not (values and nodes):
            return
        drive = encoder.drive(values[0][:, None])
        yield Rule(NodeLikelihood(encoder, nodes, order), drive, _PANEL_ERROR)


def listed_rule(encoder: Encoder, stimulus: Stimulus) -> Rule:
    """Return the rule for a discrete stimulus of any dimension, without input noise."""
    drive = encoder.drive(stimulus.atoms[0])
    return Rule(NodeLikelihood(encoder, Nodes(stimulus.atoms[1], drive), _FINER_ORDER), drive, 0.0)


class Summation(Method):
    """Sums over every pattern of responses on each rule in turn. Their change shows the error."""

    share = 1 / 6

    def __init__(self, rules: Iterator[Rule]) -> None:
        self._rules = rules
        self._last: float | None = None

    def usual_error(self, estimate: Estimate) -> float:
        return 1e-5 * LN2

    def plan_step(self, wanted: float, allowed: float) -> float:
        if not (rule := next(self._rules, None)):
            return math.inf
        self._rule, each = rule, rule.likelihood.divergence_cost
        # Half is kept for the step that shows this one's error.
        return each * rule.likelihood.count_patterns(allowed / 2 / each, _SIMULATION_ERROR)

    def refine(self, evaluations: float) -> Estimate:
        rule, likelihood = self._rule, self._rule.likelihood
        nats = likelihood.unpooled(likelihood.patterns().divergences(likelihood.nodes))
        value = float(likelihood.weights @ nats)
        if self._last is not None:
            rule = rule._replace(error=2 * abs(value - self._last))
        self._last = value
        return rule.estimate(
            value,
            _SUMMING_ERROR,
            likelihood.table_error,
            Divergences(rule.drive, likelihood.weights, nats),
        )


class Simulation(Method):
    """Averages KL(p(x | n) ‖ p(x)), which varies little, over simulated responses."""

    finest = _SIMULATION_ERROR / 10  # It takes a hundred times the usual trials.

    def __init__(
        self,
        rule: Rule,
        rng: np.random.Generator,
        usual: float = _SIMULATION_ERROR,
        bias: float = 0.0,
    ) -> None:
        """`bias` is what the rule is known to lose."""
        self._rule, self._rng, self._usual, self._bias = rule, rng, usual, bias
        self._done, self._total, self._squares = 0, 0.0, 0.0
        self._visits, self._gains = np.zeros((2, len(rule.likelihood.nodes.weights)))

    def usual_error(self, estimate: Estimate) -> float:
        return self._usual

    def plan_step(self, wanted: float, allowed: float) -> float:
        likelihood = self._rule.likelihood
        each = likelihood.response_cost
        if self._done:
            return min(wanted, _MOST_AT_ONCE * each)
        possible = allowed >= _FEWEST_TRIALS * each and likelihood.can_simulate
        return min(_FIRST_TRIALS * each, allowed) if possible else math.inf

    def refine(self, evaluations: float) -> Estimate:
        likelihood, rng = self._rule.likelihood, self._rng
        values = np.empty(math.ceil(evaluations / likelihood.response_cost))
        for rows, at_points in likelihood.simulate(likelihood.stratified(len(values), rng), rng):
            ratio = likelihood.nodes.at_stimuli(at_points)
            gain = np.log(ratio)
            gain *= ratio
            values[rows] = gain @ likelihood.nodes.weights
            self._visits += ratio.sum(axis=0)
            self._gains += gain.sum(axis=0)
        done = self._done = self._done + len(values)
        self._total += values.sum()
        # Neighbours come from neighbouring strata, so their differences show the variance.
        self._squares += np.sum(np.diff(values) ** 2) / 2
        error = margin(self._squares / done**2, done) + _UNSEEN_NATS / done
        estimate = self._rule.estimate(
            self._total / done + self._bias, error, likelihood.simulation_error, self._divergences()
        )
        return replace(estimate, evaluations=done * likelihood.response_cost)

    def _divergences(self) -> Divergences:
        likelihood = self._rule.likelihood
        visits, gains = likelihood.unpooled(self._visits), likelihood.unpooled(self._gains)
        # The mean ratio is 1 at a stimulus whose responses were simulated often enough to judge it.
        seen = visits >= min(self._done / 2, visits.max())
        weights = likelihood.weights[seen] / likelihood.weights[seen].sum()
        return Divergences(self._rule.drive[seen], weights, gains[seen] / visits[seen])


def plane_simulation(encoder: Encoder, parts: list[Drives], goal: Goal) -> Simulation | None:
    """Return the method for two dimensions without upstream noise, if Sobol points resolve them."""
    for power in _PLANE_POWERS:
        sets = [sobol_nodes(parts, power, goal.rng) for _ in range(2)]
        drive = np.vstack([each.points for each in sets])
        weights = np.concatenate([each.weights for each in sets]) / 2
        likelihood = NodeLikelihood(encoder, Nodes(weights, drive), GAUSS_ORDER)
        # Fine enough nodes leave the response unable to tell from which set its stimulus came.
        in_first = likelihood.pooled(np.append(sets[0].weights, 0 * sets[1].weights) / 2)
        told, columns = np.full(_PLANE_TRIALS, LN2), likelihood.stratified(_PLANE_TRIALS, goal.rng)
        for rows, ratio in likelihood.simulate(columns, goal.rng):
            chance = np.minimum(ratio @ in_first, 1)
            told[rows] -= entr(chance) + entr(1 - chance)
        # That is what doubling the nodes gained. Each further doubling gains half as much, so it is
        # also what is left, to within 150%.
        lost = max(told.mean(), 0)
        excess = 4 * lost / goal.target(ROUGH)
        if excess <= 1:
            usual = ROUGH / 2 + 2 * LN2 * lost
            return Simulation(Rule(likelihood, drive, 1.5 * lost), goal.rng, usual, lost)
        if excess > 2 ** (_PLANE_POWERS.stop - power):
            break
    return None


class SobolSummation(Method):
    """Sums over every pattern of a few neurons' responses, with any stimulus and noise.

    Each step doubles the Sobol points of the stimulus, and of any upstream noise at each.
    """

    share = 1 / 3

    def __init__(self, encoder: Encoder, parts: list[Drives], rng: np.random.Generator) -> None:
        self._encoder, self._parts, self._rng = encoder, parts, rng
        self._noise, self._spent = upstream_noise(encoder), 0.0
        self._outer, self._inner = (7, 6) if self._noise.size else (11, 0)
        self._outcomes: list[Outcomes] = []

    def usual_error(self, estimate: Estimate) -> float:
        return (0.003 if self._noise.size else 0.001) * LN2

    def _list_outcomes(self) -> list[Outcomes]:
        noisy = [part.blurred(self._noise) for part in self._parts]
        pilot = sobol_nodes(noisy, 12, self._rng).points
        further = 1.5 * pilot - 0.5 * np.median(pilot, axis=0)  # To cover the tails.
        noise, rate = independent_rates(self._encoder, np.vstack([pilot, further]))
        return [Outcomes(noise.neuron(i), column) for i, column in enumerate(rate.T)]

    def plan_step(self, wanted: float, allowed: float) -> float:
        if self._encoder.n_neurons > _MOST_SOBOL_NEURONS:
            return math.inf
        outcomes = self._outcomes = self._outcomes or self._list_outcomes()
        patterns = float(math.prod(map(len, outcomes)))
        if max(patterns, *(each.size for each in outcomes)) > _MOST_SOBOL_NUMBERS:
            return math.inf
        halves = 2 * patterns**0.5 + patterns / PRODUCTS_PER_EVALUATION
        per_stimulus = 2**self._inner * (sum(each.cost for each in outcomes) + halves)
        if self._inner:
            per_stimulus += 6 * patterns  # Three tables, and the logarithm of each.
        cost = _REPEATS * 2**self._outer * per_stimulus
        return cost if cost <= allowed else math.inf

    def refine(self, evaluations: float) -> Estimate:
        repeats = [
            self._entropies(sobol_nodes(self._parts, self._outer, self._rng))
            for _ in range(_REPEATS)
        ]
        marginals, given, given_by_half = map(np.array, zip(*repeats, strict=True))
        entropies = entr(marginals).sum(axis=1)
        each = entropies - given
        # The entropy of an estimated distribution is too low, by more for fewer points.
        pooling = entr(marginals.mean(axis=0)).sum() - entropies.mean()
        halving = np.mean(given - given_by_half)
        error = margin(each.var(ddof=1) / _REPEATS, _REPEATS) + pooling + halving
        error += _UNSEEN_NATS / (_REPEATS * 2 ** (self._outer + self._inner))
        error += sum(outcomes.grid.defect for outcomes in self._outcomes)
        self._outer += 1
        if self._inner:
            self._inner += 1
        self._spent += evaluations
        value = float(each.mean() + pooling - halving / 2)
        return Estimate(value, value - error, value + error, "quadrature", evaluations=self._spent)

    def _entropies(self, nodes: Nodes) -> tuple[Array, float, float]:
        """Return p(n), H[n | x], and H[n | x] as half of the draws of upstream noise give it."""
        encoder, noise, rng = self._encoder, self._noise, self._rng
        uniform = sobol(2**self._inner, noise.shape[1], rng) if self._inner else np.empty((1, 0))
        digits = (uniform * 2**30).astype(np.int64)
        marginal, given, given_by_half = np.zeros(1), 0.0, 0.0
        for rows in blocks(len(nodes.weights), len(uniform) * sum(map(len, self._outcomes)) / 2):
            weights = nodes.weights[rows]
            # Flipping digits gives each stimulus its own draws, as evenly spread as the original.
            flipped = digits ^ rng.integers(2**30, size=(len(weights), 1, noise.shape[1]))
            drive = nodes.points[rows, None] + ndtri((flipped + 0.5) / 2**30) @ noise.T
            rate = independent_rates(encoder, drive.reshape(-1, encoder.n_neurons))[1]
            tables = list(map(Outcomes.probabilities, self._outcomes, rate.T))
            patterns = Patterns.of(tables)
            if not self._inner:
                marginal = marginal + patterns.marginal(weights).ravel()
                given = given_by_half = given + sum(weights @ _entropy(t.T) for t in tables)
                continue
            first, second = (
                half.reshape(len(half), len(weights), 2, -1)
                for half in (patterns.first, patterns.second)
            )
            by_half = np.moveaxis(first, 0, 2) @ np.moveaxis(second, 0, 3) / first.shape[-1]
            by_half = by_half.reshape(len(weights), 2, -1)
            whole = by_half.mean(axis=1)
            marginal = marginal + weights @ whole
            given += weights @ _entropy(whole)
            given_by_half += weights @ _entropy(by_half).mean(axis=1)
        return marginal, given, given_by_half


def _entropy(probabilities: Array) -> Array:
    # NumPy's logarithm is vectorised, and several times quicker than `entr`.
    return -np.vecdot(probabilities, np.log(probabilities + TINY))

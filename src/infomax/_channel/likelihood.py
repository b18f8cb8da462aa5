"""A population's responses to a stimulus of finitely many nodes: summed over, or simulated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.checks import Array
from .._core.numerics import PRODUCTS_PER_EVALUATION, blocks, exp_floored
from .._core.quadrature import normal_grid
from .._encoder import Encoder
from ..noise import Gaussian, Noise
from .features import FLAT, curve_points, own_position
from .nodes import Nodes, input_noise_rule
from .tables import MOST_NUMBERS, Outcomes, Patterns

_MOST_PATTERNS = 1e7  # Their marginal probabilities are held at once: 80 MB.
_LOOKUPS_PER_EVALUATION = 8  # Adding up rows of a table is slower than a matrix product.
_EVALUATIONS_PER_DRAW = 8  # Of one neuron's response.
_REACH = 8  # Deviations of drive noise, beyond which lies under 1e-15 of it.


def independent_rates(encoder: Encoder, drive: Array) -> tuple[Noise, Array]:
    """Return a noise that is independent between neurons, and the rates that go with it."""
    noise, rate = encoder.noise, encoder.clipped_rate(drive)
    return (Gaussian(1.0), noise.whiten(rate)) if noise.is_correlated else (noise, rate)


@dataclass(frozen=True, eq=False)
class _NeuronTable:
    """One neuron's `outcomes` at `rates`, which `kernel` mixes into the rows `which`, if given."""

    outcomes: Outcomes
    rates: Array
    kernel: Array | None = None
    which: Array | None = None

    def probabilities(self) -> Array:
        table = self.outcomes.probabilities(self.rates)
        return table if self.kernel is None else (self.kernel @ table.T)[self.which].T


class NodeLikelihood:
    """The likelihood of responses at nodes whose points are drives, with drive noise averaged out.

    Attributes:
        weights: The probability of each stimulus.
        nodes: The nodes, with points that give the same rates pooled. Without input noise, that
            pools their stimuli too.
        column: Where each of the original points went.
    """

    def __init__(self, encoder: Encoder, nodes: Nodes, order: int) -> None:
        self._encoder, self._order, self.weights = encoder, order, nodes.weights
        drive = _without_flat_ends(encoder, nodes.points)
        telling = np.where(encoder.drive_noise > 0, drive, encoder.clipped_rate(drive))
        rows = np.ascontiguousarray(telling).view(f"V{8 * encoder.n_neurons}")[:, 0]
        _, first, which = np.unique(rows, return_index=True, return_inverse=True)
        self.column = np.argsort(np.argsort(first))[which]  # In the order of the nodes.
        drive = drive[np.sort(first)]
        if nodes.kernel is None:
            self.nodes = Nodes(self.pooled(nodes.weights), drive)
        else:
            self.nodes = Nodes(nodes.weights, drive, self.pooled(nodes.kernel))
        self._neurons: list[_NeuronTable] = []

    def pooled(self, weights: Array) -> Array:
        """Add up weights whose last axis runs over the original points."""
        order = np.argsort(self.column, kind="stable")
        starts = np.flatnonzero(np.diff(self.column[order], prepend=-1))
        return np.add.reduceat(weights[..., order], starts, axis=-1)

    def unpooled(self, values: Array) -> Array:
        """Turn values whose last axis runs over the stimuli of `nodes` into the original ones'."""
        return values[..., self.column] if self.nodes.kernel is None else values

    def at_stimuli(self, likelihood: Array) -> Array:
        """Turn likelihoods with a column for each pooled point into one for each stimulus."""
        return self.unpooled(self.nodes.at_stimuli(likelihood))

    @cached_property
    def mean_count(self) -> float:
        """The mean of the neurons' summed responses."""
        encoder, nodes, sd = self._encoder, self.nodes, self._encoder.drive_noise
        offsets, shares = normal_grid(6, 97) if sd.any() else normal_grid(0, 1)
        rates = (encoder.clipped_rate(nodes.points + z * sd) for z in offsets)
        sums = [encoder.noise.mean(rate).sum(axis=1) for rate in rates]
        return float(shares @ sums @ nodes.point_weights)

    @property
    def table_error(self) -> float:
        """The summed `ResponseGrid.defect` of the neurons whose responses have been listed."""
        return sum(neuron.outcomes.grid.defect for neuron in self._neurons)

    @property
    def simulation_error(self) -> float:
        """The part of `table_error` that simulated responses have too."""
        return self.table_error if self._encoder.drive_noise.any() else 0.0

    # Summing.

    @property
    def pattern_cost(self) -> float:
        """The evaluations that one pattern takes, with work on it at every stimulus."""
        return self.response_cost + len(self.weights)

    @property
    def divergence_cost(self) -> float:
        """The evaluations that one pattern takes in `Patterns.divergences`."""
        if self.nodes.kernel is not None:
            return self.pattern_cost
        return 2 * len(self.nodes.points) / PRODUCTS_PER_EVALUATION

    def count_patterns(self, most: float, tol: float) -> float:
        """Return the number of patterns of responses.

        It is infinite if over `most`, if memory cannot hold them, or if `table_error` passes `tol`.
        """
        most = min(most, _MOST_PATTERNS)
        # All but a few neurons have at least two outcomes.
        if self._encoder.n_neurons > np.log2(max(most, 1)) + 4 or not self._list_outcomes(most):
            return math.inf
        sizes = [len(neuron.outcomes) for neuron in self._neurons]
        fits = Patterns.rows_needed(sizes) * len(self.nodes.points) <= MOST_NUMBERS
        return math.prod(sizes) if fits and self.table_error <= tol else math.inf

    def patterns(self) -> Patterns:
        """Return every pattern's probability at the pooled points, once they have been counted."""
        return Patterns.of([neuron.probabilities() for neuron in self._neurons])

    def pattern_blocks(self) -> Iterator[Array]:
        """Yield the same as blocks of one table."""
        return self.patterns().in_blocks(max(len(self.nodes.points), len(self.weights)))

    def _list_outcomes(self, most_patterns: float) -> bool:
        """List each neuron's outcomes in turn. Give up once they pass a limit."""
        encoder, drive = self._encoder, self.nodes.points
        if encoder.noise.is_correlated and encoder.drive_noise.any():
            return False
        noise, rate = independent_rates(encoder, drive)
        room, patterns = MOST_NUMBERS, 1.0
        for index in range(encoder.n_neurons):
            if index == len(self._neurons):
                table = self._neuron_table(index, noise.neuron(index), rate[:, index])
                if table is None:
                    return False
                self._neurons.append(table)
            outcomes = self._neurons[index].outcomes
            room, patterns = room - len(outcomes) * len(drive), patterns * len(outcomes)
            if room < 0 or outcomes.size > MOST_NUMBERS or patterns > most_patterns:
                return False
        return True

    def _neuron_table(self, index: int, noise: Noise, rates: Array) -> _NeuronTable | None:
        sd = self._encoder.drive_noise[index]
        if not sd:
            return _NeuronTable(Outcomes(noise, rates), rates)
        # Drive noise is a neuron's own input noise.
        alone = Encoder(1.0, self._encoder.curves[index], noise=noise, input_noise=sd)
        distinct, which = np.unique(self.nodes.points[:, index], return_inverse=True)
        if not (rule := input_noise_rule(alone, distinct, self._order)):
            return None
        rates = alone.clipped_rate(rule[0])
        return _NeuronTable(Outcomes(noise, rates), rates, rule[1], which)

    # Simulating.

    @property
    def response_cost(self) -> float:
        """The evaluations that one simulated response takes."""
        (points, neurons), stimuli = self.nodes.points.shape, len(self.weights)
        tabled = self._encoder.drive_noise.any()
        terms = neurons / (_LOOKUPS_PER_EVALUATION if tabled else PRODUCTS_PER_EVALUATION)
        cost = points * (1 + terms) + neurons * _EVALUATIONS_PER_DRAW
        if self.nodes.kernel is not None:
            cost += stimuli * (1 + points / PRODUCTS_PER_EVALUATION)
        return cost

    @cached_property
    def can_simulate(self) -> bool:
        """Whether `simulate` works. Under drive noise it needs a table of each neuron."""
        return not self._encoder.drive_noise.any() or self._list_outcomes(math.inf)

    def stratified(self, count: int, rng: np.random.Generator, given: int | None = None) -> Array:
        """Draw a pooled point from each of `count` equal strata; for one stimulus if `given`."""
        nodes = self.nodes
        if given is not None and nodes.kernel is None:
            return np.full(count, self.column[given])
        cumulative = np.cumsum(nodes.point_weights if given is None else nodes.kernel[given])
        strata = (np.arange(count) + rng.random(count)) * (cumulative[-1] / count)
        return np.minimum(np.searchsorted(cumulative, strata), len(cumulative) - 1)

    def simulate(self, columns: Array, rng: np.random.Generator) -> Iterator[tuple[slice, Array]]:
        """Draw a response to each of these pooled points; yield p(n | point) / p(n) at all."""
        width = max(len(self.nodes.points), len(self.weights))
        cuts = blocks(len(columns), min(2 * width, 8192))  # Wide blocks keep enough rows for BLAS.
        draw = self._from_tables if self._encoder.drive_noise.any() else self._from_noise
        for rows, logs in zip(cuts, draw(columns, cuts, rng), strict=True):
            logs -= logs.max(axis=1, keepdims=True)
            ratio = exp_floored(logs)
            ratio *= 1 / (ratio @ self.nodes.point_weights)[:, None]
            yield rows, ratio

    def _from_noise(
        self, columns: Array, cuts: list[slice], rng: np.random.Generator
    ) -> Iterator[Array]:
        noise, rate = self._encoder.noise, self._encoder.clipped_rate(self.nodes.points)
        log_likelihoods = noise.pairwise_log_likelihood(rate)
        return (log_likelihoods(noise.sample(rate[columns[rows]], rng)) for rows in cuts)

    @cached_property
    def _tables(self) -> list[Array]:
        return [neuron.probabilities() for neuron in self._neurons]

    def _from_tables(
        self, columns: Array, cuts: list[slice], rng: np.random.Generator
    ) -> Iterator[Array]:
        from scipy.sparse import csr_array

        count = len(columns)
        chosen, start = np.empty((count, len(self._tables)), dtype=int), 0
        for index, table in enumerate(self._tables):
            lifted = (np.cumsum(table.T, axis=1) + np.arange(table.shape[1])[:, None]).ravel()
            found = np.searchsorted(lifted, columns + rng.random(count)) - columns * len(table)
            chosen[:, index] = start + np.clip(found, 0, len(table) - 1)
            start += len(table)
        logs = np.vstack([np.log(table, dtype=np.float32, order="C") for table in self._tables])
        ends = chosen.shape[1] * np.arange(count + 1)
        picks = csr_array(
            (np.ones(chosen.size, np.float32), chosen.ravel(), ends), (count, len(logs))
        )
        return ((picks[rows] @ logs).astype(float) for rows in cuts)


def _without_flat_ends(encoder: Encoder, drive: Array) -> Array:
    """Move drives that lie far along a flat end of a curve to one place, to save blurring each."""
    drive = drive.copy()
    for index in np.flatnonzero(encoder.drive_noise).tolist():
        column, reach = drive[:, index], _REACH * encoder.drive_noise[index]
        points = curve_points(encoder.curves[index], column.min() - reach, column.max() + reach)
        position = own_position(encoder, index, points)
        first = int(np.argmax(np.abs(position - position[0]) > FLAT))
        last = int(np.argmax(np.abs(position[::-1] - position[-1]) > FLAT))
        np.clip(
            column, points[max(first - 1, 0)] - reach, points[-max(last, 1)] + reach, out=column
        )
    return drive

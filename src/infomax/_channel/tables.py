"""Responses as finite tables, and the information of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from .._core.checks import Array
from .._core.numerics import TINY, blocks, exp_floored
from ..noise import Noise
from .nodes import Nodes

MOST_NUMBERS = 3e7
"""In the tables of one population: 240 MB."""

_LEAST_LOG = -300.0  # A floor that keeps products of two likelihoods from underflowing.
_LEAST_FACTOR_LOG = -70.0  # The same for the product of ten neurons', or for one in float32.
RESPONSE_STEP, RESPONSE_TAIL = 0.5, 1e-11  # Sums over responses are then exact to 1e-7.
_MOST_POOLED = 64  # Different rates. With more, hardly any two responses say the same.


class ResponseTable(NamedTuple):
    """The distribution of one neuron's response at each of several rates, one to a row."""

    rates: Array
    mass: Array
    log_density: Array

    def divergences(self, log_marginal: Array) -> Array:
        """Return each row's KL divergence from a response of this log-density."""
        return np.vecdot(self.mass, self.log_density - log_marginal)


class ResponseGrid:
    """One neuron's responses to `rates` and those between, with weights that sum as integrals do.

    `step` and `tail` are those of `Noise.response_rule`.
    """

    def __init__(self, noise: Noise, rates: Array, step: float = 0.25, tail: float = 1e-14) -> None:
        self.noise, self._rates = noise, rates
        self.responses, self.weights = noise.response_rule(rates, step, tail)

    def log_likelihood(self, responses: Array, rates: Array, floor: float) -> Array:
        """Return the noise's, with `floor` for responses that are all but impossible."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.fmax(self.noise.log_likelihood(responses, rates), floor)

    def table(self, rates: Array) -> ResponseTable:
        """Return the distribution of the response at each of `rates`."""
        logs = self.log_likelihood(self.responses, rates[:, None], _LEAST_LOG)
        mass = np.exp(logs)
        mass *= self.weights
        return ResponseTable(rates, mass, logs)

    def scores(self, rates: Array) -> Array:
        """Return the derivative of a `table`'s log-density in the position; 0 without noise."""
        noise, column = self.noise, rates[:, None]
        sd = np.sqrt(noise.variance(column))
        if noise.is_exponential_family:
            return (self.responses - noise.mean(column)) / np.where(sd, sd, np.inf)
        with np.errstate(invalid="ignore", divide="ignore"):
            scores = noise.score(self.responses, column) / np.sqrt(noise.fisher(column))
        return np.where(np.isfinite(scores) & (sd > 0), scores, 0)

    @cached_property
    def defect(self) -> float:
        """How far a row's probabilities are from summing to 1, as where a density has a kink."""
        some = self._rates[np.linspace(0, len(self._rates) - 1, 8).astype(int)]
        return float(np.abs(self.table(some).mass.sum(axis=1) - 1).max())


class Outcomes:
    """One neuron's responses to `rates`, where neighbours that say the same of them are pooled.

    A neuron that is either silent or firing thus has just two outcomes.
    """

    def __init__(self, noise: Noise, rates: Array) -> None:
        self.levels = np.unique(rates)
        self.grid = ResponseGrid(noise, self.levels, RESPONSE_STEP, RESPONSE_TAIL)
        self._repeats = len(self.levels) < len(rates) / 4  # Then sorting saves more than it costs.
        self._starts = np.arange(len(self.grid.responses))
        if len(self.levels) <= _MOST_POOLED:
            table = self._unpooled(self.levels)
            posterior = table / table.sum(axis=1, keepdims=True)
            differs = np.abs(np.diff(posterior, axis=0)).max(axis=1) > RESPONSE_TAIL
            self._starts = self._starts[np.append(True, differs)]

    def __len__(self) -> int:
        return len(self._starts)

    @property
    def size(self) -> int:
        """How many numbers a table of all its rates holds before pooling."""
        return len(self.grid.responses) * len(self.levels)

    @property
    def cost(self) -> float:
        """The evaluations that `probabilities` takes for one rate, with the curve's and a sort."""
        return 8 + len(self) * (0.5 if self._repeats else 3)

    def _unpooled(self, rates: Array) -> Array:
        grid = self.grid
        logs = grid.log_likelihood(grid.responses[:, None], rates, -np.inf)
        table = exp_floored(logs + np.log(grid.weights)[:, None], _LEAST_FACTOR_LOG)
        return table / table.sum(axis=0)

    def probabilities(self, rates: Array) -> Array:
        """Return outcomes × rates."""
        levels, which = np.unique(rates, return_inverse=True) if self._repeats else (rates, None)
        table = self._unpooled(levels)
        if len(self._starts) < len(table):
            table = np.add.reduceat(table, self._starts)
        return table if which is None else table[:, which]


@dataclass(frozen=True, eq=False)
class TableInformation:
    """What responses carry about `nodes`.

    Attributes:
        nodes: The stimulus.
        divergences: KL(p(n | x) ‖ p(n)) at each stimulus x.
        log_ratios: log p(n | x) / p(n), as responses × stimuli.
    """

    nodes: Nodes
    divergences: Array
    log_ratios: Array

    @property
    def nats(self) -> float:
        return float(self.nodes.weights @ self.divergences)

    def gradient(self, baseline: float = 0.0) -> Array:
        """Return the derivative of `nats` in each likelihood.

        Probabilities sum to 1, so a `baseline` changes nothing but the noise of drawn responses.
        """
        weighted = self.log_ratios - baseline
        weighted *= self.nodes.weights
        return self.nodes.to_points(weighted)


def discrete_information(nodes: Nodes, likelihood: Array) -> TableInformation:
    """Return the information of P(response | point), given as responses × points.

    The result is a sum over rows. For drawn responses, divide each row by its mean over the points
    and by the number of draws.
    """
    given = nodes.at_stimuli(likelihood) + TINY
    log_ratios = given / (given @ nodes.weights)[:, None]
    np.log(log_ratios, out=log_ratios)
    return TableInformation(nodes, np.einsum("ij,ij->j", given, log_ratios), log_ratios)


@dataclass(frozen=True, eq=False)
class Patterns:
    """Every pattern of outcomes of neurons that are independent given the point.

    A pattern's probability is that of a row of `first`, for one half of the neurons, times that of
    a row of `second`. Columns are points. The whole table is thus never held.
    """

    first: Array
    second: Array

    @classmethod
    def of(cls, tables: list[Array]) -> "Patterns":
        """Combine each neuron's outcomes × points."""
        cut, ones = cls._cut([len(table) for table in tables])[0], [np.ones_like(tables[0][:1])]
        return cls(_product(tables[:cut] or ones), _product(tables[cut:] or ones))

    @classmethod
    def rows_needed(cls, sizes: list[int]) -> float:
        """Return the rows of the larger half, for neurons with so many outcomes."""
        return cls._cut(sizes)[1]

    @staticmethod
    def _cut(sizes: list[int]) -> tuple[int, float]:
        logs = np.cumsum(np.log([1, *sizes]))
        cut = int(np.argmin(np.abs(logs - logs[-1] / 2)))
        return cut, float(np.exp(max(logs[cut], logs[-1] - logs[cut])))

    def in_blocks(self, width: int) -> Iterator[Array]:
        """Yield the whole table in blocks, for work that makes rows of `width` numbers."""
        pairs = np.divmod(np.arange(len(self.first) * len(self.second)), len(self.second))
        for rows in blocks(len(pairs[0]), width):
            yield self.first[pairs[0][rows]] * self.second[pairs[1][rows]]

    def marginal(self, weights: Array) -> Array:
        """Return each pattern's probability, as rows of `first` × rows of `second`."""
        return self.first * weights @ self.second.T

    def divergences(self, nodes: Nodes) -> Array:
        """Return those of `discrete_information`: without a kernel, by two matrix products."""
        if nodes.kernel is not None:
            parts = self.in_blocks(max(nodes.kernel.shape))
            return np.sum([discrete_information(nodes, part).divergences for part in parts], axis=0)
        first, second = self.first, self.second
        log_marginal = np.log(self.marginal(nodes.weights) + TINY)
        own = xlogy(first, first).sum(axis=0) + xlogy(second, second).sum(axis=0)
        return own - np.einsum("ij,ij->j", first, log_marginal @ second)


def _product(tables: list[Array]) -> Array:
    joint = tables[0]
    for table in tables[1:]:
        joint = (joint[:, None] * table).reshape(-1, *table.shape[1:])
    return joint

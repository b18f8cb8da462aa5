"""Noise of any shape, given by a table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import TINY, blocks
from ._lattice import ResponseSplit
from ._noise import Noise

_STEPS_PER_ROW = 32  # Between them the mean is taken as straight, which errs by 1e-4 of a row.


class _Track(NamedTuple):
    """Places along the rows, with the moments and the position at each."""

    places: Array
    means: Array
    variances: Array
    positions: Array


@dataclass(frozen=True, eq=False, repr=False)
class Tabulated(Noise):
    """Responses whose histogram, of any shape, changes smoothly with their mean.

    `efficiency` fits one where no formula describes a recording. The mean response is
    rate × `window`. From the first row's mean to the last's, the histogram is a blend of the
    nearest rows, as a cubic B-spline blends its control points.

    Args:
        edges: The edges of the bins of responses, within which responses are uniform.
        probabilities: The chance of each bin, in rows whose means rise.
        counts: Whether responses are whole numbers. The edges are then −0.5, 0.5 and so on, though
            a bin may hold several counts.
        window: The mean response at a rate of 1.
    """

    name = "tabulated"
    is_additive = is_exponential_family = False
    deviation_growth = 0.0
    edges: Array
    probabilities: Array
    counts: bool = False
    window: float = 1.0

    def __post_init__(self) -> None:
        edges = checks.finite(self.edges, "edges", [1])
        rows = checks.non_negative(self.probabilities, "probabilities", [2])
        if (np.diff(edges) <= 0).any() or rows.shape[1] != len(edges) - 1:
            raise InputError("edges must rise, and be one more than the columns of probabilities.")
        if self.counts and (edges[0] < -0.5 or (edges % 1 != 0.5).any()):
            raise InputError("The edges of counts must lie halfway between them, from -0.5 on.")
        if np.abs(rows.sum(axis=1) - 1).max() > 1e-9:
            raise InputError("Each row of probabilities must sum to 1.")
        self._set(edges=edges, probabilities=rows, window=checks.positive(self.window, "window"))
        if len(rows) < 2 or (np.diff(rows @ self._centres) <= 0).any():
            raise InputError("probabilities needs at least two rows, whose mean responses rise.")

    @property
    def is_discrete(self) -> bool:
        return self.counts

    @cached_property
    def _centres(self) -> Array:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @cached_property
    def _rows(self) -> Array:
        """The control points. With each end three times over, the spline reaches it."""
        return np.pad(self.probabilities, ((2, 3), (0, 0)), mode="edge")

    def _blend(self, place: Array, pick: Callable[[Array], Array]) -> Array:
        """Return the B-spline at `place`, of what `pick` takes from the rows of given numbers."""
        first = place.astype(int)
        t = place - first
        shares = (1 - t) ** 3, (3 * t - 6) * t * t + 4, ((3 - 3 * t) * t + 3) * t + 1, t**3
        return np.asarray(sum(share / 6 * pick(first + j) for j, share in enumerate(shares)))

    def _histograms(self, place: Array) -> Array:
        return self._blend(place[..., None], lambda row: self._rows[row[..., 0]])

    @cached_property
    def _path(self) -> _Track:
        spans = len(self.probabilities) + 1
        places = np.linspace(0, spans, spans * _STEPS_PER_ROW + 1)
        table = self._histograms(places)
        means = table @ self._centres
        within = (np.diff(self.edges) ** 2 - self.counts) / 12
        variances = np.vecdot(table, (self._centres - means[:, None]) ** 2 + within)
        steps = 2 * np.linalg.norm(np.diff(np.sqrt(table), axis=0), axis=1)  # Fisher's distance.
        return _Track(places, means, variances, np.append(0, np.cumsum(steps)))

    @cached_property
    def _axis(self) -> tuple[Array, Array]:
        """Means and positions, continued straight so that every response has a position."""
        _, means, variances, positions = self._path
        ends = np.array(self.response_range)
        beyond = (ends - means[[0, -1]]) / np.sqrt(variances.max())
        means, kept = np.unique(np.r_[means, ends], return_index=True)
        return means, np.r_[positions, positions[[0, -1]] + beyond][kept]

    @cached_property
    def rate_range(self) -> tuple[float, float]:
        low, high = self.probabilities[[0, -1]] @ self._centres / self.window
        return float(low), float(high)

    @cached_property
    def response_range(self) -> tuple[float, float]:
        return float(self.edges[0] + self.counts / 2), float(self.edges[-1] - self.counts / 2)

    @cached_property
    def mean_range(self) -> tuple[float, float]:
        return self.response_range

    @cached_property
    def position_range(self) -> tuple[float, float]:
        return float(self._axis[1][0]), float(self._axis[1][-1])

    def mean(self, rate: Array) -> Array:
        return rate * self.window

    def rate_for(self, response: Array) -> Array:
        return response / self.window

    def variance(self, rate: Array) -> Array:
        return np.asarray(np.interp(self.mean(rate), self._path.means, self._path.variances))

    def stabilise(self, rate: Array) -> Array:
        return np.asarray(np.interp(self.mean(rate), *self._axis))

    def unstabilise(self, position: Array) -> Array:
        return np.asarray(np.interp(position, *self._axis[::-1]) / self.window)

    def _place(self, rate: Array) -> Array:
        return np.asarray(np.interp(self.mean(rate), self._path.means, self._path.places))

    def log_likelihood(self, response: Array, rate: Array) -> Array:
        column = np.searchsorted(self.edges[1:-1], response, side="right")
        chance = self._blend(self._place(rate), lambda row: self._rows[row, column])
        possible = (self.edges[0] <= response) & (response <= self.edges[-1])
        return np.log(np.maximum(possible * chance / np.diff(self.edges)[column], TINY))

    def sample(self, rate: Array, rng: np.random.Generator) -> Array:
        places = self._place(rate).ravel()
        column = np.empty(len(places), dtype=int)
        for rows in blocks(len(places), len(self.edges)):
            below = np.cumsum(self._histograms(places[rows])[:, :-1], axis=1)
            column[rows] = np.sum(below <= rng.random((len(below), 1)), axis=1)
        response = rng.uniform(self.edges[column], self.edges[column + 1]).reshape(np.shape(rate))
        return np.round(response).astype(int) if self.counts else response

    def count_range(self, rate: Array, tail: float = 1e-16) -> tuple[Array, Array]:
        low, high = self.response_range
        return np.full(np.shape(rate), low), np.full(np.shape(rate), high)

    def response_rule(
        self, rates: Array, step: float = 0.25, tail: float = 1e-14
    ) -> tuple[Array, Array]:
        """One response stands for its bin exactly."""
        return np.floor(self._centres) if self.counts else self._centres, np.diff(self.edges)

    def split_responses(self, rates: Array, step: float, tail: float) -> ResponseSplit:
        return ResponseSplit(*self.response_rule(rates), np.inf, -np.inf, 1.0)

    def __repr__(self) -> str:
        (rows, bins), (low, high) = self.probabilities.shape, self.rate_range
        kind = "counts" if self.counts else "responses"
        return f"Tabulated({bins} bins of {kind} at {rows} rates from {low:.4g} to {high:.4g})"

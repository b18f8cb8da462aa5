"""Fit noise of any shape: a histogram of responses that changes smoothly with their mean.

The log-probability of each bin at each mean is a sum of splines: in the response, in its distance
from the mean, and in each of those times the mean. Every row is tilted to have exactly its mean.
Each group of terms is shrunk as far as the marginal likelihood asks, by MacKay's rule.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.checks import Array
from .._core.numerics import TINY, normalise
from ..noise import Tabulated
from .trials import FITS, Folds

_SPREAD_GROUPS = 12  # Of trials, in which the deviation is measured.
_RANKED = 20  # Bins, and rows, that are shared out by rank, so that crowded responses are resolved.
_BINS_PER_DEVIATION, _MOST_BINS = 3, 96  # A bin of a third of a deviation loses 0.005 nats.
_ROWS_PER_DEVIATION, _MOST_ROWS = 3, 48
_FINER_ROWS = 4  # The table that is kept has this many times more, so blending them blurs little.
_ATOM = 0.02  # A response that recurs in this share of the trials has a narrow bin of its own.
_TAIL_FREEDOM = 5  # Of Student's t, whose shape is the start: no response is then impossible.
_TOP = 0.97  # This quantile of the fitted means, since they scatter around a true plateau.
_FEW_FAILURES = 30  # Over all trials: one among the top 3%. No rarer failures would show there.
_MOST_ROUNDS, _SETTLED = 30, 0.2  # The second is a gain in log-likelihood.
_PRECISIONS = 1e-2, 1e4  # Of a group of terms: from all but free to all but absent.


@dataclass(frozen=True)
class HistogramFit:
    """Responses around their fitted `means`, and the `span` of means that the noise must cover.

    Responses lie `step` apart if they are `counts` or were rounded, and otherwise it is 0.
    """

    responses: Array
    means: Array
    span: tuple[float, float]
    counts: bool
    step: float

    @cached_property
    def _spreads(self) -> tuple[Array, Array]:
        groups = np.array_split(np.argsort(self.means), min(_SPREAD_GROUPS, len(self.means) // 25))
        squares = (self.responses - self.means) ** 2
        least = 0.25 if self.counts else 1e-3 * squares.mean()
        variances = [max(squares[group].mean(), least) for group in groups]
        return np.array([self.means[group].mean() for group in groups]), np.log(variances) / 2

    def _spread(self, mean: Array) -> Array:
        return np.exp(np.interp(mean, *self._spreads))

    def _marks(self, values: Array, ends: Array, per_deviation: float, most: int) -> Array:
        """Return points between `ends`: close where `values` crowd or the noise is small."""
        ranked = np.quantile(values, np.linspace(0, 1, 50 * _RANKED))
        grid = np.unique(np.r_[ranked, np.linspace(ends[0], ends[1], 1000)].clip(ends[0], ends[1]))
        beyond = np.abs(grid - grid.clip(self.means.min(), self.means.max()))
        density = 1 / np.hypot(self._spread(grid), beyond / 2)  # Far tails need few.
        steps = np.append(0, np.cumsum(density[1:] * np.diff(grid))) * per_deviation
        steps += np.searchsorted(np.unique(ranked), grid) / 50
        return np.interp(np.linspace(0, steps[-1], min(int(steps[-1]) + 3, most)), steps, grid)

    @cached_property
    def edges(self) -> Array:
        ends = np.array([self.responses.min(), self.responses.max()])
        if self.counts:
            top = int(max(ends[1] + 1, np.ceil(self.span[1] + self._spread(ends[1]))))
            marks = np.arange(top + 2)
            if top > _MOST_BINS:
                marks = self._marks(self.responses, np.array([0, top + 1]), 3, _MOST_BINS)
            return np.unique(np.r_[0, 1, marks.round()]) - 0.5
        if self.step:
            ends += np.array([-0.5, 0.5]) * self.step
            marks = self._marks(self.responses, ends, _BINS_PER_DEVIATION, _MOST_BINS)
            return ends[0] + self.step * np.unique(np.rint((marks - ends[0]) / self.step))
        levels, repeats = np.unique(self.responses, return_counts=True)
        margin = np.diff(levels).min() / 4 + 1e-9 * np.ptp(ends)
        atoms = levels[repeats > max(_ATOM * len(self.responses), 3)]
        ends += [-margin, margin]
        marks = self._marks(self.responses, ends, _BINS_PER_DEVIATION, _MOST_BINS)
        marks = marks[np.abs(marks[:, None] - atoms).min(axis=1, initial=np.inf) > 2 * margin]
        return np.unique(np.r_[marks, atoms - margin, atoms + margin])

    @cached_property
    def _centres(self) -> Array:
        return (self.edges[:-1] + self.edges[1:]) / 2

    @cached_property
    def _columns(self) -> Array:
        return np.searchsorted(self.edges[1:-1], self.responses, side="right")

    @property
    def binned(self) -> Array:
        """The responses, each moved to the one that stands for its bin."""
        return (np.floor(self._centres) if self.counts else self._centres)[self._columns]

    @property
    def coarseness(self) -> float:
        """About how many nats a trial the bins and rows hide."""
        variances = (np.diff(self.edges)[self._columns] ** 2 - self.counts) / 12
        variances += np.diff(self._rows)[self._row] ** 2 / 12
        return float(np.mean(np.log1p(variances / self._spread(self.means) ** 2)) / 2)

    def _attainable(self, means: Array) -> Array:
        first, last = self._centres[[0, -1]]
        share = 0.5 / len(self.means)
        usual = self.responses.mean()
        return means.clip(first + share * (usual - first), last - share * (last - usual))

    @cached_property
    def _rows(self) -> Array:
        """The edges between rows of means."""
        ends = np.array([self.means.min(), self.means.max()])
        ends += 1e-6 * self._spread(ends) * [-1, 1]
        return self._marks(self.means, ends, _ROWS_PER_DEVIATION, _MOST_ROWS)

    @cached_property
    def _row(self) -> Array:
        return np.searchsorted(self._rows[1:-1], self.means)

    def _terms(self, means: Array) -> list[Array]:
        """Return the groups of terms, as rows × bins × terms, without those of single bins."""
        z = (self._centres - means[:, None]) / self._spread(means)[:, None]
        distance, bins = np.arcsinh(z), len(self._centres)
        row = _bumps(np.interp(means, self._rows, np.linspace(0, 1, len(self._rows))), 6)
        lowest = np.arange(bins)[:, None] == np.arange(2)  # Silence and single spikes stand apart.
        column = np.hstack([_bumps(np.linspace(0, 1, bins), min(bins, 9)), lowest])
        tail = -(_TAIL_FREEDOM + 1) / 2 * np.log1p(z**2 / _TAIL_FREEDOM)
        # Rare events keep their size, and grow rarer, as the mean nears the least response.
        heights = np.log(self._attainable(np.minimum(means, self._rows[-1])) - self._centres[0])
        heights -= np.log(self.responses.mean() - self._centres[0])
        # Failures may likewise vanish, in proportion as the mean nears its top.
        top = self._attainable(np.quantile(self.means, _TOP))
        failures = ((top - means) / (top - self._centres[0])).clip(0)
        shapes = np.stack([tail, np.abs(distance), distance, np.tanh(z) ** 3], axis=-1)
        return [
            np.stack([tail, -(z.clip(-6, 6) ** 2) / 2], axis=-1),
            np.broadcast_to(column, (len(means), *column.shape)),
            _bumps(distance.clip(-3, 3) / 6 + 0.5, 15),
            heights[:, None, None] * np.hstack([lowest, np.log1p(np.arange(bins))[:, None]]),
            np.log(failures + _FEW_FAILURES / len(self.means))[:, None, None] * lowest[:, :1],
            np.einsum("ka,mb->kmab", row, column).reshape(*z.shape, -1),
            np.einsum("ka,kmb->kmab", row, shapes).reshape(*z.shape, -1),
        ]

    def _tilted(self, logs: Array, means: Array, tilts: Array) -> tuple[Array, Array]:
        """Return rows of probabilities with these `means`, and their tilts, from a first guess."""
        offsets = (self._centres - means[:, None]) / self._spread(means)[:, None]
        low, high = np.full(tilts.shape, -np.inf), np.full(tilts.shape, np.inf)
        above, below = offsets.clip(0), (-offsets).clip(0)
        for _ in range(100):
            table = normalise(logs + tilts[..., None] * offsets)[0]
            # Newton's method on the log of the two sides' balance, which is nearly straight.
            up, down = np.vecdot(table, above), np.vecdot(table, below)
            miss = np.log(up / down)
            if np.abs(miss).max() < 1e-7:
                break
            low, high = np.where(miss < 0, tilts, low), np.where(miss > 0, tilts, high)
            slope = np.vecdot(table, above**2) / up + np.vecdot(table, below**2) / down
            moved = tilts - miss / slope
            astray = (moved < low) | (moved > high)
            tilts = moved
            tilts[astray] = (low[astray] + high[astray]) / 2
        return table, tilts

    def _logs(self, terms: Array, weights: Array) -> Array:
        bins = len(self._centres)
        logs = weights[..., bins:] @ terms.reshape(-1, terms.shape[-1]).T
        logs = logs.reshape(*weights.shape[:-1], -1, bins) + weights[..., None, :bins]
        return logs + terms[..., 0] + np.log(np.diff(self.edges))

    def noises(self, folds: Folds) -> list[Tabulated]:
        """Return the noise fitted without each fold, and last to all trials."""
        used, row = np.unique(self._row, return_inverse=True)
        means = self._attainable(np.bincount(row, self.means) / np.bincount(row))
        shape = FITS, len(used), len(self._centres)
        cells = np.ravel_multi_index((folds.fold, row, self._columns), shape)
        unseen = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        weights = self._fitted_weights(unseen.sum(axis=0) - unseen, means)

        means = np.interp(
            np.arange(0, len(self._rows) - 1, 1 / _FINER_ROWS), range(len(self._rows)), self._rows
        )
        # Past the fitted means, the shape of the nearest is carried on.
        below, above = np.array(self.span) + self._spread(np.array(self.span)) * [-1, 1]
        inner = means[0], self._rows[-1]
        means = np.r_[means, np.linspace(below, inner[0], 16), np.linspace(inner[1], above, 16)]
        means = np.unique(self._attainable(means))
        means = means[np.append(True, np.diff(means) > 1e-4 * self._spread(means[1:]))]
        logs = self._logs(np.concatenate(self._terms(means), axis=-1), weights)
        tables = self._tilted(logs, means, np.zeros(logs.shape[:-1]))[0]
        silence = np.eye(1, len(self._centres))[: int(self.counts)]
        return [Tabulated(self.edges, np.vstack([silence, each]), self.counts) for each in tables]

    def _fitted_weights(self, observed: Array, means: Array) -> Array:
        """Return the weights of single bins and then of the terms, in each fit."""
        groups, bins = self._terms(means), len(self._centres)
        terms = np.concatenate(groups, axis=-1)
        group = np.repeat(range(len(groups) + 1), [bins, *(each.shape[-1] for each in groups)])
        every = np.concatenate([np.broadcast_to(np.eye(bins), (len(means), bins, bins)), terms], -1)
        offsets, totals = self._centres - means[:, None], observed.sum(axis=2, keepdims=True)
        weights, precisions = np.zeros((FITS, len(group))), np.ones(len(groups) + 1)
        tables, tilts = self._tilted(
            self._logs(terms, weights), means, np.zeros((FITS, len(means)))
        )

        def worth(tables: Array, weights: Array) -> Array:
            fit = np.sum(observed * np.log(tables), axis=(1, 2))
            return fit - weights**2 @ precisions[group] / 2

        for _ in range(_MOST_ROUNDS):
            # A term acts only through what its row's normalisation and tilt leave of it.
            leaning = tables * offsets / np.vecdot(tables, offsets**2)[..., None]
            misses = observed - totals * tables
            misses -= leaning * np.vecdot(misses, offsets)[..., None]
            pull = misses.reshape(FITS, -1) @ every.reshape(-1, len(group))
            free = every - tables[-1, :, None] @ every
            free -= offsets[..., None] * (leaning[-1, :, None] @ every)
            free *= np.sqrt(totals[-1] * tables[-1])[..., None]
            free = free.reshape(-1, len(group))
            covariance = np.linalg.inv(free.T @ free + np.diag(precisions[group]))
            pull -= weights * precisions[group]
            step, before = pull @ covariance, worth(tables, weights)
            promise = np.vecdot(step, pull).max() / 2
            step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / 2, 1)
            for _ in range(8):
                tables, tilts = self._tilted(self._logs(terms, weights + step), means, tilts)
                if not (worse := worth(tables, weights + step) < before - _SETTLED).any():
                    break
                step[worse] /= 2
            weights += step
            determined = np.bincount(group, 1 - precisions[group] * covariance.diagonal())
            wanted = np.clip(
                determined / (np.bincount(group, weights[-1] ** 2) + TINY), *_PRECISIONS
            )
            unsettled, precisions = determined @ np.log(wanted / precisions) ** 2, wanted
            if max(promise, unsettled) < _SETTLED:
                break
        return weights


def _bumps(shares: Array, count: int) -> Array:
    """Return `count` even quadratic B-splines at `shares` from 0 to 1, on a new last axis."""
    distance = np.abs(shares[..., None] * (count - 1) - np.arange(count))
    return np.where(distance < 0.5, 0.75 - distance**2, (1.5 - distance).clip(0) ** 2 / 2)

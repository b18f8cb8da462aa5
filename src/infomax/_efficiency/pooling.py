"""A mean response that is a curve of one pooled signal from any number of drives.

That signal is a quadratic form, as in the energy model of a complex cell or in excitation with
suppression. Rectified subunits are added to it where they predict better.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._core.checks import Array
from .._core.numerics import blocks
from .splines import SplineFit
from .trials import FITS, FoldedTrials

_SOFTNESS = 0.3  # Of a subunit's corner, in deviations of its drive, until the fit rescales that.
_SPARE_SUBUNITS = 2  # Beyond one for each drive, since some start badly.
_SUBUNIT_PATIENCE = 3  # Rounds. Subunits gain little until they have turned towards their places.
_MOST_ROUNDS, _HALVINGS = 40, 6
_TRIALS_PER_COEFFICIENT = 100  # Enough for the curvature, which only sets the size of a step.


class Pooling(NamedTuple):
    """v · `form` · v + Σ `gains` × |`subunits` · v|, for v = [drives, 1] and a rounded |·|.

    A form's linear part turns |·| into a rectifier.
    """

    form: Array
    subunits: Array
    gains: Array

    def __call__(self, drives: Array) -> Array:
        """Return the pooled signal, for drives × trials."""
        pooled = np.empty(drives.shape[1])
        for part, v in _extended(drives):
            pooled[part] = np.einsum("kn,kn->n", self.form @ v, v) + self.gains @ self._bent(v)[0]
        return pooled

    def _bent(self, v: Array) -> tuple[Array, Array]:
        """Return each subunit's output and its input."""
        inner = self.subunits @ v
        return np.sqrt(inner * inner + _SOFTNESS**2), inner

    def slopes(self, drives: Array) -> Array:
        slopes, weights = np.empty_like(drives), self.gains * self.subunits[:, :-1].T
        for part, v in _extended(drives):
            outputs, inner = self._bent(v)
            slopes[:, part] = 2 * self.form[:-1] @ v + weights @ (inner / outputs)
        return slopes

    def _normal_equations(
        self, drives: Array, residuals: Array, slopes: Array
    ) -> tuple[Array, Array]:
        """Return the curvature, from enough of the trials, and the pull on each coefficient."""
        upper = np.triu_indices(len(self.form))
        size = len(upper[0]) + self.gains.size + self.subunits.size
        every = max(len(slopes) // (_TRIALS_PER_COEFFICIENT * size), 1)
        curvature, pull = np.zeros((size, size)), np.zeros(size)
        for part, v in _extended(drives):
            outputs, inner = self._bent(v)
            turning, errors = self.gains[:, None] * inner / outputs, slopes[part] * residuals[part]
            weighted = (v * errors).T
            pull += np.r_[(v @ weighted)[upper], outputs @ errors, (turning @ weighted).ravel()]
            v, outputs, turning, own = (
                each[..., ::every] for each in (v, outputs, turning, slopes[part])
            )
            scaled = v * own
            turns = (turning[:, None] * scaled).reshape(-1, len(own))
            terms = np.vstack(
                [v[upper[0]] * scaled[upper[1]], outputs * own, turns], dtype=np.float32
            )
            curvature += every * (terms @ terms.T)
        return curvature, pull

    def improved(self, drives: Array, residuals: Array, slopes: Array) -> "Pooling":
        """Take a Gauss–Newton step, given the residuals and their slopes in the pooled signal.

        The signal keeps a mean of 0 and a deviation of 1, so its coefficients' squares sum to
        about 1, which sets their prior. Subunits are only damped.
        """
        rows, columns = np.triu_indices(len(self.form))
        twice, count = 1 + (rows != columns), len(rows) + len(self.gains)
        old = np.r_[self.form[rows, columns] * twice, self.gains, np.zeros(self.subunits.size)]
        curvature, pull = self._normal_equations(drives, residuals, slopes)
        ridge = count + 1e-5 * curvature.diagonal()
        step, before = np.linalg.solve(curvature + np.diag(ridge), pull - count * old), self(drives)
        for _ in range(_HALVINGS):
            form, new = np.empty_like(self.form), old + step
            form[rows, columns] = form[columns, rows] = new[: len(rows)] / twice
            subunits = self.subunits + new[count:].reshape(self.subunits.shape)
            moved = Pooling(form, subunits, new[len(rows) : count])
            after = moved(drives)
            change = slopes * (after - before)
            if change @ (2 * residuals - change) >= count * (new @ new - old @ old):
                break
            step /= 2
        form[-1, -1] -= after.mean()
        return Pooling(form / (after.std() or 1), subunits, moved.gains / (after.std() or 1))


def _extended(drives: Array) -> Iterator[tuple[slice, Array]]:
    """Yield blocks of trials that stay in cache, with a row of ones below their drives."""
    for part in blocks(drives.shape[1], 64):
        v = np.ones((len(drives) + 1, part.stop - part.start))
        v[:-1] = drives[:, part]
        yield part, v


@dataclass(frozen=True)
class PooledCurve:
    """In each fit, the `curve` of one of `poolings` of the `drives`."""

    poolings: list[Pooling]
    curve: SplineFit
    drives: Array

    @classmethod
    def of(cls, drives: Array, trials: FoldedTrials, signals: Array) -> Self:
        """Start from the form nearest to the responses, or to a smaller model's `signals`."""
        size, starts = drives.shape[1] + 1, []
        flat = Pooling(np.zeros((size, size)), np.empty((0, size)), np.empty(0))
        for targets in signals, np.tile(trials.responses, (FITS, 1)):
            roots = np.sqrt(trials.seen)
            scores = roots * (targets - targets.mean()) / targets.std()
            poolings = list(map(flat.improved, drives, scores, roots))
            curve = SplineFit.of(_pooled(poolings, drives), trials, [None])
            starts.append(cls(poolings, curve, drives)._stepped())
        return max(starts, key=lambda start: start._score)._settled()

    @property
    def signals(self) -> Array:
        """The pooled signal, as fits × trials."""
        return _pooled(self.poolings, self.drives)[:, 0]

    @cached_property
    def _score(self) -> float:
        return float(self.trials.scores(self.held_out).sum())

    def _settled(self, patience: int = 1) -> Self:
        """Take steps until so many in a row gain nothing on held-out trials; lay knots afresh."""
        least = patience * self.trials.negligible * self.trials.dispersion(self.held_out)
        models = [self]
        for _ in range(_MOST_ROUNDS):
            models = [*models[-patience:], models[-1]._stepped()]
            if len(models) > patience and models[-1]._score < models[0]._score + least:
                break
        best = max(models, key=lambda model: model._score)
        return replace(best, curve=SplineFit.of(best.signals[:, None], self.trials, [None]))

    def _stepped(self) -> Self:
        residuals, slopes = self.curve.linearised()
        poolings = list(map(Pooling.improved, self.poolings, self.drives, residuals, slopes[:, 0]))
        curve = self.curve.refitted(_pooled(poolings, self.drives), self.trials)
        return replace(self, poolings=poolings, curve=curve)

    def refitted(self, drives: Array, trials: FoldedTrials) -> Self:
        """Fit the curve to these drives or trials, and take one step on the pooling."""
        curve = self.curve.refitted(_pooled(self.poolings, drives), trials)
        return replace(self, curve=curve, drives=drives)._stepped()

    def with_subunits(self) -> Self:
        """Add subunits, and fit them for as long as held-out trials gain."""
        count = self.drives.shape[1]
        starts = np.random.default_rng(0).normal(size=(count + _SPARE_SUBUNITS, count + 1))
        starts /= np.linalg.norm(starts, axis=1, keepdims=True)
        added = {"subunits": starts, "gains": np.zeros(len(starts))}
        poolings = [pooling._replace(**added) for pooling in self.poolings]
        return replace(self, poolings=poolings)._settled(_SUBUNIT_PATIENCE)

    def finer(self, drives: Array) -> Self | None:
        curve = self.curve.finer(_pooled(self.poolings, drives))
        return replace(self, curve=curve) if curve else None

    def linearised(self) -> tuple[Array, Array]:
        residuals, slopes = self.curve.linearised()
        return residuals, slopes * np.array(list(map(Pooling.slopes, self.poolings, self.drives)))

    @property
    def trials(self) -> FoldedTrials:
        return self.curve.trials

    @property
    def held_out(self) -> Array:
        return self.curve.held_out

    @property
    def fitted(self) -> Array:
        return self.curve.fitted

    @property
    def levels(self) -> tuple[Array, Array]:
        return self.curve.levels

    @property
    def table(self) -> tuple[list[Array], Array]:
        return self.curve.table


def _pooled(poolings: list[Pooling], drives: Array) -> Array:
    return np.array([pooling(own) for pooling, own in zip(poolings, drives, strict=True)])[:, None]

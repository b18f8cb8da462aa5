"""Samples, and the rule by which they are read."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

import numpy as np

from .._core.checks import Array, Seed
from .._core.errors import InputError
from .._core.numerics import blocks
from .._core.statistics import Persistence, grid_step, is_sorted, memory
from ._histogram import histogram
from ._stimulus import Discrete, Stimulus, WeightedParts, as_rows

_TIED_SHARE = 0.9  # By Good and Turing's rule, values not yet seen then hold under a tenth.
_OFTEN_TIED = 0.25  # Of the samples. Draws of K values reach it once they number 0.3 K.
_FEWEST = 20  # For a density. Their histogram has only four bins.
_MOST_STEPS = 1 << 17  # Of a grid: enough for 16-bit data, with a bit to spare.
_OFF_GRID = 0.02  # In steps. Single precision moves a value on the finest grid by up to 0.008.
_UNSEEN_PER_SINGLE = 3  # Values allowed for each that was seen once. More only loosen a ceiling.
_DRAWS_PER_VALUE = 2  # With fewer, a slow series has often not yet reached some of its values.
_AROUND = 10  # The distinct values on each side that show how often one may repeat by rounding.
_ATOM_RATIO = 3  # A value that repeats so many times as often as those has its own probability.


@dataclass(frozen=True, eq=False)
class Samples(Stimulus):
    """Draws (one to a row) that stand for the distribution that they came from.

    They are read as a discrete stimulus if at least 90% of the samples, and at least half of the
    distinct values, are repeats; or if there are fewer than 20. Otherwise they are read as a
    density, beside which a value that repeats far more often than its neighbours keeps its own
    probability. `discrete=True` or `False` overrides the rule. `cdf` and `ppf` are empirical.
    """

    values: Array
    discrete: bool | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set(values=as_rows(self.values, "stimulus"))
        if len(self.values) < 2:
            raise InputError(
                f"stimulus has one sample (shape {self.values.shape}), which is too few; "
                "give one sample to a row, or a distribution."
            )
        if self.discrete not in (None, True, False):
            raise InputError(f"discrete must be True, False or None, not {self.discrete!r}.")

    @property
    def dimension(self) -> int:
        return self.values.shape[1]

    @cached_property
    def empirical(self) -> Discrete:
        """The distinct samples, with their frequencies."""
        return Discrete(*self._tally) if self.dimension == 1 else Discrete(self.values)

    @cached_property
    def _tally(self) -> tuple[Array, Array]:
        """The distinct values (or a number for each distinct row), and how often each occurs."""
        if self.dimension == 1:
            return np.unique(self.values, return_counts=True)
        # Equal rows have equal projections, and sorting those is far quicker than sorting rows.
        spread = np.ptp(self.values, axis=0)
        direction = np.exp(np.sin(np.arange(self.dimension))) / np.where(spread > 0, spread, 1)
        cuts = blocks(len(self.values), self.dimension)
        projection = [((self.values[rows] - self.values[0]) * direction).sum(1) for rows in cuts]
        return np.unique(np.concatenate(projection), return_counts=True)

    @property
    def n_unrepeated(self) -> int:
        """How many samples equal no other."""
        return int(np.count_nonzero(self._tally[1] == 1))

    @cached_property
    def is_discrete(self) -> bool:
        """Which reading is taken."""
        distinct, count = len(self._tally[1]), len(self.values)
        if self.discrete is not None:
            return bool(self.discrete) or distinct == 1
        tied = count - self.n_unrepeated >= _TIED_SHARE * count
        return count < _FEWEST or (tied and 2 * self.n_unrepeated <= distinct)

    @property
    def too_few_to_tell(self) -> bool:
        """Whether samples that are read as discrete could as well come from a density."""
        return len(self.values) < _FEWEST and self.n_unrepeated > 0 and len(self._tally[1]) > 2

    @property
    def is_often_tied(self) -> bool:
        """Whether many samples repeat, beside any values that stand out by doing so."""
        return self.n_unrepeated < (1 - _OFTEN_TIED) * self._tally[1][~self._is_atom].sum()

    def without_holds(self) -> "Samples":
        """Return the samples that differ from the one before."""
        return Samples(self.values[np.diff(self.values, axis=0, prepend=np.nan).any(axis=1)])

    @property
    def revisits_its_values(self) -> bool:
        """Whether the samples are discrete, and not merely through holding each value a while."""
        if not self.is_discrete or len(self._tally[1]) == 1:
            return self.is_discrete
        visits = self.without_holds()
        often = self.memory.worth > _DRAWS_PER_VALUE * len(self._tally[1])
        return often and visits.is_discrete and not visits.too_few_to_tell

    @cached_property
    def steps(self) -> Array | None:
        """The spacing in each input of an even grid that the samples lie on, if there is one."""
        columns = [self._tally[0]] if self.dimension == 1 else map(np.unique, self.values.T)
        steps = list(takewhile(bool, map(_step, columns)))
        return np.array(steps) if len(steps) == self.dimension else None

    def rounded(self, step: float) -> Discrete:
        """Return `estimate`, rounded to a grid from the least sample to the greatest."""
        low, high = self._tally[0][[0, -1]]
        grid = np.linspace(low, high, round((high - low) / step) + 1)
        mass = np.diff(self.estimate.cdf(grid + step / 2), prepend=0)
        return Discrete(grid, np.maximum(mass, 0))

    @property
    def n_unseen(self) -> int:
        """How many more values a discrete stimulus may have, going by those seen only once."""
        listed = self.discrete or len(self._tally[1]) <= 2 or len(self.values) < _FEWEST
        return 0 if listed else _UNSEEN_PER_SINGLE * self.n_unrepeated

    @cached_property
    def memory(self) -> Persistence:
        """The longest memory among the inputs, taken as a series in the order given."""
        if self._is_sorted:
            return Persistence(1.0, 1.0, len(self.values))
        return max(map(memory, self.values.T[:: 1 + self.dimension // 8]))

    @property
    def correlation_time(self) -> float:
        """How many successive samples are worth one independent draw."""
        return self.memory.time

    @cached_property
    def _is_sorted(self) -> bool:
        """Whether the rows were put in order of an input, so that their order is not time."""
        # A few rows rule out nearly every input, at no cost.
        steps = np.diff(self.values[:: 1 + len(self.values) // _FEWEST], axis=0)
        possible = np.flatnonzero((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
        return any(is_sorted(self.values[:, column]) for column in possible)

    def _mapped(self, values: Array) -> "Samples":
        """Return a function of each row, to be read in the same way."""
        mapped = Samples(values, discrete=self.discrete)
        mapped._set(_is_sorted=self._is_sorted or mapped._is_sorted)
        return mapped

    @cached_property
    def _is_atom(self) -> Array:
        """Mark the distinct values that repeat too often for rounding or chance to explain."""
        counts = self._tally[1]
        atom = np.zeros(len(counts), bool)
        candidates = np.flatnonzero(counts > _ATOM_RATIO)
        if self.discrete is None and len(candidates):
            around = candidates[:, None] + np.r_[-_AROUND:0, 1 : _AROUND + 1]
            neighbours = np.pad(counts, _AROUND, constant_values=1)[around + _AROUND]
            # Their upper quartile ignores a few other atoms. More samples have longer chance ties.
            usual = np.sort(neighbours)[:, -_AROUND // 2]
            chance = _ATOM_RATIO * usual + np.log10(len(self.values) / 100)
            atom[candidates] = counts[candidates] > chance
        # One value alone has no density.
        return atom if np.count_nonzero(~atom) > 1 else np.ones_like(atom)

    @cached_property
    def estimate(self) -> Stimulus:
        """The distribution that samples of one dimension, or discrete ones, are taken to show."""
        if self.is_discrete:
            return self.empirical
        self.require_scalar()
        (values, counts), atom = self._tally, self._is_atom
        if atom.all():
            return self.empirical
        density = histogram(values[~atom], counts[~atom])
        if not atom.any():
            return density
        shares = np.array([counts[atom].sum(), counts[~atom].sum()])
        atoms = Discrete(values[atom], counts[atom])
        return WeightedParts((atoms, density), shares / shares.sum())

    @property
    def reading(self) -> str:
        """A sentence that says which reading is taken, and how to take the other."""
        counts = self._tally[1]
        kind = f"a discrete stimulus of {_counted(len(counts), 'value')}"
        if not self.is_discrete:
            kind = "draws from a density"
            if self.dimension == 1 and (atoms := counts[self._is_atom]).size:
                share = atoms.sum() / counts.sum()
                kind += f", with {share:.1%} on {_counted(len(atoms), 'repeated value')}"
        return self.read_as(kind, self.is_discrete)

    def read_as(self, kind: str, discrete: bool) -> str:
        """Return the sentence for a `kind` of reading, which is `discrete` or not."""
        other = f"im.stimuli.Samples(x, discrete={not discrete}) overrides that"
        why = f"; {other}" if self.discrete is None else ""
        sentence = f"The {len(self.values):,} samples were read as {kind}{why}."
        if self.discrete is None and self.too_few_to_tell:
            sentence += " If these are all of the stimulus's values, pass im.stimuli.Discrete(x)."
        if self.correlation_time > 1:
            sentence += (
                f" Successive ones are correlated, so they are worth about {self.memory.worth:,.0f}"
            )
            sentence += "; shuffle them if their order is only an arrangement."
        return sentence

    def parts(self) -> list[tuple[float, Stimulus]]:
        return self.estimate.parts() if self.dimension == 1 or self.is_discrete else [(1.0, self)]

    def sampled(self) -> list[tuple[float, "Samples"]]:
        return [(1.0, self)]

    @property
    def as_samples(self) -> "Samples":
        return self

    def representatives(self, count: int, rng: Seed = None) -> Array:
        return self.values if len(self.values) <= count else self.sample(count, rng)

    @property
    def thinned(self) -> Array:
        """Rows so far apart that no sample has a near twin merely by following it."""
        return self.values[:: max(min(int(self.correlation_time), len(self.values) // _FEWEST), 1)]

    def independent_draws(self, most: int, rng: np.random.Generator) -> Array:
        return rng.choice(self.thinned, min(most, len(self.thinned)), replace=False)

    def transform(self, matrix: Array) -> Stimulus:
        return self._mapped(self.values @ matrix.T)

    def _project(self, weights: Array, shift: float) -> Stimulus:
        if (weights.tolist(), shift) == ([1], 0):
            return self
        # Unlike a matrix product, this rounds equal rows alike.
        return self._mapped(np.einsum("ij,j->i", self.values, weights) + shift)

    @cached_property
    def mean(self) -> Array:
        return self.values.mean(axis=0)

    @cached_property
    def covariance(self) -> Array:
        return np.atleast_2d(np.cov(self.values.T))

    @property
    def landmarks(self) -> Array:
        return self.estimate.landmarks

    def _draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(self.values, count)

    def cdf(self, x: Array) -> Array:
        return self.empirical.cdf(x)

    def sf(self, x: Array) -> Array:
        return self.empirical.sf(x)

    def ppf(self, q: Array) -> Array:
        return self.empirical.ppf(q)


def _step(values: Array) -> float | None:
    """Return the spacing of an even grid that holds these sorted, distinct values, if any."""
    finest = (values[-1] - values[0]) / _MOST_STEPS
    # Sums that should be equal may differ by rounding.
    values = values[np.diff(values, prepend=-np.inf) > _OFF_GRID * finest]
    if len(values) == 1:
        return 1.0
    if len(values) > _MOST_STEPS:
        return None
    return grid_step(values, int(np.diff(values).min() / finest + _OFF_GRID), _OFF_GRID)


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"

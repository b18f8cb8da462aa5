"""The density f′ that each source is taken to have, and the fixed ones among them."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .. import tuning
from .._core.checks import Array
from .._core.results import Frozen
from .arrays import double, like, namespace
from .feed import Block, Sums
from .grid import value_at

_KNOTS = value_at(np.linspace(0.002, 0.998, 257))
_NODES = np.interp(np.arange(513) / 2, np.arange(257), _KNOTS)


class Survey(NamedTuple):
    """What is known of the sources when their densities are adapted."""

    means: Sums
    n_samples: int
    deviations: Array
    rounding: Array
    """The deviation of each source's rounding noise."""
    broad: float = 0
    """From 0 to 1: how much detail to leave out, since the sources may still be mixed."""


@dataclass(frozen=True, eq=False)
class Density(Frozen):
    """One density to a source. Every field is an array with one row to a source."""

    name: ClassVar[str]
    learned: ClassVar[bool] = False
    """Whether the density follows the scale of its source, which the solver then holds fixed."""

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        """Return the densities to start from."""
        raise NotImplementedError

    def energy(self, y: Block) -> Block:
        """Return −log f′(y), up to a constant for each source."""
        raise NotImplementedError

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        """Return the score ψ = −f″/f′ and, on request, ψ′ and the sums that `adapted` reads."""
        raise NotImplementedError

    def adapted(self, survey: Survey) -> tuple[Self, Array] | None:
        """Return densities that suit the sources better, if any, and factors to scale them by."""
        return None

    def arranged(self, order: Array, signs: Array) -> Self:
        """Return the densities of `signs[:, None] * y[order]`."""
        return replace(self, **{name: value[order] for name, value in self._fields().items()})

    def log_normalisers(self, n_sources: int) -> Array:
        """Return the constants that `energy` leaves out."""
        return np.log(self._integrated(n_sources)[1][:, -1])

    def curves(self, n_sources: int) -> tuning.Curve | tuple[tuning.Curve, ...]:
        """Return each f: the distribution function of the density."""
        rows = zip(*self._integrated(n_sources), strict=True)
        return tuple(tuning.Spline(_KNOTS, f / f[-1], slope / f[-1]) for slope, f in rows)

    def _integrated(self, n_sources: int) -> tuple[Array, Array]:
        """Return exp(−energy) at the knots, and its integral up to each by Simpson's rule."""
        height = np.exp(-self.energy(np.tile(_NODES, (n_sources, 1))))
        pieces = (height[:, :-1:2] + 4 * height[:, 1::2] + height[:, 2::2]) * np.diff(_KNOTS) / 6
        return height[:, ::2], np.cumulative_sum(pieces, axis=1, include_initial=True)


def _log_2cosh(y: Block) -> Block:
    xp, size = namespace(y), abs(y)
    return size + xp.log(1 + xp.exp(-2 * size))


@dataclass(frozen=True, eq=False)
class Logistic(Density):
    """Bell and Sejnowski's logistic f: ψ = tanh(y/2). It suits super-Gaussian sources only."""

    name = "logistic"

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        return cls()

    def energy(self, y: Block) -> Block:
        return 2 * _log_2cosh(y / 2)

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        score = y * 0.5
        namespace(y).tanh(score, out=score)
        return score, 0.5 - 0.5 * (score * score) if slope else None, {}

    def log_normalisers(self, n_sources: int) -> Array:
        return np.zeros(n_sources)

    def curves(self, n_sources: int) -> tuning.Curve:
        return tuning.Logistic()


@dataclass(frozen=True, eq=False)
class Extended(Density):
    """Extended Infomax: ψ = y + tanh y for super-Gaussian sources, y − tanh y for the others."""

    name = "extended"
    signs: Array

    @classmethod
    def initial(cls, n_sources: int) -> Self:
        return cls(np.ones(n_sources))

    def energy(self, y: Block) -> Block:
        return y * y / 2 + like(self.signs[:, None], y) * _log_2cosh(y)

    def terms(
        self, y: Block, slope: bool, statistics: bool, energy: bool = False
    ) -> tuple[Block, Block, Sums]:
        xp, signs = namespace(y), like(self.signs[:, None], y)
        score, sums = xp.tanh(y), {}
        if statistics:
            pairs = {"tanh²": (score, score), "y tanh": (y, score), "y²": (y, y)}
            sums = {name: double(xp.vecdot(*pair)) for name, pair in pairs.items()}
        derivative = 1 + signs - signs * (score * score) if slope else None
        if (self.signs < 0).any():
            score *= signs
        score += y
        return score, derivative, sums

    def adapted(self, survey: Survey) -> tuple[Self, Array] | None:
        means = survey.means
        signs = np.where((1 - means["tanh²"]) * means["y²"] < means["y tanh"], -1.0, 1.0)
        if (signs == self.signs).all():
            return None
        # Near a Gaussian, the best scale for one sign is about this many times that for the other.
        return type(self)(signs), 1.87 ** ((self.signs - signs) / 2)

    def log_normalisers(self, n_sources: int) -> Array:
        return _extended_shapes()[0][(self.signs < 0).astype(int)]

    def curves(self, n_sources: int) -> tuple[tuning.Curve, ...]:
        return tuple(_extended_shapes()[1][int(sign < 0)] for sign in self.signs)


@cache
def _extended_shapes() -> tuple[Array, Any]:
    """Return the constants and curves for the signs + and −, which serve every fit."""
    both = Extended(np.array([1.0, -1.0]))
    return Density.log_normalisers(both, 2), Density.curves(both, 2)

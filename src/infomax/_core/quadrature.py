"""Quadrature rules: fixed ones for a normal variable or a cube, and adaptive ones on panels.

Many panels are refined at once, so that Python's overhead is paid once a level.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e, legendre

from .checks import Array
from .numerics import EPS, TINY

ORDER = 24  # Nodes to a panel. Rules of this order reach rounding on a smooth panel in one step.
# Lobatto nodes include a panel's ends, so no jump can hide between the last node and the edge.
NODES = np.r_[-1.0, legendre.legroots(legendre.legder(np.eye(ORDER)[-1])).real, 1.0]
_BASIS = legendre.legvander(NODES, ORDER - 1)
WEIGHTS = 1 / (ORDER * (ORDER - 1) * _BASIS[:, -1] ** 2)
"""The weights of the mean over a panel."""
TO_LEGENDRE = np.linalg.inv(_BASIS).T
"""Takes rows of values at `NODES` to rows of Legendre coefficients."""

_SOME_TERMS = TO_LEGENDRE[:, [10, 11, 12, -3, -2, -1]]
_BLOCK = 2048  # Panels assessed at once, which bounds the memory.
_FAR_OFF = 1e4  # Halving gains less than this at a kink, so such a panel is cut in four.


class Panels(NamedTuple):
    """Intervals, each of which belongs to one of several independent problems, its group."""

    low: Array
    high: Array
    group: Array

    @classmethod
    def between(cls, edges: Array, group: Array | int = 0) -> "Panels":
        """Return the intervals between each group's `edges`, sorted by group and place."""
        keys = np.unique(group + 1j * edges)  # Complex numbers sort by their real part first.
        inside = keys.real[1:] == keys.real[:-1]
        return cls(keys.imag[:-1][inside], keys.imag[1:][inside], keys.real[1:][inside].astype(int))

    @property
    def width(self) -> Array:
        return self.high - self.low

    def take(self, which: Array | slice) -> "Panels":
        return Panels(self.low[which], self.high[which], self.group[which])

    def within(self, low: float, high: float) -> "Panels":
        """Return the parts of the panels that lie between `low` and `high`."""
        cut = Panels(np.maximum(self.low, low), np.minimum(self.high, high), self.group)
        return cut.take(cut.width > 0)

    def cut(self, widest: Array | float) -> "Panels":
        """Return each panel in equal pieces that are no wider than this."""
        counts = np.maximum(np.ceil(self.width / widest), 1).astype(int)
        last = counts.cumsum() - 1
        owner = np.arange(len(counts)).repeat(counts)
        piece = np.arange(len(owner)) - (last + 1 - counts)[owner]
        low = self.low[owner] + piece * (self.width / counts)[owner]
        high = np.empty_like(low)
        high[:-1], high[last] = low[1:], self.high
        return Panels(low, high, self.group[owner])

    def nodes(self, inset: Array | float = 0.0) -> Array:
        """Return a row of nodes for each panel, kept on its own side of any jump at an edge."""
        inset = inset + 2 * EPS * np.maximum(np.abs(self.low), np.abs(self.high))
        half = self.width / 2
        return (self.low + half)[:, None] + np.maximum(half - inset, 0)[:, None] * NODES


def roughness(values: Array) -> Array:
    """Return how far each row of values at `NODES` is from being resolved by a polynomial."""
    return np.abs(values @ TO_LEGENDRE[:, -2:]).sum(axis=-1)


def integral_error(values: Array) -> Array:
    """Return how far off the mean of each row of values at `NODES` may be.

    The rule is exact to twice the degree that the values show. So this carries the fall of their
    coefficients on for another half of that way, which at a kink or a jump changes little.
    """
    series = np.abs(values @ _SOME_TERMS)
    middle, last = (series[..., k] + series[..., k + 1] + series[..., k + 2] for k in (0, 3))
    return last * (last / (last + middle + TINY))


def usual_budget(panels: Panels) -> int:
    """Return how many more panels to try: about a second's worth, and two rounds of every one."""
    return 100_000 + 8 * len(panels.low)


def refine(
    assess: Callable[[Panels], tuple[Array, ...]],
    panels: Panels,
    tol: float,
    budget: float | None = None,
    layer: float = np.inf,
) -> tuple[Panels, Array, list[Array]]:
    """Split panels until each is accurate, and return them with their errors and their data.

    Args:
        assess: Gives each panel's error, the part of it that rounding explains, and any data.
        panels: Where to start. The panels given to `assess` keep the order of these.
        tol: The largest error to accept in one panel.
        budget: How many more panels may be tried. The errors show whether that was enough.
        layer: The thickness of any boundary layer, which is cut off a wide panel in one step.
    """
    kept, budget = [], int(usual_budget(panels) if budget is None else budget)
    while True:
        starts = range(0, max(len(panels.low), 1), _BLOCK)
        blocks = [assess(panels.take(slice(start, start + _BLOCK))) for start in starts]
        error, rounding, *data = map(np.concatenate, zip(*blocks, strict=True))
        divisible = panels.width > 16 * EPS * np.maximum(-panels.low, panels.high) + TINY
        split = (error > tol + rounding) & divisible
        if (allowed := budget // 8) < split.sum():  # Spend what is left on the worst.
            split &= error > np.sort(error[split])[-1 - allowed]
        kept.append([column[~split] for column in (*panels, error, *data)])
        if not split.any():
            low, high, group, error, *data = map(np.concatenate, zip(*kept, strict=True))
            return Panels(low, high, group), error, data
        panels = _divide(panels.take(split), error[split] > _FAR_OFF * tol, layer)
        budget -= len(panels.low)


def _divide(panels: Panels, far_off: Array, layer: float) -> Panels:
    low, high, group = panels
    side = np.where(panels.width > 4 * layer, layer, far_off * panels.width / 4)
    edges = np.column_stack([low, low + side, low + panels.width / 2, high - side, high])
    pieces = Panels(edges[:, :-1].ravel(), edges[:, 1:].ravel(), np.repeat(group, 4))
    return pieces.take(pieces.width > 0)


def ranges(start: Array, stop: Array, most: int) -> Iterator[tuple[Array, Array]]:
    """Yield each i with every j in `start[i]`:`stop[i]`, as two arrays of about `most` entries."""
    counts = stop - start
    ends = np.cumsum(counts)
    first, done = 0, 0
    while len(ends) and done < ends[-1]:
        last = max(int(np.searchsorted(ends, done + most, side="right")), first + 1)
        owner = np.repeat(np.arange(first, last), counts[first:last])
        if len(owner):
            yield owner, np.arange(done, ends[last - 1]) + (stop[owner] - ends[owner])
        first, done = last, ends[last - 1]


def hermite_rule(count: int) -> tuple[Array, Array]:
    """Return points and probabilities that average a smooth function of a standard normal."""
    points, weights = hermite_e.hermegauss(count)
    return points, weights / weights.sum()


def normal_grid(reach: float, count: int) -> tuple[Array, Array]:
    """Return the same on an even grid out to ±`reach`, which copes better with kinks and jumps."""
    points = np.linspace(-reach, reach, count)
    weights = np.exp(-(points**2) / 2)
    return points, weights / weights.sum()


def sobol(count: int, dimension: int, rng: np.random.Generator) -> Array:
    """Return scrambled Sobol points strictly inside the unit cube. `count` is a power of 2."""
    from scipy.stats.qmc import Sobol

    # SciPy's points are multiples of 2⁻³⁰, and half a step keeps the quantile of 0 finite.
    return Sobol(dimension, rng=rng).random(count) + 2.0**-31

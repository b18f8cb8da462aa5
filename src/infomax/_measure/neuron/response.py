"""The distribution of the response: rates with their noise added."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import hermite_e, legendre

from ..._core.checks import Array
from ..._core.numerics import EPS
from ..._core.quadrature import Panels, ranges, refine, roughness
from ...noise import Counts
from .channel import Channel
from .rates import Rates

# Columns of nodes and weights, enough for a likelihood across twice its reach.
_OFFSETS, _SHARES = np.array(legendre.leggauss(40))[..., None]
# Gaussian noise well inside a slab needs only Hermite's rule, less its weight function.
_INNER, _INNER_SHARES = np.array(hermite_e.hermegauss(9))[..., None]
_INNER_SHARES *= np.exp(_INNER**2 / 2)
_STRIDE = 6.0  # The width of a first panel where there are atoms.
_CHUNK = 1 << 14  # Entries to an array, so that the work stays in cache.


@cache
def _to_powers(terms: int) -> Array:
    """Return the matrix that takes Legendre coefficients to those of 1, x, x², …."""
    rows = [legendre.leg2poly(row) for row in np.eye(terms)]
    return np.array([np.pad(row, (0, terms - len(row))) for row in rows])


class Response:
    """Rates with their noise added."""

    def __init__(self, rates: Rates, channel: Channel) -> None:
        self.rates, self.channel = rates, channel
        self._groups = len(rates.errors)
        self._keys = rates.atoms.group + 1j * rates.atoms.position
        self._powers = _to_powers(rates.densities.shape[1])[:, ::-1].T @ rates.densities.T

    @cached_property
    def _depth(self) -> float:
        """How many slabs overlap where one begins, on average."""
        low, high, owner = self.rates.slabs
        ended = np.searchsorted(np.sort(owner + 1j * high), np.sort(owner + 1j * low))
        return float(np.sum(np.arange(len(low)) - ended)) / max(len(low), 1)

    def density(self, at: Array) -> Array:
        """Return the first group's density per unit of position, at positions in any order."""
        places, which = np.unique(at, return_inverse=True)
        return self.sums(places, np.zeros(len(places)))[0][which].reshape(at.shape)

    def sums(self, at: Array, group: Array) -> tuple[Array, Array]:
        """Return ⟨L⟩ and ⟨L log L⟩ over the rates, for the likelihood L of sorted responses."""
        density, negentropy = np.zeros((2, len(at)))

        def add(node: Array, mass: Array, log: Array) -> None:
            part = mass * np.exp(log)
            first = node.min()
            for total, terms in ((density, part), (negentropy, part * log)):
                sums = np.bincount(node - first, terms if terms.ndim == 1 else terms.sum(axis=0))
                total[first : first + len(sums)] += sums

        keys, reach = group + 1j * at, 1j * self.channel.reach
        position, mass, _ = self.rates.atoms
        start = np.searchsorted(self._keys, keys - reach)
        stop = np.searchsorted(self._keys, keys + reach, side="right")
        for node, atom in ranges(start, stop, _CHUNK):
            here = at[node]
            add(node, mass[atom], self.channel.log_kernel(here, position[atom] - here))

        (low, high, owner), core = self.rates.slabs, self.channel.core
        start = np.searchsorted(keys, owner + 1j * (low - core))
        stop = np.searchsorted(keys, owner + 1j * (high + core), side="right")
        for slab, node in ranges(start, stop, _CHUNK // len(_INNER)):
            left, right = low[slab] - at[node], high[slab] - at[node]
            inner = (left < -core) & (core < right) & self.channel.additive
            if inner.any():
                value = self._slab_density(slab[inner], left[inner], right[inner], _INNER)
                add(node[inner], value * _INNER_SHARES, self.channel.log_kernel(at, _INNER))
                slab, node, left, right = slab[~inner], node[~inner], left[~inner], right[~inner]
            if len(node):
                near, far = np.maximum(left, -core), np.minimum(right, core)
                half = np.maximum(far - near, 0) / 2
                offset = near + half * (_OFFSETS + 1)
                value = self._slab_density(slab, left, right, offset) * half * _SHARES
                add(node, value, self.channel.log_kernel(at[node], offset))
        return np.maximum(density, 0), negentropy

    def _slab_density(self, slab: Array, left: Array, right: Array, offset: Array) -> Array:
        """Return the density at `offset` from a point, in slabs from `left` to `right` of it."""
        x = (offset - (left + right) / 2) * (2 / (right - left))
        value = np.zeros_like(x)
        for coefficient in self._powers.take(slab, axis=1):
            value *= x
            value += coefficient
        return value

    def count_range(self) -> tuple[float, float]:
        """Return the least and greatest counts that occur."""
        noise, (atoms, slabs, *_) = self.channel.noise, self.rates
        assert isinstance(noise, Counts)
        spanned = np.r_[atoms.position, slabs.low, slabs.high]
        least, most = noise.count_range(self.channel.rate(np.array([spanned.min(), spanned.max()])))
        return least[0], most[1]

    def first_panels(self) -> Panels:
        """Return panels of position that cover every response, with an edge at every feature."""
        (position, _, group), (low, high, owner) = self.rates.atoms, self.rates.slabs
        cells = np.unique(group + 1j * np.floor(position / _STRIDE))
        around = cells.imag[:, None] + np.arange(-1, 3)
        first, last = np.full(self._groups, np.inf), np.full(self._groups, -np.inf)
        np.minimum.at(first, np.r_[group, owner], np.r_[position, low])
        np.maximum.at(last, np.r_[group, owner], np.r_[position, high])
        used = np.flatnonzero(first <= last)
        # Where two slabs meet, their ends differ only by rounding, and one edge serves both.
        ends = np.sort(np.r_[owner + 1j * low, owner + 1j * high])
        if self._depth > 4:
            # The many branches of a wavy curve can share edges, on a grid as fine as each slab.
            step = np.exp2(np.floor(np.log2(high - low)) - 1)
            ends = np.unique(owner + 1j * np.round(np.stack([low, high]) / step) * step)
        ends = ends[np.abs(np.diff(ends, prepend=-1)) > 0.5]
        reach = self.channel.reach
        edges = np.r_[around.ravel() * _STRIDE, ends.imag, first[used] - reach, last[used] + reach]
        groups = np.r_[np.repeat(cells.real, 4), ends.real, used, used]
        return Panels.between(np.clip(edges, *self.channel.ends), groups)

    def tabulate(
        self, term: Callable[[Array, Array, Array], Array], panels: Panels, tol: float
    ) -> tuple[Panels, Array, Array, Array]:
        """Resolve `term(at, ⟨L⟩, ⟨L log L⟩)`.

        Return the panels, their errors, and the term and the density at their nodes.
        """

        def assess(some: Panels) -> tuple[Array, ...]:
            at = some.nodes()
            sums = self.sums(at.ravel(), np.repeat(some.group, at.shape[1]))
            density, negentropy = (total.reshape(at.shape) for total in sums)
            values = term(at, density, negentropy)
            size = np.abs(values).max(axis=1) + density.max(axis=1)
            blur = 30 * EPS * np.maximum(-some.low, some.high) * np.minimum(some.width, 100)
            return roughness(values) * some.width, size * blur, values, density

        # A panel costs as much as the slabs that overlap in it, and need not beat their accuracy.
        budget = int((100_000 + 8 * len(panels.low)) / max(self._depth, 1))
        tol = max(tol, self.rates.errors.mean() / 1000)
        panels, error, (values, density) = refine(assess, panels, tol, budget, self.channel.core)
        return panels, error, values, density

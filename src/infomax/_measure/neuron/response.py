"""The distribution of the response, and what it tells of the rate."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy.special import ndtr, xlogy

from ..._ground.checks import Array
from ..._ground.panels import EPS, WEIGHTS, Panels, ranges, refine, roughness
from ...noise import Counts
from .channel import Channel
from .rates import Atoms, Rates

_OFFSETS, _SHARES = legendre.leggauss(40)  # Enough for a likelihood across twice its reach.
_STRIDE = 6.0  # The width of a first panel where there are atoms.
# Within 160 of a limit, counts are summed one by one. Beyond 40 their terms vary so smoothly that
# the sum is an integral. Each way takes its share of the counts between.
_SUMMED, _INTEGRATED = 160, 40
_CUT_OFF = 2e-11  # Covers the tails of the stimulus and of the noise that are left out.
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
        self._powers = (rates.densities @ _to_powers(rates.densities.shape[1])).T

    def density(self, at: Array) -> Array:
        """Return the first group's density per unit of position, at positions in any order."""
        places, which = np.unique(at, return_inverse=True)
        return self._sums(places, np.zeros(len(places)))[0][which].reshape(at.shape)

    def _sums(self, at: Array, group: Array) -> tuple[Array, Array]:
        """Return ⟨L⟩ and ⟨L log L⟩ over the rates, for the likelihood L of sorted responses."""
        density, negentropy = np.zeros((2, len(at)))

        def add(node: Array, mass: Array, log: Array) -> None:
            part = mass * np.exp(log)
            first = node.min()
            for total, terms in ((density, part), (negentropy, part * log)):
                sums = np.bincount(node - first, terms if terms.ndim == 1 else terms.sum(axis=1))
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
        for slab, node in ranges(start, stop, _CHUNK // len(_OFFSETS)):
            here = at[node, None]
            left, right = low[slab, None] - here, high[slab, None] - here
            near, far = np.clip(left, -core, core), np.clip(right, -core, core)
            offset = (near + far) / 2 + (far - near) / 2 * _OFFSETS
            x = (2 * offset - (left + right)) / (right - left)
            value = np.zeros_like(x)
            for coefficient in self._powers[::-1, slab, None]:
                value *= x
                value += coefficient
            add(node, value * ((far - near) / 2 * _SHARES), self.channel.log_kernel(here, offset))
        return np.maximum(density, 0), negentropy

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
        ends = ends[np.abs(np.diff(ends, prepend=-1)) > 0.5]
        reach = self.channel.reach
        edges = np.r_[around.ravel() * _STRIDE, ends.imag, first[used] - reach, last[used] + reach]
        groups = np.r_[np.repeat(cells.real, 4), ends.real, used, used]
        return Panels.between(np.clip(edges, *self.channel.ends), groups)

    def tabulate(
        self, term: Callable[[Array, Array, Array], Array], panels: Panels, tol: float
    ) -> tuple[Panels, Array, Array]:
        """Resolve `term(at, ⟨L⟩, ⟨L log L⟩)`. Return panels, their errors, and values at nodes."""

        def assess(some: Panels) -> tuple[Array, ...]:
            at = some.nodes()
            sums = self._sums(at.ravel(), np.repeat(some.group, at.shape[1]))
            density, negentropy = (total.reshape(at.shape) for total in sums)
            values = term(at, density, negentropy)
            size = np.abs(values).max(axis=1) + density.max(axis=1)
            blur = 30 * EPS * np.maximum(-some.low, some.high) * np.minimum(some.width, 100)
            return roughness(values) * some.width, size * blur, values

        budget = 100_000 + 8 * len(panels.low)
        panels, error, (values,) = refine(assess, panels, tol, budget, self.channel.core)
        return panels, error, values

    def information(self, tol: float) -> tuple[Array, Array]:
        """Return each group's information between rate and response, and its error."""
        total, rest = self._split_off_lone_atoms()
        error = self.rates.errors + _CUT_OFF
        if not len(rest.rates.atoms.mass) + len(rest.rates.slabs.low):
            return total, error
        panels, noise = rest.first_panels(), self.channel.noise
        if isinstance(noise, Counts):
            part, panels = rest._sum_counts(noise, panels)
            total += part

        def term(at: Array, density: Array, negentropy: Array) -> Array:
            return (negentropy - xlogy(density, density)) * self._integrated_share(at)

        if len(panels.low):
            panels, errors, values = rest.tabulate(term, panels, tol)
            total += np.bincount(panels.group, values @ WEIGHTS * panels.width, self._groups)
            error += np.bincount(panels.group, errors, self._groups)
        return total, error

    def _split_off_lone_atoms(self) -> tuple[Array, "Response"]:
        """Return the information in atoms that no response confuses with others, and the rest."""
        position, mass, group = self.rates.atoms
        apart = (np.diff(position) > 2 * self.channel.reach) | (np.diff(group) != 0)
        lone = (np.r_[True, apart] & np.r_[apart, True])[: len(mass)] & (mass > 0)
        lone &= ~np.isin(group, self.rates.slabs.group)
        entropy = np.zeros(self._groups)
        np.add.at(entropy, group[lone], -xlogy(mass[lone], mass[lone]))
        others = Atoms(position[~lone], mass[~lone], group[~lone])
        return entropy, Response(self.rates._replace(atoms=others), self.channel)

    def _sum_counts(self, noise: Counts, panels: Panels) -> tuple[Array, Panels]:
        """Return the information in counts near a limit, and the panels left to integrate."""
        channel, top = self.channel, np.round(noise.mean(np.array(noise.rate_range[1])))
        spanned = np.r_[self.rates.atoms.position, self.rates.slabs.low, self.rates.slabs.high]
        least, most = noise.count_range(channel.rate(np.array([spanned.min(), spanned.max()])))
        least, most = least[0], most[1]
        counts = np.arange(_SUMMED + 1.0)
        counts = np.unique(np.r_[counts, top - counts])
        counts = counts[(least <= counts) & (counts <= most)]
        at = channel.locate(counts)
        sums = self._sums(np.tile(at, self._groups), np.repeat(np.arange(self._groups), len(at)))
        density, negentropy = (total.reshape(self._groups, len(at)) for total in sums)
        if most <= _SUMMED or top <= 2 * _SUMMED:
            weights, panels = np.ones_like(at), panels.take(slice(0))
        else:
            weights = 1 - self._integrated_share(at)
            ends = channel.locate(np.clip([least, most], _INTEGRATED, top - _INTEGRATED))
            panels = Panels(np.clip(panels.low, *ends), np.clip(panels.high, *ends), panels.group)
        terms = (negentropy - xlogy(density, density)) / channel.spacing(at)
        return terms @ weights, panels.take(panels.width > 0)

    def _integrated_share(self, at: Array) -> Array | float:
        noise = self.channel.noise
        if not isinstance(noise, Counts):
            return 1.0
        count = self.channel.response(at)
        margin = np.minimum(count, noise.mean(np.array(noise.rate_range[1])) - count)
        return ndtr(15 * (margin - (_SUMMED + _INTEGRATED) / 2) / (_SUMMED - _INTEGRATED))

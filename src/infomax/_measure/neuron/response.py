"""The distribution of the response, and what it tells of the rate: an integral or a sum."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import hermite_e, legendre
from scipy.special import entr

from ..._core.checks import Array
from ..._core.numerics import EPS, TINY, blocks
from ..._core.quadrature import WEIGHTS, Panels, ranges, refine, roughness, usual_budget
from ...noise import ResponseSplit
from .axis import ResponseAxis
from .rates import WORST_NATS, Atoms, Rates

# Gaussian noise well inside a slab needs only Hermite's rule, less its weight function.
_INNER, _INNER_SHARES = np.array(hermite_e.hermegauss(9))[..., None]
_INNER_SHARES *= np.exp(_INNER**2 / 2)
_STRIDE = 6.0  # The width of a first panel where there are atoms.
_CHUNK = 1 << 14  # Entries to an array, so that the work stays in cache.
_MOST_DEPTH = 4  # Of overlapping slabs, beyond which they share edges.
_STEP, _TAIL = 0.25, 1e-16  # For `Noise.split_responses`: its sums are then exact to rounding.
# The trapezoid rule in log n sums half a Gaussian to exp(−π² / (2 × step)), or 2e-11.
_LOG_STEP = 0.2
_CUT_OFF = 2e-11  # Covers the tails of the stimulus and of the noise that are left out.


@cache
def _to_powers(terms: int) -> Array:
    """Return the matrix that takes Legendre coefficients to those of 1, x, x², …."""
    rows = [legendre.leg2poly(row) for row in np.eye(terms)]
    return np.array([np.pad(row, (0, terms - len(row))) for row in rows])


class Response:
    """Rates with their noise added."""

    def __init__(self, rates: Rates, axis: ResponseAxis) -> None:
        self.rates, self.axis = rates, axis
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
        log_kernel = self.axis.log_kernel(at)

        def add(node: Array, mass: Array, log: Array) -> None:
            part = mass * np.exp(log)
            first = node.min()
            for total, terms in ((density, part), (negentropy, part * log)):
                sums = np.bincount(node - first, terms if terms.ndim == 1 else terms.sum(axis=0))
                total[first : first + len(sums)] += sums

        keys, reach = group + 1j * at, 1j * self.axis.reach
        position, mass, _ = self.rates.atoms
        start = np.searchsorted(self._keys, keys - reach)
        stop = np.searchsorted(self._keys, keys + reach, side="right")
        for node, atom in ranges(start, stop, _CHUNK):
            add(node, mass[atom], log_kernel(node, position[atom] - at[node]))

        (low, high, owner), core = self.rates.slabs, self.axis.core
        start = np.searchsorted(keys, owner + 1j * (low - core))
        stop = np.searchsorted(keys, owner + 1j * (high + core), side="right")
        for slab, node in ranges(start, stop, _CHUNK // len(_INNER)):
            left, right = low[slab] - at[node], high[slab] - at[node]
            inner = (left < -core) & (core < right) & self.axis.noise.is_additive
            if inner.any():
                value = self._slab_density(slab[inner], left[inner], right[inner], _INNER)
                add(node[inner], value * _INNER_SHARES, log_kernel(node, _INNER))
                slab, node, left, right = slab[~inner], node[~inner], left[~inner], right[~inner]
            if len(node):
                near, far = np.maximum(left, -core), np.minimum(right, core)
                half = np.maximum(far - near, 0) / 2
                nodes, shares = self.axis.core_rule
                offset = near + half * (nodes + 1)
                value = self._slab_density(slab, left, right, offset) * half * shares
                add(node, value, log_kernel(node, offset))
        return np.maximum(density, 0), negentropy

    @np.errstate(all="ignore")
    def sums_without_position(self, responses: Array) -> tuple[Array, Array]:
        """Return the same as groups × responses, per unit of responses that have no position.

        Slabs keep clear of the ends of the rates, so only atoms give such responses.
        """
        position, mass, group = self.rates.atoms
        sums = np.zeros((2, self._groups, len(responses)))
        for rows in blocks(len(mass), len(responses)):
            logs = self.axis.noise.log_likelihood(responses, self.axis.rate(position[rows, None]))
            logs = np.fmax(logs, np.log(TINY))
            shares = (group[rows] == np.arange(self._groups)[:, None]) * mass[rows]
            likelihood = np.exp(logs)
            sums += shares @ [likelihood, likelihood * logs]
        return np.maximum(sums[0], 0), sums[1]

    def _slab_density(self, slab: Array, left: Array, right: Array, offset: Array) -> Array:
        """Return the density at `offset` from a point, in slabs from `left` to `right` of it."""
        x = (offset - (left + right) / 2) * (2 / (right - left))
        value = np.zeros_like(x)
        for coefficient in self._powers.take(slab, axis=1):
            value *= x
            value += coefficient
        return value

    @cached_property
    def extreme_rates(self) -> Array:
        """The least and greatest rates that occur."""
        atoms, slabs, *_ = self.rates
        spanned = np.r_[atoms.position, slabs.low, slabs.high]
        return self.axis.noise.clip_rates(self.axis.rate(np.array([spanned.min(), spanned.max()])))

    def count_range(self) -> tuple[float, float]:
        """Return the least and greatest counts that occur."""
        least, most = self.axis.noise.count_range(self.extreme_rates, _TAIL)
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
        if self._depth > _MOST_DEPTH:
            # The many branches of a wavy curve can share edges, on a grid as fine as each slab.
            step = np.exp2(np.floor(np.log2(high - low)) - 1)
            ends = np.unique(owner + 1j * np.round(np.stack([low, high]) / step) * step)
        ends = ends[np.abs(np.diff(ends, prepend=-1)) > 0.5]
        reach = self.axis.reach
        edges = np.r_[around.ravel() * _STRIDE, ends.imag, first[used] - reach, last[used] + reach]
        groups = np.r_[np.repeat(cells.real, 4), ends.real, used, used]
        return Panels.between(np.clip(edges, *self.axis.ends), groups)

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
        budget = usual_budget(panels) / max(self._depth, 1)
        tol = max(tol, self.rates.errors.mean() / 1000)
        panels, error, (values, density) = refine(assess, panels, tol, budget, self.axis.core)
        return panels, error, values, density


def transmitted(response: Response, tol: float) -> tuple[Array, Array]:
    """Return each group's information, and its error."""
    axis, error = response.axis, response.rates.errors + _CUT_OFF
    whole = response.rates.masses  # Just under 1, for the tails that are left out.
    total, response = _without_lone_atoms(response)
    total -= entr(whole)
    error += WORST_NATS * np.abs(1 - whole)
    lost = response.rates.masses
    if not lost.any():
        return total, error

    def by_group(group: Array, values: Array) -> Array:
        return np.bincount(group, values, len(total))

    split = axis.noise.split_responses(response.extreme_rates, _STEP * axis.unit, _TAIL)

    def term(at: Array, density: Array, negentropy: Array) -> Array:
        return (negentropy + entr(density)) * split.share(at * axis.unit)

    placed = axis.has_position(split.counts)
    if placed.any():
        at = axis.locate(split.counts[placed])
        groups, weights = (
            np.repeat(np.arange(len(total)), len(at)),
            split.weights[placed] / axis.spacing(at),
        )
        density, negentropy = response.sums(np.tile(at, len(total)), groups)
        total += (negentropy + entr(density)).reshape(len(total), len(at)) @ weights
        lost -= density.reshape(len(total), len(at)) @ weights
    if split.low < split.high:
        panels = (
            _between_counts(response, split) if axis.noise.is_discrete else response.first_panels()
        )
        panels, errors, values, density = response.tabulate(term, panels, tol)
        density *= split.share(panels.nodes() * axis.unit)
        total += by_group(panels.group, values @ WEIGHTS * panels.width)
        lost -= by_group(panels.group, density @ WEIGHTS * panels.width)
        error += by_group(panels.group, errors)
    if (lost > _CUT_OFF).any():
        responses, weights = rule_without_position(response, split.counts[~placed])
        if len(responses):
            density, negentropy = response.sums_without_position(responses)
            total += (negentropy + entr(density)) @ weights
            lost -= density @ weights
    # Whatever the integral stepped over shows as probability that is missing.
    return total, error + np.abs(lost) * (WORST_NATS + np.abs(total))


def _without_lone_atoms(response: Response) -> tuple[Array, Response]:
    """Return the information in atoms that no response confuses with others, and the rest."""
    rates, axis = response.rates, response.axis
    position, mass, group = rates.atoms
    apart = (np.diff(position) > 2 * axis.reach) | (np.diff(group) != 0)
    lone = (np.r_[True, apart] & np.r_[apart, True])[: len(mass)] & (mass > 0)
    entropy = np.zeros(len(rates.errors))
    if lone.any():
        keys, (low, high, owner) = group + 1j * position, rates.slabs
        begun = np.searchsorted(np.sort(owner + 1j * (low - 2 * axis.reach)), keys, side="right")
        lone &= begun == np.searchsorted(np.sort(owner + 1j * (high + 2 * axis.reach)), keys)
        np.add.at(entropy, group[lone], entr(mass[lone]))
        others = Atoms(position[~lone], mass[~lone], group[~lone])
        response = Response(rates._replace(atoms=others), axis)
    return entropy, response


def _between_counts(response: Response, split: ResponseSplit) -> Panels:
    """Return the panels over which counts are integrated, with edges where their share changes."""
    axis, panels = response.axis, response.first_panels()
    blend = np.linspace(split.low, split.low + split.width, 4) / axis.unit
    groups = np.unique(panels.group)
    panels = Panels.between(
        np.r_[panels.low, panels.high, np.tile(blend, len(groups))],
        np.r_[panels.group, panels.group, np.repeat(groups, len(blend))],
    )
    ends = axis.locate(np.array(response.count_range()))
    return panels.within(*np.clip(ends, split.low / axis.unit, split.high / axis.unit))


def rule_without_position(response: Response, counts: Array) -> tuple[Array, Array]:
    """Return a rule for the responses beyond the range of means: `counts`, if they are counted.

    Others are evenly spaced in the logarithm of their distance from that range.
    """
    noise, (low, high) = response.axis.noise, response.axis.noise.mean_range
    if noise.is_discrete or np.isinf(noise.mean_range).all():
        return counts, np.ones(len(counts))
    sd = np.sqrt(noise.variance(response.extreme_rates))
    distances = np.exp(np.arange(np.log(_CUT_OFF * sd.min()), np.log(100 * sd.max()), _LOG_STEP))
    responses = np.append(low - distances, high + distances)
    return responses[np.isfinite(responses)], _LOG_STEP * np.tile(distances, 2)[
        np.isfinite(responses)
    ]

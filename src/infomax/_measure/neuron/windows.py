"""What the response tells of the noise in the drive, at many mean drives at once, for any curve.

The noise around each mean is a different weighting of the same drives. So one set of panels is
carried through the curve for all of them, and one set of responses serves them all. Each panel then
adds a small matrix product to the table of p(n | mean): its nodes' likelihoods times their weights.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from scipy.special import entr, ndtr

from ..._core.checks import Array
from ..._core.numerics import EPS, TINY, exp_floored
from ..._core.quadrature import NODES, ORDER, WEIGHTS, Panels
from .rates import NEAR_ZERO, Carrier
from .response import ResponseFamily
from .slabs import TERMS, TO_POWERS, moments, within_reach

_REACH = 7.0  # In deviations of the drive's noise. 3e-12 lies beyond, or 1e-10 nats.
# The widest panels, in those deviations, on which `TERMS` and `ORDER` nodes resolve a Gaussian.
_WIDEST_SLAB, _WIDEST_ATOMS = 3.0, 8.0
_MOST_CELLS = 1 << 15  # Panels × means. The table has about `ORDER` entries for each.


def given_drives(
    carrier: Carrier, means: Array, sd: float, weights: Array, edges: Array
) -> tuple[Array, Array]:
    """Return I(rate; n | drive) at sorted `means`, and errors, which count with these `weights`.

    `edges` are drives at which to cut, beside the curve's own breaks and turns.
    """
    windows = _DriveWindows(means, sd, weights)
    carrier = carrier._replace(origins=windows.origins)
    panels = windows.panels(np.concatenate([edges, carrier.curve.corners, NEAR_ZERO]), carrier)
    if len(panels.low) * len(means) <= _MOST_CELLS or len(means) <= ORDER:
        return _WindowResponses(windows, carrier, panels).transmitted(carrier.tol)
    halves = np.array_split(np.arange(len(means)), 2)
    found = [given_drives(carrier, means[half], sd, weights[half], edges) for half in halves]
    values, errors = np.concatenate(found, axis=1)
    return values, errors


class _DriveWindows:
    """Normal distributions around sorted means. Those that overlap are a group, with one origin."""

    def __init__(self, means: Array, sd: float, weights: Array) -> None:
        self.sd, self.weights = sd, weights
        apart = np.ones(len(means) + 1, bool)
        apart[1:-1] = means[1:] - means[:-1] > 2 * _REACH * sd
        self.origins, self._group = means[apart[:-1]], apart[:-1].cumsum() - 1
        self._offsets = means - self.origins[self._group]
        self._keys, self._spans = self._group + 1j * self._offsets, self._offsets[apart[1:]]

    def panels(self, cuts: Array, carrier: Carrier) -> Panels:
        """Return panels that cover each group, with an edge at each of `cuts` within it."""
        reach, groups = _REACH * self.sd, np.arange(len(self.origins))
        group = np.maximum((self.origins - reach).searchsorted(cuts, "right") - 1, 0)
        inner = np.clip(cuts - self.origins[group], -reach, self._spans[group] + reach)
        panels = Panels.between(
            np.concatenate([np.full(len(groups), -reach), self._spans + reach, inner]),
            np.concatenate([groups, groups, group]),
        )
        ends = carrier.positions(panels.nodes()[:, :: ORDER - 1] + self.origins[panels.group, None])
        steep = np.abs(ends[:, 1] - ends[:, 0]) * self.sd > panels.width
        return panels.cut(self.sd * np.where(steep, _WIDEST_SLAB, _WIDEST_ATOMS))

    def _near(self, panels: Panels) -> tuple[Array, Array]:
        """Return a row of consecutive means for each panel, and their places from its origin."""
        reach = _REACH * self.sd
        start = self._keys.searchsorted(panels.group + 1j * (panels.low - reach))
        stop = self._keys.searchsorted(panels.group + 1j * (panels.high + reach), "right")
        which = _padded(start, stop, len(self._keys))
        own = self._group[which] == panels.group[:, None]
        return which, np.where(own, self._offsets[which], np.inf)

    def probabilities(self, panels: Panels) -> tuple[Array, Array]:
        """Return a row of means for each panel, and its probability under each."""
        which, offsets = self._near(panels)
        below, up_to = ndtr((np.array(panels[:2])[..., None] - offsets) / self.sd)
        return which, up_to - below

    def at_nodes(self, panels: Panels) -> tuple[Array, Array]:
        """Return the same rows of means, and probabilities as panels × nodes × means."""
        which, offsets = self._near(panels)
        scale = np.sqrt(0.5) / self.sd
        z = (panels.nodes() * scale)[..., None] - (offsets * scale)[:, None]
        z *= z
        mass = exp_floored(np.negative(z, out=z), -100)
        mass *= (panels.width[:, None] * WEIGHTS * (scale / np.sqrt(np.pi)))[..., None]
        return which, mass

    def weigh(self, panels: Panels, _: Array) -> tuple[Array, ...]:
        """Return what `weigh` does, with the shape of a window that is centred on the panel.

        No other window is harder for a polynomial, beside its own peak.
        """
        which, mass = self.probabilities(panels)
        shape = np.exp(-0.5 * (panels.width[:, None] / (2 * self.sd) * NODES) ** 2)
        shape /= (shape @ WEIGHTS)[:, None]
        return np.vecdot(mass, self.weights[which]), shape, np.zeros(len(shape))


def _padded(start: Array, stop: Array, count: int) -> Array:
    """Return rows of equally many consecutive indices under `count`, which hold these ranges."""
    size = (stop - start).max(initial=1)
    return np.minimum(start, count - size)[:, None] + np.arange(size)


class _Sources(NamedTuple):
    """Rows of atoms, whose `mass` has a column for each of consecutive means from the `first`."""

    position: Array
    first: Array
    mass: Array


class _WindowResponses(ResponseFamily):
    """The distribution of the response for each window."""

    def __init__(self, windows: _DriveWindows, carrier: Carrier, panels: Panels) -> None:
        self.axis, self.weights = carrier.axis, windows.weights
        count = len(self.weights)
        plateaus, levels, panels = carrier.plateaus(panels)
        panels, errors, position, mass, wide, _ = carrier.carry(panels, windows.weigh)
        low, high = position.min(axis=1), position.max(axis=1)
        which, nodes = windows.at_nodes(panels)
        shares = nodes.sum(axis=1)

        def by_mean(means: Array, values: Array) -> Array:
            return np.bincount(means.ravel(), values.ravel(), count).astype(float)

        errors = errors / (np.vecdot(shares, self.weights[which]) + TINY)
        used = mass.sum(axis=1) > EPS  # The others count as missing probability.
        self.errors = by_mean(which, shares * errors[:, None])
        self.masses = by_mean(which[used], shares[used])

        # Where the curve is flat, a panel is one atom, which may be far from all others.
        flat = used & (low == high)
        self._levels, level = np.unique(np.concatenate([low[flat], levels]), return_inverse=True)
        self._chances = np.zeros((len(self._levels), count))
        np.add.at(self._chances, (level[: flat.sum(), None], which[flat]), shares[flat])
        if len(levels):
            near, chance = windows.probabilities(plateaus)
            np.add.at(self._chances, (level[flat.sum() :, None], near), chance)
            self.masses += by_mean(near, chance)
        atoms = used & ~wide & ~flat
        self._atoms = _Sources(position[atoms], which[atoms, 0], nodes[atoms])
        self.points = np.concatenate([self._levels, self._atoms.position.ravel()])

        wide &= used
        self.slabs = Panels(low[wide], high[wide], panels.group[wide])
        width = self.slabs.width[:, None]
        basis = legendre.legvander(2 * (position[wide] - low[wide, None]) / width - 1, TERMS - 1)
        series = basis.mT @ nodes[wide] * ((2 * np.arange(TERMS) + 1) / width)[..., None]
        self._first, self._powers = which[wide, 0], series.mT @ TO_POWERS

    def without_lone_atoms(self) -> tuple[Array, ResponseFamily]:
        if not len(self._levels):
            return np.zeros(len(self.weights)), self
        atoms = self._atoms.position
        low = np.concatenate([self.slabs.low, atoms.min(axis=1)])
        high = np.concatenate([self.slabs.high, atoms.max(axis=1)])
        lone, rest = self._are_lone(self._levels, low, high), copy(self)
        rest._levels, rest._chances = self._levels[~lone], self._chances[~lone]
        rest.points = np.concatenate([rest._levels, atoms.ravel()])
        rest.masses = self.masses - self._chances[lone].sum(axis=0)
        return entr(self._chances[lone]).sum(axis=0), rest

    def _sources(self) -> list[_Sources]:
        """Return all the atoms, with the levels in rows like those of a panel."""
        if not (count := len(self._levels)):
            return [self._atoms]
        index = np.arange(count + -count % min(count, ORDER)).reshape(-1, min(count, ORDER))
        mass = self._chances.take(index, axis=0, mode="clip") * (index < count)[..., None]
        levels = _Sources(self._levels.take(index, mode="clip"), np.zeros(len(index), int), mass)
        return [levels, self._atoms]

    def sums(self, at: Array) -> Array:
        with_logs = not self.axis.noise.is_additive
        sums = np.zeros((1 + with_logs, len(self.weights), len(at)))
        log_kernel = self.axis.log_kernel(at)
        for position, first, mass in self._sources():
            start = at.searchsorted(position.min(axis=1) - self.axis.reach)
            stop = at.searchsorted(position.max(axis=1) + self.axis.reach, "right")
            for row in np.flatnonzero(start < stop).tolist():
                near, here = slice(start[row], stop[row]), position[row, :, None]
                logs = log_kernel(near, here - at[near], here)
                kernel = np.array([np.exp(logs), logs]) if with_logs else np.exp(logs)[None]
                kernel[1:] *= kernel[0]
                sums[:, first[row] : first[row] + mass.shape[2], near] += mass[row].T @ kernel

        start, stop = within_reach(self.slabs, self.axis, at)
        for slab, _, found in moments(self.slabs, self.axis, at, with_logs):
            done = 0
            for row in range(slab[0], slab[-1] + 1):
                means = slice(self._first[row], self._first[row] + self._powers.shape[1])
                pairs = slice(done, done := done + stop[row] - start[row])
                sums[:, means, start[row] : stop[row]] += self._powers[row] @ found[..., pairs]
        np.maximum(sums[0], 0, out=sums[0])  # A polynomial may dip below 0 at a cusp.
        return sums

    @np.errstate(all="ignore")
    def sums_without_position(self, responses: Array) -> Array:
        sums = np.zeros((2, len(self.weights), len(responses)))
        for sources in self._sources():
            for position, first, mass in zip(*sources, strict=True):
                logs = self.axis.noise.log_likelihood(responses, self.axis.rate(position[:, None]))
                logs = np.fmax(logs, np.log(TINY))
                likelihood = np.exp(logs)
                sums[:, first : first + mass.shape[1]] += mass.T @ [likelihood, likelihood * logs]
        return sums

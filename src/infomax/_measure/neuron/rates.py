"""The distribution of the rate, to the resolution that the noise leaves.

The drive's axis is cut into panels. One whose rates span a few noise deviations at most becomes
atoms at its quadrature nodes. A wider one becomes a slab: an interval of rates with a polynomial
density, found from the panel's moments. A panel that is neither is cut again. This needs no slope
or inverse of the curve, and closes in by itself on kinks, jumps, turns and saturation.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from ..._channel.averages import weigh
from ..._channel.features import probed
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.numerics import EPS, TINY
from ..._core.quadrature import NODES, ORDER, TO_LEGENDRE, WEIGHTS, Panels, refine, roughness
from ...stimuli import Stimulus
from ...tuning import Curve
from .axis import ResponseAxis

WORST_NATS = 30
"""The error in the information that is allowed for each unit of lost or misplaced probability.

It is the surprise of the rarest part of a stimulus that counts, −log 1e-13.
"""

_CELL = 4.0  # Across so many deviations, the likelihood is a polynomial of degree under ORDER.
_TERMS = 16  # Of a slab's polynomial: as many as ORDER nodes give exactly, for a density as smooth.
_WIDEST_ATOMS = 12  # In deviations. Wider apart than two to a deviation, nodes leave gaps.
_NARROWEST_SLAB = 2  # In deviations. Atoms serve any narrower panel, and cost less.
_FORMLESS = 0.1  # An error, in nats, from which on the estimates of errors no longer hold.
# A curve does what it does near a drive of 0, which a wide stimulus could step over.
_NEAR_ZERO = np.array([-4096, -512, -64, -8, 0, 8, 64, 512, 4096])
_MOST_BRANCHES = 1000  # Slabs that overlap. The work on each response grows with them.
_LARGEST = 1e150  # A rate whose square is finite.


class Atoms(NamedTuple):
    """Positions with masses, which may be negative once they are condensed."""

    position: Array
    mass: Array
    group: Array


def condensed(atoms: Atoms, axis: ResponseAxis) -> Atoms:
    """Sort atoms, and replace each crowd of them by `ORDER` that no noise can tell from it."""
    keys = (atoms.group + 1j * atoms.position)[atoms.mass != 0]
    keys, which = np.unique(keys, return_inverse=True)
    mass = np.bincount(which, atoms.mass[atoms.mass != 0])
    position, group = keys.imag, keys.real.astype(int)

    octave = np.frexp(np.clip(axis.clearance(position, position), 1e-9, _CELL))[1]
    cells = np.stack([group, np.floor(position / _CELL), octave])
    start = np.flatnonzero(np.diff(cells, prepend=np.nan).any(axis=0))
    size = np.diff(start, append=len(position))
    crowd = size > 1.5 * ORDER
    if not crowd.any():
        return Atoms(position, mass, group)

    inside, size, start = np.repeat(crowd, size), size[crowd], start[crowd]
    low, high = position[start], position[start + size - 1]
    x = 2 * (position[inside] - np.repeat(low, size)) / np.repeat(high - low, size) - 1
    moments, first = np.empty((ORDER, len(size))), np.cumsum(size) - size
    term, before = mass[inside], 0.0
    for k in range(ORDER):
        moments[k] = np.add.reduceat(term, first)
        term, before = ((2 * k + 1) * x * term - k * before) / (k + 1), term
    places = low[:, None] + (high - low)[:, None] * (NODES + 1) / 2
    position = np.r_[position[~inside], places.ravel()]
    mass = np.r_[mass[~inside], (TO_LEGENDRE @ moments).T.ravel()]
    group = np.r_[group[~inside], np.repeat(group[start], ORDER)]
    order = np.lexsort((position, group))
    return Atoms(position[order], mass[order], group[order])


class Rates(NamedTuple):
    """One distribution of positions for each group.

    Attributes:
        atoms: Sorted by group and position.
        slabs: Intervals of position, which may overlap.
        densities: The Legendre coefficients of each slab's density.
        errors: By how much each group's information may be off for being held in this form.
        edges: The drives at which the first group's panels were cut.
    """

    atoms: Atoms
    slabs: Panels
    densities: Array
    errors: Array
    edges: Array

    @property
    def masses(self) -> Array:
        """The total mass of each group."""
        group = np.concatenate([self.atoms.group, self.slabs.group])
        mass = np.concatenate([self.atoms.mass, self.densities[:, 0] * self.slabs.width])
        return np.bincount(group, mass, len(self.errors))


def rates_of(
    drive: Stimulus,
    curve: Curve,
    axis: ResponseAxis,
    tol: float,
    shifts: ArrayLike = (0.0,),
    features: ArrayLike = (),
) -> Rates:
    """Return the distribution of `curve(drive + shift)`, with a group for each of `shifts`.

    `features` are drives at which to cut, beside the curve's own breaks and turns.
    """
    known = np.unique(np.concatenate([curve.corners, features, _NEAR_ZERO]))
    builder = _Builder(curve, axis, tol, np.asarray(shifts), known)
    for share, part in drive.parts():
        if part.is_discrete:
            builder.add_values(part.landmarks, share * part.atoms[1])
        else:
            builder.add_density(part, share)
    return builder.finish()


class _Builder:
    def __init__(
        self, curve: Curve, axis: ResponseAxis, tol: float, shifts: Array, known: Array
    ) -> None:
        self.curve, self.axis, self.tol = curve, axis, tol
        self.shifts, self.known = shifts, known
        self.groups = np.arange(len(shifts))
        self.errors = np.zeros(len(shifts))
        self.atoms: list[tuple[Array, ...]] = []
        self.slabs = [(np.empty(0), np.empty(0), self.groups[:0], np.empty((0, _TERMS)))]
        self.edges = [np.empty(0)]

    def positions(self, drive: Array) -> Array:
        with np.errstate(over="ignore"):
            rate = self.curve(drive)
            if (huge := ~(np.abs(rate) < _LARGEST)).any():
                raise InputError(
                    f"The rate is {rate[huge][0]:g} at drive {drive[huge][0]:g}, which the "
                    "stimulus can produce; use a curve that stays below 1e150 there."
                )
        return self.axis.position(self.axis.noise.checked(rate))

    def add_atoms(self, position: Array, mass: Array, group: Array) -> None:
        self.atoms.append(tuple(a.ravel() for a in np.broadcast_arrays(position, mass, group)))

    def add_values(self, values: Array, mass: Array) -> None:
        self.add_atoms(self.positions(self.shifts[:, None] + values), mass, self.groups[:, None])

    def add_density(self, law: Stimulus, share: float) -> None:
        panels = self.without_plateaus(self.first_panels(law), law, share)
        panels, error, (position, mass, wide, densities) = refine(
            lambda some: self.assess(some, law, share), panels, self.tol
        )
        self.edges.append(panels.low[panels.group == 0])
        self.add_atoms(position[~wide], mass[~wide], panels.group[~wide, None])
        low, high = position.min(axis=1), position.max(axis=1)
        # A wavy curve under heavy tails has branches without end. The faintest count as error.
        order = np.flatnonzero(wide)[np.argsort(-densities[wide, 0])]
        room = _MOST_BRANCHES * len(self.groups) * (high.max(initial=0) - low.min(initial=0))
        faint = order[np.cumsum((high - low)[order]) > room]
        error[faint], wide[faint] = mass[faint].sum(axis=1) * _worst(high - low)[faint], False
        self.errors += np.bincount(panels.group, error, len(self.groups))
        self.slabs.append((low[wide], high[wide], panels.group[wide], densities[wide]))

    def first_panels(self, law: Stimulus) -> Panels:
        marks, known = law.landmarks, self.known
        # Rounding can pile a narrow distribution onto its outermost landmarks, or onto just one.
        marks = np.r_[np.nextafter(marks[0], -np.inf), marks[1:-1], np.nextafter(marks[-1], np.inf)]
        if self.curve.turns is None and len(self.groups) == 1:
            marks = probed(lambda u: self.curve(u + self.shifts), law, marks)
        start, stop = (np.searchsorted(known, self.shifts + end) for end in marks[[0, -1]])
        group = np.repeat(self.groups, stop - start)
        index = np.arange(len(group)) + (stop - np.cumsum(stop - start))[group]
        return Panels.between(
            np.r_[np.tile(marks, len(self.groups)), known[index] - self.shifts[group]],
            np.r_[np.repeat(self.groups, len(marks)), group],
        )

    def drives(self, panels: Panels) -> tuple[Array, Array]:
        shift = self.shifts[panels.group]
        nodes = panels.nodes(2 * EPS * np.abs(shift))
        return nodes, nodes + shift[:, None]

    def without_plateaus(self, panels: Panels, law: Stimulus, share: float) -> Panels:
        """Make one atom of each panel on which a curve with many breaks is flat."""
        if self.curve.turns is None or len(self.curve.breaks) < 2:
            return panels
        shift = self.shifts[panels.group]
        inset = 2 * EPS * (np.abs(shift) + np.maximum(-panels.low, panels.high))
        left = self.positions(panels.low + inset + shift)
        flat = left == self.positions(panels.high - inset + shift)
        mass = share * (law.cdf(panels.high[flat]) - law.cdf(panels.low[flat]))
        self.add_atoms(left[flat], mass, panels.group[flat])
        self.edges.append(panels.low[flat & (panels.group == 0)])
        return panels.take(~flat)

    def assess(self, panels: Panels, law: Stimulus, share: float) -> tuple[Array, ...]:
        nodes, drive = self.drives(panels)
        mass, shape, misfit = weigh(law, panels, nodes)
        mass = share * mass
        matters = mass > EPS / 2  # The curve need not be defined where the stimulus never is.
        position = np.zeros_like(drive)
        position[matters] = self.positions(drive[matters])
        low, high = position.min(axis=1), position.max(axis=1)
        extent = high - low
        centred = position - (low + extent / 2)[:, None]
        bent = roughness(centred)

        # Quadrature is exact to twice the degree that interpolation is, hence the square.
        as_atoms = np.where(
            extent < _WIDEST_ATOMS, roughness(shape * (np.exp(2j * centred) - 1)) ** 2, 1
        )
        as_atoms += misfit * np.minimum(extent, 1) + bent
        # Near a limit of the rate, the response's entropy goes as t² log t.
        crowded = extent > 4 * self.axis.clearance(low, high)
        as_atoms += crowded * 1e-6 * np.minimum(extent, 1e3) ** 2

        as_slab, densities = np.full_like(mass, np.inf), np.zeros((len(mass), _TERMS))
        able = (extent > _NARROWEST_SLAB) & self.axis.is_regular(low, high)
        if able.any():
            span = extent[able, None]
            moments = _moments(2 * centred[able] / span, shape[able] * WEIGHTS, _TERMS)
            moments *= 2 * np.arange(_TERMS) + 1
            densities[able] = moments * mass[able, None] / span
            # What the polynomial misses is orthogonal to all that is smooth, and so counts little.
            unresolved = np.abs(moments[:, -3:]).sum(axis=1) / 30
            as_slab[able] = unresolved + misfit[able] + bent[able] / extent[able]
        wide = as_slab < as_atoms
        error = np.minimum(as_slab, as_atoms)
        # A panel that has no valid form is cut until its mass is too small to matter.
        formless = error > _FORMLESS
        error[formless] = _worst(extent[formless])
        dropped = formless & (mass * error <= self.tol)
        wide &= ~dropped

        rounding = self.jitter(np.where(-low > high, low, high)) / np.where(wide, extent / 10, 1)
        drift = EPS * np.abs(drive[:, [0, -1]]).max(axis=1) / np.maximum(panels.width, TINY)
        rounding += 10 * drift * np.minimum(extent, 10)
        masses = (mass * ~dropped)[:, None] * shape * WEIGHTS
        return mass * error, mass * np.minimum(rounding, 0.01), position, masses, wide, densities

    def jitter(self, position: Array) -> Array:
        """Return how far the rounding of a rate can move its position."""
        rate = self.axis.rate(position)
        return np.abs(self.axis.position(rate * (1 - 8 * EPS)) - self.axis.position(rate))

    def finish(self) -> Rates:
        low, high, group, densities = _joined(self.slabs)
        atoms = condensed(Atoms(*_joined(self.atoms)), self.axis)
        edges = np.concatenate(self.edges)
        return Rates(atoms, Panels(low, high, group), densities, self.errors, edges)


def _worst(extent: Array) -> Array:
    """Return the most information, per unit of its mass, that a misplaced panel can change."""
    return WORST_NATS + np.log1p(extent)


def _joined(rows: Iterable[tuple[Array, ...]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def _moments(x: Array, weights: Array, count: int) -> Array:
    """Return the first Legendre moments of each row."""
    return np.einsum("pj,pjk->pk", weights, legendre.legvander(x, count - 1))

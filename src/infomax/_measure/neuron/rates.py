"""The distribution of the rate, to the resolution that the noise leaves.

The drive's axis is cut into panels. One whose rates span a few noise deviations at most becomes
atoms at its quadrature nodes. A wider one becomes a slab: an interval of rates with a polynomial
density, found from the panel's moments. A panel that is neither is cut again. This needs no slope
or inverse of the curve, and closes in by itself on kinks, jumps, turns and saturation.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ..._channel.averages import weigh
from ..._channel.features import probed
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.numerics import EPS, TINY
from ..._core.quadrature import NODES, ORDER, TO_LEGENDRE, WEIGHTS, Panels, refine, roughness
from ...stimuli import Stimulus
from ...tuning import Curve
from .axis import ResponseAxis
from .slabs import TERMS

WORST_NATS = 30
"""The error in the information that is allowed for each unit of lost or misplaced probability.

It is the surprise of the rarest part of a stimulus that counts, −log 1e-13.
"""

NEAR_ZERO = np.array([-4096, -512, -64, -8, 0, 8, 64, 512, 4096])
"""A curve does what it does near a drive of 0, which a wide stimulus could step over."""

_CELL = 4.0  # Across so many deviations, the likelihood is a polynomial of degree under ORDER.
_WIDEST_ATOMS = 12  # In deviations. Wider apart than two to a deviation, nodes leave gaps.
_NARROWEST_SLAB = 2  # In deviations. Atoms serve any narrower panel, and cost less.
_FORMLESS = 0.1  # An error, in nats, from which on the estimates of errors no longer hold.
_MOST_BRANCHES = 1000  # Slabs that overlap. The work on each response grows with them.
_LARGEST = 1e150  # A rate whose square is finite.


class Atoms(NamedTuple):
    """Positions with masses, which may be negative once they are condensed."""

    position: Array
    mass: Array


def condensed(atoms: Atoms, axis: ResponseAxis) -> Atoms:
    """Sort atoms, and replace each crowd of them by `ORDER` that no noise can tell from it."""
    position, which = np.unique(atoms.position[atoms.mass != 0], return_inverse=True)
    mass = np.bincount(which, atoms.mass[atoms.mass != 0])

    octave = np.frexp(np.clip(axis.clearance(position, position), 1e-9, _CELL))[1]
    cells = np.stack([np.floor(position / _CELL), octave])
    start = np.flatnonzero(np.diff(cells, prepend=np.nan).any(axis=0))
    size = np.diff(start, append=len(position))
    crowd = size > 1.5 * ORDER
    if not crowd.any():
        return Atoms(position, mass)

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
    order = np.argsort(position)
    return Atoms(position[order], mass[order])


class Rates(NamedTuple):
    """A distribution of positions.

    Attributes:
        atoms: Sorted by position.
        slabs: Intervals of position, which may overlap.
        densities: The Legendre coefficients of each slab's density.
        error: By how much the information may be off for being held in this form.
        edges: The drives at which the panels were cut.
        effects: For the panel that starts at each, its mass times the square of its span of
            positions, up to 1. That is about what the curve's change across it can tell.
    """

    atoms: Atoms
    slabs: Panels
    densities: Array
    error: float
    edges: Array
    effects: Array


def rates_of(drive: Stimulus, curve: Curve, axis: ResponseAxis, tol: float) -> Rates:
    """Return the distribution of `curve(drive)`."""
    carrier = Carrier(curve, axis, tol, np.zeros(1))
    atoms, cuts, error = [], [(np.empty(0), np.empty(0))], 0.0
    slabs = [(np.empty(0), np.empty(0), np.empty((0, TERMS)))]
    for share, part in drive.parts():
        if part.is_discrete:
            atoms.append((carrier.positions(part.landmarks), share * part.atoms[1]))
            continue
        plateaus, levels, panels = carrier.plateaus(_first_panels(part, curve))
        if len(levels):
            atoms.append((levels, share * (part.cdf(plateaus.high) - part.cdf(plateaus.low))))
        panels, errors, position, mass, wide, densities = carrier.carry(
            panels, partial(_weigh_part, part, share)
        )
        atoms.append((position[~wide].ravel(), mass[~wide].ravel()))
        low, high = position.min(axis=1), position.max(axis=1)
        slabs.append((low[wide], high[wide], densities[wide]))
        cuts.append((panels.low, mass.sum(axis=1) * np.minimum(high - low, 1) ** 2))
        cuts.append((plateaus.low, np.zeros(len(levels))))
        error += errors.sum()
    low, high, densities = _joined(slabs)
    intervals = Panels(low, high, np.zeros(len(low), int))
    points = condensed(Atoms(*_joined(atoms)), axis)
    starts, effects = _joined(cuts)
    edges, which = np.unique(starts, return_inverse=True)
    return Rates(points, intervals, densities, float(error), edges, np.bincount(which, effects))


def _weigh_part(law: Stimulus, share: float, panels: Panels, nodes: Array) -> tuple[Array, ...]:
    mass, shape, misfit = weigh(law, panels, nodes)
    return share * mass, shape, misfit


def _first_panels(law: Stimulus, curve: Curve) -> Panels:
    marks, known = law.landmarks, np.r_[curve.corners, NEAR_ZERO]
    # Rounding can pile a narrow distribution onto its outermost landmarks, or onto just one.
    marks = np.r_[np.nextafter(marks[0], -np.inf), marks[1:-1], np.nextafter(marks[-1], np.inf)]
    if curve.turns is None:
        marks = probed(curve, law, marks)
    return Panels.between(np.r_[marks, np.clip(known, marks[0], marks[-1])])


class Image(NamedTuple):
    """Panels of the drive, with what the curve makes of each.

    Attributes:
        panels: Each is measured from its group's origin.
        errors: By how much each may change the information.
        position: At each node.
        mass: At each node. It is 0 throughout a panel that is left out.
        wide: Whether each is a slab, rather than atoms.
        densities: The Legendre coefficients of those that are.
    """

    panels: Panels
    errors: Array
    position: Array
    mass: Array
    wide: Array
    densities: Array


class Carrier(NamedTuple):
    """Carries panels of the drive through a curve.

    Each group of panels is measured from one of `origins`, so that narrow ones keep their digits.
    """

    curve: Curve
    axis: ResponseAxis
    tol: float
    origins: Array

    def positions(self, drive: Array) -> Array:
        with np.errstate(over="ignore"):
            rate = self.curve(drive)
            if (huge := ~(np.abs(rate) < _LARGEST)).any():
                raise InputError(
                    f"The rate is {rate[huge][0]:g} at drive {drive[huge][0]:g}, which the "
                    "stimulus can produce; use a curve that stays below 1e150 there."
                )
        return self.axis.position(self.axis.noise.checked(rate))

    def plateaus(self, panels: Panels) -> tuple[Panels, Array, Panels]:
        """Return the panels on which a curve with many breaks is flat, its levels, and the rest."""
        if self.curve.turns is None or len(self.curve.breaks) < 2:
            return panels.take(slice(0)), np.empty(0), panels
        origin = self.origins[panels.group]
        inset = 2 * EPS * (np.abs(origin) + np.maximum(-panels.low, panels.high))
        left = self.positions(panels.low + inset + origin)
        flat = left == self.positions(panels.high - inset + origin)
        return panels.take(flat), left[flat], panels.take(~flat)

    def carry(self, panels: Panels, weights: Callable[[Panels, Array], tuple[Array, ...]]) -> Image:
        """Cut `panels` until each is atoms or a slab. `weights` gives what `weigh` does."""
        panels, error, (position, mass, wide, densities) = refine(
            partial(self._assess, weights), panels, self.tol
        )
        low, high = position.min(axis=1), position.max(axis=1)
        # A wavy curve under heavy tails has branches without end. The faintest count as error.
        order = np.flatnonzero(wide)[np.argsort(-densities[wide, 0])]
        room = _MOST_BRANCHES * (high.max(initial=0) - low.min(initial=0))
        faint = order[np.cumsum((high - low)[order]) > room]
        error[faint] = mass[faint].sum(axis=1) * _worst(high - low)[faint]
        mass[faint], wide[faint] = 0, False
        return Image(panels, error, position, mass, wide, densities)

    def _assess(
        self, weights: Callable[[Panels, Array], tuple[Array, ...]], panels: Panels
    ) -> tuple[Array, ...]:
        origin = self.origins[panels.group]
        nodes = panels.nodes(2 * EPS * np.abs(origin))
        drive = nodes + origin[:, None]
        mass, shape, misfit = weights(panels, nodes)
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

        as_slab, densities = np.full_like(mass, np.inf), np.zeros((len(mass), TERMS))
        able = (extent > _NARROWEST_SLAB) & self.axis.is_regular(low, high)
        if able.any():
            span = extent[able, None]
            moments = _moments(2 * centred[able] / span, shape[able] * WEIGHTS, TERMS)
            moments *= 2 * np.arange(TERMS) + 1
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

        rounding = self._jitter(np.where(-low > high, low, high)) / np.where(wide, extent / 10, 1)
        drift = EPS * np.abs(drive[:, [0, -1]]).max(axis=1) / np.maximum(panels.width, TINY)
        rounding += 10 * drift * np.minimum(extent, 10)
        masses = (mass * ~dropped)[:, None] * shape * WEIGHTS
        return mass * error, mass * np.minimum(rounding, 0.01), position, masses, wide, densities

    def _jitter(self, position: Array) -> Array:
        """Return how far the rounding of a rate can move its position."""
        rate = self.axis.rate(position)
        return np.abs(self.axis.position(rate * (1 - 8 * EPS)) - self.axis.position(rate))


def _worst(extent: Array) -> Array:
    """Return the most information, per unit of its mass, that a misplaced panel can change."""
    return WORST_NATS + np.log1p(extent)


def _joined(rows: Iterable[tuple[Array, ...]]) -> list[Array]:
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def _moments(x: Array, weights: Array, count: int) -> Array:
    """Return the first Legendre moments of each row."""
    return np.einsum("pj,pjk->pk", weights, legendre.legvander(x, count - 1))

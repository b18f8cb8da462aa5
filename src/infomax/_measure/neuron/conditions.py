"""What the response tells of the noise in the drive, as a function of the mean drive.

That is I(rate; n | drive), a piecewise polynomial. Its value at a node is 0 if the curve is flat
across the noise, comes from `ridge` if it is smooth there, and from `windows` otherwise.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from ..._channel.averages import expectation, weigh
from ..._core.checks import Array
from ..._core.quadrature import (
    NODES,
    ORDER,
    TO_LEGENDRE,
    WEIGHTS,
    Panels,
    integral_error,
    refine,
    roughness,
)
from ...stimuli import Mixture, Stimulus
from ...tuning import Curve
from .axis import ResponseAxis
from .rates import WORST_NATS, Carrier, Rates
from .ridge import REACH, along_ridge
from .windows import given_drives

_FEW = 200  # Values of a discrete drive, for which a table would be no quicker.
_THIN_TAIL = 1e-4  # A probability so small that a rough table there changes the mean by under 1e-8.
# Multiples of the rates' tolerance, for a value and for a panel. They leave about 1e-8 nats.
_VALUE_TOL, _PANEL_TOL = 100, 200
# In deviations of the noise. A second round of panels costs as much as ten more in the first, and
# these widths spare it in most calls of `benchmarks.information`.
_NARROW, _WIDE, _AROUND = 4, 8, np.array([-7, 7])
# A tail that only a panel's last node sees is so many times its roughness, and a density that the
# panel does not resolve may lie just there.
_SPIKE = 1 / float(roughness(np.eye(ORDER)[-1]))
_MARGIN = 3  # On `integral_error`, which is about half the truth beside a pair of close steps.
_FOR_DENSITY = 16  # Panels: twice what a normal stimulus gets.
_BENT = 2  # Where the curve's panels are narrower, `ridge` nearly always fails.
_SHARP = 1 / 4  # A panel of the curve this narrow marks a feature that acts as a corner.
_BREAK = 1e-11  # A roughness, as a share of the rate, that is a thousand times its rounding.
_PANELS_AT_ONCE, _MORE_PANELS = 32, 2000  # These bound the memory, and the time to seconds.


class Conditional(NamedTuple):
    """I(rate; n | drive) as a function, its mean, and the error of that."""

    function: Callable[[Array], Array]
    mean: float
    error: float


class Conditions:
    """A neuron whose drive has noise of deviation `sd`, and whose noisy drive has these `rates`."""

    def __init__(
        self, curve: Curve, axis: ResponseAxis, sd: float, rates: Rates, tol: float
    ) -> None:
        self.curve, self.axis, self.sd, self.rates, self.tol = curve, axis, sd, rates, tol

    def table(self, drive: Stimulus, noisy_drive: Stimulus) -> Conditional:
        """Return the function wherever `drive` has probability."""
        law = Mixture.of(drive.parts())
        marks = np.unique(law.landmarks)
        if len(marks) <= _FEW and law.is_discrete:
            values, errors = self._at(marks, np.ones(len(marks)))
            mean, error = np.array([values, errors]) @ law.atoms[1]
            return Conditional(lambda u: np.interp(u, marks, values), float(mean), float(error))

        def assess(panels: Panels) -> tuple[Array, ...]:
            nodes = panels.nodes()
            if law.has_density:
                mass, shape, misfit = weigh(law, panels, nodes)
            else:
                mass = law.cdf(panels.high) - law.cdf(np.nextafter(panels.low, -np.inf))
                shape, misfit = np.ones_like(nodes), np.ones_like(mass)
            values, errors = found = np.zeros((2, *nodes.shape))
            used = np.flatnonzero(mass > 1e-13)
            for row in np.array_split(used, range(_PANELS_AT_ONCE, len(used), _PANELS_AT_ONCE)):
                at_nodes = self._at(nodes[row].ravel(), mass[row].repeat(ORDER))
                found[:, row] = np.reshape(at_nodes, (2, len(row), ORDER))
            inner = mass * (errors * shape @ WEIGHTS + misfit * errors.max(axis=1))
            weighted = values * shape
            rough = _SPIKE * roughness(values)
            rough = np.minimum(rough, _MARGIN * integral_error(weighted) + misfit * rough)
            means = mass * np.array([weighted @ WEIGHTS, misfit * np.ptp(values, axis=1)])
            return mass * rough + inner, 4 * inner, values @ TO_LEGENDRE, means.T

        first = Panels.between(self._first_edges(marks, noisy_drive.landmarks))
        tol = _PANEL_TOL * self.tol
        panels, error, (series, means) = refine(assess, first, tol, _MORE_PANELS)
        order = np.argsort(panels.low)
        panels, series = panels.take(order), series[order].T

        def function(u: Array) -> Array:
            piece = np.searchsorted(panels.low[1:], u, side="right")
            place = 2 * (u - panels.low[piece]) / panels.width[piece] - 1
            return legendre.legval(place, series[:, piece], tensor=False)

        mean, mean_error = means.sum(axis=0)
        if mean_error > tol / 2:  # The stimulus needs finer panels than the function.
            mean, mean_error = expectation(drive, function, panels.low, tol / 10)
        return Conditional(function, float(mean), float(error.sum() + mean_error))

    @cached_property
    def _found(self) -> tuple[Array, Array]:
        """For a curve of unknown shape: the edges at which it breaks, and where it turns.

        A kink or jump that lies exactly on an edge, as one at 0 does, left no fine panels.
        """
        if self.curve.turns is not None:
            return np.empty(0), np.empty(0)
        edges, width = self.rates.edges, np.diff(self.rates.edges)
        half = np.minimum(np.minimum(width[1:], width[:-1]) / 2, self.sd)
        across = self.curve(edges[1:-1, None] + half[:, None] * NODES)
        breaks = edges[1:-1][roughness(across) > _BREAK * np.abs(across).max(axis=1)]
        drives = Panels.between(edges).nodes()[:, 1:-1].ravel()
        rising = np.diff(self.curve(drives)) >= 0
        return breaks, drives[1 + np.flatnonzero(np.diff(rising))]

    @cached_property
    def _scales(self) -> Array:
        """The width of the curve's panels at each inner edge. One alone may be narrow by chance."""
        width = np.diff(self.rates.edges)
        return np.maximum(width[1:], width[:-1])

    @cached_property
    def _rough_places(self) -> Array:
        """Sorted drives at which the curve is not smooth and monotone on the scale of the noise."""
        bends = self.rates.edges[1:-1][self._scales < _BENT * self.sd]
        return np.sort(np.concatenate([self.curve.corners, *self._found, bends]))

    def _at(self, drives: Array, weight: Array) -> tuple[Array, Array]:
        """Return the function at sorted drives, and its errors, which count with this `weight`."""
        tol, weight = _VALUE_TOL * self.tol, np.maximum(weight, _THIN_TAIL)
        allowed, ends = tol / weight, drives + np.array([[-REACH], [REACH]]) * self.sd
        before, after = self._rough_places.searchsorted(ends)
        carrier, smooth = Carrier(self.curve, self.axis, tol / 3, np.zeros(1)), before == after
        # Rates that span a small distance d tell under d², even next to a limit of the rate.
        low, high = carrier.positions(ends)
        flat = smooth & (np.abs(high - low) < np.sqrt(allowed / _VALUE_TOL))
        values, errors = np.zeros(len(drives)), np.full(len(drives), np.inf)
        errors[flat] = (high - low)[flat] ** 2
        if self.axis.noise.is_additive and (left := smooth & ~flat).any():
            unit = float(np.diff(self.axis.position(np.array([0.0, 1.0])))[0])
            values[left], errors[left] = along_ridge(
                lambda u, order: unit * self.curve.derivative(u, order),
                *(drives[left], self.sd, allowed[left]),
            )
        if (left := errors > allowed).any():
            values[left], errors[left] = given_drives(
                carrier, drives[left], self.sd, weight[left] / ORDER, self.rates.edges
            )
        return values, errors

    def _first_edges(self, marks: Array, noisy_marks: Array) -> Array:
        """Return where to cut first, given the landmarks of the drive without and with noise."""
        sd, edges = self.sd, self.rates.edges
        width = np.diff(edges)
        live = WORST_NATS * self.rates.effects[:-1] > _PANEL_TOL * self.tol
        fine = np.flatnonzero(self._scales < _SHARP * sd)
        finest_first = edges[1 + fine[self._scales[fine].argsort()]]
        sharp = np.concatenate([self.curve.corners, self._found[0], finest_first])
        sharp = _thinned(sharp, _WIDE * sd)
        around = np.add.outer(_AROUND * sd, sharp).ravel()
        quarters = marks[np.round(np.array([2, 1, 3]) / 4 * (len(marks) - 1)).astype(int)]
        bounds = edges[np.diff(live, prepend=False, append=False)]
        fixed = _thinned(np.concatenate([sharp, quarters, around, bounds]), _NARROW * sd)
        fixed = np.unique(np.clip(np.append(marks[[0, -1]], fixed), marks[0], marks[-1]))
        # Between these, a panel spans two of the curve's, as the noise smooths all that is finer.
        # Panels that only the density asked for, as a histogram does for many, count for less.
        given = np.isin(edges, noisy_marks)
        most = np.where(given[1:] & given[:-1], min(1 / 2, _FOR_DENSITY / len(noisy_marks)), 1 / 2)
        path = np.append(0, np.cumsum(live * np.minimum(most, width / (_WIDE * sd))))
        along = np.interp(fixed, edges, path)
        pieces = Panels(along[:-1], along[1:], np.arange(len(along) - 1)).cut(1)
        inner = pieces.low[1:][pieces.group[1:] == pieces.group[:-1]]
        return np.append(fixed, np.interp(inner, path, edges))


def _thinned(points: Array, gap: float) -> Array:
    """Return the first of the points in each cell of this width."""
    cells = np.round((points - points[:1]) / gap)
    return points[np.unique(cells, return_index=True)[1]]

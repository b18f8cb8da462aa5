"""One neuron's information, given the distribution of its drive."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre

from ..._core.checks import Array
from ..._core.quadrature import ORDER, TO_LEGENDRE, Panels, refine, roughness
from ..._encoder import Encoder
from ...stimuli import Gaussian, Stimulus
from ..laws import is_discrete, mixed
from .average import expectation, weigh
from .channel import Channel
from .drive import blurred, drive_noise
from .rates import rates_of
from .response import Response
from .transmission import transmitted

_FEW = 200  # Values of a discrete drive, for which a table would be no quicker.


class _DriveNoise(Gaussian):
    """A normal distribution with few landmarks, as it is carried through the curve many times."""

    @cached_property
    def landmarks(self) -> Array:
        return self._sd * np.array([-7.5, -3.5, 0, 3.5, 7.5])


class Neuron:
    """The chain x → rate → response, in which I(x; n) = I(rate; n) − I(rate; n | x).

    The last term is what the response tells of the noise in the drive, and is 0 without any.
    """

    def __init__(self, encoder: Encoder, drive: Stimulus, tol: float) -> None:
        self.drive, self.curve, self.tol = drive, encoder.curves[0], tol
        self.channel = Channel(encoder.noise.neuron(0))
        self.sd = drive_noise(encoder)
        self.noisy_drive, self._blur_error = blurred(drive, self.sd, tol / 10)
        rates = rates_of(self.noisy_drive, self.curve, self.channel, tol)
        self.response = Response(rates, self.channel)

    def information(self) -> tuple[float, float]:
        """Return the information and its error."""
        (total,), (error,) = transmitted(self.response, 3 * self.tol)
        if not self.sd:
            return float(total), float(error)
        wasted, table_error, edges = self.wasted
        mean, mean_error = expectation(self.drive, wasted, edges, self.tol)
        return float(total - mean), float(error + self._blur_error + table_error + mean_error)

    @cached_property
    def features(self) -> Array:
        """Where the kinks and jumps of an unknown curve were found: in the finest panels."""
        edges = np.unique(self.response.rates.edges)
        if self.curve.turns is not None or len(edges) < 4:
            return np.empty(0)
        width = np.diff(edges)
        limit = np.minimum(1.01 * np.minimum(width[:-2], width[2:]), (self.sd or np.inf) / 100)
        finest = 1 + np.flatnonzero(width[1:-1] <= limit)
        return edges[np.union1d(finest, finest + 1)]

    def _wasted_at(self, drives: Array) -> tuple[Array, Array]:
        noise = _DriveNoise(np.zeros(1), np.array(self.sd**2))
        tol = 100 * self.tol
        rates = rates_of(noise, self.curve, self.channel, tol, drives, self.features)
        return transmitted(Response(rates, self.channel), tol)

    @cached_property
    def wasted(self) -> tuple[Callable[[Array], Array], float, Array]:
        """I(rate; n | drive) as a function, the error of its mean, and where it may jump."""
        law = mixed(self.drive.parts())
        marks = np.unique(law.landmarks)
        if len(marks) <= _FEW and is_discrete(law):
            values, errors = self._wasted_at(marks)
            return lambda u: np.interp(u, marks, values), float(errors.max()), marks

        def assess(panels: Panels) -> tuple[Array, ...]:
            mass = law.cdf(panels.high) - law.cdf(np.nextafter(panels.low, -np.inf))
            nodes = panels.nodes()
            values, errors = np.zeros((2, *nodes.shape))
            for row in np.array_split(np.flatnonzero(mass > 1e-13), len(mass) // 32 + 1):
                if len(row):
                    found = self._wasted_at(nodes[row].ravel())
                    values[row], errors[row] = np.reshape(found, (2, len(row), -1))
            inner, rough = mass * errors.max(axis=1), roughness(values)
            if law.has_density:
                # Only the mean matters, and that is exact to twice the degree of the table.
                _, shape, misfit = weigh(law, panels, nodes)
                series = np.abs(values * shape @ TO_LEGENDRE)
                last, middle = series[:, -3:].sum(axis=1), series[:, 10:13].sum(axis=1)
                rough = np.minimum(rough, last**2 / (last + middle + 1e-300) + misfit * rough)
            return mass * rough + inner, 4 * inner, values @ TO_LEGENDRE

        # The function is smooth on the scale of the noise, and changes only where the curve does.
        # Where the curve needed fine panels, its nodes start about one deviation apart.
        step, cuts = ORDER * self.sd, np.unique(self.response.rates.edges)
        fine = np.r_[cuts[:-1][np.diff(cuts) < step], self.curve.breaks] / step
        seeds = step * np.r_[np.round(cuts[::3] / step), np.floor(fine - 0.2), np.ceil(fine + 0.2)]
        # In a thin tail, nodes a few deviations apart see all that matters.
        above, below = law.sf(seeds), law.cdf(seeds)
        thin = (above < 1e-4) & (marks[-1] - seeds < 2 * step)
        thin |= (below < 1e-4) & (seeds - marks[0] < 2 * step)
        edges = np.r_[marks[[0, -1]], np.clip(seeds[~thin], marks[0], marks[-1])]
        panels, error, (series,) = refine(assess, Panels.between(edges), 200 * self.tol, 2000)
        order = np.argsort(panels.low)
        panels, series = panels.take(order), series[order].T

        def table(u: Array) -> Array:
            piece = np.searchsorted(panels.low[1:], u, side="right")
            place = 2 * (u - panels.low[piece]) / panels.width[piece] - 1
            return legendre.legval(place, series[:, piece], tensor=False)

        return table, float(error.sum()), panels.low

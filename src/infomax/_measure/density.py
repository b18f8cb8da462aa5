"""The distribution of one neuron's response."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.quadrature import WEIGHTS, Panels
from .._core.results import Result
from .._encoder import Encoder
from ..noise import Noise
from .api import checked_stimulus
from .neuron.axis import ResponseAxis
from .neuron.drive import drive_of
from .neuron.information import Neuron
from .neuron.rates import Atoms, Rates
from .neuron.response import Response, rule_without_position

_TAIL = 1e-7  # What the grid leaves out at each end.
_MOST_COUNTS = 20_000  # In the grid: more than any picture can show.


@dataclass(frozen=True, eq=False, repr=False)
class ResponseDensity(Result):
    """The density of a neuron's response, or the probabilities of its counts.

    Call it to get the value at any responses. Far tails, under about 1e-13 of the peak, read 0.

    Attributes:
        responses: A sorted grid that resolves the density, and spans nearly all of it. For counts
            it holds every count in that span, unless there are more than 20,000.
        density: The value at each of `responses`.
        noise: The neuron's noise.
        rates: The distribution of the rate, in the form from which values are computed.
        notes: How the input was read.
    """

    responses: Array
    density: Array
    noise: Noise
    rates: Mapping[str, Array]
    notes: tuple[str, ...] = ()

    @property
    def discrete(self) -> bool:
        """Whether responses are counts, so that values are probabilities."""
        return self.noise.is_discrete

    @cached_property
    def _response(self) -> Response:
        (position, mass), (low, high) = self.rates["atoms"], self.rates["slabs"]
        slabs = Panels(low, high, np.zeros(len(low), int))
        rates = Rates(Atoms(position, mass), slabs, self.rates["densities"], 0.0, *np.empty((2, 0)))
        return Response(rates, ResponseAxis(self.noise))

    def __call__(self, response: ArrayLike) -> Array:
        """Return the density or probability of each response."""
        return _evaluate(self._response, checks.finite(response, "response"))[()]

    def _summary(self) -> list[str]:
        kind = "probabilities of counts" if self.discrete else "density"
        span = f"from {self.responses[0]:.6g} to {self.responses[-1]:.6g}"
        peak = f"highest at {self.responses[self.density.argmax()]:.6g}"
        return [f"Response {kind}: {span}, {peak}", *self.notes]


def response_density(encoder: Encoder, stimulus: object) -> ResponseDensity:
    """Compute the distribution of one neuron's response, with all its noise.

    Args:
        encoder: One neuron. `encoder.neuron(i)` takes one from a population.
        stimulus: As for `information`.

    Returns:
        The density, on a grid and as a function of the response.
    """
    law = checked_stimulus(encoder, stimulus)
    if encoder.n_neurons > 1:
        raise InputError(
            f"The encoder has {encoder.n_neurons} neurons; pass one, as encoder.neuron(0)."
        )
    noise = encoder.noise.neuron(0)
    if noise.is_noiseless:
        raise InputError("Without noise the response may have no density; give a noise above 0.")
    found = drive_of(encoder, law)
    if found is None:
        raise InputError(
            "The distribution of the drive has no formula for this stimulus; pass samples of it."
        )
    response = Neuron(encoder, found[0], 1e-12).response
    atoms, slabs, densities, *_ = response.rates
    rates = {"atoms": np.stack(atoms), "slabs": np.stack(slabs[:2]), "densities": densities}
    grid = _grid(response)
    return ResponseDensity(grid, _evaluate(response, grid), noise, rates, found[0].readings)


def _evaluate(response: Response, values: Array) -> Array:
    axis = response.axis
    low, high = axis.noise.response_range
    possible = (low <= values) & (values <= high)
    if axis.noise.is_discrete:
        possible &= values == np.round(values)
    placed = possible & axis.has_position(values)
    density, at = np.zeros(values.shape), axis.locate(values[placed])
    density[placed] = response.density(at) / axis.spacing(at)
    if (others := possible & ~placed).any():
        density[others] = response.sums_without_position(values[others])[0][0]
    return density


def _grid(response: Response) -> Array:
    axis = response.axis
    counts = axis.noise.is_discrete
    panels = response.first_panels()
    if counts:
        least, most = response.count_range()
        if most - least < _MOST_COUNTS:
            grid = np.arange(least, most + 1)
            return grid[_central(_evaluate(response, grid))]
        panels = panels.within(*axis.locate(np.array([least, most])))
    panels, _, density = response.tabulate(panels, 1e-9)
    order = np.argsort(panels.low)
    kept = panels.take(order[_central((density @ WEIGHTS * panels.width)[order])])
    grid = axis.response(np.linspace(kept.low, kept.high, 33))
    if not counts:
        # Where responses pass the range of means, the grid goes on for as far as they matter.
        beyond, weights = rule_without_position(response, np.empty(0))
        mass = response.sums_without_position(beyond)[0][0] * weights if len(beyond) else weights
        return np.union1d(grid, beyond[mass > _TAIL])
    if np.ptp(grid) < _MOST_COUNTS:
        return np.arange(np.floor(grid.min()), np.round(grid.max()) + 1)
    return np.unique(np.round(grid))


def _central(mass: Array) -> Array:
    share = np.cumsum(mass) / mass.sum()
    return (share > _TAIL) & (share - mass / mass.sum() < 1 - _TAIL)

"""Any noise model, seen in the coordinate where it has unit size."""

from collections.abc import Callable
from functools import cache, cached_property

import numpy as np

from ..._core.checks import Array
from ..._core.numerics import LOG_ROOT_2PI, TINY
from ...noise import Noise

_GAUSSIAN_REACH = 8.0  # The density there is 5e-15.
_LEAST_LOG = -32.0  # That same density.
# So many deviations from any limit of the rate, a noise without skew is Gaussian to 1e-12.
_FAR = 1e6
# Counts are nearly Gaussian this far from a limit of the rate, and under this skew. Nearly all of
# them then lie within this reach.
_REGULAR_CLEARANCE, _REGULAR_SKEW, _REGULAR_REACH = 12, 0.03, 9.0
_NODES_PER_REACH = 40  # They integrate a Gaussian across it to rounding.


@cache
def _legendre_rule(count: int) -> Array:
    return np.array(np.polynomial.legendre.leggauss(count))[..., None]


class ResponseAxis:
    """Rates and responses as positions: the noise's own `stabilise`, stretched where it is skewed.

    A response lies at the position of the rate whose mean it is. One that is no rate's mean, as a
    negative one may be, has no position.

    Attributes:
        unit: One unit of position, in the noise's own.
        ends: The positions of the least and greatest rates.
        reach: The distance beyond which a rate never sends a response.
        core: The same for rates that are `is_regular`.
    """

    def __init__(self, noise: Noise) -> None:
        self.noise, self.unit = noise, 1 / float(np.hypot(1, 3 * noise.deviation_growth))
        self.ends = np.array(noise.position_range) / self.unit
        self.reach = self.core = _GAUSSIAN_REACH
        if noise.is_additive:
            return
        # A skewed exponential family has one tail that falls only as exp(−distance / skew).
        self.reach, self.core = (
            (_REGULAR_CLEARANCE + 36 * noise.deviation_growth) / self.unit,
            _REGULAR_REACH,
        )
        if not noise.is_discrete:
            reaches = self._measured_reaches()
            self.reach = max(self.reach, reaches.max())
            self.core = reaches[-1]

    @np.errstate(all="ignore")
    def _measured_reaches(self) -> Array:
        """Return how far responses go from rates ever further from the least."""
        low, high = self.ends
        start = low if np.isfinite(low) else min(high - 200, 0)
        positions = np.minimum(start + np.array([0, 2, 6, 20, 100]), (start + high) / 2)
        distances = np.geomspace(_REGULAR_REACH, 500, 24)
        at = positions[:, None, None] + np.outer(distances, [-1, 1])
        logs = self.log_kernel(at.ravel())(slice(None), (positions[:, None, None] - at).ravel())
        logs = np.where(self.clearance(at, at) > 0, logs.reshape(at.shape), -np.inf)
        matters = logs.max(axis=2) > _LEAST_LOG
        return distances[matters[:, :-1].sum(axis=1)]

    @cached_property
    def core_rule(self) -> Array:
        """Columns of Gauss–Legendre nodes and weights, enough for a likelihood across ±`core`."""
        return _legendre_rule(_NODES_PER_REACH * int(np.ceil(self.core / _REGULAR_REACH)))

    def position(self, rate: Array) -> Array:
        return self.noise.stabilise(rate) / self.unit

    @np.errstate(divide="ignore", over="ignore")
    def rate(self, position: Array) -> Array:
        return self.noise.unstabilise(np.clip(position, *self.ends) * self.unit)

    def response(self, position: Array) -> Array:
        """Return the mean response at a position."""
        mean = self.noise.mean(self.rate(position))
        if not self.noise.is_discrete:
            return mean
        whole = np.round(mean)  # A user's likelihood may be for whole numbers only.
        return np.where(np.abs(mean - whole) < 1e-12 * (1 + whole), whole, mean)

    def has_position(self, response: Array) -> Array:
        """Return whether each response is some rate's mean."""
        low, high = self.noise.mean_range
        if self.noise.is_discrete:
            return (low - 1e-9 <= response) & (response <= high + 1e-9)
        return (low < response) & (response < high)

    def locate(self, response: Array) -> Array:
        """Return the position whose mean response is `response`."""
        return self.position(self.noise.rate_for(response))

    @np.errstate(all="ignore")
    def spacing(self, position: Array) -> Array:
        """Return the change in the response over one unit of position."""
        slope = self.noise.response_slope(np.clip(position, *self.ends) * self.unit)
        return np.fmax(slope, 1 if self.noise.is_discrete else TINY) * self.unit

    def clearance(self, low: Array, high: Array) -> Array:
        """Return how far intervals stay from `ends`, where the likelihood is singular."""
        return np.minimum(low - self.ends[0], self.ends[1] - high)

    def is_regular(self, low: Array, high: Array) -> Array:
        """Return whether the noise is of about one shape throughout each interval."""
        clear = self.clearance(low, high) >= self.core * _REGULAR_CLEARANCE / _REGULAR_REACH
        return clear & (self.noise.deviation_growth < _REGULAR_SKEW)

    def log_kernel(self, at: Array) -> Callable[..., Array]:
        """Return the log-density, per unit of position, of the responses `at`.

        The function takes which of them are meant, and how far above each the rate lies. Where
        many responses share a rate, it is quicker if it is also given that rate's position.
        """

        def gaussian(_: Array | slice, offset: Array, __: Array | None = None) -> Array:
            return -0.5 * offset * offset - LOG_ROOT_2PI

        if self.noise.is_additive:
            return gaussian
        response, log_spacing = self.response(at), np.log(self.spacing(at))
        far = (np.abs(at) > _FAR) & (self.clearance(at, at) > _FAR)
        far &= self.core <= _REGULAR_REACH and self.noise.deviation_growth < 1 / _FAR

        @np.errstate(all="ignore")
        def exact(which: Array | slice, offset: Array, position: Array | None = None) -> Array:
            rate = self.rate(at[which] + offset if position is None else position)
            logs = self.noise.log_likelihood(response[which], rate)
            logs = np.fmax(logs + log_spacing[which], 10 * _LEAST_LOG)
            return np.where(far[which], gaussian(which, offset), logs) if far.any() else logs

        return exact

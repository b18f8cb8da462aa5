"""Any noise model, seen in the coordinate where it has unit size."""

from collections.abc import Callable

import numpy as np

from ..._core.checks import Array
from ..._core.numerics import LOG_ROOT_2PI
from ...noise import Noise

_GAUSSIAN_REACH = 8.0  # The density there is 5e-15.
_LEAST_LOG = -32.0  # That same density.
# So many deviations from any limit of the rate, a noise without skew is Gaussian to 1e-12.
_FAR = 1e6
# Counts are nearly Gaussian this far from a limit of the rate, and under this skew. Nearly all of
# them then lie within this reach.
_REGULAR_CLEARANCE, _REGULAR_SKEW, _REGULAR_REACH = 12, 0.03, 9.0


class ResponseAxis:
    """Rates and responses as positions: the noise's own `stabilise`, stretched where it is skewed.

    A response lies at the position of the rate whose mean it is. A continuous one that is no rate's
    mean lies beyond `ends`, in proportion.

    Attributes:
        unit: One unit of position, in the noise's own.
        ends: The positions of the least and greatest rates.
        reach: The distance beyond which a rate never sends a response.
        core: The same for rates that are `is_regular`.
    """

    def __init__(self, noise: Noise) -> None:
        self.noise, self.unit = noise, 1 / float(np.hypot(1, 3 * noise.skew))
        self.ends = np.array(noise.position_range) / self.unit
        self._overhang = not noise.is_discrete and np.isfinite(self.ends).any()
        self._gaussian_limit = noise.skew < _REGULAR_SKEW
        self.reach = self.core = _GAUSSIAN_REACH
        if noise.is_additive:
            return
        # A skewed exponential family has one tail that falls only as exp(−distance / skew).
        self.reach, self.core = (_REGULAR_CLEARANCE + 36 * noise.skew) / self.unit, _REGULAR_REACH
        if not noise.is_discrete:
            reaches = self._measured_reaches()
            self.reach = max(self.reach, reaches.max())
            self._gaussian_limit &= bool(reaches[-1] <= _REGULAR_REACH)

    @np.errstate(all="ignore")
    def _measured_reaches(self) -> Array:
        """Return how far responses go from rates ever further from the least."""
        low, high = self.ends
        start = low if np.isfinite(low) else min(high - 200, 0)
        positions = np.minimum(start + np.array([0, 2, 6, 20, 100]), (start + high) / 2)
        distances = np.geomspace(_REGULAR_REACH, 500, 24)
        at = positions[:, None, None] + np.outer(distances, [-1, 1])
        logs = self.log_kernel(at.ravel())(slice(None), (positions[:, None, None] - at).ravel())
        matters = logs.reshape(at.shape).max(axis=2) > _LEAST_LOG
        return distances[matters[:, :-1].sum(axis=1)]

    def position(self, rate: Array) -> Array:
        return self.noise.stabilise(rate) / self.unit

    def rate(self, position: Array) -> Array:
        return self.noise.unstabilise(np.clip(position, *self.ends) * self.unit)

    def _overhang_spacing(self, position: Array) -> Array:
        """The deviation just inside the nearer end, at which it may itself be 0."""
        inset = min(1, np.ptp(self.ends) / 2)
        inside = np.clip(position, self.ends[0] + inset, self.ends[1] - inset)
        return np.sqrt(self.noise.variance(self.rate(inside)))

    def response(self, position: Array) -> Array:
        """Return the response at a position."""
        mean = self.noise.mean(self.rate(position))
        if self._overhang:
            return mean + (position - np.clip(position, *self.ends)) * self._overhang_spacing(
                position
            )
        if self.noise.is_discrete:  # A user's likelihood may be for whole numbers only.
            return np.where(np.abs(mean - np.round(mean)) < 1e-12 * mean, np.round(mean), mean)
        return mean

    def locate(self, response: Array) -> Array:
        """Return the position of a response."""
        position = self.position(self.noise.rate_for(response))
        if not self._overhang:
            return position
        beyond = response - np.clip(response, *self.noise.response_range)
        return position + beyond / self._overhang_spacing(position)

    def spacing(self, position: Array) -> Array:
        """Return the change in the response over one unit of position."""
        inside = np.clip(position, *self.ends)
        spacing = self.noise.response_slope(inside * self.unit)
        if self.noise.is_discrete:
            spacing = np.maximum(spacing, 1)
        spacing = spacing * self.unit
        if self._overhang:
            return np.where(inside == position, spacing, self._overhang_spacing(position))
        return spacing

    def clearance(self, low: Array, high: Array) -> Array:
        """Return how far intervals stay from `ends`, where the likelihood is singular."""
        return np.minimum(low - self.ends[0], self.ends[1] - high)

    def is_regular(self, low: Array, high: Array) -> Array:
        """Return whether the noise is nearly Gaussian throughout each interval."""
        return (self.clearance(low, high) >= _REGULAR_CLEARANCE) & self._gaussian_limit

    def log_kernel(self, at: Array) -> Callable[[Array | slice, Array], Array]:
        """Return the log-density, per unit of position, of the responses `at`.

        The function takes which of them are meant, and how far above each the rate lies.
        """

        def gaussian(_: Array | slice, offset: Array) -> Array:
            return -0.5 * offset * offset - LOG_ROOT_2PI

        if self.noise.is_additive:
            return gaussian
        response, log_spacing = self.response(at), np.log(self.spacing(at))
        far = (np.abs(at) > _FAR) & (self.clearance(at, at) > _FAR)
        far &= self._gaussian_limit and self.noise.skew < 1 / _FAR

        def exact(which: Array | slice, offset: Array) -> Array:
            logs = self.noise.log_likelihood(response[which], self.rate(at[which] + offset))
            logs = np.fmax(logs + log_spacing[which], 10 * _LEAST_LOG)
            return np.where(far[which], gaussian(which, offset), logs) if far.any() else logs

        return exact

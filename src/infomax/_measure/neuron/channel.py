"""Any noise model, seen in the coordinate where it has unit size."""

import numpy as np

from ..._core.checks import Array
from ..._core.numerics import LOG_ROOT_2PI
from ...noise import Counts, Gaussian, Noise
from ..noises import as_rate

_FAR = 1e6  # So many deviations from any limit of the rate, every noise is Gaussian to 1e-12.


class Channel:
    """Rates and responses as positions: the noise's own `stabilise`, stretched where it is skewed.

    Attributes:
        reach: The distance beyond which a rate never sends a response.
        core: The same for rates that are `is_regular`.
        ends: The positions of the least and greatest rates.
    """

    def __init__(self, noise: Noise) -> None:
        self.noise = noise
        self.additive = isinstance(noise, Gaussian)
        self._skew = _skew(noise)
        self._unit = 1 / np.hypot(1, 3 * self._skew)
        # A skewed noise has one tail that falls only exponentially.
        self.reach = 8.0 if self.additive else (12 + 36 * self._skew) / self._unit
        self.core = 8.0 if self.additive else 9.0
        with np.errstate(divide="ignore"):
            self.ends = self.position(np.array(noise.rate_range))

    def position(self, rate: Array) -> Array:
        return self.noise.stabilise(rate) / self._unit

    def rate(self, position: Array) -> Array:
        return self.noise.unstabilise(np.clip(position, *self.ends) * self._unit)

    def response(self, position: Array) -> Array:
        """Return the mean response at a position."""
        return self.noise.mean(self.rate(position))

    def locate(self, response: Array) -> Array:
        """Return the position whose mean response is `response`."""
        return self.position(as_rate(self.noise, response))

    def spacing(self, position: Array) -> Array:
        """Return the change in the response over one unit of position."""
        variance = self.noise.variance(self.rate(position))
        if isinstance(self.noise, Counts):
            variance = np.maximum(variance, 1)
        return np.sqrt(variance) * self._unit

    def clearance(self, low: Array, high: Array) -> Array:
        """Return how far intervals stay from `ends`, where the likelihood is singular."""
        return np.minimum(low - self.ends[0], self.ends[1] - high)

    def is_regular(self, low: Array, high: Array) -> Array:
        """Return whether the noise is nearly Gaussian throughout each interval."""
        return (self.clearance(low, high) >= 12) & (self._skew < 0.03)

    def log_kernel(self, at: Array, offset: Array) -> Array:
        """Return the log-density, per unit of position, of response `at` given `at + offset`."""
        gaussian = -0.5 * offset * offset - LOG_ROOT_2PI
        if self.additive:
            return gaussian
        exact = self.noise.log_likelihood(self.response(at), self.rate(at + offset))
        far = (np.abs(at) > _FAR) & (self.clearance(at, at) > _FAR) & (self._skew < 1 / _FAR)
        return np.where(far, gaussian, exact + np.log(self.spacing(at)))


def _skew(noise: Noise) -> float:
    """Return how fast the noise's deviation grows with its mean, however large that is."""
    if isinstance(noise, Gaussian):
        return 0.0
    if isinstance(noise, Counts):
        return float(np.sqrt(max(noise.dispersion, 0)))
    low, high = np.clip(noise.rate_range, -1e6, 1e6)
    rates = low + (high - low) * np.array([0.5, 0.75])
    return abs((np.diff(np.sqrt(noise.variance(rates))) / np.diff(noise.mean(rates))).item())

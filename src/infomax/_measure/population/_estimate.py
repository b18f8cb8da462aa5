"""What each method is asked for, and what it returns. Amounts are in nats."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from ..._core.checks import Array
from ..._core.progress import Progress
from ..._core.results import LN2

_COVERAGE = 0.99  # The promise is 95%; the margin pays for skew and for stopping when tight.


@dataclass(frozen=True, eq=False)
class Goal:
    """The `precision` that the user asked for, if any, and the means to reach it."""

    precision: float | None
    rng: np.random.Generator
    bar: Progress

    @property
    def seconds(self) -> float:
        """The work allowed, in predicted time."""
        return 6.0 if self.precision is None else 60.0

    def error(self, bits: float) -> float:
        """Return the error to aim for, which is `bits` by default."""
        return self.precision or bits * LN2

    def is_done(self, error: float, bits: float, seconds: float) -> bool:
        """Say whether to stop at this `error`, which took `seconds` and falls as their root.

        A precision far out of reach gets no more work than the default would.
        """
        hopeless = seconds * (error / self.error(bits)) ** 2 > 20 * self.seconds
        return error <= self.error(bits) or (hopeless and error <= bits * LN2)


@dataclass(frozen=True, eq=False)
class Divergences:
    """KL(p(n | x) ‖ p(n)), or a noisy draw of it, at noiseless drives with these weights."""

    drive: Array
    weights: Array
    nats: Array


@dataclass(frozen=True, eq=False)
class Estimate:
    """A value within bounds. `gap` is the part of their distance that more trials would leave."""

    value: float
    lower: float
    upper: float
    method: str
    gap: float = 0.0
    notes: tuple[str, ...] = ()
    divergences: Divergences | None = None
    mean_rate: float | None = None  # Summed over neurons, where quadrature gives it.

    @classmethod
    def exactly(cls, value: float, method: str) -> "Estimate":
        return cls(value, value, value, method)

    def widened(self, error: float, shift: float = 0.0) -> "Estimate":
        lower, upper = self.lower + shift - error, self.upper + shift + error
        return replace(self, value=self.value + shift, lower=lower, upper=upper)

    @property
    def error(self) -> float:
        if self.lower == self.upper:
            return 0.0
        return max(self.value - self.lower, self.upper - self.value)

    def within(self, lower: float, upper: float) -> "Estimate":
        """Return this estimate, moved inside limits that are certain."""
        value, low, high = np.clip([self.value, self.lower, self.upper], lower, upper).tolist()
        return replace(self, value=value, lower=low, upper=high)

    def noting(self, note: str) -> "Estimate":
        return replace(self, notes=(*self.notes, note))


def tighter(first: Estimate | None, second: Estimate) -> Estimate:
    return first if first is not None and first.error < second.error else second


def margin(variance: float, count: int) -> float:
    """Return the half-width for a mean of this `variance`, itself judged from `count` values."""
    return float(stdtrit(count - 1, (1 + _COVERAGE) / 2) * variance**0.5) if count > 1 else np.inf


def mean_and_margin(values: Array) -> tuple[float, float]:
    count = len(values)
    return float(values.mean()), margin(values.var() / max(count - 1, 1), count)

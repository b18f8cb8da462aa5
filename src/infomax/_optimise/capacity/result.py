"""The capacity as a result."""

from dataclasses import dataclass

import numpy as np

from ..._core.checks import Array
from ..._core.results import LN2, Result


@dataclass(frozen=True, eq=False, repr=False)
class Capacity(Result):
    """The capacity of a noise model under limits on the rate. Every amount is in bits.

    Attributes:
        bits: The information that `levels` carry when used with `probabilities`.
        gap: The true capacity, over all rates within the limits, is at most `bits` + `gap`.
        levels: The rates to use, in increasing order.
        probabilities: How often to use each.
        converged: False if `gap` is larger than was asked for.
    """

    bits: float
    gap: float
    levels: Array
    probabilities: Array
    converged: bool

    def __post_init__(self) -> None:
        self._set(levels=np.asarray(self.levels), probabilities=np.asarray(self.probabilities))

    @property
    def nats(self) -> float:
        """The capacity in nats."""
        return self.bits * LN2

    @property
    def upper(self) -> float:
        """What no distribution of rates within the limits can exceed."""
        return self.bits + self.gap

    def _summary(self) -> list[str]:
        def show(values: Array) -> str:
            return np.array2string(values, 200, threshold=12, formatter={"all": "{:.4g}".format})

        return [
            f"Capacity: {self.bits:.7g} bits (at most {self.gap:.2g} below the optimum)",
            f"{len(self.levels):,} levels: {show(self.levels)}",
            f"Probabilities: {show(self.probabilities)}",
            *([] if self.converged else ["Did not converge"]),
        ]

"""The result of a search for the best encoder."""

import math
from dataclasses import dataclass

from .._core.results import Information, Result
from .._encoder import Encoder


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Result):
    """The best encoder that was found. Every amount is in bits.

    Attributes:
        encoder: The neuron or population.
        information: What it carries about the stimulus.
        gap: An upper bound on how much more any encoder within the limits could carry.
            Infinite where no finite bound is known.
        converged: False if the search stopped early.
        objective: The value of what a search that draws samples has maximised: the information, or
            its stand-in. None for a closed form or quadrature.
        notes: What was maximised, and anything else needed to read the result.
    """

    encoder: Encoder
    information: Information
    gap: float
    converged: bool
    objective: float | None = None
    notes: tuple[str, ...] = ()

    def _summary(self) -> list[str]:
        lines = [f"Optimum: {self.encoder!r}", *self.information._summary()]
        if math.isfinite(self.gap):
            lines.append(f"Gap: at most {self.gap:.3g} bits below the best possible")
        if self.objective not in (None, self.information.bits):
            lines.append(f"Objective (not the information): {self.objective:.4f} bits")
        return lines + list(self.notes) + ([] if self.converged else ["Did not converge"])

"""Responses as they come: with wild trials among them, or as counts in other units."""

from dataclasses import dataclass

import numpy as np

from .._core.checks import Array
from ..noise import Noise
from .trials import Link

_FEW_WILD, _TRIALS_PER_WILD = 3, 1000  # More wild trials than both allow are the noise's own tail.
_NEIGHBOURS = 5  # On each side in drive. A like response among them shows that one is real.
_EDGE = 3  # This many trials at each end of the drive may be all that shows a steep curve.
_ABSURD = 100  # Ranges of the other responses. No curve rises so far past its last trial.

_OFF_STEP = 0.45  # Rates rounded to whole Hz lie up to half a step from their lattice.
_MOST_SHIFTED_STEPS = 128  # Finer steps that do not start from 0 are a converter's, or rounding.
_OFF_ZERO = 0.15  # In steps: how well rounded rates show where their lattice starts.


@dataclass(frozen=True)
class Reading:
    """Responses as `origin` + `unit` × `values`, in the units of the `link` that suits them.

    Attributes:
        is_lattice: Whether the values are whole numbers from 0, and so may count spikes.
        uncounted: The count of the least response, if 0 as given is on the lattice and means none.
    """

    values: Array
    origin: float
    unit: float
    link: Link
    is_lattice: bool = False
    uncounted: int | None = None

    @classmethod
    def of(cls, responses: Array) -> "Reading":
        """Return a reading that no change of the responses' unit or origin alters."""
        levels, which, repeats = np.unique(responses, return_inverse=True, return_counts=True)
        may_count = len(levels) <= len(responses) / 2 or np.array_equal(levels, levels.round())
        if may_count and (found := _lattice(levels, repeats)):
            places, origin, step = found
            uncounted = round(origin / step)
            from_zero = uncounted >= 0 and abs(origin / step - uncounted) < _OFF_ZERO
            if from_zero or places[-1] <= _MOST_SHIFTED_STEPS:
                link = Link(True, has_ceiling=places[-1] == 1)
                if from_zero:  # The step that keeps the mean, where rounding has blurred it.
                    step = float(f"{levels @ repeats / ((places + uncounted) @ repeats):.12g}")
                    origin = uncounted * step
                return cls(
                    places[which], origin, step, link, True, uncounted if from_zero else None
                )
        # A least value that recurs is a floor, as in deconvolved or rectified signals.
        has_floor = bool(repeats[0] > max(_FEW_WILD, len(responses) / 100))
        origin, unit = float(levels[0] if has_floor else responses.mean()), float(np.ptp(levels))
        return cls((responses - origin) / unit, origin, unit, Link(has_floor))

    @classmethod
    def under(cls, noise: Noise, responses: Array) -> "Reading":
        """Return the reading that keeps the mean within what this noise allows."""
        low, high = noise.mean_range
        link = Link(bool(np.isfinite(low)), bool(np.isfinite([low, high]).all()))
        origin = low if link.has_floor else float(responses.mean())
        unit = high - low if link.has_ceiling else float(np.ptp(responses))
        return cls((responses - origin) / unit, origin, unit, link)

    def as_given(self, values: Array) -> Array:
        return self.origin + self.unit * values


def _lattice(levels: Array, repeats: Array) -> tuple[Array, float, float] | None:
    """Return the places of sorted `levels` on a lattice, with its origin and step, if any."""
    gaps = np.diff(levels)
    # Between two levels that both recur often, none can have been missed.
    sure = np.minimum(repeats[:-1], repeats[1:])
    chosen = gaps[sure >= sure.max() / 4]
    usual = chosen[chosen < 2.5 * chosen.min()].mean()
    for step in (usual, gaps.min()):
        places = np.append(0, np.cumsum(np.maximum(np.round(gaps / step), 1)))
        step, origin = np.polyfit(places, levels - levels[0], 1)
        misses = np.abs(levels - levels[0] - origin - step * places).max() / step
        if misses < _OFF_STEP:
            exact = misses < 1e-9
            step = float(f"{step:.12g}") if exact else step
            return places, float(levels[0] + (0 if exact else origin)), float(step)
    return None


def stragglers(responses: Array) -> Array:
    """Mark the few responses that lie further from the rest than the rest's whole range."""
    most = max(len(responses) // _TRIALS_PER_WILD, _FEW_WILD)
    order = np.sort(responses)
    low, high = order[most], order[-1 - most]
    if low == high:
        return np.zeros(len(responses), dtype=bool)
    for value in order[-most:]:
        high = value if value - high <= high - low else high
    for value in order[most - 1 :: -1]:
        low = value if low - value <= high - low else low
    return (responses < low) | (responses > high)


def wild(responses: Array, suspects: Array, drive: Array) -> Array:
    """Mark the `suspects` that nothing about their `drive` can account for."""
    order, usual = np.argsort(drive, kind="stable"), responses[~suspects]
    ranks, marked = np.argsort(order), suspects.copy()
    for trial in np.flatnonzero(suspects):
        rank, distance = ranks[trial], abs(responses[trial] - np.median(usual))
        around = order[max(rank - _NEIGHBOURS, 0) : rank + _NEIGHBOURS + 1]
        alike = np.abs(responses[around] - responses[trial]) < distance / 2
        at_edge = min(rank, len(order) - 1 - rank) < _EDGE and distance < _ABSURD * np.ptp(usual)
        marked[trial] = alike.sum() == 1 and not at_edge
    return marked

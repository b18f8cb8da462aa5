"""Where a recording and its fit do not support a ratio, say so."""

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from .._optimise.limits import Limits
from .model import Model
from .ratio import Evidence


def obstacle(model: Model, evidence: Evidence, given: dict[str, float]) -> str | None:
    """Say why the recording supports no ratio, if it does not."""
    missing = " and ".join(name for name in ("min_rate", "max_rate") if name not in given)
    flat = model.extreme(1) <= model.extreme(-1)
    if missing and (evidence.information.lower <= 0 or flat):
        return (
            "The information is not significant, so the recording does not show the neuron's "
            f"range of rates; give {missing}."
        )
    if evidence.saturated:
        return (
            "The responses are so precise that these few trials cannot show all of the "
            "information; record more."
        )
    return None


def check_against_recording(
    limits: Limits, given: dict[str, float], mean: float, evidence: Evidence
) -> None:
    """Refuse limits that leave out the recorded mean rate, or allow no information."""
    slack = 5 * evidence.rate_errors.std()
    for name, sign in (("min_rate", -1), ("max_rate", 1)):
        if name in given and sign * (mean - given[name]) > slack:
            raise InputError(
                f"{name} is {given[name]:g}, but the neuron's mean rate is {mean:.4g}; give rates "
                "in the responses' own units, per trial."
            )
    if limits.mean_rate <= limits.min_rate:
        raise InputError(
            f"The mean rate, {limits.mean_rate:.4g}, is not above min_rate, {limits.min_rate:.4g}, "
            "so the capacity is zero; lower min_rate."
        )


def misfit(model: Model, responses: Array) -> list[str]:
    """Say so if the responses scatter much more or less than the noise model does."""
    rates = model.fit.curve(model.drive)
    squares = (responses - model.noise.mean(rates)) ** 2
    excess = squares - model.noise.variance(rates)
    if abs(excess.mean()) <= 0.2 * squares.mean() + 4 * excess.std() / np.sqrt(len(excess)):
        return []
    share = squares.mean() / model.noise.variance(rates).mean()
    return [f"Responses vary {share:.2g} times as much around the curve as this noise would."]

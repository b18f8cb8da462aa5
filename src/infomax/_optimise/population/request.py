"""Check the arguments of `optimal_population`."""

import math
from typing import Any

import numpy as np

from ..._core import checks
from ..._core.checks import Array
from ..._core.errors import InputError
from ..._encoder import Encoder
from ...noise import as_noise
from ...stimuli import as_stimulus
from ...tuning import Curve, as_curve
from ..family import free_shape
from ..limits import limits_per_neuron
from .problem import Problem

_MOST_NEURONS, _MOST_INPUTS = 512, 4096
_SIGNS = {"on": 1, "off": -1, "1": 1, "-1": -1, "1.0": 1, "-1.0": -1, "none": 0}


def checked_problem(
    stimulus: object,
    n_neurons: object,
    noise: object,
    rates: tuple[object, object, object] | None,
    input_noise: Any,
    drive_noise: Any,
    polarity: object,
) -> Problem:
    """Return the problem. `rates` holds the least, greatest and mean rate, if they are limited."""
    count, model = checks.whole(n_neurons, "n_neurons"), as_noise(noise)
    law = as_stimulus(stimulus)
    if count > _MOST_NEURONS or law.dimension > _MOST_INPUTS:
        raise InputError(
            f"{count:,} neurons on {law.dimension:,} inputs are too many: the limits are "
            f"{_MOST_NEURONS:,} and {_MOST_INPUTS:,}. Give one sample to a row, or use fewer."
        )
    layout = np.ones((count, law.dimension))
    blank = Encoder(layout, noise=model, input_noise=input_noise, drive_noise=drive_noise)
    if model.is_correlated:
        raise InputError(
            "optimal_population needs output noise that is independent across neurons; give its "
            "deviations, and any shared part as input_noise."
        )
    if model.is_noiseless:
        raise InputError(
            "Without output noise, a limit on the rate limits nothing; give a small positive "
            "noise, or use im.ica, which solves the noiseless case."
        )
    limits = limits_per_neuron(model, count, *rates) if rates else ()
    signs = _checked_polarity(polarity, count)
    return Problem(law, model, limits, blank.input_noise, blank.drive_noise, signs)


def _checked_polarity(polarity: object, count: int) -> Array:
    names = [str(entry).lower() for entry in np.asarray(polarity, dtype=object).ravel()]
    if len(names) not in (1, count) or not set(names) <= _SIGNS.keys():
        raise InputError(
            f"polarity must be 'on', 'off', +1, −1 or None, for all neurons or as a list of "
            f"{count}, but is {polarity!r}."
        )
    return np.broadcast_to([_SIGNS[name] for name in names], count)


def checked_family(family: object) -> str | Curve | None:
    """Return the name of a family whose shape is free, or else the one shape that is asked for."""
    return None if family is None else free_shape(family) or as_curve(family)


def checked_image_shape(filters: object, shape: Any, inputs: int) -> tuple[int, int] | None:
    """Return the rows and columns that centre–surround filters lie on, or None for free ones."""
    if isinstance(filters, str):
        filters = filters.replace("center", "centre").replace("_", "-")
    free = checks.choice(filters, "filters", ("free", "centre-surround")) == "free"
    if shape is None and free:
        return None
    sides = (math.isqrt(inputs),) * 2 if shape is None else shape
    if np.shape(sides) == (2,):
        rows, columns = (checks.whole(side, "Each side of image_shape") for side in sides)
        if rows * columns == inputs:
            return None if free else (rows, columns)
    raise InputError(
        f"image_shape must be the rows and columns of the {inputs} inputs, but is {shape!r}."
    )

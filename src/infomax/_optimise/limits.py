"""Limits on a neuron's rate, without which information has no maximum."""

import math
from dataclasses import dataclass

import numpy as np

from .._core import checks
from .._core.errors import InputError
from .._core.results import Frozen
from ..noise import Noise


@dataclass(frozen=True, eq=False)
class Limits(Frozen):
    """Rates lie from `min_rate` to `max_rate`, and average at most `mean_rate`.

    An absent limit is infinite, but `max_rate` and `mean_rate` never both are.
    """

    min_rate: float
    max_rate: float
    mean_rate: float


def checked_limits(noise: Noise, min_rate: object, max_rate: object, mean_rate: object) -> Limits:
    """Return one neuron's limits, within the rates that `noise` allows."""
    floor, ceiling = noise.rate_range
    low = checks.number(min_rate, "min_rate")
    high, mean = upper_limit(max_rate, "max_rate"), upper_limit(mean_rate, "mean_rate")
    if not floor <= low < ceiling:
        raise InputError(
            f"min_rate is {low:g}, but {type(noise).__name__} noise needs rates from "
            f"{floor:g} to {ceiling:g}."
        )
    for name, value in (("max_rate", high), ("mean_rate", mean)):
        if value <= low:
            raise InputError(
                f"{name} ({value:g}) must be above min_rate ({low:g}), or the rate cannot vary; "
                f"raise {name} or lower min_rate."
            )
    high = min(high, ceiling)
    if high == mean == math.inf:
        raise InputError(
            "Without a limit on the rate, information has no maximum; "
            "give max_rate=, mean_rate= or both."
        )
    return Limits(low, high, mean if mean < high else math.inf)


def limits_per_neuron(
    noise: Noise, n_neurons: int, min_rate: object, max_rate: object, mean_rate: object
) -> tuple[Limits, ...]:
    """Return each neuron's limits, from values that are a number or one per neuron."""
    columns = []
    for name, value in (("min_rate", min_rate), ("max_rate", max_rate), ("mean_rate", mean_rate)):
        column = np.asarray(value, dtype=object)
        if column.shape not in ((), (1,), (n_neurons,)):
            raise InputError(
                f"{name} must be a number or one for each of {n_neurons} neurons, "
                f"but has shape {column.shape}."
            )
        columns.append(np.broadcast_to(column, n_neurons))
    return tuple(checked_limits(noise, *row) for row in zip(*columns, strict=True))


def upper_limit(value: object, name: str) -> float:
    """Return a checked number, or infinity for a limit that is absent or lifted."""
    absent = value is None or (isinstance(value, float | np.floating) and value == math.inf)
    return math.inf if absent else checks.number(value, name)

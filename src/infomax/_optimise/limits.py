"""Limits on a neuron's rate, without which information has no maximum, and how to meet them.

A rate's *cost* is its height above `min_rate`, and the *budget* is the most that it may average.
A search that overspends has one remedy for each thing that it may vary: `rescale` for a whole
curve, `tilt` for the probabilities of fixed rates, and `project` for rates of fixed probability.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._channel.averages import expectation
from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import HUGE, TINY, exp_floored
from .._core.results import Frozen
from .._encoder import Encoder
from .._measure.neuron.drive import blurred, drive_noise, drive_of
from ..noise import Noise
from ..stimuli import Discrete, Stimulus

MARGIN = 1e-13
"""`tilt` aims this share inside the budget, so that rounding cannot cross it."""

_POOLS = 20_000  # A tilt of five times as many rates starts from that of so many pools.
_DRAWS = 400_000  # For a mean rate that has no formula: its standard error is 0.16% of a deviation.
_MERGED = 1 / 8  # Drives within this share of their noise are merged, which keeps two moments.


@dataclass(frozen=True, eq=False)
class Limits(Frozen):
    """Rates lie from `min_rate` to `max_rate`, and average at most `mean_rate`.

    Each is a number, or for a population an array with one per neuron. An absent limit is
    infinite, but `max_rate` and `mean_rate` never both are.
    """

    min_rate: Any
    max_rate: Any
    mean_rate: Any

    @classmethod
    def of_population(cls, neurons: Sequence["Limits"]) -> Self:
        return cls(*np.array([(one.min_rate, one.max_rate, one.mean_rate) for one in neurons]).T)

    def neuron(self, index: int) -> "Limits":
        """Return the limits of one neuron of a population."""
        return Limits(*(float(limit[index]) for limit in self._fields().values()))

    @property
    def room(self) -> Any:
        """The highest cost."""
        return self.max_rate - self.min_rate

    @property
    def budget(self) -> Any:
        """The highest mean cost."""
        return self.mean_rate - self.min_rate

    def costs(self, rates: Array) -> Array:
        return np.maximum(rates - self.min_rate, 0)

    def spending(self, neuron: Encoder, stimulus: Stimulus) -> float:
        """Return the share of the budget that a neuron truly uses, erring upwards if at all.

        Input and drive noise are included. Samples are taken as they are, not as a density.
        """
        if self.budget == math.inf:
            return 0.0
        curve, sd = neuron.curves[0], drive_noise(neuron)

        def share(drive: Array) -> Array:
            return (curve(drive) - self.min_rate) / self.budget

        if not stimulus.as_samples and (found := drive_of(neuron, stimulus)):
            return sum(expectation(blurred(found[0], sd, 1e-10)[0], share, curve.breaks, 1e-11))
        if stimulus.as_samples:
            drives, doubt = neuron.drive(stimulus.as_samples.values)[:, 0], 0.0
        else:
            drives = neuron.drive(stimulus.sample(_DRAWS, rng=0))[:, 0]
            doubt = 3 * share(drives).std() / math.sqrt(_DRAWS)
        if not sd:
            return float(share(drives).mean() + doubt)
        return sum(expectation(_with_noise(drives, sd), share, curve.breaks, 1e-8)) + doubt

    def rescale(self, mean_cost: Any, highest_cost: float | None = None) -> Any:
        """Return the largest factor by which a curve with these costs may be scaled.

        Without a `highest_cost`, `max_rate` is left out.
        """
        by_room = math.inf if highest_cost is None else self.room / highest_cost
        return np.minimum(self.budget / np.maximum(mean_cost, 1 / HUGE), by_room)

    def tilt(self, probabilities: Array, rates: Array, spend_all: bool = False) -> Array:
        """Return `probabilities` × exp(−t × `rates`), normalised, within the budget.

        The rates rise. The tilt t is the least that serves, or with `spend_all` the one that meets
        the budget exactly.
        """
        probabilities = probabilities / probabilities.sum()
        if self.budget == math.inf:
            return probabilities
        costs, aim = self.costs(rates), self.budget * (1 - MARGIN)
        if probabilities @ costs > aim or (spend_all and costs[-1] > self.budget):
            costs /= aim
            return _tilted(probabilities, costs)[0]
        return probabilities

    def project(self, rates: Array, probabilities: Array, metric: Array, rising: bool) -> Array:
        """Return the rates within the limits for which Σ `metric` × change² is least."""
        from scipy.optimize import brentq, isotonic_regression

        # Each rate falls in this proportion as the price rises. At a price of 1 none costs a thing.
        fall = probabilities / metric
        fall *= ((rates - self.min_rate) / fall).max()

        def at(price: float) -> Array:
            moved = rates - price * fall
            moved = isotonic_regression(moved, weights=metric).x if rising else moved
            return moved.clip(self.min_rate, self.max_rate)

        def overspent(moved: Array) -> float:
            return float(probabilities @ (moved - self.min_rate) / self.budget) - 1

        if overspent(free := at(0)) <= 0:
            return free
        return at(brentq(lambda price: overspent(at(price)), 0, 1, xtol=1e-16, disp=False))


def _with_noise(drives: Array, sd: float) -> Stimulus:
    """Return the distribution of a sample plus noise. The scatter of merged ones joins that."""
    cell = np.unique(np.round(drives / (_MERGED * sd)), return_inverse=True)[1]
    counts = np.bincount(cell)
    centres = np.bincount(cell, drives) / counts
    sd = np.hypot(sd, (drives - centres[cell]).std())
    return blurred(Discrete(centres, counts), sd, 1e-8)[0]


def _tilted(probabilities: Array, costs: Array) -> tuple[Array, float]:
    """Return the tilted probabilities whose mean cost is 1, and the tilt, by Newton's method."""
    t, low, high = 0.0, -np.inf, np.inf
    if len(costs) > 5 * _POOLS:
        starts = np.arange(0, len(costs), len(costs) // _POOLS)
        pooled = np.add.reduceat(probabilities, starts)
        means = np.add.reduceat(probabilities * costs, starts) / pooled
        t = _tilted(pooled, means)[1] if means[0] < 1 < means[-1] else 0
    logs = np.log(np.maximum(probabilities, TINY))
    tilted, spent = np.empty((2, len(costs)))  # Fresh memory costs as much as the sums on it.
    for _ in range(200):
        np.subtract(logs, np.multiply(t, costs, out=tilted), out=tilted)
        tilted -= tilted.max()
        tilted = exp_floored(tilted)
        tilted /= tilted.sum()
        np.multiply(tilted, costs, out=spent)
        mean = spent.sum()  # Unlike a dot product, this keeps its digits over millions of terms.
        if abs(mean - 1) < MARGIN / 2:
            break
        low, high = (low, t) if mean < 1 else (t, high)
        # The floor on the variance limits the step where one rate has nearly all the probability.
        t += np.log(mean) * mean / max(spent @ costs - mean**2, 1e-3 * mean**2)
        if not low < t < high:
            t = (low + high) / 2
    return tilted, t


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
    if not noise.is_additive:
        _check_position(noise, low, "a min_rate above")
        if high < math.inf:
            _check_position(noise, high, "a max_rate below")
    return Limits(low, high, mean if mean < high else math.inf)


def _check_position(noise: Noise, rate: float, remedy: str) -> None:
    """Refuse a limit that lies infinitely many noise deviations from the other rates."""
    with np.errstate(all="ignore"):
        position = noise.stabilise(np.array(rate))
    name = type(noise).__name__
    if np.isnan(position).any():
        raise InputError(f"{name} noise is not defined at a rate of {rate:g}; give {remedy} that.")
    if np.isinf(position).any():
        raise InputError(
            f"{name} noise shrinks so fast towards a rate of {rate:g} that infinitely many rates "
            f"near it can be told apart, so information has no maximum; give {remedy} {rate:g}."
        )


def population_limits(
    noise: Noise,
    n_neurons: int,
    min_rate: object,
    max_rate: object,
    mean_rate: object,
    total_rate: object,
) -> tuple[Limits, float]:
    """Return each neuron's limits, and the budget that they share: infinite if it cannot bind.

    The first three rates are a number, or one per neuron.
    """
    columns = []
    for name, value in (("min_rate", min_rate), ("max_rate", max_rate), ("mean_rate", mean_rate)):
        column = np.asarray(value, dtype=object)
        if column.shape not in ((), (1,), (n_neurons,)):
            raise InputError(
                f"{name} must be a number or one for each of {n_neurons} neurons, "
                f"but has shape {column.shape}."
            )
        columns.append(np.broadcast_to(column, n_neurons))
    lows = np.array([checks.number(low, "min_rate") for low in columns[0]])
    total = upper_limit(total_rate, "total_rate")
    if (budget := total - float(lows.sum())) <= 0:
        raise InputError(
            f"total_rate ({total:g}) must be above the sum of the neurons' min_rate "
            f"({lows.sum():g}), or no rate can vary; raise total_rate or lower min_rate."
        )
    means = np.minimum([upper_limit(mean, "mean_rate") for mean in columns[2]], lows + budget)
    rows = zip(lows, columns[1], means, strict=True)
    each = [checked_limits(noise.neuron(index), *row) for index, row in enumerate(rows)]
    limits = Limits.of_population(each)
    binds = n_neurons > 1 and np.minimum(limits.budget, limits.room).sum() > budget
    if binds:  # Every mean is then limited, even where `max_rate` is the lower.
        limits = Limits(limits.min_rate, limits.max_rate, means)
    return limits, budget if binds else math.inf


def upper_limit(value: object, name: str) -> float:
    """Return a checked number, or infinity for a limit that is absent or lifted."""
    absent = value is None or (isinstance(value, float | np.floating) and value == math.inf)
    return math.inf if absent else checks.number(value, name)

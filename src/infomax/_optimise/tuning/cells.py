"""A quick stand-in for the information, with its gradient: the curve held constant on cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from ..._core.checks import Array
from ...noise import Gaussian
from ...stimuli import Stimulus
from ..capacity.channel import Channel
from .task import Task

_PER_DEVIATION = 1.5  # Cells for each noise deviation of the range.
_WIDE = 150  # In noise deviations.
_OFFSETS = np.arange(-14, 15)  # The responses near a position, in half deviations.
_APART = 200  # With this many noise deviations for each atom, none is ever confused.


def _most_cells(blur: float) -> int:
    return 500 if blur else 3000


def evenly(law: Stimulus, count: int) -> Array:
    """Return `count` evenly spaced values across all but the far tails."""
    low, high = law.ppf(np.array([0.0013, 0.9987]))
    return np.linspace(low, high, count)


def cuts_of(law: Stimulus, count: int, also: Array | None = None) -> Array:
    """Return the last value of each but the last of about `count` cells.

    Cells are equally likely, but finer in the tails, and any heavier atom has one to itself.
    `also` lists further cumulative probabilities at which to cut.
    """
    values, mass = (law.atoms[0][:, 0], law.atoms[1])
    if law.is_discrete and len(values) <= 2 * count:
        return values[:-1]
    tails = np.geomspace(1e-7, 2 / count, count // 12)
    levels = np.r_[tails, np.arange(3, count - 2) / count, 1 - tails, () if also is None else also]
    heavy = values[mass > 1 / count]
    cuts = np.unique(np.r_[law.ppf(levels), heavy, np.nextafter(heavy, -np.inf)])
    below = law.cdf(cuts)
    return cuts[(np.diff(below, prepend=0) > 1e-12) & (below < 1 - 1e-12)]


def thresholds_after(law: Stimulus, cuts: Array) -> Array:
    """Return thresholds that part `cuts` from all higher values: midway, if the law is discrete."""
    after = np.nextafter(cuts, np.inf)
    if not law.is_discrete:
        return after
    values = law.atoms[0][:, 0]
    above = np.searchsorted(values, cuts, side="right").clip(1, len(values) - 1)
    return np.maximum(values[above - 1] / 2 + values[above] / 2, after)


def _points(law: Stimulus, cuts: Array) -> tuple[Array, Array]:
    """Return the median and the probability of each cell that is not empty."""
    if law.is_discrete and len((found := (law.atoms[0][:, 0], law.atoms[1]))[0]) <= len(cuts) + 1:
        return found
    edges = np.r_[0, law.cdf(cuts), 1]
    mass = np.diff(edges)
    return law.ppf((edges[:-1] + mass / 2)[mass > 1e-13]), mass[mass > 1e-13]


@dataclass(frozen=True)
class Cells:
    """The cells into which `cuts` divide what reaches the curve, after noise of size `blur`."""

    task: Task
    cuts: Array
    values: Array
    inputs: Array
    input_mass: Array
    blur: float

    @classmethod
    def of(cls, task: Task, law: Stimulus, blur: float, also: Array | None = None) -> "Cells":
        """Divide `law`, the stimulus of `task` after noise of size `blur`."""
        count = int(np.clip(_PER_DEVIATION * task.width, 150 if blur else 300, _most_cells(blur)))
        if blur:  # Steps belong between the modes, where equally likely cells would be wide.
            also = np.r_[law.cdf(evenly(law, 100)), () if also is None else also]
        cuts = cuts_of(law, count, also)
        points = _points(law, cuts)
        return cls(task, cuts, points[0], *(_points(task.law, cuts) if blur else points), blur)

    @cached_property
    def transfer(self) -> Array:
        """The chance that each of `inputs`, with its noise, lands in each cell."""
        below = ndtr((self.cuts - self.inputs[:, None]) / self.blur)
        chances = np.diff(below, prepend=0, append=1, axis=1)
        return np.where(chances > 1e-30, chances, 0)

    @cached_property
    def mass(self) -> Array:
        """The probability of each cell."""
        return np.maximum(self.input_mass @ self.transfer, 1e-13) if self.blur else self.input_mass

    def spending(self, rates: Array) -> float:
        """Return the share of the mean limit, counted from `min_rate`, that `rates` use."""
        limits = self.task.limits
        return float(self.mass @ (rates - limits.min_rate) / (limits.mean_rate - limits.min_rate))


class Score:
    """The information that cells carry, given the rate of each.

    If the range is too wide for the cells, it is the information under `squeeze` times the signal.
    """

    def __init__(self, task: Task, cells: Cells) -> None:
        self.noise, count = task.noise, len(cells.values)
        low, width = float(task.noise.stabilise(np.array(task.limits.min_rate))), task.width
        exact = task.law.is_discrete and not cells.blur and len(task.law.atoms[0][:, 0]) == count
        widest = _APART * count if exact else _most_cells(cells.blur) / _PER_DEVIATION
        self.squeeze = min(widest / width, 1)
        self.channel = None
        if cells.blur or width < _WIDE:
            model = task.noise if self.squeeze == 1 else Gaussian(1.0)
            self.channel = Channel(model, low * self.squeeze, (low + width) * self.squeeze, 0.5)
        self.work = count * len(self.channel.responses if self.channel else _OFFSETS)
        # Where the noise vanishes, as for a count of 0, the gradient is taken just inside.
        silent = task.noise.variance(np.array([task.limits.min_rate, task.top])) == 0
        inset = 1e-5 * min(width, 1) * silent
        self.ends = low + inset[0], low + width - inset[1]

    def __call__(self, cells: Cells, rates: Array) -> tuple[float, Array]:
        """Return the information in nats, and its gradient in `rates`."""
        positions = self.noise.stabilise(rates).clip(*self.ends)
        if self.channel:
            nats, slopes = _on_table(self.channel, cells, self.squeeze * positions)
        else:
            nats, slopes = _on_bands(cells.mass, self.squeeze * (positions - self.ends[0]))
        return float(nats), self.squeeze * slopes * self.stretch(positions)

    def stretch(self, positions: Array) -> Array:
        """Return noise deviations per unit of rate."""
        return np.sqrt(self.noise.fisher(self.noise.unstabilise(positions)))


def _on_table(channel: Channel, cells: Cells, positions: Array) -> tuple[float, Array]:
    """Return the information and its gradient in `positions`, from every response to each."""
    distinct, which = np.unique(positions, return_inverse=True)
    rows = channel.rows(distinct)
    moving = rows.mass * channel.scores(rows.rates)
    if cells.blur:
        given = cells.transfer @ rows.mass[which]
        ratios = np.log(given / (cells.input_mass @ given)) * cells.input_mass[:, None]
        return float(np.vdot(given, ratios)), np.vecdot(moving[which], cells.transfer.T @ ratios)
    mass = np.bincount(which, cells.mass)
    ratios = rows.log_density - np.log(mass @ rows.mass / channel.weights)
    return mass @ np.vecdot(rows.mass, ratios), cells.mass * np.vecdot(moving, ratios)[which]


def _on_bands(mass: Array, positions: Array) -> tuple[float, Array]:
    """Return the same from nearby responses alone: on a wide range, all noise is near Gaussian."""
    index = np.round(2 * positions).astype(int)[:, None] + _OFFSETS
    scores = index / 2 - positions[:, None]
    rows = np.exp(-(scores**2) / 2) * (mass[:, None] / np.sqrt(2 * np.pi))
    index -= _OFFSETS[0]
    density = np.bincount(index.ravel(), rows.ravel())
    logs = np.log(np.maximum(density, 1e-300))
    nats = -(density @ logs + np.log(2 * np.pi * np.e)) / 2
    return nats, -np.vecdot(rows * scores, logs[index]) / 2

"""What a search for one rising curve is given, and how a curve is judged: truly, or on cells.

`Task.nats` is the true information. `Score` holds the curve constant on each of some `Cells`, which
is far quicker and has a gradient.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..._channel.cells import EMPTY, cell_nodes, even_cuts, quantile_cuts, through_noise
from ..._channel.nodes import Nodes
from ..._channel.tables import (
    RESPONSE_STEP,
    RESPONSE_TAIL,
    ResponseGrid,
    ResponseTable,
    discrete_information,
)
from ..._core.checks import Array
from ..._core.numerics import TINY
from ..._encoder import Encoder
from ..._measure.neuron.drive import blurred
from ..._measure.neuron.information import Neuron
from ...noise import Gaussian, Noise
from ...stimuli import Mixture, Stimulus
from ...tuning import Curve
from ..capacity import span, useful_top
from ..limits import Limits

# These trade time against how near the curve that is best on cells comes to the truly best one.
_PER_DEVIATION = 1.5  # Cells for each noise deviation of the range,
_CELLS, _BLURRED_CELLS = (300, 3000), (150, 500)  # within these numbers. A blur costs their square.
_WIDE = 150  # In noise deviations. Beyond this, only the responses near each rate are summed:
_BAND = np.arange(-12, 13)  # those within six deviations, which leave out 1e-9 of a Gaussian.
_APART = 200  # With this many noise deviations for each atom, none is ever confused.


class Found(NamedTuple):
    """The rate is `curve`(`gain` × x + `bias`)."""

    curve: Curve
    gain: float = 1.0
    bias: float = 0.0
    converged: bool = True


@dataclass(frozen=True)
class Task:
    """A stimulus of one dimension, already reflected if the curve is to fall, and its neuron."""

    stimulus: Stimulus
    noise: Noise
    limits: Limits
    input_noise: float
    drive_noise: float

    @cached_property
    def law(self) -> Stimulus:
        """The stimulus as `information` reads it, with any samples replaced by their estimate."""
        return Mixture.of(self.stimulus.parts())

    def blur(self, gain: float = 1.0) -> float:
        """Return the deviation of the noise ahead of the curve, in the stimulus's units."""
        return float(np.hypot(self.input_noise, self.drive_noise / gain))

    @cached_property
    def noisy_law(self) -> Stimulus:
        """What a curve with a gain of 1 receives."""
        return blurred(self.law, self.blur(), 1e-10)[0]

    @cached_property
    def top(self) -> float:
        """The highest rate that is of any real use."""
        return useful_top(self.noise, self.limits, 1e-3)

    @cached_property
    def width(self) -> float:
        """The useful range of rates, in noise deviations."""
        return span(self.noise, self.limits.min_rate, self.top)

    @cached_property
    def useful_limits(self) -> Limits:
        """The limits, with `top` as the highest rate."""
        return replace(self.limits, max_rate=self.top)

    def encoder(self, found: Found, sign: int = 1) -> Encoder:
        """Return the neuron, for the stimulus before it was multiplied by `sign`."""
        return Encoder(
            sign * found.gain,
            found.curve,
            noise=self.noise,
            bias=found.bias,
            input_noise=self.input_noise,
            drive_noise=self.drive_noise,
        )

    def nats(self, found: Found) -> float:
        """Return the true information."""
        drive = self.law.project(found.gain, found.bias)
        assert drive is not None
        return Neuron(self.encoder(found), drive, 1e-7 if self.blur() else 1e-9).information()[0]

    def spending(self, found: Found) -> float:
        """Return the share of the budget that `found` uses."""
        if self.limits.budget == np.inf:
            return 0.0
        if self.blur() and self.blur(found.gain) == self.blur():  # Spares blurring the law again.
            quiet = replace(self, input_noise=0, drive_noise=0)
            return self.limits.spending(quiet.encoder(found), self.noisy_law)
        return self.limits.spending(self.encoder(found), self.law)

    def within_budget(self, found: Found) -> Found:
        """Scale the rates towards `min_rate` until their mean is within its limit."""
        limits, curve, used = self.limits, found.curve, self.spending(found)
        if not self.blur():  # The limit holds on the samples themselves, too.
            for share, samples in self.stimulus.sampled():
                used = max(used, share * limits.spending(self.encoder(found), samples))
        if used <= 1:
            return found
        factor = (1 - 1e-12) * limits.rescale(used * limits.budget)
        baseline = limits.min_rate + factor * (curve.baseline - limits.min_rate)
        scaled = replace(curve, amplitude=factor * curve.amplitude, baseline=baseline)
        return found._replace(curve=scaled)


@dataclass(frozen=True)
class Cells:
    """The cells into which `cuts` divide what reaches the curve, after noise of size `blur`.

    `values` stand for the cells, and `clean` for the stimulus before the noise.
    """

    task: Task
    cuts: Array
    values: Array
    clean: Nodes
    blur: float

    @classmethod
    def of(cls, task: Task, law: Stimulus, blur: float, also: ArrayLike = ()) -> "Cells":
        """Divide `law`, the stimulus of `task` after noise of size `blur`."""
        count = int(np.clip(_PER_DEVIATION * task.width, *(_BLURRED_CELLS if blur else _CELLS)))
        if blur:  # Steps belong between the modes, where equally likely cells would be wide.
            also = np.r_[law.cdf(even_cuts(law, 100)), also]
        cuts = quantile_cuts(law, count, also)
        nodes = cell_nodes(law, cuts)
        clean = cell_nodes(task.law, cuts) if blur else nodes
        return cls(task, cuts, nodes.points[:, 0], clean, blur)

    @cached_property
    def nodes(self) -> Nodes:
        if not self.blur:
            return self.clean
        return through_noise(self.clean, self.blur, self.cuts, self.values[:, None])

    @cached_property
    def mass(self) -> Array:
        """The probability of each cell."""
        return np.maximum(self.nodes.point_weights, EMPTY) if self.blur else self.nodes.weights

    def spending(self, rates: Array) -> float:
        """Return the share of the budget that these rates of the cells use."""
        return float(self.mass @ self.task.limits.costs(rates) / self.task.limits.budget)


class Score:
    """The information that cells carry, given the rate of each.

    On a wide range, any noise is taken to be Gaussian in the position. If the range is too wide for
    the cells, the score is the information under `squeeze` times the signal.

    Attributes:
        ends: The least and greatest positions.
        is_banded: Whether only the responses near each rate are summed.
        work: The likelihoods that one evaluation takes.
    """

    def __init__(self, task: Task, cells: Cells) -> None:
        self.noise, count = task.noise, len(cells.values)
        low, width = float(task.noise.stabilise(np.array(task.limits.min_rate))), task.width
        exact = task.law.is_discrete and not cells.blur and len(task.law.atoms[1]) == count
        most_cells = (_BLURRED_CELLS if cells.blur else _CELLS)[1]
        self.squeeze = min((_APART * count if exact else most_cells / _PER_DEVIATION) / width, 1)
        self.is_banded = width >= _WIDE and not cells.blur
        # Where the noise vanishes, as for a count of 0, the gradient is taken just inside.
        silent = task.noise.variance(np.array([task.limits.min_rate, task.top])) == 0
        inset = np.where(silent, 1e-5 * min(width, 1), 0)
        self.ends = low + inset[0], low + width - inset[1]

        model = Gaussian(1.0) if self.is_banded or self.squeeze < 1 else task.noise
        spanning = self.squeeze * np.linspace(low, low + width, int(self.squeeze * width / 2) + 2)
        self._grid = ResponseGrid(model, model.unstabilise(spanning), RESPONSE_STEP, RESPONSE_TAIL)
        self.work = count * len(_BAND if self.is_banded else self._grid.responses)

    def __call__(self, cells: Cells, rates: Array) -> tuple[float, Array]:
        """Return the information in nats, and its gradient in `rates`."""
        positions = self.noise.stabilise(rates).clip(*self.ends)
        summed = self._on_bands if self.is_banded else self._on_table
        nats, slopes = summed(cells.nodes, self.squeeze * positions)
        return float(nats), self.squeeze * slopes * self.stretch(positions)

    def stretch(self, positions: Array) -> Array:
        """Return noise deviations per unit of rate."""
        return np.sqrt(self.noise.fisher(self.noise.unstabilise(positions)))

    def _on_table(self, nodes: Nodes, positions: Array) -> tuple[float, Array]:
        """Return the information and its gradient in `positions`, from every response to each."""
        grid = self._grid
        begins = np.ones(len(positions), bool)  # Cells that share a rate are mostly neighbours.
        np.not_equal(positions[1:], positions[:-1], out=begins[1:])
        distinct, which = positions[begins], begins.cumsum() - 1
        table = grid.table(grid.noise.unstabilise(distinct))
        mass_slopes = grid.scores(table.rates)
        mass_slopes *= table.mass
        if nodes.kernel is not None:
            likelihood, mass_slopes = table.mass[which].T, mass_slopes[which]
            del table  # Its memory serves what follows, which is a fifth quicker on large tables.
            found = discrete_information(nodes, likelihood)
            return found.nats, np.vecdot(mass_slopes, found.gradient().T)
        mass = np.bincount(which, nodes.weights)
        log_marginal = np.log(mass @ table.mass / grid.weights)
        slopes = table._replace(mass=mass_slopes).divergences(log_marginal)
        return float(mass @ table.divergences(log_marginal)), nodes.weights * slopes[which]

    def _on_bands(self, nodes: Nodes, positions: Array) -> tuple[float, Array]:
        """Return the same from nearby responses alone. Those of unit Gaussian noise are even."""
        grid, column = self._grid, positions[:, None]
        near = np.rint((column - grid.responses[0]) / RESPONSE_STEP).astype(int) + _BAND
        scores = grid.responses[near] - column
        logs = grid.noise.log_likelihood(scores, np.zeros(1))
        table = ResponseTable(positions, np.exp(logs) * RESPONSE_STEP, logs)
        marginal = np.bincount(near.ravel(), (table.mass * nodes.weights[:, None]).ravel())
        log_marginal = np.log(marginal / RESPONSE_STEP + TINY)[near]
        slopes = table._replace(mass=table.mass * scores).divergences(log_marginal)
        return float(nodes.weights @ table.divergences(log_marginal)), nodes.weights * slopes

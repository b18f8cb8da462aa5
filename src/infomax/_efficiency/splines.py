"""A smooth mean response over one, two or three drives: a penalised spline.

Trials are pooled in the cells of a grid, so the spline costs the same for any number of them. Its
penalty is the one of greatest marginal likelihood, by MacKay's rule.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np

from .._core.checks import Array
from .._core.numerics import TINY
from .inputs import along_axes
from .trials import FITS, FOLDS, FoldedTrials

_CELLS = {1: 512, 2: 96, 3: 32}  # To an axis, by dimension: three or more to the finest span.
_SPANS = {1: (16, 40, 40, 40), 2: (8, 15, 27), 3: (4, 8)}  # Each next one is tried if that helps.
_BAND = np.arange(-3, 4)  # A cubic B-spline overlaps those this many places away.
_ANCHOR = 0.03  # A faint penalty on slope keeps the coordinate finite where no spike ever falls.
_STRENGTHS = 1e-4, 1e9  # Of the penalty: from none to a straight line.
_LONGEST_MOVE = 2.0  # Of the coordinate in one round. Newton's method overshoots near a rate of 0.
_CELLS_PER_CHECK = 8  # This makes four groups to a span at first.
_FEW_TRIALS = 4  # At an end of the drive. A spline only extrapolates there.
_MOST_ROUNDS = 25
_SETTLED = 0.25  # A gain in log-likelihood: half of what one parameter gains by chance.


@dataclass(frozen=True)
class Axis:
    """Cells along one drive, and the spline's `knots` among them, counted in cells.

    Cells are even in arcsinh((drive − `centre`) / `spread`), from `first` on in steps of `step`,
    so that outliers take few. On a circle they are even in the drive, and `spread` is None.
    """

    centre: float
    spread: float | None
    first: float
    step: float
    cells: int
    knots: Array

    @classmethod
    def over(cls, drives: Array, period: float | None, cells: int, spans: int) -> Self:
        knots = np.linspace(0, cells - (period is None), spans + 1)
        if period is not None:
            return cls(0.0, None, 0.0, period / cells, cells, knots)
        low, centre, high = np.quantile(drives[-1, :: drives.shape[1] // 2000 + 1], [0.1, 0.5, 0.9])
        ends = np.array([drives.min(), drives.max()]) - centre
        spread = 2 * (min(high - centre, centre - low) or high - low or np.ptp(ends) or 1)
        first, last = np.arcsinh(ends / spread)
        return cls(centre, spread, first, (last - first or 1) / (cells - 1), cells, knots)

    @property
    def is_circular(self) -> bool:
        return self.spread is None

    @cached_property
    def nodes(self) -> Array:
        """The drive at the middle of each cell."""
        even = self.first + self.step * np.arange(self.cells)
        return even if self.spread is None else self.centre + self.spread * np.sinh(even)

    def locate(self, drives: Array) -> tuple[Array, Array]:
        """Return each drive's cell, and its distance from that cell's middle in cells."""
        if self.spread is None:
            places = (drives / self.step + 0.5) % self.cells - 0.5
        else:
            places = drives - self.centre
            places *= 1 / self.spread
            np.arcsinh(places, out=places)
            places -= self.first
            places *= 1 / self.step
            np.clip(places, 0, self.cells - 1, out=places)
        nearest = np.minimum(np.rint(places), self.cells - 1)
        places -= nearest
        return nearest.astype(np.intp), places

    def following(self, density: Array) -> Self:
        """Return the axis with as many knots, or fewer, laid in proportion to `density`."""
        if self.is_circular:
            return self
        shares = np.cumsum(density) - density / 2
        marks = np.linspace(shares[0], shares[-1], len(self.knots))
        return replace(self, knots=np.unique(np.interp(marks, shares, range(self.cells)).round()))

    @cached_property
    def _padded_knots(self) -> Array:
        if self.is_circular:
            return self.knots[1] * np.arange(-3, len(self.knots) + 3)
        return np.r_[[self.knots[0]] * 3, self.knots, [self.knots[-1]] * 3]

    @cached_property
    def basis(self) -> Array:
        """Cells × B-splines."""
        from scipy.interpolate import BSpline

        count = len(self.knots) + 2
        wrapped = np.arange(count) % (count - 3 * self.is_circular)
        splines = BSpline.construct_fast(self._padded_knots, np.eye(wrapped.max() + 1)[wrapped], 3)
        return splines(np.arange(self.cells))

    @cached_property
    def partners(self) -> Array:
        """The B-splines that each one overlaps, in a column for each."""
        count = self.basis.shape[1]
        return (np.arange(count) + _BAND[:, None]) % count

    @cached_property
    def products(self) -> Array:
        """The products of each B-spline with its partners, in a column for each cell."""
        splines = np.ascontiguousarray(self.basis.T)
        products = splines[self.partners]
        products *= splines
        return products.reshape(-1, self.cells)

    @cached_property
    def penalties(self) -> tuple[Array, Array]:
        """On slopes, and on their changes, each measured over the local spacing of the knots."""
        unit = np.eye(self.basis.shape[1])
        if self.is_circular:
            steps = np.roll(unit, 1, axis=0) - unit
            bends = steps @ steps
        else:
            steps, gaps = np.diff(unit, axis=0), self._padded_knots[4:-1] - self._padded_knots[1:-4]
            bends = np.diff(steps / gaps[:, None], axis=0) / (1 / gaps[:-1] + 1 / gaps[1:])[:, None]
        return steps.T @ steps, bends.T @ bends


@dataclass(frozen=True)
class Grid:
    """The cells of all `axes` together, flattened, at one `level` of detail."""

    axes: tuple[Axis, ...]
    level: int

    @classmethod
    def over(cls, drives: Array, periods: list[float | None], level: int) -> Self:
        count = len(periods)
        axes = []
        for index, period in enumerate(periods):
            spans = _SPANS[count][level] + 3 * (period is not None)  # As many B-splines either way.
            axes.append(Axis.over(drives[:, index], period, _CELLS[count], spans))
        return cls(tuple(axes), level)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.cells for axis in self.axes)

    def locate(self, drives: Array) -> tuple[Array, list[Array]]:
        """Return the cell of each trial in each fit, and its offset along each axis."""
        cells, offset = self.axes[0].locate(drives[:, 0])
        offsets = [offset]
        for index, axis in enumerate(self.axes[1:], start=1):
            inner, offset = axis.locate(drives[:, index])
            cells = cells * axis.cells + inner
            offsets.append(offset)
        return cells, offsets

    def slopes(self, table: Array) -> list[Array]:
        """Return the change in a table of fits × cells over one cell, along each axis."""
        table, found = table.reshape(-1, *self.shape), []
        for index, axis in enumerate(self.axes, start=1):
            order = np.arange(axis.cells)
            after, before = (
                table.take(order + step, index, mode="wrap" if axis.is_circular else "clip")
                for step in (1, -1)
            )
            found.append((after - before).reshape(len(table), -1) / 2)
        return found

    @cached_property
    def band(self) -> tuple[Array, Array]:
        """The rows and columns at which the spline's curvature is not zero."""
        rows = columns = np.zeros(1, dtype=int)
        for axis in self.axes:
            count = axis.basis.shape[1]
            rows = np.add.outer(rows * count, np.tile(np.arange(count), len(_BAND))).ravel()
            columns = np.add.outer(columns * count, axis.partners).ravel()
        return rows, columns

    @cached_property
    def penalties(self) -> tuple[Array, Array, int]:
        """The anchor, the penalty on roughness, and that penalty's rank."""
        units = [np.eye(axis.basis.shape[1]) for axis in self.axes]
        slopes, bends = (
            reduce(
                np.add,
                (
                    reduce(np.kron, [*units[:index], axis.penalties[kind], *units[index + 1 :]])
                    for index, axis in enumerate(self.axes)
                ),
            )
            for kind in (0, 1)
        )
        free = math.prod(1 if axis.is_circular else 2 for axis in self.axes)
        return _ANCHOR * slopes, bends, len(bends) - free


class Located(NamedTuple):
    """Trials in a grid. A first axis of length 1 stands for drives that all fits share."""

    cells: Array
    offsets: list[Array]

    def pool(self, trials: FoldedTrials, count: int) -> Array:
        """Return the weight, weighted response and weighted offsets in each cell of each fit."""
        if len(self.cells) > 1:
            index, weights = self.in_tables(count).ravel(), trials.seen
        else:
            index, weights = self.cells[0] + count * trials.folds.fold, trials.weights
        terms = [weights, weights * trials.responses, *(weights * each for each in self.offsets)]
        sums = np.array([np.bincount(index, term.ravel(), FITS * count) for term in terms])
        sums = sums.reshape(-1, FITS, count)
        return sums if len(self.cells) > 1 else sums.sum(axis=1, keepdims=True) - sums

    def in_tables(self, count: int) -> Array:
        """Return each trial's place in the flattened tables of all fits."""
        return self.cells + count * np.arange(FITS)[:, None]


@dataclass(frozen=True)
class SplineFit:
    """A spline that has been fitted to trials.

    Attributes:
        grid: Where it is tabulated.
        trials: What it was fitted to.
        located: Where those trials lie.
        sizes: Their summed weights, as fits × cells.
        coefficients: Of the B-splines, in each fit.
        strength: Of the penalty on roughness.
        parameters: Their effective number.
        covariance: Of the coefficients of the fit to all trials.
        means: The mean response, as fits × cells.
        is_monotone: Whether `means` were made to run one way.
    """

    grid: Grid
    trials: FoldedTrials
    located: Located
    sizes: Array
    coefficients: Array
    strength: float
    parameters: float
    covariance: Array
    means: Array
    is_monotone: bool = False

    @classmethod
    def of(
        cls, drives: Array, trials: FoldedTrials, periods: list[float | None], level: int = 0
    ) -> Self:
        """Fit a spline to `drives` of fits × axes × trials."""
        grid = Grid.over(drives, periods, level)
        if len(periods) == 1:
            cells = grid.axes[0].locate(drives[-1, 0])[0]
            grid = replace(grid, axes=(grid.axes[0].following(_blend(cells, grid)),))
        return cls._fitted(grid, drives, trials, None)

    def refitted(self, drives: Array, trials: FoldedTrials) -> Self:
        """Return the same spline, fitted to these drives or trials."""
        fit = self._fitted(self.grid, drives, trials, (self.coefficients, self.strength))
        return fit.monotone() if self.is_monotone else fit

    @cached_property
    def may_miss_detail(self) -> bool:
        """Whether more knots are worth a try: along one drive, if χ² shows a misfit."""
        groups = self.located.cells[-1] // _CELLS_PER_CHECK
        return len(self.grid.axes) > 1 or self.trials.shows_misfit(
            self.fitted, groups, self.parameters
        )

    def finer(self, drives: Array) -> Self | None:
        """Return a spline with more knots, which along one drive crowd where this one is steep."""
        old, level = self.grid, self.grid.level + 1
        if level == len(_SPANS[len(old.axes)]) or not self.may_miss_detail:
            return None
        periods = [axis.step * axis.cells if axis.is_circular else None for axis in old.axes]
        grid = Grid.over(drives, periods, level)
        means = self.means[-1]
        if len(periods) == 1:
            (axis,), link = grid.axes, self.trials.link
            means = link.inside(np.interp(axis.nodes, old.axes[0].nodes, means))
            crowding = np.interp(axis.nodes, old.axes[0].nodes, self.sizes[-1] > 0)
            rises = np.abs(np.gradient(means)) / np.sqrt(link.variance(means)) * crowding
            density = _blend(axis.locate(drives[-1, 0])[0], grid) + rises / (rises.sum() + TINY)
            grid = replace(grid, axes=(axis.following(density),))
        # Each B-spline starts from the old fit's average over it.
        averages = [(axis.basis / axis.basis.sum(axis=0)).T for axis in grid.axes]
        start = np.tile(along_axes(averages, self.trials.link.coordinate(means)), (FITS, 1))
        fit = self._fitted(grid, drives, self.trials, (start, self.strength))
        return fit.monotone() if self.is_monotone else fit

    @classmethod
    def _fitted(
        cls, grid: Grid, drives: Array, trials: FoldedTrials, start: tuple[Array, float] | None
    ) -> Self:
        located, link = Located(*grid.locate(drives)), trials.link
        sizes, sums, *shifts = located.pool(trials, math.prod(grid.shape))
        sizes = np.maximum(sizes, 0)
        offsets = [shift / (sizes + 1e-9) for shift in shifts]
        bases, (anchor, roughness, rank) = [axis.basis for axis in grid.axes], grid.penalties
        flat = np.full((FITS, len(anchor)), link.coordinate(np.array(trials.mean)))
        coefficients, strength = start or (flat, 1.0)
        squares, count = trials.weights @ trials.responses**2, len(trials.responses)
        curvature = np.zeros((FITS, *anchor.shape))
        parameters = 1.0
        for _ in range(_MOST_ROUNDS):
            coordinates = along_axes(bases, coefficients)
            slopes = grid.slopes(coordinates)
            means = link.mean(coordinates + sum(map(np.multiply, slopes, offsets)))
            weights = sizes * link.variance(means)
            misses = squares - means[-1] @ (2 * sums[-1] - sizes[-1] * means[-1])
            expected = weights[-1].sum() / sizes[-1].sum() * max(count - parameters, count / 2)
            dispersion = trials.clustering * max(misses / expected, 1e-12)
            bands = along_axes([axis.products for axis in grid.axes], weights / dispersion)
            curvature[:, *grid.band] = bands
            pull = along_axes([basis.T for basis in bases], (sums - sizes * means) / dispersion)
            covariance = np.linalg.inv(curvature[-1] + anchor + strength * roughness)
            parameters = float(np.vdot(covariance, curvature[-1]))
            best = covariance @ (pull[-1] + curvature[-1] @ coefficients[-1])
            bent = max(rank - strength * np.vdot(covariance, roughness), 1e-3)
            wanted = float(np.clip(bent / (best @ roughness @ best + TINY), *_STRENGTHS))
            unsettled, strength = bent * np.log(wanted / strength) ** 2, wanted
            penalty = anchor + strength * roughness
            pull -= coefficients @ penalty
            step = np.linalg.solve(curvature + penalty, pull[..., None])[..., 0]
            coefficients = coefficients + np.clip(step, -_LONGEST_MOVE, _LONGEST_MOVE)
            if max(np.vecdot(step, pull).max() / 2, unsettled) < _SETTLED:
                break
        means = link.mean(along_axes(bases, coefficients))
        return cls(
            grid, trials, located, sizes, coefficients, strength, parameters, covariance, means
        )

    def monotone(self) -> Self:
        """Return the nearest curve of one drive that only rises, or only falls."""
        from scipy.optimize import isotonic_regression

        weights = (self.sizes + 1e-6) / np.sqrt(self.trials.link.variance(self.means))
        means = []
        for row, shares in zip(self.means, weights, strict=True):
            ways = [isotonic_regression(row, weights=shares, increasing=up).x for up in (1, 0)]
            means.append(min(ways, key=lambda way: shares @ (way - row) ** 2))
        return replace(self, means=np.array(means), is_monotone=True)

    @cached_property
    def _slopes(self) -> list[Array]:
        return self.grid.slopes(self.means)

    def _at(self, index: Array, offsets: list[Array]) -> Array:
        means = self.means.take(index)
        for slopes, offset in zip(self._slopes, offsets, strict=True):
            means += slopes.take(index) * offset
        return means

    @cached_property
    def held_out(self) -> Array:
        """Each trial's mean response, according to the fit that did not see it."""
        (cells, offsets), folds = self.located, self.trials.folds
        index = folds.held_out(cells) + self.means.shape[1] * folds.fold
        return self.trials.link.inside(self._at(index, list(map(folds.held_out, offsets))))

    @cached_property
    def fitted(self) -> Array:
        """The same according to the fit to all trials."""
        index = self.located.cells[-1] + self.means.shape[1] * FOLDS
        return self.trials.link.inside(self._at(index, [each[-1] for each in self.located.offsets]))

    def linearised(self) -> tuple[Array, Array]:
        """Return each fit's residuals and their slopes in the drives, both in noise deviations.

        Trials that a fit does not see have slopes of 0.
        """
        trials, index = self.trials, self.located.in_tables(self.means.shape[1])
        precision = (trials.link.variance(self.means) * trials.dispersion(self.fitted)) ** -0.5
        roots, slopes = np.sqrt(trials.seen), []
        for number, (axis, table) in enumerate(zip(self.grid.axes, self._slopes, strict=True)):
            spacing = np.gradient(axis.nodes).repeat(math.prod(self.grid.shape[number + 1 :]))
            table = table * precision / np.resize(spacing, table.shape[1])
            slopes.append(table.take(index) * roots)
        residuals = trials.responses - self._at(index, self.located.offsets)
        residuals *= precision.take(index)
        residuals *= roots
        return residuals, np.stack(slopes, axis=1)

    @cached_property
    def levels(self) -> tuple[Array, Array]:
        """The fitted means in the cells that hold trials, and their standard errors.

        The last few trials at each end of a single drive are too few to show a rate.
        """
        products = [axis.products.T for axis in self.grid.axes]
        variances = along_axes(products, self.covariance[self.grid.band]).clip(0)
        errors = np.sqrt(variances) * self.trials.link.variance(self.means[-1])
        sizes = np.bincount(self.located.cells[-1], minlength=len(errors))
        few = _FEW_TRIALS * (len(self.grid.axes) == 1 and not self.grid.axes[0].is_circular)
        kept = (sizes > 0) & (np.minimum(sizes.cumsum(), sizes[::-1].cumsum()[::-1]) > few)
        return self.means[-1][kept], errors[kept]

    @property
    def table(self) -> tuple[list[Array], Array]:
        """Drives along each axis, and the fitted means there. A circle's first come again last."""
        ends = [(0, int(axis.is_circular)) for axis in self.grid.axes]
        nodes = [
            np.append(axis.nodes, axis.step * axis.cells) if axis.is_circular else axis.nodes
            for axis in self.grid.axes
        ]
        return nodes, np.pad(self.means[-1].reshape(self.grid.shape), ends, mode="wrap")


def _blend(cells: Array, grid: Grid) -> Array:
    """Return a density over the cells of one axis: half even, and half that of the trials."""
    return (np.bincount(cells, minlength=grid.shape[0]) / len(cells) + 1 / grid.shape[0]) / 2


def varies_across(
    drives: Array, periods: list[float | None], trials: FoldedTrials, means: Array
) -> bool:
    """Return whether the residuals around `means` depend on the drives, at any of three scales."""
    grid = Grid.over(drives, periods, 0)
    cells = np.unravel_index(grid.locate(drives)[0][-1], grid.shape)
    for size in _CELLS[len(periods)] // np.array([4, 8, 16]):
        groups = np.ravel_multi_index([each // size for each in cells], grid.shape)
        if trials.shows_misfit(means, groups, 0):
            return True
    return False

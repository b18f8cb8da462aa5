"""The stimulus as a fit sees it: in white coordinates, and a block of trials at a time.

A window is whitened along each of its axes in turn. That is exact for one axis, and near enough for
a movie, whose whole covariance would take too long to find.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.errors import InputError
from .._core.numerics import blocks
from .._core.statistics import whiten

_MOST_HELD = 20_000_000  # Numbers in a copy of the stimulus: 160 MB. More are read in blocks.
_DEPENDENT = {np.float64: 1e-10, np.float32: 1e-6}  # Of the largest variance: rounding leaves less.
_SAMPLES_PER_INPUT = 2000  # An axis's covariance is then known to 2%, so other trials are skipped,
_MOST_SKIPPED = 8  # but never so many that a rare input could hide.
_PROBED = 500  # Trials that show the range of each input.
_GLITCH = 5  # Such ranges, beyond which inputs are clipped if they have a glitch.
_MOST_COARSE = 400  # Coordinates in which to seek further filters. The time goes as their square.


def along_axes(matrices: Sequence[Array], flat: Array) -> Array:
    """Multiply each axis of flattened arrays by its own matrix. Leading axes broadcast."""
    for matrix in matrices:
        product = matrix @ flat.reshape(*flat.shape[:-1], matrix.shape[-1], -1)
        flat = product.mT.reshape(*product.shape[:-2], -1)
    return flat


class Inputs:
    """The `rows` of a stimulus of trials × inputs, whose windows have this `shape`.

    Attributes:
        mean: Of each input.
        scale: One over the deviation of each input, or 0 if it never changes.
        axes: For each axis, the matrix from white coordinates to weights on standardised inputs.
            The coordinate in which the stimulus varies most comes first.
    """

    def __init__(self, x: Any, shape: tuple[int, ...], rows: Array) -> None:
        self._x, self._rows, self.shape = x, rows, shape
        self._type = np.float64 if len(rows) * math.prod(shape) <= _MOST_HELD else np.float32
        some = rows[:: len(rows) // _PROBED + 1]
        order = np.sort(np.asarray(x[some], dtype=float).reshape(len(some), -1), axis=0)
        low, middle, high = order[[len(some) // 100, len(some) // 2, -1 - len(some) // 100]]
        self._origin = np.where(np.isfinite(middle), middle, 0)  # Large offsets cost digits.
        self._ends: Array | None = None
        self._shift, squares = self._moments()
        # A glitch would take up an input's whole variance, and hide it from every filter.
        if (
            len(squares) > 1
            and ((high > low) & (squares - self._shift**2 > (high - low) ** 2)).any()
        ):
            reach = np.where(high > low, _GLITCH * (high - low), np.inf)
            self._ends = np.array([low - reach, high + reach]) - self._origin
            self.__dict__.pop("_held", None)
            self._shift, squares = self._moments()
        if not squares.any():
            raise InputError("The stimulus never changes, so there is nothing to encode.")
        self.mean = self._origin + self._shift
        self.scale = np.where(squares > 0, squares - self._shift**2, np.inf) ** -0.5
        self.axes = [
            whiten(covariance, _DEPENDENT[self._type]).matrix[:, ::-1]
            for covariance in self._covariances()
        ]
        self.size = math.prod(matrix.shape[1] for matrix in self.axes)

    def _moments(self) -> Array:
        """Return the mean and the mean square of each input, less its median."""
        sums = np.zeros((2, len(self._origin)))
        for part, block in self._blocks():
            sums += np.ones(len(block), self._type) @ block, np.einsum("ij,ij->j", block, block)
            if not np.isfinite(sums).all():
                for row in self._rows[part]:
                    checks.check_finite(np.asarray(self._x[[row]]).reshape(1, -1), "stimulus", row)
                raise InputError("The stimulus is too large to be squared; change its unit.")
        return sums / len(self._rows)

    def _read(self, rows: Array) -> Array:
        unbroken = (np.diff(rows) == 1).all()
        block = np.asarray(self._x[rows[0] : rows[-1] + 1] if unbroken else self._x[rows])
        kind = np.result_type(block.dtype, self._type)
        block = np.subtract(block.reshape(len(rows), -1), self._origin.astype(kind), dtype=kind)
        block = block if self._ends is None else block.clip(self._ends[0], self._ends[1])
        return block.astype(self._type, copy=False)

    @cached_property
    def _held(self) -> Array:
        return self._read(self._rows)

    def _blocks(self, every: int = 1) -> Iterator[tuple[slice, Array]]:
        """Yield trials and their inputs less their medians, from one block in `every`."""
        if self._type is np.float64:
            yield slice(None), self._held
            return
        for part in blocks(len(self._rows), len(self._origin))[::every]:
            yield part, self._read(self._rows[part])

    def _covariances(self) -> list[Array]:
        numbers = len(self._rows) * len(self.mean)
        every = np.clip(numbers // (_SAMPLES_PER_INPUT * max(self.shape) ** 2), 1, _MOST_SKIPPED)
        sums, count = [np.zeros((size, size)) for size in self.shape], 0
        for _, block in self._blocks(every):
            windows = ((block - self._shift) * self.scale).reshape(-1, *self.shape)
            count += windows.size
            for axis, size in enumerate(self.shape):
                lines = np.moveaxis(windows, axis + 1, -1).reshape(-1, size)
                sums[axis] += lines.T @ lines
        return [total * len(total) / count for total in sums]

    def weights(self, filters: Array) -> Array:
        """Return white `filters` as weights on the inputs as they were given."""
        return along_axes(self.axes, filters) * self.scale

    def _drives(self, weights: Array, every: int = 1) -> Iterator[tuple[slice, Array]]:
        offsets, narrow = (weights @ self._shift)[:, None], weights.astype(self._type)
        for part, block in self._blocks(every):
            yield part, narrow @ block.T - offsets

    def drives(self, weights: Array) -> Array:
        """Return each row of `weights` times the centred inputs of each trial."""
        return np.hstack([values for _, values in self._drives(weights)])

    def standardised(self) -> Array:
        """Return the inputs that vary, as inputs × trials."""
        return self.drives(np.diag(self.scale)[self.scale > 0])

    def project(self, filters: Array) -> Array:
        """Return the drive of each white filter on each trial."""
        weights = self.weights(filters).reshape(-1, len(self.mean))
        return self.drives(weights).reshape(*filters.shape[:-1], -1)

    def gather(self, pulls: Array) -> Array:
        """Return the sum over trials of each row of `pulls` times the white stimulus."""
        flat = pulls.reshape(-1, pulls.shape[-1])
        sums = -np.outer(flat.sum(axis=1), self._shift)
        for part, block in self._blocks():
            sums += flat[:, part].astype(self._type, copy=False) @ block
        white = along_axes([matrix.T for matrix in self.axes], sums * self.scale)
        return white.reshape(*pulls.shape[:-1], -1)

    @cached_property
    def smooth_axes(self) -> list[Array]:
        """For each axis, rows that are orthonormal white filters, from the smoothest on."""
        found = []
        for matrix in self.axes:
            bends = np.diff(np.pad(matrix, ((1, 1), (0, 0)), mode="edge"), 2, axis=0)
            found.append(np.linalg.eigh(bends.T @ bends)[1].T)
        return found

    @cached_property
    def coarse(self) -> tuple[Array, Array, Array]:
        """The smoothest orthonormal filters, some of the trials, and their drives on those."""
        sizes = [len(rows) for rows in self.smooth_axes]
        roughness = reduce(np.add.outer, [(np.arange(size) / size) ** 2 for size in sizes])
        order = np.argsort(roughness, axis=None, kind="stable")[:_MOST_COARSE]
        chosen = np.zeros((len(order), self.size))
        chosen[np.arange(len(order)), order] = 1
        filters = along_axes([rows.T for rows in self.smooth_axes], chosen)
        every, count = math.ceil(len(self._rows) * len(order) / (2 * _MOST_HELD)), len(self._rows)
        parts = [
            (np.arange(*part.indices(count)), values.T.astype(self._type))
            for part, values in self._drives(self.weights(filters), every)
        ]
        trials, drives = map(np.concatenate, zip(*parts, strict=True))
        return filters, trials, drives

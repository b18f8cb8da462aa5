"""Run a traced function of y = W x over blocks of samples."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.checks import Array
from ..backend import Pool, Sums
from ..tracing import Traced
from .crew import Crew
from .formulas import Step, formula_loop
from .tiles import LINE, ROWS, SLICE, STRIDE, STRIP, TILE, JobLayout, shared_loops
from .tilings import Tiling

_ALIGNMENT = 64


class CompiledJob:
    """A function of a tile, compiled, with its inputs. Any number of threads may call it."""

    def __init__(self, function: Callable[[Any], Sums], n_rows: int, dtype: Any) -> None:
        """y has `n_rows`, and `dtype` is the type of all numbers but the samples."""
        self.n_rows, self.dtype = n_rows, np.dtype(dtype)
        self._steps, self.operands, self.products = list[Step](), list[int](), list[int]()
        self._inputs, self.n_sums = list[Array](), 0
        y = Traced("sources", (), n_rows, self.dtype)
        self._numbers, self.stored = dict[Traced, int](), {y: 0}
        self._outputs: dict[str, tuple[int, int, int]] = {}
        self._kept: dict[str, tuple[int, int]] = {}
        for name, node in function(y).items():
            if node.operation == "kept":
                self._kept[name] = self._step("kept", node.operands), node.operands[0].n_rows
            else:
                self._outputs[name] = self._output(node)
        self.n_sums += -self.n_sums % SLICE
        self.formula = formula_loop(tuple(self._steps), self.dtype.itemsize)
        self._callers = threading.local()

    def __call__(self, matrix: Array | None, tiling: Tiling, pool: Pool | None = None) -> Sums:
        """Return the function's sums over y = `matrix @ x`, in float64. Without one, y is x."""
        room, kept = self._room(tiling, pool), {}
        for name, (step, n_rows) in self._kept.items():
            # Rows an odd number of lines apart do not evict each other from a cache.
            stride = tiling.n_samples + -tiling.n_samples % STRIP + LINE
            values, address = _allocated(4 * n_rows * stride)
            kept[name] = values.view(np.float32).reshape(n_rows, stride)[:, : tiling.n_samples]
            room.operands[2 * step : 2 * step + 2] = address, stride * (n_rows > 1)
        room.run(matrix, tiling, pool)
        return self._named(room.totals.copy()) | kept

    def by_task(self, matrix: Array, tiling: Tiling) -> Sums:
        """Return the sums of each task, stacked, in float64."""
        room = self._room(tiling, None)
        return self._named(room.parts[: room.run(matrix, tiling, None)].astype(float))

    def _room(self, tiling: Tiling, pool: Pool | None) -> "_Room":
        room = getattr(self._callers, "room", None)
        n_tasks, n_threads = tiling.tasks(self.n_rows, self.n_sums)[0], pool.size if pool else 1
        if not room or n_tasks > len(room.parts) or n_threads > room.n_threads:
            room = self._callers.room = _Room(self, tiling.n_components, n_tasks, n_threads)
        return room

    def _named(self, sums: Array) -> Sums:
        named, n = {}, self.n_rows
        for name, (place, length, side) in self._outputs.items():
            value = sums[..., place : place + length]
            named[name] = (
                value.reshape(*sums.shape[:-1], side, side)[..., :n, :n] if side else value
            )
        return named

    def _output(self, node: Traced) -> tuple[int, int, int]:
        """Make room for a sum. Return its place and length, and for a product its padded side."""
        place, side = self.n_sums, 0
        if node.operation == "product":
            side = self.n_rows + -self.n_rows % ROWS
            length = side**2
            self.products += [*map(self._tile, node.operands), place]
        else:
            terms = node.operands if node.operation == "add" else [node]
            for term in terms:
                length = {"row_sums": self.n_rows, "tally": term.value}[term.operation]
                self._step(term.operation, term.operands, place, length)
        self.n_sums += length
        return place, length, side

    def _tile(self, node: Traced) -> int:
        """Return the place in the scratch at which the formula leaves `node`."""
        if node not in self.stored:
            self._step("store", (node,), self._reserved(node))
        return self.stored[node]

    def _reserved(self, node: Traced) -> int:
        return self.stored.setdefault(node, len(self.stored) * self.n_rows * STRIDE)

    def _number(self, node: Traced) -> int:
        """Return the number of the step that gives `node`."""
        if node not in self._numbers:
            if isinstance(array := node.value, np.ndarray):
                if node.operation == "cycle":  # A tile may begin at any of its values.
                    array = np.resize(array, len(array) + TILE)
                assert node.operation != "column" or array.size == self.n_rows
                self._inputs.append(array)
                number = self._step(node.operation, (), array.ctypes.data, array.size)
            else:
                place = self._reserved(node) if node.operation == "column_sums" else 0
                number = self._step(node.operation, node.operands, place, constant=node.value)
            self._numbers[node] = number
        return self._numbers[node]

    def _step(
        self,
        operation: str,
        operands: tuple[Traced, ...],
        place: int = 0,
        length: int = 0,
        constant: float | None = None,
    ) -> int:
        self._steps.append(Step(operation, tuple(map(self._number, operands)), constant))
        self.operands += [place, length]
        return len(self._steps) - 1


class _Room:
    """The memory in which one caller runs a job."""

    def __init__(self, job: CompiledJob, n_components: int, n_tasks: int, n_threads: int) -> None:
        dtype, n_sums, self.n_threads = job.dtype, job.n_sums, n_threads
        scratch_size = len(job.stored) * job.n_rows * STRIDE + n_components * STRIP
        n_fields = len(JobLayout._fields)
        sizes = [
            8 * n_sums,
            dtype.itemsize * n_sums * n_tasks,
            dtype.itemsize * scratch_size * n_threads,
            dtype.itemsize * job.n_rows * n_components,
            8 * (n_fields + len(job.operands) + len(job.products)),
        ]
        starts = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
        memory, address = _allocated(starts.pop())
        totals, parts, _, matrix, words = (
            memory[start : start + size] for start, size in zip(starts, sizes, strict=True)
        )
        self.totals, self.parts = totals.view(float), parts.view(dtype).reshape(n_tasks, n_sums)
        self._matrix = matrix.view(dtype).reshape(job.n_rows, n_components)
        totals_at, parts_at, scratch_at, self._matrix_at, self._address = (
            address + start for start in starts
        )
        layout = JobLayout(
            *(0, 0, 0, 0, n_components, job.n_rows, job.formula),
            operands=self._address + 8 * n_fields,
            n_products=len(job.products) // 3,
            products=self._address + 8 * (n_fields + len(job.operands)),
            scratch=scratch_at,
            scratch_size=scratch_size,
            n_sums=n_sums,
            parts=parts_at,
            totals=totals_at,
        )
        self._words = words.view(np.int64)
        self._words[:] = *layout, *job.operands, *job.products
        self.operands = self._words[n_fields:]

    def run(self, matrix: Array | None, tiling: Tiling, pool: Pool | None) -> int:
        """Leave the sums in `parts` and `totals`, and return the number of tasks."""
        shape = (tiling.n_components,) * 2 if matrix is None else matrix.shape
        assert shape == self._matrix.shape and shape[1] == tiling.n_components
        if matrix is not None:
            self._matrix[:] = matrix
        n_tasks, bounds = tiling.tasks(len(self._matrix), len(self.totals))
        self._words[:4] = n_tasks, bounds, tiling.address, 0 if matrix is None else self._matrix_at
        loops = shared_loops(self._matrix.itemsize, tiling.stored)
        phases = (loops["task"], n_tasks), (loops["total"], len(self.totals) // SLICE)
        if pool and not pool.crew:
            pool.crew = Crew(pool)
        crew = pool.crew if pool else Crew()
        crew.run(self._address, phases, min(pool.size if pool else 1, n_tasks))
        return n_tasks


def _allocated(n_bytes: int) -> tuple[Array, int]:
    """Return bytes that begin at a line of the cache, and their address."""
    spare = np.empty(n_bytes + _ALIGNMENT, np.uint8)
    offset = -(address := spare.ctypes.data) % _ALIGNMENT
    return spare[offset : offset + n_bytes], address + offset

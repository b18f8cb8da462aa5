"""Read samples × channels block by block, from memory, disk, a GPU or a cluster.

A reader sums a function over the rows of anything that can be sliced, such as an `io.Rows`. A Dask
array is read on whichever scheduler is active: its samples stay on the workers, and sums travel.
"""

import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from .._core import checks
from .._core.checks import Array
from .._core.devices import to_device, to_numpy
from .._core.errors import InputError
from . import stretches as _stretches
from .backend import (
    SMALL,
    Block,
    Pool,
    Sums,
    add_up,
    double,
    full_precision,
    is_on_cpu,
    kept,
    like,
    namespace,
    shared_pool,
    thread_map,
)
from .compilable import Compilable, can_compile

RowFunction: TypeAlias = Callable[[Any, int], Sums]
"""Takes consecutive rows and the number of the first. Its arrays add up, and its lists join."""

_BLOCK, _SHORTEST_BLOCK = 2**19, 4096
"""Numbers in a block, enough that threads seldom meet at the GIL, and rows, which outlast most
autocorrelations."""
_READ, _LONGEST_READ = 2**21, 2**25
"""Numbers to a read from a file: enough to repay the call, and at most 256 MB of float64."""
_SHARED_BLOCK = 2**22
"""Numbers that all threads read together, so that Python's part between them is small."""
_WORTH_COMPILING = 2**24
"""Numbers in a recording, from which its screening alone repays loading compiled code."""
_GPU_BLOCK = 2**25  # Numbers: 256 MB in float64.
_SPANS_AT_ONCE, _BLOCKS_PER_SPAN = 64, 16
"""Reads that are shared among the threads before their sums are added, and the blocks in each."""
_LARGEST_UPLOAD = 2**30
"""Bytes of a recording that go to a GPU as they are. Of more, only the whitened copy goes."""
_FAN_IN = 16
"""Sums that one task adds, so that the client receives few however many chunks there are."""
_FETCHED = 4
"""Chunks that the client holds at a time."""
_GOLDEN = np.uint32(2654435769)
"""2³² over the golden ratio: Fibonacci hashing, which spreads row numbers evenly."""


class RowReader:
    """An array in memory or on a device, or anything else whose rows can be sliced."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.n_samples, self.n_channels = map(int, data.shape)
        self.is_tensor = _is_tensor(data)
        self.in_memory = self.is_tensor or (isinstance(data, np.ndarray) and not _is_mapped(data))
        xp, dtype = (namespace(data), data.dtype) if self.is_tensor else (np, np.dtype(data.dtype))
        self.is_integer = not xp.isdtype(dtype, "real floating")
        self.precision = float(xp.finfo(xp.float64 if self.is_integer else dtype).eps)
        self.compiled = self.n_samples * self.n_channels >= _WORTH_COMPILING
        self._lock = threading.Lock()

    def shared_sum(
        self, function: Callable[[Pool | None, Any, int], Sums], length: int | None = None
    ) -> Sums:
        """Like `sum`, for a function that leaves its work to an `OverRows`, with the pool it gets.

        Rows in memory are then read by all threads at once, which never meet at the GIL.
        """
        if self.compiled and self.in_memory and not self.is_tensor and can_compile():
            from .compiled import RowTiling

            if RowTiling.reads_in_place(self.data):
                length = max(_SHARED_BLOCK // self.n_channels, _SHORTEST_BLOCK)
                with shared_pool() as pool:
                    return _fold(partial(function, pool), self.data, 0, length)
        return self.sum(partial(function, None), length)

    def sum(self, function: RowFunction, length: int | None = None) -> Sums:
        """Return the total of `function` over blocks of about `length` rows, in order."""
        n = self.n_samples
        if self.is_tensor:
            # The library has threads of its own, and a GPU wants few and large kernels.
            size = _READ if is_on_cpu(self.data) else _GPU_BLOCK
            with full_precision(self.data):
                return _fold(function, self.data, 0, max(size // self.n_channels, 1))
        length = length or samples_per_block(self.n_channels)
        span, at_once = self._spans(length)

        def visit(start: int) -> Sums:
            with self._lock:  # Few file readers are safe in two threads at once.
                rows = checks.numeric(self.data[start : min(start + span, n)], "x")
            return _fold(function, rows, start, length)

        if span >= n:
            return visit(0)
        starts = range(0, n, span)
        waves = (starts[i : i + at_once] for i in range(0, len(starts), at_once))
        return add_up(add_up(thread_map(visit, wave)) for wave in waves)

    def _spans(self, length: int) -> tuple[int, int]:
        """Return how many rows to read at a time, and how many such reads to hold at once."""
        if isinstance(self.data, np.ndarray):
            blocks = -(-self.n_samples // length)
            return length * min(-(-blocks // _SPANS_AT_ONCE), _BLOCKS_PER_SPAN), _SPANS_AT_ONCE
        # A compressed chunk is unpacked whole, however little of it is read.
        chunks = getattr(self.data, "chunks", None)
        chunk = chunks[0] if isinstance(chunks, tuple) and isinstance(chunks[0], int) else 1
        span = -(-max(_READ // self.n_channels, length) // chunk) * chunk
        span = min(span, max(_LONGEST_READ // self.n_channels, length))
        span_bytes = span * self.n_channels * np.dtype(self.data.dtype).itemsize
        return span, min(max(SMALL // span_bytes, 1), _SPANS_AT_ONCE)

    def sample(self, skip: Array, count: int) -> Array:
        """Return about `count` scattered rows outside the stretches `skip`, in float64."""
        share = count / (self.n_samples - _stretches.count(skip))
        return np.concatenate(self.sum(partial(_sampled, skip, share))["rows"])

    def count(self, skip: Array, share: float) -> int:
        """Return how many rows make up a `share` of those outside `skip`, without reading any."""
        n = self.n_samples
        starts = range(0, n, _READ)
        return sum(len(_chosen(start, min(start + _READ, n), skip, share)) for start in starts)

    def store(self, function: Callable[[Any, int], Any], out: Any) -> None:
        """Write `function` of each block into the same rows of `out`."""

        def write(block: Any, start: int) -> Sums:
            self._write(function(block, start), start, out)
            return {}

        self.sum(write)

    def _write(self, values: Any, start: int, out: Any) -> None:
        if type(values) is not type(out):
            values = like(to_numpy(values), out) if _is_tensor(out) else to_numpy(values)
        with nullcontext() if isinstance(out, np.ndarray) else self._lock:
            out[start : start + len(values)] = values


class DaskReader(RowReader):
    """Each chunk of whole rows is one task."""

    def __init__(self, data: Any) -> None:
        super().__init__(data.rechunk({1: -1}))
        starts = np.cumsum([0, *self.data.chunks[0]])[:-1].tolist()
        self._chunks = list(zip(self.data.to_delayed().ravel(), starts, strict=True))

    def sum(self, function: RowFunction, length: int | None = None) -> Sums:
        """Return the total of `function` over blocks of about `length` rows, in order."""
        return computed(self.tasks(function, length or samples_per_block(self.n_channels)))

    def tasks(self, function: RowFunction, length: int) -> list[Any]:
        """Return the lazy total of `function` over each chunk."""
        task = task_maker(partial(_fold_chunk, function, length))
        return [task(chunk, start) for chunk, start in self._chunks]

    def mapped(self, function: Callable[[Any, int], Any], width: int, dtype: Any) -> Any:
        """Return the lazy array of `function` of each block."""
        import dask.array

        task = task_maker(partial(_map_chunk, function, width, dtype))
        parts = [
            dask.array.from_delayed(task(chunk, start), (length, width), dtype)
            for (chunk, start), length in zip(self._chunks, self.data.chunks[0], strict=True)
        ]
        return dask.array.concatenate(parts)

    def fetch(self, out: Any) -> None:
        """Compute a few chunks at a time, and write them into `out` from this process."""
        import dask

        for i in range(0, len(self._chunks), _FETCHED):
            chunks, starts = zip(*self._chunks[i : i + _FETCHED], strict=True)
            for values, start in zip(dask.compute(*chunks), starts, strict=True):
                self._write(values, start, out)


@dataclass(frozen=True, eq=False)
class OverRows(Compilable):
    """`terms` of y = `matrix` (x − `centre`) `factors`, for rows x outside the stretches `skip`.

    `terms` is as for `passes.OverSources`, and may also return what is `kept` of each sample.
    """

    centre: Array
    factors: Array
    matrix: Array | None
    terms: Callable[[Block], Sums]
    precise: bool
    skip: Array
    compiled: bool

    @property
    def n_rows(self) -> int:
        """Those of y."""
        return len(self.centre if self.matrix is None else self.matrix)

    def __call__(
        self, pool: Pool | None, block: Any, start: int, share: float = 1
    ) -> tuple[Sums, Array]:
        """Return the terms of a `share` of the block's rows, and their places in it."""
        chosen = _chosen(start, start + len(block), self.skip, share)
        if self.compiled and len(chosen) and isinstance(block, np.ndarray) and can_compile():
            from .compiled import RowTiling

            tiling = RowTiling(block, chosen, self.centre, self.factors)
            return self._job(self.n_rows, self.precise)(self.matrix, tiling, pool), chosen
        values = centred(_taken(block, chosen), self.centre)
        values *= like(self.factors, values)
        y = (values if self.precise else kept(values)).T
        return self.terms(y if self.matrix is None else like(self.matrix, y) @ y), chosen


def reader_for(x: Any, name: str = "x") -> RowReader:
    """Return a checked matrix, ready to be read in blocks."""
    array = _as_array(x, name)
    return DaskReader(array) if compat.is_dask_array(array) else RowReader(array)


def moved(rows: RowReader, device: Any) -> RowReader:
    """Send a recording to `device` whole, unless only its whitened float32 copy should go there."""
    if device is None:
        return rows
    if isinstance(rows, DaskReader):
        raise InputError("A Dask array is fitted on its workers; drop device=, or compute x first.")
    to_device(np.zeros(1), device)  # A wrong device fails now, and not after the screening.
    data = rows.data
    if rows.is_tensor:
        return RowReader(to_device(data, device))
    # PyTorch has few operations on unsigned integers, and none on foreign byte orders.
    plain = (
        rows.in_memory and data.dtype.kind in "if" and data.dtype.isnative and data.itemsize <= 8
    )
    if not plain or data.nbytes > _LARGEST_UPLOAD:
        return rows
    return RowReader(
        to_device(data.T, device).T if data.flags.f_contiguous else to_device(data, device)
    )


def samples_per_block(n_components: int) -> int:
    """Return the samples in a block of so many rows or channels."""
    return max(_BLOCK // n_components, _SHORTEST_BLOCK)


def _as_array(x: Any, name: str) -> Any:
    """Return `x` as a non-empty matrix of real numbers, without reading it if it lives on disk."""
    if _is_tensor(x):
        x = x.detach() if compat.is_torch_array(x) else x
        if namespace(x).isdtype(x.dtype, "complex floating"):
            raise InputError(f"{name} must hold real numbers, but holds complex numbers.")
    elif not isinstance(x, np.ndarray) and len(getattr(x, "shape", ())) > 1 and hasattr(x, "dtype"):
        if compat.is_dask_array(x) and np.isnan(x.shape).any():
            x = x.copy().compute_chunk_sizes()
        if np.dtype(x.dtype).kind not in "biuf":
            raise InputError(f"{name} must hold real numbers, but holds {x.dtype}.")
    elif isinstance(x, str | os.PathLike) or hasattr(x, "get_data") or hasattr(x, "sfreq"):
        raise InputError(
            f"{name} must be an array of samples × channels, not a {type(x).__name__}. "
            "infomax.mne.ICA fits MNE's recordings, and infomax.io.read(path).values is the "
            "array in a file."
        )
    else:
        x = checks.numeric(x, name)
    shape = tuple(x.shape)
    if 0 in shape:
        raise InputError(f"{name} is empty (shape {shape}); give one sample to a row.")
    if len(shape) != 2:
        advice = "join epochs along time" if len(shape) > 2 else "give one sample to a row"
        raise InputError(f"{name} must be a matrix, but has shape {shape}; {advice}.")
    return x


def _fold(function: RowFunction, rows: Any, start: int, length: int) -> Sums:
    """Return the total of `function` over `rows`, which begin at sample `start`."""
    # Rows that were marked bad may hold anything, and a glitch may overflow when it is squared.
    with np.errstate(over="ignore", invalid="ignore"):
        firsts = range(0, len(rows), length)
        return add_up(function(rows[i : i + length], start + i) for i in firsts)


def _taken(block: Any, chosen: Array) -> Any:
    if len(chosen) == len(block):
        return block
    # For short rows, NumPy's `take` is many times as fast as its indexing.
    in_rows = isinstance(block, np.ndarray) and block.flags.c_contiguous
    return block.take(chosen, axis=0) if in_rows else block[chosen]


def _chosen(start: int, stop: int, skip: Array, share: float) -> Array:
    """Return the places of a `share` of the rows outside the stretches `skip`.

    The choice depends on a row's number alone, so it is the same however the blocks are cut.
    """
    if share >= 1 and not len(skip):
        return np.arange(stop - start)
    keep = ~_stretches.to_mask(skip, start, stop)
    if share < 1:
        keep &= np.arange(start, stop).astype(np.uint32) * _GOLDEN < int(share * 2**32)
    return np.flatnonzero(keep)


def centred(block: Any, centre: Array) -> Any:
    """Return a float64 copy of `block` less `centre`."""
    if isinstance(block, np.ndarray):
        return np.subtract(block, centre, dtype=np.float64)
    block = double(block)
    return block - like(centre, block)


def check_finite(block: Any, start: int, skip: Array, name: str) -> None:
    """Name the first NaN or infinity outside the stretches `skip`."""
    xp = namespace(block)
    if xp.isdtype(block.dtype, "real floating") and not xp.all(xp.isfinite(block)):
        skipped = _stretches.to_mask(skip, start, start + len(block))
        checks.check_finite(np.where(skipped[:, None], 0, to_numpy(double(block))), name, start)


def _sampled(skip: Array, share: float, block: Any, start: int) -> Sums:
    chosen = _chosen(start, start + len(block), skip, share)
    return {"rows": [to_numpy(double(_taken(block, chosen)))]}


def _is_tensor(x: Any) -> bool:
    return bool(compat.is_torch_array(x) or compat.is_cupy_array(x))


def _is_mapped(array: Any) -> bool:
    """Say whether a file lies behind the array, or behind the one of which it is a view."""
    return isinstance(array, np.memmap) or (
        isinstance(array, np.ndarray) and _is_mapped(array.base)
    )


def task_maker(function: Callable[..., Any]) -> Any:
    """Return a maker of tasks that all share one copy of `function` and of its matrices."""
    import dask

    return partial(dask.delayed(_call), dask.delayed([function], traverse=False))


def _call(boxed: list[Callable[..., Any]], *arguments: Any) -> Any:
    return boxed[0](*arguments)


def added_in_groups(tasks: list[Any], group: int) -> list[Any]:
    """Return the lazy total of each `group` of consecutive tasks."""
    import dask

    return [dask.delayed(add_up)(tasks[i : i + group]) for i in range(0, len(tasks), group)]


def computed(tasks: list[Any]) -> Sums:
    """Run the tasks, and return their total."""
    import dask

    while len(tasks) > _FAN_IN:
        tasks = added_in_groups(tasks, _FAN_IN)
    return add_up(dask.compute(*tasks, optimize_graph=False))


def _fold_chunk(function: RowFunction, length: int, chunk: Array, start: int) -> Sums:
    return _fold(function, checks.numeric(chunk, "x"), start, length)


def _map_chunk(
    function: Callable[[Any, int], Any], width: int, dtype: Any, chunk: Array, start: int
) -> Array:
    out = np.empty((len(chunk), width), dtype)

    def write(block: Array, first: int) -> Sums:
        out[first : first + len(block)] = function(block, start + first)
        return {}

    _fold(write, checks.numeric(chunk, "x"), 0, samples_per_block(chunk.shape[1]))
    return out

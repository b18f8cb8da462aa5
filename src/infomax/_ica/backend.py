"""What ICA asks of the machine: an array library, threads and memory."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np
from threadpoolctl import ThreadpoolController

from .._core.checks import Array
from .._core.errors import InputError

Block: TypeAlias = Any
"""Centred, whitened float32 data of any array library: components × consecutive samples."""

Sums: TypeAlias = dict[str, Any]
"""Small float64 arrays, by name, that add up over blocks."""

SMALL = 2**28
"""Bytes that are allocated without asking, even for a recording that lives on disk."""
_USABLE = 0.8
"""The share of the free memory that one allocation may take, which leaves room for its tiles."""
_MOST_CROWDING = 8
"""Longer tiles would no longer stay in any cache."""

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")


def add_up(parts: Iterable[Sums]) -> Sums:
    """Add those that hold anything, in order, so that it does not matter who finished first."""
    total: Sums = {}
    for part in filter(None, parts):
        total = {name: total[name] + value for name, value in part.items()} if total else part
    return total


def namespace(array: Any) -> Any:
    """Return the array's library. NumPy meets the standard as it is, and is faster unwrapped."""
    return np if isinstance(array, np.ndarray) else compat.array_namespace(array)


def like(values: Array, model: Any) -> Any:
    """Return `values` in the library, device and type of `model`, without waiting for a GPU."""
    if isinstance(model, np.ndarray):
        return values.astype(model.dtype, copy=False)
    xp = namespace(model)
    if compat.is_torch_array(model):
        return xp.asarray(values, dtype=model.dtype, copy=True).to(model.device, non_blocking=True)
    return xp.asarray(values, dtype=model.dtype, device=model.device)


def double(array: Any) -> Any:
    """Return `array` in float64."""
    if isinstance(array, np.ndarray):
        return array.astype(np.float64, copy=False)
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def row_sums(array: Any) -> Any:
    """Return the sum of each row in float64, as a product, which is the fastest way."""
    if isinstance(array, np.ndarray):
        return double(array @ _ones(array.shape[1], array.dtype))
    return double(array @ namespace(array).ones_like(array[0]))


@lru_cache(maxsize=4)
def _ones(length: int, dtype: np.dtype[Any]) -> Array:
    return np.ones(length, dtype)


def indices(array: Any) -> Any:
    """Round non-negative numbers down to indices."""
    if isinstance(array, np.ndarray):
        # NumPy widens indices at each use, and converts floats faster by way of 32 bits.
        return array.astype(np.int32).astype(np.intp)
    xp = namespace(array)
    return xp.astype(array, xp.int32)


def look_up(table: Any, index: Any) -> Any:
    """Return `table[index]` for indices that are known to be in range."""
    return table.take(index, mode="wrap") if isinstance(table, np.ndarray) else table[index]


def tally(index: Any, size: int, weights: Any = None) -> Any:
    """Return `bincount`. That of a GPU waits for the largest index, so it adds in place instead."""
    if isinstance(index, np.ndarray):
        return double(
            np.bincount(index.ravel(), None if weights is None else weights.ravel(), size)
        )
    # Transposed, neighbouring threads add to different sources' bins, and so seldom collide.
    xp = namespace(index)
    index = xp.reshape(index.T, (-1,))
    weights = None if weights is None else xp.reshape(weights.T, (-1,))
    total = xp.zeros(size, dtype=xp.float64, device=index.device)
    if weights is None:
        weights = xp.broadcast_to(xp.ones(1, dtype=xp.float64, device=index.device), index.shape)
    if compat.is_torch_array(index):
        return total.index_add_(0, index, weights)
    xp.add.at(total, index, weights)
    return total


def is_on_cpu(array: Any) -> bool:
    """Say whether caches matter, or else the number of kernel launches."""
    return isinstance(array, np.ndarray) or str(array.device) == "cpu"


@cache
def _blas() -> list[Any]:
    """Return the libraries' own controllers, which are far quicker than `threadpool_limits`."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _ThreadPool:
    """The process's one pool of threads, beneath which BLAS is held to a single thread."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self.size = 1

    def join(self) -> None:
        with self._lock:
            if not self._users:
                # BLAS has already read the affinity mask, OMP_NUM_THREADS and the user's limits.
                self._limits = [library.get_num_threads() for library in _blas()]
                self.size = min(self._limits) if self._limits else os.cpu_count() or 1
                for library in _blas():
                    library.set_num_threads(1)
                self.pool = ThreadPoolExecutor(self.size)
            self._users += 1

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self.pool.shutdown(cancel_futures=True)
                for library, limit in zip(_blas(), self._limits, strict=True):
                    library.set_num_threads(limit)
                self.size = 1


_THREADS = _ThreadPool()


@contextmanager
def threads() -> Iterator[int]:
    """Keep the pool across many calls of `thread_map`, and yield its size. Threads start lazily."""
    _THREADS.join()
    try:
        yield _THREADS.size
    finally:
        _THREADS.leave()


def crowding() -> int:
    """Return how many times longer each NumPy call must be, or the threads queue for the GIL."""
    return min(max(_THREADS.size // 2, 1), _MOST_CROWDING)


def thread_map(function: Callable[[_Item], _Value], items: Sequence[_Item]) -> list[_Value]:
    """Return `function` of each item, in order. `function` must not call `thread_map` itself."""
    with threads() as size:
        if min(size, len(items)) < 2:
            return [function(item) for item in items]
        return list(_THREADS.pool.map(function, items))


def free_memory() -> int:
    """Return the bytes that can be allocated without swapping."""
    import psutil

    return psutil.virtual_memory().available


def fits(n_bytes: int) -> bool:
    """Say whether `n_bytes` can be allocated, with room to spare."""
    return n_bytes <= SMALL or n_bytes <= _USABLE * free_memory()


def check_fits(n_bytes: int, what: str, advice: str) -> None:
    """Refuse a job before it starts, rather than let the system kill it."""
    if not fits(n_bytes):
        raise InputError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, but "
            f"{free_memory() / 1e9:,.1f} GB is free. {advice}"
        )

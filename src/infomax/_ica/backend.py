"""What ICA asks of the machine: an array library, threads and memory."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np
from threadpoolctl import ThreadpoolController

from .._core.checks import Array
from .._core.errors import InputError
from .tracing import Traced

Block: TypeAlias = Any
"""Centred, whitened float32 data of any array library: components × consecutive samples."""

Sums: TypeAlias = dict[str, Any]
"""Small float64 arrays, by name, that add up over blocks."""

SMALL = 2**28
"""Bytes that are allocated without asking, even for a recording that lives on disk."""
_USABLE = 0.8
"""The share of the free memory that one allocation may take, which leaves room for its tiles."""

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
    """Return `values` in the library, device and type of `model`, without waiting for a GPU.

    Beside a tile, they are a column with one number to a source, or else a table.
    """
    if isinstance(model, Traced):
        return model.given("column" if values.ndim == 2 else "table", values)
    if isinstance(model, np.ndarray):
        return values.astype(model.dtype, copy=False)
    xp = namespace(model)
    if compat.is_torch_array(model):
        return xp.asarray(values, dtype=model.dtype, copy=True).to(model.device, non_blocking=True)
    return xp.asarray(values, dtype=model.dtype, device=model.device)


def cycled(values: Array, tile: Any) -> Any:
    """Return a row that repeats `values` for the length of `tile`."""
    if isinstance(tile, Traced):
        return tile.given("cycle", values)
    return like(np.resize(values, tile.shape[1]), tile)


def double(array: Any) -> Any:
    """Return `array` in float64."""
    if isinstance(array, Traced):
        return array  # Sums come back from the compiled loop in float64.
    if isinstance(array, np.ndarray):
        return array.astype(np.float64, copy=False)
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def row_sums(array: Any) -> Any:
    """Return the sum of each row in float64, as a product, which is the fastest way."""
    if isinstance(array, Traced):
        return array.derived("row_sums", array)
    if isinstance(array, np.ndarray):
        return double(array @ _ones(array.shape[1], array.dtype))
    return double(array @ namespace(array).ones_like(array[0]))


def column_sums(array: Any) -> Any:
    """Return the sum over the rows, as one row."""
    if isinstance(array, Traced):
        return Traced("column_sums", (array,), 1, array.dtype)
    return namespace(array).sum(array, axis=0, keepdims=True)


def kept(array: Any) -> Any:
    """Return the values themselves in float32, as a result with one column to a sample."""
    if isinstance(array, Traced):
        return array.derived("kept", array)
    xp = namespace(array)
    return xp.astype(array, xp.float32, copy=False)


@lru_cache(maxsize=4)
def _ones(length: int, dtype: np.dtype[Any]) -> Array:
    return np.ones(length, dtype)


def indices(array: Any) -> Any:
    """Round non-negative numbers down to indices."""
    if isinstance(array, Traced):
        return array.derived("indices", array)
    if isinstance(array, np.ndarray):
        # NumPy widens indices at each use, and converts floats faster by way of 32 bits.
        return array.astype(np.int32).astype(np.intp)
    xp = namespace(array)
    return xp.astype(array, xp.int32)


def look_up(table: Any, index: Any) -> Any:
    """Return `table[index]` for indices that are known to be in range."""
    if isinstance(index, Traced):
        return index.derived("look_up", table, index)
    return table.take(index, mode="wrap") if isinstance(table, np.ndarray) else table[index]


def look_up_pair(table: Any, index: Any) -> tuple[Any, Any]:
    """Return `table[2 index]` and the entry after it. Compiled, that takes as long as one does."""
    if isinstance(index, Traced):
        pair = index.derived("look_up_pair", table, index)
        return pair.derived("first", pair), pair.derived("second", pair)
    index = index + index
    return look_up(table, index), look_up(table[1:], index)


def tally(index: Any, size: int, weights: Any = None) -> Any:
    """Return `bincount`. That of a GPU waits for the largest index, so it adds in place instead."""
    if isinstance(index, Traced):
        return index.derived("tally", index, 1 if weights is None else weights, value=size)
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


class _Shared:
    """A setting of the whole process, from the first user's entry to the last one's exit."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setting, self._stacks = setting, list[ExitStack]()
        self.forget()

    def forget(self) -> None:
        """Start afresh. Nothing is closed or freed, which might wait for threads that are gone."""
        self._stacks.append(ExitStack())
        self._lock, self._users = threading.Lock(), 0
        self.value: Any = None

    def __enter__(self) -> Any:
        with self._lock:
            if not self._users:
                self.value = self._stacks[-1].enter_context(self._setting())
            self._users += 1
            return self.value

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users = max(self._users - 1, 0)
            if not self._users:
                self.value = None
                self._stacks[-1].close()


def _limits() -> list[int]:
    return [library.get_num_threads() for library in _blas()]


def _limit(limits: Iterable[int]) -> None:
    for library, limit in zip(_blas(), limits, strict=False):
        # threadpoolctl lets only the first living thread that sets OpenBLAS's limit set it again.
        if library.get_num_threads() != limit:
            library.set_num_threads(limit)


def _limit_process(limits: list[int]) -> None:
    """Set only the limits that hold for all threads, by doing so in a thread that then ends."""
    thread = threading.Thread(target=_limit, args=[limits])
    thread.start()
    thread.join()


def _allowed_threads() -> int:
    """Count as BLAS would, where threadpoolctl finds none, as with Apple's Accelerate."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (int(asked) if asked.isdecimal() else 0) or cores or 1


@dataclass
class Pool:
    """The process's threads, which run Python's functions or else serve a compiled `crew`."""

    executor: ThreadPoolExecutor
    size: int
    crew: Any = None
    recalled: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    """Holds 1 when the threads are needed for something else than waiting for the crew's tasks."""

    def map(self, function: Callable[[_Item], _Value], items: Sequence[_Item]) -> list[_Value]:
        """Work through `items` with the other threads, and never wait for one to wake."""
        waiting, results, errors = deque(enumerate(items)), {}, dict[int, Exception]()

        def work() -> None:
            while not errors:
                try:
                    number, item = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[number] = function(item)
                except Exception as error:
                    errors[number] = error

        self.recalled[0], helpers = 1, list[Any]()
        try:
            helpers += (self.executor.submit(work) for _ in range(min(self.size, len(items)) - 1))
            work()
        finally:
            waiting.clear()
            wait([helper for helper in helpers if not helper.cancel()])
        if errors:
            raise errors[min(errors)]  # The one that a single thread would have met.
        return [results[number] for number in range(len(items))]


@contextmanager
def _pool() -> Iterator[Pool]:
    """Yield the process's one pool of threads, with BLAS held to a single thread.

    OpenBLAS has one limit for the process, and MKL one for each thread, so both are set.
    """
    limits = _limits()  # BLAS has read the affinity mask, OMP_NUM_THREADS and the user's limits.
    size = min(limits) if limits else _allowed_threads()
    wanted = [1] * len(limits)
    with ExitStack() as stack:
        if max(limits, default=1) > 1:
            stack.callback(_limit_process, limits)
            # After Ctrl-C, a thread that was just being started may set its limits last.
            stack.callback(wanted.__setitem__, slice(None), limits)
            _limit_process(wanted)
        executor = ThreadPoolExecutor(size, initializer=_limit, initargs=(wanted,))
        stack.callback(executor.shutdown, cancel_futures=True)
        pool = Pool(executor, size)
        stack.callback(pool.recalled.fill, 1)
        yield pool


@contextmanager
def _ieee_products() -> Iterator[None]:
    """Keep PyTorch from TF32 and bfloat16, which it has one old and one new way to allow."""
    torch = sys.modules["torch"]
    backends: list[Any] = [
        getattr(each, "matmul", None) for each in (torch.backends.cuda, torch.backends.mkldnn)
    ]
    new = {each: each.fp32_precision for each in backends if hasattr(each, "fp32_precision")}
    old = "highest"
    with suppress(RuntimeError):  # It refuses to say, once the new way was taken.
        old = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(old)
        for each, precision in new.items():
            each.fp32_precision = precision


_POOL, _IEEE_PRODUCTS = _Shared(_pool), _Shared(_ieee_products)
if hasattr(os, "register_at_fork"):  # A child has none of the threads of a fit that was under way.
    os.register_at_fork(after_in_child=_POOL.forget)


@contextmanager
def full_precision(array: Any) -> Iterator[None]:
    """Keep what a program has set for its neural networks from our products with `array`."""
    with ExitStack() as stack:
        if compat.is_torch_array(array):
            stack.enter_context(_IEEE_PRODUCTS)
            stack.enter_context(sys.modules["torch"].autocast(array.device.type, enabled=False))
        yield


@contextmanager
def threads() -> Iterator[int]:
    """Keep the pool across many calls of `thread_map`, and yield its size. Threads start lazily."""
    with _POOL as pool:
        own = _limits()
        try:
            _limit([1] * len(own))
            yield pool.size
        finally:
            _limit(own)


def shared_pool() -> AbstractContextManager[Pool]:
    """Return the pool, for work that does not use BLAS."""
    return _POOL


def thread_map(function: Callable[[_Item], _Value], items: Sequence[_Item]) -> list[_Value]:
    """Return `function` of each item, in order. `function` must not call `thread_map` itself."""
    with threads() as size:
        if min(size, len(items)) < 2:
            return [function(item) for item in items]
        return _POOL.value.map(function, items)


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

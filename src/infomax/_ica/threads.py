"""Threads over blocks, with BLAS held to one thread beneath them."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Value = TypeVar("Value")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _Team:
    """One pool for the process, since the limit on BLAS is also one for the process."""

    def __init__(self) -> None:
        self._lock, self._users, self._stack = threading.Lock(), 0, ExitStack()
        self.size = 1

    def join(self) -> None:
        with self._lock:
            if not self._users:
                # BLAS has already read the affinity mask, OMP_NUM_THREADS and the user's limits.
                limits = [library["num_threads"] for library in _blas().info()]
                self.size = min(limits, default=os.cpu_count() or 1)
                self._stack.enter_context(_blas().limit(limits=1))
                self.pool = self._stack.enter_context(ThreadPoolExecutor(self.size))
            self._users += 1

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self.pool.shutdown(cancel_futures=True)
                self._stack.close()
                self.size = 1


_TEAM = _Team()


@contextmanager
def threads() -> Iterator[int]:
    """Keep the pool across many calls of `thread_map`, and yield its size. Threads start lazily."""
    _TEAM.join()
    try:
        yield _TEAM.size
    finally:
        _TEAM.leave()


def crowding() -> int:
    """Return how many times longer each NumPy call must be, or the threads queue for the GIL."""
    return min(max(_TEAM.size // 2, 1), 8)


def thread_map(function: Callable[[Item], Value], items: Sequence[Item]) -> list[Value]:
    """Return `function` of each item, in order. `function` must not call `thread_map` itself."""
    with threads() as size:
        if min(size, len(items)) < 2:
            return [function(item) for item in items]
        return list(_TEAM.pool.map(function, items))

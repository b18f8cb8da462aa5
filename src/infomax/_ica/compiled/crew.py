"""Share a job's tasks among threads that stay in compiled code from one job to the next.

A step of annealing takes less time than waking a thread does. So helpers watch a board, and claim
the tasks that the caller posts there. The caller claims them too, and never waits for a helper to
arrive: only for a task that one has begun. An idle helper offers its core to any other thread, and
soon goes back to sleep in the pool.
"""

import ctypes
import sys
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ..backend import Pool
from .emitter import WORD, Address, Code, Value
from .library import load

_UNCLAIMED, _FUNCTION, _LAYOUT, _COUNT, _WANTED, _DONE, _YIELD, _NAP = 0, 1, 2, 3, 4, 16, 32, 33
"""Places on the board. Those that change at different times lie in different lines of the cache."""
_YIELDS = 8000
"""A few milliseconds, which outlast the work between two passes. Then a thread sleeps."""
_SPINS = 200_000
"""About 0.1 ms, or a short task. A caller that gave its core away sooner might wait long for it."""


class Crew:
    """The helpers of a pool, or without one the caller alone."""

    def __init__(self, pool: Pool | None = None) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._asleep = set(range(1, pool.size if pool else 1))
        self._board = np.zeros(_NAP + 1, np.int64)
        self._board[[_YIELD, _NAP]] = _system_calls()
        self._address = self._board.ctypes.data

    def run(self, layout: int, phases: Sequence[tuple[int, int]], n_threads: int) -> None:
        """Call each phase's function with `layout`, each number below its count, and a thread's.

        A caller who finds the helpers busy works alone. Nothing can interrupt a phase, so no helper
        is left with memory that has been freed.
        """
        if self._lock.locked():
            return Crew().run(layout, phases, 1)
        with self._lock:
            if self._pool and n_threads > 1:
                self._board[_WANTED], self._pool.recalled[0] = n_threads, 0
                for thread in self._asleep.intersection(range(n_threads)):
                    self._asleep.remove(thread)
                    self._pool.executor.submit(self._serve, thread, self._pool.recalled)
            for function, count in phases:
                _loops()[0](self._address, function, layout, count)

    def _serve(self, thread: int, recalled: Any) -> None:
        _loops()[1](self._address, thread, recalled.ctypes.data)
        self._asleep.add(thread)


@cache
def _system_calls() -> list[Any]:
    """Return the addresses of the functions that give up the core, and that sleep for a moment."""
    if sys.platform == "win32":
        functions = ctypes.windll.kernel32.SwitchToThread, ctypes.windll.kernel32.Sleep
    else:
        functions = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).usleep
    return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]


@cache
def _loops() -> tuple[Any, Any]:
    """Return the caller's loop and the helpers'. `ctypes` releases the GIL around them."""
    found = load(["lead", "serve"], _write)
    lead, serve = (ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count) for count in (4, 3))
    return lead(found["lead"]), serve(found["serve"])


def _write(module: Any) -> None:
    with Code(module, "lead", 4) as code:
        address, function, layout, count = code.arguments
        board, zero = code.memory(address), code.constant(WORD, 0)
        board[_FUNCTION], board[_LAYOUT], board[_COUNT], board[_DONE] = (
            function,
            layout,
            count,
            zero,
        )
        code.builder.atomic_rmw("xchg", (board + _UNCLAIMED).ir, count.ir, "release")
        _work(code, board, zero)
        waited = code.variable(zero)
        with code.repeat() as as_long_as:
            as_long_as(_watched(board + _DONE) < count)
            waited[0] = waited[0] + 1
            with code.when(waited[0] > _SPINS):
                pause = (waited[0] > _SPINS + _YIELDS).chooses(board[_NAP], board[_YIELD])
                code.call(pause, zero + 1)

    with Code(module, "serve", 3) as code:
        address, thread, recalled = code.arguments
        board, zero = code.memory(address), code.constant(WORD, 0)
        idle = code.variable(zero)
        with code.repeat() as as_long_as:
            as_long_as((idle[0] < _YIELDS) & _watched(code.memory(recalled)).equals(0))
            with code.when(
                (thread < _watched(board + _WANTED)) & (_watched(board + _UNCLAIMED) > 0)
            ):
                _work(code, board, thread)
                idle[0] = zero
            code.call(board[_YIELD])
            idle[0] = idle[0] + 1


def _work(code: Code, board: Address, thread: Value) -> None:
    """Claim tasks until none is left. The job stays on the board while one is unfinished."""
    with code.repeat() as as_long_as:
        left = Value(
            code, code.builder.atomic_rmw("sub", (board + _UNCLAIMED).ir, WORD(1), "acquire")
        )
        as_long_as(left > 0)
        code.call(board[_FUNCTION], board[_LAYOUT], board[_COUNT] - left, thread)
        code.builder.atomic_rmw("add", (board + _DONE).ir, WORD(1), "release")


def _watched(word: Address) -> Value:
    """Load a word that other threads write."""
    return Value(word.code, word.code.builder.load_atomic(word.ir, "acquire", 8, typ=WORD))

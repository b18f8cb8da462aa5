"""Several starts and a final climb from the best, with progress, checkpoints and Ctrl-C."""

import os
import re
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from ..._ground.atomic import atomic
from ..._ground.checks import Array
from ..._ground.errors import InputError
from ..._ground.progress import Progress
from ..._ground.results import LN2

_SECONDS_BETWEEN_SAVES = 10


class State(NamedTuple):
    """All that a search needs to go on. Runs count the starts, and then the final climb."""

    seed: int
    run: int
    best: Array
    best_value: float
    parameters: Array
    step: int = 0
    value: float = -np.inf
    settled: bool = False
    mark: float = np.nan  # The score some way before the end, to tell if it is still rising.
    moments: Array = np.empty(0)
    memory: Array = np.empty(0)


class Climber(Protocol):
    def length(self, final: bool) -> int:
        """Return the number of steps of a run."""

    def climb(self, state: State, final: bool) -> Iterator[State]:
        """Yield the state after each remaining step of a run."""

    def score(self, parameters: Array) -> float:
        """Return a value by which runs can be compared."""


class Checkpoint:
    """A file that holds a `State`, and the settings and numbers that identify its problem."""

    def __init__(self, path: str | os.PathLike[str], settings: object, numbers: Array) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a file, not {path!r}.")
        text = re.sub(" at 0x[0-9a-f]+", "", repr(settings))  # A function's address varies.
        self._path, self._text, self._numbers = Path(path), text, numbers

    def save(self, state: State) -> None:
        with atomic(self._path) as scratch, scratch.open("wb") as file:
            np.savez(file, text=self._text, numbers=self._numbers, **state._asdict())

    def resume(self, fresh: State) -> State:
        """Return the saved state. If there is none, save `fresh`, so that a bad path fails now."""
        if not self._path.exists():
            self.save(fresh)
            return fresh
        try:
            with self._path.open("rb") as file, np.load(file) as saved:
                state = State(*(saved[name][()] for name in State._fields))
                text, numbers = saved["text"], saved["numbers"]
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(
                f"{self._path} is not a checkpoint of optimal_population; choose another path."
            ) from error
        alike = text == self._text and numbers.shape == self._numbers.shape
        if not (alike and np.allclose(numbers, self._numbers, rtol=1e-9, atol=0)):
            raise InputError(
                f"{self._path} is the checkpoint of another stimulus or other settings; "
                "repeat those, delete it, or choose another path."
            )
        return state


def search(
    climber: Climber,
    initial: Callable[[int, int], Array],
    starts: int,
    seed: int,
    checkpoint: Checkpoint | None,
    progress: bool | None,
) -> tuple[Array, str | None]:
    """Return the best parameters from `initial(seed, start)`, and why they fall short, if so."""
    trials = starts if starts > 1 else 0
    first = initial(seed, 0)
    state = State(seed, 0, first, -np.inf, first)
    state = checkpoint.resume(state) if checkpoint else state
    short, saved_at = climber.length(False), time.monotonic()
    try:
        with Progress("Population", progress, trials * short + climber.length(True)) as bar:
            while True:
                final = state.run == trials
                stage = "final climb" if final else f"start {state.run + 1} of {trials}"
                for state in climber.climb(state, final):  # noqa: B020
                    bar.update(
                        state.run * short + state.step, f"{stage}, {state.value / LN2:.3f} bits"
                    )
                    if checkpoint and time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES:
                        checkpoint.save(state)
                        saved_at = time.monotonic()
                if final:
                    return state.parameters, None if state.settled else "was still improving"
                best, value = _leader(climber, state)
                run = state.run + 1
                start = best if run == trials else initial(state.seed, run)
                state = State(state.seed, run, best, value, start)
    except KeyboardInterrupt:
        return _leader(climber, state)[0], "was interrupted"
    finally:
        if checkpoint:
            checkpoint.save(state)


def _leader(climber: Climber, state: State) -> tuple[Array, float]:
    value = climber.score(state.parameters)
    return (state.parameters, value) if value > state.best_value else (state.best, state.best_value)

"""Several starts and a final climb from the best, with progress, checkpoints and Ctrl-C."""

import time
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from ..._core.checks import Array
from ..._core.progress import Progress
from ..._core.results import LN2
from .state import Checkpoint, State

_SECONDS_BETWEEN_SAVES = 10


class Climber(Protocol):
    def length(self, final: bool) -> int:
        """Return the number of steps of a run."""

    def climb(self, state: State, final: bool) -> Iterator[State]:
        """Yield the state after each remaining step of a run."""

    def score(self, parameters: Array) -> float:
        """Return a value by which runs can be compared."""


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

"""Where a search stands, and the file from which it can resume."""

import os
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._core.checks import Array
from ..._core.errors import InputError
from ..._core.files import atomic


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

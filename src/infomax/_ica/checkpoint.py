"""The solver's state in a file, so that a stopped fit can go on."""

import os
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from .._core.files import atomic
from .whitening import Whitening

_VERSION = "infomax ica checkpoint 1"
_PREFIX = "solver."
_WORK_PER_WRITE = 20
"""The fit runs this many times as long as a write took before it writes again."""


class Checkpoint:
    """Reads the state if the file exists. Within `with`, writes it now and then, and on leaving."""

    def __init__(self, path: str | os.PathLike[str], tuning: str) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a file, not {path!r}.")
        self._path, self._tuning = Path(path), tuning
        if not self._path.parent.is_dir():
            raise InputError(f"The checkpoint's folder {self._path.parent} does not exist.")
        self._saved = self._read() if self._path.exists() else {}
        self._state: dict[str, Array] = {}
        self._due = 0.0

    def _read(self) -> dict[str, Array]:
        try:
            with self._path.open("rb") as file:
                saved = dict(np.lib.npyio.NpzFile(file))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            saved = {}
        if str(saved.get("version")) != _VERSION:
            raise InputError(
                f"{self._path} is damaged, or is not a checkpoint of this version's ica; "
                "delete it or name another file."
            )
        return saved

    def resume(self, whitening: Whitening) -> dict[str, Array] | None:
        """Return the saved state, if there is one, once it is known to belong to this problem."""
        self._problem = {"version": _VERSION, "tuning": self._tuning, "whitening": whitening.matrix}
        if not self._saved:
            return None
        matrix = self._saved["whitening"]
        if (
            str(self._saved["tuning"]) != self._tuning
            or matrix.shape != whitening.matrix.shape
            or not np.allclose(matrix @ whitening.patterns, np.eye(len(matrix)), atol=1e-4)
        ):
            raise InputError(
                f"The checkpoint {self._path} belongs to other data, or to another tuning, "
                "n_components or bad; delete it or name another file."
            )
        saved = self._saved.items()
        return {name.removeprefix(_PREFIX): v for name, v in saved if name.startswith(_PREFIX)}

    def step(self, state: Callable[[], dict[str, Array]]) -> None:
        """Note the state after a step, and write it if that is due."""
        self._state = {_PREFIX + name: value for name, value in state().items()}
        if time.monotonic() >= self._due:
            self._write()

    def _write(self) -> None:
        began = time.monotonic()
        with atomic(self._path) as scratch, scratch.open("wb") as file:
            np.savez(file, **self._problem, **self._state)  # type: ignore[arg-type]
        self._due = began + _WORK_PER_WRITE * (time.monotonic() - began)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._state:
            self._write()

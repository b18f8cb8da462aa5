"""Files that survive a crash: any file replaced whole, and the checkpoint of a long run."""

import os
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from .checks import Array
from .errors import InputError

_WORK_PER_WRITE = 20  # So that writing checkpoints takes at most 5% of a run.
_LEAST_SECONDS_APART = 1.0  # Spares the disk where writes are quick; no one minds losing so little.


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same name, and move it into place if the block succeeds.

    Companions that a writer puts beside it, such as BrainVision's markers, are moved too.
    """
    target = Path(path)
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {target}: the folder {target.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".infomax-") as scratch:
        yield Path(scratch) / target.name
        for written in Path(scratch).iterdir():
            written.replace(target.parent / written.name)


class Checkpoint:
    """A run's state in an `.npz` file, beside a fingerprint of the problem that it belongs to.

    Within `with`, the latest state is written now and then, and on leaving for any reason.
    """

    def __init__(self, path: str | os.PathLike[str], verb: str) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a file, not {path!r}.")
        self._path, self._verb = Path(path), verb
        if not self._path.parent.is_dir():
            raise InputError(f"The checkpoint's folder {self._path.parent} does not exist.")
        self._saved = self._read() if self._path.exists() else None
        self._fingerprint: Mapping[str, Any] = {}
        self._state: Mapping[str, Any] = {}
        self._due = 0.0

    def _read(self) -> dict[str, Array]:
        try:
            with self._path.open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            raise self._foreign() from error

    def _foreign(self) -> InputError:
        return InputError(
            f"{self._path} is damaged, or is not a checkpoint of {self._verb}; "
            "delete it or name another file."
        )

    def resume(
        self,
        fingerprint: Mapping[str, Any],
        is_close: Callable[[Array, Array], bool],
        upgraded: Callable[[dict[str, Array]], dict[str, Array]] = dict,
    ) -> dict[str, Array] | None:
        """Return the saved state, if there is one, once it is known to belong to this problem.

        Text in `fingerprint` must be equal, and arrays must pass `is_close(saved, current)`.
        The file's contents are first `upgraded`, in case an earlier release wrote them.
        """
        self._fingerprint = fingerprint
        if self._saved is None:
            return None
        saved = upgraded(self._saved)
        if not fingerprint.keys() < saved.keys():
            raise self._foreign()
        for name, value in fingerprint.items():
            compare = np.array_equal if isinstance(value, str) else is_close
            if saved[name].shape != np.shape(value) or not compare(saved[name], value):
                raise InputError(
                    f"The checkpoint {self._path} belongs to other data or other settings; "
                    "repeat those, delete it, or name another file."
                )
        return {name: value for name, value in saved.items() if name not in fingerprint}

    def step(self, state: Mapping[str, Any]) -> None:
        """Note the state after a step, and write it if that is due."""
        self._state = state
        if time.monotonic() >= self._due:
            self._write()

    def _write(self) -> None:
        began = time.monotonic()
        with atomic(self._path) as scratch, scratch.open("wb") as file:
            np.savez(file, **self._fingerprint, **self._state)
        self._due = began + max(_WORK_PER_WRITE * (time.monotonic() - began), _LEAST_SECONDS_APART)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._state:
            self._write()

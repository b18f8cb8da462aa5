"""Files that survive a crash: those replaced together or not at all, and a run's checkpoint."""

import os
import shutil
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from .checks import Array
from .errors import InputError

_WORK_PER_WRITE = 20  # So that writing checkpoints takes at most 5% of a run.
_LEAST_SECONDS_APART = 1.0  # Spares the disk where writes are quick; no one minds losing so little.
_MOST_UNPACKED, _MOST_PACKING = 10**9, 100  # Recordings pack about twofold, and zeros 1,000-fold.


@contextmanager
def staged(folder: str | os.PathLike[str], outdated: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder, whose files all move into `folder` if the block succeeds.

    A file that is replaced keeps its permissions, and a link is followed. The `outdated` files
    are deleted first, so that not even a crash leaves them beside the new ones.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"Cannot write into {folder}: that folder does not exist.")
    clear_scratch(folder)
    work = folder.absolute() / f".infomax-{uuid.uuid4().hex[:12]}"
    # The lock comes first and goes last, so that no kill leaves a scratch folder without one.
    with _held(work.with_suffix(".lock"), blocking=True):
        try:
            work.mkdir(0o700)
            yield work
            with ThreadPoolExecutor(1) as pool:  # Ctrl-C reaches only the main thread.
                pool.submit(_move, work, folder, outdated).result()
        finally:
            shutil.rmtree(work, ignore_errors=True)


def clear_scratch(folder: Path) -> None:
    """Delete the scratch of runs that were killed, whose locks died with them."""
    for lock in folder.glob(".infomax-*.lock"):
        with suppress(OSError), _held(lock, blocking=False):
            shutil.rmtree(lock.with_suffix(""))


@contextmanager
def _held(path: Path, blocking: bool) -> Iterator[None]:
    """Hold a lock on a file, and delete the file at the end."""
    from filelock import FileLock

    with FileLock(path, blocking=blocking):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes no open file, and there releasing deletes it.
                path.unlink()


def _move(work: Path, folder: Path, outdated: Iterable[Path]) -> None:
    moves = {new: folder / new.name for new in sorted(work.iterdir())}
    for new, old in moves.items():
        if old.exists():
            shutil.copymode(old, new)
    for old in outdated:
        (old.resolve() if old in moves.values() else old).unlink(missing_ok=True)
    for new, old in moves.items():
        if new.is_dir() and old.is_dir():  # A Zarr store.
            shutil.rmtree(old.resolve())
        if old.is_symlink():  # It may lead to another disk.
            with replacing(old.resolve()) as beside:
                shutil.move(new, beside)
        else:
            new.replace(old)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the scratch path of one file that is `staged`."""
    with staged(Path(path).parent) as work:
        yield work / Path(path).name


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder, and keep every other run out of it."""
    from filelock import Timeout

    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    stack = ExitStack()
    try:
        stack.enter_context(_held(folder / ".infomax.lock", blocking=False))
    except Timeout:
        raise InputError(f"Another run is writing to {folder}; wait, or change --out.") from None
    try:
        yield
    finally:
        stack.close()
        with suppress(OSError):  # A run that failed leaves no empty folder.
            for each in made:
                each.rmdir()


def check_unpacked(path: Path) -> None:
    """Refuse a small zip archive, such as .npz or .xlsx, that would fill the memory."""
    with zipfile.ZipFile(path) as archive:
        size, packed = sum(member.file_size for member in archive.filelist), path.stat().st_size
    if size > max(_MOST_UNPACKED, _MOST_PACKING * packed):
        raise InputError(
            f"{path.name} would unpack from {packed / 1e6:.1f} MB to {size / 1e9:.1f} GB, which is "
            "past the limit; if it is genuine, save it without compression."
        )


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
            check_unpacked(self._path)
            with self._path.open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
        except InputError:
            raise
        except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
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
        with replacing(self._path) as scratch, scratch.open("wb") as file:
            np.savez(file, **self._fingerprint, **self._state)
        self._due = began + max(_WORK_PER_WRITE * (time.monotonic() - began), _LEAST_SECONDS_APART)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._state:
            self._write()

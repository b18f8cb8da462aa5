"""Replace several files at once, or none of them."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from .._core.errors import InputError
from .._core.files import atomic


@contextmanager
def staged(folder: str | os.PathLike[str], outdated: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield a scratch folder, whose files all move into `folder` if the block succeeds.

    A file that is replaced keeps its permissions, and a link is followed. The `outdated` files
    are deleted first, so that not even a crash leaves them beside the new ones.
    """
    from filelock import FileLock

    folder = Path(folder)
    if not folder.is_dir():
        raise InputError(f"Cannot write into {folder}: that folder does not exist.")
    # A lock dies with its process, so work that no one holds was left by a run that was killed.
    for work in folder.glob(".infomax-*/work"):
        with suppress(OSError), FileLock(work.with_name("lock"), blocking=False):
            shutil.rmtree(work.parent)
    with (
        tempfile.TemporaryDirectory(dir=folder, prefix=".infomax-") as scratch,
        FileLock(Path(scratch, "lock")),
    ):
        (work := Path(scratch, "work")).mkdir()
        yield work
        with ThreadPoolExecutor(1) as pool:  # Ctrl-C reaches only the main thread.
            pool.submit(_move, work, folder, outdated).result()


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
            with atomic(old.resolve()) as beside:
                shutil.move(new, beside)
        else:
            new.replace(old)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the scratch path of one file that is `staged`."""
    with staged(Path(path).parent) as work:
        yield work / Path(path).name

"""Replace a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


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

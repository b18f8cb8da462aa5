"""Write tables of text: new ones, or rows of an old one with some cells changed."""

import csv
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import InputError
from .._core.files import replacing
from ._data import Change, spans
from ._layout import Layout, content, is_number, split


def patched(row: str, layout: Layout, new: Iterable[tuple[int, float]]) -> str:
    """Put new values in some cells of a row, and leave every other character as it is."""
    delimiter, decimal = layout.delimiter, layout.decimal
    gap = r"^\s*|\s+" if delimiter == " " else rf"(?:^|[{delimiter}]) *"
    cell = r"[^\s#]+" if delimiter == " " else rf"[^{delimiter}#\r\n]*"
    parts = re.split(rf'({gap})("(?:[^"]|"")*"|{cell})', row)
    for number, value in new:
        text = repr(value).removesuffix(".0").replace(".", decimal)
        quoted = parts[3 * number + 2].startswith('"') or delimiter in text
        parts[3 * number + 2] = f'"{text}"' if quoted else text
    return "".join(parts)


def converted(rows: Iterable[str], layout: Layout, change: Change) -> Iterator[list[Any]]:
    """Yield the header, the units and the rows of data, with decimal points."""
    yield from filter(any, (layout.header, layout.units))
    for row, new in zip(rows, np.asarray(change.values), strict=True):
        cells: list[Any] = split(content(row), layout.delimiter)
        for number, cell in enumerate(cells[: len(layout.numeric)]):
            if not cell.isdigit() and (value := layout.number(cell, number)) is not None:
                cells[number] = value
        for number, value in zip(change.numbers, new.tolist(), strict=True):
            cells[number] = value
        yield cells


def _inert(cell: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    text = cell.strip() if isinstance(cell, str) else ""
    return f"'{cell}" if len(text) > 1 and text[0] in "=+-@" and not is_number(text) else cell


def write_rows(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Write CSV, or with tabs unless the suffix is .csv."""
    safe = ([_inert(cell) if type(cell) is str else cell for cell in row] for row in rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        delimiter = "," if path.suffix.lower() == ".csv" else "\t"
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(safe)


def write_table(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    """Write named columns of equal length as CSV, or with tabs unless the suffix is .csv.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    arrays = [np.asarray(column) for column in columns.values()]
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        raise InputError(f"columns must be vectors of one length, not {[a.shape for a in arrays]}.")
    blocks = (
        zip(*(array[start:stop].tolist() for array in arrays), strict=True)
        for start, stop in spans(0, len(arrays[0]), len(arrays))
    )
    with replacing(path) as scratch:
        write_rows(scratch, chain([columns], chain.from_iterable(blocks)))

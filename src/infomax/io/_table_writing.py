"""Write text tables, new ones or copies with everything but some columns left in place."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from .._core.files import atomic
from ._cells import content, is_number, split, to_number
from ._data import spans
from ._layout import Layout, find_layout
from ._tables import data_rows, read_lines


def _inert(cell: object) -> object:
    """Keep a spreadsheet from running text as a formula."""
    text = cell.strip() if isinstance(cell, str) else ""
    return f"'{cell}" if len(text) > 1 and text[0] in "=+-@" and not is_number(text) else cell


def _join(cells: Iterable[object], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter or "\t").writerow(cells)
    return text.getvalue().removesuffix("\r\n")


def _delimiter_for(path: Path) -> str:
    return "," if path.suffix.lower() == ".csv" else "\t"


def _spell(value: float, decimal: str) -> str:
    return repr(value).removesuffix(".0").replace(".", decimal)


def _rewritten(
    lines: Sequence[str], layout: Layout, numbers: Sequence[int], values: Array
) -> Iterator[str]:
    """Yield the lines with the cells of the given columns replaced."""
    changes = {start: (stop, text) for start, stop, text in data_rows(lines, layout)[0]}
    line, rows = 0, iter(values)
    while line < len(lines):
        stop, text = changes.get(line) or (line + 1, content(lines[line]))
        cells = split(text, layout.delimiter)
        rest = "".join(lines[line:stop])[len(text) :]
        if line in changes:
            for number, value in zip(numbers, next(rows).tolist(), strict=True):
                cells[number] = _spell(value, layout.decimal)
            yield _join(cells, layout.delimiter) + rest
        elif any(_inert(cell) != cell for cell in cells):
            yield _join(map(_inert, cells), layout.delimiter) + rest
        else:
            yield lines[line]
        line = stop


def _converted(
    lines: Sequence[str], layout: Layout, numbers: Sequence[int], values: Array, delimiter: str
) -> Iterator[str]:
    """Yield the header and the rows alone, with a new delimiter and decimal points."""
    for cells in filter(any, (layout.header, layout.units)):
        yield _join(map(_inert, cells), delimiter) + "\n"
    for (*_, text), new in zip(data_rows(lines, layout)[0], values, strict=True):
        cells = split(text, layout.delimiter)
        for number, cell in enumerate(cells if layout.decimal == "," else ()):
            if "," in cell and (old := to_number(cell, ",")) is not None:
                cells[number] = _spell(old, ".")
        for number, value in zip(numbers, new.tolist(), strict=True):
            cells[number] = _spell(value, ".")
        yield _join(cells, delimiter) + "\n"


def rewrite_table(
    path: Path, original: Path, decimal: str | None, numbers: Sequence[int], values: Array
) -> None:
    """Copy a table with new values in some columns. The same suffix keeps the whole layout."""
    lines, encoding = read_lines(original)
    layout = find_layout(lines, decimal, original.name)
    with path.open("w", encoding=encoding, newline="") as file:
        if path.suffix.lower() == original.suffix.lower():
            file.writelines(_rewritten(lines, layout, numbers, values))
        else:
            file.writelines(_converted(lines, layout, numbers, values, _delimiter_for(path)))


def write_table(path: str | os.PathLike[str], columns: Mapping[str, Any]) -> None:
    """Write named columns of equal length as CSV, or with tabs unless the suffix is .csv.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    arrays = [np.asarray(column) for column in columns.values()]
    if len({array.shape for array in arrays}) != 1 or arrays[0].ndim != 1:
        raise InputError(f"columns must be vectors of one length, not {[a.shape for a in arrays]}.")
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=_delimiter_for(scratch), lineterminator="\n")
        writer.writerow(map(_inert, columns))
        for start, stop in spans(0, len(arrays[0]), len(arrays)):
            parts = [array[start:stop] for array in arrays]
            cells = [
                p.tolist() if p.dtype.kind in "biuf" else map(_inert, p.tolist()) for p in parts
            ]
            writer.writerows(zip(*cells, strict=True))

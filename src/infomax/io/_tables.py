"""Read text tables as people save them, and write new ones or copies with some columns changed."""

import csv
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from .._core.files import atomic
from ._columns import type_from_name
from ._data import Column, Source, spans, unique
from ._layout import (
    MISSING,
    Layout,
    content,
    filled,
    find_layout,
    is_number,
    records,
    split,
    to_number,
)

_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|mean|average|median|std|sd", re.I)
_DECORATED = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,]*\s?[^\d\s]{0,3}")


def _read_lines(path: Path) -> tuple[list[str], str]:
    """Return the lines with their endings, and the encoding that writes them back."""
    found = charset_normalizer.from_path(
        path, threshold=1, cp_isolation=["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
    ).best()
    if found is None or "\0" in (text := str(found)):
        raise InputError(f"{path.name} holds bytes that are not text; check its suffix.")
    encoding = "utf_8_sig" if found.bom and found.encoding == "utf_8" else found.encoding
    return io.StringIO(text, newline="").readlines(), encoding


def _data_rows(
    lines: Sequence[str], layout: Layout
) -> tuple[list[tuple[int, int, str]], list[str]]:
    """Return the rows of data, without repeated headers and footers, and notes on the latter."""
    rows = list(records(lines, layout.first))
    headers = {text for *_, text in records(lines[: layout.first]) if re.search(r"[^\W\d]", text)}
    rows = [row for row in rows if row[2] not in headers]
    notes = []
    while len(rows) > 1:
        cells = [cell for cell in split(rows[-1][2], layout.delimiter) if cell]
        prose = re.match(r"[^\d]{3}", cells[0]) and not MISSING.fullmatch(cells[0])
        alone = not any(is_number(cell) or re.search(r"\d[.,]\d+$", cell) for cell in cells)
        if not (_SUMMARY.fullmatch(cells[0].rstrip(":")) or (prose and alone)):
            break
        line, _, text = rows.pop()
        notes.append(f"Line {line + 1}, {text[:30]!r}, was taken as a footer.")
    return rows, notes


def _parse_clean(texts: list[str], layout: Layout) -> Array | None:
    """Read at the speed of C, or return None if any cell needs a closer look."""
    if layout.decimal == ",":
        if layout.delimiter == ",":
            return None
        texts = [text.replace(".", "?").replace(",", ".") for text in texts]
    others: dict[int | str, Callable[[str], int]] = {
        n: lambda _: 0 for n, wanted in enumerate(layout.numeric) if not wanted
    }
    delimiter = layout.delimiter.strip(" ") or None
    try:
        values = np.loadtxt(
            texts, delimiter=delimiter, comments=None, quotechar='"', converters=others, ndmin=2
        )
    except ValueError:
        return None
    # Empty lines are skipped, which is harmless unless a quote has swallowed some rows.
    fits = values.shape[1] == len(layout.numeric) and (len(values) == len(texts) or not others)
    return values if fits and np.isfinite(values).all() else None


def _parse(
    rows: Sequence[tuple[int, int, str]], layout: Layout, names: Sequence[str], file: str
) -> tuple[Array, dict[int, str]]:
    """Return the numbers, and for each column that has one its first unreadable cell."""
    width = len(names)
    values, faults = np.zeros((len(rows), width)), dict[int, str]()
    for start, stop in spans(0, len(rows), 16 * width):
        clean = _parse_clean([text for *_, text in rows[start:stop]], layout)
        if clean is not None:
            values[start:stop] = clean
            continue
        for row, (line, _, text) in enumerate(rows[start:stop], start):
            cells = split(text, layout.delimiter)
            if any(cells[width:]) or (len(cells) < width and layout.delimiter == " "):
                raise InputError(
                    f"{file}: line {line + 1} has {len(cells)} cells where other rows have "
                    f"{width}: {text[:60]!r}. Mend or delete it."
                )
            for column, cell in enumerate([*cells, *[""] * width][:width]):
                if layout.numeric[column]:
                    number = to_number(cell, layout.decimal)
                    if number is None or not np.isfinite(number):
                        faults.setdefault(column, _fault(file, line, names[column], cell))
                    values[row, column] = np.nan if number is None else number
    values[:, np.logical_not(layout.numeric)] = np.nan
    return values, faults


def _fault(file: str, line: int, name: str, cell: str) -> str:
    place = f"{file}: line {line + 1}, column {name!r},"
    if MISSING.fullmatch(cell):
        found = f"holds {cell!r} (a missing value, NaN or infinity)" if cell else "is empty"
        return f"{place} {found}; fill or delete that row, or choose other columns."
    return f"{place} holds {cell[:40]!r}, which is no number; mend it, or choose other columns."


def _describe_other(
    name: str, column: int, rows: Sequence[tuple[int, int, str]], layout: Layout, file: str
) -> Column:
    """Describe a column that does not mostly hold numbers."""
    cells = (
        (line, [*split(text, layout.delimiter), *[""] * (column + 1)][column])
        for line, _, text in rows[:: max(len(rows) // 100, 1)]
    )
    odd = [(line, cell) for line, cell in cells if to_number(cell, layout.decimal) is None]
    line, cell = odd[0] if odd else (layout.first, "")
    if all(MISSING.fullmatch(cell) for _, cell in odd):
        reason = "mostly empty"
    else:
        # "4.2 mV" is a signal that cannot be read. Leaving it out would hide that.
        decorated = all(_DECORATED.fullmatch(cell) for _, cell in odd)
        reason = "" if decorated and len({cell for _, cell in odd}) > len(odd) / 2 else "text"
    return Column(name, reason=reason, fault=_fault(file, line, name, cell))


def _gaps(lines: Sequence[str], first: int, name: str, file: str) -> list[str]:
    """Note the empty lines within a lone column, since each may stand for a missing value."""
    cells = [line.strip() for line in lines]
    if '""' in cells[first:]:  # As pandas and spreadsheets write an empty cell on its own.
        raise InputError(_fault(file, cells.index('""', first), name, ""))
    empty = [line for line in range(first, filled(cells)) if not cells[line]]
    if not empty:
        return []
    return [f"Empty lines were skipped: {len(empty):,}, the first being line {empty[0] + 1}."]


def open_table(path: Path, decimal: str | None) -> Source:
    """Read CSV, TSV or space-separated text."""
    lines, _ = _read_lines(path)
    layout = find_layout(lines, decimal, path.name)
    names = unique([" ".join(name.split()) for name in layout.header])
    values = _parse_clean(lines[layout.first :], layout) if all(layout.numeric) else None
    rows, notes, faults = list[tuple[int, int, str]](), list[str](), dict[int, str]()
    if values is None:
        rows, notes = _data_rows(lines, layout)
        values, faults = _parse(rows, layout, names, path.name)
    if len(names) == 1:
        notes += _gaps(lines, layout.first, names[0], path.name)
    columns = [
        Column(name, type_from_name(name), layout.units[n], fault=faults.get(n, ""))
        if layout.numeric[n]
        else _describe_other(name, n, rows, layout, path.name)
        for n, name in enumerate(names)
    ]
    return Source(
        "table", columns, len(values), partial(values.take, axis=1), notes=(*layout.notes, *notes)
    )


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
    changes = {start: (stop, text) for start, stop, text in _data_rows(lines, layout)[0]}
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
    for (*_, text), new in zip(_data_rows(lines, layout)[0], values, strict=True):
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
    lines, encoding = _read_lines(original)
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

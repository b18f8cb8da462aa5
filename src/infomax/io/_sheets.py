"""Spreadsheets, and the zip archives that .xlsx and .npz files are."""

import copy
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._core.checks import Array
from .._core.errors import InputError
from .._core.files import check_unpacked

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_CELL = re.compile(rb'<(\w+:|)c\b(?=[^>]*\br="([A-Z]+)(\d+)")([^>]*)(?<!/)>(.*?)</\1c>', re.S)


def patch_member(out: Path, original: Path, name: str, edit: Callable[[bytes], bytes]) -> None:
    """Copy a zip archive, with one member edited."""
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(out, "w") as new:
        for member in old.infolist():
            data = old.read(member)
            new.writestr(copy.copy(member), edit(data) if member.filename == name else data)


def read_sheet(path: Path, name: str | None, decimal: str) -> tuple[list[str], list[list[Any]]]:
    """Return the sheets' names, and the cells of the first of them: `name`, or the largest."""
    import pandas as pd

    if zipfile.is_zipfile(path):
        check_unpacked(path)
    with pd.ExcelFile(path) as book:
        names = list(map(str, book.sheet_names))
        if name is not None and name not in names:
            raise InputError(f"{path.name} has no sheet {name!r}; it has {', '.join(names)}.")
        sheets = pd.read_excel(
            book, [name] if name else names, header=None, dtype=object, na_filter=False
        )
    # A cover or a summary holds fewer cells than the data.
    found = max(sheets, key=lambda sheet: sheets[sheet].size)
    rows = sheets[found].to_numpy().tolist()
    rows = [[repr(c).replace(".", decimal) if type(c) is float else c for c in row] for row in rows]
    return sorted(names, key=found.__ne__), rows


def patch_sheet(
    out: Path, original: Path, name: str, rows: Sequence[int], columns: Sequence[int], values: Array
) -> None:
    """Change some cells. Saving through openpyxl would drop charts and the formulas' values."""
    import openpyxl

    if out.suffix.lower() not in SPREADSHEETS[:2]:
        raise InputError(f"A {out.suffix} file cannot be changed; write CSV.")
    book = openpyxl.load_workbook(original, read_only=True)
    member = book[name]._worksheet_path
    book.close()
    down = {b"%d" % (row + 1): n for n, row in enumerate(rows)}
    across = {openpyxl.utils.get_column_letter(c + 1).encode(): n for n, c in enumerate(columns)}
    done = []

    def edit(cell: re.Match[bytes]) -> bytes:
        space, letter, row, attributes, body = cell.groups()
        if row not in down or letter not in across or b"<%bf" % space in body:
            return cell[0]
        done.append(True)
        value = b"<%bv>%r</%bv>" % (space, float(values[down[row], across[letter]]), space)
        return b"<%bc%b>%b</%bc>" % (space, re.sub(rb' t="\w+"', b"", attributes), value, space)

    patch_member(out, original, member, lambda data: _CELL.sub(edit, data))
    if len(done) < values.size:
        raise InputError(f"The cells to change in {original.name} hold formulas; write CSV.")

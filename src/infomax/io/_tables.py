"""Read tables through pandas, and keep where each value stood, so that a copy can be patched.

A spreadsheet, or a table on its side, first becomes upright text with tabs between its cells.
"""

import csv
import io
import os
import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from ._columns import listed
from ._data import Change, Column, Source, check_upright, unique
from ._layout import (
    MISSING,
    Layout,
    cells_of,
    content,
    filled,
    find_layout,
    is_number,
    split,
    to_number,
)
from ._sheets import SPREADSHEETS, patch_sheet, read_sheet
from ._table_writing import converted, patched, write_rows

_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
# A layout is judged by about this many bytes from all along the table. More would find rarer forms,
# and slow the reading of every table.
_SAMPLE_BYTES, _FEWEST_ROWS, _MOST_ROWS = 10_000, 12, 200
_CLOSING_ROWS = 3  # Totals and footers seldom take more.
_BLOCK = 1 << 17  # Bytes that stay in the cache.
# Bytes to a thread, and threads, as pandas has when it reads a whole file.
_PARSED, _MOST_THREADS = 1 << 22, 6
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|mean|average|median|std|sd):?", re.I)
_RARE = 0.1  # No more than this share of the rows are subtotals.
_DECORATED = re.compile(r"[^\w\s]{0,2}\s?\d[\d.,]*\s?[^\d\s]{0,3}")  # Such as "4.2 mV".


class NotATableError(InputError):
    """The file's bytes are no text."""


class _Text:
    """The rows of a table, with their endings. A quoted cell may hold several lines."""

    def __init__(self, data: bytes) -> None:
        self.data, self.codes = data, np.frombuffer(data, np.uint8)
        self.starts, returns = self._after("\n", [0]), self._after("\r")
        lone = returns[self.codes.take(returns, mode="clip") != ord("\n")]
        if len(lone) or self.starts[-1] < len(data):
            ends = np.union1d(lone, [len(data)] if self.starts[-1] < len(data) else lone)
            self.starts = np.insert(self.starts, np.searchsorted(self.starts, ends), ends)
        if len(quotes := self._after('"')):
            quotes = np.searchsorted(quotes, self.starts, "right")
            odd, inner = np.flatnonzero(np.diff(quotes) % 2).tolist(), list[int]()
            for first, last in pairwise(odd):
                opens = re.search(r'(^|[,;\t|]) *"([^"]|"")*$', content(self[first]))
                closes = re.match(r'([^"]|"")*"\s*($|[,;\t|])', self[last])
                if opens and closes:
                    inner += range(first + 1, last + 1)
            self.starts = np.delete(self.starts, inner)

    def _after(self, character: str, first: Sequence[int] = ()) -> Array:
        """Return the places `first`, and the place after each occurrence."""
        blocks = range(0, len(self.data) * (character.encode() in self.data), _BLOCK)
        found = (
            np.flatnonzero(self.codes[n : n + _BLOCK] == ord(character)) + (n + 1) for n in blocks
        )
        return np.concatenate([np.array(first, int), *found])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> str:
        return self.data[self.starts[row] : self.starts[row + 1]].decode()

    def row_at(self, place: int) -> int:
        """Return the row that holds this byte."""
        return int(np.searchsorted(self.starts, place, "right")) - 1

    def line(self, row: int) -> int:
        """Return the number, from 1, of the line on which a row starts."""
        return len(self.data[: self.starts[row]].splitlines()) + 1

    def layout(self, delimiter: str, decimal: str | None, file: str) -> Layout:
        """Judge the table by a sample of its rows."""
        rows, share = range(len(self)), _SAMPLE_BYTES / (len(self.data) + 1)
        count = min(int(np.clip(share * len(rows), _FEWEST_ROWS, _MOST_ROWS)), len(rows))
        chosen = {*random.Random(0).sample(rows, count), *rows[-_CLOSING_ROWS:]}
        marks = [self.data.rfind(mark) for mark in (b",", b".")]  # They may be rare.
        chosen |= {self.row_at(place) for place in marks if place >= 0}
        sample = [self[row] for row in sorted(chosen)]
        return find_layout((self[row] for row in rows), sample, delimiter, decimal, file)


def _tabbed(rows: Iterable[Iterable[object]]) -> _Text:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return _Text(text.getvalue().encode())


def _parse(text: _Text, layout: Layout, file: str) -> tuple[Array, Array]:
    """Return the numbers in every row of data, and which rows need a closer look."""
    import pandas as pd

    width, count = len(layout.numeric), len(text) - layout.first
    wanted = np.flatnonzero(layout.numeric).tolist()
    values, odd = np.zeros((count, width), order="F"), np.zeros(count, bool)
    values[:, np.logical_not(layout.numeric)] = np.nan
    # A header of our own has one more column, which catches the rows that are too long.
    header = layout.delimiter.join(map(str, range(width + 1))).encode()
    options: dict[str, Any] = {"keep_default_na": False, "na_values": [""], "index_col": False}
    options |= {"sep": r"\s+" if layout.delimiter == " " else layout.delimiter, "low_memory": False}
    options |= {"decimal": layout.decimal, "usecols": [*wanted, width], "skip_blank_lines": False}
    if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):  # Its default drops digits.
        options["float_precision"] = "round_trip"
    starts, length = text.starts[layout.first :], max(_PARSED * count // len(text.data), width)

    def parse(start: int) -> None:
        rows, stop = slice(start, start + length), min(start + length, count)
        data = b"\n".join([header, memoryview(text.data)[starts[start] : starts[stop]]])
        padded = b'"' in data or f"{layout.delimiter} ".encode() in data[-_SAMPLE_BYTES:]
        frame = pd.DataFrame()
        with suppress(pd.errors.ParserError):
            frame = pd.read_csv(io.BytesIO(data), skipinitialspace=padded, **options)
        if len(frame) != stop - start:
            lines = range(layout.first + start, layout.first + stop)
            line = text.line(max(lines, key=lambda row: text[row].count('"') % 2))
            raise InputError(f"{file}: line {line} has a quote that is not closed; mend it.")
        odd[rows] = frame.pop(str(width)).notna()
        for name in frame.columns[[dtype.kind not in "iuf" for dtype in frame.dtypes]]:
            cells = (layout.number(str(cell).strip(), int(name)) for cell in frame[name].tolist())
            frame[name] = np.array(list(cells), float)
        for number, (_, column) in zip(wanted, frame.items(), strict=True):
            values[rows, number] = column.to_numpy(float)
            odd[rows] |= ~np.isfinite(values[rows, number])

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(parse, range(0, count, length)))
    if not layout.numeric[0]:  # Then comments and totals can have numbers in all the right places.
        windows = np.lib.stride_tricks.sliding_window_view(text.codes, min(len(text.data), 10))
        lower = windows[np.minimum(starts[:-1], len(windows) - 1)] | ord(" ")
        heads = np.strings.lstrip(lower.view(f"S{lower.shape[1]}")[:, 0], b' "')
        for head in (b"#", b"total", b"subtotal"):
            odd |= np.strings.startswith(heads, head)
        odd[-_FEWEST_ROWS:] = True
    return values, odd


def _aside(cells: Sequence[str], layout: Layout, closing: bool) -> str:
    """Return what kind of row this is, unless it is data. A `closing` row has no data below it."""
    label = next(filter(None, cells), "")
    if _SUMMARY.fullmatch(label):  # A condition may be called "mean" too.
        count = sum(label in row for row in layout.sample[:-_CLOSING_ROWS])
        rare = count <= _RARE * len(layout.sample) and "total" in label.lower()
        return "a total" if rare or (closing and not count) else ""
    due = [cell for cell, wanted in zip(cells[1:], layout.numeric[1:], strict=False) if wanted]
    last = filled(cells) - 1
    if len(due) > 1 and not any(due) and last and not is_number(cells[last]):
        return "" if any(any(row[last:]) for row in layout.sample) else "an event"
    prose = re.match(r"\D{3}", label) and not MISSING.fullmatch(label)
    alone = not any(is_number(cell) or re.search(r"\d[.,]\d+$", cell) for cell in cells)
    # In a column of names, one more name is a row whose values are missing.
    named = not layout.numeric[0] and len(cells) >= len(layout.numeric)
    named = named and len(label.split()) <= max(len(row[0].split()) for row in layout.sample)
    return "a footer" if closing and prose and alone and not named else ""


def _first_shifted(cells: Sequence[str], layout: Layout, closing: bool) -> int:
    """Return the first column that a cell too many or too few may have shifted in a row."""
    width, last = len(layout.numeric), int(np.flatnonzero(layout.numeric)[-1])
    if len(cells) <= last and not closing:  # The last row may just be cut short.
        return 0
    if filled(cells) <= width or not is_number(cells[last + 1]):
        return width
    for number, (cell, after) in enumerate(pairwise(cells[: last + 1])):
        fraction = after.isdigit() and any("." in row[number] for row in layout.sample)
        thousands = re.fullmatch(r"\d{3}(\.\d*)?", after)
        if not layout.numeric[number] or ((fraction or thousands) and cell.lstrip("-+").isdigit()):
            return number
    return last


def _fault(place: str, name: str, cell: str) -> str:
    found = f"holds {cell[:40]!r}, which is no number; mend it"
    if is_number(cell):
        found = f"holds {cell!r}, with another decimal mark than the rest; mend it"
    elif MISSING.fullmatch(cell):
        found = f"holds {cell!r} (a missing value, NaN or infinity)" if cell else "is empty"
        found += "; fill or delete that row"
    return f"{place}, column {name!r}, {found}, or choose other columns."


def _review(
    text: _Text, layout: Layout, values: Array, odd: Array
) -> tuple[dict[int, str], dict[int, int]]:
    """Read the odd rows again, from the last.

    Return what each row is that is no data, and the first row in which each column fails.
    """
    width, first = len(layout.numeric), layout.first
    above = {row: content(text[row]) for row in range(first) if content(text[row])}
    asides, slips, end = dict[int, str](), dict[int, int](), len(text)
    for row in (first + np.flatnonzero(odd)[::-1]).tolist():
        kept, closing = content(text[row]), row + 1 == end
        cells = cells_of(text[row], layout.delimiter, width)
        if not cells or (kept in above.values() and re.search(r"[^\W\d]", kept)):
            asides[row] = "a gap" * (width == 1 and not closing and not text[row].strip())
        elif kind := _aside(cells, layout, closing):
            asides[row] = kind
        if row in asides:
            end -= closing
            continue
        values[row - first] = list(map(layout.number, [*cells, *[""] * width], range(width)))
        values[row - first, _first_shifted(cells, layout, closing) :] = np.nan
        slips |= dict.fromkeys(np.flatnonzero(~np.isfinite(values[row - first])).tolist(), row)
    if not any(layout.header):
        asides |= dict.fromkeys(above, "a title")
    elif above and all(map(is_number, filter(None, layout.header))):
        asides[max(above)] = "the header"
    elif width == 1 and not text[first - 1].strip():
        asides[first - 1] = "a gap"
    return dict(sorted(asides.items())), slips


def _column(
    name: str, number: int, slip: int | None, text: _Text, layout: Layout, file: str
) -> Column:
    """Describe a column, which first fails in the row `slip`."""
    unit = layout.units[number] or "".join(re.findall(r"[(\[](.+)[)\]]$", name))
    if not layout.numeric[number]:
        cells = [row[number] for row in layout.sample if not MISSING.fullmatch(row[number])]
        words = [cell for cell in cells if not is_number(cell)]
        # A signal that cannot be read must not be left out, which would hide that.
        signal = 2 * len(set(cells)) > len(layout.sample) and all(map(_DECORATED.fullmatch, words))
        reason = "" if signal else "text" if words else "mostly empty"
        word = [*words, ""][0]
        line = text.line(text.row_at(text.data.find(word.encode(), text.starts[layout.first])))
        return Column(name, "", unit, reason, _fault(f"{file}: line {line}", name, word))
    if slip is None:
        return Column(name, "", unit)
    place, width = f"{file}: line {text.line(slip)}", len(layout.numeric)
    cells = cells_of(text[slip], layout.delimiter, width)
    cell = [*cells[number:], ""][0]
    if len(cells) == width or to_number(cell, layout.decimal) is None:
        has_gaps = len(cells) == width and bool(MISSING.fullmatch(cell))
        return Column(name, "", unit, fault=_fault(place, name, cell), has_gaps=has_gaps)
    fault = f"{place} has {len(cells)} cells where other rows have {width}: {text[slip][:60]!r}."
    return Column(name, "", unit, fault=f"{fault} Mend or delete it.")


def _source(text: _Text, layout: Layout, file: str) -> tuple[Source, Array]:
    """Read the table, and return it with the numbers of its rows of data."""
    values, odd = _parse(text, layout, file)
    asides, slips = _review(text, layout, values, odd)
    rows = np.arange(layout.first, len(text))
    if below := [row - layout.first for row in asides if row >= layout.first]:
        rows, values = np.delete(rows, below), np.delete(values, below, axis=0)
    names = unique([re.sub(r"^'(?=[-+=@])", "", " ".join(name.split())) for name in layout.header])
    columns = [_column(name, n, slips.get(n), text, layout, file) for n, name in enumerate(names)]
    notes = []
    for kind, count in Counter(filter(None, asides.values())).items():
        row = next(row for row in asides if asides[row] == kind)
        more = f", as were {count - 1:,} more" * (count > 1)
        notes.append(
            f"Line {text.line(row)}, {text[row].strip()[:30]!r}, was skipped as {kind}{more}."
        )

    def take(numbers: Sequence[int]) -> Array:
        in_a_row = len(numbers) and (np.diff(numbers) == 1).all()
        return values[:, slice(numbers[0], numbers[-1] + 1) if in_a_row else list(numbers)]

    others = sum(bool(re.search(r"\w", text[row])) for row in {*range(layout.first), *asides})
    own = ("the rows that are no data",) * (others > any(layout.header) + any(layout.units))
    return Source("table", columns, len(values), take, notes=tuple(notes), own=own), rows


def _decoded(path: Path) -> tuple[_Text, str]:
    """Return the text, and the encoding that writes it back."""
    data = path.read_bytes()
    # Most of a long table is ASCII, which says nothing of its encoding.
    blocks = (data[start : start + _BLOCK] for start in range(0, len(data), _BLOCK))
    telling = b"".join(block for block in blocks if not block.isascii() or b"\0" in block)
    matches = charset_normalizer.from_bytes(telling, threshold=1, cp_isolation=_ENCODINGS)
    # Other text is almost never valid UTF-8, but a few Chinese words can score better as Latin.
    valid = (each for each in matches if each.encoding == "utf_8" and b"\0" not in telling)
    found = next(valid, matches.best())
    if found and (found.bom or found.encoding not in ("ascii", "utf_8")):
        data = data.decode(found.encoding).removeprefix("\ufeff").encode()
    if found is None or b"\0" in data:
        raise NotATableError(f"{path.name} holds NUL bytes, which no table does; check its suffix.")
    return _Text(data), "utf_8_sig" if found.bom and found.encoding == "utf_8" else found.encoding


def read_cells(path: Path, needed: Sequence[str]) -> list[dict[str, str]]:
    """Return the rows of a table of text, by the names in its header, which has those `needed`."""
    text = _decoded(path)[0].data.decode()
    for delimiter in ",;\t":
        cells = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [[cell.strip() for cell in row] for row in cells if "".join(row).strip()]
        except csv.Error as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        for place, header in enumerate(rows):
            names = [name.lower() if name.lower() in needed else name for name in header]
            if set(needed) <= set(names):
                pairs = (zip_longest(names, row, fillvalue="") for row in rows[place + 1 :])
                return [{name: cell for name, cell in row if name} for row in pairs]
    raise InputError(f"{path} has no header with the columns {listed(needed)}.")


def open_table(path: Path, sheet: str | None, decimal: str | None, transpose: bool) -> Source:
    """Read CSV, TSV, space-separated text or a sheet of a spreadsheet."""
    suffix, encoding, sheets = path.suffix.lower(), "", list[str]()
    if suffix in SPREADSHEETS:
        sheets, grid = read_sheet(path, sheet, decimal or ".")
        given = _tabbed(grid)
    else:
        given, encoding = _decoded(path)
    if len(given) and not transpose:
        middle = given[len(given) // 2]
        check_upright(len(given), max(len(middle.split(d)) for d in [*",;|", None]), path.name)
    outer = given.layout("\t" if sheets else "", decimal, path.name)
    text, layout = given, outer
    if transpose:
        lines = [row for row in range(outer.first, len(given)) if content(given[row])]
        turned = zip_longest(*(split(content(given[row]), outer.delimiter) for row in lines))
        text = _tabbed(turned)
        layout = text.layout("\t", outer.decimal, path.name)
    source, rows = _source(text, layout, path.name)

    def patch(out: Path, change: Change) -> None:
        values, down, across = np.asarray(change.values), rows.tolist(), list(change.numbers)
        if transpose:
            values, down, across = values.T, [lines[number] for number in across], down
        if out.suffix.lower() != suffix:
            write_rows(out, converted((text[row] for row in rows.tolist()), layout, change))
        elif sheets:
            patch_sheet(out, path, sheets[0], down, across, values)
        else:
            new = dict(zip(down, values, strict=True))
            with out.open("w", encoding=encoding, newline="") as file:
                for row in range(len(given)):
                    cells = zip(across, new[row].tolist(), strict=True) if row in new else ()
                    file.write(patched(given[row], outer, cells))

    note = f"The sheet {listed(sheets[:1])} was read; --variable picks one of {listed(sheets[1:])}."
    notes, own = ([note], ["the other sheets"]) if sheets[1:] else ([], [])
    return replace(
        source,
        sfreq=outer.sfreq,
        notes=(*notes, *source.notes),
        patch=patch,
        own=(*own, *source.own),
    )

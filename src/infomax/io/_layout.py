"""Cut text into cells, and work out a table's delimiter, decimal mark, header and first row."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from .._core.errors import InputError

MISSING = re.compile(r"|[-+]?(nan|inf|infinity)|n/?a|null|none|[-–?.]|#[a-z/0]+[!?]?", re.I)
_COMMENT = re.compile(r'^\s*"?#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|\d+[,;\t]).*|(?<=\d)\s*#.*')
_NUMBER = {
    point: re.compile(
        rf"[-+−]?(([1-9]\d{{0,2}}([{group} '’\xa0\u202f]\d{{3}})+|\d+)([{point}]\d*)?|[{point}]\d+)"
        r"([eED][-+−]?\d+)?"
    )
    for point, group in (".,", ",.")
}
_PLAIN = {
    point: str.maketrans(point + "−D", ".-e", group + " '’\xa0\u202f")
    for point, group in (".,", ",.")
}
_UNIT = re.compile(r"|[(\[].*[)\]]|[nuµμmk]?(V|s|A|Hz)|sec|[fp]?T|dB|%|-|a\.?u\.?|microvolts?")
# A layout is judged by this many rows from the top and as many from all along, thinned to about
# this many characters. More would find rarer forms, and slow the reading of every table.
_SAMPLE, _SAMPLE_CHARACTERS = 300, 50_000
_LONGEST_CELL = 50  # In lines, so that a stray quote does not swallow the file.


def to_number(cell: str, decimal: str) -> float | None:
    """Read a cell with this decimal mark, in which thousands may be grouped."""
    return float(cell.translate(_PLAIN[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Say whether a cell is a number with either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def content(line: str) -> str:
    """Return a line without its comment and its ending."""
    line = line.rstrip("\r\n")
    if (
        "#" in line
        and (comment := _COMMENT.search(line))
        and line.count('"', 0, comment.start()) % 2 == 0
    ):
        return line[: comment.start()]
    return line


def split(text: str, delimiter: str) -> list[str]:
    """Cut one row into cells. A space stands for any run of blanks, and "" for one column."""
    if not delimiter:
        return [text.strip().strip('"')]
    if delimiter == " ":
        text = text.replace("\t", " ").strip()
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def records(lines: Sequence[str], start: int = 0) -> Iterator[tuple[int, int, str]]:
    """Yield the [start, stop) lines and the text of each row; a quoted cell may span lines."""
    while start < len(lines):
        stop, text = start + 1, content(lines[start])
        if text.count('"') % 2 and re.search(r'(^|[,;\t|])"(?:[^"]|"")*$', text):
            ends = (
                n
                for n in range(stop, min(stop + _LONGEST_CELL, len(lines)))
                if lines[n].count('"') % 2
            )
            stop = next(ends, start) + 1
            text = "".join(lines[start:stop]).rstrip("\r\n")
        if text.strip(' \t,;|"\xa0\x1a'):
            yield start, stop, text
        start = stop


def filled(cells: Sequence[str]) -> int:
    """Count cells up to the last that is not empty."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1]), 0)


def _delimiter(texts: Sequence[str], decimal: str | None, file: str) -> str:
    """Choose the delimiter that leaves the most digits in cells that are numbers."""

    def digits(delimiter: str) -> int:
        cells = (cell for text in texts for cell in split(text, delimiter) if is_number(cell))
        return len(re.findall(r"\d", "".join(cells)))

    numeric = [text for text in texts if re.search(r"\d", text)]
    common = [
        d for d in "\t;|, " if sum(d in text.strip(" ") for text in numeric) > len(numeric) / 2
    ]
    best = max([*common, ""], key=digits)
    if best == "\t" and any("\t\t" in text for text in numeric):
        # Runs of tabs that only line columns up give rows of unequal length.
        lengths = [{len(split(text, d)) for text in numeric[1:]} for d in "\t "]
        return " " if len(lengths[0]) > 1 and len(lengths[1]) == 1 else best
    rows = [text.strip() for text in texts if re.fullmatch(r"[-+\d\s.,eE]+", text)]
    if best != "," or not rows or not all(to_number(row, ",") is not None for row in rows):
        return best
    # Rows such as 1,5 are two whole numbers or one with a decimal comma.
    fractions = [row.partition(",")[2] for row in rows]
    headed = any(filled(split(text, ",")) == 2 for text in texts[:1] if text.strip() not in rows)
    if decimal or headed:
        return "" if decimal == "," else ","
    if any(re.match(r"$|0\d", fraction) for fraction in fractions):
        return ""
    padded = any(fraction.endswith("0") and fraction != "0" for fraction in fractions)
    if any("." in row for row in rows) or (padded and len(set(map(len, fractions))) > 1):
        return ","
    raise InputError(
        f"{file}: {rows[0]!r} may be two whole numbers or one with a decimal comma; "
        "pass --decimal . for two columns, or --decimal , for one."
    )


def _decimal(rows: Sequence[Sequence[str]], delimiter: str, file: str) -> str:
    """Choose the mark by the cells that can be read in only one way."""
    votes, doubtful = Counter[str](), ""
    for cell in (cell for row in rows for cell in row if "," in cell or "." in cell):
        marks = [mark for mark in ".," if to_number(cell, mark) is not None]
        if len(marks) == 1:
            votes[marks[0]] += 1
        elif marks and ("," in cell or delimiter == ";"):
            doubtful = cell
    if doubtful and not votes:
        raise InputError(
            f"{file}: the mark in {doubtful!r} may group thousands or start the decimals; "
            "name the decimal mark with --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."


@dataclass(frozen=True)
class Layout:
    """How to read a table. `numeric` says which columns mostly hold numbers."""

    delimiter: str
    decimal: str
    first: int
    header: list[str]
    units: list[str]
    numeric: list[bool]
    notes: tuple[str, ...]


def _first_row(rows: Sequence[Sequence[str]], numeric: Sequence[bool]) -> int:
    """Return where the data start. A first row with a slip in it must not pass for a header."""
    headed = False
    for position, cells in enumerate(rows):
        due = [cell for cell, wanted in zip(cells, numeric, strict=False) if wanted]
        numbers = sum(map(is_number, due))
        words = [cell for cell in due if not is_number(cell) and not MISSING.fullmatch(cell)]
        fractional = any(re.search(r"\d[.,]\d", cell) for cell in due)
        if len(cells) < len(numeric) and len(due) == 1 and not headed:
            continue
        if not words:
            dated = headed and len(cells) >= len(numeric) and cells[0][:1].isdigit()
            data = numbers > 0 or dated or min(map(len, due), default=0) > 2  # NaN, n/a
        elif headed:
            data = fractional or 2 * numbers >= len(due)
        else:  # A header may name columns by numbers, but then after a word: "time,0.5,1.0".
            slip = r"\d" if numbers else r"^\W?\d[\d.,]*\W$"
            data = fractional and bool(re.search(slip, due[0]))
        if data:
            return position
        headed = headed or (filled(cells) == len(numeric) and len(words) == len(due))
    return 0


def _counts_columns(cells: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Recognise the header 0,1,2 that a data frame without names is saved with."""
    cells = cells[1:] if cells[0] == "" else cells
    counting = any(list(cells) == [str(n + base) for n in range(len(cells))] for base in (0, 1))
    fractional = any(re.search(r"\d[.,]\d", cell) for row in below for cell in row)
    return counting and len(cells) >= (2 if fractional else 5)


def _header(
    above: Sequence[tuple[int, str]], comment: str, delimiter: str, numeric: list[bool], file: str
) -> tuple[list[str], list[str]]:
    """Find the names and the units among the rows above the data, or in its last comment."""
    units: list[str] = []
    width = len(numeric)
    for position, (line, text) in reversed(list(enumerate(above))):
        cells = split(text, delimiter)
        if delimiter == " " and len(cells) > width:
            cells = re.split(
                r"\s{2,}|\t" if re.search(r"\S\s\s|\t", text) else r"\s(?![(\[])", text.strip()
            )
        if position and not units and all(map(_UNIT.fullmatch, cells)):
            units = [cell.strip("()[]") for cell in cells]
        elif filled(cells) == width or (
            delimiter != " " and filled(cells) > 1 and len(cells) >= width
        ):
            return cells, units
        elif filled(cells) == width - 1 > 1 and '"' in text:
            return ["", *cells], units  # R gives its column of row names no name.
        elif filled(cells) > 1 and delimiter != " " and position == len(above) - 1:
            raise InputError(
                f"{file}: line {line + 1} has {len(cells)} names, but the rows below have {width} "
                "cells; if the commas are decimal, save the table with semicolons, and if the "
                "line is a title, start it with #."
            )
    cells = split(comment, delimiter or " ") if comment else []
    return (cells if len(cells) == width and not re.search("[:=]", comment) else []), units


def find_layout(lines: Sequence[str], decimal: str | None, file: str) -> Layout:
    """Judge a table by its first rows and by rows from all along it."""
    top = list(islice(records(lines), _SAMPLE))
    later = lines[top[-1][1] :: max(len(lines) // _SAMPLE, 1)] if top else []
    texts = [text for *_, text in top] + [
        content(line) for line in later if line.count('"') % 2 == 0
    ]
    texts = [" ".join(text.splitlines()) for text in texts if text.strip()]
    # Wide tables say as much in a few rows.
    thin = max(sum(map(len, texts)) // _SAMPLE_CHARACTERS, 1)
    delimiter = _delimiter(texts[::thin] if len(texts) > 10 * thin else texts[:10], decimal, file)
    rows = [split(text, delimiter) for text in texts[-1::-thin]]
    rows = [row for row in rows if any(map(is_number, row))]
    if not rows:
        found = f"has no rows of numbers, only such as {texts[-1][:60]!r}" if texts else "is empty"
        raise InputError(f"{file} {found}.")
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row + [""] * (width - len(row)) for row in rows]
    width = min(width, max(map(filled, rows)))
    numeric = [2 * sum(is_number(row[n]) for row in rows) >= len(rows) for n in range(width)]

    parsed = [split(text, delimiter) for *_, text in top]
    start = _first_row(parsed, numeric)
    notes = []
    if start == 0 and len(top) > 1 and _counts_columns(parsed[0], parsed[1:]):
        start = 1
        notes.append(f"Line {top[0][0] + 1}, {top[0][2][:30]!r}, was taken as the header.")
    first = top[start][0]
    above = [(line, text) for line, _, text in top[:start] if re.search(r"[^-=_|\s]", text)]
    comments = [line.strip() for line in lines[:first] if line.lstrip().startswith("#")]
    comment = comments[-1].lstrip("#").strip(" ") if comments else ""
    header, units = _header(above, comment, delimiter, numeric, file)
    if above and not header:
        notes.append(f"Line {above[-1][0] + 1}, {above[-1][1][:30]!r}, was taken as a title.")
    width = max(width, filled(header))
    header, units = ([*cells, *[""] * width][:width] for cells in (header, units))
    numeric += [False] * (width - len(numeric))
    decimal = decimal or _decimal(rows, delimiter, file)
    return Layout(delimiter, decimal, first, header, units, numeric, tuple(notes))

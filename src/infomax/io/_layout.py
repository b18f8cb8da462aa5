"""Work out from a sample of its rows how pandas is to read a table."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee

from .._core.errors import InputError

MISSING = re.compile(r"|[-+]?(nan|inf|infinity)|n/?a|null|none|[-–?.]|#[a-z/0]+[!?]?", re.I)
# Matches up to a comment, which is a whole row or follows a number. After a number, # is part of a
# cell if more cells follow: if its word runs into a delimiter, or a tab or a number's cell comes.
_UP_TO_COMMENT = re.compile(
    r'(?=\s*"?#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|\d+[,;\t]))|'
    r"[^#]*\d(?=\s*#(?![^\s,;|]+[,;|]|.*\t|.*[,;|] *[-+]?\d[\d.eE+-]*\s*($|[,;|])))"
)
_SPACES = " '’\xa0\u202f"  # These group thousands with either decimal mark.
_NUMBER = {
    point: re.compile(
        rf"[-+−]?(([1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+|\d+)({fraction})?|[{point}]\d+)"
        r"([eED][-+−]?\d+)?"
    )
    for point, group, fraction in ((".", ",", r"\.\d*"), (",", ".", r",\d+"))
}
_PLAIN = {
    point: str.maketrans(point + "−D", ".-e", group + _SPACES) for point, group in (".,", ",.")
}
_OTHER_MARK = {".": ",", ",": "."}
_FASTEST = 1e5  # Hz. Electrodes are sampled more slowly, so 256.000 has decimals in any table.
_FRACTION = re.compile(r"\d[.,]\d")
_UNIT = re.compile(r"|[(\[].*[)\]]|[nuµμmk]?(V|s|A|Hz|g)|sec|[fp]?T|dB|%|-|a\.?u\.?|microvolts?")
_LISTED_NAMES = re.compile(r"\b(?:labels|names|channels|columns|electrodes)\s*[:=]([^:=]+)", re.I)
_STATED_RATE = re.compile(
    r"\b(?:sampl(?:e|ing)[ _]?(?:rate|freq\w*)|sampling|sampled at|s?rate(?=.*Hz)|srate|sfreq|fs)"
    r"(?:\W*(k?)Hz)?\W*(?:eeg_)?"
    rf"(\d+(?:[.,]\d+|[{_SPACES}]\d{{3}}(?=\s*Hz))*(?:e[-+]?\d+)?)\s*(?:(k?)Hz|$|[^\w\s.])",
    re.I | re.M,
)


def to_number(cell: str, decimal: str) -> float | None:
    """Read a cell with this decimal mark, in which thousands may be grouped."""
    return float(cell.translate(_PLAIN[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Say whether a cell is a number with either decimal mark."""
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def content(row: str) -> str:
    """Return a row without its comment and its ending, or "" if it holds only delimiters."""
    before = _UP_TO_COMMENT.match(row) if "#" in row else None
    if before and before[0].count('"') % 2 == 0:
        row = before[0]
    return row.rstrip("\r\n") if row.strip(' \t,;|"\xa0\x1a\r\n') else ""


def split(text: str, delimiter: str) -> list[str]:
    """Cut one row into cells. A space stands for any run of blanks."""
    text = text.replace("\t", " ").strip() if delimiter == " " else text
    cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def cells_of(row: str, delimiter: str, width: int) -> list[str]:
    """Cut up a row of a table. In a single column, pandas writes a missing value as two quotes."""
    return [""] if width == 1 and row.strip() == '""' else split(content(row), delimiter)


def filled(cells: Sequence[str]) -> int:
    """Count cells up to the last that is not empty."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1]), 0)


def _delimiter(texts: Sequence[str], decimal: str | None, file: str) -> str:
    """Choose the delimiter of most rows. One column is cut at tabs, of which it has none."""
    rows = [text.strip(" ") for text in texts if re.search(r"\d", text)]

    cells = {
        delimiter: [cell for text in rows for cell in split(text, delimiter)]
        for delimiter in "\t;|, "
        if sum(delimiter in text for text in rows) > len(rows) / 2
    }
    cells.setdefault("\t", [text.strip('"') for text in rows])

    def digits(delimiter: str) -> int:
        return len(re.findall(r"\d", "".join(filter(is_number, cells[delimiter]))))

    best = max((delimiter for delimiter in cells if delimiter != " "), key=digits)
    if " " in cells and digits(" ") > digits(best):
        # The spaces may be those of text, as in "photo 7". Not so if they part two numbers, or if
        # the other delimiter is a decimal comma, and is not in the header.
        parted = any(all(map(is_number, c.split())) for c in cells[best] if " " in c)
        commas = any("," in cell and is_number(cell) for cell in cells[" "])
        named = not _FRACTION.search(texts[0]) and "," in texts[0]
        best = " " if parted or not digits(best) or (commas and best == "," and not named) else best
    if best == "\t" and any("\t\t" in text for text in rows):
        # Runs of tabs that only line columns up give rows of unequal length.
        lengths = [{len(split(text, d)) for text in rows[1:]} for d in "\t "]
        return " " if len(lengths[0]) > 1 and len(lengths[1]) == 1 else best
    rows = [text.strip() for text in texts if re.fullmatch(r"[-+\d\s.,eE]+", text)]
    if best != "," or not rows or any(to_number(row, ",") is None for row in rows):
        return best
    # Rows such as 1,5 are two whole numbers or one with a decimal comma.
    fractions = [row.partition(",")[2] for row in rows]
    if decimal or (texts[0].strip() not in rows and filled(split(texts[0], ",")) == 2):
        return "\t" if decimal == "," else ","
    if any(re.match(r"$|0\d", fraction) for fraction in fractions):
        return "\t"
    padded = any(fraction.endswith("0") and fraction != "0" for fraction in fractions)
    if any("." in row for row in rows) or (padded and len(set(map(len, fractions))) > 1):
        return ","
    raise InputError(
        f"{file}: {rows[0]!r} may be two whole numbers or one with a decimal comma; "
        "pass --decimal . for two columns, or --decimal , for one."
    )


def _decimal(rows: Sequence[Sequence[str]], delimiter: str, file: str) -> str:
    """Choose the mark by the cells that can be read in only one way."""
    marks = {
        cell: "".join(mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell))
        for row in rows
        for cell in row
        if "," in cell or "." in cell
    }
    votes = Counter(marks.values())
    doubts = [cell for cell in marks if marks[cell] == ".," and ("," in cell or delimiter == ";")]
    if doubts and not votes["."] + votes[","]:
        raise InputError(
            f"{file}: the mark in {doubts[0]!r} may group thousands or start the decimals; "
            "name the decimal mark with --decimal . or --decimal ,"
        )
    return "," if votes[","] > votes["."] else "."


def _above(
    rows: Iterable[str], delimiter: str, numeric: Sequence[bool], sample: Sequence[Sequence[str]]
) -> list[str]:
    """Return the rows above the data. A first row with a slip in it must not pass for a header."""
    above, headed, first = list[str](), False, True
    for row in rows:
        # A number in full-width digits is a slip, and no name.
        cells = split(content(unicodedata.normalize("NFKC", row)), delimiter)
        due = [cell for cell, wanted in zip(cells, numeric, strict=False) if wanted]
        numbers, whole_row = sum(map(is_number, due)), len(cells) >= len(numeric)
        words = [cell for cell in due if not is_number(cell) and not MISSING.fullmatch(cell)]
        fractional = any(map(_FRACTION.search, due))
        if not words:
            data = numbers > 0 or (headed and not any(due)) or min(map(len, due), default=0) > 2
        elif headed:
            data = fractional or 2 * numbers >= len(due)
        else:  # A header may name columns by numbers, but then after a word: "time,0.5,1.0".
            slip = r"\d" if numbers else r"^\W?\d[\d.,]*\W$"
            data = fractional and bool(re.search(slip, due[0]))
        if data and (whole_row or (numbers and (headed or len(due) > 1))):
            while headed and cells_of(above[-1], delimiter, len(numeric)) == [""]:
                above.pop()  # Only now is it clear that these were values, and no header follows.
            return [*above, row] if first and _numbers_columns(cells, sample) else above
        headed = headed or (filled(cells) >= len(numeric) and len(words) == len(due))
        first = first and not cells
        above.append(row)
    return []


def _numbers_columns(cells: Sequence[str], sample: Sequence[Sequence[str]]) -> bool:
    """Recognise a header of whole numbers, such as the 0,1,2 of a data frame without names."""
    cells = cells[cells[0] == "" :]
    if len(sample) < 2 or not all(map(str.isdecimal, cells)):
        return False
    numbers, below = list(map(int, cells)), [cell for row in sample for cell in row]
    fractions = sum(map(bool, map(_FRACTION.search, below))) / len(below)
    if any(numbers == list(range(base, base + len(cells))) for base in (0, 1)):
        return len(cells) >= (2 if fractions else 5)  # Counts often run 0,1,2 by chance.
    return len(cells) > 2 and numbers == sorted(set(numbers)) and fractions > 0.9


def _header(
    above: Sequence[str], delimiter: str, width: int, file: str
) -> tuple[list[str], list[str]]:
    """Find the names and the units in the rows above the data, in a title, or in a comment."""
    for listing in _LISTED_NAMES.findall(":".join(above)):
        for names in (listing.split(",")[0].split(), re.findall(r'[^\s,;"]+', listing)):
            if len(set(names)) == len(names) == width > 1:
                return names, []
    units: list[str] = []
    texts = {n: text for n, text in enumerate(map(content, above)) if re.search(r"[^-=_|\s]", text)}
    for line, text in reversed(texts.items()):
        cells = split(text, delimiter)
        if delimiter == " " and len(cells) > width:
            gap = r"\s{2,}|\t" if re.search(r"\S\s\s|\t", text) else r"\s(?![(\[])"
            cells = re.split(gap, text.strip())
        several = delimiter != " " and filled(cells) > 1
        if line > min(texts) and not units and all(map(_UNIT.fullmatch, cells)):
            units = [cell.strip("()[]") for cell in cells]
        elif re.search(r"[:=]\s*\d|^%", cells[0]) and not filled(cells) == width > 1:
            continue  # A setting, such as "rate: 128".
        elif filled(cells) == width or (several and len(cells) >= width):
            return cells, units
        elif filled(cells) == width - 1 > 1 and '"' in text:
            return ["", *cells], units  # R gives its column of row names no name.
        elif several and line == max(texts) and not re.search("[:=]", text):
            raise InputError(
                f"{file}: line {line + 1} has {len(cells)} names, but the rows below have {width} "
                "cells; if the commas are decimal, save the table with semicolons, and if the "
                "line is a title, start it with #."
            )
    comments = [row.strip().lstrip("#% ") for row in above if row.lstrip().startswith(("#", "%"))]
    cells = split(comments[-1], delimiter if width > 1 else " ") if comments else []
    return (cells if len(cells) == width and not re.search("[:=]", comments[-1]) else []), units


def _stated_rate(above: Sequence[str], delimiter: str, decimal: str) -> float | None:
    """Return the sampling rate in a title. The table's own mark settles a number like 1,000."""
    # After a cell such as "Sampling rate" may come each channel's, as in 250,250.
    titles = (
        row.replace(delimiter, "; ")
        if delimiter != " " and re.match(rf"\D*[{delimiter}]", row)
        else row
        for row in map(str.strip, above)
    )
    if not (stated := _STATED_RATE.search("\n".join(titles))):
        return None
    readings = (to_number(stated[2], mark) for mark in (decimal, _OTHER_MARK[decimal]))
    rates = [rate * (1000 if stated[1] or stated[3] else 1) for rate in readings if rate]
    return min(rates, key=lambda rate: rate > _FASTEST, default=None)


@dataclass(frozen=True)
class Layout:
    """How to read a table. `first` is its first row of data."""

    delimiter: str
    decimal: str
    first: int
    header: list[str]
    units: list[str]
    numeric: list[bool]  # Whether each column mostly holds numbers.
    sample: list[list[str]]  # The cells of some rows of data.
    sfreq: float | None
    ungrouped: list[bool]  # Whether each column holds fractions, with no thousands grouped.

    def number(self, cell: str, column: int) -> float | None:
        """Read a cell. Among 1,25 and 0,5, the cell 1.125 is a slip and not a thousand."""
        other = _OTHER_MARK[self.decimal]
        slip = self.ungrouped[column] and other in cell and to_number(cell, other) is not None
        return None if slip else to_number(cell, self.decimal)


def find_layout(
    lines: Iterator[str], sample: Sequence[str], delimiter: str, decimal: str | None, file: str
) -> Layout:
    """Judge a table by its first `lines`, and by a `sample` from all along it."""
    lines, again = tee(lines)
    texts = [*islice(filter(None, map(content, again)), 1), *filter(None, map(content, sample))]
    texts = [" ".join(text.splitlines()) for text in texts]
    delimiter = delimiter or _delimiter(texts, decimal, file)
    rows = [split(text, delimiter) for text in texts[1:]]
    counts = [sum(map(is_number, row)) for row in rows]
    if not any(counts):
        found = f"has no rows of numbers, only such as {texts[-1][:60]!r}" if texts else "is empty"
        raise InputError(f"{file} {found}.")
    # Titles and events hold few numbers, but may be many.
    usual = sorted(filter(None, counts))[3 * sum(map(bool, counts)) // 4]
    rows = [row for row, count in zip(rows, counts, strict=True) if 2 * count >= usual]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    width = min(width, max(map(filled, rows)))
    rows = [row + [""] * (width - len(row)) for row in rows]
    numeric = [2 * sum(is_number(row[n]) for row in rows) >= len(rows) for n in range(width)]

    above = _above(lines, delimiter, numeric, rows)
    header, units = _header(above, delimiter, width, file)
    width = max(width, filled(header))
    header, units, *rows = ([*cells, *[""] * width][:width] for cells in (header, units, *rows))
    numeric += [False] * (width - len(numeric))
    named, decimal = decimal, decimal or _decimal(rows, delimiter, file)
    fractions = [[row[n] for row in rows if decimal in row[n]] for n in range(width)]
    ungrouped = [
        not named and 2 * len(cells) > len(rows) and _OTHER_MARK[decimal] not in "".join(cells)
        for cells in fractions
    ]
    sfreq = _stated_rate(above, delimiter, decimal)
    return Layout(delimiter, decimal, len(above), header, units, numeric, rows, sfreq, ungrouped)

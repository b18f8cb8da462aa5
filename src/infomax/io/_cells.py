"""Cut text into rows and cells, and read cells as numbers."""

import csv
import re
from collections.abc import Iterator, Sequence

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
            ends = (n for n in range(stop, min(stop + 50, len(lines))) if lines[n].count('"') % 2)
            stop = next(ends, start) + 1
            text = "".join(lines[start:stop]).rstrip("\r\n")
        if text.strip(' \t,;|"\xa0\x1a'):
            yield start, stop, text
        start = stop

"""Which columns of a table are the stimulus.

The reader's own rule suits recordings, in which a column of few or evenly stepped values is no
signal. In a table of trials that is just what the stimulus looks like.
"""

import dataclasses
import re
from pathlib import Path
from typing import Any

import infomax as im

from ._output import tell

_BOOKKEEPING = re.compile(
    r"(trial|time|timestamp|onset|index|idx|id|row|frame|rep|repeat|repetition|sweep|block|run|"
    r"session|subject|unnamed|t|#)( (number|num|no|nr|id|index|time|onset|[muµ]?s|m?sec|seconds))*"
)
_OUTCOME = re.compile(r"(spike)?counts?|n?spikes?|rates?|resp(onses?)?|rt|choice|correct|n")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold())


def _is_bookkeeping(name: str, values: Any) -> bool:
    """Say whether a column is named as a trial or a time is, or is an unnamed count of the rows."""
    if re.search(r"[^\W\d]_?-?\d+$", name):  # One of a series, such as t1, t2, t3.
        return False
    if words := _words(name):
        return bool(_BOOKKEEPING.fullmatch(" ".join(words)))
    return values[0] in (0, 1) and bool((values[1:] - values[:-1] == 1).all())


def _never_falls(values: Any) -> bool:
    return len(values) >= 8 and values[-1] > values[0] and bool((values[1:] >= values[:-1]).all())


def read_stimulus(
    path: str | Path,
    columns: str | None,
    *,
    response: str | None = None,
    timed: bool = False,
    **options: Any,
) -> "im.io.Data":
    """Read the stimulus in a file, say which columns it is, and refuse to guess where in doubt.

    `response` names a column that is not the stimulus. If `timed`, the file's time is not either.
    """
    data = im.io.read(path, columns, signals_only=False, **options)
    if data.kind == "recording" and columns is None:
        data = im.io.read(path, **options)
    for note in data.notes:
        tell(note)
    table = dict(zip(data.names, data.values.T, strict=True))
    if data.time is not None and not _never_falls(data.time):
        data = dataclasses.replace(data, time=None)
    if response in table:
        if columns is not None:
            raise im.InputError(f"{response!r} is the response, so leave it out of --columns.")
        del table[response]
    if columns is None and data.kind in ("table", "array"):
        clock = [n for n, v in table.items() if timed and (v == data.time).all()][:1]
        table = _chosen({n: v for n, v in table.items() if n not in clock}, data)
    if len(table) == len(data.names):
        return data
    kept = [index for index, name in enumerate(data.names) if name in table]
    return dataclasses.replace(data, values=data.values[:, kept], names=tuple(table))


def _chosen(table: dict[str, Any], data: "im.io.Data") -> dict[str, Any]:
    if len(data.names) == len(table) == 1 and not data.skipped:
        return table
    left = {
        name: values
        for name, values in table.items()
        if not _is_bookkeeping(name, values) or (len(table) == 1 and not _words(name))
    }
    doubts = [f"{n} may be a response" for n in left if any(map(_OUTCOME.fullmatch, _words(n)))]
    if len(left) > 1:
        doubts += [f"column {n} may be a time" for n, v in left.items() if _never_falls(v)]
    if doubts or not left:
        raise im.InputError(
            f"Cannot tell which columns of {data.path.name} are the stimulus"
            f"{f' ({doubts[0]})' if doubts else ''}; name them with --columns, "
            f"from {_listed(data.names)}."
        )
    if len(left) < len(data.names) or any(map(_words, left)):
        others = [name for name in data.names if name not in left]
        tell(f"Stimulus columns: {_listed([*left])}" + f" (not {_listed(others)})" * bool(others))
    return left


def _listed(names: Any) -> str:
    return ", ".join(names[:12]) + f" and {len(names) - 12:,} more" * (len(names) > 12)

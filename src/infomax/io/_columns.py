"""Which columns to read: those that are asked for, or else those whose role suits the reader.

`reasons` keeps the signals of a recording, and `stimulus_columns` the stimulus of a table. Both
take a column's role from `_role`.
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from ._data import Source

# Each of these patterns matches one word of a name.
_TIME = re.compile(r"times?|timestamps?|(date)?time|date|elapsed|zeit|onset")
_TRIGGER = re.compile(r"trig(ger)?s?|trg|ttl|sti|status|markers?|mrk|events?|annotations?")
_RESPONSE = re.compile(r"(spike)?counts?|n?spikes?|rates?|resp(onses?)?|rt|choice|correct|n")
# These also occur in the names of signals, so a clock must rise, and the rest be whole numbers.
_CLOCK = re.compile(r"t|ts|[muμ]?s|m?sec(ond)?s?|millis(econds)?")
_ROW = r"index|idx|id|rows?|frames?|counter|packet|unnamed|#"
_TRIAL = r"trial|rep(eat|etition)?|sweep|epoch|block|run|session|subject|participant"
_INDEX = re.compile(rf"{_ROW}|samples?|number|nr")
_LABEL = re.compile(
    rf"{_TRIAL}|class|labels?|target|cond(ition)?|group|category|stage|state|stim(ulus)?|code|flag"
)
# A whole name that says when or in which trial, and nothing else: "trial no", but not "rise time".
_BOOKKEEPING = re.compile(
    rf"({_TIME.pattern}|t|{_ROW}|{_TRIAL})"
    rf"( ({_TIME.pattern}|{_CLOCK.pattern}|{_INDEX.pattern}|num|no))*"
)
_BODY = {
    "eog": r"[hvlr]?eog[a-z]?|loc|roc",
    "ecg": r"e[ck]g[a-z]?",
    "emg": r"emg[a-z]?|chin",
    "auxiliary": r"exg|aux|gsr|eda|erg|resp(iration)?|airflow|thor(ax)?|abd(o|omen)?|snore|s[ap]o|"
    r"plet(h)?|ppg|pulse|hr|temp(erature)?|photic|acc(el)?[xyz]?|gyro?[xyz]?|battery|cq",
}
_BRAIN = {"", "eeg", "mag", "grad", "seeg", "ecog", "dbs", "csd"}

# A long file is judged by pieces from all along it, so that opening it does not read it all.
_PIECES, _PIECE_ROWS = 32, 512
_FEWEST_ROWS = 8  # Of columns this long, 1 in 8! = 40,320 rises by chance.
# These are rules of thumb. Loosening any catches more bookkeeping, and loses more coarse signals.
_STEP_TOLERANCE = 1e-3  # Times are written with few digits.
_EVEN_SHARE = 0.9  # A counter may wrap around, and the time of epochs starts again.
_MOST_LABELS = 16
_MOST_CHANGES = 0.1  # The share of rows at which a label changes.
_FINER = 4  # A label has this many times fewer levels than a signal beside it.
_MOST_LISTED = 20  # Names in a message.


def plain_name(name: str) -> str:
    """Reduce a channel's name to what stays the same between files: "EEG Fp1." gives "fp1"."""
    name = unicodedata.normalize("NFKC", name).casefold().strip()
    return re.sub(r"^eeg[ ._:-]+(?=.)|[-_ ](ref|avg|le)$|[\s.]", "", name)


def _find(wanted: str, names: Sequence[str], file: str) -> list[int]:
    if wanted in names:
        return [names.index(wanted)]
    if span := re.fullmatch(r"(\d+)(?:-(\d+))?", wanted, re.ASCII):
        first, last = int(span[1]), int(span[2] or span[1])
        if not first <= last < len(names):
            raise InputError(f"{file} has columns 0 to {len(names) - 1}, so not {wanted}.")
        return list(range(first, last + 1))
    alike = [number for number, name in enumerate(names) if plain_name(name) == plain_name(wanted)]
    if len(alike) == 1:
        return alike
    near = difflib.get_close_matches(wanted, names, 5) if len(names) > _MOST_LISTED else names
    others = " and others" if len(names) > _MOST_LISTED else ""
    found = ", ".join(near or names[:_MOST_LISTED])
    raise InputError(f"{file} has no column or channel {wanted!r}; it has {found}{others}.")


def pick(columns: str | int | Iterable[str | int], names: Sequence[str], file: str) -> list[int]:
    """Return the numbers of the columns given by name, by number from 0, or as a range "2-5"."""
    if isinstance(columns, str) and columns not in names:
        columns = [part.strip() for part in columns.split(",") if part.strip()]
    numbers = []
    for wanted in [columns] if isinstance(columns, str | int) else columns:
        by_position = not isinstance(wanted, str) and 0 <= wanted < len(names)
        numbers += [int(wanted)] if by_position else _find(str(wanted), names, file)
    if not numbers:
        raise InputError(f"No column of {file} was named; give at least one.")
    if len(set(numbers)) < len(numbers):
        twice = next(number for number in numbers if numbers.count(number) > 1)
        raise InputError(f"Column {names[twice]!r} of {file} is named twice; give each once.")
    return numbers


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W\d_]+|^#$", spaced.casefold())


def type_from_name(name: str, default: str = "") -> str:
    """Return "stim", "eog", "ecg", "emg" or "auxiliary" if the name says so."""
    words = _words(name)
    for kind, pattern in {"stim": _TRIGGER.pattern, **_BODY}.items():
        if any(re.fullmatch(pattern, word) for word in words):
            return kind
    return default


def _excerpt(values: Any) -> Array:
    """Return all rows, or of a long array pieces from all along it."""
    if len(values) <= _PIECES * _PIECE_ROWS:
        return np.asarray(values[:], float)
    starts = np.linspace(0, len(values) - _PIECE_ROWS, _PIECES).astype(int)
    return np.vstack([values[start : start + _PIECE_ROWS] for start in starts], dtype=float)


def _is_whole(values: Array) -> bool:
    return len(values) > 0 and bool(np.all(values == np.round(values)))


def _rises(values: Array) -> bool:
    return len(values) > 1 and values[-1] > values[0] and bool(np.all(values[1:] >= values[:-1]))


def may_be_time(values: Array) -> bool:
    """Say whether a column never falls, and is too long for that to be chance."""
    return len(values) >= _FEWEST_ROWS and _rises(values)


def _role(name: str, values: Array, n_levels: int) -> str:
    """Return "time", "index" or "label" if a column shows that by itself, or else "".

    Levels are distinct values.
    """
    words, whole = _words(name), _is_whole(values)
    if any(map(_TIME.fullmatch, words)) or (any(map(_CLOCK.fullmatch, words)) and _rises(values)):
        return "time"
    if whole and any(map(_LABEL.fullmatch, words)):
        return "label"
    if whole and any(map(_INDEX.fullmatch, words)):
        return "index"
    if len(values) < _FEWEST_ROWS:
        return ""
    steps = np.diff(values)
    step = np.median(steps)
    even = step != 0 and np.mean(np.abs(steps - step) <= _STEP_TOLERANCE * abs(step)) > _EVEN_SHARE
    if even or (_rises(values) and n_levels > len(values) / 2):
        return "index" if whole and abs(step) == 1 and words else "time"
    return ""


def _is_coarse(values: Array, n_levels: int, most_levels: int) -> bool:
    """Say whether a column has few or rarely changing values, beside one with `most_levels`."""
    if len(values) < _FEWEST_ROWS or most_levels <= _FINER * n_levels:
        return False
    few = _is_whole(values) and n_levels <= _MOST_LABELS
    return few or bool(np.mean(np.diff(values) != 0) < _MOST_CHANGES) or _rises(values)


def _roles(source: Source, numbers: Sequence[int]) -> dict[int, str]:
    """Judge each of these columns by itself, and then against the rest."""
    excerpt = _excerpt(source.take(numbers)).T
    columns = {n: values[np.isfinite(values)] for n, values in zip(numbers, excerpt, strict=True)}
    levels = {n: len(np.unique(values)) for n, values in columns.items()}
    roles = {n: _role(source.columns[n].name, columns[n], levels[n]) for n in numbers}
    # A time column has many levels too, but must not make coarse signals look like labels.
    most = max((levels[n] for n in numbers if not roles[n]), default=0)
    for n in numbers:
        if not roles[n] and _is_coarse(columns[n], levels[n], most):
            roles[n] = "label" if levels[n] > 1 else "constant"
    return roles


def reasons(source: Source) -> list[str]:
    """Return for each column why it is not a signal, or "" if it is one."""
    found = [column.reason for column in source.columns]
    free = [number for number, reason in enumerate(found) if not reason]
    upright = source.kind == "table" or (source.kind == "array" and source.n_rows >= len(free))
    if upright and len(free) > 1:
        for number, role in _roles(source, free).items():
            found[number] = role
    others = []
    for number in free:
        column = source.columns[number]
        if column.type == "stim":
            found[number] = "trigger"
        elif not found[number] and column.type not in _BRAIN:
            others.append(number)
    # Without two brain signals, the ECG or EMG channels are what there is to unmix.
    if found.count("") >= len(others) + 2:
        for number in others:
            kind = source.columns[number].type
            found[number] = f"{kind.upper() if len(kind) == 3 else kind} channel"
    if all(found):
        untimed = [number for number in free if found[number] not in ("time", "index")]
        if len(untimed or free) == 1:
            found[(untimed or free)[0]] = ""
    return found


def _is_bookkeeping(name: str, values: Array) -> bool:
    """Say whether a column only tells the time, the row or the trial.

    A stimulus often has few or evenly stepped values, so here the name must bear the role out.
    """
    words = _words(name)
    if not words:
        return values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))
    in_series = re.search(r"[^\W\d]_?-?\d+$", name)  # Such as frame1, frame2, frame3.
    if in_series or not _BOOKKEEPING.fullmatch(" ".join(words)):
        return False
    return bool(_role(name, values, len(np.unique(values))))


def stimulus_columns(table: Mapping[str, Array], names: Sequence[str], file: str) -> list[str]:
    """Return the columns of `table` that are the stimulus, or refuse to guess.

    `names` are all of the file's columns, for the message.
    """
    lone_unnamed = len(table) == 1 and not any(map(_words, table))
    kept = [name for name in table if lone_unnamed or not _is_bookkeeping(name, table[name])]
    doubts = [f"{n} may be a response" for n in kept if any(map(_RESPONSE.fullmatch, _words(n)))]
    if len(kept) > 1:
        doubts += [f"column {n} may be a time" for n in kept if may_be_time(table[n])]
    if doubts or not kept:
        doubt = f" ({doubts[0]})" if doubts else ""
        raise InputError(
            f"Cannot tell which columns of {file} are the stimulus{doubt}; "
            f"name them with --columns, from {listed(names)}."
        )
    return kept


def listed(names: Sequence[str]) -> str:
    """Join names for a message."""
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")

"""Which columns to read: those that are asked for, or else those whose role is a signal's."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError
from ._data import Source

_TIME = re.compile(r"times?|timestamps?|(date)?time|date|elapsed|zeit")
_CLOCK = re.compile(r"t|ts|[mu]?s|m?sec(ond)?s?|millis(econds)?")
_TRIGGER = re.compile(r"trig(ger)?s?|trg|ttl|sti|status|markers?|mrk|events?|annotations?")
# These words also occur in the names of signals, so they count only over whole numbers.
_INDEX = re.compile(r"index|idx|id|rows?|frames?|samples?|counter|number|nr|packet|unnamed")
_LABEL = re.compile(
    r"class|labels?|target|cond(ition)?|trial|epoch|subject|participant|session|run|block|"
    r"group|category|stage|state|stim(ulus)?|code|flag"
)
_BODY = {
    "eog": r"[hvlr]?eog[a-z]?|loc|roc",
    "ecg": r"e[ck]g[a-z]?",
    "emg": r"emg[a-z]?|chin",
    "auxiliary": r"exg|aux|gsr|eda|erg|resp(iration)?|airflow|thor(ax)?|abd(o|omen)?|snore|s[ap]o|"
    r"plet(h)?|ppg|pulse|hr|temp(erature)?|photic|acc(el)?[xyz]?|gyro?[xyz]?|battery|cq",
}
_BRAIN = {"", "eeg", "mag", "grad", "seeg", "ecog", "dbs", "csd"}
_PIECES, _PIECE_ROWS = 32, 512


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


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


def _role(name: str, values: Array, n_levels: int, most_levels: int) -> str:
    """Say why a column is not a signal, or return "". Levels are distinct values."""
    words = _words(name)
    whole = len(values) > 0 and bool(np.all(values == np.round(values)))
    steps = np.diff(values)
    rises = len(steps) > 0 and steps.min() >= 0 and n_levels > 1
    if any(map(_TIME.fullmatch, words)) or (rises and any(map(_CLOCK.fullmatch, words))):
        return "time"
    if whole and any(map(_LABEL.fullmatch, words)):
        return "label"
    if whole and (name == "#" or any(map(_INDEX.fullmatch, words))):
        return "index"
    if len(values) < 8:
        return ""
    step = np.median(steps)
    # A counter may wrap around, and the time of epochs starts again.
    even = step != 0 and np.mean(np.abs(steps - step) <= 1e-3 * abs(step)) > 0.9
    if even or (rises and n_levels > len(values) / 2):
        return "index" if whole and abs(step) == 1 and words else "time"
    if most_levels > 4 * n_levels and (
        (whole and n_levels <= 16) or np.mean(steps != 0) < 0.1 or rises
    ):
        return "label" if n_levels > 1 else "constant"
    return ""


def _roles_from_values(source: Source, numbers: Sequence[int]) -> dict[int, str]:
    values = _excerpt(source.take(numbers)).T
    columns = [column[np.isfinite(column)] for column in values]
    levels = [len(np.unique(column)) for column in columns]
    names = [source.columns[number].name for number in numbers]
    # A time column has many levels too, but must not make coarse signals look like labels.
    clocks = [_role(*each, 0) for each in zip(names, columns, levels, strict=True)]
    most = max((n for n, clock in zip(levels, clocks, strict=True) if not clock), default=0)
    return {
        number: clock or _role(name, column, n, most)
        for number, name, column, n, clock in zip(
            numbers, names, columns, levels, clocks, strict=True
        )
    }


def reasons(source: Source) -> list[str]:
    """Return for each column why it is not a signal, or "" if it is one."""
    found = [column.reason for column in source.columns]
    free = [number for number, reason in enumerate(found) if not reason]
    upright = source.kind == "table" or (source.kind == "array" and source.n_rows >= len(free))
    if upright and len(free) > 1:
        for number, role in _roles_from_values(source, free).items():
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
    near = difflib.get_close_matches(wanted, names, 5) if len(names) > 20 else names
    raise InputError(
        f"{file} has no column or channel {wanted!r}; it has {', '.join(near or names[:20])}"
        f"{' and others' if len(names) > 20 else ''}."
    )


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

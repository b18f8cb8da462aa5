"""The table of components, in which a person overrules what is suggested."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .._core.errors import InputError
from .._ica import Unmixing
from ..io._table_writing import write_table
from ..io._tables import read_cells
from .labels import ARTEFACTS, Suggestion
from .mains import MAINS

TABLE = "components.csv"
COLUMNS = ("component", "label", "score", "variance", "suggested", "remove", "evidence")
Row = dict[str, Any]

_ANSWERS = dict.fromkeys(("yes", "y", "true", "1"), True)
_ANSWERS |= dict.fromkeys(("no", "n", "false", "0", ""), False)
_SPELLINGS = {"heart": "heartbeat", "line noise": "line", "channel": "channel noise"}
_GROUPS = {"suggested": ARTEFACTS, "none": (), "eye": ("blink", "eye movement")}
_GROUPS |= {kind: (kind,) for kind in ARTEFACTS}


def _spelled(word: str) -> str:
    plain = word.strip().lower().replace("_", " ").replace("-", " ")
    return _SPELLINGS.get(plain, plain)


def name_of(fit: Unmixing) -> str:
    """Name a fit by its weights, in a form that no spreadsheet takes for a number."""
    return f"fit-{hashlib.sha256(fit.unmixing.tobytes()).hexdigest()[:10]}"


def label_names(words: Iterable[str]) -> list[str]:
    """Return the labels that words such as "blink", "eye" or "suggested" stand for."""
    kinds = set[str]()
    for word in words:
        if _spelled(word) not in _GROUPS:
            raise InputError(
                f"{word!r} is no label; choose from suggested, none, {', '.join(ARTEFACTS)}."
            )
        kinds.update(_GROUPS[_spelled(word)])
    return [kind for kind in ARTEFACTS if kind in kinds]


def rows_of(fit: Unmixing, labels: Sequence[Suggestion]) -> list[Row]:
    """Return a row for each label."""
    rows = []
    for each in labels:
        known = fit.explained_variance is not None and each.component != MAINS
        share = f"{fit.explained_variance[each.component]:.4f}" if known else ""  # type: ignore[index]
        answer = "yes" if each.remove else "no"
        cells = each.component, each.kind, f"{each.score:.2f}", share, answer, answer, each.evidence
        rows.append(dict(zip(COLUMNS, cells, strict=True)))
    return rows


def write_rows(path: Path, rows: Sequence[Row], columns: Sequence[str] = COLUMNS) -> None:
    """Write the rows, with any columns that a person has added after ours."""
    names = dict.fromkeys([*columns, *(name for row in rows for name in row)])
    write_table(path, {name: [str(row.get(name, "")) for row in rows] for name in names})


def read_rows(path: Path, more: Sequence[str] = ()) -> list[Row]:
    """Read the table as a spreadsheet may have saved it. It must also have the columns `more`."""
    rows: list[Row] = read_cells(path, [*more, "component", "label", "suggested", "remove"])
    for line, row in enumerate(rows, 2):
        for name in ("suggested", "remove"):
            if (answer := _ANSWERS.get(row[name].lower())) is None:
                raise InputError(f"{path}, row {line}: {name} is {row[name]!r}; write yes or no.")
            row[name] = "yes" if answer else "no"
        row["component"], row["label"] = row["component"].removesuffix(".0"), _spelled(row["label"])
        if not (row["component"].isdecimal() or row["component"].lower() == MAINS):
            raise InputError(f"{path}, row {line}: {row['component']!r} is no component.")
        row["component"] = int(row["component"]) if row["component"].isdecimal() else MAINS
    return rows


def overruled(labels: Sequence[Suggestion], edits: Iterable[Mapping[str, Any]]) -> list[Suggestion]:
    """Return the labels, with the `label` and `remove` of the rows that name them."""
    rows = {row["component"]: row for row in edits}
    return [
        replace(each, kind=row["label"] or each.kind, remove=row["remove"] == "yes")
        if (row := rows.get(each.component))
        else each
        for each in labels
    ]


def read_labels(path: str | os.PathLike[str], fit: Unmixing) -> list[Suggestion]:
    """Return a fit's rows of a `components.csv`, with their present `label` and `remove`."""
    name = name_of(fit)
    return [
        Suggestion(
            row["component"], row["label"], row.get("evidence", ""), remove=row["remove"] == "yes"
        )
        for row in read_rows(Path(path))
        if row.get("fit", name) == name
    ]


def write_labels(path: str | os.PathLike[str], fit: Unmixing, labels: Sequence[Suggestion]) -> None:
    """Write a `components.csv`, with a row for each label."""
    write_rows(Path(path), rows_of(fit, labels))

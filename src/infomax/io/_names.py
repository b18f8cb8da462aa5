"""Find the columns that were asked for by name or number."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from .._core.errors import InputError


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

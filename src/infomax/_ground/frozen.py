"""Immutable records that hold arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np


def same(a: Any, b: Any) -> bool:
    """Compare values that may hold arrays at any depth."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        floats = all(np.asarray(side).dtype.kind == "f" for side in (a, b))
        return np.array_equal(a, b, equal_nan=floats)
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    return bool(a == b or (a != a and b != b))


class Frozen:
    """The base of a `@dataclass(frozen=True, eq=False)`: compared by value, and saved by field."""

    def _set(self, **fields: object) -> None:
        """Store checked values from `__post_init__`; arrays become read-only copies."""
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                value = value.copy()
                value.setflags(write=False)
            object.__setattr__(self, name, value)

    def _fields(self) -> dict[str, Any]:
        """Return the arguments that would build this object again."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields if field.init}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and same(self._fields(), other._fields())

    def __hash__(self) -> int:
        return hash(type(self))

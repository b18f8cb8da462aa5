"""Save results and encoders in a versioned `.npz` file that runs no code on loading.

The archive holds one array per member. Its member `manifest` is JSON text:
`{"format": "infomax", "version": 1, "content": node}`. A node is a JSON number, string, boolean
or null, or an object with one of the keys `array` (a member's name), `tuple`, `list`, `dict`, or
`type` with `fields`.
"""

import json
import os
import tokenize
import zipfile
import zlib
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import infomax

from .._core.checks import Array
from .._core.errors import InputError
from .._core.files import check_unpacked, replacing
from .._core.results import Frozen
from ..noise import MODELS
from ..tuning import FAMILIES, Clipped

VERSION = 1
_REGISTRIES: dict[str, Mapping[str, type]] = {
    "tuning": ChainMap(FAMILIES, {"clipped": Clipped}),
    "noise": MODELS,
}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError),
    *(ValueError, TypeError, LookupError, AttributeError, RuntimeError, MemoryError),
)


def save(result: object, path: str | os.PathLike[str]) -> None:
    """Write any result or encoder to `path`, replacing the file whole or not at all."""
    if not isinstance(result, Frozen):
        raise InputError(
            f"Call save(result, path) with a result or an Encoder, not {type(result).__name__}."
        )
    arrays: dict[str, Any] = {}
    manifest = {"format": "infomax", "version": VERSION, "content": _pack(result, arrays)}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, manifest=json.dumps(manifest), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the result or encoder that `save` wrote to `path`."""
    if not Path(path).is_file():
        raise InputError(f"There is no file {path}.")
    try:
        check_unpacked(Path(path))
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            manifest = json.loads(str(archive["manifest"])) if "manifest" in archive else {}
            if manifest.get("format") != "infomax":
                raise InputError("it was not written by infomax.save.")
            if manifest["version"] > VERSION:
                raise InputError(
                    f"it has format version {manifest['version']}, and this infomax reads up to "
                    f"{VERSION}; upgrade infomax."
                )
            return _unpack(manifest["content"], archive)
    except (InputError, PermissionError) as error:
        raise InputError(f"Cannot load {path}: {error}") from error
    except _DAMAGE as error:
        raise InputError(
            f"Cannot load {path}: it is damaged, or was not written by infomax.save ({error})."
        ) from error


def _type_named(name: str) -> type[Frozen] | None:
    """Look a class up among the public names and the registered curves and noises alone."""
    registry, _, key = name.rpartition(".")
    found: object
    if registry:
        found = _REGISTRIES.get(registry, {}).get(key)
    else:
        found = getattr(infomax, key) if key[:1].isupper() and key in dir(infomax) else None
    return found if isinstance(found, type) and issubclass(found, Frozen) else None


def _name_of(value: object) -> str:
    kind = type(value)
    own_name = getattr(kind, "name", "") or kind.__name__.lower()
    for name in (*(f"{registry}.{own_name}" for registry in _REGISTRIES), kind.__name__):
        if _type_named(name) is kind:
            return name
    if callable(value):
        raise InputError(
            "A function of your own cannot be saved. Make it a spline: "
            "im.tuning.Spline(u, f(u)), for a fine grid u of drives."
        )
    raise InputError(f"A {kind.__name__} cannot be saved.")


def _pack(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype != object:
        member = f"array{len(arrays)}"
        arrays[member] = value
        return {"array": member}
    if isinstance(value, tuple | list):
        kind = "tuple" if isinstance(value, tuple) else "list"
        return {kind: [_pack(item, arrays) for item in value]}
    if isinstance(value, Mapping):
        return {"dict": {key: _pack(item, arrays) for key, item in value.items()}}
    name = _name_of(value)
    return {"type": name, "fields": _pack(value._fields(), arrays)["dict"]}


def _unpack(node: Any, archive: Mapping[str, Array]) -> Any:
    match node:
        case {"array": member}:
            return archive[member]
        case {"tuple": items}:
            return tuple(_unpack(item, archive) for item in items)
        case {"list": items}:
            return [_unpack(item, archive) for item in items]
        case {"dict": items}:
            return {key: _unpack(item, archive) for key, item in items.items()}
        case {"type": name, "fields": fields}:
            kind = _type_named(name)
            if kind is None:
                raise InputError(
                    f"it holds the unknown type {name!r}; "
                    "upgrade infomax, or define that class before loading."
                )
            return kind(**_unpack({"dict": fields}, archive))
        case dict() | list():
            raise ValueError("its manifest has an unknown entry")
    return node

"""Copy a MATLAB file with some variables replaced, and every other one as it is, to the byte.

Loading and saving it would change classes, and lose strings, tables and objects.
"""

import io
import shutil
import struct
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._core.errors import require

# From MathWorks' "MAT-File Format": two types of element, and the header's parts.
_MATRIX, _COMPRESSED = 14, 15
_HEADER, _OBJECTS, _BYTE_ORDER = 128, slice(116, 124), slice(126, 128)
_CLASSES = {"float64": "double", "float32": "single"}


def is_hdf5(path: Path) -> bool:
    """Say whether a MATLAB file is of version 7.3."""
    from scipy.io import matlab

    return bool(matlab.matfile_version(path)[0] == 2)


def _encoded(content: Mapping[str, Any]) -> bytes:
    from scipy.io import savemat

    file = io.BytesIO()
    savemat(
        file, {key: item for key, item in content.items() if key[0] != "_"}, long_field_names=True
    )
    return file.getvalue()


def _elements(data: bytes, start: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield each element whole, and its content. Four bytes or fewer share the element's tag."""
    while start < len(data):
        kind, size = struct.unpack_from("<II", data, start)
        first, size = (start + 4, kind >> 16) if kind >> 16 else (start + 8, size)
        stop = first + size + (start - first - size) % 8 * (kind != _COMPRESSED)
        yield data[start:stop], data[first : first + size]
        start = stop


def _replaced(matrix: bytes, name: str, changes: Mapping[str, Any]) -> bytes:
    """Return a matrix or a struct, with what `changes` has for it or for its fields."""
    if not any(f"{key}/".startswith(f"{name}/") for key in changes):
        return matrix
    parts, contents = map(list, zip(*_elements(matrix, 8), strict=True))
    if name in changes:  # Flags, shape, name and values; the name stays.
        new = [part for part, _ in _elements(_encoded({"x": changes[name]}), _HEADER + 8)]
        parts = [*new[:2], parts[2], *new[3:]]
    else:  # A struct goes on with the length of its fields' names, those names, and the fields.
        fields = np.frombuffer(contents[4], f"S{int.from_bytes(contents[3], 'little')}")
        for number, field in enumerate(fields, 5):
            parts[number] = _replaced(parts[number], f"{name}/{field.decode()}", changes)
    return struct.pack("<II", _MATRIX, sum(map(len, parts))) + b"".join(parts)


def patch_mat(out: Path, original: Path, changes: Mapping[str, Any]) -> None:
    """Replace those variables, or fields named outer/inner, that the file has."""
    if is_hdf5(original):
        return patch_hdf5(out, original, changes, matlab=True)
    from scipy.io import loadmat

    data = original.read_bytes()
    if data[_BYTE_ORDER] != b"IM":  # Version 4 or big-endian, from before there were objects.
        data = _encoded(loadmat(original, mat_dtype=True))
    new, position = bytearray(data[:_HEADER]), _HEADER
    for element, content in _elements(data, _HEADER):
        if position == int.from_bytes(data[_OBJECTS], "little"):
            new[_OBJECTS] = len(new).to_bytes(8, "little")
        position += len(element)
        packed = element[0] == _COMPRESSED
        matrix = zlib.decompress(content) if packed else element
        name = [part for (_, part), _ in zip(_elements(matrix, 8), range(3), strict=False)][-1]
        changed = _replaced(matrix, name.decode("latin-1"), changes)
        if changed is not matrix:
            element = zlib.compress(changed, 1) if packed else changed
            new += struct.pack("<II", _COMPRESSED, len(element)) if packed else b""
        new += element
    out.write_bytes(new)


def patch_hdf5(out: Path, original: Path, changes: Mapping[str, Any], matlab: bool) -> None:
    """Replace the datasets that the file has. MATLAB stores them with their axes reversed."""
    shutil.copyfile(original, out)
    with require("h5py", "Writing HDF5 files").File(out, "r+") as file:
        for name, value in changes.items():
            if name not in file:
                continue
            old, attributes = file[name], dict(file[name].attrs)
            if matlab:
                text = isinstance(value, str)
                value = (np.frombuffer(value.encode("utf-16-le"), "u2")[None] if text else value).T
                attributes["MATLAB_class"] = np.bytes_(_CLASSES.get(value.dtype.name, "char"))
                attributes.pop("MATLAB_empty", None)
                if not value.size:  # An empty array is stored as its shape.
                    value, attributes["MATLAB_empty"] = np.array(value.shape, "u8"), np.uint8(1)
            if (old.shape, old.dtype) != (value.shape, value.dtype):
                del file[name]
                old = file.create_dataset(name, value.shape, value.dtype)
            old[...] = value
            old.attrs.update(attributes)

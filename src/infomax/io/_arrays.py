"""Arrays in .npy, .npz, .mat, HDF5 and Zarr files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError, require
from ._columns import type_from_name
from ._data import Column, Rows, Source

_MOST_COLUMNS = 100_000  # An array that is wider than this, and than it is long, lies on its side.


def _leaves(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the arrays in nested groups or structs, named as outer/inner."""
    for key in group.keys():  # noqa: SIM118 (Zarr's groups are not mappings)
        if key.startswith(("__", "#")):  # MATLAB's own bookkeeping
            continue
        item = group[key]
        if hasattr(item, "keys"):
            yield from _leaves(item, f"{prefix}{key}/")
        elif hasattr(item, "shape"):
            yield prefix + key, item


def _is_old_mat(path: Path) -> bool:
    from scipy.io import matlab

    return path.suffix.lower() == ".mat" and matlab.matfile_version(path)[0] < 2


def _variables(path: Path) -> tuple[dict[str, Any], bool]:
    """Return the file's arrays, and whether they are stored with their axes reversed."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return {"": np.load(path, mmap_mode="r")}, False
    if suffix == ".npz":
        arrays = {}
        with np.load(path) as archive:
            for name in archive:
                with suppress(ValueError):  # Python objects, which would run code on loading.
                    arrays[name] = archive[name]
        return arrays, False
    if suffix == ".zarr":
        root = require("zarr", "Reading Zarr").open(path, mode="r")
        return (dict(_leaves(root)) if hasattr(root, "keys") else {"": root}), False
    if _is_old_mat(path):
        from scipy.io import loadmat

        return dict(_leaves(loadmat(path, simplify_cells=True))), False
    found = _leaves(require("h5py", "Reading HDF5 files").File(path, "r"))
    numbers = {name: item for name, item in found if item.attrs.get("MATLAB_class") != b"char"}
    return numbers, suffix == ".mat"


def _choose(arrays: Mapping[str, Any], variable: str | None, file: str) -> str:
    """Return the name asked for, or that of the only matrix, or else of the only vector."""
    shapes = {
        name: array.shape
        for name, array in arrays.items()
        if array.dtype.kind in "biufc" or array.dtype.names
    }
    listing = ", ".join(f"{name} {shape}" for name, shape in list(shapes.items())[:20])
    if variable is not None:
        found = [name for name in (variable, variable.replace(".", "/")) if name in shapes]
        if not found and "" not in shapes:
            raise InputError(f"{file} has no array of numbers {variable!r}; it has {listing}.")
        return found[0] if found else ""
    axes = {name: min(sum(n > 1 for n in shape), 2) for name, shape in shapes.items()}
    found = [name for name in axes if axes[name] == max(axes.values())]
    if not found:
        raise InputError(f"{file} holds no array of numbers.")
    if len(found) > 1:
        raise InputError(f"{file} holds several arrays; pick one with --variable: {listing}.")
    return found[0]


def _fetch(array: Any, flipped: bool, numbers: Sequence[int], start: int, stop: int) -> Array:
    block = array[:, start:stop].T if flipped else array[start:stop]
    return np.asarray(block).reshape(stop - start, -1).take(numbers, axis=1)


def open_array(path: Path, variable: str | None, transpose: bool) -> Source:
    """Open one array of a file as samples × columns, leaving it on disk where that is possible."""
    arrays, reversed_axes = _variables(path)
    name = _choose(arrays, variable, path.name)
    array, fields = arrays[name], arrays[name].dtype.names
    if fields:
        array = np.column_stack([array[field] for field in fields])
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or 0 in array.shape:
        raise InputError(
            f"{path.name} holds {array.dtype} of shape {array.shape}; give a vector or a "
            "samples × channels matrix of real numbers that is not empty."
        )
    flipped = array.ndim == 2 and (transpose != reversed_axes) and array.shape[1] > 1
    flipped = flipped or (array.ndim == 2 and array.shape[0] == 1)
    n_rows, width = (*array.shape, 1)[1::-1] if flipped else (*array.shape, 1)[:2]
    if width > max(n_rows, _MOST_COLUMNS):
        raise InputError(
            f"{path.name} has {n_rows} rows and {width:,} columns, but rows are samples; "
            "transpose it, or pass --transpose."
        )

    def take(numbers: Sequence[int]) -> Any:
        if isinstance(array, np.ndarray) and list(numbers) == list(range(width)):
            return array.T if flipped else array.reshape(n_rows, width)
        return Rows(partial(_fetch, array, flipped, numbers), (n_rows, len(numbers)), array.dtype)

    columns = [Column(field, type_from_name(field)) for field in fields or ()]
    notes = (f"The array {name!r} was read.",) if len(arrays) > 1 and not variable else ()
    columns = columns or [Column(str(number)) for number in range(width)]
    return Source("array", columns, n_rows, take, notes=notes)


def write_array(
    path: Path, values: Rows, original: Path | None, variable: str | None, transpose: bool
) -> None:
    """Write .npy, .npz or .mat. The other variables of an `original` of that format are kept."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        shape = values.shape[::-1] if transpose else values.shape
        out = np.lib.format.open_memmap(path, "w+", values.dtype, shape, fortran_order=transpose)
        values.into(out.T if transpose else out)
        out.flush()
        return
    array = np.asarray(values).T if transpose else np.asarray(values)
    arrays = _variables(original)[0] if original and original.suffix.lower() == suffix else {}
    name = _choose(arrays, variable, path.name) if arrays else "data"
    if suffix == ".npz":
        with path.open("wb") as file:
            np.savez(file, **{**arrays, name: array})
        return
    from scipy.io import loadmat, savemat

    *structs, field = name.split("/")
    if original and arrays and _is_old_mat(original):
        content = {key: item for key, item in loadmat(original).items() if key[0] != "_"}
        holder: Any = content
        for struct in structs:
            holder = holder[struct][0, 0]
        holder[field] = array
    else:
        content = {field: array}
    savemat(path, content, appendmat=False, long_field_names=True)

"""Arrays in .npy, .npz, .mat, HDF5 and Zarr files."""

import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError, require
from .._core.files import check_unpacked
from ._data import Change, Column, Rows, Source, check_upright
from ._matlab import is_hdf5, patch_hdf5, patch_mat
from ._sheets import patch_member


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


def _variables(path: Path) -> tuple[dict[str, Any], bool]:
    """Return the file's arrays, and whether they are stored with their axes reversed."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return {"": np.load(path, mmap_mode="r")}, False
    if suffix == ".npz":
        check_unpacked(path)
        arrays = {}
        with np.load(path) as archive:
            for name in archive:
                with suppress(ValueError):  # Python objects, which would run code on loading.
                    arrays[name] = np.asarray(archive[name])
        return arrays, False
    if suffix == ".zarr":
        root = require("zarr", "Reading Zarr").open(path, mode="r")
        return (dict(_leaves(root)) if hasattr(root, "keys") else {"": root}), False
    if suffix == ".mat" and not is_hdf5(path):
        from scipy.io import loadmat

        return dict(_leaves(loadmat(path, simplify_cells=True))), False
    found = _leaves(require("h5py", "Reading HDF5 files").File(path, "r"))
    numbers = {
        name: item
        for name, item in found
        if item.attrs.get("MATLAB_class") != b"char" and "MATLAB_empty" not in item.attrs
    }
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
    array = stored = arrays[name]
    fields = stored.dtype.names or ()
    if fields and fields != ("real", "imag"):  # The latter is MATLAB's complex number.
        array = np.column_stack([stored[field].ravel() for field in fields])
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or 0 in array.shape:
        found = "complex numbers" if array.dtype.kind in "cV" else array.dtype
        raise InputError(
            f"{path.name} holds {found} of shape {array.shape[:: -1 if reversed_axes else 1]}; "
            "give a vector or a samples × channels matrix of real numbers that is not empty."
        )
    flipped = array.ndim == 2 and (transpose != reversed_axes) and array.shape[1] > 1
    flipped = flipped or (array.ndim == 2 and array.shape[0] == 1)
    n_rows, width = (*array.shape, 1)[1::-1] if flipped else (*array.shape, 1)[:2]
    check_upright(n_rows, width, path.name)

    def take(numbers: Sequence[int]) -> Any:
        if isinstance(array, np.ndarray) and list(numbers) == list(range(width)):
            return array.T if flipped else array.reshape(n_rows, width)
        return Rows(partial(_fetch, array, flipped, numbers), (n_rows, len(numbers)), array.dtype)

    def patch(out: Path, change: Change) -> None:
        values = source.merged(change.numbers, change.values)
        if array.dtype.kind == "f":
            values = replace(values, dtype=array.dtype)
        if out.suffix.lower() == ".npy" and array.ndim == 2 and not fields:
            return write_array(out, values, flipped)
        new = (np.asarray(values).T if flipped else np.asarray(values)).reshape(array.shape)
        if fields:
            changed = {fields[number] for number in change.numbers}
            parts = [new[:, n] if f in changed else stored[f].ravel() for n, f in enumerate(fields)]
            new = np.rec.fromarrays(parts, names=fields).reshape(stored.shape)
        _patch(out, path, name, new.T if reversed_axes else new)

    columns = [Column(str(label)) for label in fields or range(width)]
    notes = (f"The array {name!r} was read.",) if len(arrays) > 1 and not variable else ()
    own = ("the other variables",) * (len(arrays) > 1)
    source = Source("array", columns, n_rows, take, notes=notes, patch=patch, own=own)
    return source


def _patch(out: Path, original: Path, name: str, array: Array) -> None:
    """Copy a file with one array replaced."""
    suffix = out.suffix.lower()
    if suffix == ".mat":
        patch_mat(out, original, {name: array})
    elif suffix == ".zarr":
        zarr = require("zarr", "Writing Zarr")
        old = zarr.open_array(shutil.copytree(original, out), path=name)
        layout = {"chunks": old.chunks, "zarr_format": old.metadata.zarr_format}
        zarr.create_array(
            out, name=name, data=array, attributes=dict(old.attrs), overwrite=True, **layout
        )
    elif suffix in (".npy", ".npz"):
        np.save(saved := io.BytesIO(), array)
        if suffix == ".npy":
            out.write_bytes(saved.getbuffer())
        else:
            patch_member(out, original, f"{name}.npy", lambda _: saved.getvalue())
    else:
        patch_hdf5(out, original, {name: array}, matlab=False)


def write_array(path: Path, values: Rows, transpose: bool) -> None:
    """Write a new .npy, .npz or .mat file. The last two name their array `data`."""
    from scipy.io import savemat

    with path.open("wb") as file:
        if path.suffix.lower() == ".npy":
            shape = values.shape[::-1] if transpose else values.shape
            header = {"descr": values.dtype.str, "fortran_order": transpose, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(block.tobytes() for _, block in values.blocks())
            return
        array = np.asarray(values).T if transpose else np.asarray(values)
        if path.suffix.lower() == ".npz":
            np.savez(file, data=array)
        else:
            savemat(file, {"data": array})

"""Turn what users pass into plain values, or say what is wrong with it."""

import numbers
from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import InputError

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = "int | np.random.Generator | np.random.SeedSequence | None"


def numeric(value: object, name: str) -> Array:
    """Return `value` as an array of real numbers, keeping its type and memory where possible."""
    if np.ma.is_masked(value):
        raise InputError(f"{name} has masked entries; drop or fill them first.")
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers ({error}).") from error
    if array.dtype.kind not in "biuf":
        found = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind)
        raise InputError(f"{name} must hold real numbers, but holds {found or array.dtype}.")
    return array


def check_finite(array: Array, name: str, first_row: int = 0) -> None:
    """Name the first NaN or infinity. `first_row` places a block within a longer array."""
    good = np.isfinite(array)
    if good.all():
        return
    index = np.unravel_index(np.argmin(good), array.shape)
    what = "NaN" if np.isnan(array[index]) else "infinity"
    if not index:
        raise InputError(f"{name} is {what}; give a finite number.")
    place = f"row {index[0] + first_row}, column {index[1]}" if len(index) > 1 else ""
    place = place or f"index {index[0] + first_row}"
    raise InputError(f"{name} contains {what} at {place}; drop or fill such values first.")


def finite(value: object, name: str, ndim: Collection[int] | None = None) -> Array:
    """Return `value` as a non-empty, finite float64 array. It may share the input's memory."""
    array = numeric(value, name).astype(float, copy=False)
    if ndim is not None and array.ndim not in ndim:
        kinds = " or ".join(("a number", "a vector", "a matrix")[n] for n in sorted(ndim))
        raise InputError(f"{name} must be {kinds}, but has shape {array.shape}.")
    if array.size == 0:
        raise InputError(f"{name} is empty (shape {array.shape}); give at least one value.")
    check_finite(array, name)
    return array


def non_negative(value: object, name: str, ndim: Collection[int] = (0, 1)) -> Array:
    """Return `value` as a finite array with no entry below zero."""
    array = finite(value, name, ndim)
    if array.min() < 0:
        raise InputError(f"{name} must not be negative, but is {array.min():g}.")
    return array


def number(value: object, name: str) -> float:
    """Return `value` as one finite number."""
    return float(finite(value, name, [0]))


def positive(value: object, name: str) -> float:
    """Return `value` as one finite number above zero."""
    result = number(value, name)
    if result <= 0:
        raise InputError(f"{name} must be positive, but is {result:g}.")
    return result


def whole(value: object, name: str, minimum: int = 1) -> int:
    """Return `value` as an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def choice(value: object, name: str, options: Collection[str]) -> str:
    """Return `value` if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise InputError(f"Unknown {name} {value!r}; choose from {', '.join(map(repr, options))}.")
    return value


def canonical(name: str) -> str:
    """Return a name as curves and noise models register it: "Naka-Rushton" gives "naka_rushton"."""
    return name.lower().replace("-", "_")


def shares(value: object, name: str, count: int) -> Array:
    """Return `count` probabilities in proportion to `value`, or equal ones if it is None."""
    weights = np.ones(count) if value is None else non_negative(value, name, [1])
    if len(weights) != count or not weights.any():
        raise InputError(f"{name} must be {count} numbers, not all zero, but is {weights}.")
    total = weights.sum()
    # Dividing again would change the last digit of probabilities that were saved and loaded.
    return weights if abs(total - 1) < 1e-14 else weights / total


def covariance_matrix(value: object, name: str) -> Array:
    """Return `value` as a symmetric matrix with no negative eigenvalue, whatever its units."""
    matrix = np.atleast_2d(finite(value, name, [0, 2]))
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"{name} must be square, but has shape {matrix.shape}.")
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = scale.max() or 1
    correlation = matrix / np.outer(scale, scale)
    if not np.allclose(correlation, correlation.T, atol=1e-6):
        raise InputError(f"{name} must be symmetric.")
    if np.linalg.eigvalsh(correlation)[0] < -1e-6:
        raise InputError(f"{name} has a negative eigenvalue, so it is not a covariance.")
    return (matrix + matrix.T) / 2


def generator(rng: Seed) -> np.random.Generator:
    """Return a random generator. None draws fresh entropy, so the verbs default to `rng=0`."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise InputError(f"rng must be a seed or a NumPy Generator, not {rng!r}.") from error

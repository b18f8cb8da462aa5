"""The array API, and the few operations that the pass needs beyond it."""

from typing import Any

import array_api_compat as compat
import numpy as np

from .._core.checks import Array


def namespace(array: Any) -> Any:
    """Return the array's library. NumPy meets the standard as it is, and is faster unwrapped."""
    return np if isinstance(array, np.ndarray) else compat.array_namespace(array)


def like(values: Array, model: Any) -> Any:
    """Return `values` in the library, device and type of `model`, without waiting for a GPU."""
    if isinstance(model, np.ndarray):
        return values.astype(model.dtype, copy=False)
    xp = namespace(model)
    if compat.is_torch_array(model):
        return xp.asarray(values, dtype=model.dtype, copy=True).to(model.device, non_blocking=True)
    return xp.asarray(values, dtype=model.dtype, device=model.device)


def double(array: Any) -> Any:
    """Return `array` in float64."""
    if isinstance(array, np.ndarray):
        return array.astype(np.float64, copy=False)
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def row_sums(array: Any) -> Any:
    """Return the sum of each row in float64, as a product, which is the fastest way."""
    return double(array @ namespace(array).ones_like(array[0]))


def indices(array: Any) -> Any:
    """Round non-negative numbers down to indices."""
    xp = namespace(array)
    index = xp.astype(array, xp.int32)
    # NumPy widens indices at each use, and converts floats faster by way of 32 bits.
    return index.astype(np.intp) if xp is np else index


def look_up(table: Any, index: Any) -> Any:
    """Return `table[index]` for indices that are known to be in range."""
    return table.take(index, mode="wrap") if isinstance(table, np.ndarray) else table[index]


def tally(index: Any, size: int, weights: Any = None) -> Any:
    """Return `bincount`. That of a GPU waits for the largest index, so it adds in place instead."""
    if isinstance(index, np.ndarray):
        return double(
            np.bincount(index.ravel(), None if weights is None else weights.ravel(), size)
        )
    # Transposed, neighbouring threads add to different sources' bins, and so seldom collide.
    xp = namespace(index)
    index = xp.reshape(index.T, (-1,))
    weights = None if weights is None else xp.reshape(weights.T, (-1,))
    total = xp.zeros(size, dtype=xp.float64, device=index.device)
    if weights is None:
        weights = xp.broadcast_to(xp.ones(1, dtype=xp.float64, device=index.device), index.shape)
    if compat.is_torch_array(index):
        return total.index_add_(0, index, weights)
    xp.add.at(total, index, weights)
    return total


def is_on_cpu(array: Any) -> bool:
    """Say whether caches matter, or else the number of kernel launches."""
    return isinstance(array, np.ndarray) or str(array.device) == "cpu"

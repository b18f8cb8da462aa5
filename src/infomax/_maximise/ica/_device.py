"""The feed of whitened blocks that are held on a GPU, or in any PyTorch or CuPy array."""

from collections.abc import Iterable
from typing import Any

import array_api_compat as compat
import numpy as np

from ..._ground.checks import Array
from ..._ground.errors import InputError, require
from ._arrays import like, namespace
from ._feed import Block, BlockFunction, Sums
from ._memory import scattered


def to_device(array: Any, device: Any) -> Any:
    """Return `array` as a PyTorch tensor on `device`, or as it is if `device` is None."""
    if device is None:
        return array
    torch = require("torch", f"device={device!r}")
    try:
        target = torch.device(device)
        torch.zeros(1, dtype=torch.float64, device=target)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(
            f"PyTorch cannot work in float64 on device {device!r} ({str(error).splitlines()[0]}). "
            "Name another device, or leave it out to use the CPU."
        ) from error
    if isinstance(array, np.ndarray):
        array = np.require(array, requirements=["C", "W"])
    return torch.as_tensor(array, device=target)


def to_numpy(array: Any) -> Array:
    """Return `array` in the computer's own memory."""
    if compat.is_torch_array(array):
        return array.detach().cpu().numpy()
    return array.get() if compat.is_cupy_array(array) else np.asarray(array)


class DeviceFeed:
    """All samples as one block, so that a pass is a few large kernels and one synchronisation."""

    def __init__(self, blocks: Iterable[Block], device: Any = None) -> None:
        moved = [to_device(block, device) for block in blocks]
        self._xp = namespace(moved[0])
        self._block = moved[0] if len(moved) == 1 else self._xp.concat(moved, axis=1)
        self.n_components, self.n_samples = self._block.shape

    def sum(self, function: BlockFunction) -> Sums:
        """Return `function` of the block, fetched in one transfer."""
        sums = function(self._block)
        flat = [self._xp.reshape(value, (-1,)) for value in sums.values()]
        ends = np.cumsum([len(value) for value in flat])
        parts = np.split(to_numpy(self._xp.concat(flat)), ends[:-1])
        return {
            name: part.reshape(sums[name].shape) for name, part in zip(sums, parts, strict=True)
        }

    def subsample(self, n_samples: int) -> "DeviceFeed":
        """Return a copy of scattered samples."""
        xp = self._xp
        chosen = like(scattered(self.n_samples, n_samples), xp.astype(self._block[0, :1], xp.int64))
        return DeviceFeed([self._block[:, chosen]])

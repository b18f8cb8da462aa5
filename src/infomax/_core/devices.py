"""Move arrays to a GPU and back."""

from typing import Any

import array_api_compat as compat
import numpy as np

from .checks import Array
from .errors import InputError, require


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

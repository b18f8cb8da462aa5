"""Natural stimuli: photographs, and the patches and contrasts cut from them."""

from collections.abc import Sequence

import numpy as np

from .._core import checks
from .._core.checks import Array, Seed
from .._core.errors import InputError

_MOST_PIXELS = 500_000_000


def sample_photographs() -> list[Array]:
    """Return six photographs that ship with scikit-image, in grey values from 0 to 1."""
    from skimage import color, data
    from skimage.util import img_as_float

    names = ("camera", "grass", "gravel", "astronaut", "chelsea", "coffee")
    images = [img_as_float(getattr(data, name)()) for name in names]
    return [color.rgb2gray(image) if image.ndim == 3 else image for image in images]


def patches(images: Sequence[Array] | Array, size: int, count: int, rng: Seed = 0) -> Array:
    """Cut `count` random square patches from grey images, `size` pixels wide, one to a row."""
    size, count = checks.whole(size, "size"), checks.whole(count, "count")
    if count * size**2 > _MOST_PIXELS:
        raise InputError(
            f"{count:,} patches of {size} × {size} are more than {_MOST_PIXELS:,} pixels; "
            "take fewer or smaller ones."
        )
    if isinstance(images, np.ndarray) and images.ndim == 2:
        images = [images]
    if not len(images):
        raise InputError("There is no image to cut patches from.")
    generator, rows = checks.generator(rng), []
    for index, given in enumerate(images):
        image = checks.finite(given, f"Image {index}", [2])
        if min(image.shape) < size:
            raise InputError(f"Image {index} has shape {image.shape}, too small for size {size}.")
        windows = np.lib.stride_tricks.sliding_window_view(image, (size, size))
        corners = generator.integers(windows.shape[:2], size=(-(-count // len(images)), 2))
        rows.append(windows[tuple(corners.T)].reshape(-1, size * size))
    return generator.permutation(np.vstack(rows))[:count]


def contrasts(images: Sequence[Array] | Array, count: int, size: int = 9, rng: Seed = 0) -> Array:
    """Return `count` local contrasts, (pixel − mean) / mean over a patch `size` pixels wide."""
    cut = patches(images, size, count, rng)
    mean = cut.mean(axis=1)
    centre = cut[:, size // 2 * (size + 1)]
    return np.divide(centre - mean, mean, out=np.zeros(count), where=mean > 0)

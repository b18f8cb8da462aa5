"""Sound files and images, and the natural stimuli that are cut from images."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._core import checks
from .._core.checks import Array, Seed
from .._core.errors import InputError, require
from ._data import Source, spans

_HEADROOM_FORMATS = {"FLOAT", "DOUBLE", "VORBIS"}
_MOST_PIXELS = 500_000_000  # 4 GB of patches.
_FLAC_CHANNELS = 8


def open_audio(path: Path) -> Source:
    """Read WAV, FLAC or Ogg, with full scale as 1."""
    values, rate = require("soundfile", "Reading sound").read(path, always_2d=True)
    return Source.of("audio", values, float(rate))


def write_audio(path: Path, values: Array, sfreq: float, original: Path | None) -> None:
    """Write sound with the precision of `original`, or as floats if that would clip it."""
    soundfile = require("soundfile", "Writing sound")
    container = path.suffix[1:].upper()
    subtype = soundfile.info(original).subtype if original else ""
    if not subtype or not soundfile.check_format(container, subtype):
        subtype = {"WAV": "FLOAT", "FLAC": "PCM_24", "OGG": "VORBIS"}[container]
    peak = np.abs(values).max()
    if peak > 1 and subtype not in _HEADROOM_FORMATS:
        if container != "WAV":
            raise InputError(
                f"The sound reaches {peak:.3g} times full scale, which {container} would clip; "
                "write a .wav file."
            )
        subtype = "FLOAT"
    if container == "FLAC" and values.shape[1] > _FLAC_CHANNELS:
        raise InputError(
            f"FLAC holds {_FLAC_CHANNELS} channels, not {values.shape[1]}; write a .wav file."
        )
    if subtype.startswith("PCM_") and subtype[4:].isdigit():
        # libsndfile rounds floats downwards, which would shift the offset.
        steps = 2 ** (int(subtype[4:]) - 1)
        values = np.round(values * steps) / steps
    with soundfile.SoundFile(path, "w", round(sfreq), values.shape[1], subtype) as file:
        # Its Ogg encoder overflows the stack on long blocks.
        for start, stop in spans(0, len(values), 64 * values.shape[1]):
            file.write(values[start:stop])


def open_image(path: Path) -> Source:
    """Read a picture as grey levels, with white as 1."""
    from PIL import Image, ImageOps
    from skimage.color import rgb2gray
    from skimage.util import img_as_float64

    with Image.open(path) as file:
        if file.format != "MPO" and getattr(file, "n_frames", 1) > 1:  # MPO: a camera's JPEG
            raise InputError(f"{path.name} holds several frames; save each as its own picture.")
        image = ImageOps.exif_transpose(file)
    deep = image.mode.startswith(("I", "F"))
    pixels = np.asarray(image if deep or image.mode == "L" else image.convert("RGB"))
    if image.mode == "I" and file.format != "TIFF":  # Pillow widens their 16 bits to 32.
        pixels = pixels.astype(np.uint16)
    grey = rgb2gray(pixels) if pixels.ndim == 3 else img_as_float64(pixels)
    return Source.of("image", grey)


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

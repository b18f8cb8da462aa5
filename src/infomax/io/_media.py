"""Sound files and images."""

from pathlib import Path

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError, require
from ._data import Source, spans

_HEADROOM_FORMATS = {"FLOAT", "DOUBLE", "VORBIS"}


def open_audio(path: Path) -> Source:
    """Read WAV, FLAC or Ogg, with full scale as 1."""
    values, rate = require("soundfile", "Reading sound").read(path, always_2d=True)
    return Source.of("audio", values, float(rate))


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
    grey = rgb2gray(pixels) if pixels.ndim == 3 else img_as_float64(pixels)
    return Source.of("image", grey)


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
    if container == "FLAC" and values.shape[1] > 8:
        raise InputError(f"FLAC holds 8 channels, not {values.shape[1]}; write a .wav file.")
    if subtype.startswith("PCM_") and subtype[4:].isdigit():
        # libsndfile rounds floats downwards, which would shift the offset.
        steps = 2 ** (int(subtype[4:]) - 1)
        values = np.round(values * steps) / steps
    with soundfile.SoundFile(path, "w", round(sfreq), values.shape[1], subtype) as file:
        # Its Ogg encoder overflows the stack on long blocks.
        for start, stop in spans(0, len(values), 64 * values.shape[1]):
            file.write(values[start:stop])

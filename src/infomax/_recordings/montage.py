"""Where electrodes lie on a picture of the head."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from .._core.checks import Array
from .._core.errors import InputError, require
from ..io._columns import plain_name
from ..io._data import Data

# The rows of the 10-5 system, 5% of the way from nasion to inion apart, with their other names.
_ROWS = "n nfp fp afp af aff f ffc,fft fc,ft fcc,ftt c,t ccp,ttp cp,tp cpp,tpp p ppo po poo o oi i"
_ROW_NUMBERS = {name: n for n, row in enumerate(_ROWS.split()) for name in row.split(",")}
_ALIASES = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8", "o9": "i1", "o10": "i2"}
_ALIASES |= {"a1": "t9", "a2": "t10", "m1": "tp9", "m2": "tp10"}
_FEWEST = 4  # It takes four points to fix a sphere.


def _direction(polar: float, azimuth: float) -> Array:
    """Return the unit vector at these angles from the vertex and from the nose."""
    return np.array(
        [np.sin(polar) * np.sin(azimuth), np.sin(polar) * np.cos(azimuth), np.cos(polar)]
    )


def _flatten(direction: Array) -> Array:
    """Project from above so that the distance from the centre is 1 on the equator."""
    across = np.hypot(*direction[:2])
    return direction[:2] / (across or 1) * np.arctan2(across, direction[2]) / (np.pi / 2)


def _standard(name: str) -> Array | None:
    """Place a name of the 10-20, 10-10 or 10-5 system on a sphere, by that system's own rule."""
    found = re.fullmatch(r"([a-z]+?)(?:z|([1-9]|10)(h?))", _ALIASES.get(name, name))
    if not found or found[1] not in _ROW_NUMBERS:
        return None
    row, number = _ROW_NUMBERS[found[1]], int(found[2] or 0)
    forwards = (10 - row) / 8
    if not number:
        return np.array([0, forwards])
    side, steps = -1 if number % 2 else 1, (number + 1) // 2 - len(found[3]) / 2
    if abs(forwards) >= 1:  # Fp1, O2 and the like lie on a ring round the head.
        azimuth = side * np.pi / 10 * steps
        return forwards * np.array([np.sign(forwards) * np.sin(azimuth), np.cos(azimuth)])
    edge = _direction(np.pi / 2, np.pi * row / 20)
    if steps >= 4:
        return edge[:2] * [side, 1] * steps / 4
    # A row is the circle through its midline point and its two ends, cut into equal steps.
    top = _direction(forwards * np.pi / 2, 0)
    foot = edge * [0, 1, 1]
    height = np.linalg.norm(top - foot)
    up, radius = (top - foot) / height, (edge[0] ** 2 + height**2) / (2 * height)
    angle = np.arctan2(edge[0], radius - height) * steps / 4
    return _flatten(top + radius * (np.cos(angle) - 1) * up + [side * radius * np.sin(angle), 0, 0])


def _projected(locations: Mapping[str, Array]) -> dict[str, Array]:
    """Project points in space about the centre of the sphere that fits them best."""
    points = np.array(list(locations.values()))
    middle = points.mean(axis=0)
    design = np.column_stack([2 * (points - middle), np.ones(len(points))])
    centre = middle + np.linalg.lstsq(design, ((points - middle) ** 2).sum(axis=1))[0][:3]
    return {name: _flatten(point - centre) for name, point in locations.items()}


def _montage(montage: str | os.PathLike[str]) -> dict[str, Array]:
    channels = require("mne.channels", "A montage")
    try:
        if Path(montage).is_file():
            found = channels.read_custom_montage(montage, verbose="error")
        else:
            found = channels.make_standard_montage(str(montage))
    except (ValueError, RuntimeError, IndexError) as error:
        raise InputError(f"Cannot use {montage} as a montage's file or name: {error}") from error
    places = found.get_positions()["ch_pos"]
    return _projected({plain_name(name): p for name, p in places.items() if np.isfinite(p).all()})


def positions(
    channels: Data | Sequence[str], montage: str | os.PathLike[str] | None = None
) -> dict[str, Array]:
    """Return (x, y) for each channel whose place is known, with the nose up and Fpz at (0, 1).

    Args:
        channels: What was read, whose own positions come first, or the channels' names. Names of
            the 10-20, 10-10 and 10-5 systems are known whatever their case or dots.
        montage: The name of one of MNE's montages, or a file of positions that MNE reads.
    """
    names = channels.names if isinstance(channels, Data) else list(channels)
    if montage is not None:
        known = _montage(montage)
        found = {name: known[plain_name(name)] for name in names if plain_name(name) in known}
        if len(found) < _FEWEST:
            raise InputError(
                f"The montage {montage} places only {len(found)} of the channels: it has "
                f"{', '.join(list(known)[:4])}, ... and they are {', '.join(names[:4])}, ..."
            )
        return found
    if isinstance(channels, Data):
        # One map shows one kind of sensor.
        for kind in ("eeg", "mag", "grad"):
            same = [name for name, its in zip(names, channels.types, strict=True) if its == kind]
            located = {
                name: channels.source.locations[name]
                for name in same
                if name in channels.source.locations
            }
            if len(located) >= _FEWEST:
                return _projected(located)
    references = r"[-:](a[12]|m[12])$"
    places = {name: _standard(re.sub(references, "", plain_name(name))) for name in names}
    found = {name: place for name, place in places.items() if place is not None}
    # Other schemes share a few names by chance: C3 of A1, ..., D32 is not the standard C3.
    rows = {re.sub(r"\d", "", plain_name(name)) for name in found}
    return found if len(found) >= max(_FEWEST, len(names) / 2) and len(rows) > 1 else {}

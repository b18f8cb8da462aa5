"""Rates held as points."""

from typing import NamedTuple

import numpy as np

from ..._core.checks import Array
from ..._core.quadrature import NODES, ORDER, TO_LEGENDRE
from .channel import Channel

_CELL = 4.0  # Across so many deviations, the likelihood is a polynomial of degree under ORDER.


class Atoms(NamedTuple):
    """Positions with masses, which may be negative once they are condensed."""

    position: Array
    mass: Array
    group: Array


def condensed(atoms: Atoms, channel: Channel) -> Atoms:
    """Sort atoms, and replace each crowd of them by `ORDER` that no noise can tell from it."""
    keys = (atoms.group + 1j * atoms.position)[atoms.mass != 0]
    keys, which = np.unique(keys, return_inverse=True)
    mass = np.bincount(which, atoms.mass[atoms.mass != 0])
    position, group = keys.imag, keys.real.astype(int)

    octave = np.frexp(np.clip(channel.clearance(position, position), 1e-9, _CELL))[1]
    cells = np.stack([group, np.floor(position / _CELL), octave])
    start = np.flatnonzero(np.diff(cells, prepend=np.nan).any(axis=0))
    size = np.diff(start, append=len(position))
    crowd = size > 1.5 * ORDER
    if not crowd.any():
        return Atoms(position, mass, group)

    inside, size, start = np.repeat(crowd, size), size[crowd], start[crowd]
    low, high = position[start], position[start + size - 1]
    x = 2 * (position[inside] - np.repeat(low, size)) / np.repeat(high - low, size) - 1
    moments, first = np.empty((ORDER, len(size))), np.cumsum(size) - size
    term, before = mass[inside], 0.0
    for k in range(ORDER):
        moments[k] = np.add.reduceat(term, first)
        term, before = ((2 * k + 1) * x * term - k * before) / (k + 1), term
    places = low[:, None] + (high - low)[:, None] * (NODES + 1) / 2
    position = np.r_[position[~inside], places.ravel()]
    mass = np.r_[mass[~inside], (TO_LEGENDRE @ moments).T.ravel()]
    group = np.r_[group[~inside], np.repeat(group[start], ORDER)]
    order = np.lexsort((position, group))
    return Atoms(position[order], mass[order], group[order])

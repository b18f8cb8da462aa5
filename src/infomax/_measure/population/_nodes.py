"""Quadrature nodes for a stimulus of one dimension, spaced by how fast the responses change."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import ndtr, ndtri

from ..._core.checks import Array
from ..._core.quadrature import normal_grid
from ..._encoder import Encoder
from ...stimuli import Discrete, Gaussian, Stimulus
from ...tuning import Curve
from ..curves import probed
from ._likelihood import positions, rates

_REACH = 6.5  # Standard scores beyond this hold less than 1e-10 of the probability.
_PANEL = 2.5  # The length of a panel, in deviations of the noise.
_MOST_NUMBERS = 2e7
_MOST_CORNERS = 400
_BLUR_OFFSETS, _BLUR_SHARES = normal_grid(3, 9)


class TooFineError(Exception):
    """The noise is so small that quadrature would need too many nodes or responses."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """A stimulus with the probabilities `prior`, and the rows of `drive` that it can cause.

    Under input noise, `kernel` holds the probability of each drive (a column) given each
    stimulus. Without a kernel, each stimulus causes its own row.
    """

    prior: Array
    drive: Array
    kernel: Array | None = None


def drives_at(encoder: Encoder, x: Array) -> Array:
    return x[:, None] * encoder.matrix[:, 0] + encoder.bias


def line_nodes(encoder: Encoder, x: Array, prior: Array, order: int, fineness: float = 1) -> Nodes:
    """Return the nodes for these values of a stimulus of one dimension."""
    sd = encoder.input_noise[0]
    if not sd:
        return Nodes(prior, drives_at(encoder, x))
    noisy, kernel = blur(encoder, x, order, fineness)
    return Nodes(prior, drives_at(encoder, noisy), kernel)


def stimulus_rule(
    encoder: Encoder, stimulus: Stimulus, order: int, fineness: float = 1
) -> tuple[Array, Array]:
    """Return values of the stimulus and their probabilities."""
    values, weights = [], []
    for share, part in stimulus.parts():
        if isinstance(part, Discrete):
            x, mass = part.values[:, 0], part.probabilities
        else:
            x, mass = _density_rule(encoder, part, order, fineness)
        values.append(x)
        weights.append(share * mass)
    return np.concatenate(values), np.concatenate(weights)


def _density_rule(
    encoder: Encoder, stimulus: Stimulus, order: int, fineness: float
) -> tuple[Array, Array]:
    """Integrate over the standard score z, in which any density is a Gaussian."""
    sd = encoder.input_noise[0]

    def value(z: Array) -> Array:
        tail = ndtr(-np.abs(z))
        return np.where(z < 0, stimulus.ppf(tail), stimulus.isf(tail))

    def score(x: Array) -> Array:
        return np.clip(ndtri(np.clip(stimulus.cdf(x), 0, 1)), -_REACH, _REACH)

    def lengths(z: Array) -> Array:
        x = value(z)
        change = np.diff(x) / (_PANEL * sd) if sd else _lengths(encoder, x)
        rarity = np.minimum(ndtr(-np.minimum(np.abs(z[1:]), np.abs(z[:-1]))) * 1e6, 1)
        return fineness * np.maximum(change * rarity, np.diff(z))

    marks = value(np.linspace(-_REACH, _REACH, 27))
    corners, features = (np.empty(0),) * 2 if sd else _special_inputs(encoder, marks)
    start = np.concatenate([np.linspace(-_REACH, _REACH, 105), score(features)])
    fixed = score(np.append(corners, stimulus.landmarks[:_MOST_CORNERS]))
    z, weights = _gauss(_edges(start, fixed, lengths, encoder.n_neurons), order)
    weights *= np.exp(-z * z / 2)
    return value(z), weights / weights.sum()


def blur(encoder: Encoder, x: Array, order: int, fineness: float = 1) -> tuple[Array, Array]:
    """Return noisy inputs, and a row of their probabilities for each x."""
    sd = encoder.input_noise[0]
    cells = np.unique(np.unique(np.floor(x / (2 * sd)))[:, None] + np.arange(-4, 5))
    if len(cells) * order * max(len(x), 10 * encoder.n_neurons) > _MOST_NUMBERS:
        raise TooFineError

    def is_near(points: Array) -> Array:
        return np.isin(np.floor((points[1:] + points[:-1]) / (4 * sd)), cells)

    def lengths(points: Array) -> Array:
        return fineness * _lengths(encoder, points) * is_near(points)

    lattice = 2 * sd * np.union1d(cells, cells + 1)
    ends = lattice[[0, -1]]
    corners, features = (np.clip(points, *ends) for points in _special_inputs(encoder, ends))
    start = np.append(2 * sd * np.add.outer(cells, [0.25, 0.5, 0.75]), features)
    edges = _edges(start, np.append(lattice, corners), lengths, encoder.n_neurons)
    noisy, weights = (part[np.repeat(is_near(edges), order)] for part in _gauss(edges, order))
    if len(x) * len(noisy) > _MOST_NUMBERS:
        raise TooFineError
    kernel = np.exp(-np.minimum(((noisy - x[:, None]) / sd) ** 2 / 2, 200)) * weights
    return noisy, kernel / kernel.sum(axis=1, keepdims=True)


def _special_inputs(encoder: Encoder, marks: Array) -> tuple[Array, Array]:
    """Return the inputs at which a curve has a corner, and others that a search must not skip.

    A curve of unknown shape is probed between the inputs `marks`.
    """
    corners, features = [np.empty(0)], [np.empty(0)]
    for index in np.flatnonzero(encoder.matrix[:, 0]):
        curve, weight, bias = encoder.curves[index], encoder.matrix[index, 0], encoder.bias[index]
        turns = curve.turns
        if turns is None:
            turns = _narrow_features(curve, np.unique(weight * marks + bias))
            corners.append((turns - bias) / weight)
        corners.append((curve.breaks - bias) / weight)
        features.append((np.append(0, turns) - bias) / weight)
    sharp, others = np.unique(np.concatenate(corners)), np.concatenate(features)
    return (sharp, others) if len(sharp) <= _MOST_CORNERS else (sharp[:0], others)


def _narrow_features(curve: Curve, marks: Array) -> Array:
    """Return drives within and around any feature that is narrow beside the gaps of `marks`."""
    marks = np.unique(np.interp(np.linspace(0, len(marks) - 1, 65), range(len(marks)), marks))
    if len(marks) < 65:
        return marks[:0]
    everywhere = Gaussian(marks[32:33], np.ptp(marks) ** 2)
    found = np.setdiff1d(probed(curve, everywhere, marks), marks)[::5]
    gaps = np.diff(marks)[np.searchsorted(marks, found) - 1]
    around = found + gaps * np.array([[-0.1], [-0.02], [-0.004], [0], [0.004], [0.02], [0.1]])
    return around.ravel().clip(marks[0], marks[-1])


def _lengths(encoder: Encoder, x: Array) -> Array:
    """Return how many panels each step between these inputs deserves."""
    drive, sd = drives_at(encoder, x), encoder.drive_noise
    if sd.any():
        spread = encoder.noise.stabilise(rates(encoder, drive + _BLUR_OFFSETS[:, None, None] * sd))
        position = np.tensordot(_BLUR_SHARES, spread, 1)
        variance = 1 + np.tensordot(_BLUR_SHARES, (spread - position) ** 2, 1)
        steps = np.abs(np.diff(position, axis=0)) / np.sqrt(np.minimum(variance[1:], variance[:-1]))
        most = np.where(sd > 0, np.abs(np.diff(drive, axis=0)) / np.where(sd > 0, sd, 1), np.inf)
    else:
        position = positions(encoder.noise, rates(encoder, drive))
        steps, most = np.abs(np.diff(position, axis=0)), np.array(np.inf)
    # However little a curve matters beside the noise, its shape and its tails must be resolved.
    shape = np.minimum(4 * steps / (np.ptp(position, axis=0) + 1e-6), most / _PANEL)
    tails = np.abs(np.diff(np.arcsinh(drive), axis=0)) * (steps > 1e-9)
    arc = np.linalg.norm(np.minimum(steps, most), axis=1) / _PANEL
    return np.maximum(arc, np.maximum(shape, tails).max(axis=1))


def _edges(start: Array, fixed: Array, lengths: Callable[[Array], Array], neurons: int) -> Array:
    """Return edges about one unit of `lengths` apart, which include the `fixed` ones and jumps."""
    points = np.union1d(start, fixed)
    narrowest = 1e-9 * np.median(np.diff(points))
    for _ in range(16):
        size, width = lengths(points), np.diff(points)
        pieces = np.where((size > 0.4) & (width > narrowest), np.minimum(np.ceil(3 * size), 12), 1)
        if pieces.max() == 1:
            break
        if pieces.sum() * max(neurons, 40) > _MOST_NUMBERS / 8:
            raise TooFineError
        counted = np.append(0, np.cumsum(pieces))
        points = np.unique(np.interp(np.arange(counted[-1] + 1), counted, points))
    else:
        size = lengths(points)
    kept = np.append(True, np.diff(np.floor(np.append(0, np.cumsum(np.minimum(size, 1))))) > 0)
    jumps = size > 0.4
    kept[1:] |= jumps
    kept[:-1] |= jumps
    kept[-1] = True
    edges = np.union1d(points[kept], fixed)
    return edges[np.append(True, np.diff(edges) > 4 * narrowest)]


def _gauss(edges: Array, order: int) -> tuple[Array, Array]:
    points, weights = leggauss(order)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + points)).ravel(), (half * weights).ravel()

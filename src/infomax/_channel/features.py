"""Where a tuning curve must be looked at closely, whether or not its shape is known."""

from collections.abc import Callable

import numpy as np

from .._core.checks import Array
from .._core.numerics import EPS
from .._encoder import Encoder
from ..stimuli import Stimulus
from ..tuning import Curve

FLAT = 1e-7
"""In noise deviations: the information in a smaller change of rate is lost in rounding."""

# A curve of unknown shape is probed at so many points, which costs about a millisecond and sets the
# narrowest feature that the manual promises to find.
_PANELS, _POINTS = 64, 1 << 17
_WINDOW = 128  # Points, among which the roughest is compared with the rest.
_ROUGHER = 10  # A kink touches 4 differences of a window, so it stands out 32-fold; smooth ones, 2.
_MOST_EDGES = 2000  # Keeps a curve that is rough everywhere from filling memory.
_UNUSED = 1e-11  # The probability of a stretch that is below the error of any result.


def own_position(encoder: Encoder, neuron: int, drive: Array) -> Array:
    """Return one neuron's rate at `drive`, in the coordinate where its own noise has unit size."""
    noise = encoder.noise.neuron(neuron)
    return noise.stabilise(noise.clip_rates(encoder.curves[neuron](drive)))


def curve_points(curve: Curve, low: float, high: float) -> Array:
    """Return drives from `low` to `high` that show the shape of `curve` at any scale."""
    special = curve.corners
    graded = np.sinh(np.linspace(np.arcsinh(low), np.arcsinh(high), 700))
    points = [np.linspace(low, high, 300), graded, special, np.nextafter(special, -np.inf)]
    return np.unique(np.clip(np.concatenate(points), low, high))


def probed(function: Callable[[Array], Array], law: Stimulus, marks: Array) -> Array:
    """Return more edges than the sorted `marks` of `law`, with some in every narrow feature."""
    finer = -(-_PANELS // (len(marks) - 1))
    steps = np.arange(finer * (len(marks) - 1) + 1) / finer
    edges = np.interp(steps, np.arange(len(marks)), marks)
    # The function need not be defined where the stimulus never is, nor at its very ends.
    used = np.diff(law.cdf(edges)) > _UNUSED
    used &= np.diff(edges) > _POINTS * EPS * np.abs(edges[1:])
    return np.union1d(edges, _features(function, edges[:-1][used], np.diff(edges)[used]))


def is_rough(function: Callable[[Array], Array], low: float, high: float) -> bool:
    """Return whether a function has a kink, a jump or a narrow feature from `low` to `high`."""
    return bool(_features(function, np.array([low]), np.array([high - low])).size)


def _features(function: Callable[[Array], Array], low: Array, width: Array) -> Array:
    """Return points around each place where the function is far rougher than it is nearby."""
    count = _WINDOW * max(_POINTS // (_WINDOW * max(len(low), 1)), 1)
    places = (np.arange(count + 4) + 0.5) / (count + 4)
    found, sizes = [], []
    for rows in np.array_split(np.arange(len(low)), 8):  # So that the work stays in cache.
        x = low[rows, None] + width[rows, None] * places
        with np.errstate(over="ignore", invalid="ignore"):
            values = function(x) if x.size else x
            rough = np.abs(np.diff(values, 4)).reshape(-1, _WINDOW)
            peak, rounding = rough.max(axis=1), 1e-12 * np.abs(values[:, 2:-2:_WINDOW]).ravel()
            odd = np.flatnonzero(peak > _ROUGHER * rough.mean(axis=1) + rounding)
        row, column = np.divmod(odd * _WINDOW + rough[odd].argmax(axis=1), count)
        found.append(x[row[:, None], column[:, None] + np.arange(5)].ravel())
        sizes.append(np.repeat(peak[odd], 5))
    return np.concatenate(found)[np.argsort(-np.concatenate(sizes))[:_MOST_EDGES]]

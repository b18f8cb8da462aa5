"""Pictures of filters."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from .._core.checks import Array
from .._core.errors import InputError
from ._axes import BLUE, ORANGE, axes, encoder_of

_MOST_LINES = 8


def _images(source: object, shape: tuple[int, int]) -> Array:
    """Return each filter as an image whose largest weight is ±1."""
    weights = encoder_of(source).matrix
    if math.prod(shape) != weights.shape[1]:
        raise InputError(f"Filters of {weights.shape[1]} weights cannot have the shape {shape}.")
    peaks = np.abs(weights).max(axis=1, keepdims=True)
    return (weights / np.where(peaks > 0, peaks, 1)).reshape(-1, *shape)


def filters(
    source: object, shape: tuple[int, int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the weights of an `Encoder`, or of a result that holds one.

    With the `shape` of an image patch, each filter is a tile scaled to its own largest weight.
    """
    weights, ax = encoder_of(source).matrix, axes(ax)
    if shape is not None:
        columns = math.ceil(math.sqrt(len(weights)))
        spare = -len(weights) % columns
        tiles = np.pad(_images(source, shape), ((0, spare), (0, 1), (0, 1)), constant_values=np.nan)
        sheet = np.block([list(row) for row in np.split(tiles, len(tiles) // columns)])
        image = ax.imshow(sheet[:-1, :-1], cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label="Weight (share of the filter's largest)")
        ax.set_title(f"{len(weights)} filters of {shape[0]} × {shape[1]} pixels")
        ax.set_axis_off()
        return ax
    label = "Weight (drive per unit of stimulus)"
    if len(weights) <= _MOST_LINES:
        ax.axhline(0, color="k", linewidth=0.5)
        ax.plot(weights.T, marker=".", label=[f"Neuron {i}" for i in range(len(weights))])
        ax.set_ylabel(label)
        if len(weights) > 1:
            ax.legend(frameon=False)
    else:
        top = np.abs(weights).max()
        image = ax.imshow(weights, cmap="RdBu_r", vmin=-top, vmax=top, aspect="auto")
        ax.figure.colorbar(image, ax=ax, label=label)
        ax.set_ylabel("Neuron")
    ax.set_xlabel("Input")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def mosaic(source: object, shape: tuple[int, int], *, ax: Axes | None = None) -> Axes:
    """Outline each filter at half its peak: ON where the peak is positive, and OFF otherwise."""
    ax, counts = axes(ax), {BLUE: 0, ORANGE: 0}
    rows, columns = (np.arange(-1, side + 1) for side in shape)
    for image in _images(source, shape):
        if image.any():
            sign, colour = (1, BLUE) if image.max() >= -image.min() else (-1, ORANGE)
            counts[colour] += 1
            # A border of zeros closes the outlines that touch the edge.
            ax.contour(columns, rows, np.pad(sign * image, 1), [0.5], colors=colour, linewidths=1)
    names = [f"{counts[BLUE]} ON", f"{counts[ORANGE]} OFF"]
    handles = [Line2D([], [], color=colour) for colour in counts]
    ax.legend(handles, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlabel="Column (pixels)", ylabel="Row (pixels)", ylim=(shape[0], -1), aspect="equal")
    return ax
